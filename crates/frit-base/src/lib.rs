//! What every other crate needs: the error type, shared bytes, files and progress reports.
//!
//! This crate is internal to frit and has no stable interface.

pub mod allocator;
mod bytes;
pub mod checksum;
mod deferred;
mod error;
pub mod files;
mod options;
pub mod parallel;
mod progress;
mod suggest;

pub use bytes::{Buffer, Bytes};
pub use deferred::{Deferred, Files};
pub use error::{Context, Error, ErrorKind, Result};
pub use progress::{Progress, ProgressReport, ProgressUnit};
pub use suggest::{choose, unknown};
