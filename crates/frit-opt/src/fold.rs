use frit_base::Result;
use frit_ir::{Bindings, Function, Node, Op, Weight, evaluate};

use crate::rewrite::{rewrite, with_bodies};

/// Repeating values is cheap at run time, so it is folded only up to this many bytes.
const REPEATED: usize = 64 << 10;

/// Computes the nodes whose inputs are all constants, and picks the branches that are known.
pub fn fold(function: &Function) -> Result<Function> {
    fold_where(function, &|node, _, size| {
        size <= REPEATED || !matches!(node.op, Op::Broadcast { .. } | Op::Iota { .. })
    })
}

/// Decides from a node, its inputs and the bytes of its results.
type Policy = dyn Fn(&Node, &[Weight], usize) -> bool;

pub(crate) fn fold_where(function: &Function, wanted: &Policy) -> Result<Function> {
    rewrite(function, |out, _, node| {
        let node = with_bodies(node, &|body| fold_where(body, wanted))?;
        if let Op::If { then, otherwise } = &node.op
            && let Some(Weight::Dense(condition)) = out.new.constant(node.inputs[0])
        {
            let branch = if condition.values()?[0] { then } else { otherwise };
            return out.new.inline(branch, &node.inputs[1..], node.scope.as_ref());
        }
        // A loop may never end, and a node that fails is left to fail if it ever runs.
        let pure = !node.op.is_leaf() && !node.op.uses_state() && node.op.bodies().is_empty();
        let inputs: Option<Vec<Weight>> = node.inputs.iter().map(|&id| out.new.constant(id).cloned()).collect();
        if let (true, Some(inputs), Some(size)) = (pure, inputs, result_size(&node))
            && wanted(&node, &inputs, size)
            && let Ok(results) = evaluate(&node, &inputs, &mut Bindings::default())
        {
            return results.into_iter().map(|value| out.constant(&node, value)).collect();
        }
        out.add(node)
    })
}

fn result_size(node: &Node) -> Option<usize> {
    node.types.iter().try_fold(0usize, |size, ty| size.checked_add(ty.count().as_size()?.checked_mul(ty.dtype.size())?))
}
