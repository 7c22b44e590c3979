//! The frame of every pass: copy a function node by node, replacing some.

use std::sync::Arc;

use frit_base::Result;
use frit_ir::{Function, Id, Node, Op, Weight};

/// A copy under way.
pub(crate) struct Rewriter {
    /// The new function so far.
    pub new: Function,
    /// What has become of each result of each old node.
    copies: Vec<Vec<Id>>,
}

impl Rewriter {
    /// The new value that stands for an old one.
    pub fn find(&self, old: Id) -> Id {
        self.copies[old.node][old.output]
    }

    /// Adds a node, and gives its results.
    pub fn add(&mut self, node: Node) -> Result<Vec<Id>> {
        let first = self.new.push(node)?;
        Ok(self.new.results(first.node))
    }

    /// Adds a constant in the place of `node` in the model.
    pub fn constant(&mut self, node: &Node, value: impl Into<Weight>) -> Result<Id> {
        self.new.push(node.like(Op::Constant { value: value.into() }, Vec::new()))
    }
}

/// Copies `old`. `visit` gets each node's index and the node with its inputs already in the new
/// function, and gives the values that stand for its results, or none to drop a node that nothing uses.
pub(crate) fn rewrite(
    old: &Function,
    mut visit: impl FnMut(&mut Rewriter, usize, Node) -> Result<Vec<Id>>,
) -> Result<Function> {
    let mut rewriter =
        Rewriter { new: Function::with_states(&old.states), copies: Vec::with_capacity(old.nodes().len()) };
    for (index, node) in old.nodes().iter().enumerate() {
        let inputs = node.inputs.iter().filter_map(|id| rewriter.copies[id.node].get(id.output).copied()).collect();
        let results = visit(&mut rewriter, index, Node { inputs, ..node.clone() })?;
        rewriter.copies.push(results);
    }
    rewriter.new.outputs = old.outputs.iter().map(|(name, id)| (name.clone(), rewriter.find(*id))).collect();
    Ok(rewriter.new)
}

/// `node` with `pass` applied to the functions nested in it.
pub(crate) fn with_bodies(mut node: Node, pass: &dyn Fn(&Function) -> Result<Function>) -> Result<Node> {
    for body in node.op.bodies_mut() {
        *body = Arc::new(pass(body)?);
    }
    Ok(node)
}

/// Who reads each value.
pub(crate) struct Uses(Vec<Vec<Vec<Option<usize>>>>);

impl Uses {
    pub fn of(function: &Function) -> Self {
        let mut uses: Vec<_> = function.nodes().iter().map(|node| vec![Vec::new(); node.types.len()]).collect();
        for (index, node) in function.nodes().iter().enumerate() {
            node.inputs.iter().for_each(|id| uses[id.node][id.output].push(Some(index)));
        }
        function.outputs.iter().for_each(|(_, id)| uses[id.node][id.output].push(None));
        Self(uses)
    }

    /// The node of each use in order, and then `None` for each use as an output.
    pub fn all(&self, id: Id) -> &[Option<usize>] {
        &self.0[id.node][id.output]
    }

    /// The one node that uses a value, once, if it is no output.
    pub fn only(&self, id: Id) -> Option<usize> {
        if let [user] = self.all(id) { *user } else { None }
    }
}
