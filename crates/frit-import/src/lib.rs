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

mod blueprint;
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
mod provider;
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

pub use crate::blueprint::Blueprint;
use crate::location::{Location, Need};
pub use crate::provider::{
    Claim, ClaimedModel, PROVIDER, Provider, import_claimed, register_provider, register_providers,
};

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
/// Of a checkpoint on the Hub, only these are downloaded. An adapter gives none, since they may be its base's, and
/// nor does a provider's model, since the provider may replace them.
pub fn text_files(source: &Path, progress: &Progress) -> Result<Option<Files>> {
    if provider::by_name(source)?.is_some() {
        return Ok(None);
    }
    let path = Location::find(source, Need::Text, progress)?.path;
    ensure!(!onnx::is_onnx(&path), Unsupported, "an ONNX file holds no tokenizer; name the folder or Hub id that does");
    if !path.is_dir() {
        return gguf::text_files(&path);
    }
    let is_plain = !peft::is_adapter(&path) && checkpoint::provider(&path)?.is_none();
    Ok(is_plain.then(|| checkpoint::text_files(&path)))
}
