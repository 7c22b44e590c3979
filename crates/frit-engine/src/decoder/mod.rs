//! A compiled decoder, and the sequences whose state it holds.

mod given;
mod prefixes;
mod snapshot;

use frit_base::{Result, ensure, error};
use frit_ir::step::{INPUTS, LOGITS, MAX_SLOTS};
use frit_ir::{Backend, Executor, Footprint, Function, Span, StateKind, View};
use frit_package::splice;

use self::given::Given;
pub(crate) use self::prefixes::common_prefix;
pub use self::snapshot::Snapshot;
use crate::splice::{FIRST_ID, Run};

/// The most tokens in one step of a prompt: enough for the matmuls to reach their peak.
pub(crate) const CHUNK: usize = 512;

/// One sequence's part of a step.
#[derive(Clone, Copy)]
pub(crate) struct Segment<'a> {
    pub slot: usize,
    /// The tokens that follow those in the slot.
    pub tokens: &'a [u32],
    /// How many of them, counted from the end, need logits.
    pub wanted: usize,
    /// The runs of given rows in the whole sequence.
    pub runs: &'a [Run],
}

impl<'a> Segment<'a> {
    /// Part of a sequence that has only tokens.
    pub fn new(slot: usize, tokens: &'a [u32], wanted: usize) -> Self {
        Self { slot, tokens, wanted, runs: &[] }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Role {
    #[default]
    Free,
    Working,
    /// Kept for later prompts to build on, and last of use at this tick.
    Cached(u64),
    /// Kept for good.
    Pinned,
}

#[derive(Default)]
struct Slot {
    /// The tokens whose state the executor holds.
    tokens: Vec<u32>,
    /// How many of the last ones are in a step that is under way, and may yet fail.
    pending: usize,
    role: Role,
    /// The slot that has what this one held at its [bookmark](Decoder::bookmark).
    backup: Option<usize>,
}

pub(crate) struct Decoder {
    executor: Box<dyn Executor>,
    /// The place of the logits among the outputs.
    logits: usize,
    pub vocab: usize,
    /// Whether some state sums up all tokens so far, so that a slot cannot be cut back.
    pub is_recurrent: bool,
    states: usize,
    slots: Vec<Slot>,
    ticks: u64,
    /// The values of [`INPUTS`], kept for their memory.
    inputs: [Vec<i64>; INPUTS.len()],
    given: Given,
}

impl Decoder {
    /// Compiles a function that takes a [step](frit_ir::step).
    pub fn compile(backend: &dyn Backend, function: &Function) -> Result<Self> {
        function.verify()?;
        ensure!(splice::takes_steps(function), Graph, "a language model's inputs must be {}", INPUTS.join(", "));
        let find_logits = || {
            let index = function.outputs.iter().position(|(name, _)| &**name == LOGITS)?;
            let [_, vocab] = &function.ty(function.outputs[index].1).shape[..] else { return None };
            Some((index, vocab.as_size().filter(|&vocab| (1..=FIRST_ID as usize).contains(&vocab))?))
        };
        let (logits, vocab) = find_logits()
            .ok_or_else(|| error!(Graph, "a language model must give '{LOGITS}' as [rows, vocabulary]"))?;
        Ok(Self {
            executor: backend.compile(function)?,
            logits,
            vocab,
            is_recurrent: function.states.iter().any(|state| state.kind == StateKind::Recurrent),
            states: function.states.len(),
            slots: Vec::new(),
            ticks: 0,
            inputs: Default::default(),
            given: Given::new(splice::width(function)),
        })
    }

    pub fn trace(&mut self, on: bool) -> Vec<Span> {
        self.executor.trace(on)
    }

    /// An output of the last step.
    pub fn output(&self, index: usize) -> View<'_> {
        self.executor.output(index)
    }

    /// How many steps can be under way at once.
    pub fn depth(&self) -> usize {
        self.executor.depth()
    }

    pub fn footprint(&self) -> Footprint {
        self.executor.footprint()
    }

    /// The most bytes that it takes to bring a slot from `held` tokens to `len`, with a copy of all that it changes.
    pub fn growth(&self, held: usize, len: usize) -> usize {
        let footprint = self.footprint();
        footprint.of(len.saturating_sub(held - held % footprint.page_tokens))
    }

    /// Takes an empty slot.
    pub fn open(&mut self) -> Result<usize> {
        let slot = self.slots.iter().position(|slot| slot.role == Role::Free).unwrap_or(self.slots.len());
        ensure!(slot < MAX_SLOTS, Limit, "a model holds at most {MAX_SLOTS} sequences at once");
        if slot == self.slots.len() {
            self.slots.push(Slot::default());
        }
        self.slots[slot].role = Role::Working;
        Ok(slot)
    }

    /// Takes a slot that holds what `from` does.
    pub fn fork(&mut self, from: usize) -> Result<usize> {
        self.open().inspect(|&slot| self.copy(from, slot))
    }

    fn copy(&mut self, from: usize, to: usize) {
        self.executor.fork(from, to);
        let mut tokens = std::mem::take(&mut self.slots[to].tokens);
        tokens.clone_from(&self.slots[from].tokens);
        self.slots[to].tokens = tokens;
    }

    /// Gives a slot back, and forgets what it held.
    pub fn close(&mut self, slot: usize) {
        self.slots[slot].backup.take().into_iter().for_each(|backup| self.close(backup));
        self.executor.truncate(slot, 0);
        self.slots[slot].tokens.clear();
        (self.slots[slot].role, self.slots[slot].pending) = (Role::Free, 0);
    }

    /// How many tokens a slot holds.
    pub fn held(&self, slot: usize) -> usize {
        self.slots[slot].tokens.len()
    }

    /// Lets the next [`truncate`](Self::truncate) come back to here, even with a recurrent state.
    pub fn bookmark(&mut self, slot: usize) -> Result<()> {
        if self.is_recurrent && self.slots[slot].backup.is_none() {
            self.slots[slot].backup = Some(self.fork(slot)?);
        }
        Ok(())
    }

    /// Cuts a slot to `len` tokens, or to fewer if its state cannot be cut there.
    pub fn truncate(&mut self, slot: usize, len: usize) {
        if let Some(backup) = self.slots[slot].backup.take() {
            if len < self.held(slot) {
                self.copy(backup, slot);
            }
            self.close(backup);
        }
        let tokens = &mut self.slots[slot].tokens;
        if len < tokens.len() {
            tokens.truncate(self.executor.truncate(slot, len));
        }
    }

    /// Appends the segments to their slots, and returns the wanted logits, row after row.
    pub fn step<'a>(&mut self, segments: impl IntoIterator<Item = Segment<'a>, IntoIter: Clone>) -> Result<&[f32]> {
        self.narrow_step(segments, None)
    }

