//! What drives a compiled graph: sessions, the sequences of a language model, the batches of an encoder, and their tasks.
//!
//! Nothing here knows the device, which comes as a [`Backend`](frit_ir::Backend).
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod bench;
mod decoder;
mod encoder;
mod generation;
mod improvise;
mod language;
mod session;

pub use bench::{Benchmark, median_time};
pub use encoder::{Encoder, Overrides, Reader, Sequence, batch_inputs};
pub use generation::{Cancel, Finish, Generation, Request};
pub use language::LanguageModel;
pub use session::{Session, Tensors, in_order};
pub use frit_text::Text;
