//! Kernels that only move elements, of any type.

use std::sync::{Mutex, PoisonError};

use bytemuck::Pod;
use frit_base::{Result, ensure, error};
use frit_ir::Dim;
use frit_quant::{Packed, Row};

use super::walk::{Strides, Walk, strides};
use super::{Call, GRAIN, Tuned, whole_rows};

/// Fills the result from input 0, from element `first` on and with the given steps.
fn strided(call: Call<'_>, first: usize, strides: Strides) -> Result<()> {
    fn typed<T: Pod + Send + Sync>(call: Call<'_>, first: usize, walk: &Walk<1>) -> Result<()> {
        let (x, [step]) = (&call.slice::<T>(0)[first..], walk.steps());
        call.pool.chunks(call.outputs[0].values_mut(), GRAIN, 0, |start, out: &mut [T], _| {
            let mut done = 0;
            while done < out.len() {
                let run = walk.run(start + done, out.len() - done);
                let (x, out) = (&x[run.starts[0]..], &mut out[done..][..run.len]);
                match step {
                    0 => out.fill(x[0]),
                    1 => out.copy_from_slice(&x[..run.len]),
                    _ => out.iter_mut().zip(x.iter().step_by(step)).for_each(|(out, value)| *out = *value),
                }
                done += run.len;
            }
            Ok(())
        })
    }
    let walk = Walk::new(call.shape, [strides]);
    [typed::<u8>, typed::<u16>, typed::<u32>, typed::<u64>][call.input(0).dtype.size().ilog2() as usize](
        call, first, &walk,
    )
}

fn own_strides(call: &Call<'_>) -> Strides {
    strides(call.input(0).shape, call.shape.len())
}

pub(super) fn broadcast(call: Call<'_>) -> Result<()> {
    let strides = own_strides(&call);
    strided(call, 0, strides)
}

pub(super) fn transpose(call: Call<'_>, axes: &[usize]) -> Result<()> {
    let strides = own_strides(&call);
    strided(call, 0, std::array::from_fn(|axis| axes.get(axis).map_or(0, |&source| strides[source])))
}

pub(super) fn slice(call: Call<'_>, axis: usize, start: &Dim) -> Result<()> {
    let (start, len, whole) = (call.values.bindings().size(start)?, call.shape[axis], call.input(0).shape[axis]);
    ensure!(
        start <= whole && len <= whole - start,
        Input,
        "{len} entries from {start} do not lie within an axis of {whole}"
    );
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

fn checked(index: i64, size: usize) -> Result<usize> {
    let inside = usize::try_from(index).ok().filter(|&index| index < size);
    inside.ok_or_else(|| error!(Input, "index {index} is out of range for an axis of {size}"))
}

pub(super) fn gather(call: Call<'_>, axis: usize) -> Result<()> {
    let (x, indices) = (call.input(0), call.slice::<i64>(1));
    let (size, entry) = (x.shape[axis], x.shape[axis + 1..].iter().product::<usize>() * x.dtype.size());
    call.pool.chunks(
        call.outputs[0].values_mut(),
        (4 * GRAIN).next_multiple_of(entry),
        0,
        |start, out: &mut [u8], _| {
            for (index, out) in (start / entry..).zip(out.chunks_mut(entry)) {
                let source = index / indices.len() * size + checked(indices[index % indices.len()], size)?;
                out.copy_from_slice(&x.bytes[source * entry..][..entry]);
            }
            Ok(())
        },
    )
}

/// A gather that decodes the rows of a packed table. Rows that nobody asks for are never read.
pub(super) fn look_up(table: &Packed, threads: usize) -> Tuned {
    let table = table.clone();
    let rooms: Vec<Mutex<Row>> = (0..threads).map(|_| Mutex::default()).collect();
    Box::new(move |call| {
        let (indices, size, width) = (call.slice::<i64>(1), table.shape()[0], table.columns());
        let (rows_each, out) = (table.rows() / size, call.outputs[0].values_mut::<f32>());
        let share = out.len().div_ceil(threads).max(GRAIN).next_multiple_of(width);
        call.pool.chunks(out, share, 0, |start, out, _| {
            let mut room = rooms[start / share].lock().unwrap_or_else(PoisonError::into_inner);
            (start / width..).zip(out.chunks_mut(width)).try_for_each(|(row, out)| {
                table.decode_row(checked(indices[row / rows_each], size)? * rows_each + row % rows_each, &mut room, out)
            })
        })
    })
}

pub(super) fn pick(call: Call<'_>) -> Result<()> {
    let (x, indices, width) = (call.input(0), call.slice::<i64>(1), call.width());
    let (size, element) = (x.shape[x.shape.len() - 1], x.dtype.size());
    for (at, (out, &index)) in call.outputs[0].values_mut::<u8>().chunks_mut(element).zip(indices).enumerate() {
        out.copy_from_slice(&x.bytes[(at / width * size + checked(index, size)?) * element..][..element]);
    }
    Ok(())
}
