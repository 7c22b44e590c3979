use std::collections::HashMap;
use std::sync::Arc;

use frit_base::Result;
use frit_ir::{DType, Function, Id, Node, Op, Type, dims};

use crate::prune;
use crate::rewrite::{Uses, rewrite};

/// The most ops in one formula. A select counts as two, so that each brings at most one more operand.
pub const MAX_FORMULA: usize = 12;

/// Makes one step of the `f32` elementwise ops whose results only each other read, with the comparisons and
/// selects among them.
///
/// All ops of a step have the shape of its result, so nothing is computed more often than before.
pub fn fuse_elementwise(function: &Function) -> Result<Function> {
    let (uses, nodes) = (Uses::of(function), function.nodes());
    let cost = |&member: &usize| if nodes[member].op == Op::Select { 2 } else { 1 };
    // Each group is known by its last node, and lists its members from there backwards.
    let (mut ends, mut groups) = (vec![None::<usize>; nodes.len()], HashMap::<usize, Vec<usize>>::new());
    for (index, node) in nodes.iter().enumerate().rev() {
        let is_elementwise = matches!(node.op, Op::Unary { .. } | Op::Binary { .. } | Op::Select);
        if !is_elementwise || function.ty(node.inputs[node.inputs.len() - 1]).dtype != DType::F32 {
            continue;
        }
        let mut readers = uses.all(Id::of(index)).iter().map(|user| ends[(*user)?]);
        let shared = readers.next().flatten().filter(|&end| readers.all(|other| other == Some(end)));
        let has_room = |end| groups[&end].iter().chain([&index]).map(cost).sum::<usize>() <= MAX_FORMULA;
        let end = shared.filter(|&end| nodes[end].types[0].shape == node.types[0].shape && has_room(end));
        // A step gives floats, so it cannot end in a comparison.
        if end.is_none() && node.types[0].dtype != DType::F32 {
            continue;
        }
        ends[index] = end.or(Some(index));
        groups.entry(end.unwrap_or(index)).or_default().push(index);
    }
    prune(&rewrite(function, |out, index, node| {
        let Some(members) = groups.get(&index).filter(|members| members.len() > 1) else { return out.add(node) };
        let (formula, operands) = formula(function, members)?;
        let operands = operands.into_iter().map(|id| out.find(id)).collect();
        out.add(node.like(Op::Elementwise { formula: Arc::new(formula) }, operands))
    })?)
}

/// What the `members` do to one element, and the values that they take from outside.
fn formula(function: &Function, members: &[usize]) -> Result<(Function, Vec<Id>)> {
    let (mut formula, mut operands, mut copies) = (Function::default(), Vec::new(), HashMap::new());
    for &id in members.iter().rev().flat_map(|&member| &function.nodes()[member].inputs) {
        if !members.contains(&id.node) && !operands.contains(&id) {
            let ty = Type::new(function.ty(id).dtype, dims![]);
            let input = Op::Input { name: format!("x{}", operands.len()).into(), ty };
            copies.insert(id, formula.push(Node::new(input, Vec::new()))?);
            operands.push(id);
        }
    }
    for &member in members.iter().rev() {
        let node = &function.nodes()[member];
        let copy = formula.push(Node::new(node.op.clone(), node.inputs.iter().map(|id| copies[id]).collect()))?;
        copies.insert(Id::of(member), copy);
    }
    formula.outputs.push(("y".into(), copies[&Id::of(members[0])]));
    Ok((formula, operands))
}
