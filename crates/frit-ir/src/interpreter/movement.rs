//! Ops that only move elements. Each says where in its input every element of its result comes from.

use frit_base::{Bytes, Result, ensure};
use frit_quant::{Packed, Row};

use crate::Tensor;

/// The number of elements before `axis`, along it and after it.
pub(super) fn around(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
}

/// A tensor whose element `i` is element `source(i).1` of `parts[source(i).0]`.
fn collect(parts: &[&Tensor], shape: &[usize], source: impl Fn(usize) -> (usize, usize)) -> Result<Tensor> {
    let (dtype, count) = (parts[0].dtype(), shape.iter().product::<usize>());
    let parts: Vec<&[u8]> = parts.iter().map(|part| part.bytes()).collect();
    let mut bytes = Vec::with_capacity(count * dtype.size());
    for (part, index) in (0..count).map(source) {
        bytes.extend_from_slice(&parts[part][index * dtype.size()..][..dtype.size()]);
    }
    Tensor::from_bytes(dtype, shape, Bytes::new(bytes))
}

/// Reads `x` from `start`, with one step along each axis of `shape` taking its stride.
fn strided(x: &Tensor, shape: &[usize], start: usize, strides: &[usize]) -> Result<Tensor> {
    collect(&[x], shape, |index| {
        let steps = shape.iter().zip(strides).rev();
        (0, steps.fold((start, index), |(at, rest), (size, stride)| (at + rest % size * stride, rest / size)).0)
    })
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
    ensure!(
        start <= whole && len <= whole - start,
        Input,
        "{len} entries from {start} do not lie within an axis of {whole}"
    );
    strided(x, shape, start * strides[axis], &strides)
}

pub(super) fn concat(parts: &[Tensor], axis: usize, shape: &[usize]) -> Result<Tensor> {
    let (_, total, inner) = around(shape, axis);
    collect(&parts.iter().collect::<Vec<_>>(), shape, |index| {
        let (outer, mut entry, mut part) = (index / inner / total, index / inner % total, 0);
        while entry >= parts[part].shape()[axis] {
            (entry, part) = (entry - parts[part].shape()[axis], part + 1);
        }
        (part, (outer * parts[part].shape()[axis] + entry) * inner + index % inner)
    })
}

pub(super) fn select(condition: &Tensor, a: &Tensor, b: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let (condition, a, b) = (broadcast(condition, shape)?, broadcast(a, shape)?, broadcast(b, shape)?);
    collect(&[&b, &a], shape, |index| (condition.bytes()[index].into(), index))
}

fn checked(indices: &Tensor, size: usize) -> Result<Vec<usize>> {
    let check = |index: i128| {
        ensure!((0..size as i128).contains(&index), Input, "index {index} is out of range for an axis of {size}");
        Ok(index as usize)
    };
    indices.to_i128().into_iter().map(check).collect()
}

pub(super) fn gather(x: &Tensor, axis: usize, indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let (_, size, inner) = around(x.shape(), axis);
    let indices = checked(indices, size)?;
    collect(&[x], shape, |index| {
        let (outer, entry) = (index / inner / indices.len(), index / inner % indices.len());
        (0, (outer * size + indices[entry]) * inner + index % inner)
    })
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
    collect(&[x], shape, |index| (0, index / shape[last] * size + indices[index]))
}
