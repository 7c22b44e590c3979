//! Attention without a cache. A task takes a block of one head's queries through a segment's keys, a *span* at a time.
//! It lays the span out as panels, which stay in cache while all its queries meet them.
#![allow(unsafe_code)]

use std::f32::consts::LOG2_E;
use std::ops::Range;

use frit_base::Result;
use frit_ir::Attention;
use frit_ir::checks::check_bias;
use frit_ir::step::check_lengths;
use frit_simd::{Floats, LANES, Simd, math, vectorized, with_token};

use super::{Bias, Sight};
use crate::arena::{Disjoint, Scratch};
use crate::kernels::Call;
use crate::matmul::float::{Ahead, F32, Product, TILE};
use crate::matmul::pack;

/// The most queries in a task.
const BLOCK: usize = 50 * TILE;
/// Keys in a span.
const SPAN: usize = 256;
const AHEAD: Ahead = Ahead::By(512);

pub fn uncached(call: Call<'_>, options: Attention) -> Result<()> {
    let ([q, k, v], [query_lengths, key_lengths]) =
        ([0, 1, 2].map(|input| call.slice::<f32>(input)), [3, 4].map(|input| call.slice::<i64>(input)));
    let (&[queries, heads, out_width], &[keys, groups, width]) = (call.shape, call.input(1).shape) else {
        return Ok(());
    };
    check_lengths(query_lengths, queries).and(check_lengths(key_lengths, keys))?;
    let (bias, isa) = ((call.inputs.len() > 5).then(|| (call.slice::<f32>(5), call.input(5).shape)), call.isa);
    bias.iter().try_for_each(|(_, shape)| check_bias(shape, query_lengths, key_lengths))?;

    // For each segment, and one more: its first query, its first key, and the blocks before it.
    let starts = call.workspace.lists[0].hold::<[usize; 3]>(query_lengths.len() + 1)?;
    starts[0] = [0; 3];
    for (index, (&queries, &keys)) in query_lengths.iter().zip(key_lengths).enumerate() {
        let [query, key, blocks] = starts[index];
        starts[index + 1] =
            [query + queries as usize, key + keys as usize, blocks + (queries as usize).div_ceil(BLOCK)];
    }
    let most = |lengths: &[i64], limit: usize| lengths.iter().max().map_or(0, |&len| limit.min(len as usize));
    let (starts, rows, span) = (&*starts, most(query_lengths, BLOCK), most(key_lengths, SPAN).next_multiple_of(LANES));
    let (padded, out) = (out_width.next_multiple_of(LANES), Disjoint::new(call.outputs[0].values_mut::<f32>()));
    let sizes = [span * width, span * padded, TILE * span, rows * width, rows * padded, rows, rows * LANES];
    call.pool.run(
        starts[starts.len() - 1][2] * heads,
        sizes.into_iter().map(Scratch::size::<f32>).sum(),
        |task, mut scratch| {
            let (block, head) = (task / heads, task % heads);
            let segment = starts.partition_point(|start| start[2] <= block) - 1;
            let ([first_query, first_key, blocks_before], [query_end, key_end, blocks_after]) =
                (starts[segment], starts[segment + 1]);
            let (queries, keys, group) = (query_end - first_query, key_end - first_key, head / (heads / groups));
            let each = queries.div_ceil(blocks_after - blocks_before).next_multiple_of(TILE);
            let own = queries.min((block - blocks_before) * each)..queries.min((block - blocks_before + 1) * each);
            let place = |query: usize| (first_query + query) * heads + head;

            let [key_panels, value_panels, scores, scaled, mixed, peaks, totals] =
                sizes.map(|size| scratch.take::<f32>(size));
            vectorized!(isa, |_s| for (row, query) in own.clone().enumerate() {
                let source = &q[place(query) * width..][..width];
                scaled[row * width..].iter_mut().zip(source).for_each(|(scaled, q)| *scaled = q * options.scale);
            });
            peaks.fill(f32::NEG_INFINITY);
            [&mut *mixed, &mut *totals].iter_mut().for_each(|sums| sums.fill(0.0));
            let sight = Sight { options, queries, keys };
            let mut task = Task {
                sight,
                bias: bias.map(|bias| Bias::of(bias, segment, head, [first_query, first_key])),
                first: own.start,
                width,
                padded,
                queries: scaled,
                key_panels: key_panels.as_chunks_mut().0,
                value_panels: value_panels.as_chunks_mut().0,
                scores,
                mixed,
                peaks,
                totals: totals.as_chunks_mut().0,
            };
            let seen =
                if own.is_empty() { 0..0 } else { sight.visible(own.start).start..sight.visible(own.end - 1).end };
            for start in (seen.start / SPAN * SPAN..seen.end).step_by(SPAN) {
                let (len, at) = (SPAN.min(seen.end - start), (first_key + start) * groups + group);
                pack::rows(isa, &k[at * width..], groups * width, len, width, task.key_panels, width);
                pack::columns(isa, &v[at * out_width..], groups * out_width, out_width, len, task.value_panels, span);
                for queries in own.clone().step_by(TILE).map(|first| first..own.end.min(first + TILE)) {
                    with_token!(isa, |s| task.tile(s, start, queries));
                }
            }
            vectorized!(isa, |s| for (row, query) in own.clone().enumerate() {
                // SAFETY: each task has its own queries of one head.
                let out = unsafe { out.part(place(query) * out_width, out_width) };
                let factor = s.load(&task.totals[row]).sum().recip();
                match sight.visible(query).is_empty() {
                    true => out.fill(0.0),
                    false => out.iter_mut().zip(&task.mixed[row * padded..]).for_each(|(out, sum)| *out = sum * factor),
                }
            });
            Ok(())
        },
    )
}

