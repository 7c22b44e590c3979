//! Reading and writing the elements that a tensor of indices names.

use frit_base::{Result, ensure};
use frit_ir::{DType, Dim, Reduction, Value};

use super::Rule::{self, One};
use super::common::{
    choice, dims_before, dims_from, flatten_before, flatten_from, index_along, pick_along, rank, trailing,
};
use crate::onnx::node::{Node, axis_of, move_axis};

pub const OPS: &[(&str, Rule)] = &[
    ("GatherElements", One(gather_elements)),
    ("GatherND", One(gather_nd)),
    ("Scatter", One(scatter_elements)),
    ("ScatterElements", One(scatter_elements)),
    ("ScatterND", One(scatter_nd)),
    ("TensorScatter", One(tensor_scatter)),
    ("OneHot", One(one_hot)),
];

/// `indices` as they are, but an error if one is not below `size`. Unchecked, it would reach into the next row.
fn checked<'g>(indices: Value<'g>, size: &Dim) -> Value<'g> {
    indices.graph().iota(size).gather(0, indices)
}

fn gather_elements<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, indices] = n.inputs()?;
    let axis = n.axis(x, 0)?;
    let others = (0..rank(x) as isize).filter(|&other| other != axis && x.dim(other) != indices.dim(other));
    let part = others.fold(x, |x, other| x.slice(other, 0, indices.dim(other)));
    Ok(pick_along(part, axis as usize, n.wrap(indices, &x.dim(axis))))
}

/// For each row of `indices`, its place among the first axes of `x` once they are flattened, and how many those are.
fn flat_places<'g>(n: &Node<'g>, x: Value<'g>, indices: Value<'g>, batch_axes: usize) -> Result<(Value<'g>, usize)> {
    let count = batch_axes.saturating_add(n.fixed(&indices.dim(-1))?);
    ensure!(count <= rank(x) && batch_axes < rank(indices), Graph, "{} cannot index {}", indices.ty(), x.ty());
    let (batch, points) = (dims_before(x, batch_axes), dims_before(indices, rank(indices) - 1));
    let mut places = trailing(n.graph.iota(Dim::product(&batch)).reshape(batch), points.len());
    places = n.expand(places, &points);
    for (column, size) in dims_before(x, count).iter().skip(batch_axes).enumerate() {
        places = places * size.clone() + checked(n.wrap(indices.slice(-1, column, 1).squeeze(-1), size), size);
    }
    Ok((places, count))
}

fn gather_nd<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, indices] = n.inputs()?;
    let (places, count) = flat_places(n, x, indices, n.get("batch_dims", 0)?)?;
    Ok(flatten_before(x, count).gather(0, places))
}

fn scatter_nd<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, indices, updates] = n.inputs()?;
    let (places, count) = flat_places(n, x, indices, 0)?;
    let updates = flatten_before(n.conform(updates, &[places.shape(), dims_from(x, count)].concat()), rank(places));
    Ok(scatter(n, flatten_before(x, count), flatten_from(places, 0), updates)?.reshape(x.shape()))
}

fn scatter_elements<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, indices, updates] = n.inputs()?;
    let (axis, mut places) = (n.axis(x, 0)?, n.graph.scalar(DType::I64, 0.0));
    ensure!(rank(indices) == rank(x), Graph, "{} cannot index {}", indices.ty(), x.ty());
    for (own, size) in (0..).zip(x.shape()) {
        let index = if own == axis { n.wrap(indices, &size) } else { index_along(indices, own) };
        places = places * size.clone() + checked(index, &size);
    }
    let [rows, places, updates] = [x, places, n.conform(updates, &indices.shape())].map(|part| flatten_from(part, 0));
    Ok(scatter(n, rows, places, updates)?.reshape(x.shape()))
}

/// The IR's scatter, with the node's `reduction`.
fn scatter<'g>(n: &Node<'g>, x: Value<'g>, places: Value<'g>, updates: Value<'g>) -> Result<Value<'g>> {
    use Reduction::{Max, Min, Product, Sum};
    if n.get("reduction", "none")? != "mean" {
        let kinds =
            [("none", None), ("add", Some(Sum)), ("mul", Some(Product)), ("max", Some(Max)), ("min", Some(Min))];
        return Ok(x.scatter(places, updates, choice(n, "reduction", &kinds)?));
    }
    let wide = |part: Value<'g>| match part.dtype() {
        DType::U64 => part,
        dtype if dtype.is_float() => part.cast(DType::F64),
        _ => part.cast(DType::I64),
    };
    let sums = wide(x).scatter(places, wide(updates), Some(Sum));
    let ones = |len| n.full(sums.dtype(), &[len], 1.0);
    let counts = trailing(ones(x.dim(0)).scatter(places, ones(places.dim(0)), Some(Sum)), rank(x));
    let means = sums / counts;
    // Integers round down, not toward zero.
    Ok(if x.dtype().is_float() { means } else { (sums % counts).less(0).select(means - 1, means) }.cast(x.dtype()))
}

/// `cache[batch, ..]` with the entries of `axis` at `places[batch, new]` replaced by those of `new`.
pub fn write_rows<'g>(n: &Node<'g>, cache: Value<'g>, axis: usize, places: Value<'g>, new: Value<'g>) -> Value<'g> {
    let (cache, len) = (move_axis(cache, axis, 1), cache.dim(axis as isize));
    let places = index_along(places, 0) * len.clone() + checked(places, &len);
    let new = n.conform(move_axis(new, axis, 1), &[places.shape(), dims_from(cache, 2)].concat());
    let written = flatten_before(cache, 2).scatter(flatten_from(places, 0), flatten_before(new, 2), None);
    move_axis(written.reshape(cache.shape()), 1, axis)
}

fn tensor_scatter<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [cache, new] = n.inputs()?;
    let (axis, batch) = (n.axis(cache, -2)?, [cache.dim(0)]);
    ensure!(axis > 0, Graph, "the first axis is the batch");
    let starts = n.optional(2).map_or_else(|| n.full(DType::I64, &batch, 0.0), |starts| n.conform(starts, &batch));
    let places = starts.unsqueeze(1) + n.graph.iota(new.dim(axis));
    let wraps = choice(n, "mode", &[("linear", false), ("circular", true)])?;
    Ok(write_rows(n, cache, axis as usize, if wraps { places % cache.dim(axis) } else { places }, new))
}

fn one_hot<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [indices, depth, values] = n.inputs()?;
    let (axis, depth) = (axis_of(n.get("axis", -1)?, rank(indices) + 1)?, n.measure(depth.cast(DType::I64)));
    let classes = trailing(n.graph.iota(&depth), rank(indices) + 1 - axis);
    let is_hot = n.wrap(indices.cast(DType::I64), &depth).unsqueeze(axis as isize).equal(classes);
    Ok(is_hot.select(values.slice(0, 1, 1), values.slice(0, 0, 1)))
}
