//! Matmuls by the experts that each token has chosen. The others' weights are never read.
#![allow(unsafe_code)]

use std::ops::Range;

use frit_base::{Context, Result};
use frit_quant::Packed;
use frit_simd::{Isa, LANES, with_token};

use super::indexing::checked;
use super::{Call, Tuned, whole_rows};
use crate::Cpu;
use crate::arena::{Disjoint, Room, Scratch};
use crate::matmul::float::{Ahead, F32, Product};
use crate::matmul::{self, BLOCK, CHUNK, Form, Input, Prelude, STRIP, pack};
use crate::pool::Pool;

/// How deep a part of a right side is laid out at once. It is [`CHUNK`] columns wide, as a decoded panel is.
pub(super) const DEPTH: usize = 64;
/// Bytes that [`tile`] works in.
pub(super) const SCRATCH: usize = Scratch::size::<f32>(DEPTH * CHUNK) + Scratch::size::<f32>(BLOCK * CHUNK);

/// Writes these rows and columns of a right side as panels, which lie [`DEPTH`] apart.
pub(super) trait LayOut: Fn(Range<usize>, Range<usize>, &mut [[f32; LANES]]) -> Result<()> {}
impl<T: Fn(Range<usize>, Range<usize>, &mut [[f32; LANES]]) -> Result<()>> LayOut for T {}

/// The choices of all tokens, in order of their expert.
pub(super) struct Routes<'a> {
    chosen: &'a [i64],
    pub order: &'a [usize],
    /// The place in that order where each block of one expert starts, and where the last ends.
    starts: &'a [usize],
}

impl<'a> Routes<'a> {
    pub fn sort(chosen: &'a [i64], experts: usize, room: &'a mut Room) -> Result<Self> {
        chosen.iter().try_for_each(|&expert| checked(expert, experts).map(drop))?;
        let (order, starts) = room.hold::<usize>(2 * chosen.len() + 1)?.split_at_mut(chosen.len());
        order.iter_mut().zip(0..).for_each(|(slot, choice)| *slot = choice);
        order.sort_unstable_by_key(|&choice| (chosen[choice], choice));
        let mut blocks = 0;
        starts[0] = 0;
        for block in order.chunk_by(|&a, &b| chosen[a] == chosen[b]).flat_map(|run| run.chunks(BLOCK)) {
            (starts[blocks + 1], blocks) = (starts[blocks] + block.len(), blocks + 1);
        }
        Ok(Self { chosen, order, starts: &starts[..=blocks] })
    }

    fn blocks(&self) -> usize {
        self.starts.len() - 1
    }

    /// A block's expert, and its places in the order.
    fn block(&self, block: usize) -> (usize, Range<usize>) {
        (self.chosen[self.order[self.starts[block]]] as usize, self.starts[block]..self.starts[block + 1])
    }

    /// An expert's places in the order.
    pub fn of(&self, expert: usize) -> Range<usize> {
        let before = |expert: usize| self.order.partition_point(|&choice| (self.chosen[choice] as usize) < expert);
        before(expert)..before(expert + 1)
    }

    /// Each choice's row of `x`, in order. There is one for each choice, or one for each token.
    pub fn gather<'r>(&self, pool: &mut Pool, x: &[f32], width: usize, room: &'r mut Room) -> Result<&'r [f32]> {
        let sorted = room.hold::<f32>(self.order.len() * width)?;
        let choices_a_row = sorted.len() / x.len().max(1);
        pool.chunks(sorted, whole_rows(width.max(1)), 0, |start, out, _| {
            for (out, choice) in out.chunks_mut(width).zip(&self.order[start / width..]) {
                out.copy_from_slice(&x[choice / choices_a_row * width..][..width]);
            }
            Ok(())
        })?;
        Ok(sorted)
    }

    /// Writes to each choice's row of `out` its `sorted` row times the `[k, n]` matrix that `right` has for its expert.
    pub fn multiply<L: LayOut>(
        &self,
        (isa, pool): (Isa, &mut Pool),
        sorted: &[f32],
        [k, n]: [usize; 2],
        right: impl Fn(usize) -> L + Sync,
        out: &mut [f32],
    ) -> Result<()> {
        let (bands, out) = (n.div_ceil(CHUNK), Disjoint::new(out));
        pool.run(self.blocks() * bands, SCRATCH, |task, scratch| {
            let ((expert, places), left) = (self.block(task / bands), task % bands * CHUNK);
            let (x, columns) = (&sorted[places.start * k..], left..n.min(left + CHUNK));
            let sums = tile(isa, (x, k), places.len(), 0..k, columns.clone(), right(expert), scratch)?;
            for (choice, sums) in self.order[places].iter().zip(sums) {
                // SAFETY: each task has its own choices and columns.
                unsafe { out.part(choice * n + left, columns.len()) }.copy_from_slice(sums);
            }
            Ok(())
        })
    }
}

