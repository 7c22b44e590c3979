//! Reading a model from wherever it is.

use std::path::Path;

use frit_base::{Files, Result, ensure};
use frit_import::graph;
use frit_package::Package;

use crate::ModelOptions;

pub(crate) fn open(source: &Path, options: &ModelOptions) -> Result<Package> {
    if graph::is_graph(source) {
        return match options.weights.as_deref() {
            Some(model) if is_model(model) => {
                graph::revise(source, open(model, &ModelOptions { weights: None, ..options.clone() })?)
            }
            weights => graph::import(source, weights),
        };
    }
    ensure!(
        options.weights.is_none(),
        Input,
        "only a graph in text form takes a file of weights, and {} is not one",
        source.display()
    );
    if frit_package::is_package(source) {
        frit_package::open(source, options.password.as_ref())
    } else {
        frit_import::import(source, &options.progress)
    }
}

/// Whether `path` is a whole model rather than a file of tensors.
fn is_model(path: &Path) -> bool {
    path.is_dir()
        || frit_package::is_package(path)
        || frit_import::onnx::is_onnx(path)
        || path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gguf"))
}

pub(crate) fn text_files(source: &Path, options: &ModelOptions) -> Result<Files> {
    if frit_package::is_package(source) {
        Ok(open(source, options)?.files)
    } else {
        frit_import::text_files(source, &options.progress)
    }
}
