//! Ops that combine or rank the elements along some axes.

use std::f64::consts::LN_2;

use frit_base::Result;
use frit_ir::{DType, Dim, Value};

use super::Rule::{self, Many, One};
use super::common::{axes_of, flip, index_along, number, rank, real, widen};
use crate::onnx::node::{Node, axis_of, move_axis};

pub const OPS: &[(&str, Rule)] = &[
    ("ReduceSum", One(|n| reduce(n, |x, axes| sum(widen(x), axes)))),
    ("ReduceMean", One(|n| reduce(n, |x, axes| mean(widen(x), axes)))),
    ("ReduceProd", One(|n| reduce(n, |x, axes| over(widen(x), axes, Value::product)))),
    ("ReduceMax", One(|n| reduce(n, |x, axes| over(ordered(x), axes, Value::max)))),
    ("ReduceMin", One(|n| reduce(n, |x, axes| over(ordered(x), axes, Value::min)))),
    ("ReduceL1", One(|n| reduce(n, |x, axes| sum(widen(x).abs(), axes)))),
    ("ReduceL2", One(|n| reduce(n, |x, axes| sum(square(real(x)), axes).sqrt()))),
    ("ReduceSumSquare", One(|n| reduce(n, |x, axes| sum(square(widen(x)), axes)))),
    ("ReduceLogSum", One(|n| reduce(n, |x, axes| sum(real(x), axes).log()))),
    ("ReduceLogSumExp", One(|n| reduce(n, |x, axes| log_sum_exp(real(x), axes)))),
    ("ArgMax", One(|n| arg_extreme(n, Value::max))),
    ("ArgMin", One(|n| arg_extreme(n, Value::min))),
    ("TopK", Many(top_k)),
    ("CumSum", One(|n| cumulative(n, 0.0, Value::cumsum))),
    ("CumProd", One(|n| cumulative(n, 1.0, |x, axis| scan(x, axis, |a, b| a * b)))),
    ("LogCumSumExp", One(log_cumsum_exp)),
];

fn reduce<'g>(n: &Node<'g>, combine: fn(Value<'g>, &[usize]) -> Value<'g>) -> Result<Value<'g>> {
    let x = n.input(0)?;
    let mut axes = axes_of(&n.ints_from("axes", 1)?.unwrap_or_default(), x)?;
    if !n.get("noop_with_empty_axes", false)? && axes.is_empty() {
        axes = (0..rank(x)).collect();
    }
    keep_dims(n, combine(x, &axes).cast(x.dtype()), &axes)
}

fn keep_dims<'g>(n: &Node<'g>, reduced: Value<'g>, axes: &[usize]) -> Result<Value<'g>> {
    let others = reduced.shape().into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
    Ok(if n.get("keepdims", true)? { reduced } else { reduced.reshape(others.map(|(_, dim)| dim)) })
}

fn over<'g>(x: Value<'g>, axes: &[usize], reduce: fn(Value<'g>, isize) -> Value<'g>) -> Value<'g> {
    axes.iter().rev().fold(x, |x, &axis| reduce(x, axis as isize))
}

pub fn sum<'g>(x: Value<'g>, axes: &[usize]) -> Value<'g> {
    over(x, axes, Value::sum)
}

pub fn mean<'g>(x: Value<'g>, axes: &[usize]) -> Value<'g> {
    sum(x, axes) / axes.iter().fold(Dim::from(1), |count, &axis| count * x.dim(axis as isize))
}

pub fn square(x: Value<'_>) -> Value<'_> {
    x * x
}

fn ordered(x: Value<'_>) -> Value<'_> {
    if x.dtype() == DType::Bool { x.cast(DType::U8) } else { x }
}

fn log_sum_exp<'g>(x: Value<'g>, axes: &[usize]) -> Value<'g> {
    let most = over(x, axes, Value::max);
    let shift = most.abs().less(f32::INFINITY).select(most, 0);
    sum((x - shift).exp(), axes).log() + shift
}

/// The index of the first, or the last, element along `axis` that equals `extreme`. NaN is always the extreme.
pub fn position<'g>(x: Value<'g>, extreme: Value<'g>, axis: isize, last: bool) -> Value<'g> {
    let (found, index) = (x.equal(extreme) | !x.equal(x), index_along(x, axis));
    if last { found.select(index, -1).max(axis) } else { found.select(index, x.dim(axis)).min(axis) }
}

fn arg_extreme<'g>(n: &Node<'g>, extreme: fn(Value<'g>, isize) -> Value<'g>) -> Result<Value<'g>> {
    let x = n.input(0)?;
    let axis = n.axis(x, 0)?;
    keep_dims(n, position(x, extreme(x, axis), axis, n.get("select_last_index", false)?), &[axis as usize])
}

fn top_k<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let x = n.input(0)?;
    let (axis, last) = (n.axis(x, -1)? as usize, rank(x) - 1);
    let k = if n.opset < 10 { n.need::<usize>("k")?.into() } else { n.measure(n.input(1)?) };
    // Sorted results also serve a node that takes any order.
    let rows = move_axis(x, axis, last);
    let best = rows.argsort(n.get("largest", true)?).slice(-1, 0, k);
    Ok([rows.pick(best), best].map(|result| move_axis(result, last, axis)).to_vec())
}

fn cumulative<'g>(n: &Node<'g>, identity: f64, running: fn(Value<'g>, isize) -> Value<'g>) -> Result<Value<'g>> {
    let [x, axis] = n.inputs()?;
    let (axis, reverse) = (axis_of(n.int(axis)?, rank(x))? as isize, n.get("reverse", false)?);
    let directed = |x| if reverse { flip(x, axis) } else { x };
    let mut y = running(directed(widen(x)), axis);
    if n.get("exclusive", false)? {
        y = n.pad(y, axis, &1.into(), &0.into(), number(y, identity)).slice(axis, 0, x.dim(axis));
    }
    Ok(directed(y).cast(x.dtype()))
}

/// Running results of an associative `combine`. Each trip doubles how far back they reach.
fn scan<'g>(x: Value<'g>, axis: isize, combine: for<'b> fn(Value<'b>, Value<'b>) -> Value<'b>) -> Value<'g> {
    let reach = x.graph().scalar(DType::I64, 1.0);
    x.graph().repeat(reach.less(x.dim(axis)), &[reach, x], |carried| {
        let (reach, x) = (carried[0], carried[1]);
        let earlier = x.gather(axis, (x.graph().iota(x.dim(axis)) - reach).maximum(0));
        let combined = index_along(x, axis).less(reach).select(x, combine(earlier, x));
        vec![(reach * 2).less(x.dim(axis)), reach * 2, combined]
    })[1]
}

fn log_cumsum_exp<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let x = n.input(0)?;
    // Two equal infinities have no difference.
    let y = scan(widen(x), n.axis(x, 0)?, |a, b| {
        a.maximum(b) + a.equal(b).select(number(a, LN_2), (-(a - b).abs()).softplus())
    });
    Ok(y.cast(x.dtype()))
}
