//! The slots that outlive their users, for later prompts to build on.

use frit_base::Result;

use super::{Decoder, Role};

/// The most slots that are cached. Every new prompt is compared with each.
const MAX_CACHED: usize = 256;

/// How many tokens `a` and `b` start with alike.
pub(crate) fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Decoder {
    /// Whether a slot that holds `tokens` can be cut to `part`.
    fn covers(&self, tokens: &[u32], part: &[u32]) -> bool {
        if self.is_recurrent { tokens == part } else { tokens.starts_with(part) }
    }

    /// The most tokens of `prefix` that some slot can give, and that slot.
    pub fn longest(&self, prefix: &[u32]) -> Option<(usize, usize)> {
        let shared = self.slots.iter().map(|slot| {
            let settled = &slot.tokens[..slot.tokens.len() - slot.pending];
            (common_prefix(settled, prefix), slot.tokens.len())
        });
        let usable = shared.map(|(shared, len)| if self.is_recurrent && shared < len { 0 } else { shared });
        usable.zip(0..).max().filter(|&(usable, _)| usable > 0)
    }

    /// Where `prefix` parts from the sequence that is most like it.
    pub fn parting(&self, prefix: &[u32]) -> usize {
        self.slots.iter().map(|slot| common_prefix(&slot.tokens, prefix)).max().unwrap_or(0)
    }

    /// Takes a slot that holds as much of `prefix` as any does.
    pub fn acquire(&mut self, prefix: &[u32]) -> Result<usize> {
        let Some((shared, source)) = self.longest(prefix) else { return self.open() };
        // A few tokens of a template are no reason to keep a long sequence.
        if 2 * shared >= self.held(source) {
            self.touch(source);
        }
        self.fork(source).inspect(|&slot| self.truncate(slot, shared))
    }

    fn touch(&mut self, slot: usize) {
        self.ticks += 1;
        if let Role::Cached(tick) = &mut self.slots[slot].role {
            *tick = self.ticks;
        }
    }

    /// Gives a slot back, and keeps what it holds, unless another has that too.
    pub fn keep(&mut self, slot: usize) {
        self.truncate(slot, usize::MAX);
        if self.held(slot) == 0 {
            return self.close(slot);
        }
        for other in 0..self.slots.len() {
            let (role, theirs, ours) = (self.slots[other].role, &self.slots[other].tokens, &self.slots[slot].tokens);
            if matches!(role, Role::Cached(_) | Role::Pinned) && self.covers(theirs, ours) {
                self.touch(other);
                return self.close(slot);
            }
            if matches!(role, Role::Cached(_)) && self.covers(ours, theirs) {
                self.close(other);
            }
        }
        self.slots[slot].role = Role::Cached(0);
        self.touch(slot);
        if self.cached() > MAX_CACHED {
            self.evict();
        }
    }

    /// How many slots could be evicted.
    pub fn cached(&self) -> usize {
        self.slots.iter().filter(|slot| matches!(slot.role, Role::Cached(_))).count()
    }

    /// The bytes of the longest sequence.
    pub fn largest(&self) -> usize {
        self.footprint().of(self.slots.iter().map(|slot| slot.tokens.len()).max().unwrap_or(0))
    }

    /// Forgets the cached slot that has been of no use for longest, if there is one.
    pub fn evict(&mut self) -> bool {
        let tick = |slot: usize| if let Role::Cached(tick) = self.slots[slot].role { Some((tick, slot)) } else { None };
        (0..self.slots.len()).filter_map(tick).min().inspect(|&(_, slot)| self.close(slot)).is_some()
    }
}
