//! Integer panels times int8 activations.
//!
//! For each sub-block, a result takes one step:
//! `sum += (dot(bytes, codes) * weight_scale + sum(codes) * weight_min) * activation_scale`.
//! The dot product is exact, so only these steps round, and they always come in the same order.
//!
//! One token is bound by memory, and unpacks the weights in registers as they stream past. Several
//! tokens share a chunk that is unpacked once.
#![expect(clippy::needless_range_loop, reason = "fixed counts unroll into registers")]

use frit_quant::{GROUP, PANEL_ROWS};
use frit_simd::{Dots, Floats, Ints, Simd};

use super::decode::{self, Scale, Scales, Unpacked, Values, Vectors, with_bits};
use super::input::{Chunk, Codes, Group};
use super::{AHEAD, CHUNK, STRIP, Strip};
use crate::arena::Scratch;

/// The sums of one token, for each panel of a strip.
type Sums = [[f32; PANEL_ROWS]; STRIP / PANEL_ROWS];

/// How a kernel multiplies: values have up to `VALUE` bits, and a group has `SUBS` sub-blocks.
#[derive(Clone, Copy)]
struct Dot<S, const VALUE: usize, const SUBS: usize>(S);

/// Where a kernel gets a group's values from.
trait Quads<S: Simd>: Copy {
    fn quad(self, s: S, quad: usize) -> S::I;
}

#[derive(Clone, Copy)]
struct Stored<'a, const BITS: usize>(&'a Vectors);

#[derive(Clone, Copy)]
struct Indexed<'a, const BITS: usize>(&'a Vectors, &'a [u8; 16]);

impl<S: Simd> Quads<S> for &Vectors {
    #[inline(always)]
    fn quad(self, s: S, quad: usize) -> S::I {
        s.load_words(&self[quad])
    }
}

impl<S: Simd, const BITS: usize> Quads<S> for Stored<'_, BITS> {
    #[inline(always)]
    fn quad(self, s: S, quad: usize) -> S::I {
        let codes = decode::quad::<S, BITS>(s, self.0, quad);
        if BITS == 8 && S::DOTS == Dots::Signed { codes ^ s.splat_int(i32::from_le_bytes([128; 4])) } else { codes }
    }
}

impl<S: Simd, const BITS: usize> Quads<S> for Indexed<'_, BITS> {
    #[inline(always)]
    fn quad(self, s: S, quad: usize) -> S::I {
        decode::quad::<S, BITS>(s, self.0, quad).look_up(self.1)
    }
}

/// Repeats a block for each of a few constants. A loop would do, if the compiler always unrolled it.
macro_rules! unrolled {
    ($name:ident in [$($value:literal),*] $body:block) => {
        $({ let $name: usize = $value; $body })*
    };
}

impl<S: Simd, const VALUE: usize, const SUBS: usize> Dot<S, VALUE, SUBS> {
    /// Each token comes as this many rows of codes; see [`Form::Halves`](super::Form::Halves).
    const PARTS: usize = if is_narrow::<S>() && VALUE == 8 { 2 } else { 1 };
    /// Quads in a sub-block.
    const QUADS: usize = GROUP / 4 / SUBS;
    /// Quads that can be summed before widening: 8 * 2 * 15 * 127 fits in 16 bits.
    const RUN: usize =
        if is_narrow::<S>() && VALUE < 8 && 128 >> VALUE < Self::QUADS { 128 >> VALUE } else { Self::QUADS };
    /// Tokens in a tile.
    const TOKENS: usize = S::DOT_TOKENS / Self::PARTS;

