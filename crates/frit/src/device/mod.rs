//! Where a graph runs.

mod debug;
mod list;
mod placer;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use frit_base::{Context, Error, Result, bail, choose, ensure, error};
use frit_gpu::{Adapter, Gpu, GpuOptions};
use frit_ir::Backend;

pub use self::debug::{Diagnosis, Remedy, debug};
pub use self::list::{DeviceInfo, devices};
pub use self::placer::Placement;
pub(crate) use self::placer::Placer;

/// Where a graph runs. It parses from and displays as `cpu`, `wgpu`, `cuda`, `auto`, or with a number, as `cuda:1`.
///
/// The GPU paths are untested on hardware: they have run only on software Vulkan and on a model of CUDA.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The processor, with the best instructions that it has.
    #[default]
    Cpu,
    /// A GPU by way of Vulkan, Metal or DirectX 12: the one of this number among the [`devices`], or the best.
    Wgpu(Option<usize>),
    /// An NVIDIA GPU, likewise.
    Cuda(Option<usize>),
    /// A GPU if it gives this model the CPU's numbers 1.5 times as fast, and otherwise the CPU. The outcome is
    /// remembered in the user's cache folder.
    Auto,
}

impl Device {
    /// The devices of this one's kind, or why there is none.
    fn adapters(self) -> Result<Vec<Adapter>> {
        match self {
            #[cfg(feature = "wgpu")]
            Self::Wgpu(_) => frit_gpu::wgpu::list(),
            #[cfg(feature = "cuda")]
            Self::Cuda(_) => frit_gpu::cuda::list(),
            _ => self.not_built(),
        }
    }

    fn gpu(self, options: GpuOptions) -> Result<Arc<dyn Backend>> {
        let driver = match self {
            #[cfg(feature = "wgpu")]
            Self::Wgpu(index) => frit_gpu::wgpu::open(index),
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => frit_gpu::cuda::open(index),
            _ => self.not_built(),
        };
        Ok(Arc::new(Gpu::new(driver.at(|| format!("the device {self} is unavailable"))?, options)))
    }

    fn not_built<T>(self) -> Result<T> {
        bail!(Unsupported, "frit was built without the feature '{}'", self.parts().0)
    }

    fn parts(self) -> (&'static str, Option<usize>) {
        match self {
            Self::Cpu => ("cpu", None),
            Self::Wgpu(index) => ("wgpu", index),
            Self::Cuda(index) => ("cuda", index),
            Self::Auto => ("auto", None),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let (kind, number) = name.split_once(':').map_or((name, None), |(kind, number)| (kind, Some(number)));
        let index = number.map(str::parse).transpose();
        let index =
            index.map_err(|_| error!(Input, "a device's number is written as in cuda:1, not as in '{name}'"))?;
        let devices = [Self::Cpu, Self::Wgpu(index), Self::Cuda(index), Self::Auto];
        let device = choose("device", kind, &devices.map(|device| (device.parts().0, device)))?;
        ensure!(device.parts().1 == index, Input, "the device {device} takes no number");
        Ok(device)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (kind, Some(index)) => f.pad(&format!("{kind}:{index}")),
            (kind, None) => f.pad(kind),
        }
    }
}

fn gpu_options(threads: Option<usize>, host_fallback: Option<bool>) -> GpuOptions {
    GpuOptions { threads, host_fallback: host_fallback.unwrap_or(true), ..GpuOptions::default() }
}
