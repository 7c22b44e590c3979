//! A prompt's state, on its way out of a decoder and back in.

use frit_base::{Bytes, Result, ensure};

use super::{CHUNK, Decoder, Role, Segment};

/// What a model remembers after reading some tokens.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The tokens.
    pub tokens: Vec<u32>,
    /// Each of the function's states, as [`Executor::save`](frit_ir::Executor::save) gives it.
    pub states: Vec<Bytes>,
}

impl Decoder {
    pub fn snapshot(&mut self, tokens: &[u32]) -> Result<Snapshot> {
        let slot = self.acquire(tokens)?;
        let mut chunks = tokens[self.held(slot)..].chunks(CHUNK);
        let read = chunks.try_for_each(|tokens| self.step([Segment::new(slot, tokens, 0)]).map(drop));
        let save = |state| self.executor.save(state, slot).map(Bytes::new);
        let states = read.and_then(|()| (0..self.states).map(save).collect());
        self.keep(slot);
        Ok(Snapshot { tokens: tokens.into(), states: states? })
    }

    /// Whether these tokens have been restored.
    pub fn has_pinned(&self, tokens: &[u32]) -> bool {
        self.slots.iter().any(|slot| slot.role == Role::Pinned && slot.tokens == tokens)
    }

    pub fn restore(&mut self, Snapshot { tokens, states }: &Snapshot) -> Result<()> {
        let (found, needed) = (states.len(), self.states);
        ensure!(found == needed, Format, "the saved prompt has {found} states, but the model has {needed}");
        let slot = self.open()?;
        let restore = |(saved, state): (&Bytes, _)| self.executor.restore(state, slot, tokens.len(), saved);
        states.iter().zip(0..).try_for_each(restore).inspect_err(|_| self.close(slot))?;
        self.slots[slot].tokens.clone_from(tokens);
        self.slots[slot].role = Role::Pinned;
        Ok(())
    }
}
