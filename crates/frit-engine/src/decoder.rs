//! A compiled decoder, and the sequences whose state it holds.

use frit_base::{Result, ensure, error};
use frit_ir::step::{INPUTS, LOGITS, MAX_SLOTS};
use frit_ir::{Backend, Executor, Function, Span, View};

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
}

#[derive(Default)]
struct Slot {
    /// The tokens whose state the executor holds. They outlive their user, for the next to build on.
    tokens: Vec<u32>,
    in_use: bool,
}

pub(crate) struct Decoder {
    executor: Box<dyn Executor>,
    /// The place of the logits among the outputs.
    logits: usize,
    slots: Vec<Slot>,
    /// The values of [`INPUTS`], kept for their memory.
    inputs: [Vec<i64>; INPUTS.len()],
}

impl Decoder {
    /// Compiles a function that takes a [step](frit_ir::step). Also returns the size of its vocabulary.
    pub fn compile(backend: &dyn Backend, function: &Function) -> Result<(Self, usize)> {
        function.verify()?;
        let takes_a_step = function.inputs().iter().map(|(name, _)| &**name).eq(INPUTS);
        ensure!(takes_a_step, Graph, "a language model's inputs must be {}", INPUTS.join(", "));
        let find_logits = || {
            let index = function.outputs.iter().position(|(name, _)| &**name == LOGITS)?;
            let [_, vocab] = &function.ty(function.outputs[index].1).shape[..] else { return None };
            Some((index, vocab.as_size().filter(|&vocab| (1..=u32::MAX as usize).contains(&vocab))?))
        };
        let (logits, vocab) = find_logits()
            .ok_or_else(|| error!(Graph, "a language model must give '{LOGITS}' as [rows, vocabulary]"))?;
        Ok((
            Self { executor: backend.compile(function)?, logits, slots: Vec::new(), inputs: Default::default() },
            vocab,
        ))
    }

    /// Takes the free slot that holds the most of `prefix`, and cuts it to what they share.
    pub fn acquire(&mut self, prefix: &[u32]) -> Result<usize> {
        let shared = |slot: &Slot| slot.tokens.iter().zip(prefix).take_while(|(a, b)| a == b).count();
        let free = self.slots.iter().enumerate().filter(|(_, slot)| !slot.in_use);
        // Among equals, lose the fewest cached tokens.
        let best = free.map(|(index, slot)| (shared(slot), std::cmp::Reverse(slot.tokens.len()), index)).max();
        let (shared, _, slot) = best.unwrap_or((0, Default::default(), self.slots.len()));
        ensure!(slot < MAX_SLOTS, Limit, "a model runs at most {MAX_SLOTS} sequences at once");
        if slot == self.slots.len() {
            self.slots.push(Slot::default());
        }
        self.slots[slot].in_use = true;
        self.truncate(slot, shared);
        Ok(slot)
    }

    pub fn trace(&mut self, on: bool) -> Vec<Span> {
        self.executor.trace(on)
    }

    pub fn release(&mut self, slot: usize) {
        self.slots[slot].in_use = false;
    }

    /// How many tokens a slot holds.
    pub fn held(&self, slot: usize) -> usize {
        self.slots[slot].tokens.len()
    }

    /// Cuts a slot to `len` tokens, or to fewer if its state cannot be cut there.
    pub fn truncate(&mut self, slot: usize, len: usize) {
        let tokens = &mut self.slots[slot].tokens;
        if len < tokens.len() {
            tokens.truncate(self.executor.truncate(slot, len));
        }
    }

    /// Appends the segments to their slots, and returns the wanted logits, row after row.
    pub fn step<'a>(&mut self, segments: impl IntoIterator<Item = Segment<'a>, IntoIter: Clone>) -> Result<&[f32]> {
        let segments = segments.into_iter();
        self.inputs.iter_mut().for_each(Vec::clear);
        let [tokens, positions, slots, past, lengths, rows] = &mut self.inputs;
        for segment in segments.clone() {
            let sequence = &mut self.slots[segment.slot].tokens;
            slots.push(segment.slot as i64);
            past.push(sequence.len() as i64);
            lengths.push(segment.tokens.len() as i64);
            positions.extend((sequence.len() as i64..).take(segment.tokens.len()));
            tokens.extend(segment.tokens.iter().map(|&token| i64::from(token)));
            rows.extend((tokens.len() - segment.wanted) as i64..tokens.len() as i64);
            sequence.extend(segment.tokens);
        }
        let shapes = self.inputs.each_ref().map(|values| [values.len()]);
        let views: [View; INPUTS.len()] = std::array::from_fn(|index| View::new(&shapes[index], &self.inputs[index]));
        if let Err(error) = self.executor.run(&views) {
            // Some layers may have taken the tokens and others not.
            segments.for_each(|segment| self.truncate(segment.slot, 0));
            return Err(error);
        }
        self.executor.output(self.logits).values()
    }
}
