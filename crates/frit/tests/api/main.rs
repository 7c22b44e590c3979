//! The public API, from files on disk to logits and text.

mod adapters;
mod allocation;
mod batching;
mod budget;
mod cluster;
mod companions;
mod custom_ops;
mod devices;
mod encoders;
mod families;
mod generation;
mod images;
mod one_answer;
mod onnx;
mod pipelines;
mod prefixes;
mod programs;
mod providers;
mod sae;
mod seeing;
mod session;
mod speaking;
mod stand_ins;
mod structure;
mod training;
mod transcribing;

use frit::{ErrorKind, Model, ModelOptions, Result};
use frit_testing::models::{Llama, Variant};
use tempfile::TempDir;

/// A tiny checkpoint on disk.
struct Checkpoint(TempDir);

impl Checkpoint {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Llama::default().write_checkpoint(folder.path());
        Self(folder)
    }

    fn with(self, name: &str, contents: &str) -> Self {
        std::fs::write(self.0.path().join(name), contents).unwrap();
        self
    }

    /// Without an end token, so that a generation has the length that a test asks for.
    fn endless() -> Self {
        Self::new().without_end()
    }

    fn without_end(self) -> Self {
        let config = serde_json::json!({"chat_template": frit_testing::models::tokenizer::TEMPLATE});
        self.with("tokenizer_config.json", &config.to_string())
            .with("generation_config.json", r#"{"eos_token_id": []}"#)
    }

    /// An [endless](Self::endless) model of another family.
    fn of(variant: Variant) -> Self {
        let folder = tempfile::tempdir().unwrap();
        variant.write_checkpoint(folder.path());
        Self(folder).without_end()
    }

    fn open(&self, options: ModelOptions) -> Model {
        Model::open(&self.0, &options).unwrap()
    }

    fn model(&self) -> Model {
        self.open(ModelOptions::default().threads(1))
    }
}

/// Scattered token ids, different for each seed.
fn tokens(seed: usize, count: usize) -> Vec<u32> {
    (0..count).map(|at| ((at * at + 31 * at + 7 * seed + at / 5 * seed) % Llama::VOCAB) as u32).collect()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, part: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(part), "{error:?}");
}
