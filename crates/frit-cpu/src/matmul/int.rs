//! Integer panels times int8 activations.
//!
//! For each chunk, a result first adds `dot(bytes, codes) * weight_scale * activation_scale` for every
//! sub-block, and then `weight_min * sum(activations)`. The dot products are exact, and the steps that
//! round always come in this order.
//!
//! A few tokens are bound by memory, and unpack the weights in registers as they stream past. More
//! tokens share a chunk that is unpacked once.
#![expect(clippy::needless_range_loop, reason = "fixed counts unroll into registers")]

use std::array::from_fn;

use frit_quant::{GROUP, PANEL_ROWS};
use frit_simd::{Dots, Floats, Ints, Simd};

use super::decode::{self, Scales, Unpacked, Values, with_bits};
use super::groups::{Groups, Ready, Stored};
use super::input::{Chunk, Codes, Group};
use super::{CHUNK, STRIP, Strip};
use crate::arena::{CACHE_LINE, Scratch};

/// The sums of one token, for each panel of a strip.
type Sums = [[f32; PANEL_ROWS]; STRIP / PANEL_ROWS];

/// How a kernel multiplies: values have up to `VALUE` bits, a group has `SUBS` sub-blocks, and
/// their scales are `WHOLE` numbers or not.
#[derive(Clone, Copy)]
struct Dot<S, const VALUE: usize, const SUBS: usize, const WHOLE: bool>(S);

