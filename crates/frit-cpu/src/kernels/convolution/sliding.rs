//! Convolutions along one axis, which copy no windows.
//!
//! With channels last, a window is a run of memory that overlaps its neighbours', and the matmul reads it in place. A
//! dilation of `d` is `d` such convolutions, each of a *phase*: every `d`th pixel, which a task gathers first.
#![allow(unsafe_code)]

use frit_base::{Context, Result};

use super::geometry::{Axis, Geometry};
use crate::arena::{Disjoint, Scratch};
use crate::kernels::Call;
use crate::kernels::epilogue::{Epilogue, Target};
use crate::kernels::projection::Matmul;
use crate::matmul::float::TILE;
use crate::matmul::{self, BLOCK, Rows, STRIP, TOKEN_TILE};

/// Whether each phase fills a tile, and its windows overlap.
pub(super) fn suits(geometry: &Geometry) -> bool {
    let Axis { size, stride, dilation, positions, .. } = geometry.0[2];
    stride <= size && positions >= TILE * dilation
}

pub(super) fn run(call: Call<'_>, matmul: &Matmul, geometry: &Geometry, epilogue: Epilogue<'_>) -> Result<()> {
    let (Matmul { name, weight, .. }, axis, isa) = (matmul, geometry.0[2], call.isa);
    let (x, channels, outputs, phases) =
        (call.slice::<f32>(0), weight.columns() / axis.size, weight.rows(), axis.dilation);
    let longest = axis.positions.div_ceil(phases);
    let block = longest.div_ceil(longest.div_ceil(BLOCK)).next_multiple_of(TOKEN_TILE);
    let (blocks, strips) = (longest.div_ceil(block), outputs.div_ceil(STRIP));
    let (parts, span) = (call.shape[0] * blocks * phases, |count: usize| (count - 1) * axis.stride + axis.size);
    // Whichever side is larger is read once, while the other stays in cache.
    let by_part = call.shape[0] * axis.positions > outputs * axis.size;
    let scratch = matmul::SCRATCH + Scratch::size::<f32>(block * STRIP) + Scratch::size::<f32>(span(block) * channels);
    let out = Disjoint::new(call.outputs[0].values_mut::<f32>());
    call.pool.run(parts * strips, scratch, |task, mut scratch| {
        let (strip, part) = if by_part { (task % strips, task / strips) } else { (task / parts, task % parts) };
        let (batch, first) = (part / phases / blocks, part / phases % blocks * block * phases + part % phases);
        let count = axis.positions.saturating_sub(first).div_ceil(phases).min(block);
        if count == 0 {
            return Ok(());
        }
        let image = &x[batch * axis.image * channels..][..axis.image * channels];
        let pixels = |from: usize, count: usize| {
            let pixel = (first * axis.stride + from * phases).checked_add_signed(-axis.before)?;
            image.get(pixel * channels..(pixel + count) * channels)
        };
        let (room, sums) = (scratch.take::<u8>(matmul::SCRATCH), scratch.take::<f32>(count * STRIP));
        let values = pixels(0, span(count)).filter(|_| phases == 1).unwrap_or_else(|| {
            let phase = scratch.take::<f32>(span(count) * channels);
            for (index, copy) in phase.chunks_mut(channels).enumerate() {
                match pixels(index, 1) {
                    Some(pixel) => copy.copy_from_slice(pixel),
                    None => copy.fill(0.0),
                }
            }
            phase
        });
        // The hardware does not foresee a phase, so each asks for its share of the next block.
        let share = block * axis.stride;
        let next = (first / phases * phases * axis.stride + (phases + first % phases) * share) * channels;
        let next = image.get(next..next + share * channels).filter(|_| strips == 1);
        let windows = Rows { values, stride: axis.stride * channels, count, next };
        matmul::strip_by_rows(isa, weight, strip, windows, room, sums).at(|| name)?;

        let (target, columns) = (
            Target { epilogue, out: &out, stride: phases * outputs, top: 0, left: 0 },
            strip * STRIP..outputs.min((strip + 1) * STRIP),
        );
        target.begin(isa, sums, &columns);
        let target = Target { left: (batch * axis.positions + first) * outputs, ..target };
        // SAFETY: each task has its own positions and columns.
        unsafe { target.deliver(isa, sums, None, 0, &columns) };
        Ok(())
    })
}
