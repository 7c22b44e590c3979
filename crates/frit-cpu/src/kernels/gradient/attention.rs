//! The gradient of attention, in memory that grows only with the number of tokens.
//!
//! A task is one head of one segment. It takes a block of queries at a time, works their weights out again, and adds
//! their shares to the gradients of the keys and values. The heads of a group are then added up in order.
#![allow(unsafe_code)]

use std::f32::consts::LOG2_E;
use std::ops::Range;

use frit_base::Result;
use frit_ir::Attention;
use frit_ir::checks::check_bias;
use frit_ir::step::check_lengths;
use frit_simd::{Isa, LANES, vectorized, with_token};

use super::results;
use super::rows::dot;
use crate::arena::{Disjoint, Scratch};
use crate::kernels::attention::{Bias, Sight, weigh};
use crate::kernels::{Call, whole_rows};
use crate::matmul::float::{Ahead, F32, Product, TILE};
use crate::matmul::pack;

/// Queries that add to the gradients of the keys and values together.
const BLOCK: usize = 8 * TILE;

/// One head of a segment's tokens.
#[derive(Clone, Copy)]
struct Head<'a> {
    values: &'a [f32],
    stride: usize,
    width: usize,
}

impl<'a> Head<'a> {
    fn of(all: &'a [f32], [heads, width]: [usize; 2], token: usize, head: usize) -> Self {
        Self { values: all.get((token * heads + head) * width..).unwrap_or_default(), stride: heads * width, width }
    }

    fn from(self, token: usize) -> &'a [f32] {
        &self.values[token * self.stride..]
    }
}

