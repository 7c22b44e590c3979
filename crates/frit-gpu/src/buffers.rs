//! A device's buffers, by their ids.

use std::collections::HashMap;
use std::fmt::Display;

use frit_base::{Error, Result, ensure, error};

use crate::device::{BufferId, Region};

/// The driver's handle for each buffer, and its words.
pub struct Buffers<T> {
    all: HashMap<BufferId, (T, u64)>,
    next: u32,
}

impl<T> Buffers<T> {
    pub fn new() -> Self {
        Self { all: HashMap::new(), next: 0 }
    }

    pub fn insert(&mut self, handle: T, words: u64) -> Result<BufferId> {
        let id = BufferId(self.next);
        self.next = self.next.checked_add(1).ok_or_else(|| error!(Limit, "the device has made 2^32 buffers"))?;
        self.all.insert(id, (handle, words));
        Ok(id)
    }

    pub fn remove(&mut self, id: BufferId) -> Option<T> {
        self.all.remove(&id).map(|(handle, _)| handle)
    }

    /// The buffer of a region that lies within it, and has room for so many bytes.
    pub fn get(&self, region: Region, bytes: u64) -> Result<&T> {
        let Region { buffer, start, len } = region;
        let (handle, words) = self.all.get(&buffer).ok_or_else(|| error!(Input, "buffer {} was freed", buffer.0))?;
        ensure!(start.saturating_add(len) <= *words, Input, "{len} words from {start} leave a buffer of {words}");
        ensure!(bytes.div_ceil(4) <= len, Input, "{bytes} bytes do not fit in {len} words");
        Ok(handle)
    }

    /// The error for a buffer of `words` that the device called `name` could not make.
    pub fn refusal(&self, name: &str, words: u64, why: impl Display) -> Error {
        let held = self.all.values().map(|(_, words)| words).sum();
        let [needed, held] = [words, held].map(|words: u64| words as f64 / f64::from(1 << 18));
        error!(
            OutOfMemory,
            "{name} is out of memory: {needed:.1} MiB was needed beside the {held:.1} MiB held, and {why}"
        )
    }
}
