//! Ops that only move elements. Each says where in its input every element of its result comes from.

use bytemuck::Pod;
use frit_base::{Bytes, Result, ensure};
use frit_quant::{Packed, Row};

use crate::checks::check_slice;
use crate::{DType, Element, Tensor};

/// The number of elements before `axis`, along it and after it.
pub(super) fn around(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
}

/// A tensor of these stretches of bytes, end to end.
fn collect<'a>(dtype: DType, shape: &[usize], pieces: impl Iterator<Item = &'a [u8]>) -> Result<Tensor> {
    let mut bytes = Vec::with_capacity(shape.iter().product::<usize>() * dtype.size());
    if !shape.contains(&0) {
        pieces.for_each(|piece| bytes.extend_from_slice(piece));
    }
    Tensor::from_bytes(dtype, shape, Bytes::new(bytes))
}

/// Entry `index` of `x`, if each has `len` elements.
fn entry(x: &Tensor, index: usize, len: usize) -> &[u8] {
    let size = len * x.dtype().size();
    &x.bytes()[index * size..][..size]
}

/// Reads `x` from `start`, with one step along each axis of `shape` taking its stride.
fn strided(x: &Tensor, shape: &[usize], start: usize, strides: &[usize]) -> Result<Tensor> {
    fn walk<T: Copy>(x: &[T], axes: &[(usize, usize)], out: &mut [T]) {
        match *axes {
            [] => out[0] = x[0],
            [(_, 0)] => out.fill(x[0]),
            [(len, 1)] => out.copy_from_slice(&x[..len]),
            [(len, stride)] => (0..len).for_each(|index| out[index] = x[index * stride]),
            [(len, stride), ref inner @ ..] => {
                let parts = out.chunks_mut(out.len() / len).enumerate();
                parts.for_each(|(index, out)| walk(&x[index * stride..], inner, out));
            }
        }
    }
    fn typed<T: Element + Pod>(x: &Tensor, start: usize, axes: &[(usize, usize)]) -> Tensor {
        let mut out = vec![T::zeroed(); axes.iter().map(|&(len, _)| len).product()];
        if !out.is_empty() {
            walk(&bytemuck::cast_slice(x.bytes())[start..], axes, &mut out);
        }
        Tensor::vector(out)
    }
    let axes: Vec<_> = shape.iter().copied().zip(strides.iter().copied()).filter(|&(len, _)| len != 1).collect();
    let flat =
        [typed::<u8>, typed::<u16>, typed::<u32>, typed::<u64>][x.dtype().size().ilog2() as usize](x, start, &axes);
    Tensor::from_bytes(x.dtype(), shape, flat.shared_bytes().clone())
}

fn strides(x: &Tensor) -> Vec<usize> {
    (0..x.shape().len()).map(|axis| around(x.shape(), axis).2).collect()
}

pub(super) fn transpose(x: &Tensor, axes: &[usize], shape: &[usize]) -> Result<Tensor> {
    let strides = strides(x);
    strided(x, shape, 0, &axes.iter().map(|&axis| strides[axis]).collect::<Vec<_>>())
}

pub(super) fn broadcast(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    if x.shape() == shape {
        return Ok(x.clone());
    }
    let mut steps = vec![0; shape.len() - x.shape().len()];
    steps.extend(strides(x).iter().zip(x.shape()).map(|(&stride, &size)| if size == 1 { 0 } else { stride }));
    strided(x, shape, 0, &steps)
}

pub(super) fn slice(x: &Tensor, axis: usize, start: usize, shape: &[usize]) -> Result<Tensor> {
    let (len, whole, strides) = (shape[axis], x.shape()[axis], strides(x));
    check_slice(start, len, whole)?;
    strided(x, shape, start * strides[axis], &strides)
}

pub(super) fn concat(parts: &[Tensor], axis: usize, shape: &[usize]) -> Result<Tensor> {
    let (outer, _, inner) = around(shape, axis);
    let row = |index| parts.iter().map(move |part| entry(part, index, part.shape()[axis] * inner));
    collect(parts[0].dtype(), shape, (0..outer).flat_map(row))
}

pub(super) fn stack(parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
    collect(dtype, shape, parts.iter().map(Tensor::bytes))
}

pub(super) fn select(condition: &Tensor, a: &Tensor, b: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let (condition, a, b) = (broadcast(condition, shape)?, broadcast(a, shape)?, broadcast(b, shape)?);
    let chosen = |(index, &holds): (usize, &u8)| entry(if holds == 1 { &a } else { &b }, index, 1);
    collect(a.dtype(), shape, condition.bytes().iter().enumerate().map(chosen))
}

pub(super) fn checked(indices: &Tensor, size: usize) -> Result<Vec<usize>> {
    let check = |index: i128| {
        ensure!((0..size as i128).contains(&index), Input, "index {index} is out of range for an axis of {size}");
        Ok(index as usize)
    };
    indices.to_i128().into_iter().map(check).collect()
}

pub(super) fn gather(x: &Tensor, axis: usize, indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let (outer, size, inner) = around(x.shape(), axis);
    let indices = checked(indices, size)?;
    let row = |row: usize| indices.iter().map(move |index| entry(x, row * size + index, inner));
    collect(x.dtype(), shape, (0..outer).flat_map(row))
}

pub(super) fn scatter(x: &Tensor, indices: &Tensor, updates: &Tensor) -> Result<Tensor> {
    let (_, size, inner) = around(x.shape(), 0);
    let mut bytes = x.bytes().to_vec();
    for (at, index) in checked(indices, size)?.into_iter().enumerate() {
        let update = entry(updates, at, inner);
        bytes[index * update.len()..][..update.len()].copy_from_slice(update);
    }
    Tensor::from_bytes(x.dtype(), x.shape(), Bytes::new(bytes))
}

/// A gather along the first axis that decodes only the rows that it takes.
pub(super) fn look_up(table: &Packed, indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let rows_each = table.rows() / table.shape()[0];
    let rows =
        checked(indices, table.shape()[0])?.into_iter().flat_map(|index| index * rows_each..(index + 1) * rows_each);
    let (mut values, mut room) = (vec![0.0; shape.iter().product()], Row::default());
    rows.zip(values.chunks_mut(table.columns())).try_for_each(|(row, out)| table.decode_row(row, &mut room, out))?;
    Tensor::new(shape, values)
}

pub(super) fn pick(x: &Tensor, indices: &Tensor) -> Result<Tensor> {
    let (shape, last) = (indices.shape(), x.shape().len() - 1);
    let (size, indices) = (x.shape()[last], checked(indices, x.shape()[last])?);
    collect(
        x.dtype(),
        shape,
        indices.iter().enumerate().map(|(at, index)| entry(x, at / shape[last] * size + index, 1)),
    )
}
