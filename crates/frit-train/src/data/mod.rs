//! The examples of a run, checked and ready to be put into batches.

mod order;
mod rows;
mod sequences;
mod text;

use std::hash::Hasher as _;

use frit_base::Result;
use frit_base::checksum::Hasher;
use frit_engine::Tensors;

pub(crate) use self::order::Order;
pub use self::rows::Rows;
pub(crate) use self::rows::suits;
pub use self::sequences::{Limits, Sequences};

/// The input that a language model's objective adds: the token that follows each of the step's rows.
pub(crate) const LABELS: &str = "labels";

/// All examples.
pub enum Data {
    /// Tokens, for a language model.
    Sequences(Sequences),
    /// Tensors, for any other model.
    Rows(Rows),
}

/// Some examples, as the inputs of a loss.
pub(crate) struct Batch {
    pub inputs: Tensors,
    /// How many tokens the model reads, if it reads any.
    pub tokens: usize,
}

impl Data {
    /// How many examples there are. That is never none.
    pub fn count(&self) -> usize {
        match self {
            Self::Sequences(sequences) => sequences.count(),
            Self::Rows(rows) => rows.count,
        }
    }

    /// The only number of examples that the model takes at once, if it has one.
    pub fn fixed_batch(&self) -> Option<usize> {
        if let Self::Rows(rows) = self { rows.fixed_batch } else { None }
    }

    pub(crate) fn batch(&self, examples: &[usize]) -> Result<Batch> {
        match self {
            Self::Sequences(sequences) => Ok(sequences.batch(examples)),
            Self::Rows(rows) => rows.batch(examples),
        }
    }

    /// A hash of what the model sees, and not of how the files spell it.
    pub(crate) fn fingerprint(&self) -> String {
        let mut hasher = Hasher::default();
        match self {
            Self::Sequences(sequences) => sequences.hash(&mut hasher),
            Self::Rows(rows) => rows.hash(&mut hasher),
        }
        format!("{:016x}", hasher.finish())
    }
}
