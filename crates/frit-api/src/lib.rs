//! frit's public surface as one table.
//!
//! A row is a [`Method`]: its name, its description, its typed parameters and the Rust that it runs. The bindings are
//! printed from the rows, and all of them go through [`Method::call`] with [`Item`]s.
//!
//! ```
//! use frit_api::{Caller, Item, method};
//!
//! let call = |name, arguments: &[Item]| method(name)?.call(arguments, &Caller::default());
//! let graph = call("Graph.new", &[])?;
//! let x = call("Graph.input", &[graph, "x".into(), "f32".into(), "rows, 2".into()])?;
//! let Item::List(shape) = call("Value.shape", &[call("Value.sum", &[x, Item::Int(0)])?])? else { panic!() };
//! assert!(matches!(shape[..], [Item::Int(1), Item::Int(2)]));
//! # Ok::<(), frit::Error>(())
//! ```
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod building;
mod convert;
mod item;
mod kind;
mod macros;
mod method;
mod table;

pub use item::{Item, Object};
pub use kind::{Field, Kind, Struct};
pub use method::{Caller, Method, Pace, method, methods};
pub use table::{CLASSES, ERRORS};

/// How deep lists and maps may nest. A binding stops there, since a list may hold itself.
pub const MAX_DEPTH: usize = 64;
