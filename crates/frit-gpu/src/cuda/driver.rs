//! One open card. All work goes to one stream, which keeps it in order.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::CUdeviceptr;
use frit_base::{Context, ErrorKind, Result, ensure};
use frit_kernel::{Kernel, Target};

use super::api::{call, get};
use super::stream::{Function, Graph, Memory, Stream};
use super::{Card, Compiler};
use crate::buffers::Buffers;
use crate::device::{Batch, BufferId, Device, KernelId, Region};
use crate::replay::Replays;

pub struct Driver {
    card: Card,
    compiler: Compiler,
    /// A graph costs more to make than its launches do, so a batch gets one only when it comes again.
    replays: Replays<Option<Graph>>,
    kernels: Vec<Loaded>,
    buffers: Buffers<Memory>,
    /// It is dropped last.
    stream: Stream,
}

struct Loaded {
    function: Function,
    threads: u32,
    buffers: usize,
}

// SAFETY: the driver's handles work on any thread that has entered their context, as each method does first.
unsafe impl Send for Driver {}

impl Driver {
    pub(super) fn new(card: Card, compiler: Compiler) -> Result<Self> {
        let stream = Stream::new(card.handle).at(|| format!("opening {}", card.name))?;
        Ok(Self { card, compiler, replays: Replays::new(), kernels: Vec::new(), buffers: Buffers::new(), stream })
    }

    /// Where a region begins, if it has room for so many bytes.
    fn address(&self, region: Region, bytes: u64) -> Result<CUdeviceptr> {
        Ok(self.buffers.get(region, bytes)?.0 + region.start * 4)
    }

    fn launch(&self, batch: &Batch) -> Result<()> {
        let (mut addresses, mut arguments) = (Vec::new(), Vec::<*mut c_void>::new());
        for launch in &batch.launches {
            let (kernel, regions) = (&self.kernels[launch.kernel.0 as usize], &batch.regions[launch.regions.clone()]);
            ensure!(regions.len() == kernel.buffers, Input, "{} regions for {} buffers", regions.len(), kernel.buffers);
            addresses.clear();
            for &region in [&launch.words, &batch.status].into_iter().chain(regions) {
                addresses.push(self.address(region, 0)?);
            }
            arguments.clear();
            arguments.extend(addresses.iter_mut().map(|address| std::ptr::from_mut(address).cast()));
            let (function, stream, arguments) = (kernel.function.handle, self.stream.handle, arguments.as_mut_ptr());
            // SAFETY: the kernel takes so many pointers, which the driver copies before it returns.
            unsafe {
                call!(cuLaunchKernel(
                    function,
                    launch.blocks,
                    1,
                    1,
                    kernel.threads,
                    1,
                    1,
                    0,
                    stream,
                    arguments,
                    null_mut()
                ))
            }?;
        }
        Ok(())
    }
}

impl Device for Driver {
    fn name(&self) -> &str {
        &self.card.name
    }

    fn target(&self) -> &Target {
        &self.card.target
    }

    fn alignment(&self) -> u64 {
        // The widest load takes four words.
        4
    }

    fn set_replay(&mut self, on: bool) {
        let _ = self.stream.enter();
        self.replays.switch(on);
    }

    fn allocate(&mut self, words: u64) -> Result<BufferId> {
        self.stream.enter()?;
        let bytes = usize::try_from(words.max(1).saturating_mul(4)).unwrap_or(usize::MAX);
        let refusal = || {
            let why = format!("the card has {} MiB in all", self.card.bytes >> 20);
            self.buffers.refusal(&self.card.name, words, why)
        };
        if bytes > self.card.bytes {
            return Err(refusal());
        }
        // SAFETY: the context is entered.
        match unsafe { get!(cuMemAlloc_v2(bytes)) } {
            Err(cause) if cause.kind() == ErrorKind::OutOfMemory => Err(refusal()),
            address => self.buffers.insert(Memory(address?), words),
        }
    }

    fn free(&mut self, buffer: BufferId) {
        // A failure of the work in flight stays with the context, so the next call reports it.
        let _ = self.stream.wait();
        self.replays.forget(buffer);
        self.buffers.remove(buffer);
    }

    fn write(&mut self, to: Region, bytes: &[u8]) -> Result<()> {
        self.stream.enter()?;
        let to = self.address(to, bytes.len() as u64)?;
        // SAFETY: the region has room. The driver has staged pageable memory by the time it returns.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, bytes.as_ptr().cast(), bytes.len(), self.stream.handle)) }
    }

    fn copy(&mut self, from: Region, to: Region) -> Result<()> {
        if from.len == 0 {
            return Ok(());
        }
        self.stream.enter()?;
        let (source, target) = (self.address(from, 0)?, self.address(to, from.len * 4)?);
        // SAFETY: both regions have room.
        unsafe { call!(cuMemcpyDtoDAsync_v2(target, source, from.len as usize * 4, self.stream.handle)) }
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        self.stream.enter()?;
        let Some(kept) = self.replays.find(batch).map(Option::take) else {
            return self.launch(batch).map(|()| self.replays.keep(batch, None));
        };
        let graph = kept.map_or_else(|| self.stream.capture(|| self.launch(batch)), Ok)?;
        // SAFETY: a graph is forgotten before any of its buffers is freed.
        unsafe { call!(cuGraphLaunch(graph.0, self.stream.handle)) }?;
        if let Some(kept) = self.replays.find(batch) {
            *kept = Some(graph);
        }
        Ok(())
    }

    fn read(&mut self, from: Region, bytes: &mut [u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.stream.enter()?;
            let from = self.address(from, bytes.len() as u64)?;
            // SAFETY: the region has so many bytes, and the copy is waited for while they are borrowed.
            unsafe { call!(cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), from, bytes.len(), self.stream.handle)) }?;
        }
        self.stream.wait()
    }

    fn load(&mut self, kernel: &Kernel) -> Result<KernelId> {
        self.stream.enter()?;
        let function = Function::load(&self.compiler.cubin(&kernel.cuda())?, &format!("frit_{}", kernel.name))?;
        self.kernels.push(Loaded { function, threads: kernel.threads, buffers: kernel.buffers.len() });
        Ok(KernelId(self.kernels.len() as u32 - 1))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = self.stream.wait();
    }
}
