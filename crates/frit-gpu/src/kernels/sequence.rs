//! The ops that work along sequences, or keep state from run to run.

use frit_base::Result;
use frit_ir::{DType, Node, Op};

use super::recurrent::{self, Carried};
use super::{Run, attention, state};
use crate::{Call, Queue, Region, Setup};

pub(crate) fn covers(node: &Node) -> bool {
    matches!(node.op, Op::Attention { .. } | Op::CausalConv | Op::DeltaRule { .. }) || node.op.uses_state()
}

pub(crate) fn choose(setup: &mut Setup<'_>) -> Result<Option<Run>> {
    let is_f32 = setup.node.types.first().is_some_and(|ty| ty.dtype == DType::F32);
    Ok(match setup.node.op {
        Op::Append { state } => Some(state::append(setup, state)),
        Op::Read { state, ref size } => Some(state::read(setup, state, size.clone())),
        Op::Load { state } => Some(state::load(state)),
        Op::Store { state } => Some(state::store(state)),
        Op::Attention { options } if is_f32 => attention::given(setup, options),
        Op::CachedAttention { options, keys, values } => Some(attention::cached(setup, options, [keys, values])?),
        Op::CausalConv if is_f32 => recurrent::convolution(setup, Carried::Given),
        Op::CachedConv { state } => recurrent::convolution(setup, Carried::Cached(state)),
        Op::DeltaRule { tiled } if is_f32 => recurrent::delta_rule(setup, Carried::Given, tiled),
        Op::CachedDeltaRule { state, tiled } => recurrent::delta_rule(setup, Carried::Cached(state), tiled),
        _ => None,
    })
}

/// Neighbouring inputs of an op that describe its segments, on the host.
pub(super) struct Lists<const N: usize>([Vec<i64>; N]);

impl<const N: usize> Lists<N> {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Vec::new()))
    }

    pub fn read(&mut self, call: &mut Call<'_>, first_input: usize) -> Result<[&[i64]; N]> {
        (first_input..).zip(&mut self.0).try_for_each(|(input, list)| call.numbers(input, list))?;
        Ok(self.0.each_ref().map(Vec::as_slice))
    }
}

/// Puts `words` on the device and leaves it empty. It is padded, so that its length changes rarely from run to run.
pub(super) fn send(queue: &mut Queue, words: &mut Vec<u32>) -> Result<Region> {
    words.resize(words.len().next_power_of_two().max(16), 0);
    let table = queue.table(words);
    words.clear();
    table
}
