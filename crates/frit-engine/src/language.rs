use frit_base::{Context, Result, bail, ensure};
use frit_ir::step::LOGITS;
use frit_ir::{Backend, DType, Dim, Function, Op, Tensor, Type};

use crate::decoder::{CHUNK, Decoder, Segment};
use crate::schedule::{Decoders, Scheduler};
use crate::session::in_order;
use crate::speculate::Draft;
use crate::turns::Turns;
use crate::{Activity, Snapshot, Tensors};

/// The most sequences that [`LanguageModel::run`] puts in one step.
const BATCH: usize = 64;
/// The most sequences that may be allowed in a step of generations, and the default.
const MAX_BATCH: usize = 1024;
const DEFAULT_BATCH: usize = 32;

/// How a language model serves its generations.
#[derive(Clone, Copy, Default)]
pub struct Serving<'a> {
    /// A smaller model that guesses tokens ahead.
    pub draft: Option<&'a Function>,
    /// The most bytes of state.
    pub cache_memory: Option<u64>,
    /// The most sequences in a step.
    pub max_batch: Option<usize>,
}

/// A compiled language model, which any number of generations share.
pub struct LanguageModel {
    pub(crate) turns: Turns,
    function: Function,
    vocab: usize,
    context: usize,
}

/// The bytes of a function's weights, which the time of a small step follows.
fn weight_of(function: &Function) -> f32 {
    let size = |op: &Op| if let Op::Constant { value } = op { value.size() } else { 0 };
    function.nodes().iter().map(|node| size(&node.op)).sum::<usize>().max(1) as f32
}

impl LanguageModel {
    /// Compiles a bound function that takes a [step](frit_ir::step), for sequences of up to `context` tokens.
    pub fn compile(backend: &dyn Backend, function: &Function, context: usize, serving: Serving<'_>) -> Result<Self> {
        let max_batch = serving.max_batch.unwrap_or(DEFAULT_BATCH);
        ensure!(context > 0, Input, "the context must hold at least one token");
        ensure!(
            (1..=MAX_BATCH).contains(&max_batch),
            Input,
            "a step takes 1 to {MAX_BATCH} sequences, not {max_batch}"
        );
        let main = Decoder::compile(backend, function)?;
        let vocab = main.vocab;
        let draft =
            |draft| Draft::new(Decoder::compile(backend, draft)?, weight_of(draft) / weight_of(function), vocab);
        let draft = serving.draft.map(draft).transpose().at(|| "the draft model")?;
        let limit = serving.cache_memory.map(|bytes| bytes.try_into().unwrap_or(usize::MAX));
        let decoders = Decoders { main, draft, limit };
        let context = decoders.fit(context)?;
        Ok(Self { turns: Turns::new(Scheduler::new(decoders, max_batch)), function: function.clone(), vocab, context })
    }

    /// What was compiled.
    pub fn function(&self) -> &Function {
        &self.function
    }

    /// How many tokens the model knows.
    pub fn vocab(&self) -> usize {
        self.vocab
    }

    /// The most tokens in one sequence.
    pub fn context(&self) -> usize {
        self.context
    }

    /// What it is doing. This never waits for a step.
    pub fn activity(&self) -> Activity {
        self.turns.activity()
    }

    /// The state after `tokens`.
    pub fn snapshot(&self, tokens: &[u32]) -> Result<Snapshot> {
        self.check_tokens("the prompt", tokens)?;
        self.turns.with(|Scheduler { decoders, .. }| {
            let size = decoders.main.growth(0, tokens.len());
            ensure!(decoders.make_room(size), Limit, "the cache has no room for a prompt of {size} bytes");
            decoders.main.snapshot(tokens)
        })
    }

