//! A small typed language for GPU kernels, embedded in Rust and printed as WGSL or as CUDA C.
//!
//! ```
//! use frit_kernel::{Kernel, global_id, input, output, param, when};
//!
//! let kernel = Kernel::build("double", 64, || {
//!     let (x, y, len) = (input::<f32>(), output::<f32>(), param::<u32>());
//!     let at = global_id();
//!     when(at.lt(len), || y.set(at, x.get(at) * 2.0));
//! });
//! assert!(kernel.wgsl().contains("@workgroup_size(64)") && kernel.cuda().contains("__global__"));
//! ```
//!
//! The closure runs once, and each operation on a [`Val`] adds a line. So Rust's own loops unroll, its arrays are
//! registers, its functions inline, and its `if` specializes a kernel for a format or a [`Target`].
//!
//! A launch is a row of *blocks* of equally many *threads*. Beside its buffers it has a list of words, which
//! [`HEADER`] describes, and the [status](fail) that all launches share.
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod build;
mod flow;
mod memory;
mod print;
mod syntax;
mod target;
mod team;
pub mod tile;
mod value;

pub use build::{HEADER, Kernel, STATUS, block, fail, global_id, param, thread};
pub use flow::{barrier, either, leave, quit, repeat, repeat_by, repeat_while, when};
pub use memory::{Input, Local, Output, Shared, Var, input, local, output, shared, var};
pub use target::{Dialect, Target};
pub use team::Team;
pub use value::{Float, Integer, Number, Scalar, Stored, Val, val};
