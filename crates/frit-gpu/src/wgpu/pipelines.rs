//! Compiling kernels, with the driver's cache of them kept on disk.
#![allow(unsafe_code)]

use frit_kernel::Kernel;
use wgpu::{
    BindGroupLayout, BindGroupLayoutDescriptor, BindGroupLayoutEntry, BindingType, BufferBindingType, ComputePipeline,
    ComputePipelineDescriptor, Features, PipelineCache, PipelineCacheDescriptor, PipelineCompilationOptions,
    PipelineLayoutDescriptor, ShaderModuleDescriptor, ShaderRuntimeChecks, ShaderSource, ShaderStages,
};

use crate::disk::Entry;

/// A driver only adds to its cache, so one that has grown past this is begun again.
const CACHE_BYTES: usize = 64 << 20;

/// A kernel that is ready to launch.
pub struct Pipeline {
    pub compute: ComputePipeline,
    pub layout: BindGroupLayout,
}

/// The cache of a Vulkan driver. The others keep their own.
pub struct Cache {
    handle: PipelineCache,
    entry: Entry,
    saved_bytes: usize,
    is_saved: bool,
}

impl Cache {
    pub fn open(device: &wgpu::Device) -> Option<Self> {
        let key = wgpu::util::pipeline_cache_key(&device.adapter_info());
        let entry = Entry::new("wgpu", key.filter(|_| device.features().contains(Features::PIPELINE_CACHE))?);
        let data = entry.load().filter(|data| data.len() <= CACHE_BYTES);
        let descriptor = PipelineCacheDescriptor { label: None, data: data.as_deref(), fallback: true };
        // SAFETY: the checksum shows that these bytes came from `get_data`. wgpu drops those of another driver.
        let handle = unsafe { device.create_pipeline_cache(&descriptor) };
        Some(Self { handle, entry, saved_bytes: data.map_or(0, |data| data.len()), is_saved: true })
    }

    /// Writes it out, if the driver has added to it.
    pub fn save(&mut self) {
        if !std::mem::replace(&mut self.is_saved, true)
            && let Some(data) = self.handle.get_data().filter(|data| data.len() != self.saved_bytes)
        {
            self.entry.store(&data);
            self.saved_bytes = data.len();
        }
    }
}

pub fn compile(device: &wgpu::Device, kernel: &Kernel, mut cache: Option<&mut Cache>) -> Pipeline {
    let label = Some(kernel.name.as_str());
    let source = ShaderModuleDescriptor { label, source: ShaderSource::Wgsl(kernel.wgsl().into()) };
    let checks = ShaderRuntimeChecks { force_loop_bounding: false, ..ShaderRuntimeChecks::checked() };
    // SAFETY: every loop in a kernel ends. Counting its trips as well would keep the driver from unrolling it.
    let module = unsafe { device.create_shader_module_trusted(source, checks) };

    // A layout that wgpu derived would leave out the bindings that the kernel does not use.
    let entry = |(binding, &is_written): (u32, &bool)| {
        let ty = BufferBindingType::Storage { read_only: !is_written };
        let ty = BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
        BindGroupLayoutEntry { binding, visibility: ShaderStages::COMPUTE, ty, count: None }
    };
    let entries: Vec<_> = (0..).zip([false, true].iter().chain(&kernel.buffers)).map(entry).collect();
    let layout = device.create_bind_group_layout(&BindGroupLayoutDescriptor { label, entries: &entries });
    let groups = PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };

    cache.iter_mut().for_each(|cache| cache.is_saved = false);
    let compute = device.create_compute_pipeline(&ComputePipelineDescriptor {
        label,
        layout: Some(&device.create_pipeline_layout(&groups)),
        module: &module,
        entry_point: Some("main"),
        compilation_options: PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: cache.map(|cache| &cache.handle),
    });
    Pipeline { compute, layout }
}
