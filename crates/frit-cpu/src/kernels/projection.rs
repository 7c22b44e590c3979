//! Matmuls by packed weights, with what comes before and after them.
#![allow(unsafe_code)]

use frit_base::{Context, Result, error};
use frit_ir::{Function, Member, Node, Op, Weight};
use frit_quant::Panels;
use frit_simd::{Floats, LANES, Simd, prefetch, vectorized};

use super::elementwise::{activate, map};
use super::{Call, Tuned};
use crate::Cpu;
use crate::arena::{Disjoint, Scratch, cast};
use crate::matmul::{self, BLOCK, Form, Input, Prelude, STRIP};

/// How many tokens ahead the rows of a result are asked for.
const ROWS_AHEAD: usize = 6;

/// The epsilon of a norm, and the block of a rotation, that the activations go through.
type Before = (Option<f32>, Option<usize>);

struct Matmul {
    member: Member,
    /// The weight's name, for messages.
    name: String,
    weight: Panels,
    form: Form,
    /// The weight's place among the node's inputs.
    position: usize,
    /// The tasks' strips that belong to the members before this one.
    strips_before: usize,
}

/// Where each member's weight is among a projection's inputs.
pub(super) fn positions(op: &Op) -> impl Iterator<Item = usize> {
    let (first, members) = match op {
        Op::Project { norm, hadamard, members, .. } => {
            (1 + usize::from(norm.is_some()) + usize::from(hadamard.is_some()), &members[..])
        }
        _ => (0, &[][..]),
    };
    members.iter().scan(first, |next, member| {
        Some(std::mem::replace(next, *next + 1 + usize::from(member.bias) + usize::from(member.residual)))
    })
}

pub(super) fn compile(
    function: &Function,
    node: &Node,
    before: Before,
    members: &[Member],
    gated: bool,
    cpu: &Cpu,
) -> Result<Tuned> {
    let (mut matmuls, mut strips) = (Vec::new(), 0);
    for (&member, position) in members.iter().zip(positions(&node.op)) {
        let (id, name) = (node.inputs[position], function.node(node.inputs[position]).describe());
        let Some(Weight::Packed(weight)) = function.constant(id) else {
            return Err(error!(Graph, "{name} is not a packed weight"));
        };
        let weight = weight.panels(cpu.threads()).at(|| &name)?.clone();
        let (form, rows) = (Form::of(cpu.isa(), weight.format(), member.int8), weight.rows());
        matmuls.push(Matmul { member, name, weight, form, position, strips_before: strips });
        // The two sides of a gate are computed by the same task.
        strips += if gated && strips > 0 { 0 } else { rows.div_ceil(STRIP) };
    }
    Ok(Box::new(move |call| run(call, before, &matmuls, gated, strips)))
}

fn run(call: Call<'_>, (norm, hadamard): Before, matmuls: &[Matmul], gated: bool, strips: usize) -> Result<()> {
    let (x, isa, width) = (call.slice::<f32>(0), call.isa, matmuls[0].weight.columns());
    let (norm, tokens) = (norm.map(|epsilon| (call.slice::<f32>(1), epsilon)), x.len() / width);
    let rotation = hadamard.map(|block| (call.slice::<f32>(matmuls[0].position - 1), block));
    let forms = matmuls.iter().map(|matmul| matmul.form);
    let input = Input::prepare(isa, call.pool, &mut call.workspace.rooms, x, width, Prelude { norm, rotation }, forms)?;

    let blocks = tokens.div_ceil(BLOCK);
    let block = tokens.div_ceil(blocks).next_multiple_of(matmul::TOKEN_TILE).min(tokens);
    let mut rooms = call.outputs.iter_mut();
    let outputs: [_; frit_opt::MAX_MEMBERS] =
        std::array::from_fn(|_| Disjoint::new(rooms.next().map_or(&mut [][..], |room| room.values_mut::<f32>())));
    let operand = |position: usize| cast::<f32>(call.values.view(&call.inputs[position]).bytes);
    let scratch = matmul::SCRATCH + 2 * Scratch::size::<f32>(block * STRIP);
    call.pool.run(strips * blocks, scratch, |task, mut scratch| {
        let (strip, first) = (task / blocks, task % blocks * block);
        let index = matmuls.partition_point(|matmul| matmul.strips_before <= strip) - 1;
        let (rows, tokens) = (matmuls[index].weight.rows(), first..tokens.min(first + block));
        let (strip, room) = (strip - matmuls[index].strips_before, scratch.take::<u8>(matmul::SCRATCH));
        let (left, len) = (strip * STRIP, STRIP.min(rows - strip * STRIP));
        let mut compute = |Matmul { member, name, weight, form, position, .. }: &Matmul| {
            let sums = scratch.take::<f32>(tokens.len() * STRIP);
            matmul::strip(isa, weight, 0, strip, &input, *form, tokens.clone(), room, sums).at(|| name)?;
            if member.bias || member.activation.is_some() {
                let bias = if member.bias { &operand(position + 1)[left..][..len] } else { &[] };
                vectorized!(isa, |s| finish(s, member, bias, len, sums));
            }
            Result::<&[f32]>::Ok(sums)
        };
        let Matmul { member, position, .. } = &matmuls[index];
        let (sums, factors) = (compute(&matmuls[index])?, if gated { compute(&matmuls[1])? } else { &[] });
        let residual = if member.residual { operand(position + 1 + usize::from(member.bias)) } else { &[] };
        vectorized!(isa, |s| for ((row, token), sums) in tokens.clone().enumerate().zip(sums.as_chunks::<STRIP>().0) {
            // SAFETY: each task has its own tokens and columns of one result.
            let out = unsafe { outputs[index].part(token * rows + left, len) };
            // Rows lie too far apart for the hardware to foresee them.
            for at in (0..STRIP).step_by(LANES).map(|at| at + ROWS_AHEAD * rows) {
                prefetch(out.as_ptr().wrapping_add(at));
                if member.residual {
                    prefetch(residual.as_ptr().wrapping_add(token * rows + left + at));
                }
            }
            let other = match (gated, member.residual) {
                (true, _) => &factors[row * STRIP..],
                (_, true) => &residual[token * rows + left..],
                _ => sums,
            };
            if len == STRIP {
                deliver(s, gated, member.residual, sums, &other[..STRIP], &mut out[..STRIP]);
            } else {
                deliver(s, gated, member.residual, sums, &other[..len], out);
            }
        });
        Ok(())
    })
}

/// Writes one token's sums: times the `other` side of a gate, plus a residual, or as they are.
#[inline(always)]
fn deliver<S: Simd>(s: S, gated: bool, adds: bool, sums: &[f32; STRIP], other: &[f32], out: &mut [f32]) {
    for at in (0..out.len()).step_by(LANES) {
        let (sum, other) = (s.load_part(&sums[at..], 0.0), s.load_part(&other[at..], 0.0));
        if gated {
            sum * other
        } else if adds {
            sum + other
        } else {
            sum
        }
        .store_part(&mut out[at..]);
    }
}

/// Adds the bias to the first `len` sums of each token, and applies the activation.
#[inline(always)]
fn finish<S: Simd>(s: S, member: &Member, bias: &[f32], len: usize, sums: &mut [f32]) {
    for sums in sums.chunks_mut(STRIP) {
        if member.bias {
            map!(s, sums[..len], |sum, at| sum + s.load_part(&bias[at..], 0.0));
        }
        if let Some(kind) = member.activation {
            activate(s, kind, &mut sums[..len]);
        }
    }
}