    /// Puts a snapshot in the cache, for good.
    pub fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        self.check_tokens("the saved prompt", &snapshot.tokens)?;
        self.turns.with(|Scheduler { decoders, .. }| {
            if decoders.main.has_pinned(&snapshot.tokens) {
                return Ok(());
            }
            let size = decoders.main.growth(0, snapshot.tokens.len());
            ensure!(decoders.make_room(size), Limit, "the cache has no room for a saved prompt of {size} bytes");
            decoders.main.restore(snapshot)
        })
    }

    pub(crate) fn check_tokens(&self, what: &str, tokens: &[u32]) -> Result<()> {
        ensure!(!tokens.is_empty(), Input, "{what} has no tokens");
        self.check_length(what, tokens.len())?;
        tokens.iter().try_for_each(|&id| self.check_id(what, id.into()).map(drop))
    }

    /// Refuses `what` if its `len` tokens are more than the context holds.
    pub fn check_length(&self, what: &str, len: usize) -> Result<()> {
        // The server reads the number of tokens out of this message.
        ensure!(len <= self.context, ContextFull, "{what} has {len} tokens, but the context holds {}", self.context);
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
        self.turns.with(|scheduler| {
            let (decoder, mut slots) = (&mut scheduler.decoders.main, Vec::new());
            let opened = (0..count).try_for_each(|_| decoder.open().map(|slot| slots.push(slot)));
            let result = opened.and_then(|()| work(decoder, &slots));
            slots.into_iter().for_each(|slot| decoder.close(slot));
            result
        })
    }

    /// Takes `input_ids` and gives every token's `logits`, and its part of any other output, feeding each sequence
    /// `chunk` tokens a step.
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

        let mut outputs: Vec<_> = (0..self.function.outputs.len()).map(|at| Rows::of(&self.function, at)).collect();
        for rows in outputs.iter_mut().flatten() {
            let (count, name) = (ids.len().saturating_mul(rows.width), &rows.name);
            ensure!(
                rows.values.try_reserve_exact(count).is_ok(),
                OutOfMemory,
                "out of memory: cannot hold {count} {name}"
            );
        }
        for group in ids.chunks(BATCH.saturating_mul(len).max(1)) {
            self.run_together(group, len, chunk, &mut outputs)?;
        }
        let finish = |Rows { name, shape, width, values }| {
            if let Some(at) = values.iter().position(|value: &f32| value.is_nan()) {
                let (row, column) = (at / width, at % width);
                bail!(Numeric, "{name}[{}, {}, {column}] is NaN", row / len, row % len);
            }
            Ok((name, Tensor::new(&[vec![batch, len], shape].concat(), values)?))
        };
        outputs.into_iter().flatten().map(finish).collect()
    }

    /// Runs sequences of `len` tokens as the segments of the same steps, and adds their rows to the `outputs`.
    fn run_together(&self, ids: &[u32], len: usize, chunk: Option<usize>, outputs: &mut [Option<Rows>]) -> Result<()> {
        let batch = ids.len() / len;
        let chunk = chunk.unwrap_or(CHUNK / batch);
        outputs.iter_mut().flatten().for_each(|it| it.values.resize(it.values.len() + ids.len() * it.width, 0.0));
        self.with_slots(batch, |decoder, slots| {
            for start in (0..len).step_by(chunk) {
                let wanted = chunk.min(len - start);
                let segments = ids.chunks(len).zip(slots);
                decoder.step(segments.map(|(ids, &slot)| Segment::new(slot, &ids[start..][..wanted], wanted)))?;
                for (index, output) in outputs.iter_mut().enumerate() {
                    let Some(Rows { width, values, .. }) = output else { continue };
                    let (width, rows) = (*width, decoder.output(index).values::<f32>()?);
                    let sequences = values.rchunks_mut(len * width).take(batch).rev();
                    for (sequence, rows) in sequences.zip(rows.chunks(wanted * width)) {
                        sequence[start * width..][..rows.len()].copy_from_slice(rows);
                    }
                }
            }
            Ok(())
        })
    }
}

/// An output of a [run](LanguageModel::run), as far as it is computed.
struct Rows {
    name: String,
    /// The shape of each token's part, and the elements in that.
    shape: Vec<usize>,
    width: usize,
    values: Vec<f32>,
}

impl Rows {
    /// Room for an output, if it is the logits or other floats with an entry for each token.
    fn of(function: &Function, output: usize) -> Option<Self> {
        let ((name, id), inputs) = (&function.outputs[output], function.inputs());
        let (ty, is_axis_of) = (function.ty(*id), |input: &str, axis: &Dim| {
            inputs.iter().any(|(name, ty)| **name == *input && ty.shape.first() == Some(axis))
        });
        let (first, rest) = ty.shape.split_first()?;
        let shape: Vec<usize> = rest.iter().map(Dim::as_size).collect::<Option<_>>()?;
        let width = shape.iter().product();
        let suits = (is_axis_of("tokens", first) || is_axis_of("rows", first)) && ty.dtype == DType::F32 && width > 0;
        (suits || **name == *LOGITS).then(|| Self { name: name.to_string(), shape, width, values: Vec::new() })
    }
}
