//! Panels of floats times `f32`.

use std::array::from_fn;

use bytemuck::Pod;
use frit_simd::{Floats, Ints, LANES, Simd, prefetch};

/// The most tokens in a tile.
pub const TILE: usize = 6;
/// Columns in one trip of the inner loop.
const UNROLL: usize = 4;

/// How one column of a panel is stored.
pub trait Column {
    type Stored: Pod;
    fn load<S: Simd>(s: S, column: &Self::Stored) -> S::F;
}

macro_rules! columns {
    ($($name:ident: $stored:ty = |$s:ident, $column:ident| $load:expr;)*) => {$(
        pub struct $name;
        impl Column for $name {
            type Stored = $stored;
            #[inline(always)]
            fn load<S: Simd>($s: S, $column: &$stored) -> S::F { $load }
        }
    )*};
}

columns! {
    F32: [f32; LANES] = |s, column| s.load(column);
    F16: [u8; 2 * LANES] = |s, column| s.load_f16(column);
    I8: [u8; LANES] = |s, column| s.load_i8(column).to_floats();
    Bf16: [u8; 2 * LANES] = |s, column| (s.load_u16(column) << 16).as_floats();
}

/// `panels` panels of `columns` columns, times `tokens` rows of `x`.
pub struct Product<'a, C: Column> {
    pub weights: &'a [C::Stored],
    pub panel_stride: usize,
    pub panels: usize,
    pub columns: usize,
    pub x: &'a [f32],
    pub x_stride: usize,
    pub tokens: usize,
    pub ahead: Ahead,
}

/// What a product asks for while it works.
#[derive(Clone, Copy)]
pub enum Ahead {
    /// What lies so many bytes from each column that is read. It wraps around.
    By(usize),
    /// So many bytes from an address, evenly over the whole product, so that memory is never idle and never swamped.
    Spread(usize, usize),
}

impl<C: Column> Product<'_, C> {
    /// Writes a row of `out` for each token. With `resume`, the sums go on from what is there.
    pub fn write<S: Simd>(&self, s: S, resume: bool, out: &mut [f32], stride: usize) {
        let tile = TILE.min(S::ACCUMULATORS);
        for token in (0..self.tokens).step_by(tile) {
            let out = &mut out[token * stride..];
            match tile.min(self.tokens - token) {
                1 => self.row::<S, 1>(s, token, resume, out, stride),
                2 => self.row::<S, 2>(s, token, resume, out, stride),
                3 => self.row::<S, 3>(s, token, resume, out, stride),
                4 => self.row::<S, 4>(s, token, resume, out, stride),
                5 => self.row::<S, 5>(s, token, resume, out, stride),
                _ => self.row::<S, 6>(s, token, resume, out, stride),
            }
        }
    }

    /// Takes `T` tokens through the panels, as many at once as the registers hold.
    #[inline(always)]
    fn row<S: Simd, const T: usize>(&self, s: S, token: usize, resume: bool, out: &mut [f32], stride: usize) {
        s.enter(
            #[inline(always)]
            || {
                let (mut x, rows) = ([&[][..]; T], out.chunks_mut(stride));
                let mut out: [&mut [[f32; LANES]]; T] = from_fn(|_| &mut [][..]);
                for (t, row) in rows.take(T).enumerate() {
                    out[t] = &mut row.as_chunks_mut().0[..self.panels];
                }
                for (t, x) in x.iter_mut().enumerate() {
                    *x = &self.x[(token + t) * self.x_stride..][..self.columns];
                }
                // Where the first panel's prefetching starts, how far on the next panel's does, and the step for a column.
                let ahead = match self.ahead {
                    Ahead::By(bytes) => {
                        let column = size_of::<C::Stored>();
                        [self.weights.as_ptr().addr().wrapping_add(bytes), self.panel_stride * column, column]
                    }
                    Ahead::Spread(start, bytes) => {
                        let (tile, columns) = (TILE.min(S::ACCUMULATORS), self.panels * self.columns);
                        let step = bytes.div_ceil((self.tokens.div_ceil(tile) * columns).max(1));
                        [start.wrapping_add(token / tile * columns * step), self.columns * step, step]
                    }
                };
                let mut panel = 0;
                while panel < self.panels {
                    let left = self.panels - panel;
                    panel += if const { 4 * T <= S::ACCUMULATORS } && left >= 4 {
                        self.tile::<S, 4, T>(s, panel, x, ahead, resume, &mut out)
                    } else if const { 2 * T <= S::ACCUMULATORS } && left >= 2 {
                        self.tile::<S, 2, T>(s, panel, x, ahead, resume, &mut out)
                    } else {
                        self.tile::<S, 1, T>(s, panel, x, ahead, resume, &mut out)
                    };
                }
            },
        );
    }

    /// Multiplies `R` panels by `T` tokens, and returns `R`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "fixed counts unroll into registers")]
    fn tile<S: Simd, const R: usize, const T: usize>(
        &self,
        s: S,
        panel: usize,
        x: [&[f32]; T],
        [ahead, apart, step]: [usize; 3],
        resume: bool,
        out: &mut [&mut [[f32; LANES]]; T],
    ) -> usize {
        let (mut weights, mut sums) = ([&[][..]; R], [[s.splat(0.0); R]; T]);
        for r in 0..R {
            weights[r] = &self.weights[(panel + r) * self.panel_stride..][..self.columns];
        }
        if resume {
            for t in 0..T {
                for r in 0..R {
                    sums[t][r] = s.load(&out[t][panel + r]);
                }
            }
        }
        // Counting and addressing take a third of the instructions of a loop that is not unrolled.
        let (mut whole, mut factors, runs) = ([&[][..]; R], [&[][..]; T], self.columns / UNROLL);
        for r in 0..R {
            whole[r] = &weights[r].as_chunks::<UNROLL>().0[..runs];
        }
        for t in 0..T {
            factors[t] = &x[t].as_chunks::<UNROLL>().0[..runs];
        }
        for run in 0..runs {
            for at in 0..UNROLL {
                for r in 0..R {
                    let offset = (panel + r) * apart + (run * UNROLL + at) * step;
                    // A whole tile takes so long over a column that half the requests keep up.
                    if T < TILE || at % 2 == 0 {
                        prefetch(std::ptr::without_provenance::<u8>(ahead.wrapping_add(offset)));
                    }
                }
                add_column::<S, C, R, T>(
                    s,
                    from_fn(|r| &whole[r][run][at]),
                    from_fn(|t| &factors[t][run][at]),
                    &mut sums,
                );
            }
        }
        for column in runs * UNROLL..self.columns {
            add_column::<S, C, R, T>(s, from_fn(|r| &weights[r][column]), from_fn(|t| &x[t][column]), &mut sums);
        }
        for t in 0..T {
            for r in 0..R {
                out[t][panel + r] = sums[t][r].to_array();
            }
        }
        R
    }
}

#[inline(always)]
fn add_column<S: Simd, C: Column, const R: usize, const T: usize>(
    s: S,
    weights: [&C::Stored; R],
    factors: [&f32; T],
    sums: &mut [[S::F; R]; T],
) {
    let mut loaded = [s.splat(0.0); R];
    for r in 0..R {
        loaded[r] = C::load(s, weights[r]);
    }
    for t in 0..T {
        let factor = s.splat(*factors[t]);
        for r in 0..R {
            sums[t][r] = loaded[r].mul_add(factor, sums[t][r]);
        }
    }
}
