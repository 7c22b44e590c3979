use frit_base::Result;
use frit_ir::{Function, Name, Op};

use crate::rewrite::{rewrite, with_bodies};

/// Removes the nodes that neither an output nor the state depends on. Inputs and params stay.
pub fn prune(function: &Function) -> Result<Function> {
    keeping(function, &[])
}

/// [`prune`] for a function whose surroundings need the values of some `symbols`.
fn keeping(function: &Function, symbols: &[Name]) -> Result<Function> {
    let stays = |op: &Op| matches!(op, Op::Input { .. } | Op::Param { .. }) || op.writes_state();
    let staying = (0..function.nodes().len()).filter(|&index| stays(&function.nodes()[index].op));
    let live = function.needed(staying.chain(function.outputs.iter().map(|(_, id)| id.node)), symbols);
    rewrite(function, |out, index, node| {
        if !live[index] {
            return Ok(Vec::new());
        }
        let exports = node.op.exports();
        out.add(with_bodies(node, &|body| keeping(body, &exports))?)
    })
}
