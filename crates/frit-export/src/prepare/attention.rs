//! Attention within equal segments, as products of stacks. Its decomposition lets every query meet every key.

use frit_ir::{Attention, Dim, Function, Id, Node, Op, Value, Weight, dims};

/// The result of an attention node, if its segments are known to be equally long.
pub(super) fn stacked<'g>(function: &Function, node: &Node, inputs: &[Value<'g>]) -> Option<Value<'g>> {
    let (&Op::Attention { options }, &[q, k, v, lengths, _, ref bias @ ..]) = (&node.op, inputs) else { return None };
    let (graph, segments, bias) = (q.graph(), lengths.dim(0), bias.first().copied());
    let by_segment = bias.is_some_and(|bias| bias.shape().len() == 4);
    let are_even = bias.is_none() && node.inputs[3..].iter().all(|&id| is_uniform(function, id));
    let [queries, keys] = [q, k].map(|x| x.dim(0) / &segments);
    let divides = &queries * &segments == q.dim(0) && &keys * &segments == k.dim(0);
    if !(divides && (segments == 1.into() || by_segment || are_even)) {
        return None;
    }

    let (heads, groups) = (q.dim(1), k.dim(1));
    let stack = |x: Value<'g>, len: &Dim| x.reshape([&segments, len, &x.dim(1), &x.dim(2)]).transpose([0, 2, 1, 3]);
    // The heads that share their keys are rows of one matrix.
    let by_group = |x: Value<'g>| x.reshape(dims![&segments, &groups, &heads / &groups * &queries, x.dim(3)]);
    let by_head = |x: Value<'g>| x.reshape([&segments, &heads, &queries, &x.dim(3)]);
    let scores = by_head(by_group(stack(q * options.scale, &queries)).linear(stack(k, &keys)));
    let scores = bias.map_or(scores, |bias| scores + bias);
    let behind = (graph.iota(&queries) + (&keys - &queries)).unsqueeze(1) - graph.iota(&keys);
    let weights = match visible(behind, options) {
        Some(visible) => visible.select(visible.select(scores, f32::NEG_INFINITY).softmax(), 0.0),
        None => scores.softmax(),
    };
    let mixed = by_head(by_group(weights).matmul(stack(v, &keys)));
    Some(mixed.transpose([0, 2, 1, 3]).reshape([q.dim(0), heads, v.dim(2)]))
}

/// Whether a key is seen that lies so far `behind` its query, unless all are.
pub(super) fn visible(behind: Value<'_>, options: Attention) -> Option<Value<'_>> {
    let near = options.window.map(|window| behind.abs().less(window.min(i32::MAX as usize) as i64));
    options.causal.then(|| behind.greater_equal(0)).into_iter().chain(near).reduce(|a, b| a & b)
}

fn is_uniform(function: &Function, id: Id) -> bool {
    let node = function.node(id);
    match &node.op {
        Op::Broadcast { .. } => function.ty(node.inputs[0]).count() == 1.into(),
        Op::Constant { value: Weight::Dense(tensor) } => tensor.to_f64().windows(2).all(|pair| pair[0] == pair[1]),
        _ => false,
    }
}
