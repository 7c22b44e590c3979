//! What is kept of a window's tokens, and where the next window starts.

use std::ops::Range;

use super::rules::Rules;
use super::search::{Ending, Hypothesis};

/// Samples that are no louder than this, 66 dB below full scale, are silence.
const SILENCE: f32 = 5e-4;

/// Some text, and when it is spoken.
#[derive(Clone, Debug, PartialEq)]
pub struct Utterance {
    /// In samples.
    pub span: Range<usize>,
    /// The tokens of the text.
    pub ids: Vec<u32>,
}

/// The sound that the model hears at once.
#[derive(Clone, Copy)]
pub(super) struct Window<'a> {
    pub samples: &'a [f32],
    /// Whether the sound ends with it.
    pub is_last: bool,
    /// A thirtieth of a whole window, which for Whisper is a second. Words that near its end may be cut in two.
    pub margin: usize,
}

impl Window<'_> {
    /// The samples at the start that need not be heard, if there are any.
    pub fn silence(&self) -> Option<usize> {
        let quiet = self.samples.iter().take_while(|sample| sample.abs() <= SILENCE).count();
        if quiet == self.samples.len() { Some(quiet) } else { (quiet > self.margin).then(|| quiet - self.margin / 4) }
    }

    /// The samples to pass over if there is no speech in them. A word may start in the last few.
    pub fn without_speech(&self) -> usize {
        if self.is_last { self.samples.len() } else { self.samples.len() - 2 * self.margin }
    }

    /// The utterances that are whole, and the samples that they account for. The next window hears the rest again.
    pub fn split(&self, rules: Rules<'_>, written: &Hypothesis) -> (Vec<Utterance>, usize) {
        let (len, mut closed) = (self.samples.len(), Vec::new());
        let mut open = Utterance { span: 0..len, ids: Vec::new() };
        for &token in &written.tokens {
            match rules.time(token).filter(|_| rules.timestamps).map(|time| time.min(len)) {
                None => open.ids.extend(rules.is_text(token).then_some(token)),
                Some(time) if open.ids.is_empty() => open.span.start = time,
                Some(time) => {
                    closed.push(Utterance { span: open.span.start..time, ids: std::mem::take(&mut open.ids) });
                    open.span.start = time;
                }
            }
        }
        // A segment that opens and does not close is how the model says that speech goes on.
        let ends_closed = matches!(written.tokens[..], [.., text, last] if rules.is_text(text) && !rules.is_text(last));
        let is_done = self.is_last && written.ending == Ending::Whole && ends_closed;
        if !self.is_last && closed.len() > 1 {
            let whole = closed.iter().take_while(|it| it.span.end + self.margin <= len).count();
            closed.truncate(whole.max(1));
        }
        match closed.last().map(|last| last.span.end) {
            Some(_) if is_done => (closed, len),
            Some(end) => (closed, self.pause_near(end).max(self.margin / 2).min(len)),
            None if open.ids.is_empty() => (closed, self.without_speech()),
            None => (vec![open], len),
        }
    }

    /// The quietest place near a timestamp, which is seldom exactly between two words.
    fn pause_near(&self, time: usize) -> usize {
        let (reach, half, len) = (self.margin * 2 / 5, (self.margin / 20).max(1), self.samples.len());
        let energy = |at: &usize| {
            let around = &self.samples[at.saturating_sub(half)..len.min(at + half)];
            around.iter().map(|sample| sample * sample).sum::<f32>() / around.len() as f32
        };
        let places = (time.saturating_sub(reach)..=len.min(time + reach)).step_by(half.div_ceil(4));
        places.min_by(|a, b| energy(a).total_cmp(&energy(b))).unwrap_or(time)
    }
}
