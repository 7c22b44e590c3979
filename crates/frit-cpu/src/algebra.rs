//! The kernels that a bake's linear algebra is made of, on plain slices and on the caller's thread.

use frit_simd::{Isa, LANES, vectorized, with_token};

use crate::matmul::CHUNK;
use crate::matmul::float::{Ahead, F32, Product};

/// Rows that lie `stride` items apart.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    /// From the first item of the first row on.
    pub items: &'a [T],
    /// How many rows there are.
    pub count: usize,
    /// How far it is from one to the next.
    pub stride: usize,
}

/// Adds to `out[i][16 * p + lane]` the sum of `x[i][k] * panels[p][k][lane]` over `k` up to `depth`.
pub fn add_product(
    isa: Isa,
    x: Rows<'_, f32>,
    panels: Rows<'_, [f32; LANES]>,
    depth: usize,
    out: &mut [f32],
    stride: usize,
) {
    /// Panels whose chunks stay in the second-level cache together.
    const RESIDENT: usize = 8;
    for first in (0..panels.count).step_by(RESIDENT) {
        for start in (0..depth).step_by(CHUNK) {
            let product = Product::<F32> {
                weights: &panels.items[first * panels.stride + start..],
                panel_stride: panels.stride,
                panels: RESIDENT.min(panels.count - first),
                columns: CHUNK.min(depth - start),
                x: &x.items[start..],
                x_stride: x.stride,
                tokens: x.count,
                ahead: Ahead::By(0),
            };
            with_token!(isa, |s| product.write(s, true, &mut out[first * LANES..], stride));
        }
    }
}

/// Applies the `hadamard` op to a row.
pub fn hadamard(isa: Isa, row: &mut [f32], block: usize) {
    vectorized!(isa, |s| crate::kernels::rows::hadamard(s, row, block));
}
