//! Ops on more axes than Core ML has, as ops on fewer between reshapes. The reshapes of neighbours then merge.

use frit_base::Result;
use frit_ir::{Dim, Graph, Node, Op, Tensor, Value, Weight};

use super::limits::MAX_RANK;

pub(super) fn lowered<'g>(graph: &'g Graph, node: &Node, inputs: &[Value<'g>]) -> Result<Option<Value<'g>>> {
    let shape = &node.types[0].shape;
    if shape.len() <= MAX_RANK && inputs.iter().all(|input| input.shape().len() <= MAX_RANK) {
        return Ok(None);
    }
    let rows = |x: Value<'g>| around(x, x.shape().len() - 1).squeeze(2);
    let along = |op, axis| graph.apply(op, &Vec::from_iter(inputs.iter().map(|&x| around(x, axis))));
    let result = match node.op.clone() {
        Op::Constant { value: Weight::Dense(tensor) } => {
            let (count, bytes) = (tensor.shape().iter().product(), tensor.shared_bytes().clone());
            graph.constant(Tensor::from_bytes(tensor.dtype(), &[count], bytes)?)
        }
        op @ (Op::Unary { .. } | Op::Binary { .. } | Op::Select | Op::Cast { .. }) => {
            graph.apply(op, &merged(inputs, shape, 0).0)
        }
        op @ Op::MatMul { .. } => graph.apply(op, &merged(inputs, shape, 2).0),
        Op::Broadcast { .. } => {
            let (inputs, shape) = merged(inputs, shape, 0);
            inputs[0].broadcast(shape)
        }
        Op::Transpose { axes } => transposed(inputs[0], &axes),
        Op::Reduce { kind, axis } => along(Op::Reduce { kind, axis: 1 }, axis),
        Op::CumSum { axis } => along(Op::CumSum { axis: 1 }, axis),
        Op::Slice { axis, start, len } => along(Op::Slice { axis: 1, start, len }, axis),
        Op::Concat { axis } => along(Op::Concat { axis: 1 }, axis),
        Op::Gather { axis } => around(inputs[0], axis).gather(1, inputs[1].reshape([inputs[1].ty().count()])),
        Op::Pick => rows(inputs[0]).pick(rows(inputs[1])),
        op @ (Op::Softmax | Op::LayerNorm { .. } | Op::ArgSort { .. }) => {
            graph.apply(op, &[&[rows(inputs[0])], &inputs[1..]].concat())
        }
        _ => return Ok(None),
    };
    Ok(Some(result.reshape(shape)))
}

/// `[all before, the axis, all after]`.
fn around(x: Value<'_>, axis: usize) -> Value<'_> {
    let shape = x.shape();
    x.reshape([&shape[..axis], &shape[axis..=axis], &shape[axis + 1..]].map(Dim::product))
}

/// Operands that broadcast to `shape`, and that shape, with the neighbouring axes joined that broadcast alike.
/// The last `kept` axes stay as they are.
fn merged<'g>(operands: &[Value<'g>], shape: &[Dim], kept: usize) -> (Vec<Value<'g>>, Vec<Dim>) {
    let padded = |x: &Value<'_>| [vec![1.into(); shape.len() - x.shape().len()], x.shape()].concat();
    let (shapes, leading) = (Vec::from_iter(operands.iter().map(padded)), shape.len() - kept);
    let axes = Vec::from_iter((0..leading).filter(|&axis| shape[axis] != 1.into()));
    let alike = |&a: &usize, &b: &usize| shapes.iter().all(|own| (own[a] == shape[a]) == (own[b] == shape[b]));
    let join = |own: &[Dim]| {
        let runs = axes.chunk_by(alike).map(|run| Dim::product(run.iter().map(|&axis| &own[axis])));
        Vec::from_iter(runs.chain(own[leading..].iter().cloned()))
    };
    (operands.iter().zip(&shapes).map(|(x, own)| x.reshape(join(own))).collect(), join(shape))
}

/// Moves one run of axes into its place at a time.
fn transposed<'g>(mut x: Value<'g>, axes: &[usize]) -> Value<'g> {
    let (shape, mut order) = (x.shape(), Vec::from_iter(0..axes.len()));
    for place in 0..axes.len() {
        let Some(from) = order.iter().position(|&axis| axis == axes[place]).filter(|&from| from != place) else {
            continue;
        };
        let end = from + order[from..].iter().zip(&axes[place..]).take_while(|(a, b)| a == b).count();
        let parts = [&order[..place], &order[place..from], &order[from..end], &order[end..]];
        x = x.reshape(parts.map(|part| Dim::product(part.iter().map(|&axis| &shape[axis])))).transpose([0, 2, 1, 3]);
        order[place..end].rotate_left(from - place);
    }
    x
}