/// Up to a block of the rows of `x`, which lie `stride` apart, times up to a chunk of the `columns` of a right side.
/// The sums run over `depth`.
pub(super) fn tile<'s>(
    isa: Isa,
    (x, stride): (&[f32], usize),
    rows: usize,
    depth: Range<usize>,
    columns: Range<usize>,
    lay_out: impl LayOut,
    mut scratch: Scratch<'s>,
) -> Result<impl Iterator<Item = &'s [f32]>> {
    let (panels, sums) = (scratch.take::<[f32; LANES]>(CHUNK / LANES * DEPTH), scratch.take::<f32>(rows * CHUNK));
    sums.fill(0.0);
    for first in depth.clone().step_by(DEPTH) {
        let part = first..depth.end.min(first + DEPTH);
        lay_out(part.clone(), columns.clone(), panels)?;
        let product = Product::<F32> {
            weights: panels,
            panel_stride: DEPTH,
            panels: columns.len().div_ceil(LANES),
            columns: part.len(),
            x: &x[first..],
            x_stride: stride,
            tokens: rows,
            ahead: Ahead::By(0),
        };
        with_token!(isa, |s| product.write(s, true, sums, CHUNK));
    }
    Ok(sums.chunks(CHUNK).map(move |row| &row[..columns.len()]))
}

/// By weights that are computed, as they are in training.
pub(super) fn computed(call: Call<'_>) -> Result<()> {
    let (x, weights, chosen, isa) = (call.slice::<f32>(0), call.slice::<f32>(1), call.slice::<i64>(2), call.isa);
    let ([experts, n, k], [routes, sorted, _]) =
        (std::array::from_fn(|axis| call.input(1).shape[axis]), &mut call.workspace.lists);
    let routes = Routes::sort(chosen, experts, routes)?;
    let sorted = routes.gather(call.pool, x, k, sorted)?;
    let right = |expert: usize| {
        move |rows: Range<usize>, columns: Range<usize>, panels: &mut [[f32; LANES]]| {
            let corner = &weights[(expert * n + columns.start) * k + rows.start..];
            pack::rows(isa, corner, k, columns.len(), rows.len(), panels, DEPTH);
            Ok(())
        }
    };
    routes.multiply((isa, call.pool), sorted, [k, n], right, call.outputs[0].values_mut())
}

pub(super) fn compile(weight: &Packed, name: String, int8: bool, cpu: &Cpu) -> Result<Tuned> {
    let (experts, weight) = (weight.shape()[0], weight.panels(cpu.threads()).at(|| &name)?.clone());
    let form = Form::of(cpu.isa(), weight.format(), int8);
    Ok(Box::new(move |call: Call<'_>| {
        let (x, chosen, isa) = (call.slice::<f32>(0), call.slice::<i64>(2), call.isa);
        let (rows, width, [routes, sorted, _]) = (weight.rows(), weight.columns(), &mut call.workspace.lists);
        let routes = Routes::sort(chosen, experts, routes)?;
        let (sorted, rooms) = (routes.gather(call.pool, x, width, sorted)?, &mut call.workspace.rooms);
        let input = Input::prepare(isa, call.pool, rooms, sorted, width, Prelude::default(), [form].into_iter())?;

        let (strips, out) = (rows.div_ceil(STRIP), Disjoint::new(call.outputs[0].values_mut::<f32>()));
        let scratch = matmul::SCRATCH + Scratch::size::<f32>(BLOCK * STRIP);
        call.pool.run(routes.blocks() * strips, scratch, |task, mut scratch| {
            let ((expert, tokens), strip) = (routes.block(task / strips), task % strips);
            let sums = scratch.take::<f32>(tokens.len() * STRIP);
            matmul::strip(isa, &weight, expert, strip, &input, form, tokens.clone(), scratch.0, sums).at(|| &name)?;
            let len = STRIP.min(rows - strip * STRIP);
            for (choice, sums) in routes.order[tokens].iter().zip(sums.chunks(STRIP)) {
                // SAFETY: each task has its own choices and columns.
                unsafe { out.part(choice * rows + strip * STRIP, len) }.copy_from_slice(&sums[..len]);
            }
            Ok(())
        })
    }))
}
