//! A model as frit holds it, and the `.frit` file that stores one. `docs/format.md` specifies the file.
//!
//! ```
//! use frit_ir::Tensor;
//! use frit_package::{Package, WriteOptions};
//!
//! let mut package = Package::default();
//! package.weights.insert("bias".into(), Tensor::vector(vec![1.0f32, 2.0]).into());
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("model.frit");
//! frit_package::write(&package, &path, &WriteOptions::default())?;
//! assert_eq!(frit_package::open(&path, None)?.weights, package.weights);
//! # Ok::<(), frit_base::Error>(())
//! ```
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod adapter;
mod companion;
mod container;
pub mod encoder;
mod header;
pub mod hearing;
mod lineage;
mod link;
mod package;
pub mod pipeline;
mod prefix;
pub mod program;
mod read;
mod seal;
pub mod sight;
pub mod splice;
mod tally;
pub mod voice;
mod write;

pub use adapter::{Adapter, Applied, Base, Pair, Place};
pub use companion::Companion;
pub use container::is_package;
pub use lineage::{Alteration, Change, Lineage, named_floats};
pub use package::{Card, Container, Entry, Fidelity, Package, Stored};
pub use prefix::{SavedPrefix, fingerprint};
pub use read::{from_bytes, open, verify};
pub use seal::{Password, decrypt, is_sealed};
pub use write::{WriteOptions, size, write};

/// The threads that work uses if the caller names no number.
fn all_threads() -> usize {
    static THREADS: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
    *THREADS.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}
