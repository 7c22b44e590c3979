//! Threads for work that happens once, such as loading. Runs use the CPU backend's pool instead.

use std::sync::{Mutex, PoisonError};

use crate::Result;

/// Whether this build may start threads.
pub const ENABLED: bool = cfg!(feature = "threads");

/// Calls `work` on every item, on up to `threads` threads, and returns an error if any call does.
pub fn for_each<T>(
    threads: usize,
    items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let helpers = if ENABLED { threads.min(items.len()).saturating_sub(1) } else { 0 };
    let items = Mutex::new(items);
    let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
    let drain = || std::iter::from_fn(next).try_for_each(&work);
    std::thread::scope(|scope| {
        // A helper that cannot start only leaves more for the others.
        let helpers: Vec<_> =
            (0..helpers).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, drain)).collect();
        let own = drain();
        helpers
            .into_iter()
            .map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .fold(own, Result::and)
    })
}
