//! The causal convolution and the gated delta rule, which carry a state from token to token.
//!
//! Both go strictly in token order, so a prompt gives the same bits however it is cut.
#![allow(unsafe_code)]
#![expect(clippy::needless_range_loop, reason = "fixed counts unroll into registers")]

use frit_base::Result;
use frit_ir::step::{check_lengths, check_slots};
use frit_simd::{Floats, LANES, Simd, vectorized, with_token};

use super::{Call, whole_rows};
use crate::arena::{Disjoint, Scratch};
use crate::pool::Pool;

/// Where a recurrent op finds its state.
#[derive(Clone, Copy)]
pub(super) enum Carried {
    /// In its last input but one. The new state is its second result.
    Given,
    /// In the session, where it is updated in place. Slots, past and lengths are its last inputs.
    Cached(usize),
}

/// Calls `advance` with each segment's first token, its state and its rows of the first result.
fn each_segment(
    call: Call<'_>,
    carried: Carried,
    mut advance: impl FnMut(&mut Pool, usize, &mut [f32], &mut [f32]) -> Result<()>,
) -> Result<()> {
    let last = call.inputs.len() - 1;
    let (lengths, row) = (call.slice::<i64>(last), call.shape[1..].iter().product::<usize>());
    check_lengths(lengths, call.shape[0])?;
    let (given, slots, past) = match carried {
        Carried::Given => (call.slice::<f32>(last - 1), &[][..], &[][..]),
        Carried::Cached(_) => (&[][..], call.slice::<i64>(last - 2), call.slice::<i64>(last - 1)),
    };
    check_slots(slots)?;
    let (out, rest) = call.outputs.split_at_mut(1);
    let states = rest.first_mut().map_or(&mut [][..], |room| room.values_mut::<f32>());
    states.copy_from_slice(given);
    let (out, size, mut first) = (out[0].values_mut::<f32>(), states.len() / lengths.len().max(1), 0);
    for (segment, &len) in lengths.iter().enumerate() {
        let state = match carried {
            Carried::Given => &mut states[segment * size..][..size],
            Carried::Cached(state) => call.cache.advance(state, slots[segment], past[segment], len as usize)?,
        };
        if len > 0 && row > 0 {
            advance(call.pool, first, state, &mut out[first * row..][..len as usize * row])?;
        }
        first += len as usize;
    }
    Ok(())
}

pub(super) fn convolution(call: Call<'_>, carried: Carried) -> Result<()> {
    let (x, weights, width, isa) = (call.slice::<f32>(0), call.slice::<f32>(1), call.width(), call.isa);
    each_segment(call, carried, |pool, first, window, out| {
        let (x, kept) = (&x[first * width..][..out.len()], window.len());
        pool.chunks(out, whole_rows(width), 0, |start, out, _| {
            vectorized!(isa, |s| for (at, out) in (start..).step_by(width).zip(out.chunks_mut(width)) {
                out.fill(0.0);
                for (at, weights) in (at..).step_by(width).zip(weights.chunks(width)) {
                    let source = if at < kept { &window[at..] } else { &x[at - kept..] };
                    for ((out, source), weights) in
                        out.chunks_mut(LANES).zip(source.chunks(LANES)).zip(weights.chunks(LANES))
                    {
                        s.load_part(source, 0.0)
                            .mul_add(s.load_part(weights, 0.0), s.load_part(out, 0.0))
                            .store_part(out);
                    }
                }
            });
            Ok(())
        })?;
        let new = kept.min(x.len());
        window.copy_within(new.., 0);
        window[kept - new..].copy_from_slice(&x[x.len() - new..]);
        Ok(())
    })
}

