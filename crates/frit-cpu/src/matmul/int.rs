//! Integer panels times int8 activations.
//!
//! For each chunk, a result first adds `dot(bytes, codes) * weight_scale * activation_scale` for every
//! sub-block, and then `weight_min * sum(activations)`. The dot products are exact, and the steps that
//! round always come in this order.
//!
//! One token is bound by memory, and unpacks the weights in registers as they stream past. Several
//! tokens share a chunk that is unpacked once.
#![expect(clippy::needless_range_loop, reason = "fixed counts unroll into registers")]

use frit_quant::{GROUP, PANEL_ROWS, Panels};
use frit_simd::{Dots, Floats, Ints, Simd};

use super::decode::{self, Scales, Unpacked, Values, Vectors, with_bits};
use super::input::{Chunk, Codes, Group};
use super::{AHEAD, CHUNK, STRIP, Strip};
use crate::arena::Scratch;

/// The sums of one token, for each panel of a strip.
type Sums = [[f32; PANEL_ROWS]; STRIP / PANEL_ROWS];

/// How a kernel multiplies: values have up to `VALUE` bits, a group has `SUBS` sub-blocks, and
/// their scales are `WHOLE` numbers or not.
#[derive(Clone, Copy)]
struct Dot<S, const VALUE: usize, const SUBS: usize, const WHOLE: bool>(S);

/// Where a kernel gets the values of one panel's chunk from.
trait Groups<S: Simd>: Copy {
    fn group(&self, index: usize) -> &Vectors;
    fn quad(self, s: S, group: &Vectors, quad: usize) -> S::I;
}

impl<S: Simd> Groups<S> for &Unpacked {
    #[inline(always)]
    fn group(&self, index: usize) -> &Vectors {
        &self.codes[index]
    }

    #[inline(always)]
    fn quad(self, s: S, group: &Vectors, quad: usize) -> S::I {
        s.load_words(&group[quad])
    }
}

/// A chunk as it is stored, with codes of `BITS` bits that index a `TABLE` or not.
#[derive(Clone, Copy)]
struct Stored<'a, const BITS: usize, const TABLE: bool> {
    weight: &'a Panels,
    bytes: &'a [u8],
    table: &'a [u8; 16],
}

impl<S: Simd, const BITS: usize, const TABLE: bool> Groups<S> for Stored<'_, BITS, TABLE> {
    #[inline(always)]
    fn group(&self, index: usize) -> &Vectors {
        let vectors = decode::group::<BITS>(self.weight, self.bytes, index);
        // After a panel comes the next but one, since its neighbour is read beside it.
        let (left, panel) =
            (self.bytes.as_ptr_range().end.addr() - vectors.as_ptr().addr(), self.weight.layout().panel);
        let ahead = panel.min(AHEAD + CHUNK * BITS / 2);
        decode::prefetch_group::<BITS>(vectors, if ahead < left { ahead } else { ahead + panel });
        vectors
    }

    #[inline(always)]
    fn quad(self, s: S, group: &Vectors, quad: usize) -> S::I {
        match decode::quad::<S, BITS>(s, group, quad) {
            codes if TABLE => codes.look_up(self.table),
            codes if BITS == 8 && S::DOTS == Dots::Signed => codes ^ s.splat_int(i32::from_le_bytes([128; 4])),
            codes => codes,
        }
    }
}

/// Repeats a block for each of a few constants. A loop would do, if the compiler always unrolled it.
macro_rules! unrolled {
    ($name:ident in [$($value:literal),*] $body:block) => {
        $({ let $name: usize = $value; $body })*
    };
}

