//! 3 by 3 convolutions in a quarter of the multiplies, by Lavin and Gray's F(4, 3).
//!
//! A *tile* of 4 by 4 outputs depends on 6 by 6 pixels. Both those and the taps are transformed into 36 *points*, at
//! each of which the convolution is a matmul over the channels. The taps are transformed as they are read, so the
//! weights are not held a second time, at four times the size.
#![allow(unsafe_code)]

use frit_base::{Context, Result};
use frit_ir::Window;
use frit_quant::{Format, Packed};
use frit_simd::{Floats, LANES, Simd, prefetch, vectorized, with_token};

use super::geometry::Geometry;
use crate::arena::{Disjoint, Scratch, cast};
use crate::kernels::Call;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::projection::Matmul;
use crate::matmul::float::{Ahead, F32, Product};

const SIDE: usize = 6;
const OUT: usize = 4;
const POINTS: usize = SIDE * SIDE;
/// The most tiles in a task.
const BLOCK: usize = 54;
/// The most tiles that are transformed before they are multiplied.
const BAND: usize = 4 * BLOCK;

/// What each of the six points takes of three taps.
const TAPS: [[f32; 3]; SIDE] = [
    [1.0 / 4.0, 0.0, 0.0],
    [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
    [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
    [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
    [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
    [0.0, 0.0, 1.0],
];

type Lanes = [f32; LANES];

/// With few channels the transforms cost more than they save.
pub(super) fn suits(weight: &Packed, windows: &[Window]) -> bool {
    let (is_plain, channels) =
        (|window: &Window| (window.size, window.stride, window.dilation) == (3, 1, 1), weight.columns() / 9);
    let is_wide = channels.is_multiple_of(LANES) && channels.min(weight.rows()) >= 2 * LANES;
    windows.len() == 2 && windows.iter().all(is_plain) && is_wide && *weight.format() == Format::F32
}

#[inline(always)]
fn pixels_to_points<S: Simd>(s: S, d: [S::F; SIDE]) -> [S::F; SIDE] {
    let (a, b) = (d[2].mul_add(s.splat(-4.0), d[4]), d[1].mul_add(s.splat(-4.0), d[3]));
    let (c, e) = (d[4] - d[2], d[3] - d[1]);
    let (first, last) = ((d[0] - d[2]).mul_add(s.splat(4.0), c), e.mul_add(s.splat(-4.0), d[5] - d[3]));
    [first, a + b, a - b, e.mul_add(s.splat(2.0), c), e.mul_add(s.splat(-2.0), c), last]
}

#[inline(always)]
fn taps_to_points<S: Simd>(s: S, [a, b, c]: [S::F; 3]) -> [S::F; SIDE] {
    let (near, far) = ((a + c) * s.splat(TAPS[1][0]), a.mul_add(s.splat(TAPS[3][0]), c * s.splat(TAPS[3][2])));
    let (near_side, far_side) = (b * s.splat(TAPS[1][1]), b * s.splat(TAPS[3][1]));
    [a * s.splat(TAPS[0][0]), near + near_side, near - near_side, far + far_side, far - far_side, c]
}

#[inline(always)]
fn points_to_outputs<S: Simd>(s: S, m: [S::F; SIDE]) -> [S::F; OUT] {
    let (a, b, c, d) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    [m[0] + a + c, d.mul_add(s.splat(2.0), b), c.mul_add(s.splat(4.0), a), d.mul_add(s.splat(8.0), b + m[5])]
}

struct Tiling<'a> {
    geometry: &'a Geometry,
    down: usize,
    across: usize,
}

impl Tiling<'_> {
    /// A tile's image, and the row and column of its first output.
    #[inline(always)]
    fn place(&self, tile: usize) -> (usize, usize, usize) {
        (tile / self.across / self.down, tile / self.across % self.down * OUT, tile % self.across * OUT)
    }

    /// Transforms one tile's pixels. `out` gives the channels of a point.
    #[inline(always)]
    fn read<S: Simd>(&self, s: S, tile: usize, x: &[Lanes], vectors: usize, out: &mut [&mut [Lanes]; POINTS]) {
        let ([_, height, width], (image, top, left), zero) = (&self.geometry.0, self.place(tile), s.splat(0.0));
        let pixels: [Option<&[Lanes]>; POINTS] = std::array::from_fn(|at| {
            let row = (top + at / SIDE).checked_add_signed(-height.before).filter(|&row| row < height.image)?;
            let column = (left + at % SIDE).checked_add_signed(-width.before).filter(|&column| column < width.image)?;
            Some(&x[((image * height.image + row) * width.image + column) * vectors..][..vectors])
        });
        for vector in 0..vectors {
            let mut rows = [[zero; SIDE]; SIDE];
            for row in 0..SIDE {
                let mut line = [zero; SIDE];
                for column in 0..SIDE {
                    if let Some(pixel) = pixels[row * SIDE + column] {
                        line[column] = s.load(&pixel[vector]);
                    }
                }
                rows[row] = pixels_to_points(s, line);
            }
            for column in 0..SIDE {
                let points = pixels_to_points(s, column_of(&rows, column));
                for row in 0..SIDE {
                    out[row * SIDE + column][vector] = points[row].to_array();
                }
            }
        }
    }
}

#[inline(always)]
fn column_of<F: Copy, const N: usize>(rows: &[[F; N]; SIDE], column: usize) -> [F; SIDE] {
    [rows[0][column], rows[1][column], rows[2][column], rows[3][column], rows[4][column], rows[5][column]]
}

pub(super) fn run(call: Call<'_>, matmul: &Matmul, geometry: &Geometry, epilogue: Epilogue<'_>) -> Result<()> {
    let ([_, height, width], isa, outputs) = (geometry.0, call.isa, call.width());
    let tiling = Tiling { geometry, down: height.positions.div_ceil(OUT), across: width.positions.div_ceil(OUT) };
    let (x, channels, tiles) =
        (call.slice::<Lanes>(0), matmul.weight.columns() / 9, call.shape[0] * tiling.down * tiling.across);
    let (vectors, panels, out) =
        (channels / LANES, outputs.div_ceil(LANES), Disjoint::new(call.outputs[0].values_mut::<f32>()));
    let band = tiles.div_ceil(tiles.div_ceil(BAND));
    for first in (0..tiles).step_by(band) {
        // One more vector keeps the points from falling into the same sets of the cache.
        let count = band.min(tiles - first);
        let (stride, blocks) = ((count * vectors) | 1, count.div_ceil(BLOCK));
        let points = call.workspace.lists[0].hold::<Lanes>(POINTS * stride)?;
        let (shared, each) = (Disjoint::new(points), 16usize.div_ceil(vectors));
        call.pool.run(count.div_ceil(each), 0, |task, _| {
            vectorized!(isa, |s| for tile in task * each..count.min((task + 1) * each) {
                // SAFETY: each task has its own tiles of each point.
                let mut out =
                    std::array::from_fn(|point| unsafe { shared.part(point * stride + tile * vectors, vectors) });
                tiling.read(s, first + tile, x, vectors, &mut out);
            });
            Ok(())
        })?;

        let (points, block) = (points.as_flattened(), count.div_ceil(blocks));
        let (tap_stride, sum_stride) = (channels | 1, block | 1);
        let scratch =
            [SIDE * tap_stride, POINTS * sum_stride, OUT * OUT * block].map(Scratch::size::<Lanes>).iter().sum();
        call.pool.run(count.div_ceil(block) * panels, scratch, |task, mut scratch| {
            let (start, panel) = (task / panels * block, task % panels);
            let (tiles, weights) =
                (block.min(count - start), cast::<Lanes>(matmul.weight.get(0, panel, 1).at(|| &matmul.name)?));
            let (taps, sums) = (scratch.take::<Lanes>(SIDE * tap_stride), scratch.take::<Lanes>(POINTS * sum_stride));
            for row in 0..SIDE {
                vectorized!(isa, |s| transform_taps(s, weights, row, taps));
                for (point, taps) in (row * SIDE..).zip(taps.chunks(tap_stride)) {
                    // The next task's weights arrive meanwhile, a share with each point.
                    let share = size_of_val(weights) / POINTS;
                    let ahead = Ahead::Spread(weights.as_ptr_range().end.addr().wrapping_add(point * share), share);
                    let x = &points[point * stride * LANES + start * channels..];
                    let product = Product::<F32> {
                        weights: taps,
                        panel_stride: 0,
                        panels: 1,
                        columns: channels,
                        x,
                        x_stride: channels,
                        tokens: tiles,
                        ahead,
                    };
                    with_token!(isa, |s| product.write(s, false, sums[point * sum_stride..].as_flattened_mut(), LANES));
                }
            }

            let (results, len) = (scratch.take::<Lanes>(OUT * OUT * tiles), LANES.min(outputs - panel * LANES));
            for (tile, results) in results.chunks_mut(OUT * OUT).enumerate() {
                let (image, top, left) = tiling.place(first + start + tile);
                let (rows, columns) = (OUT.min(height.positions - top), OUT.min(width.positions - left));
                let corner = ((image * height.positions + top) * width.positions + left) * outputs + panel * LANES;
                // Outputs beyond the edge repeat the last inside it.
                let place = |at: usize| {
                    corner + ((at / OUT).min(rows - 1) * width.positions + (at % OUT).min(columns - 1)) * outputs
                };
                (0..OUT * OUT).for_each(|at| prefetch(out.address(place(at))));
                vectorized!(isa, |s| transform_sums(s, &sums[tile..], sum_stride, results));
                epilogue.apply(isa, results.as_flattened_mut(), LANES, len, panel * LANES, &place);
                vectorized!(isa, |s| for at in (0..OUT * OUT).filter(|at| at / OUT < rows && at % OUT < columns) {
                    // SAFETY: each task has its own tiles and outputs.
                    s.load(&results[at]).store_part(unsafe { out.part(place(at), len) });
                });
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// One row of the points of a panel's taps: six runs of channels.
#[inline(always)]
fn transform_taps<S: Simd>(s: S, weights: &[Lanes], row: usize, out: &mut [Lanes]) {
    let (channels, [a, b, c], stride) = (weights.len() / 9, TAPS[row], out.len() / SIDE);
    let (taps, mut runs): ([&[Lanes]; 9], _) =
        (std::array::from_fn(|tap| &weights[tap * channels..][..channels]), out.chunks_mut(stride));
    let out = [(); SIDE].map(|()| &mut runs.next().unwrap_or_default()[..channels]);
    for channel in 0..channels {
        let mut line = [s.splat(0.0); 3];
        for column in 0..3 {
            let upper =
                s.load(&taps[column][channel]).mul_add(s.splat(a), s.load(&taps[3 + column][channel]) * s.splat(b));
            line[column] = s.load(&taps[6 + column][channel]).mul_add(s.splat(c), upper);
        }
        let points = taps_to_points(s, line);
        for column in 0..SIDE {
            out[column][channel] = points[column].to_array();
        }
    }
}

/// One tile's outputs, from its sums at each point, which lie `stride` apart.
#[inline(always)]
fn transform_sums<S: Simd>(s: S, sums: &[Lanes], stride: usize, out: &mut [Lanes]) {
    let mut rows = [[s.splat(0.0); OUT]; SIDE];
    for row in 0..SIDE {
        let mut line = [s.splat(0.0); SIDE];
        for column in 0..SIDE {
            line[column] = s.load(&sums[(row * SIDE + column) * stride]);
        }
        rows[row] = points_to_outputs(s, line);
    }
    for column in 0..OUT {
        let outputs = points_to_outputs(s, column_of(&rows, column));
        for row in 0..OUT {
            out[row * OUT + column] = outputs[row].to_array();
        }
    }
}
