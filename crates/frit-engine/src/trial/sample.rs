//! The inputs of a trial.

use frit_base::Result;
use frit_ir::{Executor, Function, Id, Op, Tensor, step};
use frit_package::encoder::{SEQUENCE_INPUTS, TOKEN_INPUTS};
use frit_package::splice;
use frit_text::Passage;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Sequence, batch_inputs, in_order};

/// The single tokens that end a decoder's sample: enough for a device to record a step and replay it.
const DECODED: usize = 3;

/// The inputs of a few runs in a row. The first starts from no state, so it can be repeated.
#[derive(Clone, Debug)]
pub struct Sample(pub(super) Vec<Vec<Tensor>>);

impl Sample {
    /// One run.
    pub fn of_inputs(inputs: Vec<Tensor>) -> Self {
        Self(vec![inputs])
    }

    /// A decoder's steps through sequences of `len` tokens: a token of each, a prompt, and a few more single tokens.
    pub fn of_tokens(function: &Function, ids: &[i64], len: usize) -> Self {
        let mut cuts = Vec::from_iter([0].into_iter().chain([1]).chain(len.saturating_sub(DECODED).max(1)..=len));
        cuts.dedup();
        let step = |cut: &[usize]| {
            let (slots, past, length) = (0..(ids.len() / len) as i64, cut[0] as i64, (cut[1] - cut[0]) as i64);
            let inputs: [Vec<i64>; step::INPUTS.len()] = [
                ids.chunks(len).flat_map(|ids| &ids[cut[0]..cut[1]]).copied().collect(),
                slots.clone().flat_map(|_| past..past + length).collect(),
                slots.clone().collect(),
                slots.clone().map(|_| past).collect(),
                slots.clone().map(|_| length).collect(),
                slots.map(|slot| (slot + 1) * length - 1).collect(),
            ];
            let rest = splice::nothing(splice::width(function)).map(|(_, empty)| empty);
            inputs.map(Tensor::vector).into_iter().chain(rest).collect()
        };
        Self(cuts.windows(2).map(step).collect())
    }

    /// Whether `function` is a decoder's.
    pub fn takes_steps(function: &Function) -> bool {
        splice::takes_steps(function)
    }

    /// So many sequences of `len` random tokens, if `function` is a decoder's or an encoder's.
    pub fn random(function: &Function, sequences: usize, len: usize) -> Option<Self> {
        let (vocabulary, mut random) = (vocabulary(function)?, ChaCha8Rng::seed_from_u64(0));
        let ids = Vec::from_iter((0..sequences * len).map(|_| random.random_range(0..vocabulary)));
        if Self::takes_steps(function) {
            return Some(Self::of_tokens(function, &Vec::from_iter(ids.into_iter().map(i64::from)), len));
        }
        let declared = function.inputs();
        let encodes = declared.iter().map(|(name, _)| &**name).eq(TOKEN_INPUTS.into_iter().chain(SEQUENCE_INPUTS));
        let passages = ids.chunks(len).map(|ids| Passage { ids: ids.into(), types: vec![0; len], lost: 0 });
        let batch = batch_inputs(&Vec::from_iter(passages.map(|passage| Sequence { number: 0, passage, skipped: 0 })));
        let inputs = in_order(&declared, &batch).ok().filter(|_| encodes)?;
        Some(Self::of_inputs(inputs.into_iter().cloned().collect()))
    }

    /// The bytes of all inputs.
    pub fn size(&self) -> usize {
        self.0.iter().flatten().map(|input| input.bytes().len()).sum()
    }

    /// The outputs of each run.
    pub(super) fn outputs(&self, executor: &mut dyn Executor, function: &Function) -> Result<Vec<Vec<Tensor>>> {
        self.0.iter().map(|inputs| run(executor, inputs).and_then(|()| outputs(executor, function))).collect()
    }
}

pub(super) fn run(executor: &mut dyn Executor, inputs: &[Tensor]) -> Result<()> {
    executor.run(&Vec::from_iter(inputs.iter().map(Tensor::view)))
}

pub(super) fn outputs(executor: &dyn Executor, function: &Function) -> Result<Vec<Tensor>> {
    (0..function.outputs.len()).map(|index| executor.output(index).to_tensor()).collect()
}

/// The rows of the table in which the input `tokens` is looked up.
fn vocabulary(function: &Function) -> Option<u32> {
    let is_tokens = |id: Id| matches!(&function.node(id).op, Op::Input { name, .. } if &**name == "tokens");
    let look_up =
        function.nodes().iter().find(|node| node.op == Op::Gather { axis: 0 } && is_tokens(node.inputs[1]))?;
    function.ty(look_up.inputs[0]).shape[0].as_size()?.try_into().ok().filter(|&rows| rows > 0)
}
