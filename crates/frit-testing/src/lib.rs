//! What the other crates' tests share: op cases, random graphs and tiny models.
//!
//! This crate is internal to frit and is not published.

pub mod cases;
mod compare;
mod counting;
pub mod models;
mod noise;
pub mod programs;
mod random_graph;
mod ranks;

pub use compare::{assert_agree, assert_close};
pub use counting::Counting;
pub use noise::Noise;
pub use random_graph::random_graph;
pub use ranks::on_ranks;
