//! All that a driver does.

use std::ops::Range;

use frit_base::Result;
use frit_kernel::{Kernel, Target};

/// An allocation on a device. No id is used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BufferId(pub u32);

/// A kernel that a device has compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelId(pub u32);

/// A run of words in a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Region {
    /// The buffer.
    pub buffer: BufferId,
    /// The first word.
    pub start: u64,
    /// The number of words.
    pub len: u64,
}

impl Region {
    /// The `len` words from this region's word `start`.
    pub fn part(self, start: u64, len: u64) -> Self {
        debug_assert!(start + len <= self.len, "{len} words from {start} are not within {self:?}");
        Self { start: self.start + start, len, ..self }
    }

    /// All but the first `words`.
    pub fn skip(self, words: u64) -> Self {
        self.part(words, self.len.saturating_sub(words))
    }
}

/// One call of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    /// What runs.
    pub kernel: KernelId,
    /// How many blocks do, which is not zero.
    pub blocks: u32,
    /// Its [words](frit_kernel::HEADER), which start on a multiple of the [alignment](Device::alignment).
    pub words: Region,
    /// Its buffers among [`Batch::regions`].
    pub regions: Range<usize>,
}

/// Launches that run in order.
///
/// Numbers that change from token to token are only in their words, so two decode steps have equal batches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Batch {
    /// The launches.
    pub launches: Vec<Launch>,
    /// None is empty. Each is bound from its start rounded down to the alignment, and the words hold the remainder.
    pub regions: Vec<Region>,
    /// Where a launch [fails](frit_kernel::fail).
    pub status: Region,
}

/// A device that could be opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Adapter {
    /// What its maker calls it.
    pub name: String,
    /// Its driver, memory and the like.
    pub detail: String,
    /// Whether it is only the processor in disguise.
    pub is_software: bool,
}

/// An open GPU. Writes, copies, submits and reads take effect in the order of the calls.
pub trait Device: Send {
    /// What it is called in messages.
    fn name(&self) -> &str;

    /// What its kernels may do. A binding has room for `binding_words` after any remainder of the alignment.
    fn target(&self) -> &Target;

    /// A binding starts on a multiple of so many words.
    fn alignment(&self) -> u64;

    /// A new buffer, or an `OutOfMemory` error that says how much was needed and how much is held.
    fn allocate(&mut self, words: u64) -> Result<BufferId>;

    /// Frees a buffer, once the work that was submitted is done with it.
    fn free(&mut self, buffer: BufferId);

    /// Fills a region, which is not empty.
    fn write(&mut self, to: Region, bytes: &[u8]) -> Result<()>;

    /// Copies between equally long regions of different buffers.
    fn copy(&mut self, from: Region, to: Region) -> Result<()>;

    /// Starts a batch whose words have been written.
    fn submit(&mut self, batch: &Batch) -> Result<()>;

    /// Waits for a region, which is not empty.
    fn read(&mut self, from: Region, bytes: &mut [u8]) -> Result<()>;

    /// Compiles a kernel. It is called once for each, at its first launch.
    fn load(&mut self, kernel: &Kernel) -> Result<KernelId>;

    /// Whether a batch that comes again may be replayed from a recording.
    fn set_replay(&mut self, _on: bool) {}
}
