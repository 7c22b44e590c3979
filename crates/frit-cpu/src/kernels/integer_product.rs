//! The product of `i32` matrices, whose sums wrap around.
#![allow(unsafe_code)]

use frit_base::Result;
use frit_simd::{LANES, vectorized};

use super::Call;
use super::walk::{Walk, strides};
use crate::arena::{Disjoint, Scratch};

/// Rows whose sums stay in registers together.
const TILE: usize = 4;
/// Rows in a task, which share the work of laying out its columns.
const ROWS: usize = 128;
/// Terms of each sum that are taken at once.
const DEPTH: usize = 256;

type Lanes = [i32; LANES];

pub(super) fn matmul(call: Call<'_>, transposed: bool) -> Result<()> {
    let (a, b, isa) = (call.slice::<i32>(0), call.slice::<i32>(1), call.isa);
    let (stack, matrix) = call.shape.split_at(call.shape.len() - 2);
    let shapes = [0, 1].map(|input| call.input(input).shape);
    let (m, n, k) = (matrix[0], matrix[1], shapes[0][shapes[0].len() - 1]);
    let walk = Walk::new(stack, shapes.map(|shape| strides(&shape[..shape.len() - 2], stack.len())));

    let (strips, blocks, out) = (n.div_ceil(LANES), m.div_ceil(ROWS), Disjoint::new(call.outputs[0].values_mut()));
    let scratch = Scratch::size::<Lanes>(DEPTH) + Scratch::size::<Lanes>(ROWS);
    call.pool.run(stack.iter().product::<usize>() * blocks * strips, scratch, |task, mut scratch| {
        let (matrix, top, left) = (task / strips / blocks, task / strips % blocks * ROWS, task % strips * LANES);
        let ([a_matrix, b_matrix], height, width) =
            (walk.run(matrix, 1).starts, ROWS.min(m - top), LANES.min(n - left));
        let (a, b) = (&a[(a_matrix * m + top) * k..], &b[b_matrix * k * n..]);
        let (panel, sums) = (scratch.take::<Lanes>(DEPTH), scratch.take::<Lanes>(height));
        sums.fill([0; LANES]);
        for first in (0..k).step_by(DEPTH) {
            let panel = &mut panel[..DEPTH.min(k - first)];
            for (term, lanes) in (first..).zip(&mut *panel) {
                if transposed {
                    (0..width).for_each(|lane| lanes[lane] = b[(left + lane) * k + term]);
                } else {
                    lanes[..width].copy_from_slice(&b[term * n + left..][..width]);
                }
            }
            let (tiles, rest) = sums.as_chunks_mut::<TILE>();
            vectorized!(isa, |_s| {
                for (tile, sums) in tiles.iter_mut().enumerate() {
                    accumulate(&a[tile * TILE * k + first..], k, panel, sums);
                }
                for (row, sums) in (tiles.len() * TILE..).zip(&mut *rest) {
                    accumulate(&a[row * k + first..], k, panel, std::array::from_mut(sums));
                }
            });
        }
        for (row, sums) in (matrix * m + top..).zip(sums) {
            // SAFETY: each task has its own rows and columns of one matrix.
            unsafe { out.part(row * n + left, width) }.copy_from_slice(&sums[..width]);
        }
        Ok(())
    })
}

/// Adds to `sums` the products of `N` rows of `a`, which are `stride` apart, with a panel.
#[inline(always)]
fn accumulate<const N: usize>(a: &[i32], stride: usize, panel: &[Lanes], sums: &mut [Lanes; N]) {
    let (rows, mut held): ([&[i32]; N], _) = (std::array::from_fn(|row| &a[row * stride..][..panel.len()]), *sums);
    for (term, lanes) in panel.iter().enumerate() {
        for (held, row) in held.iter_mut().zip(rows) {
            for lane in 0..LANES {
                held[lane] = held[lane].wrapping_add(row[term].wrapping_mul(lanes[lane]));
            }
        }
    }
    *sums = held;
}
