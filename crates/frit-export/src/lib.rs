//! A graph and its weights, for other runtimes.
//!
//! Every target starts from one [`Program`], which has plain inputs and outputs and no state.
//!
//! ```
//! use frit_export::{Interface, Program};
//! use frit_ir::{DType, Graph, dims};
//!
//! let graph = Graph::new();
//! graph.output("y", graph.input("x", DType::F32, dims!["rows", 2]).softmax());
//!
//! let program = Program::new(&graph.finish()?, Interface::Plain, &[("rows".into(), 3)], None)?;
//! let function = program.fixed(&program.cases[0], &|_| false)?;
//! assert!(function.nodes().iter().all(|node| !node.op.is_composite() && node.types[0].sizes().is_some()));
//! # Ok::<(), frit_base::Error>(())
//! ```
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

pub mod c;
pub mod coreml;
mod folder;
mod prepare;
mod refusals;
mod report;
pub mod stablehlo;

pub use prepare::{Carried, Case, Interface, Program};
pub use report::{ExportReport, Footprint, Port, Signature};