pub(super) fn gradient(call: Call<'_>, options: Attention, by: &[usize]) -> Result<()> {
    let [q, k, v, cotangent] = [0, 1, 2, call.inputs.len() - 1].map(|input| call.slice::<f32>(input));
    let ([query_lengths, key_lengths], isa) = ([3, 4].map(|input| call.slice::<i64>(input)), call.isa);
    let (&[queries, heads, width], &[keys, groups, out_width]) = (call.input(0).shape, call.input(2).shape) else {
        return Ok(());
    };
    check_lengths(query_lengths, queries).and(check_lengths(key_lengths, keys))?;
    let bias = (call.inputs.len() > 6).then(|| (call.slice::<f32>(5), call.input(5).shape));
    bias.iter().try_for_each(|(_, shape)| check_bias(shape, query_lengths, key_lengths))?;

    let [starts, key_shares, value_shares] = &mut call.workspace.lists;
    // Each segment's first query and first key.
    let (starts, mut next) = (starts.hold::<[usize; 2]>(query_lengths.len())?, [0; 2]);
    for ((start, &queries), &keys) in starts.iter_mut().zip(query_lengths).zip(key_lengths) {
        (*start, next) = (next, [next[0] + queries as usize, next[1] + keys as usize]);
    }
    // What each head adds to its group's gradients, as `[heads, keys, width]`.
    let mut shares = [key_shares.hold::<f32>(heads * keys * width)?, value_shares.hold(heads * keys * out_width)?];
    let [by_q, by_k, by_v] = results(call.outputs, by);
    let (wants_q, by_q) = (!by_q.is_empty(), Disjoint::new(by_q));
    let [key_shares, value_shares] = shares.each_mut().map(|shares| Disjoint::new(shares));

    let most_keys = key_lengths.iter().max().map_or(0, |&len| len as usize);
    let scratch = Task::sizes(most_keys, width, out_width).map(Scratch::size::<f32>).iter().sum();
    call.pool.run(starts.len() * heads, scratch, |task, scratch| {
        // Every thread's range of tasks then has its share of the long segments.
        let (segment, head) = (task % starts.len(), task / starts.len());
        let ([first_query, first_key], group) = (starts[segment], head / (heads / groups));
        let sight = Sight { options, queries: query_lengths[segment] as usize, keys: key_lengths[segment] as usize };
        let bias = bias.map(|bias| Bias::of(bias, segment, head, starts[segment]));
        let [q, cotangent] =
            [(q, width), (cotangent, out_width)].map(|(all, width)| Head::of(all, [heads, width], first_query, head));
        let [k, v] = [(k, width), (v, out_width)].map(|(all, width)| Head::of(all, [groups, width], first_key, group));
        let mut task = Task::new(isa, sight, bias, [q, k, v, cotangent], scratch);
        for first in (0..sight.queries).step_by(BLOCK) {
            let rows = first..sight.queries.min(first + BLOCK);
            task.block(rows.clone());
            for (query, row) in rows.zip(task.by_q.chunks(width.next_multiple_of(LANES).max(1))).filter(|_| wants_q) {
                // SAFETY: each task has its own queries of one head.
                unsafe { by_q.part(((first_query + query) * heads + head) * width, width) }
                    .copy_from_slice(&row[..width]);
            }
        }
        for (sums, shares, width) in [(task.by_k, &key_shares, width), (task.by_v, &value_shares, out_width)] {
            // SAFETY: each task has its own keys of one head.
            let share = unsafe { shares.part((head * keys + first_key) * width, sight.keys * width) };
            pack::flip(isa, sums, task.stride, [width, sight.keys], share, width);
        }
        Ok(())
    })?;

    for ((out, shares), width) in [by_k, by_v].into_iter().zip(shares).zip([width, out_width]) {
        call.pool.chunks(out, whole_rows(width.max(1)), 0, |start, out, _| {
            out.fill(0.0);
            for (row, out) in (start / width..).zip(out.chunks_mut(width)) {
                for head in (row % groups * (heads / groups)..).take(heads / groups) {
                    let share = &shares[(head * keys + row / groups) * width..];
                    out.iter_mut().zip(share).for_each(|(sum, part)| *sum += part);
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

struct Task<'a> {
    isa: Isa,
    sight: Sight,
    bias: Option<Bias<'a>>,
    q: Head<'a>,
    cotangent: Head<'a>,
    /// The length of every row that has an entry for each key.
    stride: usize,
    /// Panels of 16 keys, of 16 values, and of 16 of the keys' elements.
    key_panels: &'a [[f32; LANES]],
    value_panels: &'a [[f32; LANES]],
    element_panels: &'a [[f32; LANES]],
    /// For each query of a block and each key: the weight, and the gradient of their product.
    weights: &'a mut [f32],
    slopes: &'a mut [f32],
    /// Either of those as panels, and a block of queries or of cotangents transposed.
    panels: &'a mut [[f32; LANES]],
    flipped: &'a mut [f32],
    /// The gradient of a block of queries, in rows of whole vectors.
    by_q: &'a mut [f32],
    /// The gradients of all keys and values, transposed.
    by_k: &'a mut [f32],
    by_v: &'a mut [f32],
}

impl<'a> Task<'a> {
    /// An odd number of cache lines, so that the rows do not compete for the same places in the cache.
    fn stride(keys: usize) -> usize {
        (keys.div_ceil(LANES) | 1) * LANES
    }

    /// The floats in each of the buffers.
    fn sizes(keys: usize, width: usize, out_width: usize) -> [usize; 10] {
        let (stride, padded) = (Self::stride(keys), width.next_multiple_of(LANES));
        let (of_keys, of_values, of_block) = (stride * width, stride * out_width, stride * BLOCK);
        let flipped = BLOCK * width.max(out_width);
        [of_keys, of_values, keys * padded, of_block, of_block, of_block, flipped, BLOCK * padded, of_keys, of_values]
    }

    fn new(
        isa: Isa,
        sight: Sight,
        bias: Option<Bias<'a>>,
        [q, k, v, cotangent]: [Head<'a>; 4],
        mut scratch: Scratch<'a>,
    ) -> Self {
        let [keys, values, elements, weights, slopes, panels, flipped, by_q, by_k, by_v] =
            Self::sizes(sight.keys, k.width, v.width).map(|size| scratch.take::<f32>(size));
        let [key_panels, value_panels, element_panels, panels] =
            [keys, values, elements, panels].map(|it| it.as_chunks_mut().0);
        pack::rows(isa, k.values, k.stride, sight.keys, k.width, key_panels, k.width);
        pack::rows(isa, v.values, v.stride, sight.keys, v.width, value_panels, v.width);
        pack::columns(isa, k.values, k.stride, k.width, sight.keys, element_panels, sight.keys);
        by_k.fill(0.0);
        by_v.fill(0.0);
        let stride = Self::stride(sight.keys);
        Self {
            isa,
            sight,
            bias,
            q,
            cotangent,
            stride,
            key_panels,
            value_panels,
            element_panels,
            weights,
            slopes,
            panels,
            flipped,
            by_q,
            by_k,
            by_v,
        }
    }

    /// The keys that any of some queries sees, and those widened to whole vectors.
    fn seen(&self, rows: &Range<usize>) -> [Range<usize>; 2] {
        let seen = self.sight.visible(rows.start).start..self.sight.visible(rows.end - 1).end;
        [seen.clone(), seen.start / LANES * LANES..seen.end.next_multiple_of(LANES)]
    }

    /// Writes the gradient of a block of queries, and adds to those of the keys and values.
    fn block(&mut self, rows: Range<usize>) {
        let ([_, vectors], isa, stride) = (self.seen(&rows), self.isa, self.stride);
        for first in rows.clone().step_by(TILE) {
            self.tile(first..rows.end.min(first + TILE), first - rows.start, &vectors);
        }
        let sides = [(&*self.weights, self.cotangent, &mut *self.by_v), (&*self.slopes, self.q, &mut *self.by_k)];
        for (factors, head, sums) in sides.into_iter().filter(|(_, head, _)| head.width > 0) {
            pack::columns(isa, &factors[vectors.start..], stride, vectors.len(), rows.len(), self.panels, BLOCK);
            pack::flip(isa, head.from(rows.start), head.stride, [rows.len(), head.width], self.flipped, BLOCK);
            let sizes = [head.width, vectors.len(), rows.len()];
            multiply(
                isa,
                (self.flipped, BLOCK),
                (self.panels, BLOCK),
                sizes,
                true,
                (&mut sums[vectors.start..], stride),
            );
        }
    }

    /// Fills the block's weights and slopes of the keys `wanted`, and its gradient, from its row `top` on.
    fn tile(&mut self, rows: Range<usize>, top: usize, wanted: &Range<usize>) {
        let ([seen, vectors], &mut Self { isa, sight, bias, q, cotangent, stride, .. }) =
            (self.seen(&rows), &mut *self);
        let (weights, slopes) = (&mut self.weights[top * stride..], &mut self.slopes[top * stride..]);
        for (head, panels, out) in [(q, self.key_panels, &mut *weights), (cotangent, self.value_panels, &mut *slopes)] {
            let (x, panels) = (head.from(rows.start), &panels[vectors.start / LANES * head.width..]);
            let sizes = [rows.len(), vectors.len(), head.width];
            multiply(isa, (x, head.stride), (panels, head.width), sizes, false, (&mut out[vectors.start..], stride));
        }
        vectorized!(isa, |s| for ((query, weights), slopes) in
            rows.clone().zip(weights.chunks_mut(stride)).zip(slopes.chunks_mut(stride))
        {
            let own = sight.visible(query);
            if !own.is_empty() {
                sight.score(query, bias, weights, &vectors);
                let factor = weigh(s, weights[vectors.clone()].as_chunks_mut().0, Some(LOG2_E)).1.recip();
                let (weights, slopes) = (&mut weights[own.clone()], &mut slopes[own.clone()]);
                let mean = dot(s, weights, slopes) * factor;
                for (weight, slope) in weights.iter_mut().zip(slopes) {
                    *weight *= factor;
                    *slope = *weight * (*slope - mean) * sight.options.scale;
                }
            }
            for row in [weights, slopes] {
                row[wanted.start..own.start].fill(0.0);
                row[own.end..wanted.end].fill(0.0);
            }
        });
        let (padded, panels) =
            (q.width.next_multiple_of(LANES), self.element_panels.get(seen.start..).unwrap_or_default());
        let (sizes, out) = ([rows.len(), padded, seen.len()], &mut self.by_q[top * padded..]);
        multiply(isa, (&slopes[seen.start..], stride), (panels, sight.keys), sizes, false, (out, padded));
    }
}

/// Rows times panels, each with its stride, into `tokens` rows of `len` sums over `columns`.
fn multiply(
    isa: Isa,
    (x, x_stride): (&[f32], usize),
    (weights, panel_stride): (&[[f32; LANES]], usize),
    [tokens, len, columns]: [usize; 3],
    resume: bool,
    (out, stride): (&mut [f32], usize),
) {
    if len > 0 {
        let product = Product::<F32> {
            weights,
            panel_stride,
            panels: len / LANES,
            columns,
            x,
            x_stride,
            tokens,
            ahead: Ahead::By(0),
        };
        with_token!(isa, |s| product.write(s, resume, out, stride));
    }
}
