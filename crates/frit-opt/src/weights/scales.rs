//! Moving constant factors into the weights beside them.

use std::collections::HashMap;

use frit_base::Result;
use frit_ir::{Binary, DType, Function, Id, Op, Tensor, Weight};
use frit_quant::{Format, Packed};

use super::weight_of;
use crate::prune;
use crate::rewrite::{Uses, rewrite};

/// Folds the scales before and after a matmul, and the gain of the RMS norm before it, into its
/// weight. Only an `f32` weight with no other user takes them: any other would be rounded or copied.
pub fn fold_scales(function: &Function) -> Result<Function> {
    let uses = Uses::of(function);
    let private = |user: usize, x: Id| {
        let node = &function.nodes()[user];
        let weight = weight_of(function, node).filter(|weight| *weight.format() == Format::F32)?;
        let exact = node.op == Op::MatMul { transposed: true, int8: false };
        (exact && uses.only(node.inputs[1]).is_some() && (node.inputs[0] == x || x == Id::of(user)))
            .then_some((node.inputs[1].node, weight))
    };
    // The new weights; and for each node that scaled, the input that it now passes on, if it is no norm.
    let (mut weights, mut unscaled) = (HashMap::<usize, Packed>::new(), HashMap::new());
    for (index, node) in function.nodes().iter().enumerate() {
        let Some((operand, factors)) = scaling(function, index) else { continue };
        let (x, is_norm) = (node.inputs[operand], matches!(node.op, Op::RmsNorm { .. }));
        let producer = private(x.node, x).filter(|_| !is_norm && uses.only(x).is_some());
        let users: Option<Vec<_>> = uses.all(Id::of(index)).iter().map(|&user| private(user?, Id::of(index))).collect();
        let Some(targets) = producer.map(|producer| vec![producer]).or(users) else { continue };
        for (constant, weight) in targets {
            let (factors, by_row) = (factors.clone(), producer.is_some());
            let factor = move |row: usize, column: usize| factors[if by_row { row } else { column } % factors.len()];
            weights.insert(constant, weights.get(&constant).unwrap_or(weight).scaled(factor)?);
        }
        unscaled.insert(index, (!is_norm).then_some(operand));
    }
    let mut ones = HashMap::new();
    prune(&rewrite(function, |out, index, mut node| {
        if let Some(weight) = weights.remove(&index) {
            node.op = Op::Constant { value: weight.into() };
        }
        match unscaled.get(&index) {
            Some(&Some(operand)) => return Ok(vec![node.inputs[operand]]),
            Some(None) => {
                let gain = function.nodes()[index].inputs[1];
                let width = function.ty(gain).count().as_size().unwrap_or_default();
                let gain = ones
                    .remove(&width)
                    .map_or_else(|| out.constant(function.node(gain), Tensor::vector(vec![1.0f32; width])), Ok)?;
                node.inputs[1] = *ones.entry(width).or_insert(gain);
            }
            None => {}
        }
        out.add(node)
    })?)
}

/// If a node multiplies the rows of one input by finite constants: which input, and one factor or a row of them.
fn scaling(function: &Function, index: usize) -> Option<(usize, Vec<f32>)> {
    let node = &function.nodes()[index];
    let operands: &[usize] = match node.op {
        Op::Binary { kind: Binary::Mul } => &[0, 1],
        Op::RmsNorm { .. } => &[0],
        _ => return None,
    };
    operands.iter().find_map(|&operand| {
        let Weight::Dense(factors) = function.constant(node.inputs[1 - operand])? else { return None };
        let values = factors.values::<f32>().ok()?;
        let along_rows = factors.shape().last().is_none_or(|&last| last == values.len());
        let useful = values.iter().all(|value| value.is_finite()) && values.iter().any(|&value| value != 1.0);
        let fits = node.types[0].dtype == DType::F32 && *function.ty(node.inputs[operand]) == node.types[0];
        (along_rows && useful && fits).then(|| (operand, values.to_vec()))
    })
}
