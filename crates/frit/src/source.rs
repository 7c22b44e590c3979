//! Reading a model from wherever it is.

use std::path::Path;

use frit_base::{Files, Result, ensure};
use frit_package::Package;

use crate::ModelOptions;

pub(crate) fn open(source: &Path, options: &ModelOptions) -> Result<Package> {
    if frit_import::graph::is_graph(source) {
        return frit_import::graph::import(source, options.weights.as_deref());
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

pub(crate) fn text_files(source: &Path, options: &ModelOptions) -> Result<Files> {
    if frit_package::is_package(source) {
        Ok(open(source, options)?.files)
    } else {
        frit_import::text_files(source, &options.progress)
    }
}
