//! A model as frit holds it: functions, weights and the files that go with them.
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod package;

pub use package::{Card, Entry, Package};
