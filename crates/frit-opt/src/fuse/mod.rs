//! Merging ops into the steps that a backend runs.
//!
//! A fusion only adds a node and redirects the last value of its pattern. The nodes that it covers
//! go if nothing else needs them, so a pattern whose inner value is an output stays right.

mod attention;
mod elementwise;
mod projection;
mod recurrent;

pub use attention::fuse_attention;
pub use elementwise::{MAX_FORMULA, fuse_elementwise};
pub use projection::{MAX_MEMBERS, fuse_projections};
pub use recurrent::fuse_recurrent;
