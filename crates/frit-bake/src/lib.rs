//! Which passes a bake runs and what they achieved, and for a lossy bake, calibration and measurement.
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod budget;
mod fidelity;
mod judge;
mod lineage;
mod meter;
mod pass;
mod recipe;
mod report;
mod rounding;
mod samples;
mod stages;
mod study;

pub use budget::{Budget, Sizer};
pub use fidelity::Predictions;
pub use pass::{Pass, Profile, WeightsPolicy};
pub use recipe::Recipe;
pub use report::{BakeReport, Growth, PassReport, Totals, weights};
pub use samples::Calibration;
pub use study::Study;
