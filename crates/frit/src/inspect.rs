//! Describing a model without running it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use frit_base::Result;
use frit_ir::{Function, Weight, text};
use frit_package::{Applied, Entry, Package, SavedPrefix};

use crate::{Card, ModelOptions, Type, source};

/// What a model is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// Who made it, and on what terms.
    pub card: Card,
    /// How it is stored, if it is baked.
    pub file: Option<FileInfo>,
    /// The adapters that are part of it, the first one first.
    pub adapters: Vec<AdapterInfo>,
    /// The ways to use it.
    pub entries: Vec<EntryInfo>,
    /// Its weights by encoding, the most bytes first.
    pub weights: Vec<WeightGroup>,
    /// The names of the files that go with it, such as the tokenizer's.
    pub files: Vec<String>,
    /// The prefixes that are baked in, or the one of a saved prompt.
    pub prefixes: Vec<PrefixInfo>,
    pub(crate) package: Package,
}

/// How a baked model is stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileInfo {
    /// The version of the file format.
    pub format: u32,
    /// The program that wrote it, with its version.
    pub writer: String,
    /// What a reader needs beyond the format's version.
    pub features: Vec<String>,
    /// `flat`, `zip` or `dir`.
    pub container: String,
    /// Whether it needs a password.
    pub sealed: bool,
    /// Whether its weights are in other files.
    pub linked: bool,
}

/// An adapter that a model was opened with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AdapterInfo {
    /// What it was opened from.
    pub source: PathBuf,
    /// What its base was opened from, unless it is one of the options' `adapters`.
    pub base: Option<PathBuf>,
    /// How many weights it adapts.
    pub weights: usize,
}

/// One way to use a model, such as `generate`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EntryInfo {
    /// What it is called.
    pub name: String,
    /// The function that it calls.
    pub function: String,
    /// The most tokens in a language model's sequence, or the length that an encoder cuts a text to.
    pub context: Option<usize>,
    /// The function's inputs.
    pub inputs: Vec<(String, Type)>,
    /// The function's outputs.
    pub outputs: Vec<(String, Type)>,
    /// The sizes that may vary.
    pub symbols: Vec<String>,
    /// Nodes in the function.
    pub nodes: usize,
}

/// The stored state of a [`Prefix`](crate::Prefix).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PrefixInfo {
    /// The tokens that it is the state after.
    pub tokens: Vec<u32>,
    /// The bytes that it takes.
    pub bytes: u64,
    /// The type of cache that it serves: `f16`, `f32` or `q8`.
    pub cache: String,
    /// In a saved prompt, the hash of the model that it belongs to.
    pub fingerprint: Option<String>,
}

/// The weights that have one encoding.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WeightGroup {
    /// Its name, such as `q4_k` or `f32`.
    pub encoding: String,
    /// How many tensors have it.
    pub tensors: u64,
    /// The numbers in them.
    pub parameters: u64,
    /// The bytes that they take.
    pub bytes: u64,
}

/// Describes anything that [`Model::open`](crate::Model::open) takes, as it is stored. No weight is converted.
pub fn inspect(source: impl AsRef<Path>, options: &ModelOptions) -> Result<Inspection> {
    let package = source::open(source.as_ref(), options)?;
    let describe = |(name, entry): (&String, &Entry)| Ok(entry_info(name, entry, package.function(entry.function())?));
    let own = package.applied.iter().rfind(|it| it.base.is_some());
    let adapter = |it: &Applied| AdapterInfo { source: it.source.clone(), base: it.base.clone(), weights: it.pairs };
    let file = own.map_or(&package.stored, |it| &it.stored).clone().map(|stored| FileInfo {
        format: stored.version,
        writer: stored.writer,
        features: stored.features,
        container: stored.container.to_string(),
        sealed: stored.sealed,
        linked: stored.linked,
    });
    Ok(Inspection {
        card: package.card.clone(),
        file,
        adapters: package.applied.iter().map(adapter).collect(),
        entries: package.entries.iter().map(describe).collect::<Result<_>>()?,
        weights: weight_groups(&package),
        files: package.files.keys().cloned().collect(),
        prefixes: package.prefixes.iter().map(prefix_info).collect(),
        package,
    })
}

fn entry_info(name: &str, entry: &Entry, function: &Function) -> EntryInfo {
    let inputs: Vec<_> = function.inputs().into_iter().map(|(name, ty)| (name.to_string(), ty)).collect();
    let outputs: Vec<_> =
        function.outputs.iter().map(|(name, id)| (name.to_string(), function.ty(*id).clone())).collect();
    let mut symbols = BTreeSet::new();
    for dim in inputs.iter().chain(&outputs).flat_map(|(_, ty)| &ty.shape) {
        dim.for_each_symbol(&mut |symbol| _ = symbols.insert(symbol.to_string()));
    }
    let context = if let Entry::Generate { context, .. } = entry {
        Some(*context)
    } else {
        entry.reading().map(|it| it.max_length)
    };
    let (symbols, nodes) = (symbols.into_iter().collect(), function.nodes().len());
    EntryInfo { name: name.into(), function: entry.function().into(), context, inputs, outputs, symbols, nodes }
}

fn prefix_info(prefix: &SavedPrefix) -> PrefixInfo {
    let SavedPrefix { model, cache, tokens, states } = prefix.clone();
    let bytes = states.iter().map(|state| state.unchecked().len() as u64).sum();
    PrefixInfo { tokens, bytes, cache, fingerprint: model }
}

fn weight_groups(package: &Package) -> Vec<WeightGroup> {
    let mut groups = BTreeMap::<String, WeightGroup>::new();
    for weight in frit_bake::weights(package) {
        let encoding = match weight {
            Weight::Dense(tensor) => tensor.dtype().to_string(),
            Weight::Packed(packed) => packed.format().to_string(),
        };
        let group = groups.entry(encoding.clone()).or_insert(WeightGroup { encoding, ..WeightGroup::default() });
        group.tensors += 1;
        group.parameters += weight.shape().iter().map(|&size| size as u64).product::<u64>();
        group.bytes += weight.size() as u64;
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.bytes));
    groups
}

impl Inspection {
    /// Every weight that has a name, with packed ones decoded to `f32`. A bake may have folded or dropped some.
    pub fn tensors(&self) -> Result<crate::Tensors> {
        let nodes = self.package.functions.values().flat_map(Function::nodes);
        let constants = nodes.filter_map(|node| match &node.op {
            frit_ir::Op::Constant { value } => Some((&**node.name.as_ref()?, value)),
            _ => None,
        });
        let params = self.package.weights.iter().map(|(name, value)| (&**name, value));
        constants.chain(params).map(|(name, value)| Ok((name.to_owned(), value.to_tensor()?))).collect()
    }

    /// A function in text form.
    pub fn graph(&self, function: &str) -> Result<String> {
        Ok(text::print(self.package.function(function)?, &mut self.package.weights.clone()))
    }

    /// A function as a Graphviz drawing.
    pub fn dot(&self, function: &str) -> Result<String> {
        Ok(text::dot(self.package.function(function)?))
    }
}
