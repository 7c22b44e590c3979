//! Beam search over one window. With one beam it is greedy.

use frit_base::{Result, ensure, error};

use super::network::{Feed, Network};
use super::rules::Rules;
use crate::Cancel;

/// Why a hypothesis goes no further.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    /// The model ended it.
    Whole,
    /// It filled the context.
    Full,
    /// It began to repeat itself, and has been cut back to the first copy.
    Loop,
}

/// What the model wrote of a window.
pub(super) struct Hypothesis {
    /// Without the token that ends them.
    pub tokens: Vec<u32>,
    /// The mean log-probability.
    pub score: f32,
    pub ending: Ending,
}

struct Beam {
    slot: usize,
    tokens: Vec<u32>,
    /// The sum of their log-probabilities.
    total: f32,
}

pub(super) fn search(
    network: &mut Network,
    rules: Rules<'_>,
    prompt: &[u32],
    width: usize,
    cancel: &Cancel,
) -> Result<Hypothesis> {
    let (mut beams, mut ended) = (vec![Beam { slot: 0, tokens: Vec::new(), total: 0.0 }], Vec::<Hypothesis>::new());
    for len in 1..=rules.hearing.context - prompt.len() {
        ensure!(!cancel.is_cancelled(), Cancelled, "the transcription was cancelled");
        let vocab = network.vocab;
        let logprobs = network.step(beams.iter().map(|Beam { slot, tokens, .. }| match len {
            1 => Feed { slot: *slot, past: 0, tokens: prompt },
            _ => Feed { slot: *slot, past: prompt.len() + len - 2, tokens: &tokens[len - 2..] },
        }))?;
        // Twice the width leaves enough to go on with, even if every beam could end here.
        let mut candidates = Vec::new();
        for (beam, logprobs) in beams.iter().zip(logprobs.chunks(vocab)) {
            let choices = rules.choices(&beam.tokens, logprobs, 2 * width);
            candidates.extend(choices.into_iter().map(|(token, logprob)| (beam, token, beam.total + logprob)));
        }
        candidates.sort_by(|a, b| b.2.total_cmp(&a.2));

        let mut next = Vec::new();
        for (rank, (beam, token, total)) in candidates.into_iter().enumerate() {
            let mut tokens = [&beam.tokens[..], &[token]].concat();
            let (ending, kept) = match rules.before_loop(&tokens) {
                _ if token == rules.hearing.controls.end => (Ending::Whole, len - 1),
                Some(kept) => (Ending::Loop, kept),
                None if prompt.len() + len == rules.hearing.context => (Ending::Full, len),
                None => {
                    next.push(Beam { slot: beam.slot, tokens, total });
                    if next.len() == width { break } else { continue }
                }
            };
            tokens.truncate(kept);
            ended.extend((rank < width).then_some(Hypothesis { tokens, score: total / len as f32, ending }));
        }
        ended.sort_by(|a, b| b.score.total_cmp(&a.score));
        let to_beat = ended.get(width - 1).map_or(f32::NEG_INFINITY, |last| last.score);
        if next.first().is_none_or(|best| best.total / len as f32 <= to_beat) {
            break;
        }
        beams = next;
        separate(network, &mut beams);
    }
    // A loop is sure of itself, so it scores well.
    ended.sort_by_key(|hypothesis| hypothesis.ending == Ending::Loop);
    ended.into_iter().next().ok_or_else(|| error!(Numeric, "the model gave no token that may follow"))
}

/// Gives each beam that shares its parent's slot with another a fork of it.
fn separate(network: &mut Network, beams: &mut [Beam]) {
    let parents: Vec<usize> = beams.iter().map(|beam| beam.slot).collect();
    let later_children = beams.iter_mut().enumerate().filter(|(index, beam)| parents[..*index].contains(&beam.slot));
    for ((_, beam), free) in later_children.zip((0..).filter(|slot| !parents.contains(slot))) {
        network.fork(std::mem::replace(&mut beam.slot, free), free);
    }
}