impl<S: Simd, const VALUE: usize, const SUBS: usize, const WHOLE: bool> Dot<S, VALUE, SUBS, WHOLE> {
    /// Each token comes as this many rows of codes; see [`Form::Halves`](super::Form::Halves).
    const PARTS: usize = if is_narrow::<S>() && VALUE == 8 { 2 } else { 1 };
    /// Quads in a sub-block.
    const QUADS: usize = GROUP / 4 / SUBS;
    /// Quads that can be summed before widening: 8 * 2 * 15 * 127 fits in 16 bits.
    const RUN: usize =
        if is_narrow::<S>() && VALUE < 8 && 128 >> VALUE < Self::QUADS { 128 >> VALUE } else { Self::QUADS };
    /// Tokens in a tile.
    const TOKENS: usize = S::DOT_TOKENS / Self::PARTS;

    /// Adds the first `groups` groups of `R` panels' chunks times `T` tokens to `sums`. Token `t` is `x[t * PARTS..]`.
    #[inline(always)]
    fn chunk<const R: usize, const T: usize>(
        self,
        panels: [impl Groups<S>; R],
        scales: [&Scales; R],
        groups: usize,
        x: &[Chunk],
        sums: &mut [[S::F; R]; T],
    ) {
        let (s, groups) = (self.0, groups.min(CHUNK / GROUP));
        let mut products = if WHOLE { [[s.splat(0.0); R]; T] } else { *sums };
        for index in 0..groups {
            self.group(panels, scales, x, index, &mut products);
        }
        for r in 0..R {
            for t in 0..T {
                sums[t][r] =
                    if WHOLE { products[t][r].mul_add(s.load(&scales[r].block), sums[t][r]) } else { products[t][r] };
            }
        }
        for index in 0..groups {
            for sub in 0..SUBS {
                for t in 0..T {
                    let Group { sum, half_sums, .. } = &x[t * Self::PARTS][index];
                    let sum = s.splat(if SUBS == 1 { *sum } else { half_sums[sub] });
                    for r in 0..R {
                        sums[t][r] = s.load(&scales[r].parts[index * SUBS + sub].min).mul_add(sum, sums[t][r]);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn group<const R: usize, const T: usize>(
        self,
        panels: [impl Groups<S>; R],
        scales: [&Scales; R],
        x: &[Chunk],
        index: usize,
        products: &mut [[S::F; R]; T],
    ) {
        let (s, zero) = (self.0, self.0.splat_int(0));
        let (mut running, mut totals, mut stored) = ([[[zero; 2]; R]; T], [[zero; R]; T], [&[][..]; R]);
        for r in 0..R {
            stored[r] = panels[r].group(index);
        }
        unrolled!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
            let (mut weights, mut scale) = ([zero; R], [s.splat(0.0); R]);
            for r in 0..R {
                weights[r] = panels[r].quad(s, stored[r], quad);
                scale[r] = s.load(&scales[r].parts[index * SUBS + quad / Self::QUADS].scale);
            }
            for t in 0..T {
                for part in 0..Self::PARTS {
                    let codes = s.splat_int(x[t * Self::PARTS + part][index].quads[quad]);
                    for r in 0..R {
                        running[t][r][part] = s.dot(running[t][r][part], weights[r], codes);
                        if (quad + 1).is_multiple_of(Self::RUN) {
                            let (run, shift) = (std::mem::replace(&mut running[t][r][part], zero), 4 * part as u32);
                            totals[t][r] = match (WHOLE, shift) {
                                (false, _) => s.widen(totals[t][r], run, s.splat_int(0x0001_0001 << shift)),
                                (true, 0) => s.widen(totals[t][r], run, scale[r].to_bits()),
                                (true, _) => totals[t][r] + (s.widen(zero, run, scale[r].to_bits()) << shift),
                            };
                        }
                    }
                }
            }
            if quad == 7 || !WHOLE && (quad + 1).is_multiple_of(Self::QUADS) {
                for t in 0..T {
                    let unit = s.splat(x[t * Self::PARTS][index].scale);
                    for r in 0..R {
                        let total = std::mem::replace(&mut totals[t][r], zero).to_floats();
                        products[t][r] = if WHOLE { total } else { total * scale[r] }.mul_add(unit, products[t][r]);
                    }
                }
            }
        });
    }

    /// One token, straight from panels of `BITS` bits. Two panels at once keep more reads under way than one.
    fn stream<const BITS: usize, const TABLE: bool>(
        self,
        strip: Strip<'_>,
        values: &Values,
        x: Codes<'_>,
        scales: &mut [Scales; 2],
        out: &mut Sums,
    ) {
        let (s, weight, table) = (self.0, strip.weight, &values.table.unwrap_or_default());
        let decode_scales = decode::scale_decoder(weight.format());
        s.enter(
            #[inline(always)]
            || {
                for first in (0..strip.panels).step_by(2) {
                    let (pair, mut sums) = ([first, (first + 1).min(strip.panels - 1)], [[s.splat(0.0); 2]]);
                    for (chunk, columns) in strip.chunks() {
                        let (groups, x) = (columns.div_ceil(GROUP), &x.chunk(chunk)[..Self::PARTS]);
                        let panels =
                            pair.map(|panel| Stored::<BITS, TABLE> { weight, bytes: strip.chunk(panel, chunk), table });
                        for r in 0..2 {
                            decode_scales(s.plain(), weight, values, panels[r].bytes, groups, &mut scales[r]);
                        }
                        self.chunk(panels, scales.each_ref(), groups, x, &mut sums);
                    }
                    for r in 0..2 {
                        out[pair[r]] = sums[0][r].to_array();
                    }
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
                    self.chunk(panels.each_ref(), panels.each_ref().map(|panel| &panel.scales), groups, x, &mut sums);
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

pub(super) fn multiply<S: Simd>(s: S, strip: Strip<'_>, x: Codes<'_>, scratch: Scratch<'_>, sums: &mut [f32]) {
    let values = Values::of(strip.weight.format(), S::DOTS);
    let (out, subs) = (bytemuck::cast_slice_mut(sums), GROUP.div_ceil(strip.weight.format().sub_len()));
    macro_rules! choose {
        ($($value:literal $subs:literal $whole:literal),*) => {
            match (class::<S>(values.bits), subs, values.whole) {
                $(($value, $subs, $whole) if const { is_narrow::<S>() } => run(Dot::<S, $value, $subs, $whole>(s), strip, &values, x, scratch, out),)*
                (_, 1, _) => run(Dot::<S, 8, 1, false>(s), strip, &values, x, scratch, out),
                _ => run(Dot::<S, 8, 2, false>(s), strip, &values, x, scratch, out),
            }
        };
        ($($value:literal)*) => {
            choose!($($value 1 false, $value 2 false, $value 1 true, $value 2 true),*)
        };
    }
    choose!(4 5 6 7 8);
}

fn run<S: Simd, const VALUE: usize, const SUBS: usize, const WHOLE: bool>(
    dot: Dot<S, VALUE, SUBS, WHOLE>,
    strip: Strip<'_>,
    values: &Values,
    x: Codes<'_>,
    mut scratch: Scratch<'_>,
    out: &mut [Sums],
) {
    // The conditions on constants keep kernels that no format needs from being compiled.
    with_bits!(strip.weight.format().codes.bits(), |BITS| match (x.tokens, values.table) {
        (1, None) if const { S::ACCUMULATORS >= 6 && class::<S>(BITS) == VALUE } => {
            return dot.stream::<BITS, false>(strip, values, x, &mut scratch.take(1)[0], &mut out[0]);
        }
        (1, Some(_)) if const { S::ACCUMULATORS >= 6 && (BITS == 3 || BITS == 4) } => {
            return dot.stream::<BITS, true>(strip, values, x, &mut scratch.take(1)[0], &mut out[0]);
        }
        _ => {}
    });
    dot.tiles(strip, values, x, scratch.take(strip.panels), out);
}
