//! The product of two values that are both computed. Its right side is laid into panels as it is read.
#![allow(unsafe_code)]

use frit_base::Result;
use frit_simd::{LANES, with_token};

use super::Call;
use super::walk::{Walk, strides};
use crate::arena::{Disjoint, Scratch};
use crate::matmul::float::{Ahead, F32, Product};
use crate::matmul::{BLOCK, CHUNK, STRIP, pack};

pub(super) fn matmul(call: Call<'_>, transposed: bool) -> Result<()> {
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
