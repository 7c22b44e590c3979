//! Training: the optimizers, and what makes a loss of a model and its data.
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod checkpoint;
mod curve;
mod data;
mod job;
pub mod lora;
mod merge;
mod objective;
mod options;
mod peers;
mod products;
mod rebuild;
mod report;
pub mod sae;
mod thaw;
mod trainer;
mod update;

pub use data::{Data, Limits, Rows, Sequences};
pub use job::Job;
pub use objective::{Loss, objective};
pub use options::{Optimizer, Schedule, TrainerOptions, select};
pub use report::{TrainReport, Validation, Watcher};
pub use thaw::thaw;
pub use trainer::{LOSS, Step, Trainer, WEIGHT};
