use frit_base::Result;
use frit_ir::{Function, Id, Op, StateKind};

use crate::prune;
use crate::rewrite::rewrite;

/// Lets attention read keys and values where they are cached, rather than from a copy.
pub fn fuse_attention(function: &Function) -> Result<Function> {
    let mut last_write = vec![0; function.states.len()];
    prune(&rewrite(function, |out, _, node| {
        // The state that `id` is a copy of, and the slots and totals that were read.
        let read = |id: Id, kind: StateKind| match out.new.node(id).op {
            Op::Read { state, .. } if function.states[state].kind == kind && last_write[state] <= id.node => {
                Some((state, &out.new.node(id).inputs))
            }
            _ => None,
        };
        if let (&Op::Attention { options }, &[q, k, v, lengths, totals]) = (&node.op, node.inputs.as_slice())
            && let (Some((keys, from)), Some((values, also_from))) =
                (read(k, StateKind::Keys), read(v, StateKind::Values))
            && from == also_from
            && from[1] == totals
        {
            let inputs = vec![q, from[0], lengths, totals];
            return out.add(node.like(Op::CachedAttention { options, keys, values }, inputs));
        }
        if let Op::Append { state } = node.op {
            last_write[state] = out.new.nodes().len();
        }
        out.add(node)
    })?)
}
