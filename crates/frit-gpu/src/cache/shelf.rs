//! The memory of states, which sequences share until one of them writes.

use frit_base::{Result, ensure};

use crate::{Queue, Region};

/// A shelf grows by half, and by no less than the smaller of these.
const STEP_ENTRIES: usize = 16;
const STEP_BYTES: usize = 64 << 20;

/// The entries of one state, end to end in a buffer.
struct Pool {
    state: usize,
    /// The words of an entry.
    words: u64,
    buffer: Option<Region>,
}

/// Numbered entries, each of which has a place in the pool of every state of one kind. So one table of numbers serves
/// all the layers of a model.
#[derive(Default)]
pub(super) struct Shelf {
    pools: Vec<Pool>,
    /// How many sequences hold each entry that the pools have room for.
    holders: Vec<u32>,
    free: Vec<u32>,
    /// What a copy within a pool goes through.
    staging: Option<Region>,
}

impl Shelf {
    pub fn add_pool(&mut self, state: usize, words: u64) {
        self.pools.push(Pool { state, words, buffer: None });
    }

    /// The bytes of one entry, in all pools.
    pub fn entry_size(&self) -> usize {
        self.pools.iter().map(|pool| 4 * pool.words as usize).sum()
    }

    pub fn used(&self) -> usize {
        (self.holders.len() - self.free.len()) * self.entry_size()
    }

    /// The whole pool of a state. It moves when an entry is [taken](Self::take) and there is no room.
    pub fn pool(&mut self, queue: &mut Queue, state: usize) -> Result<Region> {
        if self.holders.is_empty() {
            self.reserve(queue, 1)?;
        }
        Ok(self.find(state).0)
    }

    pub fn entry(&self, state: usize, entry: u32) -> Region {
        let (buffer, words) = self.find(state);
        buffer.part(u64::from(entry) * words, words)
    }

    fn find(&self, state: usize) -> (Region, u64) {
        let pool = self.pools.iter().find(|pool| pool.state == state);
        pool.and_then(|pool| Some((pool.buffer?, pool.words))).expect("the state has a pool with entries")
    }

    /// Makes room for `count` more entries to be taken.
    pub fn reserve(&mut self, queue: &mut Queue, count: usize) -> Result<()> {
        if count <= self.free.len() {
            return Ok(());
        }
        let widest = self.pools.iter().map(|pool| pool.words).max().unwrap_or(1);
        let (held, reach) = (self.holders.len(), (queue.target().binding_words / widest) as usize);
        let needed = held + count - self.free.len();
        let [bytes, most] = [needed as u64 * widest, queue.target().binding_words].map(|words| 4 * words);
        ensure!(
            needed <= reach,
            Limit,
            "one state of the cache needs {bytes} bytes, but this device reaches only {most}"
        );
        // Long steps keep moves rare. Where that much is not to be had, what is needed may be.
        let step = (held / 2).max(STEP_ENTRIES.min(STEP_BYTES / self.entry_size().max(1)));
        self.grow(queue, (held + step).clamp(needed, reach)).or_else(|_| self.grow(queue, needed))
    }

    /// Moves one pool at a time, so that only one is ever held twice.
    fn grow(&mut self, queue: &mut Queue, entries: usize) -> Result<()> {
        for Pool { words, buffer, .. } in &mut self.pools {
            let len = entries as u64 * *words;
            if buffer.is_some_and(|old| old.len >= len) {
                continue;
            }
            let new = queue.allocate(len)?;
            if let Some(old) = buffer.replace(new) {
                queue.copy(old, new.part(0, old.len))?;
                queue.free(old);
            }
        }
        self.free.extend((self.holders.len() as u32..entries as u32).rev());
        self.holders.resize(entries, 0);
        Ok(())
    }

    /// An entry that nobody shares, and that holds whatever was there.
    pub fn take(&mut self, queue: &mut Queue) -> Result<u32> {
        self.reserve(queue, 1)?;
        let entry = self.free.pop().expect("room was made");
        self.share(entry);
        Ok(entry)
    }

    pub fn share(&mut self, entry: u32) {
        self.holders[entry as usize] += 1;
    }

    /// Lets go of one holder's share.
    pub fn release(&mut self, entry: u32) {
        self.holders[entry as usize] -= 1;
        if self.holders[entry as usize] == 0 {
            self.free.push(entry);
        }
    }

    /// Replaces an entry that is shared by a copy.
    pub fn own(&mut self, queue: &mut Queue, entry: &mut u32) -> Result<()> {
        if self.holders[*entry as usize] == 1 {
            return Ok(());
        }
        let staging = match self.staging {
            Some(staging) => staging,
            None => *self.staging.insert(queue.allocate(self.pools.iter().map(|pool| pool.words).max().unwrap_or(1))?),
        };
        let copy = self.take(queue)?;
        let shared = std::mem::replace(entry, copy);
        self.release(shared);
        self.pools.iter().try_for_each(|&Pool { state, words, .. }| {
            queue.copy(self.entry(state, shared), staging.part(0, words))?;
            queue.copy(staging.part(0, words), self.entry(state, copy))
        })
    }

    /// Gives all memory back to the device.
    pub fn clear(&mut self, queue: &mut Queue) {
        let buffers = self.pools.iter_mut().map(|pool| &mut pool.buffer).chain([&mut self.staging]);
        buffers.filter_map(Option::take).for_each(|buffer| queue.free(buffer));
        (self.holders, self.free) = Default::default();
    }
}
