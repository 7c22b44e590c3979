//! Large products whose right side is not yet in the panels that the kernel reads: a computed matrix, or a packed
//! weight whose rows are summed over, as its gradient needs.
//!
//! The threads lay one slab of the right side out together, and then take every row of the left side through it. So
//! each number is decoded or moved once, and no copy of the whole matrix exists.
#![allow(unsafe_code)]

use std::ops::Range;

use frit_base::{Context, Result};
use frit_quant::{PANEL_ROWS, Packed, Panels};
use frit_simd::{Isa, LANES, Simd, Square, vectorized, with_token};

use super::{Call, Tuned};
use crate::Cpu;
use crate::arena::{Disjoint, Scratch};
use crate::matmul::float::{Ahead, F32, Product, TILE};
use crate::matmul::{self, CHUNK, STRIP, pack};

/// The most columns of the result that a slab has. It is [`CHUNK`] deep.
const BAND: usize = 8 * CHUNK;
/// How deep a part of a slab one task lays out. It has a [`CHUNK`] of columns.
const LAYER: usize = 4 * LANES;
/// The most rows of the result in one task.
const BLOCK: usize = 12 * TILE;

/// The right side of a product `[m, k]` by `[k, n]`.
#[derive(Clone, Copy)]
pub(super) enum Right<'a> {
    Packed(&'a Panels),
    Plain(&'a [f32]),
    Transposed(&'a [f32]),
}

/// The product by a packed weight of `[inputs, outputs]`.
pub(super) fn compile(weight: &Packed, name: String, cpu: &Cpu) -> Result<Tuned> {
    let weight = weight.panels(cpu.threads()).at(|| &name)?.clone();
    Ok(Box::new(move |call| multiply(call, Right::Packed(&weight), weight.rows()).at(|| &name)))
}

/// Multiplies the rows of input 0, which are `k` long and not empty.
pub(super) fn multiply(call: Call<'_>, right: Right<'_>, k: usize) -> Result<()> {
    let (a, n, isa) = (call.slice::<f32>(0), call.width(), call.isa);
    let (m, out) = (a.len() / k, Disjoint::new(call.outputs[0].values_mut::<f32>()));
    let block = m.div_ceil(m.div_ceil(BLOCK)).next_multiple_of(TILE);
    let (blocks, [slab, rows, sums]) = (m.div_ceil(block), &mut call.workspace.lists);
    for left in (0..n).step_by(BAND) {
        let (band, strips) = (left..n.min(left + BAND), BAND.min(n - left).div_ceil(STRIP));
        let (slab, rows) = (slab.hold::<Square>(strips * STRIP * CHUNK / LANES / LANES)?, rows.hold::<f32>(m * CHUNK)?);
        let sums = sums.hold::<f32>(blocks * strips * block * STRIP)?;
        for first in (0..k).step_by(CHUNK) {
            let (depth, chunks) = (CHUNK.min(k - first), band.len().div_ceil(CHUNK));
            let (layers, shared) = (depth.div_ceil(LAYER), (Disjoint::new(slab), Disjoint::new(rows)));
            call.pool.run(layers * (chunks + 1), Scratch::size::<[f32; LANES]>(CHUNK), |task, scratch| {
                let (layer, chunk) = (task / (chunks + 1), task % (chunks + 1));
                if chunk == chunks {
                    // The left side is copied too, since rows that lie far apart can all fall in the same cache sets.
                    for row in layer * m / layers..(layer + 1) * m / layers {
                        // SAFETY: each task has its own rows.
                        unsafe { shared.1.part(row * CHUNK, depth) }.copy_from_slice(&a[row * k + first..][..depth]);
                    }
                    return Ok(());
                }
                let (top, start) = (first + layer * LAYER, left + chunk * CHUNK);
                let square = |row: usize, column: usize| {
                    // SAFETY: each task has its own squares, and takes each once.
                    unsafe { &mut shared.0.part(((column - left) / LANES * CHUNK + row - first) / LANES, 1)[0] }
                };
                right.lay_out(isa, [k, n], [top..k.min(top + LAYER), start..n.min(start + CHUNK)], scratch, &square)
            })?;

            let (slab, rows) = (slab.as_flattened(), &*rows);
            call.pool.chunks(sums, block * STRIP, 0, |start, sums, _| {
                let (top, strip) = (start / sums.len() / strips * block, start / sums.len() % strips * STRIP);
                let (tokens, width) = (block.min(m - top), STRIP.min(band.len() - strip));
                let (weights, size) = (&slab[strip / LANES * CHUNK..], STRIP * CHUNK * size_of::<f32>());
                let next =
                    if strip + STRIP < band.len() { weights.as_ptr().addr() + size } else { slab.as_ptr().addr() };
                let product = Product::<F32> {
                    weights,
                    panel_stride: CHUNK,
                    panels: width.div_ceil(LANES),
                    columns: depth,
                    x: &rows[top * CHUNK..],
                    x_stride: CHUNK,
                    tokens,
                    ahead: Ahead::Spread(next, size),
                };
                with_token!(isa, |s| product.write(s, first > 0, sums, STRIP));
                for (row, sums) in (top..top + tokens).zip(sums.chunks(STRIP)).filter(|_| first + depth == k) {
                    // SAFETY: each task has its own rows and columns.
                    unsafe { out.part(row * n + left + strip, width) }.copy_from_slice(&sums[..width]);
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

impl Right<'_> {
    /// Writes some rows and a chunk of columns to the `square` that starts at each sixteenth of both.
    fn lay_out<'a>(
        self,
        isa: Isa,
        [k, n]: [usize; 2],
        [rows, columns]: [Range<usize>; 2],
        mut scratch: Scratch<'_>,
        square: &impl Fn(usize, usize) -> &'a mut Square,
    ) -> Result<()> {
        let (tops, lefts) = (rows.step_by(LANES), columns.clone().step_by(LANES));
        match self {
            Self::Packed(weight) => {
                let decoded = scratch.take::<Square>(CHUNK / LANES);
                for top in tops {
                    matmul::decode(
                        isa,
                        weight,
                        [0, top / PANEL_ROWS],
                        columns.start / CHUNK,
                        decoded.as_flattened_mut(),
                    )?;
                    vectorized!(isa, |s| for (left, decoded) in lefts.clone().zip(&*decoded) {
                        s.transpose(decoded, square(top, left));
                    });
                }
            }
            Self::Plain(b) => vectorized!(isa, |s| for top in tops {
                for left in lefts.clone() {
                    pack::square(s, &b[top * n + left..], n, [k - top, n - left], square(top, left));
                }
            }),
            Self::Transposed(b) => vectorized!(isa, |s| for left in lefts {
                let mut read = Square::default();
                for top in tops.clone() {
                    pack::square(s, &b[left * k + top..], k, [n - left, k - top], &mut read);
                    s.transpose(&read, square(top, left));
                }
            }),
        }
        Ok(())
    }
}
