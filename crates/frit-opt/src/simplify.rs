use frit_base::Result;
use frit_ir::{Binary, DType, Dim, Function, Id, Node, Op, Unary, Weight};

use crate::rewrite::{rewrite, with_bodies};

/// How many ops that only move elements are looked through for a constant.
const MAX_MOVES: usize = 4;

/// What a node can be replaced with.
enum Simpler {
    /// A value that is already there.
    Value(Id),
    /// Another op, which is simplified in turn.
    Node(Op, Vec<Id>),
    /// The same op of smaller inputs, and then a broadcast if one is still needed.
    Smaller(Vec<Id>),
    /// The transpose of the same matmul, of the first matrix transposed and the second.
    Mirrored([Id; 2]),
}

/// Removes ops that do nothing, and merges neighbours that one op can do.
pub fn simplify(function: &Function) -> Result<Function> {
    apply(function, |function, node| arithmetic(function, node).or_else(|| transposes(function, node)))
}

/// The part of [`simplify`] that composes and cancels transposes.
pub fn simplify_transposes(function: &Function) -> Result<Function> {
    apply(function, transposes)
}

/// The rest of [`simplify`].
pub fn simplify_arithmetic(function: &Function) -> Result<Function> {
    apply(function, arithmetic)
}

fn apply(function: &Function, rules: fn(&Function, &Node) -> Option<Simpler>) -> Result<Function> {
    rewrite(function, |out, _, node| {
        let mut node = with_bodies(node, &|body| apply(body, rules))?;
        loop {
            match rules(&out.new, &node) {
                Some(Simpler::Value(id)) => return Ok(vec![id]),
                Some(Simpler::Node(op, inputs)) => (node.op, node.inputs) = (op, inputs),
                Some(Simpler::Smaller(inputs)) => {
                    let small = out.new.push(Node { name: None, ..node.like(node.op.clone(), inputs) })?;
                    (node.op, node.inputs) = (Op::Broadcast { shape: node.types[0].shape.clone() }, vec![small]);
                }
                Some(Simpler::Mirrored([a, b])) => {
                    let mut push = |op, inputs| out.new.push(Node { name: None, ..node.like(op, inputs) });
                    let (flip, product) = (Op::Transpose { axes: vec![1, 0] }, node.op.clone());
                    let flipped = push(flip.clone(), vec![a])?;
                    (node.inputs, node.op) = (vec![push(product, vec![flipped, b])?], flip);
                }
                None => return out.add(node),
            }
        }
    })
}

/// Whether `id` is a constant with `number` in every element.
pub(crate) fn is_filled(function: &Function, id: Id, number: f64) -> bool {
    let moved = |node: &&Node| {
        matches!(node.op, Op::Broadcast { .. } | Op::Reshape { .. } | Op::Transpose { .. })
            .then(|| function.node(node.inputs[0]))
    };
    match std::iter::successors(Some(function.node(id)), moved).take(MAX_MOVES + 1).last().map(|node| &node.op) {
        Some(Op::Constant { value: Weight::Dense(tensor) }) => {
            let pattern = frit_ir::Tensor::from_f64(tensor.dtype(), &[], [number]);
            tensor.bytes().chunks(tensor.dtype().size()).all(|element| element == pattern.bytes())
        }
        _ => false,
    }
}

/// The input that `node` gives back unchanged.
fn identity(function: &Function, node: &Node) -> Option<Id> {
    let is = |id, number| is_filled(function, id, number);
    let same = match (&node.op, node.inputs.as_slice()) {
        (Op::Cast { .. } | Op::Reshape { .. } | Op::Broadcast { .. } | Op::Concat { .. } | Op::Reduce { .. }, &[x]) => {
            x
        }
        (Op::Slice { start, .. }, &[x]) if start.as_number() == Some(0) => x,
        (Op::Binary { kind: Binary::Add | Binary::Sub }, &[x, zero]) if is(zero, 0.0) => x,
        (Op::Binary { kind: Binary::Add }, &[zero, x]) if is(zero, 0.0) => x,
        (Op::Binary { kind: Binary::Mul | Binary::Div | Binary::Pow }, &[x, one]) if is(one, 1.0) => x,
        (Op::Binary { kind: Binary::Mul }, &[one, x]) if is(one, 1.0) => x,
        (Op::Select, &[condition, a, b]) if a == b || is(condition, 1.0) => a,
        (Op::Select, &[condition, _, b]) if is(condition, 0.0) => b,
        _ => return None,
    };
    // Most of these change nothing only if the type stays too.
    (*function.ty(same) == node.types[0]).then_some(same)
}

/// The op that gives one of `node`'s inputs, and that op's first input.
fn source<'a>(function: &'a Function, node: &Node, input: usize) -> Option<(&'a Op, Id)> {
    let source = function.node(*node.inputs.get(input)?);
    Some((&source.op, *source.inputs.first()?))
}

/// Whether every value of one type is one of another too, and casts onward to the same result.
fn widens(from: DType, to: DType) -> bool {
    let alike = if from.is_float() { to.is_float() } else { to == DType::I64 };
    from == DType::Bool || alike && from.size() < to.size()
}

/// The inputs of an elementwise op from before they were broadcast, if any was.
fn unbroadcast(function: &Function, node: &Node) -> Option<Vec<Id>> {
    let before =
        |&id: &Id| if let Op::Broadcast { .. } = function.node(id).op { function.node(id).inputs[0] } else { id };
    Some(node.inputs.iter().map(before).collect()).filter(|inputs| *inputs != node.inputs)
}

