//! Which symbols a node uses, and which it gives a value.

use foldhash::HashSet;

use crate::{Function, Name, Node, Op, Type};

impl Op {
    /// Calls `visit` with each symbol that the op uses or declares, in its bodies too.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Name)) {
        self.dims().into_iter().for_each(|dim| dim.for_each_symbol(visit));
        self.declares().into_iter().for_each(&mut *visit);
        self.bodies().into_iter().flat_map(Function::nodes).for_each(|node| node.op.for_each_symbol(visit));
    }

    /// The symbols that get a value within the op's bodies, and keep it afterwards.
    pub fn exports(&self) -> Vec<Name> {
        let (mut given, kept) = match self {
            Self::If { then, otherwise } => (then.given_symbols(), otherwise.given_symbols()),
            Self::While { body, stacked, .. } => {
                let mut kept = Vec::new();
                let dims = body.outputs.iter().rev().take(*stacked).flat_map(|&(_, id)| &body.ty(id).shape);
                dims.for_each(|dim| dim.for_each_symbol(&mut |name| kept.push(name.clone())));
                (body.given_symbols(), kept)
            }
            _ => return Vec::new(),
        };
        given.retain(|name| kept.contains(name));
        given
    }
}

impl Function {
    /// The symbols that have a value from this node on.
    pub fn symbols_from(&self, node: &Node) -> Vec<Name> {
        let mut symbols = node.op.exports();
        symbols.extend(node.op.declares().into_iter().cloned());
        if let Op::While { stacked, .. } = node.op {
            let carried = node.types[..node.types.len() - stacked].iter().zip(&node.inputs[1..]);
            symbols.extend(carried.flat_map(|(ty, &id)| free_axes(ty, self.ty(id))).cloned());
        }
        symbols
    }

    /// For each node, whether it is one of the `roots`, or they or the values of the `symbols` depend on it.
    pub fn needed(&self, roots: impl IntoIterator<Item = usize>, symbols: &[Name]) -> Vec<bool> {
        let mut needed = vec![false; self.nodes().len()];
        roots.into_iter().for_each(|root| needed[root] = true);
        // A node that gives a symbol its value is needed by the later ones that use the symbol.
        let mut wanted: HashSet<Name> = symbols.iter().cloned().collect();
        for (index, node) in self.nodes().iter().enumerate().rev() {
            needed[index] |= self.symbols_from(node).iter().any(|symbol| wanted.contains(symbol));
            if needed[index] {
                node.inputs.iter().for_each(|id| needed[id.node] = true);
                if !matches!(node.op, Op::Read { .. }) {
                    node.op.for_each_symbol(&mut |name| _ = wanted.insert(name.clone()));
                }
            }
        }
        needed
    }

    /// The symbols that get a value from one of the nodes.
    pub fn given_symbols(&self) -> Vec<Name> {
        self.nodes().iter().flat_map(|node| self.symbols_from(node)).collect()
    }
}

/// The symbols that a loop's body has `declared` for axes that may change between trips.
pub(crate) fn free_axes<'a>(declared: &'a Type, argument: &'a Type) -> impl Iterator<Item = &'a Name> {
    declared
        .shape
        .iter()
        .zip(&argument.shape)
        .filter(|(own, given)| own != given)
        .filter_map(|(own, _)| own.as_symbol())
}
