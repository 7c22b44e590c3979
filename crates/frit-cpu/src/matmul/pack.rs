//! Laying computed matrices out as panels of `f32`. A short last panel is filled with zeros.

use frit_simd::{Floats, Isa, LANES, Simd, Square, prefetch, vectorized};

/// How many rows ahead those that lie far apart are asked for.
const ROWS_AHEAD: usize = 8;

/// Panels of `count` rows of `depth` numbers, which lie `stride` apart in `source`. Panels lie `panel_stride` apart.
pub fn rows(
    isa: Isa,
    source: &[f32],
    stride: usize,
    count: usize,
    depth: usize,
    out: &mut [[f32; LANES]],
    panel_stride: usize,
) {
    let (mut read, mut flipped) = (Square::default(), Square::default());
    vectorized!(isa, |s| for first in (0..count).step_by(LANES) {
        let panel = &mut out[first / LANES * panel_stride..][..depth];
        for (left, columns) in (0..).step_by(LANES).zip(panel.chunks_mut(LANES)) {
            square(s, &source[first * stride + left..], stride, [count - first, depth - left], &mut read);
            match columns.first_chunk_mut() {
                Some(whole) => s.transpose(&read, whole),
                None => {
                    s.transpose(&read, &mut flipped);
                    columns.copy_from_slice(&flipped[..columns.len()]);
                }
            }
        }
    });
}

/// The same for a transposed `source`, which has `depth` rows of `count` numbers.
pub fn columns(
    isa: Isa,
    source: &[f32],
    stride: usize,
    count: usize,
    depth: usize,
    out: &mut [[f32; LANES]],
    panel_stride: usize,
) {
    vectorized!(isa, |s| for at in 0..depth {
        for (panel, part) in source[at * stride..][..count].chunks(LANES).enumerate() {
            prefetch(part.as_ptr().wrapping_add(ROWS_AHEAD * stride));
            out[panel * panel_stride + at] = s.load_part(part, 0.0).to_array();
        }
    });
}

/// Reads the first 16 of some `rows` and `columns`, with zeros for those that are missing.
#[inline(always)]
pub fn square<S: Simd>(s: S, source: &[f32], stride: usize, [rows, columns]: [usize; 2], out: &mut Square) {
    for (row, out) in out.iter_mut().enumerate() {
        *out = if row < rows {
            s.load_part(&source[row * stride..][..columns.min(LANES)], 0.0).to_array()
        } else {
            [0.0; LANES]
        };
    }
}

/// Writes the `rows` of `source` as the columns of `out`.
pub fn flip(isa: Isa, source: &[f32], stride: usize, [rows, columns]: [usize; 2], out: &mut [f32], out_stride: usize) {
    let (mut read, mut flipped) = (Square::default(), Square::default());
    vectorized!(isa, |s| for left in (0..columns).step_by(LANES) {
        for top in (0..rows).step_by(LANES) {
            square(s, &source[top * stride + left..], stride, [rows - top, columns - left], &mut read);
            s.transpose(&read, &mut flipped);
            for (column, values) in (left..columns).zip(&flipped) {
                s.load(values).store_part(&mut out[column * out_stride..][top..rows]);
            }
        }
    });
}
