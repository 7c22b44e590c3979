//! Packed weights times activations, a strip of rows at a time.
//!
//! There are two kernels: [`int`] multiplies integer panels by int8 activations, and [`float`]
//! multiplies any panel by `f32`. Both give each result one chain of sums along the columns, so no
//! choice of tile changes a bit.

mod decode;
pub mod float;
mod groups;
mod input;
mod int;
pub mod pack;

use std::ops::Range;

use frit_base::Result;
use frit_quant::{Float, PANEL_ROWS, Panels};
use frit_simd::{Isa, Simd, with_dots, with_token};

pub use input::{Form, Input, Prelude};

use self::float::{Ahead, Bf16, Column, F16, F32, Product, TILE};
use crate::arena::{Scratch, cast};

/// Rows of a weight in one task.
pub const STRIP: usize = 64;
/// Tokens in one task.
pub const BLOCK: usize = 132;
/// Every tile's tokens divide this.
pub const TOKEN_TILE: usize = 12;
/// Columns that are unpacked at once, so that they stay in the first-level cache.
pub const CHUNK: usize = 256;
/// Bytes that [`strip`] works in.
pub const SCRATCH: usize = STRIP * CHUNK * 4 + 4096;

/// How far ahead of its reads a kernel that is bound by memory asks for weights.
const AHEAD: usize = 2048;

/// The panels of one strip.
#[derive(Clone, Copy)]
struct Strip<'a> {
    weight: &'a Panels,
    bytes: &'a [u8],
    panels: usize,
}

/// Rows of `f32` that start `stride` apart, and may overlap.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub values: &'a [f32],
    pub stride: usize,
    pub count: usize,
    /// What the next task reads, if that is not the next strip.
    pub next: Option<&'a [f32]>,
}

impl<'a> Strip<'a> {
    fn of(weight: &'a Panels, matrix: usize, strip: usize) -> Result<Self> {
        let panels = STRIP.min(weight.rows() - strip * STRIP).div_ceil(PANEL_ROWS);
        Ok(Self { weight, bytes: weight.get(matrix, strip * STRIP / PANEL_ROWS, panels)?, panels })
    }

    /// The bytes of a panel from chunk `chunk` on.
    #[inline(always)]
    fn chunk(&self, panel: usize, chunk: usize) -> &'a [u8] {
        let size = self.weight.layout().panel;
        &self.bytes[panel * size..][chunk * self.chunk_size()..size]
    }

    #[inline(always)]
    fn chunk_size(&self) -> usize {
        (CHUNK >> self.weight.format().block.trailing_zeros()) * self.weight.layout().block
    }

    /// Each chunk, and its number of columns.
    #[inline(always)]
    fn chunks(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let columns = self.weight.columns();
        (0..columns.div_ceil(CHUNK)).map(move |chunk| (chunk, CHUNK.min(columns - chunk * CHUNK)))
    }
}

/// Fills `sums`, [`STRIP`] for each token, with one strip of matrix `matrix` times some tokens of `input`.
#[expect(clippy::too_many_arguments)]
pub fn strip(
    isa: Isa,
    weight: &Panels,
    matrix: usize,
    strip: usize,
    input: &Input<'_>,
    form: Form,
    tokens: Range<usize>,
    scratch: &mut [u8],
    sums: &mut [f32],
) -> Result<()> {
    let strip = Strip::of(weight, matrix, strip)?;
    match form {
        Form::Int8 | Form::Halves => {
            with_dots!(isa, |s| int::multiply(s, strip, input.codes(form, tokens), Scratch(scratch), sums))
        }
        Form::Exact | Form::Rounded => {
            let x =
                Rows { count: tokens.len(), stride: weight.columns(), values: input.floats(form, tokens), next: None };
            with_token!(isa, |s| by_floats(s, strip, x, Scratch(scratch), sums));
        }
    }
    Ok(())
}

/// [`strip`] for activations that are used where they lie.
pub fn strip_by_rows(
    isa: Isa,
    weight: &Panels,
    strip: usize,
    x: Rows<'_>,
    scratch: &mut [u8],
    sums: &mut [f32],
) -> Result<()> {
    let strip = Strip::of(weight, 0, strip)?;
    with_token!(isa, |s| by_floats(s, strip, x, Scratch(scratch), sums));
    Ok(())
}

/// Decodes one chunk of one panel of a matrix.
pub fn decode(
    isa: Isa,
    weight: &Panels,
    [matrix, panel]: [usize; 2],
    chunk: usize,
    out: &mut [[f32; PANEL_ROWS]],
) -> Result<()> {
    let (strip, columns) =
        (Strip { weight, bytes: weight.get(matrix, panel, 1)?, panels: 1 }, weight.columns() - chunk * CHUNK);
    with_token!(isa, |s| decode::to_floats(s, weight, strip.chunk(0, chunk), columns.min(CHUNK), out));
    Ok(())
}

fn by_floats<S: Simd>(s: S, strip: Strip<'_>, x: Rows<'_>, mut scratch: Scratch<'_>, sums: &mut [f32]) {
    fn plain<S: Simd, C: Column>(s: S, strip: Strip<'_>, x: Rows<'_>, sums: &mut [f32]) {
        let (weights, width) = (cast::<C::Stored>(strip.bytes), strip.weight.columns());
        // With several tiles, what comes next can arrive while this strip is multiplied.
        let (next, column) = match x.next {
            Some(next) => (next.as_ptr().addr(), size_of_val(next).div_ceil(width)),
            None => (strip.bytes.as_ptr_range().end.addr(), strip.bytes.len() / width),
        };
        for (chunk, columns) in strip.chunks() {
            let (weights, tokens, x_stride, x) =
                (&weights[chunk * CHUNK..], x.count, x.stride, &x.values[chunk * CHUNK..]);
            let ahead = if tokens > TILE {
                Ahead::Spread(next + chunk * CHUNK * column, columns * column)
            } else {
                Ahead::By(AHEAD / 2)
            };
            let product = Product::<C> {
                weights,
                panel_stride: width,
                panels: strip.panels,
                columns,
                x,
                x_stride,
                tokens,
                ahead,
            };
            product.write(s, chunk > 0, sums, STRIP);
        }
    }
    match strip.weight.format().plain() {
        Some(Float::F32) => return plain::<S, F32>(s, strip, x, sums),
        Some(Float::F16) => return plain::<S, F16>(s, strip, x, sums),
        Some(Float::Bf16) => return plain::<S, Bf16>(s, strip, x, sums),
        _ => {}
    }
    let decoded = scratch.take::<[f32; PANEL_ROWS]>(strip.panels * CHUNK);
    for (chunk, columns) in strip.chunks() {
        for (panel, decoded) in decoded.chunks_mut(CHUNK).enumerate() {
            decode::to_floats(s, strip.weight, strip.chunk(panel, chunk), columns, decoded);
        }
        let (tokens, x_stride, x) = (x.count, x.stride, &x.values[chunk * CHUNK..]);
        let product = Product::<F32> {
            weights: decoded,
            panel_stride: CHUNK,
            panels: strip.panels,
            columns,
            x,
            x_stride,
            tokens,
            ahead: Ahead::By(0),
        };
        product.write(s, chunk > 0, sums, STRIP);
    }
}
