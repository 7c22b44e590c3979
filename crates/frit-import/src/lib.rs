//! File formats and model families, to a graph and its weights.
//!
//! ```no_run
//! use frit_base::Progress;
//!
//! let package = frit_import::import("HuggingFaceTB/SmolLM2-135M-Instruct".as_ref(), &Progress::default())?;
//! assert!(package.entries.contains_key("generate"));
//! # Ok::<(), frit_base::Error>(())
//! ```
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod checkpoint;
mod decoder;
mod encoder;
mod families;
mod gguf;
pub mod graph;
#[cfg(feature = "hub")]
mod hub;
mod location;
pub mod onnx;
mod params;
pub mod peft;
mod piper;
mod quantized;
mod settings;
mod siglip;
mod smolvlm;
mod store;
pub mod tensors;
mod vision;
mod whisper;

use std::path::Path;

use frit_base::{Files, Progress, Result, ensure};
use frit_package::Package;

use crate::location::{Location, Need};

/// Reads a model or a PEFT adapter from a GGUF or ONNX file, a folder or the Hugging Face Hub.
///
/// A Hub id is `owner/name`, `owner/name/file.gguf` or `owner/name/file.onnx`, and may end in
/// `@revision`. Weights are mapped, not read.
pub fn import(source: &Path, progress: &Progress) -> Result<Package> {
    let location = Location::find(source, Need::Model, progress)?;
    let path = &location.path;
    let mut package = match path {
        _ if peft::is_adapter(path) => peft::import(path),
        _ if path.is_dir() => checkpoint::import(path),
        _ if onnx::is_onnx(path) => onnx::import(path).and_then(|package| piper::adopt(package, path)),
        _ => gguf::import(path),
    }?;
    location.describe(&mut package.card);
    Ok(package)
}

/// A model's tokenizer, chat template and generation defaults, whatever its family.
///
/// Of a checkpoint on the Hub, only these are downloaded. An adapter gives none, since they may be its base's.
pub fn text_files(source: &Path, progress: &Progress) -> Result<Option<Files>> {
    let path = Location::find(source, Need::Text, progress)?.path;
    ensure!(!onnx::is_onnx(&path), Unsupported, "an ONNX file holds no tokenizer; name the folder or Hub id that does");
    if !path.is_dir() {
        return gguf::text_files(&path).map(Some);
    }
    Ok((!peft::is_adapter(&path)).then(|| checkpoint::text_files(&path)))
}
