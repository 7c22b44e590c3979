//! Attention, as two `f32` matmuls with a softmax between them, a few queries at a time.

mod cached;
mod uncached;

use std::ops::Range;

use frit_ir::Attention;
use frit_simd::{Floats, LANES, Simd, math};

pub(super) use self::cached::cached;
pub(super) use self::uncached::uncached;
use super::walk::strides;

/// One head's bias, from a segment's first query and key.
#[derive(Clone, Copy)]
pub(super) struct Bias<'a> {
    values: &'a [f32],
    query_step: usize,
    is_by_key: bool,
}

impl<'a> Bias<'a> {
    pub fn of((values, shape): (&'a [f32], &[usize]), segment: usize, head: usize, [query, key]: [usize; 2]) -> Self {
        let steps = strides(shape, 4);
        let corner = if shape.len() == 4 { segment * steps[0] } else { query * steps[2] + key * steps[3] };
        let values = values.get(corner + head * steps[1]..).unwrap_or_default();
        Self { values, query_step: steps[2], is_by_key: steps[3] > 0 }
    }

    /// Adds to a query's scores of the keys from `key` on.
    #[inline(always)]
    pub fn add(self, query: usize, key: usize, scores: &mut [f32]) {
        let row = &self.values[query * self.query_step..];
        match self.is_by_key {
            true => scores.iter_mut().zip(&row[key..]).for_each(|(score, bias)| *score += bias),
            false => scores.iter_mut().for_each(|score| *score += row[0]),
        }
    }
}

/// How the queries of a segment see its keys.
#[derive(Clone, Copy)]
pub(super) struct Sight {
    pub options: Attention,
    pub queries: usize,
    pub keys: usize,
}

impl Sight {
    /// The keys that a query sees. Queries line up with the last keys.
    #[inline]
    pub fn visible(&self, query: usize) -> Range<usize> {
        let reach = self.options.window.unwrap_or(usize::MAX);
        let end = (query + self.keys)
            .saturating_add(if self.options.causal { 1 } else { reach })
            .saturating_sub(self.queries)
            .min(self.keys);
        (query + self.keys + 1).saturating_sub(self.queries).saturating_sub(reach).min(end)..end
    }

    /// Turns a query's products with the keys `among` into scores. It must see one of them.
    #[inline(always)]
    pub fn score(&self, query: usize, bias: Option<Bias<'_>>, scores: &mut [f32], among: &Range<usize>) {
        let own = self.visible(query);
        scores[own.clone()].iter_mut().for_each(|score| *score *= self.options.scale);
        if let Some(bias) = bias {
            bias.add(query, own.start, &mut scores[own.clone()]);
        }
        scores[among.start..own.start].fill(f32::NEG_INFINITY);
        scores[own.end..among.end].fill(f32::NEG_INFINITY);
    }
}

/// Turns scores into weights, and returns the largest score and the sum of the weights. Scores are in halvings,
/// unless `halvings` says how many each is worth.
#[inline(always)]
pub(super) fn weigh<S: Simd>(s: S, scores: &mut [[f32; LANES]], halvings: Option<f32>) -> (f32, f32) {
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
