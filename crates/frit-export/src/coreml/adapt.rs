//! From a lowered function to one whose every op Core ML has.

use std::sync::Arc;

use frit_base::Result;
use frit_ir::{DType, Function, Graph, Node, Op, Type, Value, Window};

use super::ranks;
use crate::prepare::revised;

/// The composites that may have a better form than their decomposition.
pub(super) fn keeps(node: &Node) -> bool {
    matches!(node.op, Op::Softmax | Op::LayerNorm { .. } | Op::Quantize { .. }) || windows(&node.op).is_some()
}

pub(super) fn adapt(function: &Function) -> Result<Function> {
    let function = throughout(function, |graph, function, node, inputs| {
        Ok(match quantize(node, inputs).or_else(|| of_nothing(graph, node, inputs)) {
            None if keeps(node) && !is_native(function, node) => decomposed(graph, node, inputs)?,
            value => value,
        })
    })?;
    let function = throughout(&function, |graph, _, node, inputs| ranks::lowered(graph, node, inputs))?;
    // Folding would decode the packed weights that a decomposition reshapes.
    frit_opt::prune(&frit_opt::simplify(&function)?)
}

type Rule = for<'g> fn(&'g Graph, &Function, &Node, &[Value<'g>]) -> Result<Option<Value<'g>>>;

/// Replaces the nodes that the rule has a value for, in bodies too.
fn throughout(function: &Function, rule: Rule) -> Result<Function> {
    let inner = |body: &Function| throughout(body, rule).map(Arc::new);
    revised(function, |graph, node, inputs, _| {
        let op = match &node.op {
            Op::If { then, otherwise } => Op::If { then: inner(then)?, otherwise: inner(otherwise)? },
            Op::While { body, trips, stacked } => {
                Op::While { body: inner(body)?, trips: trips.clone(), stacked: *stacked }
            }
            _ => return Ok(rule(graph, function, node, inputs)?.map(|value| vec![value])),
        };
        Ok(Some(graph.apply_many(op, inputs, node.types.len())))
    })
}

fn windows(op: &Op) -> Option<&[Window]> {
    let (Op::Conv { windows, .. } | Op::ConvTranspose { windows, .. } | Op::Pool { windows, .. }) = op else {
        return None;
    };
    Some(windows)
}

/// Whether Core ML's op of the same name takes a composite's inputs.
fn is_native(function: &Function, node: &Node) -> bool {
    let has_kernel = || function.constant(node.inputs[1]).is_some();
    node.types[0].dtype.is_float()
        && match &node.op {
            Op::Conv { windows, .. } => windows.len() <= 3 && has_kernel(),
            Op::ConvTranspose { windows, .. } => {
                windows.len() <= 2 && has_kernel() && windows.iter().all(|it| it.stride == 1 || it.dilation == 1)
            }
            Op::Pool { windows, .. } => windows.len() <= 3 && windows.iter().all(|window| window.dilation == 1),
            _ => true,
        }
}

fn decomposed<'g>(graph: &'g Graph, node: &Node, inputs: &[Value<'g>]) -> Result<Option<Value<'g>>> {
    let types = Vec::from_iter(inputs.iter().map(|input| input.ty()));
    let Some(parts) = node.op.decomposition(&Vec::<&Type>::from_iter(&types), &[])? else { return Ok(None) };
    Ok(graph.inline(&frit_opt::optimize(&parts)?, inputs)?.pop())
}

/// The decomposition adds the zero point in `f64`, but up to 16 bits `f32` gives the same codes.
fn quantize<'g>(node: &Node, inputs: &[Value<'g>]) -> Option<Value<'g>> {
    let (&Op::Quantize { axis }, &[x, scale, zero]) = (&node.op, inputs) else { return None };
    let along = |value: Value<'g>| (axis + 1..x.shape().len()).fold(value, |value, _| value.unsqueeze(-1));
    let codes = || ((x / along(scale)).round().cast(DType::F32) + along(zero).cast(DType::F32)).cast(zero.dtype());
    (zero.dtype().size() <= 2).then(codes)
}

/// What an op makes of an empty value, which Core ML cannot hold.
fn of_nothing<'g>(graph: &'g Graph, node: &Node, inputs: &[Value<'g>]) -> Option<Value<'g>> {
    let filled = |value| graph.scalar(node.types[0].dtype, value).broadcast(&node.types[0].shape);
    match node.op {
        _ if inputs.iter().all(|input| input.ty().count() != 0.into()) => None,
        Op::Reduce { kind, .. } => Some(filled(kind.identity())),
        Op::MatMul { .. } => Some(filled(0.0)),
        Op::Scatter { .. } => Some(inputs[0]),
        _ => None,
    }
}
