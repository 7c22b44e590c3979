//! What several families of ops are made from.

use frit_base::{Result, bail, ensure, error};
use frit_ir::{DType, Dim, Value, dims};

use crate::onnx::node::{Node, axis_of, move_axis};

/// The meaning of a string attribute. The first choice is its default.
pub fn choice<T: Copy>(n: &Node<'_>, name: &str, choices: &[(&str, T)]) -> Result<T> {
    let word = n.get(name, choices[0].0)?;
    let found = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(word));
    found.map(|&(_, meaning)| meaning).ok_or_else(|| error!(Unsupported, "frit does not implement {name} '{word}'"))
}

/// Refuses a node that has any of these inputs.
pub fn refuse_inputs(n: &Node<'_>, inputs: &[(usize, &str)]) -> Result<()> {
    match inputs.iter().find(|&&(index, _)| n.optional(index).is_some()) {
        Some((_, name)) => bail!(Unsupported, "frit does not implement the input '{name}'"),
        None => Ok(()),
    }
}

/// Refuses a node that sets any of these attributes.
pub fn refuse_flags(n: &Node<'_>, names: &[&str]) -> Result<()> {
    for name in names {
        ensure!(!n.get(name, false)?, Unsupported, "frit does not implement the attribute '{name}'");
    }
    Ok(())
}

/// Distinct axes of `x`, counted from the start.
pub fn axes_of(axes: &[i64], x: Value<'_>) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for &axis in axes {
        let axis = axis_of(axis, rank(x))?;
        ensure!(!found.contains(&axis), Graph, "axis {axis} is named twice");
        found.push(axis);
    }
    Ok(found)
}

pub fn rank(x: Value<'_>) -> usize {
    x.ty().rank()
}

/// The sizes of the axes from `first` on.
pub fn dims_from(x: Value<'_>, first: usize) -> Vec<Dim> {
    x.shape().into_iter().skip(first).collect()
}

/// The sizes of the first `count` axes.
pub fn dims_before(x: Value<'_>, count: usize) -> Vec<Dim> {
    x.shape().into_iter().take(count).collect()
}

/// A number that is to meet `x`, with all the precision of its type.
pub fn number(x: Value<'_>, value: f64) -> Value<'_> {
    x.graph().scalar(x.dtype(), value)
}

/// Sixteen-bit floats as `f32`, so that a composition rounds only once.
pub fn widen(x: Value<'_>) -> Value<'_> {
    if matches!(x.dtype(), DType::F16 | DType::Bf16) { x.cast(DType::F32) } else { x }
}

/// [`widen`], and integers as `f64`.
pub fn real(x: Value<'_>) -> Value<'_> {
    if x.dtype().is_float() { widen(x) } else { x.cast(DType::F64) }
}

/// What `combine` makes of the first two inputs, which broadcast.
pub fn pair<'g>(n: &Node<'g>, combine: fn(Value<'g>, Value<'g>) -> Value<'g>) -> Result<Value<'g>> {
    let [a, b] = n.broadcast(n.inputs()?);
    Ok(combine(a, b))
}

/// `x` plus the input `index`, if the node has it.
pub fn plus_input<'g>(n: &Node<'g>, x: Value<'g>, index: usize) -> Value<'g> {
    n.optional(index).map_or(x, |other| {
        let [x, other] = n.broadcast([x, other.cast(x.dtype())]);
        x + other
    })
}

/// `x` with axes of size 1 added at the end until it has `rank` of them.
pub fn trailing(x: Value<'_>, rank: usize) -> Value<'_> {
    let mut shape = x.shape();
    shape.resize(rank.max(shape.len()), 1.into());
    x.reshape(shape)
}

/// `x` with axes of size 1 added at the start until it has `count` of them.
pub fn leading(x: Value<'_>, count: usize) -> Value<'_> {
    x.reshape([vec![1.into(); count.saturating_sub(rank(x))], x.shape()].concat())
}

/// `x` with the axes from `first` on made into one.
pub fn flatten_from(x: Value<'_>, first: usize) -> Value<'_> {
    x.reshape([dims_before(x, first), dims![Dim::product(&dims_from(x, first))]].concat())
}

/// `x` with its first `count` axes made into one.
pub fn flatten_before(x: Value<'_>, count: usize) -> Value<'_> {
    x.reshape([dims![Dim::product(&dims_before(x, count))], dims_from(x, count)].concat())
}

/// Each entry's index along `axis`, shaped to broadcast to `x`.
pub fn index_along(x: Value<'_>, axis: isize) -> Value<'_> {
    trailing(
        x.graph().iota(x.dim(axis)),
        if axis < 0 { axis.unsigned_abs() } else { rank(x).saturating_sub(axis as usize) },
    )
}

pub fn flip(x: Value<'_>, axis: isize) -> Value<'_> {
    let graph = x.graph();
    x.gather(axis, graph.size(x.dim(axis) - 1) - graph.iota(x.dim(axis)))
}

/// Each entry of `axis`, `times` in a row.
pub fn repeat_each<'g>(x: Value<'g>, axis: isize, times: &Dim) -> Value<'g> {
    if times.as_number() == Some(1) { x } else { x.gather(axis, x.graph().iota(x.dim(axis) * times) / times.clone()) }
}

/// The entries of `axis` that `indices` name, which are shaped like `x` but for that axis.
pub fn pick_along<'g>(x: Value<'g>, axis: usize, indices: Value<'g>) -> Value<'g> {
    let last = rank(x).saturating_sub(1);
    move_axis(move_axis(x, axis, last).pick(move_axis(indices, axis, last)), last, axis)
}

/// `[batch, channels, space..]` as the IR lays images out: `[batch, space.., channels]`.
pub fn channels_last(x: Value<'_>) -> Value<'_> {
    move_axis(x, 1, rank(x).saturating_sub(1))
}

/// Undoes [`channels_last`].
pub fn channels_first(x: Value<'_>) -> Value<'_> {
    move_axis(x, rank(x).saturating_sub(1), 1)
}

/// `x` with its last two axes swapped.
pub fn transposed(x: Value<'_>) -> Value<'_> {
    move_axis(x, rank(x).saturating_sub(1), rank(x).saturating_sub(2))
}
