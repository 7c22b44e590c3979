//! The memory of states, which sequences share until one of them writes.

use std::ops::Range;

use frit_base::{Context, Result, ensure};

use crate::{Queue, Region};

/// A shelf grows by half, and by no less than the smaller of these.
const STEP_ENTRIES: usize = 16;
const STEP_BYTES: usize = 64 << 20;

/// The entries of one state.
struct Pool {
    state: usize,
    /// The words of an entry.
    words: u64,
}

/// Neighbouring entries, end to end in a buffer for each pool. No buffer is longer than a binding.
struct Bank {
    entries: Range<usize>,
    buffers: Vec<Region>,
}

/// Numbered entries, each of which has a place in the pool of every state of one kind. So one table of numbers serves
/// all the layers of a model.
#[derive(Default)]
pub(super) struct Shelf {
    pools: Vec<Pool>,
    banks: Vec<Bank>,
    /// How many sequences hold each entry that the banks have room for.
    holders: Vec<u32>,
    free: Vec<u32>,
    /// What a copy within a pool goes through.
    staging: Option<Region>,
}

impl Shelf {
    pub fn add_pool(&mut self, state: usize, words: u64) {
        self.pools.push(Pool { state, words });
    }

    /// The bytes of one entry, in all pools.
    pub fn entry_size(&self) -> usize {
        self.pools.iter().map(|pool| 4 * pool.words as usize).sum()
    }

    pub fn used(&self) -> usize {
        (self.holders.len() - self.free.len()) * self.entry_size()
    }

    /// The entries of each bank, and its buffer for a state. The last moves when the shelf grows.
    pub fn banks(&self, state: usize) -> impl Iterator<Item = (Range<usize>, Region)> {
        let pool = self.find(state);
        self.banks.iter().map(move |bank| (bank.entries.clone(), bank.buffers[pool]))
    }

    pub fn entry(&self, state: usize, entry: u32) -> Region {
        let (pool, entry) = (self.find(state), entry as usize);
        let bank = &self.banks[self.banks.partition_point(|bank| bank.entries.end <= entry)];
        let words = self.pools[pool].words;
        bank.buffers[pool].part((entry - bank.entries.start) as u64 * words, words)
    }

    fn find(&self, state: usize) -> usize {
        self.pools.iter().position(|pool| pool.state == state).expect("the state has a pool")
    }

    fn widest(&self) -> u64 {
        self.pools.iter().fold(1, |widest, pool| pool.words.max(widest))
    }

    /// The most entries in a bank.
    fn reach(&self, queue: &Queue) -> usize {
        (queue.target().binding_words / self.widest()) as usize
    }

    fn least_step(&self) -> usize {
        STEP_ENTRIES.min(STEP_BYTES / self.entry_size().max(1))
    }

    /// Makes room for `count` more entries to be taken. After an error the shelf is as it was.
    pub fn reserve(&mut self, queue: &mut Queue, count: usize) -> Result<()> {
        let missing = count.saturating_sub(self.free.len());
        if missing == 0 || self.pools.is_empty() {
            return Ok(());
        }
        let [bytes, most] = [self.widest(), queue.target().binding_words].map(|words| 4 * words);
        ensure!(bytes <= most, Limit, "an entry of the cache needs {bytes} bytes, but this device reaches only {most}");
        if self.enlarge(queue, missing).is_ok() {
            return Ok(());
        }
        // A new bank costs launches, but nothing is held twice on the way to it.
        let (kept, needed) = (self.banks.len(), self.holders.len() + missing);
        let mut spares =
            std::iter::successors(Some(self.spare(missing)), |spare| Some(spare / 4)).take_while(|&n| n > 0);
        if spares.any(|spare| self.rebuild(queue, kept, needed + spare).is_ok()) {
            return Ok(());
        }
        let bytes = missing * self.entry_size();
        self.rebuild(queue, kept, needed).at(|| format!("the cache needs {bytes} more bytes"))
    }

    /// Grows early, if that can be done, so that a step's worth of entries stays free after `count` are taken.
    pub fn look_ahead(&mut self, queue: &mut Queue, count: usize) {
        if !self.banks.is_empty() && self.free.len() < count + self.least_step() {
            self.enlarge(queue, 1).ok();
        }
    }

    /// The entries to add beyond those that are missing. Long steps keep growth rare.
    fn spare(&self, missing: usize) -> usize {
        ((self.holders.len() + missing) / 2).max(self.least_step())
    }

    /// Grows in as few banks as can be, by moving the last unless it is full.
    fn enlarge(&mut self, queue: &mut Queue, missing: usize) -> Result<()> {
        let (reach, held) = (self.reach(queue), self.holders.len());
        let moved = self.banks.last().map(|bank| bank.entries.len()).filter(|&len| len < reach);
        let (kept, start) = (self.banks.len() - usize::from(moved.is_some()), held - moved.unwrap_or(0));
        let needed = held + missing - start;
        self.rebuild(queue, kept, start + needed.next_multiple_of(reach).min(needed + self.spare(missing)))
    }

    /// Replaces the bank after the first `kept`, if there is one, by banks that make so many `entries` in all.
    /// All pools grow, or none does.
    fn rebuild(&mut self, queue: &mut Queue, kept: usize, entries: usize) -> Result<()> {
        if self.staging.is_none() {
            self.staging = Some(queue.allocate(self.widest())?);
        }
        let (old, held, reach) = (self.banks.get(kept), self.holders.len(), self.reach(queue));
        let bank =
            |start: usize| Bank { entries: start..entries.min(start.saturating_add(reach)), buffers: Vec::new() };
        let mut banks: Vec<_> = (old.map_or(held, |old| old.entries.start)..entries).step_by(reach).map(bank).collect();
        let mut fill = || -> Result<()> {
            for Bank { entries, buffers } in &mut banks {
                for pool in &self.pools {
                    buffers.push(queue.allocate(entries.len() as u64 * pool.words)?);
                }
            }
            let mut moves = old.iter().flat_map(|old| old.buffers.iter().zip(&banks[0].buffers));
            moves.try_for_each(|(&old, new)| queue.copy(old, new.part(0, old.len)))
        };
        let outcome = fill();
        if outcome.is_ok() {
            banks = self.banks.splice(kept.., banks).collect();
            self.free.splice(..0, (held as u32..entries as u32).rev());
            self.holders.resize(entries, 0);
        }
        banks.into_iter().flat_map(|bank| bank.buffers).for_each(|buffer| queue.free(buffer));
        outcome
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

    pub fn is_shared(&self, entry: u32) -> bool {
        self.holders[entry as usize] > 1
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
        if !self.is_shared(*entry) {
            return Ok(());
        }
        let (copy, staging) = (self.take(queue)?, self.staging.expect("it came with the first bank"));
        let shared = std::mem::replace(entry, copy);
        self.release(shared);
        self.pools.iter().try_for_each(|&Pool { state, words }| {
            queue.copy(self.entry(state, shared), staging.part(0, words))?;
            queue.copy(staging.part(0, words), self.entry(state, copy))
        })
    }

    /// Gives all memory back to the device.
    pub fn clear(&mut self, queue: &mut Queue) {
        let buffers = self.banks.drain(..).flat_map(|bank| bank.buffers);
        buffers.chain(self.staging.take()).for_each(|buffer| queue.free(buffer));
        (self.holders, self.free) = Default::default();
    }
}
