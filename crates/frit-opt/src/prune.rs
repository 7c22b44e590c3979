use std::collections::HashSet;

use frit_base::Result;
use frit_ir::{Function, Name, Op};

use crate::rewrite::{rewrite, with_bodies};

/// Removes the nodes that neither an output nor the state depends on. Inputs and params stay.
pub fn prune(function: &Function) -> Result<Function> {
    keeping(function, &[])
}

/// [`prune`] for a function whose surroundings need the values of some `symbols`.
fn keeping(function: &Function, symbols: &[Name]) -> Result<Function> {
    let mut live = vec![false; function.nodes().len()];
    function.outputs.iter().for_each(|(_, id)| live[id.node] = true);
    // A node that gives a symbol its value is needed by the later ones that use the symbol.
    let mut wanted: HashSet<Name> = symbols.iter().cloned().collect();
    for (index, node) in function.nodes().iter().enumerate().rev() {
        live[index] |= matches!(node.op, Op::Input { .. } | Op::Param { .. })
            || node.op.writes_state()
            || function.symbols_from(node).iter().any(|symbol| wanted.contains(symbol));
        if live[index] {
            node.inputs.iter().for_each(|id| live[id.node] = true);
            if !matches!(node.op, Op::Read { .. }) {
                node.op.for_each_symbol(&mut |name| _ = wanted.insert(name.clone()));
            }
        }
    }
    rewrite(function, |out, index, node| {
        if !live[index] {
            return Ok(Vec::new());
        }
        let exports = node.op.exports();
        out.add(with_bodies(node, &|body| keeping(body, &exports))?)
    })
}
