//! Kernels that only move elements, of any type.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use frit_base::Result;
use frit_ir::Dim;
use frit_ir::checks::{check_slice, check_stretches};

use super::walk::{Strides, Walk, strides};
use super::{Call, GRAIN, sized, whole_rows};
use crate::matmul::pack;

/// The side of the squares in which a transpose moves elements.
const TILE: usize = 8;
/// Rows of a transpose that are written together, so that each cache line of the input is read once.
const BAND: usize = 2 * TILE;

/// Fills the result from input 0, from element `first` on and with the given steps.
fn strided(call: Call<'_>, first: usize, strides: Strides) -> Result<()> {
    fn each<T: Pod + Send + Sync>(call: Call<'_>, first: usize, walk: &Walk<1>) -> Result<()> {
        let (x, [step], out) = (&call.slice::<T>(0)[first..], walk.steps(), call.outputs[0].values_mut());
        let Some((height, width)) = walk.crossing().filter(|_| step > 1) else {
            return call.pool.chunks(out, GRAIN, 0, |start, out, _| {
                walk.fetch(x, start, out);
                Ok(())
            });
        };
        let isa = call.isa;
        call.pool.chunks(out, whole_rows(BAND * width), 0, |start, out, _| {
            let mut done = 0;
            while done < out.len() {
                let rows = BAND.min(height - (start + done) / width % height).min((out.len() - done) / width);
                walk.each_run(start + done, width, |left, run| {
                    let (x, out) = (&x[run.starts[0]..], &mut out[done + left..]);
                    if size_of::<T>() == size_of::<f32>() && rows.min(run.len) >= BAND {
                        pack::flip(isa, cast_slice(x), step, [run.len, rows], cast_slice_mut(out), width);
                    } else {
                        flip(x, step, out, width, [rows, run.len]);
                    }
                });
                done += rows * width;
            }
            Ok(())
        })
    }
    let walk = Walk::new(call.shape, [strides]);
    sized!(call.input(0).dtype, each)(call, first, &walk)
}

/// Sets `out[row * width + column]` to `x[column * step + row]`.
fn flip<T: Pod>(x: &[T], step: usize, out: &mut [T], width: usize, [rows, columns]: [usize; 2]) {
    let (tiled_rows, tiled_columns) = (rows / TILE * TILE, columns / TILE * TILE);
    for left in (0..tiled_columns).step_by(TILE) {
        for top in (0..tiled_rows).step_by(TILE) {
            let mut tile = [[T::zeroed(); TILE]; TILE];
            for (column, line) in tile.iter_mut().enumerate() {
                line.copy_from_slice(&x[(left + column) * step + top..][..TILE]);
            }
            for row in 0..TILE {
                out[(top + row) * width + left..][..TILE].copy_from_slice(&tile.map(|line| line[row]));
            }
        }
    }
    for row in 0..rows {
        let first = if row < tiled_rows { tiled_columns } else { 0 };
        (first..columns).for_each(|column| out[row * width + column] = x[column * step + row]);
    }
}

fn own_strides(call: &Call<'_>) -> Strides {
    strides(call.input(0).shape, call.shape.len())
}

pub(super) fn broadcast(call: Call<'_>) -> Result<()> {
    let strides = own_strides(&call);
    strided(call, 0, strides)
}

pub(super) fn stretch(call: Call<'_>) -> Result<()> {
    check_stretches(call.input(0).shape, call.shape).and_then(|()| broadcast(call))
}

pub(super) fn transpose(call: Call<'_>, axes: &[usize]) -> Result<()> {
    let strides = own_strides(&call);
    strided(call, 0, std::array::from_fn(|axis| axes.get(axis).map_or(0, |&source| strides[source])))
}

pub(super) fn slice(call: Call<'_>, axis: usize, start: &Dim) -> Result<()> {
    let (start, len, whole) = (call.values.bindings.size(start)?, call.shape[axis], call.input(0).shape[axis]);
    check_slice(start, len, whole)?;
    let strides = own_strides(&call);
    strided(call, start * strides[axis], strides)
}

pub(super) fn concat(call: Call<'_>, axis: usize) -> Result<()> {
    let outer: usize = call.shape[..axis].iter().product();
    let out = call.outputs[0].values_mut::<u8>();
    let row = out.len() / outer;
    call.pool.chunks(out, whole_rows(row), 0, |start, mut out, _| {
        for index in start / row..(start + out.len()) / row {
            for input in call.inputs {
                let bytes = call.values.view(input).bytes;
                let (part, rest) = out.split_at_mut(bytes.len() / outer);
                part.copy_from_slice(&bytes[index * part.len()..][..part.len()]);
                out = rest;
            }
        }
        Ok(())
    })
}
