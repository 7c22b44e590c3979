//! Runs the WebAssembly programs that packages carry. `docs/programs.md` specifies what they may do.
//!
//! A program is a coroutine: the sandbox stops it at each call, and a [`Run`] serves the call and
//! lets it go on. So it streams with no thread of its own, and ends whenever its reader does.
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod answer;
mod calls;
mod handles;
mod limits;
mod program;
mod reply;
mod run;
mod sandbox;

pub use frit_guest::Message;
use frit_ir::Tensor;

pub use crate::limits::{Charge, Limits, Meter};
pub use crate::program::Program;
pub use crate::reply::Reply;
pub use crate::run::{Answer, Job, Neighbours, Run};

/// What a program is asked.
pub type Request = frit_guest::Request<Tensor>;
/// A part of what it answers.
pub type Output = frit_guest::Output<Tensor>;
