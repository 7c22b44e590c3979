//! Describing a model without running it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use frit_base::{Context, Result};
use frit_ir::{Function, Weight, text};
use frit_package::pipeline::{Pipeline, Stage};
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
    /// The ways to use it, the main one first.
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
    pub format_version: u32,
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
    /// The function that it calls, or the first of several. A companion's starts with its task, as `embed:main` does.
    pub function: String,
    /// The card of its model, if that is a companion: one that was baked [with](crate::BakeOptions::with) the main one.
    pub card: Option<Card>,
    /// Its stages, if it is a pipeline. The inputs and outputs are then those that it declares.
    pub pipeline: Option<PipelineInfo>,
    /// Its program, if it is one. It then has no inputs and outputs of its own.
    pub program: Option<ProgramInfo>,
    /// The most tokens in a language model's sequence, or the length that an encoder cuts a text to.
    pub context: Option<usize>,
    /// How its vectors compare with those of texts, if it embeds images.
    pub matching: Option<crate::Matching>,
    /// The function's inputs.
    pub inputs: Vec<(String, Type)>,
    /// The function's outputs.
    pub outputs: Vec<(String, Type)>,
    /// The sizes that may vary.
    pub symbols: Vec<String>,
    /// Nodes in its functions.
    pub nodes: usize,
}

/// What a pipeline runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PipelineInfo {
    /// Its stages, from first to last.
    pub stages: Vec<StageInfo>,
    /// Its loop, in words.
    pub repeat: Option<String>,
}

/// A WebAssembly module that answers a task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProgramInfo {
    /// The file that holds it.
    pub module: String,
    /// The functions that it may run.
    pub functions: Vec<String>,
    /// The options of a request that it takes.
    pub options: Vec<String>,
}

/// One stage of a pipeline.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StageInfo {
    /// What it is called.
    pub name: String,
    /// The function that it calls.
    pub function: String,
    /// The values that it reads.
    pub reads: Vec<String>,
    /// The values that it writes.
    pub writes: Vec<String>,
}

/// The stored state of a [`Prefix`](crate::Prefix).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PrefixInfo {
    /// The tokens that it is the state after.
    pub ids: Vec<u32>,
    /// The bytes that it takes.
    pub bytes: u64,
    /// The type of cache that it serves: `f16`, `f32` or `q8`.
    pub kv: String,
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
    let (models, mut entries) = (models(&package)?, Vec::new());
    for (prefix, model) in &models {
        for (name, entry) in &model.entries {
            entries.push(entry_info(name, entry, model, prefix).at(|| format!("the entry '{name}'"))?);
        }
    }
    entries.sort_by_key(|entry| Entry::TASKS.iter().position(|&task| task == entry.name));
    let files = models.iter().flat_map(|(prefix, it)| it.files.keys().map(move |name| format!("{prefix}{name}")));
    let own = package.applied.iter().rfind(|it| it.base.is_some());
    let adapter = |it: &Applied| AdapterInfo { source: it.source.clone(), base: it.base.clone(), weights: it.pairs };
    let file = own.map_or(&package.stored, |it| &it.stored).clone().map(|stored| FileInfo {
        format_version: stored.version,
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
        entries,
        weights: weight_groups(models.iter().flat_map(|(_, model)| frit_bake::weights(model))),
        files: files.collect(),
        prefixes: package.prefixes.iter().map(prefix_info).collect(),
        package,
    })
}

/// The package and its companions, each with what goes in front of the names of its functions, files and weights.
fn models(package: &Package) -> Result<Vec<(String, &Package)>> {
    let mut models = vec![(String::new(), package)];
    for companion in &package.companions {
        let model = companion.package()?;
        models.push((format!("{}:", model.main_entry()?.task()), model));
    }
    Ok(models)
}

