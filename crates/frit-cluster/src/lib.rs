//! Work that the ranks of an MPI job share. MPI starts the processes and moves the bytes.
//!
//! ```
//! use frit_cluster::Cluster;
//! use frit_ir::{Reduction, Tensor};
//!
//! Cluster::run(|cluster| {
//!     let count = cluster.all_reduce(&Tensor::scalar(1.0f32), Reduction::Sum)?;
//!     assert_eq!(count.values::<f32>()?, [cluster.size() as f32]);
//!     Ok(())
//! })?;
//! # Ok::<(), frit_base::Error>(())
//! ```
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod cluster;
mod layers;
mod link;
#[cfg(feature = "mpi")]
mod mpi;
pub mod pipeline;
mod plan;
mod probe;
mod split;
mod wire;

pub use cluster::Cluster;
pub use link::{Channel, Link};
pub use plan::{Bottleneck, Machine, Plan, RankPlan, Workload, plan};
pub use probe::measure;
pub use split::Split;
