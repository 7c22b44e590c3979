use frit_ir::{Dim, Function, Op};

/// The multiply-adds of a function's matmuls, with every symbol taken as 1: for a decoder, those of one token.
pub fn multiply_adds(function: &Function) -> u64 {
    let value = |dim: &Dim| dim.evaluate(&|_| Some(1)).map_or(0, |number| number.max(0).cast_unsigned());
    let each = function.nodes().iter().map(|node| match node.op {
        Op::MatMul { .. } | Op::RoutedMatMul { .. } => {
            let inner = function.ty(node.inputs[0]).shape.last().map_or(0, value);
            value(&node.types[0].count()).saturating_mul(inner)
        }
        Op::Conv { .. } => {
            let inner = value(&function.ty(node.inputs[1]).shape[1]);
            value(&node.types[0].count()).saturating_mul(inner)
        }
        _ => node.op.bodies().into_iter().map(multiply_adds).max().unwrap_or(0),
    });
    each.fold(0, u64::saturating_add)
}
