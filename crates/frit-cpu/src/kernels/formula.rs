//! One or more `f32` elementwise ops, applied to a block at a time while it is in the first-level cache.
//!
//! A condition is held as 1 or 0.

use frit_base::Result;
use frit_ir::{Binary, DType, Function, Op, Unary};
use frit_opt::MAX_FORMULA;

use super::walk::Walk;
use super::{Call, GRAIN, Tuned, elementwise};
use crate::arena::Scratch;

const BLOCK: usize = 1024;
const MAX_OPERANDS: usize = MAX_FORMULA + 1;

/// An op, and the values that it reads. They are numbered through the operands and then the terms.
#[derive(Clone, Copy)]
pub(super) enum Term {
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
    Select(usize, usize, usize),
}

enum Operand<'a> {
    /// One number for each element, or one for all.
    Floats(&'a [f32]),
    Broadcast(&'a [f32], Walk<1>),
    Flags(&'a [u8], Walk<1>),
}

/// The terms of a formula whose inputs come first.
pub(super) fn terms(formula: &Function) -> Vec<Term> {
    let terms = formula.nodes().iter().filter_map(|node| match (&node.op, node.inputs.as_slice()) {
        (&Op::Unary { kind }, [x]) => Some(Term::Unary(kind, x.node)),
        (&Op::Binary { kind }, [a, b]) => Some(Term::Binary(kind, a.node, b.node)),
        (Op::Select, [condition, a, b]) => Some(Term::Select(condition.node, a.node, b.node)),
        _ => None,
    });
    terms.collect()
}

/// A kernel that gives the last of the `terms`.
pub(super) fn compile(terms: Vec<Term>) -> Tuned {
    let grain = if let [Term::Binary(..)] = terms[..] { GRAIN } else { GRAIN / 4 };
    Box::new(move |call| evaluate(call, &terms, grain))
}

fn evaluate(call: Call<'_>, terms: &[Term], grain: usize) -> Result<()> {
    let (isa, count, total) = (call.isa, call.inputs.len(), call.shape.iter().product::<usize>());
    let mut operands = [const { Operand::Floats(&[]) }; MAX_OPERANDS];
    for (index, operand) in operands[..count].iter_mut().enumerate() {
        let (x, walk) = (call.input(index), || Walk::broadcast(call.input(index).shape, call.shape));
        *operand = match (x.dtype, x.bytes) {
            (DType::Bool, [0]) => Operand::Floats(&[0.0]),
            (DType::Bool, [_]) => Operand::Floats(&[1.0]),
            (DType::Bool, flags) => Operand::Flags(flags, walk()),
            _ => match call.slice(index) {
                x if x.len() == 1 || x.len() == total => Operand::Floats(x),
                x => Operand::Broadcast(x, walk()),
            },
        };
    }
    let scratch = (count + terms.len()) * Scratch::size::<f32>(BLOCK) + Scratch::size::<u8>(BLOCK);
    call.pool.chunks(call.outputs[0].values_mut(), grain, scratch, |start, out: &mut [f32], scratch| {
        for (index, out) in (start..).step_by(BLOCK).zip(out.chunks_mut(BLOCK)) {
            let (len, mut scratch, mut out) = (out.len(), Scratch(&mut *scratch.0), Some(out));
            let mut values = [&[][..]; MAX_OPERANDS + MAX_FORMULA];
            let bytes = scratch.take::<u8>(len);
            for (value, operand) in values.iter_mut().zip(&operands[..count]) {
                *value = match operand {
                    Operand::Floats(x @ [_]) => x,
                    Operand::Floats(x) => &x[index..][..len],
                    Operand::Broadcast(x, walk) => {
                        let block = scratch.take(len);
                        walk.fetch(x, index, block);
                        block
                    }
                    Operand::Flags(flags, walk) => {
                        let block = scratch.take::<f32>(len);
                        walk.fetch(flags, index, bytes);
                        block.iter_mut().zip(&*bytes).for_each(|(out, &flag)| *out = f32::from(flag != 0));
                        block
                    }
                };
            }
            for (place, &term) in terms.iter().enumerate() {
                let block = out.take_if(|_| place + 1 == terms.len()).unwrap_or_else(|| scratch.take(len));
                match term {
                    Term::Unary(kind, x) => {
                        block.copy_from_slice(values[x]);
                        elementwise::unary(isa, kind, block);
                    }
                    Term::Binary(kind, a, b) => elementwise::binary(isa, kind, values[a], values[b], block),
                    Term::Select(holds, a, b) => elementwise::select(isa, values[holds], values[a], values[b], block),
                }
                values[count + place] = block;
            }
        }
        Ok(())
    })
}
