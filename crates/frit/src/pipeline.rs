//! Reading a pipeline's description, and the models that it names, into one package.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use frit_base::{Bytes, Context, Result, bail, ensure, files};
use frit_import::graph;
use frit_import::onnx::Source;
use frit_package::pipeline::{Draft, Pipeline, Stage};
use frit_package::{Entry, Package};

use crate::{ModelOptions, source};

/// Whether `path` is named as a description.
pub(crate) fn is_pipeline(path: &Path) -> bool {
    let is_json = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
    is_json && path.is_file() && !frit_package::is_package(path)
}

pub(crate) fn import(path: &Path, options: &ModelOptions) -> Result<Package> {
    let (bytes, folder) = (files::map(path)?, files::folder_of(path));
    let described = files::text(&bytes).and_then(Pipeline::parse).at(|| path.display())?;
    let mut assembly = Assembly { folder, options, package: Package::default(), read: BTreeMap::new() };
    let pipeline = described.resolve(|draft| assembly.stage(&draft).at(|| format!("stage '{}'", draft.name)));
    let mut package = assembly.package;
    let pipeline = pipeline.and_then(|it| it.plan(&package.functions).map(|_| it)).at(|| path.display())?;
    package.entries.insert("run".into(), Entry::Pipeline(pipeline));
    package.card.name = path.file_stem().map(|name| name.to_string_lossy().into());
    package.sources.push((path.into(), bytes));
    Ok(package)
}

struct Assembly<'a> {
    folder: &'a Path,
    options: &'a ModelOptions,
    package: Package,
    /// The function of each model and file of weights, so that stages which name the same ones share it.
    read: BTreeMap<(PathBuf, Option<PathBuf>), String>,
}

impl Assembly<'_> {
    fn stage(&mut self, Draft { name, model, weights, inputs, outputs }: &Draft) -> Result<Stage> {
        let paths = (self.folder.join(model), weights.as_ref().map(|weights| self.folder.join(weights)));
        if !self.read.contains_key(&paths) {
            self.add(name, &paths.0, paths.1.as_deref())?;
        }
        let function = self.read.entry(paths).or_insert_with(|| name.clone()).clone();
        let own = self.package.function(&function)?;
        let same = |name: &str| (name.to_owned(), name.to_owned());
        let inputs = own.inputs().iter().map(|(name, _)| same(name)).chain(inputs.clone()).collect();
        let all = || own.outputs.iter().map(|(name, _)| same(name)).collect();
        Ok(Stage {
            name: name.clone(),
            function,
            inputs,
            outputs: if outputs.is_empty() { all() } else { outputs.clone() },
        })
    }

    /// Adds a model's function. Its weights become constants, so two models may use the same names.
    fn add(&mut self, name: &str, path: &Path, weights: Option<&Path>) -> Result<()> {
        ensure!(!is_pipeline(path), Unsupported, "{} is a pipeline, which cannot be a stage", path.display());
        let model = match graph::is_graph(path) {
            true => graph::import(path, weights),
            false => {
                source::read(path, &ModelOptions { weights: weights.map(Into::into), ..self.options.for_another() })
            }
        }?;
        ensure!(model.adapter.is_none(), Unsupported, "an adapter cannot be a stage; bake it first");
        let is_fixed = Source::carried_by(&model).is_none();
        ensure!(is_fixed, Unsupported, "a model whose graph depends on its inputs' values cannot be a stage");
        model.require_alone("be a stage")?;
        let entry = model.main_entry()?;
        let [function] = entry.functions()[..] else {
            bail!(Unsupported, "a stage is one function, and this model needs several to {}", entry.task());
        };
        let function = model.function(function)?.bind(&model.weights)?;
        ensure!(self.package.functions.insert(name.into(), function).is_none(), Input, "another stage has its name");
        // The path holds no bytes to link to, but a bake must not replace it.
        self.package.sources.extend(model.sources.into_iter().chain([(path.into(), Bytes::new([]))]));
        Ok(())
    }
}
