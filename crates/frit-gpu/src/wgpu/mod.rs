//! Vulkan, Metal and DirectX 12, through wgpu.

mod driver;
mod faults;
mod pipelines;

use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use frit_base::{Result, ensure, error};
use frit_kernel::{Dialect, Target};
use wgpu::{Backend, Backends, DeviceType, Features, Instance, InstanceDescriptor, InstanceFlags};

use crate::device::{Adapter, Device};

/// The devices that wgpu finds, the best first.
pub fn list() -> Result<Vec<Adapter>> {
    let describe = |adapter: &wgpu::Adapter| {
        let info = adapter.get_info();
        let detail =
            format!("{:?}, {} {}", info.backend, info.driver, info.driver_info).trim_end_matches([',', ' ']).into();
        Adapter { name: info.name, detail, is_software: info.device_type == DeviceType::Cpu }
    };
    Ok(adapters()?.iter().map(describe).collect())
}

/// Opens one of the [`list`], or else its first.
pub fn open(index: Option<usize>) -> Result<Box<dyn Device>> {
    let (adapters, index) = (adapters()?, index.unwrap_or(0));
    let missing = || error!(NotFound, "there is no device wgpu:{index}; the last is wgpu:{}", adapters.len() - 1);
    Ok(Box::new(driver::Driver::new(adapters.get(index).ok_or_else(missing)?)?))
}

fn adapters() -> Result<Vec<wgpu::Adapter>> {
    static INSTANCE: LazyLock<Instance> = LazyLock::new(|| {
        // A debug build would otherwise load the validation layers, and not optimize its shaders.
        let plain =
            InstanceDescriptor { flags: InstanceFlags::empty(), ..InstanceDescriptor::new_without_display_handle() };
        Instance::new(plain.with_env())
    });
    ensure!(!Instance::enabled_backend_features().is_empty(), Unsupported, "wgpu has no back end for this system");
    let mut adapters = at_once(INSTANCE.enumerate_adapters(Backends::PRIMARY))?;
    ensure!(
        !adapters.is_empty(),
        NotFound,
        "no Vulkan, Metal or DirectX 12 device was found; install the GPU's driver"
    );
    adapters
        .retain(|adapter| matches!(target(adapter), Target { threads: 256.., shared_words: 4096.., buffers: 6.., .. }));
    ensure!(!adapters.is_empty(), Unsupported, "no device has blocks of 256 threads, 16 KiB and 8 storage buffers");
    adapters.sort_by_cached_key(|adapter| {
        let info = adapter.get_info();
        let kind = match info.device_type {
            DeviceType::DiscreteGpu => 0,
            DeviceType::IntegratedGpu => 1,
            DeviceType::VirtualGpu | DeviceType::Other => 2,
            DeviceType::Cpu => 3,
        };
        // DirectX has subgroups and 64-bit integers only where its newer compiler is installed.
        (kind, info.backend == Backend::Dx12)
    });
    Ok(adapters)
}

fn target(adapter: &wgpu::Adapter) -> Target {
    let (info, features, limits) = (adapter.get_info(), adapter.features(), adapter.limits());
    // Neither the words nor the status count, and a binding may begin before its region.
    let buffers = limits
        .max_storage_buffers_per_shader_stage
        .min(limits.max_buffers_and_acceleration_structures_per_shader_stage);
    let binding = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(u32::MAX.into());
    Target {
        dialect: Dialect::Wgsl,
        threads: limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x),
        shared_words: limits.max_compute_workgroup_storage_size / 4,
        subgroup: if features.contains(Features::SUBGROUP) { info.subgroup_min_size.clamp(1, 32) } else { 1 },
        has_mma: false,
        has_int64: features.contains(Features::SHADER_INT64),
        has_float64: features.contains(Features::SHADER_INT64 | Features::SHADER_F64),
        // wgpu does not report it, so this is what is usual for the kind.
        multiprocessors: match info.device_type {
            DeviceType::DiscreteGpu => 64,
            DeviceType::Cpu => 4,
            _ => 16,
        },
        buffers: buffers.saturating_sub(2) as usize,
        binding_words: binding.saturating_sub(limits.min_storage_buffer_offset_alignment.into()) / 4,
    }
}

/// Outside a browser, wgpu's futures are ready when they are made.
fn at_once<T>(future: impl Future<Output = T>) -> Result<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Ok(value),
        Poll::Pending => Err(error!(Unsupported, "this back end of wgpu cannot be waited for")),
    }
}
