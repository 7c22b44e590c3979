use std::collections::HashSet;

use frit_base::Result;
use frit_ir::{Function, Id, Op};

use crate::prune;
use crate::rewrite::{Uses, rewrite};

/// Lets a recurrent op update its state in place, where it is all that stands between a load and a store.
pub fn fuse_recurrent(function: &Function) -> Result<Function> {
    let (uses, mut touches, mut fused_stores) = (Uses::of(function), vec![0; function.states.len()], HashSet::new());
    function.nodes().iter().flat_map(|node| node.op.states()).for_each(|&state| touches[state] += 1);
    // The state of a node that can be fused, the node that stores it, and the slots, past and lengths.
    let pattern = |index: usize| {
        let &[.., before, lengths] = function.nodes()[index].inputs.as_slice() else { return None };
        let (load, store) = (function.node(before), uses.only(Id { node: index, output: 1 })?);
        let Op::Load { state } = load.op else { return None };
        let (stored, lists) = (&function.nodes()[store], [load.inputs[0], load.inputs[1], lengths]);
        (stored.op == Op::Store { state } && stored.inputs[1..] == lists && touches[state] == 2)
            .then_some((state, store, lists))
    };
    prune(&rewrite(function, |out, index, node| {
        if fused_stores.contains(&index) {
            return Ok(Vec::new());
        }
        let is_recurrent = matches!(node.op, Op::CausalConv | Op::DeltaRule { .. });
        let Some((state, store, lists)) = is_recurrent.then(|| pattern(index)).flatten() else { return out.add(node) };
        fused_stores.insert(store);
        let op = if let Op::DeltaRule { tiled } = node.op {
            Op::CachedDeltaRule { state, tiled }
        } else {
            Op::CachedConv { state }
        };
        let inputs = [&node.inputs[..node.inputs.len() - 2], &lists.map(|id| out.find(id))].concat();
        out.add(node.like(op, inputs))
    })?)
}
