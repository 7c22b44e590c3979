//! One open device. Each copy and batch is submitted at once, which keeps them in order with the writes.

use std::sync::{Arc, mpsc};

use frit_base::{ErrorKind, Result, ensure, error};
use frit_kernel::{Kernel, Target};
use wgpu::{
    BindGroup, BindGroupDescriptor, BindGroupEntry, BindingResource, Buffer, BufferBinding, BufferDescriptor,
    BufferSize, BufferUsages, CommandEncoder, DeviceDescriptor, Features, Limits, MapMode, MemoryHints,
};

use super::faults::Faults;
use super::pipelines::{self, Cache, Pipeline};
use crate::buffers::Buffers;
use crate::device::{Batch, BufferId, Device, KernelId, Launch, Region};
use crate::replay::Replays;

/// The most bytes that wait in staging memory on their way to or from the device.
const STAGED: usize = 32 << 20;
const STORAGE: BufferUsages = BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

pub struct Driver {
    name: String,
    target: Target,
    limits: Limits,
    device: wgpu::Device,
    queue: wgpu::Queue,
    faults: Faults,
    buffers: Buffers<Buffer>,
    readback: Option<Buffer>,
    staged: usize,
    pipelines: Vec<Pipeline>,
    cache: Option<Cache>,
    replays: Replays<Arc<[BindGroup]>>,
}

