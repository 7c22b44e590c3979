//! Preparing the activations of a matmul, once for all the weights that they meet.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use frit_base::Result;
use frit_quant::{Format, GROUP, activations};
use frit_simd::{Dots, Floats, Ints, Isa, LANES, Simd, math, vectorized, with_dots};

use super::CHUNK;
use super::decode::Values;
use crate::arena::{Disjoint, Room, Scratch};
use crate::kernels::rows::{hadamard, normalize};
use crate::pool::Pool;

/// Elements that are worth a task of their own.
const GRAIN: usize = 8 << 10;

/// How a weight wants its activations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// As they are.
    Exact,
    /// Rounded to int8 and widened again, for float weights.
    Rounded,
    /// As int8.
    Int8,
    /// As int8 split into a high and a low half, each a token of its own. Eight-bit weights would
    /// overflow a dot product that sums in 16 bits; by four-bit halves they do not.
    Halves,
}

impl Form {
    pub fn of(isa: Isa, format: &Format, int8: bool) -> Self {
        fn dots<S: Simd>(_: S) -> Dots {
            S::DOTS
        }
        let dots = with_dots!(isa, |s| dots(s));
        match (int8, format.is_integer()) {
            (false, _) => Self::Exact,
            (true, false) => Self::Rounded,
            (true, true) if dots == Dots::Narrow && Values::of(format, dots).bits == 8 => Self::Halves,
            (true, true) => Self::Int8,
        }
    }
}

/// 32 activations of one token.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Group {
    /// Four codes each.
    pub quads: [i32; GROUP / 4],
    pub scale: f32,
    /// The sum of the rounded activations, which meets a weight's minimum.
    pub sum: f32,
    /// The sums of the first and the last 16.
    pub half_sums: [f32; 2],
}

pub type Chunk = [Group; CHUNK / GROUP];

/// Some tokens as int8: chunk after chunk, and within each the tokens in order.
#[derive(Clone, Copy)]
pub struct Codes<'a> {
    chunks: &'a [Chunk],
    stride: usize,
    len: usize,
    pub tokens: usize,
}

impl<'a> Codes<'a> {
    #[inline(always)]
    pub fn chunk(&self, chunk: usize) -> &'a [Chunk] {
        &self.chunks[chunk * self.stride..][..self.len]
    }

    /// Without its first `tokens`.
    pub fn skip(self, tokens: usize) -> Self {
        let rows = tokens * self.len / self.tokens;
        Self { chunks: &self.chunks[rows..], len: self.len - rows, tokens: self.tokens - tokens, ..self }
    }
}

/// What the rows go through first.
#[derive(Clone, Copy, Default)]
pub struct Prelude<'a> {
    /// The gain and the epsilon of an RMS norm.
    pub norm: Option<(&'a [f32], f32)>,
    /// The factors and the block of a rotation.
    pub rotation: Option<(&'a [f32], usize)>,
}

pub struct Input<'a> {
    width: usize,
    tokens: usize,
    exact: &'a [f32],
    rounded: &'a [f32],
    int8: &'a [Chunk],
    halves: &'a [Chunk],
}

