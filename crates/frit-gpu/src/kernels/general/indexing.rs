//! Ops that take indices. A table larger than a binding is taken a piece at a time, each serving the indices within it.

use std::ops::Range;

use frit_ir::{DType, Reduction};
use frit_kernel::{Val, fail, input, output, param, repeat, when};

use super::element::{Element, width};
use super::map::mover;
use super::walk::Walk;
use super::{MAX_TRIPS, around, as_rows};
use crate::kernels::{INDEX_OUT_OF_RANGE, Run, Setup};

/// The entries of an axis that one launch serves.
#[derive(Clone, Copy)]
struct Piece {
    whole: Val<u32>,
    first: Val<u32>,
    len: Val<u32>,
    step: Val<u32>,
}

impl Piece {
    fn declare() -> Self {
        Self { whole: param(), first: param(), len: param(), step: param() }
    }

    fn params(whole: usize, piece: &Range<usize>, step: usize) -> [usize; 4] {
        [whole, piece.start, piece.len().min(whole), step]
    }

    /// Gives `visit` the distance to the entry that an index names, if it is in this piece. One beyond the axis fails.
    fn find(self, index: Element, visit: impl FnOnce(Val<u32>)) {
        let [low, high] = index.extended();
        let is_valid = high.eq(0) & low.lt(self.whole);
        when(!is_valid, || {
            let fits = high.eq((low.reinterpret::<i32>() >> 31).reinterpret::<u32>());
            fail(INDEX_OUT_OF_RANGE, fits.select(low, (high >> 31) + i32::MAX as u32));
        });
        when(is_valid & (low - self.first).lt(self.len), || visit((low - self.first) * self.step));
    }
}

/// How far so many entries reach, if they are `step` apart.
pub(super) fn reach(entries: usize, step: usize) -> usize {
    entries.saturating_sub(1) * step + 1
}

/// Without an axis it is a pick, in which each row has its own indices.
pub(super) fn gather(setup: &mut Setup<'_>, axis: Option<usize>) -> Run {
    let [dtype, index_type] = [0, 1].map(|input| setup.ty(input).dtype);
    let mut walk = Walk::new(setup, "gather", 3, |[from, at, to]| {
        let (x, indices, out) = (input(), input(), output());
        let index = Element::load(index_type, indices, at);
        Piece::declare().find(index, |distance| Element::load(dtype, x, from + distance).store(out, to));
    });
    Box::new(move |call| {
        let (shape, index_shape, words) = (call.shape(0), call.shape(1), width(dtype));
        let [outer, whole, inner] = around(&shape, axis.unwrap_or(shape.len() - 1));
        let count = if axis.is_some() { index_shape.iter().product() } else { as_rows(&index_shape)[1] };
        // Even an empty axis has its indices checked.
        for piece in call.by_rows(whole.max(1), inner * words) {
            let x = call.input(0)?.skip((piece.start * inner * words) as u64);
            walk.over(&[outer, count, inner]).strided(x, words, [whole * inner, 0, 1], reach(piece.len(), inner));
            walk.strided(call.input(1)?, width(index_type), [if axis.is_some() { 0 } else { count }, 1, 0], 1);
            walk.dense(call.result(0), words, 1).launch(call, &Piece::params(whole, &piece, inner))?;
        }
        Ok(())
    })
}

/// A thread takes one column through the updates, which keeps their order.
pub(super) fn scatter(setup: &mut Setup<'_>, combine: Option<Reduction>) -> Run {
    let (dtype, (mut copy, words)) = (setup.ty(0).dtype, mover(setup));
    let mut walk = Walk::new(setup, "scatter", 1, |[first, from, to]| {
        let (indices, updates, out, piece, count) = (input(), input(), output(), Piece::declare(), param::<u32>());
        repeat(count, |at| {
            piece.find(Element::load(DType::I64, indices, first + at), |distance| {
                let update = Element::load(dtype, updates, from + at * piece.step);
                let combined =
                    |kind: Reduction| Element::reload(dtype, out, to + distance).binary(kind.step(), update).narrowed();
                combine.map_or(update, combined).store(out, to + distance);
            });
        });
    });
    Box::new(move |call| {
        let ([_, whole, inner], count, out) = (around(&call.shape(0), 0), call.shape(1)[0], call.result(0));
        copy.over(&[whole * inner]).dense(call.input(0)?, words, 1).dense(out, words, 1).launch(call, &[])?;
        let skip = |entries: usize| (entries * inner * words) as u64;
        let most = (call.target().binding_words / skip(1).max(2)).clamp(1, MAX_TRIPS as u64) as usize;
        for piece in call.by_rows(whole, inner * words) {
            let [whole, start, len, step] = Piece::params(whole, &piece, inner);
            for first in (0..count).step_by(most) {
                let count = most.min(count - first);
                walk.over(&[inner]).strided(call.input(1)?.skip(2 * first as u64), 2, [0], count);
                walk.strided(call.input(2)?.skip(skip(first)), words, [1], reach(count, inner));
                walk.strided(out.skip(skip(start)), words, [1], reach(len, inner));
                walk.launch(call, &[whole, start, len, step, count])?;
            }
        }
        Ok(())
    })
}
