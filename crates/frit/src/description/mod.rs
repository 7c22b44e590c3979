//! Models that a JSON file puts together from others.

mod package;
mod pipeline;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use frit_base::{Bytes, Context, Result, bail, ensure, error, files};
use frit_import::graph;
use frit_import::onnx::Source;
use frit_ir::Function;
use frit_package::Package;
use serde::de::IgnoredAny;

use crate::{ModelOptions, source};

const MAX_SIZE: usize = 4 << 20;

/// Whether `path` is named as a description.
pub(crate) fn is_description(path: &Path) -> bool {
    let is_json = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
    is_json && path.is_file() && !frit_package::is_package(path)
}

pub(crate) fn import(path: &Path, options: &ModelOptions) -> Result<Package> {
    let bytes = files::map(path)?;
    let mut parts = Parts { folder: files::folder_of(path), options, sources: Vec::new() };
    let mut read = || {
        ensure!(bytes.len() <= MAX_SIZE, Limit, "has {} bytes; the limit of a description is {MAX_SIZE}", bytes.len());
        let text = files::text(&bytes)?;
        let fields = serde_json::from_str::<BTreeMap<String, IgnoredAny>>(text);
        match fields.map_err(|cause| error!(Format, "not a description of a pipeline or a package: {cause}"))? {
            fields if fields.contains_key("package") => package::import(text, &mut parts),
            fields if fields.contains_key("pipeline") => pipeline::import(text, &mut parts),
            _ => bail!(Format, "not a pipeline or a package, which have `\"pipeline\": 1` and `\"package\": 1`"),
        }
    };
    let mut package = read().at(|| path.display())?;
    package.card.name = package.card.name.take().or(path.file_stem().map(|name| name.to_string_lossy().into()));
    package.sources.extend(parts.sources.into_iter().chain([(path.into(), bytes)]));
    Ok(package)
}

/// Reads what a description names.
struct Parts<'a> {
    folder: &'a Path,
    options: &'a ModelOptions,
    /// All that was read, which a bake must not replace.
    sources: Vec<(PathBuf, Bytes)>,
}

impl Parts<'_> {
    /// A model's path from the description's folder, or else its id. The working folder plays no part.
    fn locate(&self, name: &Path) -> PathBuf {
        let local = self.folder.join(name);
        if local.exists() || name.exists() { local } else { name.into() }
    }

    fn model(&mut self, path: &Path, weights: Option<&Path>) -> Result<Package> {
        let weights = weights.map(|weights| self.folder.join(weights));
        ensure!(!is_description(path), Unsupported, "{} is a description itself; bake it first", path.display());
        let mut model = match graph::is_graph(path) {
            true => graph::import(path, weights.as_deref()),
            false => source::read(path, &ModelOptions { weights, ..self.options.for_another() }),
        }?;
        ensure!(model.adapter.is_none(), Unsupported, "an adapter cannot be part of another model; bake it first");
        let is_fixed = Source::carried_by(&model).is_none();
        ensure!(is_fixed, Unsupported, "a model whose graph depends on its inputs' values cannot be part of another");
        // The path holds no bytes to link to.
        self.sources.extend(std::mem::take(&mut model.sources).into_iter().chain([(path.into(), Bytes::new([]))]));
        Ok(model)
    }

    /// A function of a model, or its only one. Its weights become constants, so two models may use the same names.
    fn function(&mut self, path: &Path, weights: Option<&Path>, function: Option<&str>) -> Result<Function> {
        let model = self.model(path, weights)?;
        let function = match function {
            Some(function) => function,
            None => {
                model.require_alone("stand for one function")?;
                let entry = model.main_entry()?;
                let [only] = entry.functions()[..] else {
                    let names = entry.functions().join(" and ");
                    bail!(Unsupported, "one function is wanted, and this model needs {names} to {}", entry.task());
                };
                only
            }
        };
        model.function(function)?.bind(&model.weights)
    }
}
