//! Matmuls by packed weights, with what comes before and after them.
#![allow(unsafe_code)]

use frit_base::{Context, Result, error};
use frit_ir::{Function, Id, Member, Node, Op, Weight};
use frit_opt::MAX_MEMBERS;
use frit_quant::{Packed, Panels};
use frit_simd::Isa;

use super::epilogue::{Epilogue, Target};
use super::{Call, Tuned};
use crate::Cpu;
use crate::arena::{Disjoint, Scratch};
use crate::matmul::{self, BLOCK, Form, Input, Prelude, STRIP};
use crate::pool::Pool;

/// The epsilon of a norm, and the block of a rotation, that the activations go through.
type Before = (Option<f32>, Option<usize>);

pub(super) struct Matmul {
    /// The weight's name, for messages.
    pub name: String,
    pub weight: Panels,
    form: Form,
}

impl Matmul {
    pub fn new(weight: &Packed, name: String, int8: bool, cpu: &Cpu) -> Result<Self> {
        let weight = weight.panels(cpu.threads()).at(|| &name)?.clone();
        Ok(Self { form: Form::of(cpu.isa(), weight.format(), int8), name, weight })
    }

    fn strips(&self) -> usize {
        self.weight.rows().div_ceil(STRIP)
    }
}

/// The packed weight at `id`, and its name for messages.
pub(super) fn packed_weight(function: &Function, id: Id) -> Result<(&Packed, String)> {
    let name = function.node(id).describe();
    let Some(Weight::Packed(weight)) = function.constant(id) else {
        return Err(error!(Graph, "{name} is not a packed weight"));
    };
    Ok((weight, name))
}

/// Where each member's weight is among a projection's inputs.
pub(super) fn positions(op: &Op) -> impl Iterator<Item = usize> {
    let (first, members) = match op {
        Op::Project { norm, hadamard, members, .. } => {
            (1 + usize::from(norm.is_some()) + usize::from(hadamard.is_some()), &members[..])
        }
        _ => (0, &[][..]),
    };
    members.iter().scan(first, |next, member| Some(std::mem::replace(next, *next + member.inputs())))
}

pub(super) fn compile(
    function: &Function,
    node: &Node,
    before: Before,
    members: &[Member],
    gated: bool,
    cpu: &Cpu,
) -> Result<Tuned> {
    let members: Vec<(Member, usize)> = members.iter().copied().zip(positions(&node.op)).collect();
    let matmul = |&(member, position): &(Member, usize)| {
        let (weight, name) = packed_weight(function, node.inputs[position])?;
        Matmul::new(weight, name, member.int8, cpu)
    };
    let matmuls: Vec<Matmul> = members.iter().map(matmul).collect::<Result<_>>()?;
    Ok(Box::new(move |call| run(call, before, &members, &matmuls, gated)))
}

fn run(
    call: Call<'_>,
    (norm, hadamard): Before,
    members: &[(Member, usize)],
    matmuls: &[Matmul],
    gated: bool,
) -> Result<()> {
    let prelude = Prelude {
        norm: norm.map(|epsilon| (call.slice::<f32>(1), epsilon)),
        rotation: hadamard.map(|block| (call.slice::<f32>(members[0].1 - 1), block)),
    };
    let mut epilogues = [Epilogue::default(); MAX_MEMBERS];
    epilogues
        .iter_mut()
        .zip(members)
        .for_each(|(slot, &(member, position))| *slot = Epilogue::of(&call, member, position));
    let (x, width, forms) =
        (call.slice::<f32>(0), matmuls[0].weight.columns(), matmuls.iter().map(|matmul| matmul.form));
    let input = Input::prepare(call.isa, call.pool, &mut call.workspace.rooms, x, width, prelude, forms)?;

    let mut rooms = call.outputs.iter_mut();
    let outputs =
        [(); MAX_MEMBERS].map(|()| Disjoint::new(rooms.next().map_or(&mut [][..], |room| room.values_mut::<f32>())));
    let target = |index: usize| Target {
        epilogue: epilogues[index],
        out: &outputs[index],
        stride: matmuls[index].weight.rows(),
        top: 0,
        left: 0,
    };
    multiply(call.isa, call.pool, &input, matmuls, &target, gated)
}

/// Multiplies `input` by each weight, into its own `target`. If `gated`, the product of the two goes to the first's.
pub(super) fn multiply<'a>(
    isa: Isa,
    pool: &mut Pool,
    input: &Input<'_>,
    matmuls: &[Matmul],
    target: &(dyn Fn(usize) -> Target<'a> + Sync),
    gated: bool,
) -> Result<()> {
    // The two sides of a gate are computed by the same task.
    let (tokens, strips) =
        (input.tokens(), matmuls[..if gated { 1 } else { matmuls.len() }].iter().map(Matmul::strips).sum::<usize>());
    let block = tokens.div_ceil(tokens.div_ceil(BLOCK)).next_multiple_of(matmul::TOKEN_TILE).min(tokens);
    let blocks = tokens.div_ceil(block);
    // Whichever side is larger is read once, while the other stays in cache.
    let by_block = blocks > 4 && tokens > strips * STRIP;
    let scratch = matmul::SCRATCH + 2 * Scratch::size::<f32>(block * STRIP);
    pool.run(strips * blocks, scratch, |task, mut scratch| {
        let (mut strip, first) =
            if by_block { (task % strips, task / strips * block) } else { (task / blocks, task % blocks * block) };
        let mut index = 0;
        while strip >= matmuls[index].strips() {
            (strip, index) = (strip - matmuls[index].strips(), index + 1);
        }
        let (tokens, columns) =
            (first..tokens.min(first + block), strip * STRIP..matmuls[index].weight.rows().min((strip + 1) * STRIP));
        let room = scratch.take::<u8>(matmul::SCRATCH);
        let mut compute = |index: usize| {
            let (Matmul { name, weight, form }, sums) = (&matmuls[index], scratch.take::<f32>(tokens.len() * STRIP));
            matmul::strip(isa, weight, 0, strip, input, *form, tokens.clone(), room, sums).at(|| name)?;
            target(index).begin(isa, sums, &columns);
            Result::<&[f32]>::Ok(sums)
        };
        let (sums, factors) = (compute(index)?, gated.then(|| compute(1)).transpose()?);
        // SAFETY: each task has its own tokens and columns of one target.
        unsafe { target(index).deliver(isa, sums, factors, first, &columns) };
        Ok(())
    })
}
