//! The graph that every model becomes: dims, ops, a builder, a verifier and a reference interpreter.
//!
//! ```
//! use frit_ir::{DType, Graph, Interpreter, Tensor, dims};
//!
//! let graph = Graph::new();
//! let x = graph.input("x", DType::F32, dims!["rows", 2]);
//! graph.output("y", (x * x).sum(-1).sqrt());
//!
//! let x = Tensor::new(&[1, 2], vec![3.0f32, 4.0])?;
//! let outputs = Interpreter::default().run(&graph.finish()?, &[x])?;
//! assert_eq!(outputs[0].values::<f32>()?, [5.0]);
//! # Ok::<(), frit_base::Error>(())
//! ```
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod backend;
mod bindings;
mod builder;
pub mod checks;
mod compose;
mod custom;
mod decompose;
mod dim;
mod dtype;
mod function;
mod infer;
mod interpreter;
mod kinds;
mod op;
mod state;
pub mod step;
mod symbols;
mod tensor;
pub mod text;
mod transform;
mod types;
mod verify;
mod weight;
mod window;

pub use backend::{Backend, Executor, Footprint, Limits, Span};
pub use bindings::Bindings;
pub use builder::{Cache, Graph, Operand, Segments, Value};
pub use compose::partition;
pub use custom::{Attributes, Custom, CustomOp, GradientCall, KernelCall};
pub use dim::{Dim, Name};
pub use dtype::{DType, Element};
pub use function::{Function, Id, Node};
pub use half::{bf16, f16};
pub use interpreter::{Interpreter, Reference, evaluate};
pub use kinds::{Binary, Reduction, Unary};
pub use op::{Attention, Member, Op};
pub use state::{State, StateKind, Storage};
pub use tensor::{Tensor, View};
pub use types::Type;
pub use weight::{Weight, Weights};
pub use window::Window;
