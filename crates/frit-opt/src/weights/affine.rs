//! Moving a batch norm, or any such scaling and shifting, into the weights and the bias before it.

use std::collections::HashMap;

use frit_base::Result;
use frit_ir::{Binary, Function, Id, Node, Op, Tensor, Weight};

use super::is_narrow;
use crate::pack::{matrix, packed};
use crate::prune;
use crate::rewrite::{Uses, rewrite};
use crate::site::Site;

/// A matmul or a convolution, and the `y * factors + offsets` that the ops after it amount to.
struct Affine<'a> {
    product: &'a Node,
    weight: &'a Weight,
    factors: Vec<f64>,
    offsets: Vec<f64>,
}

/// Turns the arithmetic with per-output constants after a matmul or a convolution into one `[outputs]` bias.
/// Factors go into the weight, and so only if it is `f32` and has no other user.
pub fn fold_affine(function: &Function) -> Result<Function> {
    let uses = Uses::of(function);
    let mut ends: HashMap<_, _> =
        (0..function.nodes().len()).filter_map(|node| follow(function, &uses, node)).collect();
    prune(&rewrite(function, |out, index, node| {
        let Some(Affine { product, weight, factors, offsets }) = ends.remove(&index) else { return out.add(node) };
        let mut inputs: Vec<Id> = product.inputs.iter().map(|&id| out.find(id)).collect();
        if factors.iter().any(|&factor| factor != 1.0) {
            // A transposed convolution has a row for each tap of each output.
            let scaled = Weight::from(packed(weight)?.scaled(move |row, _| factors[row % factors.len()] as f32)?);
            let scaled = if let Weight::Dense(_) = weight { scaled.to_tensor()?.into() } else { scaled };
            inputs[1] = out.constant(function.node(product.inputs[1]), scaled)?;
        }
        let result = out.new.push(Node { name: None, ..product.like(product.op.clone(), inputs) })?;
        let bias = Tensor::vector(offsets.iter().map(|&offset| offset as f32).collect());
        let bias = Site { function: &mut out.new, node: &node }.constant(bias)?;
        out.add(node.like(Op::Binary { kind: Binary::Add }, vec![result, bias]))
    })?)
}

/// The last of the ops that can be folded into a node, and what they do, if folding would change anything.
fn follow<'a>(function: &'a Function, uses: &Uses, start: usize) -> Option<(usize, Affine<'a>)> {
    let product = &function.nodes()[start];
    let (Op::MatMul { transposed: true, .. } | Op::Conv { .. } | Op::ConvTranspose { .. }) = product.op else {
        return None;
    };
    let (weight, outputs) = (matrix(function, product.inputs[1])?, product.types[0].shape.last()?.as_size()?);
    let may_scale = !is_narrow(weight) && uses.only(product.inputs[1]).is_some();
    let (mut factors, mut offsets) = (vec![1.0; outputs], vec![0.0; outputs]);
    let (mut end, mut steps, mut shifts, mut is_bias) = (start, 0, false, false);
    while let Some(user) = uses.only(Id::of(end))
        && let Node { op: Op::Binary { kind }, inputs, types, .. } = &function.nodes()[user]
        && let first = inputs[0] == Id::of(end)
        && let Some(Weight::Dense(constant)) = function.constant(inputs[usize::from(first)])
        && let values = constant.to_f64()
        && *types == product.types
        && constant.shape().last().is_none_or(|&last| last == values.len())
    {
        let step: fn(f64) -> (f64, f64) = match kind {
            Binary::Add => |value| (1.0, value),
            Binary::Sub if first => |value| (1.0, -value),
            Binary::Mul if may_scale => |value| (value, 0.0),
            Binary::Div if may_scale && first => |value| (value.recip(), 0.0),
            _ => break,
        };
        let apply = |(output, &value)| {
            let (factor, offset) = step(value);
            let (old_factor, old_offset): (f64, f64) = (factors[output], offsets[output]);
            (old_factor * factor, old_offset * factor + offset)
        };
        let next: (Vec<f64>, Vec<f64>) = (0..outputs).zip(values.iter().cycle()).map(apply).unzip();
        if !next.0.iter().chain(&next.1).all(|&value| (value as f32).is_finite()) {
            break;
        }
        ((factors, offsets), end, steps) = (next, user, steps + 1);
        shifts |= matches!(kind, Binary::Add | Binary::Sub);
        is_bias = steps == 1 && *kind == Binary::Add && constant.shape() == [outputs];
    }
    // Factors alone after a matmul are left to `fold_scales`.
    let gains = shifts || steps > 0 && !matches!(product.op, Op::MatMul { .. });
    (gains && !is_bias).then_some((end, Affine { product, weight, factors, offsets }))
}
