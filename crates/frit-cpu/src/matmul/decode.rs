//! Reading any member of the panel family into vectors.
//!
//! Kernels see every integer weight as `byte * scale + min`: the zero of a signed code, and the
//! least entry of a table, are moved into the minimum.

use bytemuck::{Pod, Zeroable};
use frit_quant::{Codes, Float, Format, GROUP, Layout, Min, PANEL_ROWS, Panels, SubScale, VECTOR, planes};
use frit_simd::{Dots, Floats, Ints, Simd, prefetch};

use super::{AHEAD, CHUNK};

/// A format's values as the bytes that a dot product takes. They count from zero, or from -128
/// if they need all eight bits and the dot product is signed.
#[derive(Clone, Copy)]
pub struct Values {
    /// How many bits their range needs.
    pub bits: usize,
    /// What was added to each.
    bias: f32,
    pub table: Option<[u8; 16]>,
    /// The top bit of each byte, if they count from -128.
    flip: u8,
    /// Whether the sub-blocks' scales stay integers, to be applied for free while widening narrow sums.
    pub whole: bool,
}

impl Values {
    #[inline]
    pub fn of(format: &Format, dots: Dots) -> Self {
        let (bits, bias, table) = match format.codes {
            Codes::Int { bits, zero } => (bits.into(), zero, None),
            Codes::Table { values, .. } => {
                let least = values.into_iter().fold(0, i8::min);
                let table = values.map(|value| value.abs_diff(least));
                (8 - table.into_iter().fold(0, u8::max).leading_zeros() as usize, least.unsigned_abs(), Some(table))
            }
            Codes::Float(float) => (8 * float.size(), 0, None),
        };
        let flip = if bits == 8 && dots == Dots::Signed { 128 } else { 0 };
        let small =
            |kind: SubScale| matches!(kind, SubScale::Int { step: ..=2, offset: -512..=512 } | SubScale::Signed { .. });
        let whole = dots == Dots::Narrow && format.block == CHUNK && format.sub.is_some_and(|sub| small(sub.kind));
        Self {
            whole,
            bits,
            bias: f32::from(bias) - f32::from(flip),
            table: table.map(|table| table.map(|value| value ^ flip)),
            flip,
        }
    }
}

/// What turns the bytes of 16 rows into weights, for 16 or 32 columns.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Scale {
    pub scale: [f32; PANEL_ROWS],
    pub min: [f32; PANEL_ROWS],
}

/// The scales of a chunk.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Scales {
    /// One for each group, or two if sub-blocks are shorter.
    pub parts: [Scale; 2 * CHUNK / GROUP],
    /// If the parts' scales are [whole](Values::whole) numbers, each twice as an `i16`: what multiplies them all.
    pub block: [f32; PANEL_ROWS],
}

/// The codes of one group, as they are stored.
pub type Vectors = [[u8; VECTOR]];

#[inline(always)]
fn first<const N: usize>(bytes: &[u8]) -> &[u8; N] {
    &bytes.as_chunks().0[0]
}

#[inline(always)]
fn load_u8<S: Simd>(s: S, bytes: &[u8]) -> S::I {
    s.load_i8(first(bytes)) & s.splat_int(255)
}

#[inline(always)]
fn e4m3<S: Simd>(s: S, bits: S::I) -> S::F {
    let magnitude = bits & s.splat_int(0x7f);
    let (count, normal) = (magnitude.to_floats(), ((magnitude << 20) + s.splat_int(120 << 23)).as_floats());
    let finite = count.if_less(s.splat(8.0), count * s.splat(1.0 / 512.0), normal);
    (count.if_less(s.splat(127.0), finite, s.splat(f32::NAN)).to_bits() | (bits >> 7) << 31).as_floats()
}

/// One number for each row.
#[inline(always)]
fn numbers<S: Simd>(s: S, float: Float, bytes: &[u8]) -> S::F {
    match float {
        Float::F16 => s.load_f16(first(bytes)),
        Float::F32 => s.load_words(first(bytes)).as_floats(),
        Float::Bf16 => (s.load_u16(first(bytes)) << 16).as_floats(),
        Float::E4m3 => e4m3(s, load_u8(s, bytes)),
        Float::E8m0 => (load_u8(s, bytes) << 23).max(s.splat_int(1 << 22)).as_floats(),
    }
}

/// Decodes the scales of the first `groups` groups of a chunk.
pub type ScaleDecoder<S> = fn(S, &Panels, &Values, chunk: &[u8], groups: usize, &mut Scales);