fn arithmetic(function: &Function, node: &Node) -> Option<Simpler> {
    if let Some(same) = identity(function, node) {
        return Some(Simpler::Value(same));
    }
    let sigmoid = Op::Unary { kind: Unary::Sigmoid };
    let is_sigmoid = |input: usize| source(function, node, input) == Some((&sigmoid, node.inputs[1 - input]));
    let is_empty = |id: Id, axis: usize| function.ty(id).shape[axis].as_number() == Some(0);
    let first = || function.ty(node.inputs[0]);
    let stretches = |(from, to): (&Dim, &Dim)| from == to || from.as_number() == Some(1);
    Some(match (&node.op, source(function, node, 0)) {
        (Op::Conform { shape }, _) if first().count() == Dim::product(shape) && first().count().is_valid() => {
            Simpler::Node(Op::Reshape { shape: shape.clone() }, node.inputs.clone())
        }
        (Op::Stretch { shape }, _) if first().shape.iter().zip(shape).all(stretches) => {
            Simpler::Node(Op::Broadcast { shape: shape.clone() }, node.inputs.clone())
        }
        (Op::Cast { .. }, Some((&Op::Cast { to }, x))) if widens(function.ty(x).dtype, to) => {
            Simpler::Node(node.op.clone(), vec![x])
        }
        // A rotation's gradient does not depend on what was rotated, which then need not be kept.
        (Op::Gradient { of, by }, _) if matches!(**of, Op::Rope { .. } | Op::Hadamard { .. }) && by == &[0] => {
            let (cotangent, rest) = (*node.inputs.last()?, &node.inputs[1..]);
            (node.inputs[0] != cotangent).then(|| Simpler::Node(node.op.clone(), [&[cotangent], rest].concat()))?
        }
        (Op::Unary { kind: Unary::Neg | Unary::Not }, Some((inner, x))) if *inner == node.op => Simpler::Value(x),
        (Op::Reshape { .. }, Some((Op::Reshape { .. }, x)))
        | (Op::Broadcast { .. }, Some((Op::Broadcast { .. }, x))) => Simpler::Node(node.op.clone(), vec![x]),
        (Op::Binary { kind: Binary::Mul }, _) if is_sigmoid(0) || is_sigmoid(1) => {
            Simpler::Node(Op::Unary { kind: Unary::Silu }, vec![node.inputs[usize::from(is_sigmoid(0))]])
        }
        // The floor of a clip, which a matmul or a convolution can then take as its activation.
        (Op::Binary { kind: Binary::Max }, _)
            if is_filled(function, node.inputs[1], 0.0) && *first() == node.types[0] =>
        {
            Simpler::Node(Op::Unary { kind: Unary::Relu }, vec![node.inputs[0]])
        }
        // Dividing integers can fail, which it must not on elements that an empty broadcast leaves out.
        (Op::Binary { kind: Binary::Div | Binary::Rem | Binary::Pow }, _) if first().dtype.is_integer() => return None,
        (Op::Unary { .. } | Op::Binary { .. } | Op::Select | Op::Cast { .. }, _) => {
            Simpler::Smaller(unbroadcast(function, node)?)
        }
        (&Op::Concat { axis }, _) => {
            let parts: Vec<Id> = node.inputs.iter().copied().filter(|&id| !is_empty(id, axis)).collect();
            (1..node.inputs.len()).contains(&parts.len()).then(|| Simpler::Node(node.op.clone(), parts))?
        }
        _ => return None,
    })
}

fn transposes(function: &Function, node: &Node) -> Option<Simpler> {
    let has_extent = |axis: &&usize| function.ty(node.inputs[0]).shape[**axis].as_number() != Some(1);
    let swaps_last_two =
        |axes: &[usize]| axes.iter().copied().eq((0..axes.len() - 2).chain([axes.len() - 1, axes.len() - 2]));
    let columns = |id: Id| if let [_, columns] = &function.ty(id).shape[..] { columns.as_size() } else { None };
    let is_far_narrower = |a: Id, b: Id| columns(a).zip(columns(b)).is_some_and(|(a, b)| a < b / 2);
    Some(match (&node.op, source(function, node, 0), source(function, node, 1)) {
        (Op::Transpose { axes }, ..) if axes.is_sorted() => Simpler::Value(node.inputs[0]),
        (Op::Transpose { axes }, Some((Op::Transpose { axes: first }, x)), _) => {
            Simpler::Node(Op::Transpose { axes: axes.iter().map(|&axis| first[axis]).collect() }, vec![x])
        }
        // Moving axes of size 1 moves no data.
        (Op::Transpose { axes }, ..) if axes.iter().filter(has_extent).is_sorted() => {
            Simpler::Node(Op::Reshape { shape: node.types[0].shape.clone() }, node.inputs.clone())
        }
        (&Op::MatMul { transposed, int8 }, _, Some((Op::Transpose { axes }, b))) if swaps_last_two(axes) => {
            Simpler::Node(Op::MatMul { transposed: !transposed, int8 }, vec![node.inputs[0], b])
        }
        // The gradient of a low-rank factor sums over all tokens, and need not move the wide side for that.
        (Op::MatMul { transposed: false, int8: false }, Some((Op::Transpose { .. }, a)), _)
            if is_far_narrower(node.inputs[1], a)
                && [a, node.inputs[1]].iter().all(|&id| function.constant(id).is_none()) =>
        {
            Simpler::Mirrored([node.inputs[1], a])
        }
        _ => return None,
    })
}
