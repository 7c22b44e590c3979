use std::collections::HashMap;

use frit_base::Result;
use frit_ir::{Dim, Function, Graph, Name, Node, Value};

/// What stands for some symbols.
pub(super) type Sizes = HashMap<Name, Dim>;

/// The values that take the place of a node's results, or `None` to copy it.
pub(super) type Replacement<'g> = Result<Option<Vec<Value<'g>>>>;

/// Copies `function` into `graph` with `sizes` for its symbols, and gives its outputs.
///
/// `visit` sees each node with its old inputs and types, beside its new inputs. It may add sizes for the nodes after it.
pub(crate) fn replay<'g>(
    graph: &'g Graph,
    function: &Function,
    mut sizes: Sizes,
    mut visit: impl FnMut(&Node, &[Value<'g>], &mut Sizes) -> Replacement<'g>,
) -> Result<Vec<(Name, Value<'g>)>> {
    let mut copies: Vec<Vec<Value<'g>>> = Vec::with_capacity(function.nodes().len());
    for node in function.nodes() {
        let inputs = Vec::from_iter(node.inputs.iter().map(|id| copies[id.node][id.output]));
        let node = Node { op: node.op.resized(&sizes)?, ..node.clone() };
        let mut copy = || {
            if let Some(results) = visit(&node, &inputs, &mut sizes)? {
                return Ok(results);
            }
            let first = graph.apply(node.op.clone(), &inputs);
            let first = node.name.as_ref().map_or(first, |name| first.named(name));
            let result = |output| first.id().map_or(first, |id| graph.value(frit_ir::Id { output, ..id }));
            Result::<_>::Ok((0..node.types.len()).map(result).collect())
        };
        copies.push(match &node.scope {
            Some(scope) => graph.scope(scope, copy),
            None => copy(),
        }?);
        graph.draft()?;
    }
    Ok(function.outputs.iter().map(|(name, id)| (name.clone(), copies[id.node][id.output])).collect())
}

/// A function with the replacements of `visit`, and the same outputs.
pub(crate) fn revised(
    function: &Function,
    mut visit: impl for<'g> FnMut(&'g Graph, &Node, &[Value<'g>], &mut Sizes) -> Replacement<'g>,
) -> Result<Function> {
    let graph = Graph::new();
    let outputs = replay(&graph, function, Sizes::new(), |node, inputs, sizes| visit(&graph, node, inputs, sizes))?;
    outputs.into_iter().for_each(|(name, value)| graph.output(&name, value));
    graph.into_body()
}
