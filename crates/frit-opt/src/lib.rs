//! Passes from graph to graph, and the memory plan.
//!
//! No pass here but [`quantize`] and [`substitute`] changes a result by more than the sign of a zero or the rounding
//! of the operations that it replaces. Each is tested against the reference interpreter on random graphs.
//!
//! ```
//! use frit_ir::{DType, Graph};
//!
//! let graph = Graph::new();
//! let x = graph.input("x", DType::F32, [2, 3]);
//! graph.output("y", x.transpose([1, 0]).transpose([1, 0]) * 1.0);
//! assert_eq!(frit_opt::optimize(&graph.finish()?)?.nodes().len(), 1);
//! # Ok::<(), frit_base::Error>(())
//! ```
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod cost;
mod fold;
mod fuse;
mod layout;
mod lower;
mod pack;
mod plan;
mod prepare;
mod prune;
mod raise;
mod rewrite;
mod share;
mod simplify;
mod sink;
mod site;
mod stateless;
mod substitute;
pub mod weights;

use frit_base::Result;
use frit_ir::Function;

pub use cost::{multiply_adds, multiply_adds_of, unit_size};
pub use fold::fold;
pub use fuse::{MAX_FORMULA, MAX_MEMBERS, fuse_attention, fuse_elementwise, fuse_projections, fuse_recurrent};
pub use layout::arrange;
pub use lower::lower;
pub use pack::{pack, quantize};
pub use plan::Plan;
pub use prepare::{Passes, prepare, standalone};
pub use prune::prune;
pub use raise::raise;
pub use share::share;
pub use simplify::{simplify, simplify_arithmetic, simplify_transposes};
pub use sink::sink_constants;
pub use stateless::stateless;
pub use substitute::{Choice, Reader, Rotation, Substitute, readers, substitute};

/// What every backend does first: computes all that is known, and cleans up.
pub fn optimize(function: &Function) -> Result<Function> {
    // Simplifying comes first too, so that a matmul absorbs a weight's transpose before it is folded.
    let passes = [simplify, prune, fold, simplify, share, prune];
    passes.iter().try_fold(function.clone(), |function, pass| pass(&function))
}

/// Lays constant matrices out as panels and merges ops into the steps that a backend runs.
pub fn fuse(function: &Function) -> Result<Function> {
    [pack, fuse_attention, fuse_recurrent, fuse_projections, fuse_elementwise]
        .iter()
        .try_fold(function.clone(), |function, pass| pass(&function))
}
