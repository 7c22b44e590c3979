//! The CPU backend: a thread pool, the kernels, and the executor that strings them together.
//!
//! ```
//! use frit_ir::{Backend, DType, Graph, Tensor};
//!
//! let graph = Graph::new();
//! graph.output("y", graph.input("x", DType::F32, ["n"]).softmax());
//!
//! let mut executor = frit_cpu::Cpu::new(None)?.compile(&graph.finish()?)?;
//! executor.run(&[Tensor::vector(vec![3.0f32, 3.0]).view()])?;
//! assert_eq!(executor.output(0).values::<f32>()?, [0.5, 0.5]);
//! # Ok::<(), frit_base::Error>(())
//! ```
//!
//! Every kernel sums each result in one fixed order, whatever the tile, task or thread that it
//! falls in. That is why a token's logits are the same bits in any batch.
//!
//! This crate is internal to frit and has no stable interface.

pub mod algebra;
mod arena;
mod backend;
mod cache;
mod control;
mod executor;
mod frame;
mod kernels;
mod limits;
mod matmul;
mod pool;
mod program;
mod trace;
mod values;

pub use backend::Cpu;
pub use frit_simd::Isa;
