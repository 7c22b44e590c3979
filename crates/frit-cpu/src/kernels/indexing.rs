//! Kernels that take or put the entries that indices name.

use std::sync::{Mutex, PoisonError};

use bytemuck::Pod;
use frit_base::{Result, error};
use frit_ir::{DType, Reduction, View};
use frit_quant::{Packed, Row};

use super::wide::{Wide, widened};
use super::{Call, GRAIN, Tuned, Workspace, sized, whole_rows};
use crate::arena::cast;

/// Indices of any type, as `i64`s.
fn indices<'a>(given: View<'a>, workspace: &'a mut Workspace) -> Result<&'a [i64]> {
    if given.dtype == DType::I64 {
        return Ok(cast(given.bytes));
    }
    let widened = workspace.lists[0].hold(given.bytes.len() / given.dtype.size())?;
    i64::read(given.dtype, given.bytes, widened);
    Ok(widened)
}

#[inline]
pub(super) fn checked(index: i64, size: usize) -> Result<usize> {
    let inside = usize::try_from(index).ok().filter(|&index| index < size);
    inside.ok_or_else(|| error!(Input, "index {index} is out of range for an axis of {size}"))
}

pub(super) fn gather(call: Call<'_>, axis: usize) -> Result<()> {
    fn each<T: Pod + Send + Sync>(call: Call<'_>, axis: usize) -> Result<()> {
        let (x, shape, indices) = (call.slice::<T>(0), call.input(0).shape, indices(call.input(1), call.workspace)?);
        let (size, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
        call.pool.chunks(call.outputs[0].values_mut(), whole_rows(inner), 0, |start, out: &mut [T], _| {
            let (mut outer, mut place) = (start / inner / indices.len(), start / inner % indices.len());
            for out in out.chunks_mut(inner) {
                let source = outer * size + checked(indices[place], size)?;
                match out {
                    [only] => *only = x[source],
                    _ => out.copy_from_slice(&x[source * inner..][..inner]),
                }
                (outer, place) = if place + 1 == indices.len() { (outer + 1, 0) } else { (outer, place + 1) };
            }
            Ok(())
        })
    }
    sized!(call.input(0).dtype, each)(call, axis)
}

/// A gather that decodes the rows of a packed table. Rows that nobody asks for are never read.
pub(super) fn look_up(table: &Packed, threads: usize) -> Tuned {
    let table = table.clone();
    let rooms: Vec<Mutex<Row>> = (0..threads).map(|_| Mutex::default()).collect();
    Box::new(move |call| {
        let (indices, size, width) = (indices(call.input(1), call.workspace)?, table.shape()[0], table.columns());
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
    fn each<T: Pod + Send + Sync>(call: Call<'_>) -> Result<()> {
        let (x, size, width) = (call.slice::<T>(0), call.input(0).shape[call.shape.len() - 1], call.width());
        let indices = indices(call.input(1), call.workspace)?;
        call.pool.chunks(call.outputs[0].values_mut(), whole_rows(width), 0, |start, out: &mut [T], _| {
            for (row, out) in (start / width..).zip(out.chunks_mut(width)) {
                for (out, &index) in out.iter_mut().zip(&indices[row * width..]) {
                    *out = x[row * size + checked(index, size)?];
                }
            }
            Ok(())
        })
    }
    sized!(call.input(0).dtype, each)(call)
}

/// On one thread, since the order of the updates matters.
pub(super) fn scatter(call: Call<'_>, combine: Option<Reduction>) -> Result<()> {
    fn each<W: Wide>(call: Call<'_>, combine: Option<Reduction>) -> Result<()> {
        let (x, indices, updates) = (call.input(0), call.slice::<i64>(1), call.input(2).bytes);
        let (out, entry) = (call.outputs[0].values_mut::<u8>(), x.bytes.len() / x.shape[0]);
        let inner = combine.map_or(0, |_| entry / x.dtype.size());
        let (old, new) = call.workspace.lists[0].hold::<W>(2 * inner)?.split_at_mut(inner);
        out.copy_from_slice(x.bytes);
        for (&index, update) in indices.iter().zip(updates.chunks(entry)) {
            let out = &mut out[checked(index, x.shape[0])? * entry..][..entry];
            if let Some(kind) = combine {
                W::read(x.dtype, out, old);
                W::read(x.dtype, update, new);
                W::binary(kind.step(), old, new)?;
                W::write(x.dtype, old, out);
            } else {
                out.copy_from_slice(update);
            }
        }
        Ok(())
    }
    widened!(call.input(0).dtype, each)(call, combine)
}
