//! What drives a compiled graph: sessions, the sequences of a language model, the batches of an encoder, and their tasks.
//!
//! Nothing here knows the device, which comes as a [`Backend`](frit_ir::Backend).
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod batch;
mod beams;
mod bench;
mod decoder;
mod encoder;
mod generation;
mod improvise;
mod language;
mod logprobs;
mod mailbox;
mod pipeline;
mod request;
mod schedule;
mod session;
mod sight;
mod speak;
mod speculate;
mod splice;
mod stepper;
mod subscription;
mod transcribe;
pub mod trial;
mod turns;
mod viewer;
mod writer;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use batch::Batch;
pub use bench::{Benchmark, median_time};
pub use decoder::Snapshot;
pub use encoder::{Encoder, Overrides, PADDED_INPUTS, Reader, Sequence, batch_inputs, unpad};
pub use frit_text::Text;
pub use generation::{Author, Generation, Reply};
pub use language::{LanguageModel, Serving};
pub use logprobs::Logprobs;
pub use mailbox::Cancel;
pub use pipeline::Stages;
pub use request::{Finish, Request};
pub use schedule::Activity;
pub use session::{Session, Tensors, in_order, named};
pub use sight::{ImageEncoder, resizing};
pub use speak::{Recital, Sentence, SpeakOptions, Speaker};
pub use splice::Run;
pub use stepper::{Cache, Stepper};
pub use transcribe::{Dictation, Heard, Transcriber, Utterance};
pub use viewer::Viewer;
pub use writer::Picker;

/// Locks what stays usable even if another thread panicked with it.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
