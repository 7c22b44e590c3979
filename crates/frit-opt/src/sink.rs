use frit_base::Result;
use frit_ir::{Function, Node, Op};

use crate::prune;
use crate::rewrite::{rewrite, with_bodies};

/// Moves the constant arguments that a branch or a loop never changes into its bodies, where they can be
/// folded and packed like any weight.
pub fn sink_constants(function: &Function) -> Result<Function> {
    prune(&rewrite(function, |out, _, node| {
        let (body, carried) = match &node.op {
            Op::If { then, .. } => (then, 0),
            Op::While { body, stacked, .. } => (body, node.types.len() - stacked),
            _ => return out.add(node),
        };
        let arguments = node.inputs[1..].iter().zip(body.inputs()).enumerate();
        let constants: Vec<Option<Node>> = arguments
            .map(|(index, (&id, (_, ty)))| {
                let fixed = index >= carried && out.new.constant(id).is_some() && *out.new.ty(id) == ty;
                fixed.then(|| out.new.node(id).clone())
            })
            .collect();
        let mut node = with_bodies(node, &|body| {
            let mut constants = constants.iter();
            rewrite(body, |out, _, node| match node.op {
                Op::Input { .. } => out.add(constants.next().cloned().flatten().unwrap_or(node)),
                _ => out.add(node),
            })
        })?;
        let mut kept = [true].into_iter().chain(constants.iter().map(Option::is_none));
        node.inputs.retain(|_| kept.next() == Some(true));
        out.add(node)
    })?)
}