impl<'a> Input<'a> {
    /// Puts the rows of `x` through the `prelude`, and into each of the `forms`.
    pub fn prepare(
        isa: Isa,
        pool: &mut Pool,
        rooms: &'a mut [Room; 4],
        x: &'a [f32],
        width: usize,
        Prelude { norm, rotation }: Prelude<'_>,
        forms: impl Iterator<Item = Form>,
    ) -> Result<Self> {
        let mut wanted = [false; 4];
        forms.for_each(|form| wanted[form as usize] = true);
        let changed = norm.is_some() || rotation.is_some();
        wanted[Form::Exact as usize] &= changed;
        let (tokens, chunks, [exact, rounded, int8, halves]) = (x.len() / width, width.div_ceil(CHUNK), rooms);
        let len = |form: Form, len: usize| if wanted[form as usize] { len } else { 0 };
        let (exact, rounded) = (exact.hold(len(Form::Exact, x.len()))?, rounded.hold(len(Form::Rounded, x.len()))?);
        let (int8, halves) =
            (int8.hold(len(Form::Int8, chunks * tokens))?, halves.hold(len(Form::Halves, 2 * chunks * tokens))?);

        let shared = (Disjoint::new(exact), Disjoint::new(rounded), Disjoint::new(int8), Disjoint::new(halves));
        // Rounding costs more than most work on an element, so even a few tokens are worth sharing.
        let each = (GRAIN / 8).div_ceil(width).max(GRAIN.div_ceil(width).min(tokens / 16));
        let tasks = if wanted.contains(&true) { tokens.div_ceil(each) } else { 0 };
        pool.run(tasks, Scratch::size::<f32>(width), |task, mut scratch| {
            let normed = scratch.take::<f32>(width);
            vectorized!(isa, |s| for token in task * each..tokens.min((task + 1) * each) {
                let row = &x[token * width..][..width];
                match norm {
                    Some((gain, epsilon)) => normalize(s, row, 0.0, gain, epsilon, normed),
                    None if changed => normed.copy_from_slice(row),
                    None => {}
                }
                if let Some((factors, block)) = rotation {
                    normed.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
                    hadamard(s, normed, block);
                }
                let row = if changed { &*normed } else { row };
                for (form, out) in [(Form::Exact, &shared.0), (Form::Rounded, &shared.1)] {
                    if wanted[form as usize] {
                        // SAFETY: each task has its own tokens.
                        let out = unsafe { out.part(token * width, width) };
                        out.copy_from_slice(row);
                        if form == Form::Rounded {
                            activations::round_trip(out);
                        }
                    }
                }
                for (chunk, values) in row.chunks(CHUNK).enumerate() {
                    for (form, parts, out) in [(Form::Int8, 1, &shared.2), (Form::Halves, 2, &shared.3)] {
                        if wanted[form as usize] {
                            // SAFETY: each task has its own tokens.
                            quantize(s, values, unsafe { out.part((chunk * tokens + token) * parts, parts) });
                        }
                    }
                }
            });
            Ok(())
        })?;
        Ok(Self { width, tokens, exact: if changed { exact } else { x }, rounded, int8, halves })
    }

    pub fn tokens(&self) -> usize {
        self.tokens
    }

    pub fn floats(&self, form: Form, tokens: Range<usize>) -> &'a [f32] {
        &(if form == Form::Rounded { self.rounded } else { self.exact })
            [tokens.start * self.width..tokens.end * self.width]
    }

    pub fn codes(&self, form: Form, tokens: Range<usize>) -> Codes<'a> {
        let (chunks, parts) = if form == Form::Halves { (self.halves, 2) } else { (self.int8, 1) };
        Codes {
            chunks: &chunks[tokens.start * parts..],
            stride: self.tokens * parts,
            len: tokens.len() * parts,
            tokens: tokens.len(),
        }
    }
}

/// Rounds up to a chunk of one token into one chunk of codes, or into its low and its high half.
#[inline(always)]
fn quantize<S: Simd>(s: S, values: &[f32], out: &mut [Chunk]) {
    for (index, values) in values.chunks(GROUP).enumerate() {
        let (first, second) = (s.load_part(values, 0.0), s.load_part(&values[LANES.min(values.len())..], 0.0));
        let peak = math::abs(s, first).to_bits().max(math::abs(s, second).to_bits()).largest();
        let (scale, factor) = activations::scale_and_factor(f32::from_bits(peak.cast_unsigned()));
        let codes = [(first * s.splat(factor)).round(), (second * s.splat(factor)).round()];
        let [left, right] = [codes[0].to_floats().sum(), codes[1].to_floats().sum()];
        let mut bytes: [i8; GROUP] = bytemuck::cast([codes[0].to_i8(), codes[1].to_i8()]);
        if let [_, high] = out {
            // With the low half between -8 and 7, the high one lies between -8 and 8.
            let mut upper = [0i8; GROUP];
            for (byte, upper) in bytes.iter_mut().zip(&mut upper) {
                (*upper, *byte) = ((*byte >> 4) + (*byte >> 3 & 1), *byte << 4 >> 4);
            }
            high[index].quads = bytemuck::cast(upper);
        }
        out[0][index] = Group {
            quads: bytemuck::cast(bytes),
            scale,
            sum: (left + right) * scale,
            half_sums: [left * scale, right * scale],
        };
    }
}
