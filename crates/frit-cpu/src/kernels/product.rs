//! The product of two values that are both computed. Its right side is laid into panels as it is read.
#![allow(unsafe_code)]

use frit_base::Result;
use frit_simd::{LANES, with_token};

use super::slabs::{self, Right};
use super::walk::{Walk, strides};
use super::{Call, GRAIN};
use crate::arena::{Disjoint, Scratch};
use crate::matmul::float::{Ahead, F32, Product, TILE};
use crate::matmul::{BLOCK, CHUNK, STRIP, pack};

/// The most numbers in a right side that stays in the second-level cache as a whole, as a low-rank factor does.
const SMALL: usize = 96 << 10;

/// Every way gives each result the same chain of sums.
pub(super) fn matmul(call: Call<'_>, transposed: bool) -> Result<()> {
    let (a, b, n) = (call.slice::<f32>(0), call.slice::<f32>(1), call.width());
    let k = call.input(0).shape[call.input(0).shape.len() - 1];
    // How many rows meet the right side, if it is one matrix.
    let rows = if k > 0 && b.len() == k * n { a.len() / k } else { 0 };
    if rows > LANES && k * n.next_multiple_of(LANES) <= SMALL {
        by_small(call, transposed, k)
    } else if rows > STRIP && n > STRIP {
        slabs::multiply(call, if transposed { Right::Transposed(b) } else { Right::Plain(b) }, k)
    } else {
        by_strips(call, transposed)
    }
}

/// Lays the right side out once. Each task then reads and writes whole rows, in order.
fn by_small(call: Call<'_>, transposed: bool, k: usize) -> Result<()> {
    let (a, b, n, isa) = (call.slice::<f32>(0), call.slice::<f32>(1), call.width(), call.isa);
    let (padded, out) = (n.next_multiple_of(LANES), call.outputs[0].values_mut::<f32>());
    let weights = call.workspace.lists[0].hold::<[f32; LANES]>(padded / LANES * k)?;
    call.pool.chunks(weights, (GRAIN / 2 / LANES).next_multiple_of(k), 0, |start, panels, _| {
        let (left, count) = (start / k * LANES, (panels.len() / k * LANES).min(n - start / k * LANES));
        if transposed {
            pack::rows(isa, &b[left * k..], k, count, k, panels, k);
        } else {
            pack::columns(isa, &b[left..], n, count, k, panels, k);
        }
        Ok(())
    })?;
    let (weights, each) = (&*weights, (16 * GRAIN).div_ceil(k * padded).next_multiple_of(TILE));
    call.pool.chunks(out, each * n, Scratch::size::<f32>(each * padded), |start, out, mut scratch| {
        let (x, tokens) = (&a[start / n * k..], out.len() / n);
        let product = Product::<F32> {
            weights,
            panel_stride: k,
            panels: padded / LANES,
            columns: k,
            x,
            x_stride: k,
            tokens,
            ahead: Ahead::By(0),
        };
        let write = |sums: &mut [f32]| with_token!(isa, |s| product.write(s, false, sums, padded));
        if n == padded {
            write(out);
        } else {
            let sums = scratch.take(tokens * padded);
            write(sums);
            out.chunks_mut(n).zip(sums.chunks(padded)).for_each(|(out, sums)| out.copy_from_slice(&sums[..n]));
        }
        Ok(())
    })
}

/// Each task lays out the strip of the right side that it needs.
fn by_strips(call: Call<'_>, transposed: bool) -> Result<()> {
    let (a, b, isa) = (call.slice::<f32>(0), call.slice::<f32>(1), call.isa);
    let (stack, matrix) = call.shape.split_at(call.shape.len() - 2);
    let (m, n, k) = (matrix[0], matrix[1], call.input(0).shape[call.input(0).shape.len() - 1]);
    let outer =
        [0, 1].map(|input| call.input(input).shape).map(|shape| strides(&shape[..shape.len() - 2], stack.len()));
    let (walk, (row_step, column_step)) = (Walk::new(stack, outer), if transposed { (k, 1) } else { (1, n) });

    let (strips, blocks, out) =
        (n.div_ceil(STRIP), m.div_ceil(BLOCK), Disjoint::new(call.outputs[0].values_mut::<f32>()));
    let scratch = Scratch::size::<f32>(STRIP * CHUNK) + Scratch::size::<f32>(BLOCK * STRIP);
    call.pool.run(stack.iter().product::<usize>() * strips * blocks, scratch, |task, mut scratch| {
        let (matrix, left, top) = (task / blocks / strips, task / blocks % strips * STRIP, task % blocks * BLOCK);
        let ([a_matrix, b_matrix], width, tokens) =
            (walk.run(matrix, 1).starts, STRIP.min(n - left), BLOCK.min(m - top));
        let (panels, sums) = (scratch.take::<[f32; LANES]>(STRIP / LANES * CHUNK), scratch.take::<f32>(tokens * STRIP));
        sums.fill(0.0);
        for first in (0..k).step_by(CHUNK) {
            let (columns, b) = (CHUNK.min(k - first), &b[b_matrix * k * n + left * row_step + first * column_step..]);
            let lay_out = if transposed { pack::rows } else { pack::columns };
            lay_out(isa, b, if transposed { k } else { n }, width, columns, panels, CHUNK);
            let x = &a[(a_matrix * m + top) * k + first..];
            let product = Product::<F32> {
                weights: panels,
                panel_stride: CHUNK,
                panels: width.div_ceil(LANES),
                columns,
                x,
                x_stride: k,
                tokens,
                ahead: Ahead::By(0),
            };
            with_token!(isa, |s| product.write(s, true, sums, STRIP));
        }
        for (row, sums) in (matrix * m + top..).zip(sums.chunks(STRIP)) {
            // SAFETY: each task has its own rows and columns of one matrix.
            unsafe { out.part(row * n + left, width) }.copy_from_slice(&sums[..width]);
        }
        Ok(())
    })
}
