//! What happens to the sums of a matmul or a convolution while they are still in cache.
#![allow(unsafe_code)]

use std::ops::Range;

use frit_ir::{Member, Unary};
use frit_simd::{Floats, Isa, LANES, Simd, prefetch, vectorized};

use super::Call;
use super::elementwise::{activate, map};
use crate::arena::Disjoint;
use crate::matmul::STRIP;

/// How many rows ahead those of a result are asked for.
const ROWS_AHEAD: usize = 6;

/// A member, and its operands.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    member: Member,
    bias: &'a [f32],
    residual: &'a [f32],
}

impl<'a> Epilogue<'a> {
    /// For the member whose weight is input `position`.
    pub fn of(call: &Call<'a>, member: Member, position: usize) -> Self {
        let operand = |present: bool, index: usize| if present { call.slice::<f32>(index) } else { &[] };
        Self {
            member,
            bias: operand(member.bias, position + 1),
            residual: operand(member.residual, position + 1 + usize::from(member.bias)),
        }
    }

    /// Finishes the first `len` of each `stride` sums. They are the outputs from `left` on, and `place` tells where
    /// each row of them starts in the result.
    pub fn apply(
        &self,
        isa: Isa,
        sums: &mut [f32],
        stride: usize,
        len: usize,
        left: usize,
        place: &dyn Fn(usize) -> usize,
    ) {
        let Self { member, bias, residual } = *self;
        if member.bias {
            vectorized!(isa, |s| for sums in sums.chunks_mut(stride) {
                add(s, &mut sums[..len], &bias[left..][..len]);
            });
        }
        member.activation.into_iter().for_each(|kind| activate_all(isa, kind, sums));
        if member.residual {
            vectorized!(isa, |s| for (row, sums) in sums.chunks_mut(stride).enumerate() {
                add(s, &mut sums[..len], &residual[place(row)..][..len]);
            });
        }
        member.last.into_iter().for_each(|kind| activate_all(isa, kind, sums));
    }
}

fn activate_all(isa: Isa, kind: Unary, values: &mut [f32]) {
    vectorized!(isa, |s| activate(s, kind, values));
}

#[inline(always)]
fn add<S: Simd>(s: S, sums: &mut [f32], addend: &[f32]) {
    let ((whole, rest), (addend, addend_rest)) = (sums.as_chunks_mut::<LANES>(), addend.as_chunks::<LANES>());
    for (sums, addend) in whole.iter_mut().zip(addend) {
        *sums = (s.load(sums) + s.load(addend)).to_array();
    }
    map!(s, rest, |sum| sum + s.load_part(addend_rest, 0.0));
}

/// Where a matmul's rows go: into a result whose rows are `stride` long, from row `top` and column `left` on.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub epilogue: Epilogue<'a>,
    pub out: &'a Disjoint<'a, f32>,
    pub stride: usize,
    pub top: usize,
    pub left: usize,
}

impl Target<'_> {
    /// Adds the bias to a strip's sums and applies the activation. `columns` are the strip's among the matmul's.
    pub fn begin(&self, isa: Isa, sums: &mut [f32], columns: &Range<usize>) {
        let Member { bias, activation, .. } = self.epilogue.member;
        if bias || activation.is_some() {
            let first_half = Epilogue { member: Member { bias, activation, ..Member::default() }, ..self.epilogue };
            first_half.apply(isa, sums, STRIP, columns.len(), self.left + columns.start, &|_| 0);
        }
    }

    /// Writes a strip's sums: times the `factors` of a gate, plus a residual, or as they are.
    ///
    /// # Safety
    /// No other thread may deliver any of these columns of the same rows.
    pub unsafe fn deliver(
        &self,
        isa: Isa,
        sums: &[f32],
        factors: Option<&[f32]>,
        first_row: usize,
        columns: &Range<usize>,
    ) {
        let (Epilogue { member, residual, .. }, len) = (self.epilogue, columns.len());
        vectorized!(isa, |s| for (row, sums) in sums.as_chunks::<STRIP>().0.iter().enumerate() {
            let start = (self.top + first_row + row) * self.stride + self.left + columns.start;
            // SAFETY: the caller rules out other writers.
            let out = unsafe { self.out.part(start, len) };
            // Rows lie too far apart for the hardware to foresee them.
            for at in (0..STRIP).step_by(LANES).map(|at| start + at + ROWS_AHEAD * self.stride) {
                prefetch(self.out.address(at));
                if member.residual {
                    prefetch(residual.as_ptr().wrapping_add(at));
                }
            }
            let other = match factors {
                Some(factors) => &factors[row * STRIP..],
                None if member.residual => &residual[start..],
                None => sums,
            };
            if len == STRIP {
                write(s, factors.is_some(), member.residual, sums, &other[..STRIP], &mut out[..STRIP]);
            } else {
                write(s, factors.is_some(), member.residual, sums, &other[..len], out);
            }
            if let Some(kind) = member.last {
                activate(s, kind, out);
            }
        });
    }
}

#[inline(always)]
fn write<S: Simd>(s: S, gated: bool, adds: bool, sums: &[f32; STRIP], other: &[f32], out: &mut [f32]) {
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