/// One routine decodes every format. For the common ones it is compiled with the format as a constant.
pub fn scale_decoder<S: Simd>(format: &Format) -> ScaleDecoder<S> {
    macro_rules! decoder {
        (|$weight:pat_param| $format:expr, $layout:expr) => {
            |s: S, weight, values, chunk, groups, out| {
                let $weight = weight;
                s.enter(
                    #[inline(always)]
                    || scales(s, $format, $layout, values, chunk, groups, out),
                );
            }
        };
    }
    macro_rules! for_constants {
        ($($name:ident)*) => {
            match *format {
                $(format if const { S::ACCUMULATORS >= 6 } && same_scales(&format, &Format::$name) => {
                    decoder!(|weight| &Format::$name, &Layout { block: weight.layout().block, ..Layout::new(&Format::$name, 0) })
                })*
                _ => decoder!(|weight| weight.format(), weight.layout()),
            }
        };
    }
    for_constants!(R4 Q4_0 Q4_K Q6_K Q3_K Q2_K)
}

fn same_scales(a: &Format, b: &Format) -> bool {
    Format { codes: b.codes, ..*a } == *b
}

#[inline(always)]
fn scales<S: Simd>(
    s: S,
    format: &Format,
    layout: &Layout,
    values: &Values,
    chunk: &[u8],
    groups: usize,
    out: &mut Scales,
) {
    let (len, (scale_bits, min_bits)) = (format.sub_len().min(GROUP), format.field_bits());
    let (wanted, each) = (if len == GROUP { groups } else { 2 * groups }, format.block >> len.trailing_zeros());
    let Scales { parts, block: block_scale } = out;
    for (index, out) in parts[..wanted].chunks_mut(each).enumerate() {
        let block = &chunk[index * layout.block..];
        let float = format.scale.unwrap_or(Float::F32);
        let scale =
            if format.scale.is_some() { numbers(s, float, block) } else { s.splat(1.0) } * s.splat(format.unit());
        let (mut bias, mut min, mut min_step) = (s.splat(-values.bias), s.splat(0.0), s.splat(0.0));
        match format.min {
            Min::None => {}
            Min::Float => min = numbers(s, float, &block[layout.mins..]),
            Min::Scaled { .. } => min_step = s.splat(0.0) - numbers(s, float, &block[layout.mins..]),
            Min::ZeroPoint => bias = bias - load_u8(s, &block[layout.mins..]).to_floats(),
        }
        let Some(sub) = format.sub else {
            let decoded = Scale { scale: scale.to_array(), min: bias.mul_add(scale, min).to_array() };
            for out in out {
                *out = decoded;
            }
            continue;
        };
        let words = block[layout.fields..layout.codes].as_chunks::<VECTOR>().0;
        for (at, out) in out.iter_mut().enumerate() {
            let bit = at * (scale_bits + min_bits);
            let (word, shift) = (bit / 32, (bit % 32) as u32);
            let mut fields = s.load_words(&words[word]) >> shift;
            if shift as usize + scale_bits + min_bits > 32 {
                fields = fields | s.load_words(&words[word + 1]) << (32 - shift);
            }
            let field = fields & s.splat_int((1 << scale_bits) - 1);
            let own = match sub.kind {
                SubScale::Int { step: 1, offset } => (field + s.splat_int(offset.into())).to_floats(),
                SubScale::Int { step, offset } => {
                    field.to_floats().mul_add(s.splat(step.into()), s.splat(offset.into()))
                }
                SubScale::Signed { least } => {
                    let magnitude = ((field & s.splat_int(7)) + s.splat_int(least.into())).to_floats();
                    (magnitude.to_bits() | field >> 3 << 31).as_floats()
                }
                SubScale::E4m3 => e4m3(s, field),
            };
            let min =
                (fields >> scale_bits as u32 & s.splat_int((1 << min_bits) - 1)).to_floats().mul_add(min_step, min);
            let stored = if values.whole {
                (own.round() << 16 | own.round() & s.splat_int(0xffff)).as_floats()
            } else {
                scale * own
            };
            *out = Scale { scale: stored.to_array(), min: bias.mul_add(scale * own, min).to_array() };
        }
        *block_scale = scale.to_array();
    }
}

/// The stored codes of one group of a chunk.
#[inline(always)]
pub fn group<'a, const BITS: usize>(weight: &Panels, chunk: &'a [u8], group: usize) -> &'a Vectors {
    let (layout, shift) = (weight.layout(), (weight.format().block / GROUP).trailing_zeros());
    let start = (group >> shift) * layout.block + layout.codes + (group & ((1 << shift) - 1)) * BITS * VECTOR;
    chunk[start..start + BITS * VECTOR].as_chunks().0
}

