//! The GPU backend: kernels written once, an executor that strings them together, and a [`Device`] for each driver.
//!
//! A run records its launches, and sends them with one upload and one submit unless the host needs a value on the way.
//!
//! On a device a tensor is dense and row-major. An element of up to 32 bits takes one word: a `bool` as 0 or 1, a small
//! integer extended, and a half as the `f32` of its value. Wider ones take two. Packed weights are their panels.
//!
//! This crate is internal to frit and has no stable interface.

mod backend;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod buffers;
mod cache;
mod call;
mod compiler;
mod control;
#[cfg(feature = "cuda")]
pub mod cuda;
mod device;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod disk;
mod executor;
mod frame;
mod kernels;
mod math;
mod narrow;
mod queue;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod replay;
mod setup;
mod slot;
mod staging;
mod values;
mod weights;
#[cfg(feature = "wgpu")]
pub mod wgpu;

pub use backend::{Gpu, GpuOptions};
pub use device::{Adapter, Batch, BufferId, Device, KernelId, Launch, Region};
pub use frit_kernel::{Dialect, Kernel, Target};

pub(crate) use call::{Call, Shape};
pub(crate) use queue::{KernelRef, Queue};
pub(crate) use setup::{Matrix, Setup, Shard};
