//! ONNX models.
//!
//! Each op is a rule that builds a few nodes of the IR. Rules ask what is known of their inputs, and make
//! shapes fit. Where one needs a value that only a run can give, the translation ends in a [question](Stage).

mod body;
mod control;
mod facts;
mod file;
mod fit;
mod known;
mod node;
mod ops;
mod proto;
mod scope;
mod site;
mod source;
mod survey;
mod symbols;
mod tensor;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use frit_base::{Context, Result, ensure, error, files};
use frit_ir::{DType, Dim, Function, Tensor, Weights, dims};
use frit_package::voice::SEED;
use frit_package::{Entry, Package, named_floats};

#[cfg(feature = "hub")]
pub(crate) use self::file::data_files;
use self::proto::{GraphProto, ModelProto, ValueProto};
use self::scope::{Item, Scope};
use self::site::{Site, Translation};
pub use self::source::Source;
use self::survey::Functions;
use self::symbols::{Lessons, Symbols};

/// The most times that a translation starts again with what it has learned.
const MAX_ATTEMPTS: usize = 12;

/// Whether `path` is named as an ONNX file.
pub fn is_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case("onnx")) && !path.is_dir()
}

/// The package that runs the model at `path`, or [carries](Source::carried_by) it if it has to be specialized.
pub(crate) fn import(path: &Path) -> Result<Package> {
    let bytes = files::map(path)?;
    let imported = || {
        let (model, data) = file::read(&bytes, &|location| files::map(&file::beside(path, location)?))?;
        let onnx = Onnx::new(model)?;
        let stage = onnx.rankless_inputs().is_empty().then(|| onnx.translate(&Case::default())).transpose()?;
        let sources = data.into_iter().map(|(location, bytes)| (files::folder_of(path).join(location), bytes));
        let sources = sources.chain([(path.into(), bytes.clone())]).collect();
        let mut package = match stage {
            Some(Stage::Whole(function)) => Package { sources, ..crate::graph::package(function, Weights::new())? },
            stage => carrier(Package { sources, ..Package::default() }, stage),
        };
        onnx.describe(&mut package, path);
        package.lineage.tables = package.functions.values().flat_map(|function| onnx.tables(function)).collect();
        Result::<_>::Ok(package)
    };
    imported().at(|| path.display())
}

/// A package of the model's own files. Its one function, the first question, is there to show the inputs.
fn carrier(mut package: Package, stage: Option<Stage>) -> Package {
    package.files = Source::behind(&package).map(|source| source.0).unwrap_or_default();
    if let Some(Stage::Question(function)) = stage {
        package.functions.insert("question".into(), function);
        package.entries.insert("specialize".into(), Entry::Run { function: "question".into() });
    }
    package
}

/// What a graph is specialized for.
#[derive(Clone, Default, PartialEq)]
pub struct Case {
    /// The number of axes of each input for which the model gives none.
    ranks: BTreeMap<String, usize>,
    /// The names that the model gives to axes of different sizes.
    false_names: BTreeSet<String>,
    /// The outputs of the [questions](Stage::Question) so far.
    pub answers: BTreeMap<String, Tensor>,
}

/// How far a model can be translated for one [`Case`]. Both functions take all of the model's inputs.
pub enum Stage {
    /// The function that runs the model.
    Whole(Function),
    /// A function that computes a value on which the rest depends, such as a list of axes.
    Question(Function),
}

/// An ONNX model whose ops are all supported.
pub struct Onnx {
    model: ModelProto,
    functions: Functions,
}

impl Onnx {
    fn new(model: ModelProto) -> Result<Self> {
        let functions = Functions::of(&model);
        survey::check(&model, &functions).map(|()| Self { model, functions })
    }

    /// The case in which a run on `inputs` starts.
    pub fn case_for(&self, inputs: &BTreeMap<String, Tensor>) -> Case {
        let rank = |name: &str| Some((name.into(), inputs.get(name)?.shape().len()));
        let axes = self.inputs().filter_map(|input| {
            Some(input.tensor()?.shape.as_ref()?.axes.iter().zip(inputs.get(&input.name)?.shape()))
        });
        let mut sizes = HashMap::new();
        let named = axes.flatten().filter(|(axis, _)| !axis.name.is_empty());
        let at_odds = named.filter(|&(axis, size)| *sizes.entry(&axis.name).or_insert(size) != size);
        Case {
            ranks: self.rankless_inputs().into_iter().filter_map(rank).collect(),
            false_names: at_odds.map(|(axis, _)| axis.name.clone()).collect(),
            answers: BTreeMap::new(),
        }
    }

    fn rankless_inputs(&self) -> Vec<&str> {
        let rankless = self.inputs().filter(|input| input.tensor().is_some_and(|ty| ty.shape.is_none()));
        rankless.map(|input| input.name.as_str()).collect()
    }

