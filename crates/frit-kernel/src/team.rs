//! Combining values across threads.

use crate::build::edit;
use crate::{Shared, Stored, Target, Val, barrier, shared, thread};

/// A block, cut into teams of neighbouring threads. It works by shuffles as far as the device's subgroups reach, and
/// through shared memory beyond.
#[derive(Clone, Copy)]
pub struct Team {
    size: u32,
    subgroup: u32,
    /// An entry for each subgroup of the block, if a team has several.
    exchange: Option<Shared<u64>>,
}

impl Team {
    /// Teams of `size` threads, a power of two that divides the block.
    pub fn new(target: &Target, size: u32) -> Self {
        let (threads, subgroup) = (edit(|kernel| kernel.threads), target.subgroup.min(size));
        assert!(size.is_power_of_two() && threads.is_multiple_of(size), "{threads} threads make no teams of {size}");
        Self { size, subgroup, exchange: (size > subgroup).then(|| shared(threads / subgroup)) }
    }

    /// This thread's place in its team.
    pub fn lane(self) -> Val<u32> {
        thread() % self.size
    }

    /// The team's place in the block.
    pub fn index(self) -> Val<u32> {
        thread() / self.size
    }

    /// Gives each thread its team's values, combined as a balanced tree, which is the same on every device. `combine` must
    /// be commutative, and the whole block must come here.
    pub fn reduce<T: Stored>(self, value: Val<T>, combine: impl Fn(Val<T>, Val<T>) -> Val<T>) -> Val<T> {
        let own = (0..self.subgroup.ilog2()).fold(value, |value, bit| combine(value, value.shuffle_xor(1 << bit)));
        let Some(exchange) = self.exchange.map(Shared::cast::<T>) else { return own };
        let count = self.size / self.subgroup;
        barrier();
        crate::when((thread() % self.subgroup).eq(0), || exchange.set(thread() / self.subgroup, own));
        barrier();
        let first = self.index() * count;
        let mut parts: Vec<_> = (0..count).map(|part| exchange.get(first + part)).collect();
        while parts.len() > 1 {
            parts = parts.chunks(2).map(|pair| combine(pair[0], pair[1])).collect();
        }
        parts[0]
    }
}
