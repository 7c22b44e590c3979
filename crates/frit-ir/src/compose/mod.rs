//! Making functions out of other functions, and taking them apart.

mod cut;
mod join;

use std::collections::{BTreeSet, HashMap, HashSet};

pub(crate) use cut::extract;
pub use cut::partition;
pub(crate) use join::{Joint, Link, join, rename};

use crate::{Function, Id, Name, Op};

/// Hands out names that are not in use.
#[derive(Default)]
struct Names {
    taken: HashSet<Name>,
    /// The last suffix tried for each name.
    suffixes: HashMap<Name, usize>,
}

impl Names {
    fn new(taken: impl IntoIterator<Item = Name>) -> Self {
        Self { taken: taken.into_iter().collect(), ..Self::default() }
    }

    fn reserve(&mut self, name: &Name) {
        self.taken.insert(name.clone());
    }

    /// `wanted` if it is free, and otherwise `wanted.1` or the next after that.
    fn fresh(&mut self, wanted: &str) -> Name {
        let mut name = Name::from(wanted);
        let suffix = self.suffixes.entry(name.clone()).or_default();
        while !self.taken.insert(name.clone()) {
            *suffix += 1;
            name = format!("{wanted}.{suffix}").into();
        }
        name
    }
}

/// For each symbol, the value that it is first measured on: an input if there is one, else a result of its node.
fn sources(function: &Function) -> HashMap<Name, Id> {
    let mut sources = HashMap::new();
    let nodes = || function.nodes().iter().enumerate();
    for (index, node) in nodes().filter(|(_, node)| matches!(node.op, Op::Input { .. })) {
        node.types[0].symbols().for_each(|symbol| _ = sources.entry(symbol.clone()).or_insert(Id::of(index)));
    }
    for (index, node) in nodes() {
        for symbol in function.symbols_from(node) {
            let output = node.types.iter().position(|ty| ty.symbols().any(|axis| *axis == symbol));
            sources.entry(symbol).or_insert(Id { node: index, output: output.unwrap_or(0) });
        }
    }
    sources
}

/// Every symbol of a function, those within its bodies too.
pub(crate) fn symbols(function: &Function) -> BTreeSet<Name> {
    let mut symbols = BTreeSet::new();
    function.nodes().iter().for_each(|node| node.op.for_each_symbol(&mut |name| _ = symbols.insert(name.clone())));
    symbols
}
