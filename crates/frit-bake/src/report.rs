use std::collections::{BTreeMap, HashSet};

use frit_ir::{Function, Op, Weight};
use frit_package::{Fidelity, Package};
use frit_quant::Source;

use crate::Pass;

/// What a bake did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BakeReport {
    /// Each pass that ran.
    pub passes: Vec<PassReport>,
    /// The model as it came, its weights counted as its files hold them.
    pub before: Totals,
    /// The model as it is stored.
    pub after: Totals,
    /// The encodings that take more room as panels than in their source.
    pub growth: Vec<Growth>,
    /// What a lossy bake lost, if that was measured.
    pub fidelity: Option<Fidelity>,
    /// Bytes written.
    pub file_size: u64,
}

/// What one pass did.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PassReport {
    /// The pass.
    pub pass: Pass,
    /// Whether it found anything to do.
    pub changed: bool,
    /// The model before it.
    pub before: Totals,
    /// The model after it.
    pub after: Totals,
}

/// The size of a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Nodes in its graphs.
    pub nodes: u64,
    /// Bytes of weights, shared ones counted once.
    pub bytes: u64,
    /// Multiply-adds of its matmuls with every symbol taken as 1: for a language model, those of one token.
    pub multiply_adds: u64,
}

/// The weights of one source encoding, before and after they are laid out as panels.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Growth {
    /// The encoding's name in its source.
    pub encoding: String,
    /// Bytes in the source.
    pub from: u64,
    /// Bytes as panels.
    pub to: u64,
}

/// Each distinct weight of a package: its params' values and its constants.
pub fn weights(package: &Package) -> Vec<&Weight> {
    fn collect<'a>(function: &'a Function, all: &mut Vec<&'a Weight>) {
        for node in function.nodes() {
            all.extend(if let Op::Constant { value } = &node.op { Some(value) } else { None });
            node.op.bodies().into_iter().for_each(|body| collect(body, all));
        }
    }
    let (mut all, mut seen) = (Vec::from_iter(package.weights.values()), HashSet::new());
    package.functions.values().for_each(|function| collect(function, &mut all));
    all.retain(|weight| match weight {
        Weight::Dense(tensor) => seen.insert((tensor.bytes().as_ptr().addr(), tensor.bytes().len())),
        Weight::Packed(packed) => seen.insert((packed.identity(), 0)),
    });
    all
}

/// The encoding's name and the bytes in the file, if a weight comes straight from one.
fn in_source(weight: &Weight) -> Option<(&'static str, u64)> {
    let Weight::Packed(packed) = weight else { return None };
    if let Source::Encoded { encoding, bytes } = packed.source() {
        Some((encoding.name, bytes.len() as u64))
    } else {
        None
    }
}

impl Totals {
    pub(crate) fn of(package: &Package) -> Self {
        Self {
            nodes: package.functions.values().map(|function| function.nodes().len() as u64).sum(),
            bytes: weights(package).iter().map(|weight| weight.size() as u64).sum(),
            multiply_adds: package.functions.values().map(frit_opt::multiply_adds).fold(0, u64::saturating_add),
        }
    }
}

impl BakeReport {
    pub(crate) fn new(package: &Package) -> Self {
        let size = |weight: &Weight| in_source(weight).map_or(weight.size() as u64, |(_, size)| size);
        Self {
            before: Totals { bytes: weights(package).into_iter().map(size).sum(), ..Totals::of(package) },
            ..Self::default()
        }
    }

    /// Whether weights were rounded.
    pub fn is_lossy(&self) -> bool {
        self.passes.iter().any(|report| report.pass == Pass::Quantize && report.changed)
    }

    /// Adds the pass that fitted the package to a budget.
    #[doc(hidden)]
    pub fn fitted(&mut self, package: &Package) {
        let (before, after) = (self.after, Totals::of(package));
        self.passes.push(PassReport { pass: Pass::Quantize, changed: before != after, before, after });
        self.finish(package);
    }

    pub(crate) fn finish(&mut self, package: &Package) {
        self.after = Totals::of(package);
        let mut sizes = BTreeMap::<&str, (u64, u64)>::new();
        for weight in weights(package) {
            if let Some((encoding, size)) = in_source(weight) {
                let (from, to) = sizes.entry(encoding).or_default();
                (*from, *to) = (*from + size, *to + weight.size() as u64);
            }
        }
        // Less than a hundredth is only the padding of last panels.
        let grown = sizes.into_iter().filter(|&(_, (from, to))| to > from + from / 100);
        self.growth = grown.map(|(encoding, (from, to))| Growth { encoding: encoding.into(), from, to }).collect();
    }
}
