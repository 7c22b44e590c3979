//! The gradients of the causal convolution and of the gated delta rule.
#![allow(unsafe_code)]

use std::array::from_fn;
use std::ops::Range;

use frit_base::Result;
use frit_ir::step::check_lengths;
use frit_simd::{Simd, vectorized};

use super::rows::dot;
use crate::arena::{Disjoint, Room, Scratch};
use crate::kernels::Call;

/// Channels in one task of the convolution.
const CHANNELS: usize = 256;

/// The gradients by an op's first `N` inputs, which start from zeros. What is added to an unwanted one is dropped.
struct Sums<'a, const N: usize>([Option<Disjoint<'a, f32>>; N]);

impl<'a, const N: usize> Sums<'a, N> {
    fn new(outputs: &'a mut [Room], by: &[usize]) -> Self {
        let mut sums = from_fn(|_| None);
        for (&input, room) in by.iter().zip(outputs) {
            room.values_mut::<f32>().fill(0.0);
            sums[input] = Some(Disjoint::new(room.values_mut()));
        }
        Self(sums)
    }

    /// Adds `values` to the gradient by `input`, from `start` on.
    ///
    /// # Safety
    /// No other task may add to these elements.
    #[inline(always)]
    unsafe fn add(&self, input: usize, start: usize, values: impl ExactSizeIterator<Item = f32>) {
        if let Some(sums) = &self.0[input] {
            // SAFETY: the caller rules out other tasks, and the part does not outlive this call.
            unsafe { sums.part(start, values.len()) }.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        }
    }
}

/// The tokens of each segment.
fn segments(lengths: &[i64]) -> impl Iterator<Item = Range<usize>> {
    lengths.iter().scan(0, |end, &len| Some(std::mem::replace(end, *end + len as usize)..*end))
}

pub(super) fn convolution(call: Call<'_>, by: &[usize]) -> Result<()> {
    const X: usize = 0;
    const WEIGHTS: usize = 1;
    const WINDOW: usize = 2;
    let (given, [of_result, of_window]) =
        ([X, WEIGHTS, WINDOW].map(|at| call.slice(at)), [4, 5].map(|at| call.slice(at)));
    let (lengths, [taps, width], isa) = (call.slice::<i64>(3), from_fn(|axis| call.input(1).shape[axis]), call.isa);
    check_lengths(lengths, call.input(X).shape[0])?;
    let (sums, kept) = (Sums::<3>::new(call.outputs, by), taps - 1);
    call.pool.run(width.div_ceil(CHANNELS), 0, |task, _| {
        let (left, len) = (task * CHANNELS, CHANNELS.min(width - task * CHANNELS));
        let own = |values, row: usize| &<[f32]>::split_at(values, row * width + left).1[..len];
        vectorized!(isa, |_s| for (segment, tokens) in segments(lengths).enumerate() {
            // Where a row of the segment is, if those of its window come first.
            let place =
                |at: usize| if at < kept { (WINDOW, segment * kept + at) } else { (X, tokens.start + at - kept) };
            for (token, tap) in tokens.clone().flat_map(|token| (0..taps).map(move |tap| (token, tap))) {
                let (input, row) = place(token - tokens.start + tap);
                let times = |other| own(of_result, token).iter().zip::<&[f32]>(other).map(|(a, b)| a * b);
                // SAFETY: each task has its own channels.
                unsafe {
                    sums.add(input, row * width + left, times(own(given[WEIGHTS], tap)));
                    sums.add(WEIGHTS, tap * width + left, times(own(given[input], row)));
                }
            }
            for at in 0..kept {
                let (input, row) = place(tokens.len() + at);
                // SAFETY: as above.
                unsafe { sums.add(input, row * width + left, own(of_window, segment * kept + at).iter().copied()) };
            }
        });
        Ok(())
    })
}

