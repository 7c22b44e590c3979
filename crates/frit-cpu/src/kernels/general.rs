//! Functions of single elements of any type.

use bytemuck::Pod;
use frit_base::Result;
use frit_ir::{Binary, DType, Dim, Unary};

use super::walk::Walk;
use super::wide::{BLOCK, Wide, widened};
use super::{Call, GRAIN, sized};
use crate::arena::Scratch;

/// Given the place of a block in the result, fills the block with the help of a spare one.
type Compute<'a, W> = &'a (dyn Fn(usize, &mut [W], &mut [W]) -> Result<()> + Sync);

/// Fills a result of type `to`, a block at a time.
fn blocks<W: Wide>(call: Call<'_>, to: DType, compute: Compute<'_, W>) -> Result<()> {
    let (size, scratch) = (to.size(), 2 * Scratch::size::<W>(BLOCK));
    call.pool.chunks(call.outputs[0].values_mut(), GRAIN / 2 * size, scratch, |start, out: &mut [u8], mut scratch| {
        let (block, spare) = (scratch.take(BLOCK), scratch.take(BLOCK));
        for (index, out) in (start / size..).step_by(BLOCK).zip(out.chunks_mut(BLOCK * size)) {
            let len = out.len() / size;
            compute(index, &mut block[..len], &mut spare[..len])?;
            W::write(to, &block[..len], out);
        }
        Ok(())
    })
}

/// Applies a function, if there is one, and converts to the type `to`.
fn map<W: Wide>(call: Call<'_>, kind: Option<Unary>, to: DType) -> Result<()> {
    let x = call.input(0);
    blocks::<W>(call, to, &|index, block, _| {
        W::read(x.dtype, &x.bytes[index * x.dtype.size()..], block);
        kind.into_iter().for_each(|kind| W::unary(kind, block));
        Ok(())
    })
}

pub(super) fn unary(call: Call<'_>, kind: Unary) -> Result<()> {
    let dtype = call.input(0).dtype;
    // As a float, a `bool` is negated as a whole rather than bit by bit.
    widened!(if dtype == DType::Bool { DType::F64 } else { dtype }, map)(call, Some(kind), dtype)
}

pub(super) fn cast(call: Call<'_>, to: DType) -> Result<()> {
    let from = call.input(0).dtype;
    // Integers of up to 32 bits become floats exactly, and in vectors.
    widened!(if to.is_float() && from.size() <= 4 { to } else { from }, map)(call, None, to)
}

pub(super) fn binary(call: Call<'_>, kind: Binary) -> Result<()> {
    fn each<W: Wide>(call: Call<'_>, kind: Binary) -> Result<()> {
        let (a, b) = (call.input(0), call.input(1));
        let [left, right] = [a, b].map(|x| Walk::broadcast(x.shape, call.shape));
        blocks::<W>(call, if kind.compares() { DType::Bool } else { a.dtype }, &|index, block, other| {
            W::fetch(a.dtype, a.bytes, &left, index, block);
            W::fetch(b.dtype, b.bytes, &right, index, other);
            W::binary(kind, block, other)
        })
    }
    widened!(call.input(0).dtype, each)(call, kind)
}

pub(super) fn select(call: Call<'_>) -> Result<()> {
    fn each<T: Pod + Send + Sync>(call: Call<'_>) -> Result<()> {
        let (condition, a, b) = (call.slice::<u8>(0), call.slice::<T>(1), call.slice::<T>(2));
        let walks = [0, 1, 2].map(|input| Walk::broadcast(call.input(input).shape, call.shape));
        let scratch = Scratch::size::<u8>(BLOCK) + Scratch::size::<T>(BLOCK);
        call.pool.chunks(call.outputs[0].values_mut(), GRAIN, scratch, |start, out: &mut [T], mut scratch| {
            let (holds, chosen) = (scratch.take(BLOCK), scratch.take(BLOCK));
            for (index, out) in (start..).step_by(BLOCK).zip(out.chunks_mut(BLOCK)) {
                walks[0].fetch(condition, index, &mut holds[..out.len()]);
                walks[1].fetch(a, index, &mut chosen[..out.len()]);
                walks[2].fetch(b, index, out);
                for ((out, &holds), &chosen) in out.iter_mut().zip(&*holds).zip(&*chosen) {
                    *out = std::hint::select_unpredictable(holds == 0, *out, chosen);
                }
            }
            Ok(())
        })
    }
    sized!(call.input(1).dtype, each)(call)
}

pub(super) fn iota(call: Call<'_>) -> Result<()> {
    call.outputs[0].values_mut::<i64>().iter_mut().zip(0..).for_each(|(out, index)| *out = index);
    Ok(())
}

pub(super) fn size(call: Call<'_>, dim: &Dim) -> Result<()> {
    call.outputs[0].values_mut()[0] = call.values.bindings.number(dim)?;
    Ok(())
}
