use std::sync::{Mutex, MutexGuard, PoisonError};

use frit_base::{Result, bail, ensure};
use frit_ir::step::LOGITS;
use frit_ir::{Backend, DType, Function, Tensor, Type};

use crate::Tensors;
use crate::decoder::{CHUNK, Decoder, Segment};
use crate::session::in_order;

/// The most sequences that [`LanguageModel::run`] puts in one step.
const BATCH: usize = 64;

/// A compiled language model. Its users take turns a step at a time, each on a slot of its own.
pub struct LanguageModel {
    decoder: Mutex<Decoder>,
    vocab: usize,
    context: usize,
}

impl LanguageModel {
    /// Compiles a bound function that takes a [step](frit_ir::step), for sequences of up to `context` tokens.
    pub fn compile(backend: &dyn Backend, function: &Function, context: usize) -> Result<Self> {
        ensure!(context > 0, Input, "the context must hold at least one token");
        let (decoder, vocab) = Decoder::compile(backend, function)?;
        Ok(Self { decoder: Mutex::new(decoder), vocab, context })
    }

    /// How many tokens the model knows.
    pub fn vocab(&self) -> usize {
        self.vocab
    }

    /// The most tokens in one sequence.
    pub fn context(&self) -> usize {
        self.context
    }

    pub(crate) fn decoder(&self) -> MutexGuard<'_, Decoder> {
        self.decoder.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn check_length(&self, what: &str, len: usize) -> Result<()> {
        ensure!(len <= self.context, Limit, "{what} has {len} tokens, but the context holds {}", self.context);
        Ok(())
    }

    pub(crate) fn check_id(&self, what: &str, id: i64) -> Result<u32> {
        let vocab = self.vocab;
        ensure!(
            (0..vocab as i64).contains(&id),
            Input,
            "{what} has the token id {id}, but the vocabulary has {vocab} tokens"
        );
        Ok(id as u32)
    }

    /// Lends `work` some empty slots, and empties them again.
    pub(crate) fn with_slots<T>(
        &self,
        count: usize,
        work: impl FnOnce(&mut Decoder, &[usize]) -> Result<T>,
    ) -> Result<T> {
        let (mut decoder, mut slots) = (self.decoder(), Vec::new());
        let acquired = (0..count).try_for_each(|_| decoder.acquire(&[]).map(|slot| slots.push(slot)));
        let result = acquired.and_then(|()| work(&mut decoder, &slots));
        for slot in slots {
            decoder.truncate(slot, 0);
            decoder.release(slot);
        }
        result
    }

    /// Takes `input_ids` and gives every token's `logits`, feeding each sequence `chunk` tokens a step.
    pub fn run(&self, inputs: &Tensors, chunk: Option<usize>) -> Result<Tensors> {
        ensure!(chunk != Some(0), Input, "a chunk must hold at least one token");
        let declared = [("input_ids".into(), Type::new(DType::I64, ["batch", "tokens"]))];
        let given = in_order(&declared, inputs)?[0];
        let (DType::I64, &[batch, len]) = (given.dtype(), given.shape()) else {
            bail!(Input, "input 'input_ids' must be {}, but it is {}{:?}", declared[0].1, given.dtype(), given.shape());
        };
        self.check_length("input 'input_ids'", len)?;
        let ids =
            given.values()?.iter().map(|&id| self.check_id("input 'input_ids'", id)).collect::<Result<Vec<_>>>()?;

        let (mut logits, count) = (Vec::new(), ids.len().saturating_mul(self.vocab));
        ensure!(logits.try_reserve_exact(count).is_ok(), Limit, "out of memory: cannot hold {count} logits");
        for group in ids.chunks(BATCH.saturating_mul(len).max(1)) {
            let start = logits.len();
            logits.resize(start + group.len() * self.vocab, 0.0);
            self.run_together(group, len, chunk, &mut logits[start..])?;
        }
        if let Some(at) = logits.iter().position(|logit: &f32| logit.is_nan()) {
            let (row, id) = (at / self.vocab, at % self.vocab);
            bail!(Numeric, "{LOGITS}[{}, {}, {id}] is NaN", row / len, row % len);
        }
        Ok([(LOGITS.into(), Tensor::new(&[batch, len, self.vocab], logits)?)].into())
    }

    /// Runs sequences of `len` tokens as the segments of the same steps.
    fn run_together(&self, ids: &[u32], len: usize, chunk: Option<usize>, logits: &mut [f32]) -> Result<()> {
        let batch = ids.len() / len;
        let chunk = chunk.unwrap_or(CHUNK / batch);
        self.with_slots(batch, |decoder, slots| {
            for start in (0..len).step_by(chunk) {
                let wanted = chunk.min(len - start);
                let segments = ids.chunks(len).zip(slots);
                let rows = decoder.step(segments.map(|(ids, &slot)| Segment {
                    slot,
                    tokens: &ids[start..][..wanted],
                    wanted,
                }))?;
                ensure!(
                    rows.len() == batch * wanted * self.vocab,
                    Graph,
                    "the model gave logits for other rows than asked"
                );
                for (sequence, rows) in logits.chunks_mut(len * self.vocab).zip(rows.chunks(wanted * self.vocab)) {
                    sequence[start * self.vocab..][..rows.len()].copy_from_slice(rows);
                }
            }
            Ok(())
        })
    }
}
