//! A decoder whose caller takes each step itself, with no scheduler between them.

use std::sync::{Arc, Mutex};

use frit_base::{Result, ensure};
use frit_ir::{Backend, Function, Tensor};

use crate::decoder::{CHUNK, Decoder, Segment};
use crate::lock;

/// A compiled function that takes a [step](frit_ir::step). Its caches take turns.
pub struct Stepper(Mutex<Decoder>);

/// One sequence of a [`Stepper`].
pub struct Cache {
    stepper: Arc<Stepper>,
    slot: usize,
}

impl Stepper {
    /// Compiles a bound function.
    pub fn compile(backend: &dyn Backend, function: &Function) -> Result<Self> {
        Ok(Self(Decoder::compile(backend, function)?.into()))
    }

    /// An empty sequence.
    pub fn cache(self: &Arc<Self>) -> Result<Cache> {
        Ok(Cache { slot: lock(&self.0).open()?, stepper: self.clone() })
    }
}

impl Cache {
    /// How many tokens it holds.
    pub fn held(&self) -> usize {
        lock(&self.stepper.0).held(self.slot)
    }

    /// The logits in a row.
    pub fn vocab(&self) -> usize {
        lock(&self.stepper.0).vocab
    }

    /// The bytes that so many tokens take, if they share nothing.
    pub fn size_at(&self, tokens: usize) -> usize {
        lock(&self.stepper.0).footprint().of(tokens).saturating_add(tokens.saturating_mul(size_of::<u32>()))
    }

    /// Another with the same tokens.
    pub fn fork(&self) -> Result<Self> {
        Ok(Self { slot: lock(&self.stepper.0).fork(self.slot)?, stepper: self.stepper.clone() })
    }

    /// Cuts it to `len` tokens, or to fewer if its state cannot be cut there.
    pub fn truncate(&mut self, len: usize) {
        lock(&self.stepper.0).truncate(self.slot, len);
    }

    /// Appends `ids`, and gives the logits after the last `rows` of them, which must be no more than there are.
    pub fn step(&mut self, ids: &[u32], rows: usize) -> Result<Tensor> {
        let (count, vocab) = (ids.len(), self.vocab());

        let highest = ids.iter().copied().max().unwrap_or(0);
        ensure!(
            (highest as usize) < vocab,
            Input,
            "a step has the token id {highest}, but the vocabulary has {vocab} tokens"
        );
        let (mut logits, mut left) = (Vec::new(), count);
        for chunk in ids.chunks(CHUNK) {
            left -= chunk.len();
            let wanted = rows.saturating_sub(left).min(chunk.len());
            logits.extend_from_slice(lock(&self.stepper.0).step([Segment::new(self.slot, chunk, wanted)])?);
        }
        Tensor::new(&[rows, vocab], logits)
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        lock(&self.stepper.0).close(self.slot);
    }
}
