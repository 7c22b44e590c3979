//! Attention without a cache. A task lays one head of a segment's keys and values out as panels, and takes a block
//! of queries through them.
#![allow(unsafe_code)]

use std::f32::consts::LOG2_E;
use std::ops::Range;

use frit_base::Result;
use frit_ir::Attention;
use frit_ir::step::{check_bias, check_lengths};
use frit_simd::{LANES, Simd, with_token};

use super::{Bias, Sight, weigh};
use crate::arena::{Disjoint, Scratch};
use crate::kernels::Call;
use crate::matmul::float::{Ahead, F32, Product, TILE};
use crate::matmul::pack;

/// The most queries in a task.
const BLOCK: usize = 36 * TILE;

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
    let (starts, most_keys) =
        (&*starts, key_lengths.iter().max().map_or(0, |&len| (len as usize).next_multiple_of(LANES)));
    let (padded, out) = (out_width.next_multiple_of(LANES), Disjoint::new(call.outputs[0].values_mut::<f32>()));
    let sizes = [most_keys * width, most_keys * padded, TILE * most_keys, TILE * padded];
    call.pool.run(
        starts[starts.len() - 1][2] * heads,
        sizes.map(Scratch::size::<f32>).iter().sum(),
        |task, mut scratch| {
            let (block, head) = (task / heads, task % heads);
            let segment = starts.partition_point(|start| start[2] <= block) - 1;
            let ([first_query, first_key, blocks_before], [query_end, key_end, blocks_after]) =
                (starts[segment], starts[segment + 1]);
            let (queries, keys, group) = (query_end - first_query, key_end - first_key, head / (heads / groups));
            let each = queries.div_ceil(blocks_after - blocks_before).next_multiple_of(TILE);
            let own = queries.min((block - blocks_before) * each)..queries.min((block - blocks_before + 1) * each);

            let [key_panels, value_panels, scores, mixed] = sizes.map(|size| scratch.take::<f32>(size));
            let (key_panels, value_panels) = (key_panels.as_chunks_mut().0, value_panels.as_chunks_mut().0);
            let of_group = |all: &'_ [f32], width: usize| all.len().min((first_key * groups + group) * width);
            pack::rows(isa, &k[of_group(k, width)..], groups * width, keys, width, key_panels, width);
            pack::columns(isa, &v[of_group(v, out_width)..], groups * out_width, out_width, keys, value_panels, keys);
            let (sight, bias) = (
                Sight { options, queries, keys },
                bias.map(|bias| Bias::of(bias, segment, head, [first_query, first_key])),
            );
            let mut task = Task { sight, width, bias, key_panels, value_panels, scores, mixed };
            for first in own.clone().step_by(TILE) {
                let rows = first..own.end.min(first + TILE);
                let place = |query: usize| (first_query + query) * heads + head;
                with_token!(isa, |s| {
                    let factors = task.tile(s, &q[place(first) * width..], heads * width, rows.clone());
                    s.enter(
                        #[inline(always)]
                        || {
                            for ((query, mixed), factor) in rows.zip(task.mixed.chunks(padded)).zip(factors) {
                                // SAFETY: each task has its own queries of one head.
                                let out = unsafe { out.part(place(query) * out_width, out_width) };
                                out.iter_mut()
                                    .zip(mixed)
                                    .for_each(|(out, mixed)| *out = if factor == 0.0 { 0.0 } else { mixed * factor });
                            }
                        },
                    );
                });
            }
            Ok(())
        },
    )
}

struct Task<'a> {
    sight: Sight,
    width: usize,
    bias: Option<Bias<'a>>,
    key_panels: &'a [[f32; LANES]],
    value_panels: &'a [[f32; LANES]],
    scores: &'a mut [f32],
    mixed: &'a mut [f32],
}

impl Task<'_> {
    /// Leaves each query's weighted values in `mixed`, and returns what to multiply them by.
    fn tile<S: Simd>(&mut self, s: S, q: &[f32], q_stride: usize, rows: Range<usize>) -> [f32; TILE] {
        let seen = self.sight.visible(rows.start).start..self.sight.visible(rows.end - 1).end;
        let (mut factors, stride, padded) = ([0.0; TILE], self.scores.len() / TILE, self.mixed.len() / TILE);
        if seen.is_empty() {
            return factors;
        }
        let (vectors, tokens, ahead) =
            (seen.start / LANES * LANES..seen.end.next_multiple_of(LANES), rows.len(), Ahead::By(0));
        let (weights, panels) = (&self.key_panels[vectors.start / LANES * self.width..], vectors.len() / LANES);
        Product::<F32> {
            weights,
            panel_stride: self.width,
            panels,
            columns: self.width,
            x: q,
            x_stride: q_stride,
            tokens,
            ahead,
        }
        .write(s, false, &mut self.scores[vectors.start..], stride);
        s.enter(
            #[inline(always)]
            || {
                for (index, query) in rows.enumerate() {
                    let scores = &mut self.scores[index * stride..][..stride];
                    if self.sight.visible(query).is_empty() {
                        scores.fill(0.0);
                        continue;
                    }
                    self.sight.score(query, self.bias, scores, &vectors);
                    factors[index] = weigh(s, scores[vectors.clone()].as_chunks_mut().0, Some(LOG2_E)).1.recip();
                }
            },
        );
        let (weights, x) = (&self.value_panels[seen.start..], &self.scores[seen.start..]);
        Product::<F32> {
            weights,
            panel_stride: self.sight.keys,
            panels: padded / LANES,
            columns: seen.len(),
            x,
            x_stride: stride,
            tokens,
            ahead,
        }
        .write(s, false, self.mixed, padded);
        factors
    }
}