/// A head's memory is kept at the start of each span of tokens, and within a span computed again. Spans as long as the
/// square root of the segment keep the least.
///
/// A task has one segment of the heads that share a key, so it alone sums that key's gradient.
pub(super) fn delta_rule(call: Call<'_>, tiled: bool, by: &[usize]) -> Result<()> {
    let [q, k, v, decay, beta, memory, of_result, of_memory] = [0, 1, 2, 3, 4, 5, 7, 8].map(|at| call.slice::<f32>(at));
    let [[count, groups, height], [_, heads, width]] = [0, 2].map(|at| from_fn(|axis| call.input(at).shape[axis]));
    let (lengths, size, isa) = (call.slice::<i64>(6), height * width, call.isa);
    check_lengths(lengths, count)?;
    let sums = Sums::<6>::new(call.outputs, by);
    if size == 0 {
        return Ok(());
    }
    let span = (lengths.iter().max().map_or(0, |&longest| longest as usize)).isqrt() + 1;
    let parts = [span * size, (span + 1) * size, span * width, size, height, height, width];
    call.pool.run(lengths.len() * groups, parts.map(Scratch::size::<f32>).iter().sum(), |task, mut scratch| {
        let (segment, group) = (task / groups, task % groups);
        let tokens = segments(lengths).nth(segment).unwrap_or_default();
        let [starts, memories, errors, later, by_q, by_k, by_v] = parts.map(|len| scratch.take::<f32>(len));
        let spans = || tokens.clone().step_by(span).map(|first| first..tokens.end.min(first + span)).enumerate();
        for head in (0..heads).filter(|head| group == if tiled { head % groups } else { head / (heads / groups) }) {
            let (keys, values) = (|at: usize| (at * groups + group) * height, |at: usize| at * heads + head);
            let token = |at: usize| Token {
                q: &q[keys(at)..][..height],
                k: &k[keys(at)..][..height],
                v: &v[values(at) * width..][..width],
                decay: decay[values(at)],
                beta: beta[values(at)],
            };
            // Fills in the memory before and after each token of a span, from the first.
            let replay = |span: Range<usize>, memories: &mut [f32], errors: &mut [f32]| {
                vectorized!(isa, |_s| for (step, (at, error)) in span.zip(errors.chunks_mut(width)).enumerate() {
                    let (before, after) = memories[step * size..].split_at_mut(size);
                    token(at).advance(before, after, error);
                });
            };
            let own = (segment * heads + head) * size;
            memories[..size].copy_from_slice(&memory[own..][..size]);
            for (index, span) in spans() {
                starts[index * size..][..size].copy_from_slice(&memories[..size]);
                if span.end < tokens.end {
                    replay(span.clone(), memories, errors);
                    memories.copy_within(span.len() * size.., 0);
                }
            }
            later.copy_from_slice(&of_memory[own..][..size]);
            for (index, span) in spans().rev() {
                memories[..size].copy_from_slice(&starts[index * size..][..size]);
                replay(span.clone(), memories, errors);
                vectorized!(isa, |s| for (step, at) in span.enumerate().rev() {
                    let (before, error) = (&memories[step * size..][..size], &errors[step * width..][..width]);
                    let of_result = &of_result[values(at) * width..][..width];
                    let [by_decay, by_beta] = token(at).retreat(s, before, error, of_result, later, [by_q, by_k, by_v]);
                    let parts: [&[f32]; 5] = [by_q, by_k, by_v, &[by_decay], &[by_beta]];
                    let places = [keys(at), keys(at), values(at) * width, values(at), values(at)];
                    for (input, (part, place)) in parts.into_iter().zip(places).enumerate() {
                        // SAFETY: each task has its own tokens of one group and of that group's heads.
                        unsafe { sums.add(input, place, part.iter().copied()) };
                    }
                });
            }
            // SAFETY: each task has its own heads of one segment.
            unsafe { sums.add(5, own, later.iter().copied()) };
        }
        Ok(())
    })
}

/// What one head has of one token. The memory has a row for each element of `k`, and a column for each of `v`.
struct Token<'a> {
    q: &'a [f32],
    k: &'a [f32],
    v: &'a [f32],
    decay: f32,
    beta: f32,
}

impl Token<'_> {
    /// Writes the memory `after` the token, and the `error` of what the decayed one recalls for its key.
    #[inline(always)]
    fn advance(&self, before: &[f32], after: &mut [f32], error: &mut [f32]) {
        error.copy_from_slice(self.v);
        for (row, key) in before.chunks(error.len()).zip(self.k) {
            blend(error, 1.0, row, -self.decay * key);
        }
        for ((after, before), key) in after.chunks_mut(error.len()).zip(before.chunks(error.len())).zip(self.k) {
            for ((after, before), error) in after.iter_mut().zip(before).zip(&*error) {
                *after = before * self.decay + error * (self.beta * key);
            }
        }
    }

    /// Turns `later`, the gradient by the memory after the token, into that by the memory `before` it. Writes those by
    /// its query, key and value, and returns those by its decay and beta.
    #[inline(always)]
    fn retreat<S: Simd>(
        &self,
        s: S,
        before: &[f32],
        error: &[f32],
        of_result: &[f32],
        later: &mut [f32],
        [by_q, by_k, by_v]: [&mut [f32]; 3],
    ) -> [f32; 2] {
        let (width, along_change, mut by_decay) = (error.len(), self.beta * dot(s, error, of_result), 0.0);
        by_v.fill(0.0);
        for (at, (later, before)) in later.chunks_mut(width).zip(before.chunks(width)).enumerate() {
            blend(later, 1.0, of_result, self.q[at]);
            blend(by_v, 1.0, later, self.k[at]);
            by_q[at] = self.decay * dot(s, before, of_result) + self.k[at] * along_change;
        }
        let by_beta = dot(s, by_v, error);
        by_v.iter_mut().for_each(|value| *value *= self.beta);
        for (at, (later, before)) in later.chunks_mut(width).zip(before.chunks(width)).enumerate() {
            let recalled = dot(s, before, by_v);
            by_k[at] = self.beta * dot(s, later, error) - self.decay * recalled;
            by_decay += dot(s, later, before) - self.k[at] * recalled;
            blend(later, self.decay, by_v, -self.decay * self.k[at]);
        }
        [by_decay, by_beta]
    }
}

/// `out = out * kept + other * added`.
#[inline(always)]
fn blend(out: &mut [f32], kept: f32, other: &[f32], added: f32) {
    out.iter_mut().zip(other).for_each(|(out, other)| *out = *out * kept + other * added);
}
