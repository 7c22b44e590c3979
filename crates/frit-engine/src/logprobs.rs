//! How likely a model finds its tokens.

use frit_base::{Result, bail};

/// A token, with the natural logarithm of the probability that the model gave it, before any temperature, penalty or
/// format.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Logprobs {
    /// The token.
    pub id: u32,
    /// Its log-probability.
    pub logprob: f32,
    /// The likeliest tokens in its place, and theirs, the best first.
    pub top: Vec<(u32, f32)>,
}

/// A row of logits, read as log-probabilities.
pub(crate) struct Distribution<'a> {
    logits: &'a [f32],
    peak: f32,
    log_sum: f32,
}

impl<'a> Distribution<'a> {
    pub fn of(logits: &'a [f32]) -> Result<Self> {
        let peak = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let log_sum = logits.iter().map(|logit| f64::from((logit - peak).exp())).sum::<f64>().ln() as f32;
        if !log_sum.is_finite() {
            let id = logits.iter().position(|logit| logit.is_nan() || logit.is_infinite() && *logit == peak);
            bail!(Numeric, "the logit of token {} is {}", id.unwrap_or(0), logits[id.unwrap_or(0)]);
        }
        Ok(Self { logits, peak, log_sum })
    }

    fn logprob(&self, id: u32) -> f32 {
        self.logits[id as usize] - self.peak - self.log_sum
    }

    /// The `count` likeliest tokens. Of equals, the lower id comes first.
    pub fn top(&self, count: usize) -> Vec<(u32, f32)> {
        let (mut top, mut floor) = (Vec::<u32>::with_capacity(count + 1), f32::NEG_INFINITY);
        for (id, &logit) in (0..).zip(self.logits).take_while(|_| count > 0) {
            if logit > floor {
                top.insert(top.partition_point(|&other| self.logits[other as usize] >= logit), id);
                top.truncate(count);
                floor = top.get(count - 1).map_or(floor, |&last| self.logits[last as usize]);
            }
        }
        top.into_iter().map(|id| (id, self.logprob(id))).collect()
    }

    pub fn rate(&self, id: u32, rivals: usize) -> Logprobs {
        Logprobs { id, logprob: self.logprob(id), top: self.top(rivals) }
    }
}