struct Task<'a> {
    sight: Sight,
    bias: Option<Bias<'a>>,
    /// The block's first query.
    first: usize,
    width: usize,
    /// The width of the values, in whole vectors.
    padded: usize,
    queries: &'a mut [f32],
    key_panels: &'a mut [[f32; LANES]],
    value_panels: &'a mut [[f32; LANES]],
    scores: &'a mut [f32],
    /// Each query's weighted values so far, its largest score, and the sums of its weights. The weight of that score is 1.
    mixed: &'a mut [f32],
    peaks: &'a mut [f32],
    totals: &'a mut [[f32; LANES]],
}

impl Task<'_> {
    /// The keys that a query sees of the span from key `start`, counted from there.
    #[inline]
    fn visible(&self, start: usize, query: usize) -> Range<usize> {
        let keys = self.sight.visible(query);
        keys.start.clamp(start, start + SPAN) - start..keys.end.clamp(start, start + SPAN) - start
    }

    /// Takes a few queries through the span from key `start`.
    fn tile<S: Simd>(&mut self, s: S, start: usize, queries: Range<usize>) {
        let seen = self.visible(start, queries.start).start..self.visible(start, queries.end - 1).end;
        if seen.is_empty() {
            return;
        }
        let (row, span, tokens) = (queries.start - self.first, self.scores.len() / TILE, queries.len());
        let vectors = seen.start / LANES * LANES..seen.end.next_multiple_of(LANES);
        Product::<F32> {
            weights: &self.key_panels[vectors.start / LANES * self.width..],
            panel_stride: self.width,
            panels: vectors.len() / LANES,
            columns: self.width,
            x: &self.queries[row * self.width..],
            x_stride: self.width,
            tokens,
            ahead: AHEAD,
        }
        .write(s, false, &mut self.scores[vectors.start..], span);
        s.enter(
            #[inline(always)]
            || {
                for (index, query) in queries.enumerate() {
                    let (own, scores) = (self.visible(start, query), &mut self.scores[index * span..][..span]);
                    if own.is_empty() {
                        scores.fill(0.0);
                        continue;
                    }
                    if let Some(bias) = self.bias {
                        bias.add(query, start + own.start, &mut scores[own.clone()]);
                    }
                    scores[vectors.start..own.start].fill(f32::NEG_INFINITY);
                    scores[own.end..vectors.end].fill(f32::NEG_INFINITY);
                    let mixed = self.mixed[(row + index) * self.padded..][..self.padded].as_chunks_mut().0;
                    let scores = scores[vectors.clone()].as_chunks_mut().0;
                    weigh_on(s, scores, &mut self.peaks[row + index], &mut self.totals[row + index], mixed);
                }
            },
        );
        Product::<F32> {
            weights: &self.value_panels[seen.start..],
            panel_stride: span,
            panels: self.padded / LANES,
            columns: seen.len(),
            x: &self.scores[seen.start..],
            x_stride: span,
            tokens,
            ahead: AHEAD,
        }
        .write(s, true, &mut self.mixed[row * self.padded..], self.padded);
    }
}

/// Turns more of a query's scores into weights. If one is above its `peak`, what has been summed
/// so far shrinks.
#[inline(always)]
fn weigh_on<S: Simd>(
    s: S,
    scores: &mut [[f32; LANES]],
    peak: &mut f32,
    totals: &mut [f32; LANES],
    mixed: &mut [[f32; LANES]],
) {
    let (mut peaks, mut before, mut sums) = (s.splat(*peak), s.load(totals), s.splat(0.0));
    for scores in &*scores {
        peaks = peaks.at_least(s.load(scores));
    }
    let highest = peaks.largest();
    if highest > *peak {
        let factor = math::exp2(s, s.splat((*peak - highest) * LOG2_E));
        for mixed in mixed {
            *mixed = (s.load(mixed) * factor).to_array();
        }
        (*peak, before) = (highest, before * factor);
    }
    // A bias may hide every key so far, and leave later ones.
    let top = s.splat(highest.max(f32::MIN));
    for scores in scores {
        let weights = math::exp2(s, (s.load(scores) - top) * s.splat(LOG2_E));
        (*scores, sums) = (weights.to_array(), sums + weights);
    }
    *totals = (before + sums).to_array();
}