fn buffer(device: &wgpu::Device, size: u64, usage: BufferUsages) -> Buffer {
    device.create_buffer(&BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

impl Driver {
    pub fn new(adapter: &wgpu::Adapter) -> Result<Self> {
        let (name, limits) = (adapter.get_info().name, adapter.limits());
        let wanted = Features::SUBGROUP | Features::SHADER_INT64 | Features::SHADER_F64 | Features::PIPELINE_CACHE;
        let request = adapter.request_device(&DeviceDescriptor {
            required_features: adapter.features() & wanted,
            required_limits: limits.clone(),
            memory_hints: MemoryHints::MemoryUsage,
            ..DeviceDescriptor::default()
        });
        let (device, queue) = super::at_once(request)?.map_err(|cause| error!(Io, "opening {name}: {cause}"))?;
        let driver = Self {
            name,
            target: super::target(adapter),
            limits,
            faults: Faults::watch(&device),
            buffers: Buffers::new(),
            readback: None,
            staged: 0,
            pipelines: Vec::new(),
            cache: Cache::open(&device),
            replays: Replays::new(),
            device,
            queue,
        };
        driver.faults.check().map(|()| driver)
    }

    fn encode(&self, record: impl FnOnce(&mut CommandEncoder)) -> Result<()> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        record(&mut encoder);
        self.queue.submit([encoder.finish()]);
        self.faults.check()
    }

    /// Waits for the device, after which it gives back its staging memory and the buffers that were freed.
    fn settle(&mut self) -> Result<()> {
        self.queue.submit([]);
        self.staged = 0;
        self.faults.wait(&self.device)
    }

    fn bind(&self, batch: &Batch, launch: &Launch) -> Result<BindGroup> {
        let layout = &self.pipelines[launch.kernel.0 as usize].layout;
        let entry = |(binding, &region): (u32, &Region)| {
            let (buffer, before) = (self.buffers.get(region, 0)?, region.start % self.alignment());
            let (offset, size) = ((region.start - before) * 4, BufferSize::new((before + region.len) * 4));
            Ok(BindGroupEntry { binding, resource: BindingResource::Buffer(BufferBinding { buffer, offset, size }) })
        };
        let regions = [&launch.words, &batch.status].into_iter().chain(&batch.regions[launch.regions.clone()]);
        let entries = (0..).zip(regions).map(entry).collect::<Result<Vec<_>>>()?;
        Ok(self.device.create_bind_group(&BindGroupDescriptor { label: None, layout, entries: &entries }))
    }

    fn dispatch(&self, batch: &Batch, groups: &[BindGroup]) -> Result<()> {
        // A system resets a GPU that spends seconds on one submission, as a small one would on a whole prompt.
        const LAUNCHES: usize = 64;
        batch.launches.chunks(LAUNCHES).zip(groups.chunks(LAUNCHES)).try_for_each(|(launches, groups)| {
            self.encode(|encoder| {
                let mut pass = encoder.begin_compute_pass(&Default::default());
                for (launch, group) in launches.iter().zip(groups) {
                    let rows = launch.blocks.div_ceil(self.limits.max_compute_workgroups_per_dimension).max(1);
                    pass.set_pipeline(&self.pipelines[launch.kernel.0 as usize].compute);
                    pass.set_bind_group(0, group, &[]);
                    pass.dispatch_workgroups(launch.blocks.div_ceil(rows), rows, 1);
                }
            })
        })
    }

    /// Reads at most [`STAGED`] bytes.
    fn read_part(&mut self, from: Region, bytes: &mut [u8]) -> Result<()> {
        let size = bytes.len().next_multiple_of(4) as u64;
        let readback = self.readback.take().filter(|kept| kept.size() >= size).unwrap_or_else(|| {
            buffer(&self.device, size.next_power_of_two(), BufferUsages::MAP_READ | BufferUsages::COPY_DST)
        });
        let source = self.buffers.get(from, size)?;
        self.encode(|encoder| encoder.copy_buffer_to_buffer(source, from.start * 4, &readback, 0, size))?;
        let (sender, mapped) = mpsc::channel();
        readback.map_async(MapMode::Read, ..size, move |outcome| drop(sender.send(outcome)));
        self.faults.wait(&self.device)?;
        ensure!(matches!(mapped.try_recv(), Ok(Ok(()))), Io, "{} did not give its results back", self.name);
        let view = readback.get_mapped_range(..size).map_err(|cause| error!(Io, "reading from the GPU: {cause}"))?;
        bytes.copy_from_slice(&view[..bytes.len()]);
        drop(view);
        readback.unmap();
        (self.readback, self.staged) = (Some(readback), 0);
        Ok(())
    }
}

impl Device for Driver {
    fn name(&self) -> &str {
        &self.name
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn alignment(&self) -> u64 {
        u64::from(self.limits.min_storage_buffer_offset_alignment.div_ceil(4))
    }

    fn set_replay(&mut self, on: bool) {
        self.replays.switch(on);
    }

    fn allocate(&mut self, words: u64) -> Result<BufferId> {
        let most = self.limits.max_buffer_size;
        if words > most / 4 {
            return Err(self.buffers.refusal(&self.name, words, format_args!("one buffer takes {} MiB", most >> 20)));
        }
        let make = |driver: &Self| {
            let made = buffer(&driver.device, words.max(1) * 4, STORAGE);
            driver.faults.check().map(|()| made)
        };
        match make(self).or_else(|_| self.settle().and_then(|()| make(self))) {
            Err(cause) if cause.kind() == ErrorKind::OutOfMemory => Err(self.buffers.refusal(&self.name, words, cause)),
            made => self.buffers.insert(made?, words),
        }
    }

    fn free(&mut self, buffer: BufferId) {
        self.replays.forget(buffer);
        self.buffers.remove(buffer);
    }

    fn write(&mut self, to: Region, bytes: &[u8]) -> Result<()> {
        for (offset, part) in (to.start * 4..).step_by(STAGED).zip(bytes.chunks(STAGED)) {
            if self.staged + part.len() > STAGED {
                self.settle()?;
            }
            let buffer = self.buffers.get(to, bytes.len() as u64)?;
            let (words, rest) = part.split_at(part.len() / 4 * 4);
            self.queue.write_buffer(buffer, offset, words);
            if !rest.is_empty() {
                self.queue.write_buffer(buffer, offset + words.len() as u64, &[rest, &[0; 3]].concat()[..4]);
            }
            self.staged += part.len();
        }
        self.faults.check()
    }

    fn copy(&mut self, from: Region, to: Region) -> Result<()> {
        if from.len == 0 {
            return Ok(());
        }
        let (source, target) = (self.buffers.get(from, 0)?, self.buffers.get(to, from.len * 4)?);
        self.encode(|encoder| encoder.copy_buffer_to_buffer(source, from.start * 4, target, to.start * 4, from.len * 4))
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        if let Some(groups) = self.replays.find(batch).cloned() {
            return self.dispatch(batch, &groups);
        }
        let groups = batch.launches.iter().map(|launch| self.bind(batch, launch)).collect::<Result<Arc<[_]>>>()?;
        self.dispatch(batch, &groups)?;
        self.replays.keep(batch, groups);
        Ok(())
    }

    fn read(&mut self, from: Region, bytes: &mut [u8]) -> Result<()> {
        self.cache.iter_mut().for_each(Cache::save);
        let mut parts = (0..).step_by(STAGED / 4).zip(bytes.chunks_mut(STAGED));
        parts.try_for_each(|(done, part)| self.read_part(from.skip(done), part))
    }

    fn load(&mut self, kernel: &Kernel) -> Result<KernelId> {
        let pipeline = pipelines::compile(&self.device, kernel, self.cache.as_mut());
        self.faults.check()?;
        self.pipelines.push(pipeline);
        Ok(KernelId(self.pipelines.len() as u32 - 1))
    }
}
