//! The examples of a language model.

use std::hash::{Hash, Hasher};

use frit_base::{Context, Result, bail, ensure, error, unknown};
use frit_engine::Tensors;
use frit_ir::Tensor;
use frit_ir::step::INPUTS;
use frit_package::splice;

use super::{Batch, LABELS};

const IDS: &str = "input_ids";
const MASK: &str = "attention_mask";
/// The label of a token that carries no loss, as in `transformers`.
const IGNORED: f64 = -100.0;

/// What a language model can read.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The tokens that it knows.
    pub vocab: usize,
    /// The most tokens that it reads of one sequence. The last of a sequence is predicted, and not read.
    pub context: usize,
    /// The tokens that it reads of each piece of a long text.
    pub window: usize,
    /// The width of the given rows that its step takes, if it takes any.
    pub splice: Option<usize>,
}

/// Tokens, each with whether it is to be predicted.
#[derive(Default, Hash)]
pub(super) struct Sequence {
    pub tokens: Vec<u32>,
    pub learnt: Vec<bool>,
}

impl Sequence {
    pub fn extend(&mut self, tokens: &[u32], learnt: bool) {
        self.tokens.extend(tokens);
        self.learnt.resize(self.tokens.len(), learnt);
    }
}

/// Each example is one sequence, or for a chat whose template rewrites earlier turns, several.
pub struct Sequences {
    pub(super) limits: Limits,
    examples: Vec<Vec<Sequence>>,
}

impl Sequences {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, examples: Vec::new() }
    }

    /// Takes `input_ids`, and perhaps `attention_mask` and `labels` as a `transformers` collator gives them.
    pub fn from_tensors(tensors: &Tensors, limits: Limits) -> Result<Self> {
        if let Some(stray) = tensors.keys().find(|name| ![IDS, MASK, LABELS].contains(&name.as_str())) {
            bail!(Input, "a language model's data: {}", unknown("tensor", stray, [IDS, MASK, LABELS]));
        }
        let ids = tensors.get(IDS).ok_or_else(|| error!(Input, "a language model's data needs '{IDS}'"))?;
        let &[(1..), len @ (2..)] = ids.shape() else {
            bail!(Input, "'{IDS}' must be [examples, tokens] with at least two tokens, but it is {:?}", ids.shape());
        };
        for (name, tensor) in tensors {
            let (dtype, shape) = (tensor.dtype(), tensor.shape());
            let fits = !dtype.is_float() && shape == ids.shape();
            ensure!(fits, Input, "'{name}' must be integers of the shape {:?}, not {dtype}{shape:?}", ids.shape());
        }
        let [ids, mask, labels] = [IDS, MASK, LABELS].map(|name| tensors.get(name).map(Tensor::to_f64));
        let (ids, mut sequences) = (ids.unwrap_or_default(), Self::new(limits));
        let mut add = |start: usize| {
            let mut sequence = Sequence::default();
            for at in (start..start + len).filter(|&at| mask.as_ref().is_none_or(|mask| mask[at] != 0.0)) {
                let (id, label) = (ids[at], labels.as_ref().map_or(ids[at], |labels| labels[at]));
                ensure!((0.0..=u32::MAX.into()).contains(&id), Input, "the token id {id} is out of range");
                ensure!(
                    [id, IGNORED].contains(&label),
                    Input,
                    "the label of token {id} is {label}, not itself or -100"
                );
                sequence.extend(&[id as u32], label == id);
            }
            sequences.push(vec![sequence])
        };
        (0..ids.len()).step_by(len).try_for_each(|start| add(start).at(|| format!("example {}", start / len)))?;
        Ok(sequences)
    }

    pub(super) fn push(&mut self, example: Vec<Sequence>) -> Result<()> {
        let vocab = self.limits.vocab;
        for Sequence { tokens, learnt } in &example {
            self.check_length(tokens.len())?;
            ensure!(learnt.iter().skip(1).any(|&learnt| learnt), Input, "it has no token to predict");
            if let Some(id) = tokens.iter().find(|&&id| id as usize >= vocab) {
                bail!(Input, "it has the token id {id}, but the vocabulary has {vocab} tokens");
            }
        }
        self.examples.push(example);
        Ok(())
    }

    pub(super) fn check_length(&self, len: usize) -> Result<()> {
        let (read, context) = (len.saturating_sub(1), self.limits.context);
        ensure!(read <= context, Limit, "it is too long: {read} tokens, where the context holds {context}");
        Ok(())
    }

    pub(super) fn count(&self) -> usize {
        self.examples.len()
    }

    pub(super) fn hash(&self, hasher: &mut impl Hasher) {
        self.examples.hash(hasher);
    }

    /// One step with the sequences end to end, which wants the rows before the tokens that are learnt.
    pub(super) fn batch(&self, examples: &[usize]) -> Batch {
        let [mut tokens, mut positions, mut lengths, mut rows, mut labels] = [const { Vec::<i64>::new() }; 5];
        for sequence in examples.iter().flat_map(|&example| &self.examples[example]) {
            let read = sequence.tokens.len() - 1;
            for position in 0..read {
                if sequence.learnt[position + 1] {
                    rows.push(tokens.len() as i64);
                    labels.push(sequence.tokens[position + 1].into());
                }
                tokens.push(sequence.tokens[position].into());
            }
            positions.extend(0..read as i64);
            lengths.push(read as i64);
        }
        let (count, slots, past) = (tokens.len(), (0..lengths.len() as i64).collect(), vec![0; lengths.len()]);
        let values = [tokens, positions, slots, past, lengths, rows, labels].map(Tensor::vector);
        let inputs = INPUTS.into_iter().chain([LABELS]).map(String::from).zip(values);
        Batch { inputs: inputs.chain(splice::nothing(self.limits.splice)).collect(), tokens: count }
    }
}
