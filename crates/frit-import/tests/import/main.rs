//! Importing tiny models, judged by the reference interpreter.

mod checkpoints;
mod decoder;
mod families;
mod gguf;
mod onnx;
mod quantized;
mod tensors;
mod text;

use std::path::Path;

use frit_base::{ErrorKind, Progress, Result};
use frit_ir::{Interpreter, Storage, Tensor};
use frit_package::Package;
use frit_testing::models::{Gguf, Llama, Parameters, write_safetensors};
use serde_json::Value;
use tempfile::TempDir;

const TOKENS: [i64; 6] = [5, 270, 0, 99, 5, 131];

fn import(path: &Path) -> Result<Package> {
    frit_import::import(path, &Progress::default())
}

/// `base` with the keys of `changes`.
fn changed(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

fn folder_with(config: &Value, parameters: &Parameters) -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    write_safetensors(&folder.path().join("model.safetensors"), parameters);
    folder
}

fn import_checkpoint(config: &Value, parameters: &Parameters) -> Result<Package> {
    import(folder_with(config, parameters).path())
}

fn import_bytes(bytes: &[u8]) -> Result<Package> {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("model"), bytes).unwrap();
    import(&folder.path().join("model"))
}

fn gguf_with(changes: Value) -> Gguf {
    let mut gguf = Llama::default().gguf();
    gguf.metadata.extend(changes.as_object().unwrap().clone());
    gguf
}

/// The logits of some `rows` of [`TOKENS`].
fn logits_of(package: &Package, rows: &[i64]) -> Vec<f64> {
    let mut function = package.function("step").unwrap().bind(&package.weights).unwrap();
    function.set_cache_storage(Storage::F32);
    let count = TOKENS.len() as i64;
    let inputs = [TOKENS.to_vec(), (0..count).collect(), vec![0], vec![0], vec![count], rows.to_vec()];
    Interpreter::default().run(&function, &inputs.map(Tensor::vector)).unwrap()[0].to_f64()
}

/// The logits of the last token.
fn logits(package: &Result<Package>) -> Vec<f64> {
    logits_of(package.as_ref().unwrap(), &[TOKENS.len() as i64 - 1])
}

/// The relative L2 distance.
fn distance(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    (a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / b.iter().map(|b| b * b).sum::<f64>()).sqrt()
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("no error about {words}") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?} is not {kind:?} about {words}");
}