/// Four columns of 16 rows, a byte each.
#[inline(always)]
pub fn quad<S: Simd, const BITS: usize>(s: S, vectors: &Vectors, quad: usize) -> S::I {
    if BITS == 8 {
        return s.load_words(&vectors[quad]);
    }
    let mut codes = s.splat_int(0);
    for (width, low) in const { planes(BITS) } {
        if width > 0 {
            let (word, shift) = (s.load_words(&vectors[low + quad * width / 8]), quad * width % 8);
            let moved = if shift >= low { word >> (shift - low) as u32 } else { word << (low - shift) as u32 };
            codes = codes | moved & s.splat_int(i32::from_le_bytes([(((1u32 << width) - 1) << low) as u8; 4]));
        }
    }
    codes
}

/// Evaluates an expression with a constant that holds a width of 1 to 8 bits.
macro_rules! with_bits {
    ($bits:expr, |$name:ident| $body:expr) => {
        with_bits!($bits, |$name| $body, 1 2 3 4 5 6 7; 8)
    };
    ($bits:expr, |$name:ident| $body:expr, $($width:literal)*; $last:literal) => {
        match $bits {
            $($width => { const $name: usize = $width; $body })*
            _ => { const $name: usize = $last; $body }
        }
    };
}
pub(super) use with_bits;

/// One chunk of one panel, with a byte for each value.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Unpacked {
    pub codes: [[[u8; VECTOR]; GROUP / 4]; CHUNK / GROUP],
    pub scales: Scales,
}

impl Unpacked {
    /// Unpacks the codes of the first `groups` groups of a chunk.
    pub fn fill<S: Simd>(&mut self, s: S, weight: &Panels, values: &Values, chunk: &[u8], groups: usize) {
        with_bits!(weight.format().codes.bits(), |BITS| s.enter(
            #[inline(always)]
            || for (index, out) in self.codes[..groups].iter_mut().enumerate() {
                let vectors = group::<BITS>(weight, chunk, index);
                for (at, out) in out.iter_mut().enumerate() {
                    let codes = quad::<S, BITS>(s, vectors, at);
                    let bytes = match &values.table {
                        Some(table) if BITS <= 4 => codes.look_up(table),
                        _ if BITS == 8 => codes ^ s.splat_int(i32::from_le_bytes([values.flip; 4])),
                        _ => codes,
                    };
                    *out = bytemuck::cast(bytes.to_array());
                }
            }
        ));
    }
}

/// Decodes the first `columns` columns of a chunk to floats.
pub fn to_floats<S: Simd>(s: S, weight: &Panels, chunk: &[u8], columns: usize, out: &mut [[f32; PANEL_ROWS]]) {
    let (format, layout, values) = (weight.format(), weight.layout(), Values::of(weight.format(), Dots::Unsigned));
    if let Codes::Float(float) = format.codes {
        return s.enter(
            #[inline(always)]
            || {
                for (index, out) in out[..columns].chunks_mut(format.block).enumerate() {
                    let block = &chunk[index * layout.block..];
                    let scale = if let Some(float) = format.scale { numbers(s, float, block) } else { s.splat(1.0) };
                    for (out, column) in out.iter_mut().zip(block[layout.codes..].chunks(PANEL_ROWS * float.size())) {
                        prefetch(column.as_ptr().wrapping_add(AHEAD));
                        *out = (numbers(s, float, column) * scale).to_array();
                    }
                }
            },
        );
    }
    let (mut unpacked, groups, len) = (Unpacked::zeroed(), columns.div_ceil(GROUP), format.sub_len().min(GROUP));
    unpacked.fill(s, weight, &values, chunk, groups);
    scale_decoder(format)(s, weight, &values, chunk, groups, &mut unpacked.scales);
    s.enter(
        #[inline(always)]
        || {
            let quads = unpacked.codes.as_flattened().chunks(len / 4);
            for ((out, quads), scales) in out[..groups * GROUP].chunks_mut(len).zip(quads).zip(&unpacked.scales.parts) {
                let (scale, min) = (s.load(&scales.scale), s.load(&scales.min));
                for (out, quad) in out.as_chunks_mut::<4>().0.iter_mut().zip(quads) {
                    for (byte, out) in (0..).zip(out) {
                        *out = (s.load_words(quad) >> (8 * byte) & s.splat_int(255))
                            .to_floats()
                            .mul_add(scale, min)
                            .to_array();
                    }
                }
            }
        },
    );
}
