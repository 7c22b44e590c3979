//! Beam search, by the rules of `transformers`.

use frit_base::Result;

use crate::logprobs::Distribution;
use crate::request::Ends;
use crate::{Finish, Logprobs, Request};

/// A sequence, by the sum of its log-probabilities and its last token's place in the trail.
#[derive(Clone, Copy, Default)]
struct Beam {
    score: f32,
    last: Option<usize>,
}

pub(crate) struct Search {
    width: usize,
    length_penalty: f32,
    rivals: usize,
    ends: Ends,
    /// Every token that a beam has taken, and the place of the one before it.
    trail: Vec<(Logprobs, Option<usize>)>,
    len: usize,
    beams: Vec<Beam>,
    /// The best that have ended, the best first, with the length penalty in their scores.
    finished: Vec<(Beam, Finish)>,
    /// For each beam, which of the step before it continues, and by what token.
    pub branches: Vec<(usize, u32)>,
}

impl Search {
    pub fn new(width: usize, request: &Request, ends: Ends) -> Self {
        Self {
            width,
            length_penalty: request.length_penalty,
            rivals: request.logprobs.unwrap_or(0),
            ends,
            trail: Vec::new(),
            len: 0,
            beams: vec![Beam::default()],
            finished: Vec::new(),
            branches: Vec::new(),
        }
    }

    /// Takes a row of logits for each beam. Returns whether the search is over.
    pub fn advance(&mut self, logits: &[f32]) -> Result<bool> {
        let mut candidates = Vec::new();
        for ((parent, beam), logits) in
            self.beams.iter().enumerate().zip(logits.chunks(logits.len() / self.beams.len()))
        {
            // So many that the beams can be filled even if every end token is among them.
            let (count, distribution) = (self.width + self.ends.tokens.len(), Distribution::of(logits)?);
            let rivals = distribution.top(self.rivals);
            for (id, logprob) in distribution.top(count) {
                candidates.push((beam.score + logprob, parent, Logprobs { id, logprob, top: rivals.clone() }));
            }
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        self.len += 1;
        self.branches.clear();
        let (parents, divisor) = (std::mem::take(&mut self.beams), self.divisor());
        for (rank, (score, parent, token)) in candidates.into_iter().enumerate() {
            let last = Some(self.trail.len());
            match self.ends.after(token.id, self.len) {
                Some(finish) if rank < self.width => {
                    self.finished.push((Beam { score: score / divisor, last }, finish))
                }
                None if self.beams.len() < self.width => {
                    self.beams.push(Beam { score, last });
                    self.branches.push((parent, token.id));
                }
                _ => continue,
            }
            self.trail.push((token, parents[parent].last));
        }
        self.finished.sort_by(|a, b| b.0.score.total_cmp(&a.0.score));
        self.finished.truncate(self.width);
        let worst = self.finished.get(self.width - 1).map_or(f32::NEG_INFINITY, |(beam, _)| beam.score);
        Ok(self.beams.first().is_none_or(|best| best.score / divisor <= worst))
    }

    fn divisor(&self) -> f32 {
        (self.len as f32).powf(self.length_penalty)
    }

    /// The best sequence. One that has not ended counts only if the search was `cut` short.
    pub fn winner(&self, cut: Option<Finish>) -> (Vec<Logprobs>, Finish) {
        let unfinished = self.beams.first().map(|beam| Beam { score: beam.score / self.divisor(), ..*beam }).zip(cut);
        let best = self.finished.first().copied().into_iter().chain(unfinished);
        let (beam, finish) =
            best.max_by(|a, b| a.0.score.total_cmp(&b.0.score)).unwrap_or((Beam::default(), Finish::End));
        let places = std::iter::successors(beam.last, |&place| self.trail[place].1);
        let mut tokens: Vec<_> = places.map(|place| self.trail[place].0.clone()).collect();
        tokens.reverse();
        (tokens, finish)
    }
}