    /// Adds one group of `R` panels times `T` tokens to `sums`. Token `t` is `x[t * PARTS..]`.
    #[inline(always)]
    fn group<const R: usize, const T: usize>(
        self,
        quads: [impl Quads<S>; R],
        scales: [&[Scale]; R],
        x: &[Chunk],
        index: usize,
        sums: &mut [[S::F; R]; T],
    ) {
        let (s, zero) = (self.0, self.0.splat_int(0));
        let (mut running, mut whole) = ([[[zero; 2]; R]; T], [[zero; R]; T]);
        unrolled!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
            let mut weights = [zero; R];
            for r in 0..R {
                weights[r] = quads[r].quad(s, quad);
            }
            for t in 0..T {
                for part in 0..Self::PARTS {
                    let codes = s.splat_int(x[t * Self::PARTS + part][index].quads[quad]);
                    for r in 0..R {
                        running[t][r][part] = s.dot(running[t][r][part], weights[r], codes);
                        if (quad + 1).is_multiple_of(Self::RUN) {
                            whole[t][r] = whole[t][r] + s.widen(std::mem::replace(&mut running[t][r][part], zero), 4 * part as u32);
                        }
                    }
                }
            }
            if (quad + 1).is_multiple_of(Self::QUADS) {
                let sub = quad / Self::QUADS;
                for r in 0..R {
                    let (scale, min) = (s.load(&scales[r][sub].scale), s.load(&scales[r][sub].min));
                    for t in 0..T {
                        let Group { scale: unit, sum, half_sums, .. } = &x[t * Self::PARTS][index];
                        let product = std::mem::replace(&mut whole[t][r], zero).to_floats() * scale;
                        let product = min.mul_add(s.splat(if SUBS == 1 { *sum } else { half_sums[sub] }), product);
                        sums[t][r] = product.mul_add(s.splat(*unit), sums[t][r]);
                    }
                }
            }
        });
    }

    /// One token, straight from panels of `BITS` bits.
    fn stream<const BITS: usize, const TABLE: bool>(
        self,
        strip: Strip<'_>,
        values: &Values,
        x: Codes<'_>,
        scales: &mut Scales,
        out: &mut Sums,
    ) {
        let (s, table) = (self.0, &values.table.unwrap_or_default());
        let decode_scales = decode::scale_decoder(strip.weight.format());
        s.enter(
            #[inline(always)]
            || {
                for panel in 0..strip.panels {
                    let mut sums = [[s.splat(0.0)]];
                    for (chunk, columns) in strip.chunks() {
                        let (bytes, x) = (strip.chunk(panel, chunk), &x.chunk(chunk)[..Self::PARTS]);
                        let groups = columns.div_ceil(GROUP).min(CHUNK / GROUP);
                        decode_scales(s.plain(), strip.weight, values, bytes, groups, scales);
                        for index in 0..groups {
                            let (vectors, scales) =
                                (decode::group::<BITS>(strip.weight, bytes, index), [&scales[index * SUBS..][..SUBS]]);
                            decode::prefetch_group::<BITS>(vectors, AHEAD + CHUNK * BITS);
                            if TABLE {
                                self.group([Indexed::<BITS>(vectors, table)], scales, x, index, &mut sums);
                            } else {
                                self.group([Stored::<BITS>(vectors)], scales, x, index, &mut sums);
                            }
                        }
                    }
                    out[panel] = sums[0][0].to_array();
                }
            },
        );
    }

    /// Any number of tokens, through unpacked chunks.
    fn tiles(self, strip: Strip<'_>, values: &Values, x: Codes<'_>, unpacked: &mut [Unpacked], out: &mut [Sums]) {
        let (plain, decode_scales) = (self.0.plain(), decode::scale_decoder(strip.weight.format()));
        out.fill(Sums::default());
        for (chunk, columns) in strip.chunks() {
            // After a panel's last chunk comes the first of the same panel in the next strip.
            let last = columns + chunk * CHUNK == strip.weight.columns();
            let ahead = if last { strip.bytes.len() - chunk * strip.chunk_size() } else { strip.chunk_size() };
            let groups = columns.div_ceil(GROUP);
            for (panel, unpacked) in unpacked.iter_mut().enumerate() {
                unpacked.fill(plain, strip.weight, values, strip.chunk(panel, chunk), groups, ahead);
                decode_scales(plain, strip.weight, values, strip.chunk(panel, chunk), groups, &mut unpacked.scales);
            }
            for (x, out) in x.chunk(chunk).chunks(Self::TOKENS * Self::PARTS).zip(out.chunks_mut(Self::TOKENS)) {
                match out.len() {
                    2 if const { Self::TOKENS >= 2 } => self.row::<2>(unpacked, groups, x, out),
                    3 if const { Self::TOKENS >= 3 } => self.row::<3>(unpacked, groups, x, out),
                    4 if const { Self::TOKENS >= 4 } => self.row::<4>(unpacked, groups, x, out),
                    5 if const { Self::TOKENS >= 5 } => self.row::<5>(unpacked, groups, x, out),
                    6 if const { Self::TOKENS >= 6 } => self.row::<6>(unpacked, groups, x, out),
                    _ => self.row::<1>(unpacked, groups, x, out),
                }
            }
        }
    }

    /// Takes `T` tokens through the panels, two at once if the registers hold the sums as well.
    #[inline(always)]
    fn row<const T: usize>(self, unpacked: &[Unpacked], groups: usize, x: &[Chunk], out: &mut [Sums]) {
        if const { S::ACCUMULATORS >= 24 } && unpacked.len().is_multiple_of(2) {
            self.tile::<2, T>(unpacked, groups, x, out);
        } else {
            self.tile::<1, T>(unpacked, groups, x, out);
        }
    }

    #[inline(always)]
    fn tile<const R: usize, const T: usize>(self, unpacked: &[Unpacked], groups: usize, x: &[Chunk], out: &mut [Sums]) {
        let s = self.0;
        s.enter(
            #[inline(always)]
            || {
                let (x, out) = (&x[..T * Self::PARTS], &mut out[..T]);
                for (first, panels) in (0..STRIP / PANEL_ROWS).step_by(R).zip(unpacked.as_chunks::<R>().0) {
                    let mut sums = [[s.splat(0.0); R]; T];
                    for t in 0..T {
                        for r in 0..R {
                            sums[t][r] = s.load(&out[t][first + r]);
                        }
                    }
                    for index in 0..groups.min(CHUNK / GROUP) {
                        let (mut quads, mut scales) = ([&[][..]; R], [&[][..]; R]);
                        for r in 0..R {
                            (quads[r], scales[r]) =
                                (&panels[r].codes[index][..], &panels[r].scales[index * SUBS..][..SUBS]);
                        }
                        self.group(quads, scales, x, index, &mut sums);
                    }
                    for t in 0..T {
                        for r in 0..R {
                            out[t][first + r] = sums[t][r].to_array();
                        }
                    }
                }
            },
        );
    }
}

