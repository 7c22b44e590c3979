//! Attention, as two `f32` matmuls with a softmax between them, a few queries at a time.

mod cached;
mod uncached;

use frit_simd::{Floats, LANES, Simd, math};

pub(super) use self::cached::cached;
pub(super) use self::uncached::uncached;

/// Turns scores into weights, and returns the largest score and the sum of the weights. Scores are in halvings,
/// unless `halvings` says how many each is worth.
#[inline(always)]
fn weigh<S: Simd>(s: S, scores: &mut [[f32; LANES]], halvings: Option<f32>) -> (f32, f32) {
    let (mut peaks, mut sums) = (s.splat(f32::NEG_INFINITY), s.splat(0.0));
    for scores in &*scores {
        peaks = peaks.at_least(s.load(scores));
    }
    let peak = peaks.largest();
    for scores in scores {
        let below = s.load(scores) - s.splat(peak);
        let weights = math::exp2(s, if let Some(halvings) = halvings { below * s.splat(halvings) } else { below });
        (*scores, sums) = (weights.to_array(), sums + weights);
    }
    (peak, sums.sum())
}
