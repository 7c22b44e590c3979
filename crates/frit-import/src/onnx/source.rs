//! A model's own files, for translating it again as it runs.

use std::path::PathBuf;

use frit_base::{Bytes, Files, Result, error, files};
use frit_package::Package;

use super::{Onnx, file, is_onnx};

/// Where a package keeps the model, and the folder of its external data.
const MODEL: &str = "source.onnx";
const DATA: &str = "source/";

/// An ONNX file and its external data, not yet read.
pub struct Source(pub(super) Files);

impl Source {
    /// The model that `package` holds in place of a graph, since that has to be specialized.
    pub fn carried_by(package: &Package) -> Option<Self> {
        package.files.contains_key(MODEL).then(|| Self(package.files.clone()))
    }

    /// The model that `package` has just been imported from.
    pub fn behind(package: &Package) -> Option<Self> {
        let ((path, model), data) = package.sources.split_last()?;
        let carried = |(file, bytes): &(PathBuf, Bytes)| {
            let location = file.strip_prefix(files::folder_of(path)).ok()?.to_str()?;
            Some((format!("{DATA}{location}"), bytes.clone().into()))
        };
        let files = data.iter().filter_map(carried).chain([(MODEL.into(), model.clone().into())]);
        let is_own = package.stored.is_none() && !package.card.metadata.contains_key(crate::PROVIDER);
        (is_own && is_onnx(path)).then(|| Self(files.collect()))
    }

    /// Parses the model.
    pub fn read(&self) -> Result<Onnx> {
        let get = |name: &str| self.0.get(name).ok_or_else(|| error!(Format, "the package lacks '{name}'"))?.get();
        Onnx::new(file::read(&get(MODEL)?, &|location| get(&format!("{DATA}{location}")))?.0)
    }
}
