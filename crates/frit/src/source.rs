//! Reading a model from wherever it is.

use std::path::Path;

use frit_base::{Context, Files, Result, ensure};
use frit_import::graph;
use frit_package::{Entry, Package};
use frit_program::Program;
use frit_train::lora::Merge;

use crate::{ModelOptions, adapter, description, plugins};

/// The model, with its adapters. Their pairs stay beside its weights, unless those are about to be quantized.
pub(crate) fn open(source: &Path, options: &ModelOptions) -> Result<Package> {
    adapter::open(source, options, if options.quant.is_some() { Merge::All } else { Merge::Nothing })
}

/// What is at `source` itself, which may be an adapter.
pub(crate) fn read(source: &Path, options: &ModelOptions) -> Result<Package> {
    let is_package = frit_package::is_package(source);
    if !is_package && options.weights.is_none() {
        plugins::load_folder()?;
        if let Some(package) = frit_import::import_claimed(source)? {
            return checked(package).at(|| source.display());
        }
    }
    if graph::is_graph(source) {
        return match options.weights.as_deref() {
            Some(model) if is_model(model) => graph::revise(source, open(model, &options.for_another())?),
            weights => graph::import(source, weights),
        };
    }
    ensure!(
        options.weights.is_none(),
        Input,
        "only a graph in text form takes a file of weights, and {} is not one",
        source.display()
    );
    if description::is_description(source) {
        description::import(source, options)
    } else if is_package {
        frit_package::open(source, options.password.as_ref())
    } else {
        checked(frit_import::import(source, &options.progress)?).at(|| source.display())
    }
}

/// Refuses a program that could never run, before it is baked.
pub(crate) fn checked(package: Package) -> Result<Package> {
    for program in package.entries.values().filter_map(Entry::program) {
        Program::check(program, &package).at(|| format!("the entry for '{}'", program.task.name()))?;
    }
    Ok(package)
}

/// Whether `path` is a whole model rather than a file of tensors.
fn is_model(path: &Path) -> bool {
    path.is_dir()
        || frit_package::is_package(path)
        || frit_import::onnx::is_onnx(path)
        || path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gguf"))
}

pub(crate) fn text_files(source: &Path, options: &ModelOptions) -> Result<Files> {
    let is_whole = frit_package::is_package(source) || description::is_description(source);
    if !is_whole && options.adapters.is_empty() && options.base.is_none() {
        plugins::load_folder()?;
        if let Some(files) = frit_import::text_files(source, &options.progress)? {
            return Ok(files);
        }
    }
    Ok(open(source, options)?.files)
}