    /// The model's function, or the next question on the way to it.
    pub fn translate(&self, case: &Case) -> Result<Stage> {
        let (mut lessons, mut attempts) = (Lessons::default(), 1);
        loop {
            let translation = Translation {
                model: &self.model,
                functions: &self.functions,
                answers: &case.answers,
                symbols: RefCell::new(Symbols::new(lessons.clone())),
                question: RefCell::default(),
                seed: None.into(),
                steps: 0.into(),
            };
            let site = Site::new(&translation, true);
            let built = self.build(&site, case);
            let learned = site.symbols().learned.clone();
            if learned == lessons || attempts == MAX_ATTEMPTS {
                return match (built, translation.question.take()) {
                    (Err(_), Some((name, id))) => {
                        site.graph.output(&name, site.graph.value(id));
                        finish(&site).map(Stage::Question)
                    }
                    (built, _) => built.and_then(|()| finish(&site)).map(Stage::Whole),
                };
            }
            (lessons, attempts) = (learned, attempts + 1);
        }
    }

    fn graph(&self) -> &GraphProto {
        const EMPTY: &GraphProto = &GraphProto {
            nodes: Vec::new(),
            initializers: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            sparse_initializers: Vec::new(),
        };
        self.model.graph.as_ref().unwrap_or(EMPTY)
    }

    /// Early files list their weights among the inputs too.
    fn inputs(&self) -> impl Iterator<Item = &ValueProto> {
        let graph = self.graph();
        let weights = graph.initializers.iter().chain(graph.sparse_initializers.iter().map(|it| &it.values));
        let weights: HashSet<&String> = weights.map(|it| &it.name).collect();
        graph.inputs.iter().filter(move |input| !weights.contains(&input.name))
    }

    fn build(&self, site: &Site<'_>, case: &Case) -> Result<()> {
        let (mut scope, graph) = (Scope::outermost(site), self.graph());
        for input in self.inputs() {
            scope.bind(&input.name, declare(site, input, case).at(|| format!("input '{}'", input.name))?);
        }
        if ops::random::needs_seed(&self.model) {
            site.translation.seed.set(Some(site.id(site.graph.input(SEED, DType::I64, dims![]))?));
        }
        let mut names = HashSet::new();
        for (output, item) in graph.outputs.iter().zip(scope.graph(graph)?).filter(|(it, _)| names.insert(&it.name)) {
            site.graph
                .output(&output.name, site.graph.value(item.tensor().at(|| format!("output '{}'", output.name))?));
        }
        Ok(())
    }

    /// The named constants that are not weights: all but the initializers, and those that hold statistics, scales or angles.
    fn tables(&self, function: &Function) -> Vec<String> {
        let graph = self.graph();
        let mut weights: HashSet<&str> = graph.initializers.iter().map(|it| &*it.name).collect();
        let copies = graph.nodes.iter().filter(|node| node.op == "Identity");
        let copies: HashMap<_, _> = copies.flat_map(|node| node.outputs.iter().zip(&node.inputs)).collect();
        for node in &graph.nodes {
            let places: &[usize] = match (&*node.op, &*node.domain) {
                ("BatchNormalization", _) => &[3, 4],
                ("QuantizeLinear" | "DequantizeLinear", _) => &[1],
                ("RotaryEmbedding", "com.microsoft") => &[2, 3],
                ("RotaryEmbedding", _) => &[1, 2],
                _ => &[],
            };
            for name in places.iter().filter_map(|&place| node.inputs.get(place)) {
                weights.remove(copies.get(name).unwrap_or(&name).as_str());
            }
        }
        let is_scalar = |places: &[usize]| function.nodes()[places[0]].types[0].rank() == 0;
        let tables =
            named_floats(function).into_iter().filter(|(name, places)| !weights.contains(name) && !is_scalar(places));
        tables.map(|(name, _)| name.into()).collect()
    }

    fn describe(&self, package: &mut Package, path: &Path) {
        let (card, model) = (&mut package.card, &self.model);
        card.name = path.file_stem().map(|stem| stem.to_string_lossy().into());
        card.metadata.extend(model.metadata.iter().map(|pair| (pair.key.clone(), pair.value.clone())));
        card.metadata.extend((!model.producer.is_empty()).then(|| ("producer".into(), model.producer.clone())));
    }
}

fn declare(site: &Site<'_>, input: &ValueProto, case: &Case) -> Result<Item> {
    let ty = input.tensor().ok_or_else(|| error!(Unsupported, "only tensors are supported as inputs"))?;
    let unnamed = case.ranks.get(&input.name).map(|&rank| vec![proto::AxisProto::default(); rank]);
    let axes = ty.shape.as_ref().map(|shape| &shape.axes).or(unnamed.as_ref());
    let axes = axes.ok_or_else(|| error!(Input, "it is missing"))?;
    ensure!(axes.len() <= 16, Limit, "it has {} axes, but the limit is 16", axes.len());
    let shape = Vec::from_iter(axes.iter().enumerate().map(|(index, axis)| match axis.size {
        Some(size) if size >= 0 => Dim::from(size),
        _ => {
            // Some converters write a question mark for any size.
            let hint = Some(&*axis.name).filter(|&name| !matches!(name, "" | "?") && !case.false_names.contains(name));
            site.symbols().input_axis(hint, &format!("{}_{index}", input.name))
        }
    }));
    let value = site.graph.input(&input.name, tensor::dtype(ty.code)?, shape);
    site.id(site.mark_narrow(value, ty.code)).map(Item::Tensor)
}

/// Shape arithmetic that has become dims leaves many nodes behind.
fn finish(site: &Site<'_>) -> Result<Function> {
    frit_opt::prune(&site.graph.finish()?)
}
