use serde::Deserialize;

use crate::Tensor;
use crate::link::{Held, call};
use crate::protocol::Call;

/// One sequence of a language model. Its keys, values and recurrent state stay with frit.
#[derive(Debug, Deserialize)]
pub struct Cache(Held);

impl Cache {
    /// An empty sequence of a function that takes a language model's step.
    pub fn new(function: &str) -> Self {
        call(&Call::Cache(function.into()))
    }

    /// Appends tokens, and gives the logits after the last `rows` of them as `f32[rows, vocabulary]`.
    pub fn step(&mut self, ids: &[u32], rows: usize) -> Tensor {
        call(&Call::Step { cache: self.0.0, ids: ids.into(), rows })
    }

    /// Another sequence with the same tokens. The two share their memory until they differ, but each counts in full
    /// toward the program's limit.
    #[must_use]
    pub fn fork(&self) -> Self {
        call(&Call::Fork(self.0.0))
    }

    /// Keeps only the first `len` tokens, and returns how many it holds. A recurrent state is emptied instead.
    pub fn truncate(&mut self, len: usize) -> usize {
        call(&Call::Truncate { cache: self.0.0, len })
    }
}
