//! Kernels that combine or order the elements along one axis.

use frit_base::Result;
use frit_ir::{DType, Reduction};
use frit_simd::{LANES, vectorized};

use super::elementwise::{larger, smaller};
use super::wide::{BLOCK, Wide, widened};
use super::{Call, GRAIN, whole_rows};
use crate::arena::Scratch;

/// The size of an axis, and the number of elements after it.
fn around(shape: &[usize], axis: usize) -> (usize, usize) {
    (shape[axis], shape[axis + 1..].iter().product())
}

/// Results in a task, if each takes `size` elements and `inner` of them lie side by side.
fn share(size: usize, inner: usize) -> usize {
    GRAIN.div_ceil(size.max(1)).next_multiple_of(inner.min(BLOCK / 2))
}

/// Cuts `len` results from `start` into runs whose elements lie side by side. Each is its place among the
/// `len`, its length, and its first element.
fn runs(start: usize, len: usize, (size, inner): (usize, usize)) -> impl Iterator<Item = (usize, usize, usize)> {
    let run = move |done: usize| {
        let (outer, column) = ((start + done) / inner, (start + done) % inner);
        (done < len).then(|| (done, (inner - column).min(len - done).min(BLOCK), outer * size * inner + column))
    };
    std::iter::successors(run(0), move |&(done, len, _)| run(done + len))
}

pub(super) fn reduce(call: Call<'_>, kind: Reduction, axis: usize) -> Result<()> {
    let x = call.input(0);
    if x.dtype != DType::F32 {
        return widened!(x.dtype, reduce_widened)(call, kind, axis);
    }
    let (x, (size, inner), isa) = (call.slice::<f32>(0), around(x.shape, axis), call.isa);
    call.pool.chunks(call.outputs[0].values_mut(), share(size, inner), 0, |start, out: &mut [f32], _| {
        out.fill(kind.identity() as f32);
        vectorized!(isa, |_s| match kind {
            Reduction::Sum => fold(x, (size, inner), start, out, |a, b| a + b),
            Reduction::Product => fold(x, (size, inner), start, out, |a, b| a * b),
            Reduction::Min => fold(x, (size, inner), start, out, smaller),
            Reduction::Max => fold(x, (size, inner), start, out, larger),
        });
        Ok(())
    })
}

/// Combines into `out`, the results from `start` on, their elements of `x`.
#[inline(always)]
fn fold(x: &[f32], (size, inner): (usize, usize), start: usize, out: &mut [f32], step: impl Fn(f32, f32) -> f32) {
    if inner > 1 {
        for (done, len, first) in runs(start, out.len(), (size, inner)) {
            for entry in 0..size {
                let pairs = out[done..][..len].iter_mut().zip(&x[first + entry * inner..]);
                pairs.for_each(|(result, &value)| *result = step(*result, value));
            }
        }
        return;
    }
    for (row, result) in (start..).zip(out) {
        let ((vectors, rest), mut lanes) = (x[row * size..][..size].as_chunks::<LANES>(), [*result; LANES]);
        for vector in vectors {
            (0..LANES).for_each(|lane| lanes[lane] = step(lanes[lane], vector[lane]));
        }
        lanes.iter_mut().zip(rest).for_each(|(lane, &value)| *lane = step(*lane, value));
        for half in [8, 4, 2, 1] {
            (0..half).for_each(|lane| lanes[lane] = step(lanes[lane], lanes[lane + half]));
        }
        *result = lanes[0];
    }
}