    /// A [`step`](Self::step) in which all but the `keep` largest logits of a row may read as minus infinity.
    pub fn narrow_step<'a>(
        &mut self,
        segments: impl IntoIterator<Item = Segment<'a>, IntoIter: Clone>,
        keep: Option<usize>,
    ) -> Result<&[f32]> {
        let segments = segments.into_iter();
        self.start(segments.clone(), keep)?;
        self.finish(segments)
    }

    /// Begins a [`narrow_step`](Self::narrow_step). Its slots must be left alone until it is finished.
    pub fn start<'a>(
        &mut self,
        segments: impl Iterator<Item = Segment<'a>> + Clone,
        keep: Option<usize>,
    ) -> Result<()> {
        self.given.gather(segments.clone().map(|segment| (self.slots[segment.slot].tokens.len(), segment)))?;
        self.executor.narrow(self.logits, keep);
        self.inputs.iter_mut().for_each(Vec::clear);
        let [tokens, positions, slots, past, lengths, rows] = &mut self.inputs;
        for segment in segments.clone() {
            let Slot { tokens: sequence, pending, .. } = &mut self.slots[segment.slot];
            *pending = segment.tokens.len();
            slots.push(segment.slot as i64);
            past.push(sequence.len() as i64);
            lengths.push(segment.tokens.len() as i64);
            positions.extend((sequence.len() as i64..).take(segment.tokens.len()));
            tokens.extend(segment.tokens.iter().map(|&token| i64::from(token)));
            rows.extend((tokens.len() - segment.wanted) as i64..tokens.len() as i64);
            sequence.extend(segment.tokens);
        }
        self.given.blank(tokens);
        let shapes = self.inputs.each_ref().map(|values| [values.len()]);
        let views: [View; INPUTS.len() + splice::INPUTS.len()] = std::array::from_fn(|at| match self.inputs.get(at) {
            Some(values) => View::new(&shapes[at], values),
            None => self.given.view(at - INPUTS.len()),
        });
        let started = self.executor.start(if self.given.is_taken() { &views } else { &views[..INPUTS.len()] });
        started.inspect_err(|_| self.undo(segments))
    }

    /// Waits for the oldest step under way, whose segments these are, and returns its logits.
    pub fn finish<'a>(&mut self, segments: impl Iterator<Item = Segment<'a>> + Clone) -> Result<&[f32]> {
        self.executor.finish().inspect_err(|_| self.undo(segments.clone()))?;
        segments.clone().for_each(|segment| self.slots[segment.slot].pending = 0);
        let wanted: usize = segments.map(|segment| segment.wanted).sum();
        let logits = self.executor.output(self.logits).values()?;
        ensure!(logits.len() == wanted * self.vocab, Graph, "the model gave logits for other rows than asked");
        Ok(logits)
    }

    /// Empties the slots of a step that failed, since some layers may have taken the tokens and others not.
    fn undo<'a>(&mut self, segments: impl Iterator<Item = Segment<'a>>) {
        for Segment { slot, .. } in segments {
            self.slots[slot].pending = 0;
            self.truncate(slot, 0);
        }
    }
}
