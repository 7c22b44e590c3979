use frit_base::{Result, bail, ensure};
use frit_ir::{Dim, Function, Op, Tensor};

use crate::prune;
use crate::rewrite::rewrite;

/// The function for sequences that start from nothing: no state ops, so keys and values are never rounded.
///
/// The inputs stay as they are, and those that tell of slots and of the past are no longer read.
pub fn stateless(function: &Function) -> Result<Function> {
    let mut appended = vec![None; function.states.len()];
    let mut copy = rewrite(function, |out, _, node| match node.op {
        Op::Append { state } if appended[state].is_none() => {
            appended[state] = Some(node.inputs[0]);
            Ok(vec![node.inputs[3]])
        }
        Op::Read { state, .. } if appended[state].is_some() => Ok(appended[state].into_iter().collect()),
        Op::Load { state } => {
            let sequences = out.new.ty(node.inputs[0]).shape.iter().cloned();
            let shape = sequences.chain(function.states[state].shape.iter().map(|&size| Dim::from(size))).collect();
            let zero = out.constant(&node, Tensor::scalar(0.0f32))?;
            out.add(node.like(Op::Broadcast { shape }, vec![zero]))
        }
        Op::Store { .. } => Ok(Vec::new()),
        Op::Append { .. } | Op::Read { .. } => {
            bail!(Unsupported, "{}: a cache must be appended to once, and then read", node.describe())
        }
        _ => {
            ensure!(!uses_state(&node.op), Unsupported, "{}: its state cannot be taken out", node.describe());
            out.add(node)
        }
    })?;
    copy.states.clear();
    prune(&copy)
}

fn uses_state(op: &Op) -> bool {
    op.uses_state() || op.bodies().into_iter().flat_map(Function::nodes).any(|node| uses_state(&node.op))
}