pub(super) fn delta_rule(call: Call<'_>, carried: Carried, tiled: bool) -> Result<()> {
    let ([q, k, v, decay, beta], isa) = ([0, 1, 2, 3, 4].map(|input| call.slice::<f32>(input)), call.isa);
    let ([_, groups, height], [_, heads, width]) =
        [0, 2].map(|input| std::array::from_fn(|axis| call.input(input).shape[axis])).into();
    each_segment(call, carried, |pool, first, state, out| {
        let (tokens, state, out) = (out.len() / (heads * width), Disjoint::new(state), Disjoint::new(out));
        pool.run(heads, Scratch::size::<f32>(2 * LANES * height), |index, mut scratch| {
            let group = if tiled { index % groups } else { index / (heads / groups) };
            let (keys, values) = ((first * groups + group) * height, first * heads + index);
            let mut head = Head {
                tokens,
                height,
                width,
                key_stride: groups * height,
                heads,
                q: &q[keys..],
                k: &k[keys..],
                v: &v[values * width..],
                decay: &decay[values..],
                beta: &beta[values..],
                // SAFETY: each task has its own head of the state.
                state: unsafe { state.part(index * height * width, height * width) },
                strip: scratch.take(2 * LANES * height),
                // SAFETY: each task has its own head of the result, and writes one token's part at a time.
                out: |token: usize| unsafe { out.part((token * heads + index) * width, width) },
            };
            with_token!(isa, |s| head.advance(s));
            Ok(())
        })
    })
}

/// One head of one segment. Its state has a row for each element of a key, and a column for each of a value.
struct Head<'a, Out> {
    tokens: usize,
    height: usize,
    width: usize,
    key_stride: usize,
    heads: usize,
    q: &'a [f32],
    k: &'a [f32],
    v: &'a [f32],
    decay: &'a [f32],
    beta: &'a [f32],
    state: &'a mut [f32],
    strip: &'a mut [f32],
    out: Out,
}

impl<'a, Out: Fn(usize) -> &'a mut [f32]> Head<'a, Out> {
    fn advance<S: Simd>(&mut self, s: S) {
        s.enter(
            #[inline(always)]
            || if const { S::ACCUMULATORS >= 24 } { self.by_strips::<S, 2>(s) } else { self.by_strips::<S, 1>(s) },
        );
    }

    /// Columns do not meet, so a strip of `W` vectors takes all the tokens while it stays in the first-level cache.
    #[inline(always)]
    fn by_strips<S: Simd, const W: usize>(&mut self, s: S) {
        let (zero, height) = (s.splat(0.0), self.height);
        let strip = &mut self.strip.as_chunks_mut::<LANES>().0.as_chunks_mut::<W>().0[..height];
        for left in (0..self.width).step_by(W * LANES) {
            let columns = |w: usize| self.width.min(left + w * LANES)..self.width.min(left + (w + 1) * LANES);
            // What the state recalls for the coming token's key.
            let mut recalled = [zero; W];
            for ((row, stored), &key) in strip.iter_mut().zip(self.state.chunks(self.width)).zip(self.k) {
                for w in 0..W {
                    let values = s.load_part(&stored[columns(w)], 0.0);
                    (row[w], recalled[w]) = (values.to_array(), values.mul_add(s.splat(key), recalled[w]));
                }
            }
            for token in 0..self.tokens {
                let (decay, beta) = (s.splat(self.decay[token * self.heads]), s.splat(self.beta[token * self.heads]));
                let (mut change, mut out) = ([zero; W], [zero; W]);
                for w in 0..W {
                    let value = s.load_part(&self.v[token * self.heads * self.width..][columns(w)], 0.0);
                    change[w] = (value - decay * std::mem::replace(&mut recalled[w], zero)) * beta;
                }
                let (here, next) = (token * self.key_stride, (token + 1).min(self.tokens - 1) * self.key_stride);
                let (query, key, next_key) =
                    (&self.q[here..][..height], &self.k[here..][..height], &self.k[next..][..height]);
                for at in 0..height {
                    for w in 0..W {
                        let values = change[w].mul_add(s.splat(key[at]), s.load(&strip[at][w]) * decay);
                        strip[at][w] = values.to_array();
                        out[w] = values.mul_add(s.splat(query[at]), out[w]);
                        recalled[w] = values.mul_add(s.splat(next_key[at]), recalled[w]);
                    }
                }
                for w in 0..W {
                    out[w].store_part(&mut (self.out)(token)[columns(w)]);
                }
            }
            for (row, stored) in strip.iter().zip(self.state.chunks_mut(self.width)) {
                for w in 0..W {
                    s.load(&row[w]).store_part(&mut stored[columns(w)]);
                }
            }
        }
    }
}
