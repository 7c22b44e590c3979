//! How much a program may compute and hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use frit_base::{Result, ensure, error};

/// The limits of each request.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The work that it may do without progress, in units of about one instruction.
    pub fuel: u64,
    /// The bytes of its own memory, tensors, caches and answer.
    pub memory: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { fuel: 4_000_000_000, memory: 1 << 30 }
    }
}

pub(crate) struct Fuel {
    full: u64,
    left: u64,
    meter: Meter,
}

impl Fuel {
    pub fn new(full: u64, meter: Meter) -> Self {
        Self { full, left: full, meter }
    }

    pub fn left(&self) -> u64 {
        self.left
    }

    pub fn refill(&mut self) {
        self.left = self.full;
    }

    pub fn require(&self, amount: u64) -> Result<()> {
        let full = self.full;
        ensure!(
            amount <= self.left,
            Limit,
            "it used all its {full} fuel without progress; if it is not stuck, raise --program-fuel"
        );
        Ok(())
    }

    pub fn burn(&mut self, amount: u64) -> Result<()> {
        self.require(amount)?;
        self.left -= amount;
        self.meter.burnt.fetch_add(amount, Ordering::Relaxed);
        Ok(())
    }

    /// Pays for what other programs burn during `work`. One long answer is not a loop, so it costs only a share of the tank.
    pub fn pay_for<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let before = self.meter.burnt.load(Ordering::Relaxed);
        let result = work()?;
        let burnt = self.meter.burnt.load(Ordering::Relaxed).wrapping_sub(before);
        self.burn(burnt.min(self.full / 16)).map(|()| result)
    }
}

/// The memory and the work of one request, which the programs that it leads to share.
#[derive(Clone, Debug)]
pub struct Meter {
    used: Arc<AtomicU64>,
    burnt: Arc<AtomicU64>,
    limit: u64,
}

/// Bytes that count against a [`Meter`] until this is dropped.
pub struct Charge {
    meter: Meter,
    bytes: u64,
}

impl Meter {
    pub(crate) fn new(limit: u64) -> Self {
        Self { used: Arc::default(), burnt: Arc::default(), limit }
    }

    /// Takes some bytes, or refuses them.
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        let mut charge = Charge { meter: self.clone(), bytes: 0 };
        charge.add(bytes).map(|()| charge)
    }
}

impl Charge {
    /// Takes more, or refuses them.
    pub fn add(&mut self, more: usize) -> Result<()> {
        let (Meter { used, limit, .. }, more) = (&self.meter, more as u64);
        let within = |used: u64| used.checked_add(more).filter(|sum| sum <= limit);
        let refusal = |_| error!(Limit, "it needs more than its {limit} bytes of memory; raise --program-memory");
        used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).map_err(refusal)?;
        self.bytes += more;
        Ok(())
    }

    pub(crate) fn set(&mut self, bytes: usize) -> Result<()> {
        self.release(usize::MAX);
        self.add(bytes)
    }

    pub(crate) fn release(&mut self, most: usize) {
        let bytes = self.bytes.min(most as u64);
        self.meter.used.fetch_sub(bytes, Ordering::Relaxed);
        self.bytes -= bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meter.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
