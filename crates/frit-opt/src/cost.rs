use frit_ir::{Dim, Function, Node, Op};

/// A size with every symbol taken as 1: for a decoder, that of one token.
pub fn unit_size(dim: &Dim) -> u64 {
    dim.evaluate(&|_| Some(1)).map_or(0, |number| number.max(0).cast_unsigned())
}

/// The multiply-adds of a function's matmuls, at their [`unit_size`].
pub fn multiply_adds(function: &Function) -> u64 {
    function.nodes().iter().map(|node| multiply_adds_of(function, node)).fold(0, u64::saturating_add)
}

/// Those of one of its nodes.
pub fn multiply_adds_of(function: &Function, node: &Node) -> u64 {
    let inner = match node.op {
        Op::MatMul { .. } | Op::RoutedMatMul { .. } => function.ty(node.inputs[0]).shape.last().map_or(0, unit_size),
        Op::Conv { .. } => unit_size(&function.ty(node.inputs[1]).shape[1]),
        _ => return node.op.bodies().into_iter().map(multiply_adds).max().unwrap_or(0),
    };
    unit_size(&node.types[0].count()).saturating_mul(inner)
}
