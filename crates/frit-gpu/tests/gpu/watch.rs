//! A device that checks and counts what another is asked to do, and one that does nothing.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use frit_base::{Result, ensure};
use frit_gpu::{Batch, BufferId, Device, Dialect, Gpu, GpuOptions, Kernel, KernelId, Region, Target};

/// What every device has at least, but with 64-bit types.
pub const SMALLEST: Target = Target {
    dialect: Dialect::Wgsl,
    threads: 256,
    shared_words: 4096,
    subgroup: 1,
    has_mma: false,
    has_int64: true,
    has_float64: true,
    multiprocessors: 1,
    buffers: 6,
    binding_words: 32 << 20,
};

/// Computes nothing, and reads as zeros. It has room for so many more buffers.
pub struct Blank(pub u32);

impl Device for Blank {
    fn name(&self) -> &str {
        "blank"
    }

    fn target(&self) -> &Target {
        &SMALLEST
    }

    fn alignment(&self) -> u64 {
        64
    }

    fn allocate(&mut self, _: u64) -> Result<BufferId> {
        ensure!(self.0 > 0, OutOfMemory, "the device is full");
        self.0 -= 1;
        Ok(BufferId(self.0))
    }

    fn free(&mut self, _: BufferId) {}

    fn write(&mut self, _: Region, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn copy(&mut self, _: Region, _: Region) -> Result<()> {
        Ok(())
    }

    fn submit(&mut self, _: &Batch) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, _: Region, bytes: &mut [u8]) -> Result<()> {
        bytes.fill(0);
        Ok(())
    }

    fn load(&mut self, _: &Kernel) -> Result<KernelId> {
        Ok(KernelId(0))
    }
}

pub fn blank() -> Box<dyn Device> {
    Box::new(Blank(u32::MAX))
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub allocations: usize,
    pub writes: usize,
    pub copies: usize,
    pub submits: usize,
    /// Not those of the status.
    pub words_read: u64,
    /// The words of the longest region in a launch.
    pub widest: u64,
    /// A hash of the last one.
    pub batch: u64,
}

#[derive(Default)]
struct Log {
    counts: Counts,
    /// The words of each live buffer.
    buffers: HashMap<BufferId, u64>,
    status: Region,
    kernels: HashSet<Kernel>,
}

impl Log {
    #[track_caller]
    fn check(&self, region: Region) {
        let fits = self.buffers.get(&region.buffer).is_some_and(|&words| region.start + region.len <= words);
        assert!(fits && region.len > 0, "{region:?} is empty, or not within a live buffer");
    }
}

#[derive(Clone, Default)]
pub struct Watch(Arc<Mutex<Log>>);

impl Watch {
    /// A backend on `device`, whose abilities `limit` may change.
    pub fn over(device: Box<dyn Device>, options: GpuOptions, limit: impl FnOnce(&mut Target)) -> (Gpu, Self) {
        let (watch, mut target) = (Self::default(), *device.target());
        limit(&mut target);
        (Gpu::new(Box::new(Watched { device, target, watch: watch.clone() }), options), watch)
    }

    /// The counts since the last call.
    pub fn take(&self) -> Counts {
        std::mem::take(&mut self.log().counts)
    }

    /// The words in live buffers.
    pub fn held(&self) -> u64 {
        self.log().buffers.values().sum()
    }

    /// Those that have been loaded.
    #[cfg(feature = "cuda")]
    pub fn kernels(&self) -> Vec<Kernel> {
        self.log().kernels.iter().cloned().collect()
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Watched {
    device: Box<dyn Device>,
    target: Target,
    watch: Watch,
}

impl Device for Watched {
    fn name(&self) -> &str {
        self.device.name()
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn alignment(&self) -> u64 {
        self.device.alignment()
    }

    fn allocate(&mut self, words: u64) -> Result<BufferId> {
        let (buffer, mut log) = (self.device.allocate(words)?, self.watch.log());
        log.buffers.insert(buffer, words);
        log.counts.allocations += 1;
        Ok(buffer)
    }

    fn free(&mut self, buffer: BufferId) {
        assert!(self.watch.log().buffers.remove(&buffer).is_some(), "{buffer:?} is freed twice");
        self.device.free(buffer);
    }

    fn write(&mut self, to: Region, bytes: &[u8]) -> Result<()> {
        let mut log = self.watch.log();
        log.check(to);
        assert_eq!(4 * to.len, bytes.len() as u64);
        log.counts.writes += 1;
        self.device.write(to, bytes)
    }

    fn copy(&mut self, from: Region, to: Region) -> Result<()> {
        let mut log = self.watch.log();
        [from, to].into_iter().for_each(|region| log.check(region));
        assert!(from.len == to.len && from.buffer != to.buffer, "copying {from:?} to {to:?}");
        log.counts.copies += 1;
        self.device.copy(from, to)
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        let (mut log, mut hasher) = (self.watch.log(), DefaultHasher::new());
        for launch in &batch.launches {
            log.check(launch.words);
            assert!(launch.blocks > 0 && launch.words.start.is_multiple_of(self.alignment()), "{launch:?}");
        }
        for &region in &batch.regions {
            log.check(region);
            assert!(region.len <= self.target.binding_words, "{region:?} is longer than a binding");
            log.counts.widest = log.counts.widest.max(region.len);
        }
        batch.hash(&mut hasher);
        (log.counts.batch, log.status) = (hasher.finish(), batch.status);
        log.counts.submits += 1;
        self.device.submit(batch)
    }

    fn read(&mut self, from: Region, bytes: &mut [u8]) -> Result<()> {
        let mut log = self.watch.log();
        log.check(from);
        assert_eq!(4 * from.len, bytes.len() as u64);
        log.counts.words_read += if from == log.status { 0 } else { from.len };
        self.device.read(from, bytes)
    }

    fn load(&mut self, kernel: &Kernel) -> Result<KernelId> {
        let Target { threads, shared_words, buffers, .. } = self.target;
        let fits =
            kernel.threads <= threads && kernel.shared_words() <= shared_words && kernel.buffers.len() <= buffers;
        assert!(fits, "{} needs more than the device has", kernel.name);
        self.watch.log().kernels.insert(kernel.clone());
        self.device.load(kernel)
    }

    fn set_replay(&mut self, on: bool) {
        self.device.set_replay(on);
    }
}
