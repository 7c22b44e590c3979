use std::collections::HashSet;

use frit_base::Result;
use frit_ir::{Function, Name, Node, Op};

use crate::rewrite::{rewrite, with_bodies};

/// Removes the nodes that neither an output nor the state depends on. Inputs and params stay.
pub fn prune(function: &Function) -> Result<Function> {
    let mut live = vec![false; function.nodes().len()];
    function.outputs.iter().for_each(|(_, id)| live[id.node] = true);
    // A node that gives a symbol its value is needed by the later ones that use the symbol.
    let mut wanted = HashSet::new();
    for (index, node) in function.nodes().iter().enumerate().rev() {
        live[index] |= match &node.op {
            Op::Input { .. } | Op::Param { .. } => true,
            Op::Read { size, .. } => wanted.contains(size),
            op => op.writes_state(),
        };
        if live[index] {
            node.inputs.iter().for_each(|id| live[id.node] = true);
            collect_symbols(node, &mut wanted);
        }
    }
    rewrite(function, |out, index, node| if live[index] { out.add(with_bodies(node, &prune)?) } else { Ok(Vec::new()) })
}

fn collect_symbols(node: &Node, symbols: &mut HashSet<Name>) {
    node.op.dims().iter().for_each(|dim| dim.for_each_symbol(&mut |name| _ = symbols.insert(name.clone())));
    node.op.bodies().into_iter().flat_map(Function::nodes).for_each(|inner| collect_symbols(inner, symbols));
}
