use frit_base::Result;
use frit_ir::{Function, Node, Type};

use crate::rewrite::rewrite;

/// Replaces each composite that a backend has no kernel for by its decomposition.
pub fn lower(function: &Function, has_kernel: &dyn Fn(&Node) -> bool) -> Result<Function> {
    rewrite(function, |out, _, node| {
        if has_kernel(&node) {
            return out.add(node);
        }
        let types: Vec<&Type> = node.inputs.iter().map(|&id| out.new.ty(id)).collect();
        match node.op.decomposition(&types, &function.states)? {
            Some(parts) => out.new.inline(&lower(&parts, has_kernel)?, &node.inputs, node.scope.as_ref()),
            None => out.add(node),
        }
    })
}
