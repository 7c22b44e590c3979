//! Which of a model's named tensors are still the weights of its source.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use frit_ir::{Function, Op};
use serde::{Deserialize, Serialize};

/// What training must know of the named floats of a package. Each that is not listed is a weight of the source, in
/// whatever layout and encoding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    /// Those that were never learnt by descent, such as a batch norm's running statistics.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub tables: BTreeSet<String>,
    /// Those that a bake has changed or done away with.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub altered: BTreeMap<String, Alteration>,
}

/// The first thing that a bake did to a weight. It displays as a clause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alteration {
    /// The name of the pass.
    pub pass: String,
    /// What it did.
    pub how: Change,
}

/// What a pass can do to a weight, beside changing its layout or encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// It was combined with other constants, or left out for its values.
    Folded,
    /// It lost rows or columns.
    Narrowed,
    /// It became one with a constant that was equal to it.
    Shared,
    /// It became several constants, each in the layout of one reader.
    Copied,
    /// Something that only a later frit does.
    #[serde(other)]
    Other,
}

impl fmt::Display for Alteration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let deed = match self.how {
            Change::Folded => "folded it",
            Change::Narrowed => "dropped some of its units",
            Change::Shared => "shared it with an equal tensor",
            Change::Copied => "stored it in two layouts",
            Change::Other => "changed it",
        };
        write!(f, "the bake's pass '{}' {deed}", self.pass)
    }
}

impl Lineage {
    /// Whether there is nothing to say.
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.altered.is_empty()
    }
}

/// The params and named constants of a float type that `function` has a use for, with the places of their nodes.
pub fn named_floats(function: &Function) -> BTreeMap<&str, Vec<usize>> {
    let nodes = function.nodes();
    let writers = (0..nodes.len()).filter(|&index| nodes[index].op.writes_state());
    let needed = function.needed(writers.chain(function.outputs.iter().map(|(_, id)| id.node)), &[]);
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (index, node) in nodes.iter().enumerate().filter(|&(index, _)| needed[index]) {
        if let (Op::Param { .. } | Op::Constant { .. }, Some(name)) = (&node.op, node.title())
            && node.types[0].dtype.is_float()
        {
            found.entry(&**name).or_default().push(index);
        }
    }
    found
}
