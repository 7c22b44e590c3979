//! Building the nodes that take the place of one.

use frit_base::Result;
use frit_ir::{Binary, Dim, Function, Id, Node, Op, Weight};

use crate::prune;
use crate::rewrite::{rewrite, with_bodies};

/// The end of a function under construction, and the node that is due there.
pub(crate) struct Site<'a> {
    pub function: &'a mut Function,
    pub node: &'a Node,
}

/// Gives the value that replaces a site's node, if there is a better one.
pub(crate) type Rule<'a> = dyn Fn(&mut Site<'_>) -> Result<Option<Id>> + 'a;

/// Offers `rule` each node that has one result, in bodies too. It sees what it made of the earlier nodes.
/// What it replaces goes only if nothing else needs it, so an inner value of a pattern stays right.
pub(crate) fn replace(function: &Function, rule: &Rule<'_>) -> Result<Function> {
    prune(&rewrite(function, |out, _, node| {
        let (node, first) = (with_bodies(node, &|body| replace(body, rule))?, out.new.nodes().len());
        let offered = node.types.len() == 1 && !node.inputs.is_empty();
        let better = if offered { rule(&mut Site { function: &mut out.new, node: &node })? } else { None };
        let Some(id) = better else { return out.add(node) };
        if id.node >= first {
            out.new.set_name(id.node, node.name);
        }
        Ok(vec![id])
    })?)
}

impl Site<'_> {
    pub fn shape(&self, id: Id) -> Vec<Dim> {
        self.function.ty(id).shape.clone()
    }

    pub fn add(&mut self, op: Op, inputs: &[Id]) -> Result<Id> {
        self.function.push(Node { name: None, ..self.node.like(op, inputs.to_vec()) })
    }

    pub fn constant(&mut self, value: impl Into<Weight>) -> Result<Id> {
        self.add(Op::Constant { value: value.into() }, &[])
    }

    pub fn binary(&mut self, kind: Binary, a: Id, b: Id) -> Result<Id> {
        self.add(Op::Binary { kind }, &[a, b])
    }

    pub fn transpose(&mut self, x: Id, axes: &[usize]) -> Result<Id> {
        self.add(Op::Transpose { axes: axes.to_vec() }, &[x])
    }

    /// Adds at most one reshape to the value that `x` is a reshape of.
    pub fn reshape(&mut self, x: Id, shape: &[Dim]) -> Result<Id> {
        match [unshaped(self.function, x), x].into_iter().find(|&id| self.function.ty(id).shape == shape) {
            Some(same) => Ok(same),
            None => self.add(Op::Reshape { shape: shape.to_vec() }, &[unshaped(self.function, x)]),
        }
    }
}

/// The value that `id` is a reshape of, or else `id`.
pub(crate) fn unshaped(function: &Function, id: Id) -> Id {
    if let Op::Reshape { .. } = function.node(id).op { function.node(id).inputs[0] } else { id }
}

/// Whether an axis has more than one entry, or may have.
pub(crate) fn has_extent(dim: &&Dim) -> bool {
    dim.as_number() != Some(1)
}

/// `shape` with the leading axes that broadcasting to `rank` would give it.
pub(crate) fn padded(shape: &[Dim], rank: usize) -> Vec<Dim> {
    [&vec![1.into(); rank.saturating_sub(shape.len())], shape].concat()
}