/// One unpacked chunk of a strip, a few tokens, and their share of prefetching; see [`Ready`].
struct Tile<'a> {
    unpacked: &'a [Unpacked],
    groups: usize,
    x: &'a [Chunk],
    next: *const u8,
    lines: usize,
    panel_size: usize,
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
            let (end, mut weights, mut scale) = (quad + 1, [[zero; 2]; R], [s.splat(0.0); R]);
            // A run of two is finished a token at a time, so that only the totals stay in registers.
            let step = if Self::RUN == 2 { 2 } else { 1 };
            if end.is_multiple_of(step) {
                for r in 0..R {
                    for at in 0..step {
                        weights[r][at] = panels[r].quad(s, stored[r], end - step + at);
                    }
                    scale[r] = s.load(&scales[r].parts[index * SUBS + quad / Self::QUADS].scale);
                }
                for t in 0..T {
                    for part in 0..Self::PARTS {
                        for at in 0..step {
                            let codes = s.splat_int(x[t * Self::PARTS + part][index].quads[end - step + at]);
                            for r in 0..R {
                                running[t][r][part] = s.dot(running[t][r][part], weights[r][at], codes);
                            }
                        }
                        for r in 0..if end.is_multiple_of(Self::RUN) { R } else { 0 } {
                            let (run, shift) = (std::mem::replace(&mut running[t][r][part], zero), 4 * part as u32);
                            let wide = if WHOLE { s.widen(run, scale[r].to_bits()) << shift } else { s.widen(run, s.splat_int(0x0001_0001 << shift)) };
                            totals[t][r] = if end < 8 { s.settle(totals[t][r] + wide) } else { totals[t][r] + wide };
                        }
                    }
                }
            }
            if end == 8 || !WHOLE && end.is_multiple_of(Self::QUADS) {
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

    /// Tokens in tiles of `T`, straight from panels of `BITS` bits.
    fn stream<const BITS: usize, const TABLE: bool, const T: usize>(
        self,
        strip: Strip<'_>,
        values: &Values,
        x: Codes<'_>,
        scales: &mut Scales,
        out: &mut [Sums],
    ) {
        let (s, weight, table) = (self.0, strip.weight, &values.table.unwrap_or_default());
        let (decode_scales, chunk_size) = (decode::scale_decoder(weight.format()), strip.chunk_size());
        out.fill(Sums::default());
        s.enter(
            #[inline(always)]
            || {
                for panel in 0..strip.panels {
                    for (chunk, columns) in strip.chunks() {
                        let (bytes, groups) = (strip.chunk(panel, chunk), columns.div_ceil(GROUP));
                        decode_scales(s.plain(), weight, values, bytes, groups, scales);
                        let stored = Stored::<BITS, TABLE> { weight, bytes, chunk_size, table };
                        for (x, out) in x.chunk(chunk).chunks_exact(T * Self::PARTS).zip(out.as_chunks_mut::<T>().0) {
                            let mut sums = [[s.splat(0.0)]; T];
                            for t in 0..T {
                                sums[t][0] = s.load(&out[t][panel]);
                            }
                            self.chunk([stored], [scales], groups, x, &mut sums);
                            for t in 0..T {
                                out[t][panel] = sums[t][0].to_array();
                            }
                        }
                    }
                }
            },
        );
    }

    /// A few tokens, in the largest tiles that they fill. A strip is small enough to stay in cache between sizes.
    fn few<const BITS: usize>(
        self,
        strip: Strip<'_>,
        values: &Values,
        x: Codes<'_>,
        scales: &mut Scales,
        out: &mut [Sums],
    ) {
        let (fours, twos) = (if Self::TOKENS < 4 { 0 } else { x.tokens / 4 * 4 }, x.tokens / 2 * 2);
        if const { Self::TOKENS >= 4 } && fours > 0 {
            self.stream::<BITS, false, 4>(strip, values, x, scales, &mut out[..fours]);
        }
        if twos > fours {
            self.stream::<BITS, false, 2>(strip, values, x.skip(fours), scales, &mut out[fours..twos]);
        }
        if x.tokens > twos {
            self.stream::<BITS, false, 1>(strip, values, x.skip(twos), scales, &mut out[twos..]);
        }
    }

    /// Any number of tokens, through unpacked chunks.
    fn tiles(self, strip: Strip<'_>, values: &Values, x: Codes<'_>, unpacked: &mut [Unpacked], out: &mut [Sums]) {
        let (plain, decode_scales) = (self.0.plain(), decode::scale_decoder(strip.weight.format()));
        // The first tiles of a chunk share the work of asking for the next.
        let (size, tiles) = (strip.chunk_size(), x.tokens.div_ceil(Self::TOKENS));
        let lines = size.div_ceil(tiles * CHUNK / GROUP * CACHE_LINE);
        out.fill(Sums::default());
        for (chunk, columns) in strip.chunks() {
            let groups = columns.div_ceil(GROUP);
            for (panel, unpacked) in unpacked.iter_mut().enumerate() {
                unpacked.fill(plain, strip.weight, values, strip.chunk(panel, chunk), groups);
                decode_scales(plain, strip.weight, values, strip.chunk(panel, chunk), groups, &mut unpacked.scales);
            }
            // After a panel's last chunk comes the first of the same panel in the next strip.
            let is_last = columns + chunk * CHUNK == strip.weight.columns();
            let next = strip.bytes.as_ptr().wrapping_add(if is_last { strip.bytes.len() } else { (chunk + 1) * size });
            let tiles = x.chunk(chunk).chunks(Self::TOKENS * Self::PARTS).zip(out.chunks_mut(Self::TOKENS));
            for (asked, (x, out)) in (0..).step_by(lines * CHUNK / GROUP * CACHE_LINE).zip(tiles) {
                let (next, lines) = (next.wrapping_add(asked), if asked < size { lines } else { 0 });
                let tile = Tile { unpacked, groups, x, next, lines, panel_size: strip.weight.layout().panel };
                match out.len() {
                    2 if const { Self::TOKENS >= 2 } => self.row::<2>(&tile, out),
                    3 if const { Self::TOKENS >= 3 } => self.row::<3>(&tile, out),
                    4 if const { Self::TOKENS >= 4 } => self.row::<4>(&tile, out),
                    5 if const { Self::TOKENS >= 5 } => self.row::<5>(&tile, out),
                    6 if const { Self::TOKENS >= 6 } => self.row::<6>(&tile, out),
                    _ => self.row::<1>(&tile, out),
                }
            }
        }
    }

    /// Takes `T` tokens through the panels, two at once if the registers hold the sums as well.
    #[inline(always)]
    fn row<const T: usize>(self, tile: &Tile<'_>, out: &mut [Sums]) {
        if const { S::ACCUMULATORS >= 24 } && tile.unpacked.len().is_multiple_of(2) {
            self.tile::<2, T>(tile, out);
        } else {
            self.tile::<1, T>(tile, out);
        }
    }

    #[inline(always)]
    fn tile<const R: usize, const T: usize>(self, tile: &Tile<'_>, out: &mut [Sums]) {
        let (s, &Tile { unpacked, groups, x, next, lines, panel_size }) = (self.0, tile);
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
                    let ready = from_fn(|r| Ready {
                        unpacked: &panels[r],
                        next: next.wrapping_add((first + r) * panel_size),
                        lines,
                    });
                    self.chunk(ready, panels.each_ref().map(|panel| &panel.scales), groups, x, &mut sums);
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
            return dot.stream::<BITS, false, 1>(strip, values, x, &mut scratch.take(1)[0], out);
        }
        (1, Some(_))
            if const { S::ACCUMULATORS >= 6 && (BITS == 3 || BITS == 4 || BITS == 2 && class::<S>(BITS) == VALUE) } =>
        {
            return dot.stream::<BITS, true, 1>(strip, values, x, &mut scratch.take(1)[0], out);
        }
        // Each tile unpacks the weights again, which costs little at 4 bits and nothing at 8.
        (tokens, None)
            if const { is_narrow::<S>() && S::ACCUMULATORS >= 6 && BITS == VALUE }
                && tokens <= if BITS.is_multiple_of(4) { 8 } else { 4 } =>
        {
            return dot.few::<BITS>(strip, values, x, &mut scratch.take(1)[0], out);
        }
        _ => {}
    });
    dot.tiles(strip, values, x, scratch.take(strip.panels), out);
}
