//! Putting back the zeros that a bake has taken out of a matmul's weight, since no kernel here gathers.

use frit_base::Result;
use frit_ir::{DType, Function, Graph, Id, Op, Reduction, Value};

use crate::prepare::replay;

/// Folds each gather along the last axis, by constant indices, into the weight of the matmul before or after it.
pub fn widened(function: &Function) -> Result<Function> {
    let selects = |id: Id| {
        let (node, last) = (function.node(id), function.ty(id).rank().wrapping_sub(1));
        node.op == Op::Gather { axis: last }
            && function.constant(node.inputs[1]).is_some_and(|it| it.shape().len() == 1)
    };
    let is_dense = |id: Id| {
        let (node, is_matrix) = (function.node(id), |id| function.constant(id).is_some_and(|it| it.shape().len() == 2));
        matches!(node.op, Op::MatMul { transposed: true, .. }) && is_matrix(node.inputs[1])
    };
    let picks_rows = |id: Id| selects(id) && is_dense(function.node(id).inputs[0]);
    // The operands of each node so far, as they are after folding.
    let (graph, mut operands) = (Graph::new(), Vec::<Vec<Value<'_>>>::new());
    let outputs = replay(&graph, function, Default::default(), |node, inputs, _| {
        let (id, before) = (Id::of(operands.len()), node.inputs.first().map(|id| &operands[id.node][..]));
        let folded = match (before, inputs) {
            (Some(&[x, weight]), &[_, rows]) if picks_rows(id) => Some([x, weight.gather(0, rows)]),
            (Some(&[x, columns]), &[_, weight])
                if is_dense(id) && selects(node.inputs[0]) && !picks_rows(node.inputs[0]) =>
            {
                let zeros = graph.scalar(DType::F32, 0.0).broadcast([x.dim(-1), weight.dim(0)]);
                Some([x, zeros.scatter(columns, weight.transpose([1, 0]), Some(Reduction::Sum)).transpose([1, 0])])
            }
            _ => None,
        };
        operands.push(folded.map_or(inputs.into(), Vec::from));
        Ok(folded.map(|[x, weight]| vec![x.linear(weight)]))
    })?;
    outputs.into_iter().for_each(|(name, value)| graph.output(&name, value));
    graph.finish()
}