fn reduce_widened<W: Wide>(call: Call<'_>, kind: Reduction, axis: usize) -> Result<()> {
    let x = call.input(0);
    let (dtype, element, (size, inner)) = (x.dtype, x.dtype.size(), around(x.shape, axis));
    if size == 0 {
        // A float saturates to the extremes of a narrow type, where an integer would wrap.
        call.outputs[0].values_mut().chunks_mut(element).for_each(|out| f64::write(dtype, &[kind.identity()], out));
        return Ok(());
    }
    let (share, scratch) = (share(size, inner) * element, 2 * Scratch::size::<W>(BLOCK));
    call.pool.chunks(call.outputs[0].values_mut(), share, scratch, |start, out: &mut [u8], mut scratch| {
        let (results, block) = (scratch.take::<W>(BLOCK), scratch.take::<W>(BLOCK));
        for (done, len, first) in runs(start / element, out.len() / element, (size, inner)) {
            // A row of its own is taken in blocks, whose partial results are then folded in half until one is left.
            let (mut lanes, stride) = if inner == 1 { (size.min(BLOCK), BLOCK) } else { (len, inner) };
            results[..lanes].fill(W::near(kind.identity()));
            for offset in (0..size * inner).step_by(stride) {
                let block = &mut block[..lanes.min(size * inner - offset)];
                W::read(dtype, &x.bytes[(first + offset) * element..], block);
                W::binary(kind.step(), results, block)?;
            }
            while lanes > len {
                let (low, high) = results[..lanes].split_at_mut(lanes.div_ceil(2));
                lanes = W::binary(kind.step(), low, high).map(|()| low.len())?;
            }
            W::write(dtype, &results[..len], &mut out[done * element..]);
        }
        Ok(())
    })
}

pub(super) fn cumsum(call: Call<'_>, axis: usize) -> Result<()> {
    fn each<W: Wide>(call: Call<'_>, axis: usize) -> Result<()> {
        let x = call.input(0);
        let (dtype, element, (size, inner)) = (x.dtype, x.dtype.size(), around(x.shape, axis));
        let (slab, scratch) = (size * inner * element, Scratch::size::<W>(inner) + Scratch::size::<W>(BLOCK));
        call.pool.chunks(
            call.outputs[0].values_mut(),
            whole_rows(slab),
            scratch,
            |start, out: &mut [u8], mut scratch| {
                let (sums, block) = (scratch.take::<W>(inner), scratch.take::<W>(BLOCK));
                for (out, x) in out.chunks_mut(slab).zip(x.bytes[start..].chunks(slab)) {
                    sums.fill(W::near(0.0));
                    let mut columns = (0..inner).cycle();
                    for (out, x) in out.chunks_mut(BLOCK * element).zip(x.chunks(BLOCK * element)) {
                        let block = &mut block[..x.len() / element];
                        W::read(dtype, x, block);
                        for (value, column) in block.iter_mut().zip(&mut columns) {
                            sums[column] = sums[column].plus(*value);
                            *value = sums[column];
                        }
                        W::write(dtype, block, out);
                    }
                }
                Ok(())
            },
        )
    }
    widened!(call.input(0).dtype, each)(call, axis)
}

pub(super) fn argsort(call: Call<'_>, descending: bool) -> Result<()> {
    fn each<W: Wide>(call: Call<'_>, descending: bool) -> Result<()> {
        let (x, width) = (call.input(0), call.width());
        let (share, scratch) = ((GRAIN / 16).next_multiple_of(width), Scratch::size::<W>(width));
        call.pool.chunks(call.outputs[0].values_mut(), share, scratch, |start, out: &mut [i64], mut scratch| {
            let row = scratch.take::<W>(width);
            for (first, order) in (start..).step_by(width).zip(out.chunks_mut(width)) {
                W::read(x.dtype, &x.bytes[first * x.dtype.size()..], row);
                order.iter_mut().zip(0..).for_each(|(slot, index)| *slot = index);
                order.sort_unstable_by(|&i, &j| {
                    let (a, b) = (row[i as usize], row[j as usize]);
                    let rising = a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
                    if descending { rising.reverse() } else { rising }.then(i.cmp(&j))
                });
            }
            Ok(())
        })
    }
    widened!(call.input(0).dtype, each)(call, descending)
}
