//! Which passes a bake runs, in what order, and what they achieved.
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod pass;
mod recipe;
mod report;

pub use pass::{Pass, Profile, WeightsPolicy};
pub use recipe::Recipe;
pub use report::{BakeReport, Growth, PassReport, Totals, weights};