fn entry_info(name: &str, entry: &Entry, model: &Package, prefix: &str) -> Result<EntryInfo> {
    let (inputs, outputs, pipeline) = match entry {
        Entry::Pipeline(pipeline) => {
            let plan = pipeline.plan(&model.functions)?;
            (plan.inputs, plan.outputs, Some(pipeline_info(pipeline, prefix)))
        }
        Entry::Program(_) => Default::default(),
        _ => {
            let function = model.function(entry.function())?;
            let outputs = function.outputs.iter().map(|(name, id)| (name.clone(), function.ty(*id).clone()));
            (function.inputs(), outputs.collect(), None)
        }
    };
    let [inputs, outputs] =
        [inputs, outputs].map(|values| Vec::from_iter(values.into_iter().map(|(name, ty)| (name.to_string(), ty))));
    let mut symbols = BTreeSet::new();
    for dim in inputs.iter().chain(&outputs).flat_map(|(_, ty)| &ty.shape) {
        dim.for_each_symbol(&mut |symbol| _ = symbols.insert(symbol.to_string()));
    }
    let context = if let Entry::Generate { context, .. } = entry {
        Some(*context)
    } else {
        entry.reading().map(|it| it.max_length)
    };
    let functions = BTreeSet::from_iter(entry.functions());
    Ok(EntryInfo {
        name: name.into(),
        function: format!("{prefix}{}", entry.function()),
        card: (!prefix.is_empty()).then(|| model.card.clone()),
        pipeline,
        program: entry.program().map(|it| ProgramInfo {
            module: format!("{prefix}{}", it.module),
            functions: it.functions.iter().map(|name| format!("{prefix}{name}")).collect(),
            options: it.options.clone(),
        }),
        context,
        matching: entry.matching(),
        inputs,
        outputs,
        symbols: symbols.into_iter().collect(),
        nodes: functions.into_iter().flat_map(|name| model.function(name)).map(|it| it.nodes().len()).sum(),
    })
}

fn pipeline_info(pipeline: &Pipeline, prefix: &str) -> PipelineInfo {
    let stage = |Stage { name, function, inputs, outputs }: &Stage| StageInfo {
        name: name.clone(),
        function: format!("{prefix}{function}"),
        reads: inputs.values().cloned().collect(),
        writes: outputs.values().cloned().collect(),
    };
    PipelineInfo {
        stages: pipeline.stages.iter().map(stage).collect(),
        repeat: pipeline.repeat.as_ref().map(ToString::to_string),
    }
}

fn prefix_info(prefix: &SavedPrefix) -> PrefixInfo {
    let SavedPrefix { model, cache, tokens, states } = prefix.clone();
    let bytes = states.iter().map(|state| state.unchecked().len() as u64).sum();
    PrefixInfo { ids: tokens, bytes, kv: cache, fingerprint: model }
}

fn weight_groups<'a>(weights: impl Iterator<Item = &'a Weight>) -> Vec<WeightGroup> {
    let mut groups = BTreeMap::<String, WeightGroup>::new();
    for weight in weights {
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
    ///
    /// A companion's start with its task, and a pipeline's or a program's with their function, each followed by a colon.
    pub fn tensors(&self) -> Result<crate::Tensors> {
        let mut weights = BTreeMap::new();
        for (prefix, model) in models(&self.package)? {
            let is_joined = matches!(model.main_entry(), Ok(Entry::Pipeline(_) | Entry::Program(_)));
            for (name, function) in &model.functions {
                let prefix = if is_joined { format!("{prefix}{name}:") } else { prefix.clone() };
                weights.extend(function.nodes().iter().filter_map(|node| match &node.op {
                    frit_ir::Op::Constant { value } => Some((format!("{prefix}{}", node.name.as_ref()?), value)),
                    _ => None,
                }));
            }
            weights.extend(model.weights.iter().map(|(name, value)| (format!("{prefix}{name}"), value)));
        }
        weights.into_iter().map(|(name, value)| Ok((name, value.to_tensor()?))).collect()
    }

    /// A function in text form.
    pub fn graph(&self, function: &str) -> Result<String> {
        let (model, function) = self.function(function)?;
        Ok(text::print(function, &mut model.weights.clone()))
    }

    /// A function as a Graphviz drawing.
    pub fn dot(&self, function: &str) -> Result<String> {
        Ok(text::dot(self.function(function)?.1))
    }

    fn function(&self, name: &str) -> Result<(&Package, &Function)> {
        let owner =
            models(&self.package)?.into_iter().rev().find_map(|(it, model)| Some((model, name.strip_prefix(&it)?)));
        let (model, name) = owner.unwrap_or((&self.package, name));
        Ok((model, model.function(name)?))
    }
}
