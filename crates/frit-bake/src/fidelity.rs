//! How far one language model's predictions are from another's.

use frit_base::{Result, ensure};
use frit_package::Fidelity;
use frit_simd::{Floats, Isa, LANES, Simd, math, vectorized};

/// A running comparison of two language models' predictions.
#[derive(Default)]
pub struct Predictions {
    divergences: Vec<f32>,
    agreements: u64,
    /// The sums of the logarithms of the right tokens' probabilities: the source's, and the model's.
    likelihoods: [f64; 2],
}

impl Predictions {
    /// Compares the logits for each of the `next` tokens. Rows after those are left out.
    pub fn add(
        &mut self,
        source: &[f32],
        model: &[f32],
        vocabulary: usize,
        next: impl IntoIterator<Item = usize>,
    ) -> Result<()> {
        let isa = Isa::best();
        for ((source, model), next) in source.chunks(vocabulary).zip(model.chunks(vocabulary)).zip(next) {
            let ([(source_best, source_offset), (best, offset)], divergence) = vectorized!(isa, |s| {
                let summaries = [summarize(s, source), summarize(s, model)];
                (summaries, divergence(s, source, model, summaries[0].1, summaries[1].1))
            });
            ensure!(divergence.is_finite(), Numeric, "a logit is NaN or infinite");
            self.divergences.push(divergence.max(0.0));
            let place = |logits: &[f32], best| logits.iter().position(|&logit| logit == best);
            self.agreements += u64::from(place(source, source_best) == place(model, best));
            self.likelihoods[0] += f64::from(source[next] - source_offset).max(IMPOSSIBLE.into());
            self.likelihoods[1] += f64::from(model[next] - offset).max(IMPOSSIBLE.into());
        }
        Ok(())
    }

    /// The figures so far.
    pub fn fidelity(&self) -> Result<Fidelity> {
        let (mut sorted, count) = (self.divergences.clone(), self.divergences.len());
        ensure!(count > 0, Input, "a comparison needs a text of at least two tokens");
        sorted.sort_unstable_by(f32::total_cmp);
        let [source_perplexity, perplexity] = self.likelihoods.map(|sum| (-sum / count as f64).exp());
        let mean_kl = sorted.iter().map(|&it| f64::from(it)).sum::<f64>() / count as f64;
        let p99_kl = sorted[(count * 99).div_ceil(100) - 1].into();
        let top1_agreement = self.agreements as f64 / count as f64;
        Ok(Fidelity::language(count as u64, mean_kl, p99_kl, top1_agreement, perplexity, source_perplexity))
    }
}

/// The least logarithm of a probability. It keeps a ruled-out token from making a sum infinite.
const IMPOSSIBLE: f32 = -700.0;

/// The largest logit, and what the logits exceed the logarithms of their probabilities by.
#[inline(always)]
fn summarize<S: Simd>(s: S, logits: &[f32]) -> (f32, f32) {
    let (mut peaks, mut sums) = (s.splat(f32::NEG_INFINITY), s.splat(0.0));
    for part in logits.chunks(LANES) {
        peaks = peaks.at_least(s.load_part(part, f32::NEG_INFINITY));
    }
    let best = peaks.largest();
    for part in logits.chunks(LANES) {
        sums = sums + math::exp(s, s.load_part(part, f32::NEG_INFINITY) - s.splat(best));
    }
    (best, best + sums.sum().ln())
}

/// Sums `p log(p / q) - p + q`. No such term is negative, so a small divergence is not lost in rounding.
#[inline(always)]
fn divergence<S: Simd>(s: S, source: &[f32], model: &[f32], source_offset: f32, offset: f32) -> f32 {
    let mut sums = s.splat(0.0);
    for (source, model) in source.chunks(LANES).zip(model.chunks(LANES)) {
        let log_p = (s.load_part(source, f32::NEG_INFINITY) - s.splat(source_offset)).at_least(s.splat(IMPOSSIBLE));
        let log_q = (s.load_part(model, f32::NEG_INFINITY) - s.splat(offset)).at_least(s.splat(IMPOSSIBLE));
        let (p, q) = (math::exp(s, log_p), math::exp(s, log_q));
        sums = sums + p.mul_add(log_p - log_q, q - p);
    }
    sums.sum()
}
