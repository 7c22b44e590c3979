//! The softmax, sigmoid or argmax that a classifier ends with.

use frit_ir::{Binary, DType, Function, Id, Node, Op, Reduction, Unary};

use super::facts::Facts;
use crate::c::geometry::Lanes;
use crate::c::layer::Ending;

/// The value that layers must compute for an output, and what the output is to it.
pub fn ending(facts: &Facts<'_>, output: Id) -> (Id, Ending) {
    let (function, mut id) = (facts.function, output);
    let keeps_values = |node: &Node| match node.op {
        Op::Cast { to: DType::I32 } => function.ty(node.inputs[0]).dtype == DType::I64,
        _ => matches!(node.op, Op::Reshape { .. }),
    };
    while keeps_values(function.node(id)) {
        id = function.node(id).inputs[0];
    }
    if let Some((scores, axis)) = argmax(facts, id).or_else(|| first_of_sorted(function, id))
        && let Ok(shape) = facts.shape(scores)
    {
        let logits = squashed(function, scores).filter(|_| axis + 1 == shape.len());
        return (logits.map_or(scores, |(logits, _)| logits), Ending::ArgMax(Lanes::along(&shape, axis)));
    }
    squashed(function, id).map_or((output, Ending::Itself), |(logits, name)| (logits, Ending::Omitted(name)))
}

fn inputs<const N: usize>(function: &Function, id: Id, op: Op) -> Option<[Id; N]> {
    let node = function.node(id);
    node.inputs[..].try_into().ok().filter(|_| node.op == op)
}

/// The argument and the name of a function that keeps the order within each row.
fn squashed(function: &Function, id: Id) -> Option<(Id, &'static str)> {
    let node = function.node(id);
    match node.op {
        Op::Softmax | Op::Unary { kind: Unary::Sigmoid } => Some((node.inputs[0], node.op.label())),
        _ => Some((log_softmax(function, id)?, "log-softmax")),
    }
}

/// `shifted - log(sum(exp(shifted)))`, where `shifted` is `x - max(x)`.
fn log_softmax(function: &Function, id: Id) -> Option<Id> {
    let axis = function.ty(id).rank().checked_sub(1)?;
    let [shifted, log] = inputs(function, id, Op::Binary { kind: Binary::Sub })?;
    let [sum] = inputs(function, log, Op::Unary { kind: Unary::Log })?;
    let [exp] = inputs(function, sum, Op::Reduce { kind: Reduction::Sum, axis })?;
    let [x, max] = inputs(function, shifted, Op::Binary { kind: Binary::Sub })?;
    let is_whole = inputs(function, exp, Op::Unary { kind: Unary::Exp })? == [shifted]
        && inputs(function, max, Op::Reduce { kind: Reduction::Max, axis })? == [x];
    is_whole.then_some(x)
}

/// ONNX's `min(select(x == max(x) | x != x, index, length))`, as `x` and the axis.
fn argmax(facts: &Facts<'_>, id: Id) -> Option<(Id, usize)> {
    let (function, equal) = (facts.function, Op::Binary { kind: Binary::Equal });
    let Op::Reduce { kind: Reduction::Min, axis } = function.node(id).op else { return None };
    let selected = function.node(id).inputs[0];
    let [found, index, otherwise] = inputs(function, selected, Op::Select)?;
    let [is_max, is_nan] = inputs(function, found, Op::Binary { kind: Binary::Or })?;
    let [x, max] = inputs(function, is_max, equal.clone())?;
    let [is_number] = inputs(function, is_nan, Op::Unary { kind: Unary::Not })?;

    let shape = facts.shape(x).ok().filter(|shape| facts.shape(selected).as_ref() == Ok(shape))?;
    let Lanes { length, inner, .. } = Lanes::along(&shape, axis);
    let indices = facts.is_constant(index).then(|| facts.spread(index, &shape).ok())??;
    let is_whole = inputs(function, max, Op::Reduce { kind: Reduction::Max, axis })? == [x]
        && inputs(function, is_number, equal)? == [x, x]
        && facts.number(otherwise)? >= length as f64
        && indices.iter().enumerate().all(|(place, &index)| index == (place / inner % length) as f64);
    is_whole.then_some((x, axis))
}

/// The first index of a falling `argsort`, likewise.
fn first_of_sorted(function: &Function, id: Id) -> Option<(Id, usize)> {
    let axis = function.ty(id).rank().checked_sub(1)?;
    let [sorted] = inputs(function, id, Op::Slice { axis, start: 0.into(), len: 1.into() })?;
    let [x] = inputs(function, sorted, Op::ArgSort { descending: true })?;
    Some((x, axis))
}
