//! Work on its way to a device.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use frit_base::{Context, Error, Result, ensure};
use frit_kernel::{Kernel, STATUS, Target};

use crate::slot::Room;
use crate::staging::Staging;
use crate::weights::Weights;
use crate::{Batch, BufferId, Device, GpuOptions, KernelId, Launch, Region, kernels};

/// A kernel that a queue knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelRef(usize);

/// A device, and the launches that it has not been given yet. They wait until something depends on them.
pub struct Queue {
    device: Box<dyn Device>,
    target: Target,
    poison: bool,
    known: HashMap<Arc<Kernel>, KernelRef>,
    kernels: Vec<(Arc<Kernel>, Option<KernelId>)>,
    batch: Batch,
    staging: Staging,
    /// Buffers to free once the batch has gone.
    retired: Vec<BufferId>,
    /// Each room, and whether the current step has used it.
    scratch: [(Room, bool); 8],
    words: Vec<u32>,
    /// Names the current step in the status.
    tag: u32,
    /// Whether a launch may have failed since the status was read.
    is_unchecked: bool,
    failure: Option<(u32, Error)>,
    pub(crate) weights: Weights,
    pub(crate) threads: usize,
}

impl Queue {
    pub fn new(mut device: Box<dyn Device>, options: GpuOptions) -> Self {
        device.set_replay(options.replay);
        let mut target = *device.target();
        target.subgroup = if options.subgroups { target.subgroup } else { 1 };
        target.has_mma &= options.tensor_cores && options.subgroups;
        target.binding_words = target.binding_words.min(u64::from(u32::MAX) - device.alignment());
        Self {
            device,
            target,
            poison: options.poison,
            threads: options.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)),
            known: HashMap::new(),
            kernels: Vec::new(),
            batch: Batch::default(),
            staging: Staging::default(),
            retired: Vec::new(),
            scratch: Default::default(),
            words: Vec::new(),
            tag: u32::MAX,
            is_unchecked: false,
            failure: None,
            weights: Weights::default(),
        }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Equal kernels are one, and none is compiled before its first launch.
    pub fn kernel(&mut self, kernel: Kernel) -> KernelRef {
        *self.known.entry(Arc::new(kernel)).or_insert_with_key(|kernel| {
            self.kernels.push((kernel.clone(), None));
            KernelRef(self.kernels.len() - 1)
        })
    }

    /// Runs of rows that each fit a binding.
    pub fn by_rows(&self, rows: usize, words_a_row: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let step = (self.target.binding_words as usize / words_a_row.max(1)).max(1);
        (0..rows).step_by(step).map(move |first| first..rows.min(first.saturating_add(step)))
    }

    /// Records a launch. `regions` and `params` are in the kernel's order of declaration.
    pub fn launch(&mut self, kernel: KernelRef, blocks: usize, regions: &[Region], params: &[u32]) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        let (source, loaded) = &mut self.kernels[kernel.0];
        let Kernel { name, threads, buffers, .. } = &**source;
        debug_assert_eq!((regions.len(), params.len()), (buffers.len(), source.params), "the arguments of {name}");
        for (region, &is_written) in regions.iter().zip(buffers) {
            let (needed, most) = (4 * region.len, 4 * self.target.binding_words);
            ensure!(needed <= most, Limit, "{name} needs {needed} bytes at once, but this device reaches only {most}");
            let sharers = || regions.iter().filter(|other| other.buffer == region.buffer).count();
            debug_assert!(!is_written || sharers() == 1, "{name} writes a buffer that it is given twice");
        }
        let fits = (blocks as u64).saturating_mul(u64::from(*threads)) <= 1 << 32 && blocks <= i32::MAX as usize;
        ensure!(fits, Limit, "{name} needs {blocks} blocks, which is more than one launch can have");
        let kernel = match *loaded {
            Some(id) => id,
            None => *loaded.insert(self.device.load(source).at(|| format!("compiling the kernel {name}"))?),
        };
        if self.batch.status.len == 0 {
            let status = self.allocate(STATUS as u64)?;
            self.device.write(status, &[0; 4 * STATUS])?;
            self.batch.status = status;
        }
        // No driver binds nothing, and every buffer has a first word.
        let bound =
            regions.iter().map(|&region| if region.len == 0 { Region { start: 0, len: 1, ..region } } else { region });
        let (first, blocks, alignment) = (self.batch.regions.len(), blocks as u32, self.device.alignment());
        self.words.clear();
        self.words.extend([blocks, self.tag]);
        self.words.extend(bound.clone().map(|region| (region.start % alignment) as u32));
        self.words.extend(params);
        let words = self.staging.push(&mut *self.device, &self.words)?;
        self.batch.regions.extend(bound);
        self.batch.launches.push(Launch { kernel, blocks, words, regions: first..first + regions.len() });
        Ok(())
    }

    /// Small data from the host, for the launches of this step. Equal tables are one.
    pub fn table(&mut self, words: &[u32]) -> Result<Region> {
        self.staging.table(&mut *self.device, words)
    }

    /// As a table of its own, which lasts as long as the [epoch](Self::epoch).
    pub fn stage(&mut self, words: &[u32]) -> Result<Region> {
        self.staging.push(&mut *self.device, words)
    }

    pub fn epoch(&self) -> u64 {
        self.staging.epoch
    }

    /// One of eight buffers that all steps share. Asking for more words loses what it holds.
    pub fn scratch(&mut self, index: usize, words: u64) -> Result<Region> {
        let (mut room, is_used) = std::mem::take(&mut self.scratch[index]);
        let region = room.hold(self, words);
        self.scratch[index] = (room, true);
        if is_used { region } else { self.spoil(region?) }
    }

    /// A buffer of its own, which holds anything at first.
    pub fn allocate(&mut self, words: u64) -> Result<Region> {
        let buffer = self.device.allocate(words.max(1).next_multiple_of(4))?;
        self.spoil(Region { buffer, start: 0, len: words })
    }

    /// Frees the whole buffer, after the launches so far.
    pub fn free(&mut self, region: Region) {
        if self.is_awaited(region) { self.retired.push(region.buffer) } else { self.device.free(region.buffer) }
    }

    /// Copies between different buffers, after the launches so far.
    pub fn copy(&mut self, from: Region, to: Region) -> Result<()> {
        debug_assert!(from.len == to.len && (from.len == 0 || from.buffer != to.buffer), "copying {from:?} to {to:?}");
        if from.len == 0 {
            return Ok(());
        }
        if self.is_awaited(from) || self.is_awaited(to) {
            self.flush()?;
        }
        self.staging.send(&mut *self.device)?;
        self.device.copy(from, to)
    }

    /// Fills the start of a region with whole words, after the launches so far.
    pub fn write(&mut self, to: Region, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        if self.is_awaited(to) {
            self.flush()?;
        }
        self.device.write(to.part(0, bytes.len() as u64 / 4), bytes)
    }

    /// Waits for whole words from the start of a region. They mean nothing after a launch has failed, which is an error.
    pub fn read(&mut self, from: Region, bytes: &mut [u8]) -> Result<()> {
        self.wait()?;
        if bytes.is_empty() { Ok(()) } else { self.device.read(from.part(0, bytes.len() as u64 / 4), bytes) }
    }

    /// Poisons a region, if that is asked for.
    pub fn spoil(&mut self, region: Region) -> Result<Region> {
        if self.poison {
            self.write(region, &vec![0xff; 4 * region.len as usize])?;
        }
        Ok(region)
    }

    /// Starts a step, whose failures carry `tag`.
    pub fn begin(&mut self, tag: u32) {
        self.tag = tag;
        self.scratch.iter_mut().for_each(|(_, is_used)| *is_used = false);
        if self.batch.launches.is_empty() {
            self.staging.clear();
        }
    }

    /// Submits the launches so far.
    pub fn flush(&mut self) -> Result<()> {
        let mut outcome = self.staging.send(&mut *self.device);
        if !self.batch.launches.is_empty() {
            outcome = outcome.and_then(|()| self.device.submit(&self.batch));
            self.is_unchecked = true;
        }
        self.batch.launches.clear();
        self.batch.regions.clear();
        self.retired.drain(..).for_each(|buffer| self.device.free(buffer));
        outcome
    }

    /// Waits for the launches so far, and fails if one of them has.
    pub fn wait(&mut self) -> Result<()> {
        self.flush()?;
        let mut status = [0u32; STATUS];
        if std::mem::take(&mut self.is_unchecked) {
            self.device.read(self.batch.status, bytemuck::cast_slice_mut(&mut status))?;
        }
        let [tag, reason, value] = status;
        if tag == 0 {
            return Ok(());
        }
        self.device.write(self.batch.status, &[0; 4 * STATUS])?;
        Err(self.failure.get_or_insert((tag, kernels::failure(reason, value))).1.clone())
    }

    /// The tag and the error of the first launch that has failed since the last call.
    pub fn take_failure(&mut self) -> Option<(u32, Error)> {
        self.failure.take()
    }

    /// Frees the weights that no executor holds, and the scratch memory.
    pub fn sweep(&mut self) {
        self.weights.unused().into_iter().for_each(|region| self.free(region));
        std::mem::take(&mut self.scratch).into_iter().for_each(|(mut room, _)| room.release(self));
    }

    fn is_awaited(&self, region: Region) -> bool {
        self.batch.regions.iter().any(|other| other.buffer == region.buffer)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.sweep();
        self.staging.release(&mut *self.device);
        self.retired.extend((self.batch.status.len > 0).then_some(self.batch.status.buffer));
        self.retired.drain(..).for_each(|buffer| self.device.free(buffer));
    }
}
