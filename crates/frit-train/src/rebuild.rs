//! Copying a function node by node, with changes.

use frit_base::Result;
use frit_ir::{Function, Id, Node};

/// Copies `old`. `visit` gets the copy so far, what has become of each earlier node, and the next one with its index and
/// its new inputs. It gives that node's first result.
pub(crate) fn rebuild(
    old: &Function,
    mut visit: impl FnMut(&mut Function, &dyn Fn(Id) -> Id, usize, Node) -> Result<Id>,
) -> Result<Function> {
    let (mut new, mut copies) = (Function::with_states(&old.states), Vec::<Id>::new());
    let find = |copies: &[Id], id: Id| Id { output: id.output, ..copies[id.node] };
    for (index, node) in old.nodes().iter().enumerate() {
        let inputs = node.inputs.iter().map(|&id| find(&copies, id)).collect();
        copies.push(visit(&mut new, &|id| find(&copies, id), index, Node { inputs, ..node.clone() })?);
    }
    new.outputs = old.outputs.iter().map(|(name, id)| (name.clone(), find(&copies, *id))).collect();
    Ok(new)
}
