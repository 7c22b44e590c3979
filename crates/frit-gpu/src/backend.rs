use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use frit_base::Result;
use frit_ir::{Backend, Executor, Function};

use crate::executor::GpuExecutor;
use crate::{Device, Queue};

/// How a GPU is used. Each switch is there to rule out a cause when a result is in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuOptions {
    /// Whether a node without a kernel runs on the host, rather than being an error.
    pub host_fallback: bool,
    /// Whether neighbouring ops are fused.
    pub fuse: bool,
    /// Whether the graph is simplified.
    pub optimize: bool,
    /// Whether a batch that comes again is replayed from a recording.
    pub replay: bool,
    /// Whether kernels use tensor cores.
    pub tensor_cores: bool,
    /// Whether kernels shuffle within subgroups.
    pub subgroups: bool,
    /// How many threads lay weights out for an upload. The default is all that the process may use.
    pub threads: Option<usize>,
    /// For tests: fills memory with 0xFF before it is written, so that a value nobody wrote shows as NaN.
    pub poison: bool,
}

impl Default for GpuOptions {
    fn default() -> Self {
        Self {
            host_fallback: true,
            fuse: true,
            optimize: true,
            replay: true,
            tensor_cores: true,
            subgroups: true,
            threads: None,
            poison: false,
        }
    }
}

/// A device, as a backend. Its executors share their kernels and weights, and take turns.
#[derive(Clone)]
pub struct Gpu {
    name: Arc<str>,
    pub(crate) options: GpuOptions,
    queue: Arc<Mutex<Queue>>,
}

impl Gpu {
    /// Runs graphs on `device`.
    pub fn new(device: Box<dyn Device>, options: GpuOptions) -> Self {
        Self { name: device.name().into(), options, queue: Arc::new(Mutex::new(Queue::new(device, options))) }
    }

    /// What the device is called.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Backend for Gpu {
    fn compile(&self, function: &Function) -> Result<Box<dyn Executor>> {
        Ok(Box::new(GpuExecutor::new(self.clone(), function)?))
    }
}
