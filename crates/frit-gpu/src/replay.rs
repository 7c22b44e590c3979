//! What a device keeps of recent batches, in order to run an equal one for less.

use crate::device::{Batch, BufferId};

/// A server's decode steps have one batch for each number of sequences.
const KEPT: usize = 32;

/// The latest batches, oldest first, each with what the device prepared for it.
pub struct Replays<T> {
    recent: Vec<(Batch, T)>,
    is_on: bool,
}

impl<T> Replays<T> {
    pub fn new() -> Self {
        Self { recent: Vec::new(), is_on: true }
    }

    pub fn switch(&mut self, on: bool) {
        *self = Self { is_on: on, ..Self::new() };
    }

    /// What was kept for an equal batch, which is now the latest.
    pub fn find(&mut self, batch: &Batch) -> Option<&mut T> {
        let at = self.recent.iter().rposition(|(kept, _)| kept == batch)?;
        self.recent[at..].rotate_left(1);
        self.recent.last_mut().map(|(_, prepared)| prepared)
    }

    pub fn keep(&mut self, batch: &Batch, prepared: T) {
        if self.recent.len() == KEPT {
            self.recent.remove(0);
        }
        if self.is_on {
            self.recent.push((batch.clone(), prepared));
        }
    }

    /// Drops the batches that use a buffer.
    pub fn forget(&mut self, buffer: BufferId) {
        self.recent.retain(|(batch, _)| {
            let words = batch.launches.iter().map(|launch| &launch.words);
            words.chain(&batch.regions).chain([&batch.status]).all(|region| region.buffer != buffer)
        });
    }
}