const fn is_narrow<S: Simd>() -> bool {
    matches!(S::DOTS, Dots::Narrow)
}

/// The `VALUE` of the kernel for values of `bits` bits. Only narrow dot products tell them apart.
const fn class<S: Simd>(bits: usize) -> usize {
    if !is_narrow::<S>() {
        8
    } else if bits < 4 {
        4
    } else {
        bits
    }
}

pub(super) fn multiply<S: Simd>(s: S, strip: Strip<'_>, x: Codes<'_>, mut scratch: Scratch<'_>, sums: &mut [f32]) {
    let (values, unpacked) = (Values::of(strip.weight.format(), S::DOTS), scratch.take::<Unpacked>(strip.panels));
    let (out, halved) = (bytemuck::cast_slice_mut(sums), strip.weight.format().sub_len() < GROUP);
    macro_rules! by_class {
        ($($value:literal)*) => {
            match (class::<S>(values.bits), halved) {
                $(
                    ($value, false) if const { is_narrow::<S>() } => run(Dot::<S, $value, 1>(s), strip, &values, x, unpacked, out),
                    ($value, true) if const { is_narrow::<S>() } => run(Dot::<S, $value, 2>(s), strip, &values, x, unpacked, out),
                )*
                (_, false) => run(Dot::<S, 8, 1>(s), strip, &values, x, unpacked, out),
                (_, true) => run(Dot::<S, 8, 2>(s), strip, &values, x, unpacked, out),
            }
        };
    }
    by_class!(4 5 6 7);
}

fn run<S: Simd, const VALUE: usize, const SUBS: usize>(
    dot: Dot<S, VALUE, SUBS>,
    strip: Strip<'_>,
    values: &Values,
    x: Codes<'_>,
    unpacked: &mut [Unpacked],
    out: &mut [Sums],
) {
    // The conditions on constants keep kernels that no format needs from being compiled.
    with_bits!(strip.weight.format().codes.bits(), |BITS| match (x.tokens, values.table) {
        (1, None) if const { S::ACCUMULATORS >= 6 && class::<S>(BITS) == VALUE } => {
            return dot.stream::<BITS, false>(strip, values, x, &mut unpacked[0].scales, &mut out[0]);
        }
        (1, Some(_)) if const { S::ACCUMULATORS >= 6 && (BITS == 3 || BITS == 4) } => {
            return dot.stream::<BITS, true>(strip, values, x, &mut unpacked[0].scales, &mut out[0]);
        }
        _ => {}
    });
    dot.tiles(strip, values, x, unpacked, out);
}
