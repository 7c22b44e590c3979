//! Putting other weights, rounded and perhaps rotated, in the place of a function's own.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use frit_base::{Context, Result};
use frit_ir::{Binary, DType, Function, Id, Node, Op, Tensor};
use frit_quant::Packed;

use crate::pack::roundable;
use crate::rewrite::{Rewriter, Uses, rewrite};

/// A change of basis: activations become `hadamard(x * factors)`, and a weight's rows `hadamard(row / factors)`.
#[derive(Clone, Debug)]
pub struct Rotation {
    /// An `i8` for each column. None is zero.
    pub factors: Tensor,
    /// The block of the Hadamard matrix.
    pub block: usize,
}

/// What takes the place of a weight.
#[derive(Clone, Debug)]
pub struct Substitute {
    /// The new weight, of the same shape.
    pub weight: Packed,
    /// The basis that it is in.
    pub rotation: Option<Rotation>,
    /// Whether it meets int8 activations, if that is to change.
    pub int8: Option<bool>,
}

/// Gives a weight's substitute, if it has one.
pub type Choice<'a> = dyn FnMut(&Packed) -> Result<Option<Substitute>> + 'a;

/// A matmul by a weight that can be substituted, or a look-up in one.
#[derive(Clone, Debug)]
pub struct Reader {
    /// The node's index.
    pub node: usize,
    /// The weight.
    pub weight: Packed,
    /// What a matmul multiplies it by.
    pub activations: Option<Id>,
}

/// Where a node has its weight, if it is of a kind that has one.
fn weight_input(node: &Node) -> Option<usize> {
    match node.op {
        Op::MatMul { .. } | Op::RoutedMatMul { .. } => Some(1),
        Op::Gather { .. } => Some(0),
        _ => None,
    }
}

/// Every reader in a function, in order.
pub fn readers(function: &Function) -> Vec<Reader> {
    let uses = Uses::of(function);
    let reader = |(index, node): (usize, &Node)| {
        let at = weight_input(node)?;
        let weight = roundable(function, &uses, node.inputs[at])?;
        Some(Reader { node: index, weight, activations: (at == 1).then(|| node.inputs[0]) })
    };
    function.nodes().iter().enumerate().filter_map(reader).collect()
}

/// Replaces each weight for which `choose` has a substitute. Matmuls rotate their activations to meet it, those
/// with one input and one rotation together, and look-ups rotate their rows back.
pub fn substitute(function: &Function, choose: &mut Choice<'_>) -> Result<Function> {
    let (uses, mut chosen, mut rotated) = (Uses::of(function), HashMap::new(), HashMap::new());
    rewrite(function, |out, index, mut node| {
        if let Some(source) = roundable(function, &uses, Id::of(index))
            && let Some(substitute) = choose(&source).at(|| node.describe())?
        {
            node.op = Op::Constant { value: substitute.weight.clone().into() };
            chosen.insert(Id::of(index), substitute);
        }
        let weight = weight_input(&node).map(|at| function.nodes()[index].inputs[at]);
        let Some(Substitute { rotation, int8: wanted, .. }) = weight.and_then(|id| chosen.get(&id)) else {
            return out.add(node);
        };
        let place = Node { name: None, ..node.clone() };
        if let Op::MatMul { int8, .. } | Op::RoutedMatMul { int8 } = &mut node.op {
            *int8 = wanted.unwrap_or(*int8);
            if let Some(Rotation { factors, block }) = rotation {
                let key = (node.inputs[0], factors.bytes().as_ptr());
                if let Entry::Vacant(entry) = rotated.entry(key) {
                    let scaled = times(out, &place, node.inputs[0], factors)?;
                    entry.insert(out.new.push(place.like(Op::Hadamard { block: *block }, vec![scaled]))?);
                }
                node.inputs[0] = rotated[&key];
            }
        } else if let Some(Rotation { factors, block }) = rotation {
            let rows = out.new.push(node)?;
            let turned = out.new.push(place.like(Op::Hadamard { block: *block }, vec![rows]))?;
            return Ok(vec![times(out, &place, turned, factors)?]);
        }
        out.add(node)
    })
}

fn times(out: &mut Rewriter, place: &Node, x: Id, factors: &Tensor) -> Result<Id> {
    let stored = out.constant(place, factors.clone())?;
    let widened = out.new.push(place.like(Op::Cast { to: DType::F32 }, vec![stored]))?;
    out.new.push(place.like(Op::Binary { kind: Binary::Mul }, vec![x, widened]))
}
