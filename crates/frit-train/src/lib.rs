//! Training: the optimizers, and what makes a loss of a model and its data.
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod options;
mod trainer;
mod update;

pub use options::{Optimizer, TrainerOptions, select};
pub use trainer::{LOSS, Step, Trainer, WEIGHT};
