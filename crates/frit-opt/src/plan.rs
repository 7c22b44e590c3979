use std::collections::HashMap;

use frit_ir::{Dim, Function, Id, Op};

/// Where each value lives during a run.
///
/// The arena is a list of *slots*. Values that are never alive together share one, and a slot grows
/// to the largest value that it has held, so one plan serves every size of input.
#[derive(Debug)]
pub struct Plan {
    places: Vec<Vec<Option<usize>>>,
    slots: usize,
}

impl Plan {
    /// Plans a function. A reshape shares its input's slot, and no other result shares one with an input.
    pub fn new(function: &Function) -> Self {
        let nodes = function.nodes();
        let mut roots: Vec<Option<Id>> = Vec::with_capacity(nodes.len());
        let root = |roots: &[Option<Id>], id: Id| roots[id.node].unwrap_or(id);
        let mut last_use = HashMap::new();
        for (index, node) in nodes.iter().enumerate() {
            roots.push(Self::is_alias(function, index).then(|| root(&roots, node.inputs[0])));
            last_use.extend(node.inputs.iter().chain(&function.results(index)).map(|&id| (root(&roots, id), index)));
        }
        last_use.extend(function.outputs.iter().map(|&(_, id)| (root(&roots, id), usize::MAX)));

        let size = |id: Id| function.ty(id).count() * function.ty(id).dtype.size();
        let mut plan = Self { places: Vec::with_capacity(nodes.len()), slots: 0 };
        // Only values of equal size share, so that a slot is never larger than what it holds.
        let mut free = HashMap::<Dim, Vec<usize>>::new();
        for (index, node) in nodes.iter().enumerate() {
            let results = function.results(index);
            let places = match roots[index] {
                Some(root) => vec![plan.slot(root)],
                None if matches!(node.op, Op::Constant { .. }) => vec![None],
                None => results
                    .iter()
                    .map(|&id| Some(free.get_mut(&size(id)).and_then(Vec::pop).unwrap_or_else(|| plan.add_slot())))
                    .collect(),
            };
            plan.places.push(places);
            for id in node.inputs.iter().chain(&results).map(|&id| root(&roots, id)) {
                if let Some(slot) = plan.slot(id).filter(|_| last_use.get(&id) == Some(&index)) {
                    last_use.remove(&id);
                    free.entry(size(id)).or_default().push(slot);
                }
            }
        }
        plan
    }

    /// Whether a node only gives another shape to a value in the arena, and so has nothing to do.
    pub fn is_alias(function: &Function, node: usize) -> bool {
        let node = &function.nodes()[node];
        matches!(node.op, Op::Reshape { .. } | Op::Conform { .. } | Op::StopGradient)
            && function.constant(node.inputs[0]).is_none()
    }

    /// The slot of a value, or `None` for a constant.
    pub fn slot(&self, id: Id) -> Option<usize> {
        self.places[id.node][id.output]
    }

    /// The number of slots.
    pub fn slots(&self) -> usize {
        self.slots
    }

    fn add_slot(&mut self) -> usize {
        self.slots += 1;
        self.slots - 1
    }
}
