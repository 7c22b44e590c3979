//! Reading any member of the panel family, as [`frit_quant::Layout`] lays it out.

use std::array::from_fn;

use frit_kernel::{Input, Shared, Val, barrier, input, param, repeat_by, shared, thread, val};
use frit_quant::{Codes, Float, Format, GROUP, Layout, Min, PANEL_ROWS, SubScale, planes};

use super::Arguments;
use crate::{Matrix, Shard};

/// The rows of a panel, and so the words that hold one word of each.
pub const LANES: u32 = PANEL_ROWS as u32;
/// The quads in a group.
pub const QUADS: u32 = GROUP as u32 / 4;
const EACH_BYTE: u32 = 0x0101_0101;

/// One shard of a weight, inside a kernel.
#[derive(Clone, Copy)]
pub struct Panels {
    pub format: Format,
    /// Only its offsets within a block apply.
    layout: Layout,
    words: Input<u32>,
    panel_words: Val<u32>,
    pub columns: Val<u32>,
    /// For codes that index a table, the two values of each pair of codes.
    pairs: Option<Shared<u32>>,
}

/// One group of columns in `N` neighbouring rows. `N` is 1, or 4 for reads of 16 bytes.
#[derive(Clone, Copy)]
pub struct Group<const N: usize> {
    panels: Panels,
    /// The first word of its block.
    block: Val<u32>,
    /// The first row's place in the panel.
    lane: Val<u32>,
    /// Its place in the block.
    index: Val<u32>,
}

/// How a signed byte becomes a weight: `(byte + offset) * scale + min`.
#[derive(Clone, Copy)]
pub struct Scaling {
    pub scale: Val<f32>,
    offset: Option<Val<f32>>,
    min: Option<Val<f32>>,
}

impl Scaling {
    /// The weight of a byte of zero, unless the format makes that zero.
    pub fn base(self) -> Option<Val<f32>> {
        [self.offset.map(|offset| offset * self.scale), self.min].into_iter().flatten().reduce(|a, b| a + b)
    }

    fn apply(self, value: Val<f32>) -> Val<f32> {
        let scaled = self.offset.map_or(value, |offset| value + offset) * self.scale;
        self.min.map_or(scaled, |min| scaled + min)
    }
}

/// The parts of a group that have scales of their own.
pub fn parts(format: &Format) -> u32 {
    GROUP.div_ceil(format.sub_len()) as u32
}

/// Whether [`Scaling::base`] gives anything.
pub fn has_base(format: &Format) -> bool {
    format.min != Min::None || matches!(format.codes, Codes::Int { bits, zero } if shift(bits, zero) != zero)
}

/// What is taken from a code to make it a signed byte: as nearly `zero` as keeps every code in range.
fn shift(bits: u8, zero: u8) -> u8 {
    if bits == 8 { 128 } else { zero.min(128) }
}

fn widen(float: Float, bits: Val<u32>) -> Val<f32> {
    match float {
        Float::F32 => bits.reinterpret(),
        Float::F16 => bits.low_half(),
        Float::Bf16 => (bits << 16).reinterpret(),
        Float::E4m3 => {
            let half = (bits & 0x80) << 8 | (bits & 0x7f) << 7;
            (bits & 0x7f).eq(0x7f).select(f32::NAN, half.low_half() * 256.0)
        }
        Float::E8m0 => (bits << 23).max(1 << 22).reinterpret(),
    }
}

/// Spreads a table over shared memory, where one read looks up two codes.
fn table_of_pairs(values: [i8; 16], threads: u32) -> Shared<u32> {
    let (pairs, words) = (shared(256), bytemuck::cast::<_, [[u8; 4]; 4]>(values).map(u32::from_le_bytes));
    let value = |code: Val<u32>| {
        let word = (1..4).fold(val(words[0]), |word, at| (code / 4).eq(at as u32).select(words[at], word));
        word >> (code % 4 * 8) & 0xff
    };
    repeat_by(thread(), 256, threads, |pair| pairs.set(pair, value(pair % 16) | value(pair / 16) << 8));
    barrier();
    pairs
}

impl Arguments {
    /// For [`Panels::declare`].
    pub(super) fn panels(&mut self, matrix: &Matrix, shard: &Shard) -> &mut Self {
        self.regions([shard.region]).params([matrix.layout.panel / 4, matrix.columns])
    }
}

impl Panels {
    /// The whole block, of so many `threads`, must come here.
    pub fn declare(format: Format, threads: u32) -> Self {
        let pairs = if let Codes::Table { values, .. } = format.codes { Some(values) } else { None };
        Self {
            format,
            layout: Layout::new(&format, 0),
            words: input(),
            panel_words: param(),
            columns: param(),
            pairs: pairs.map(|values| table_of_pairs(values, threads)),
        }
    }

    /// `row` is counted through the shard's panels, and is a multiple of `N`.
    pub fn group<const N: usize>(self, row: Val<u32>, group: Val<u32>) -> Group<N> {
        let groups = (self.format.block / GROUP) as u32;
        let block = row / LANES * self.panel_words + group / groups * (self.layout.block as u32 / 4);
        Group { panels: self, block, lane: row % LANES, index: group % groups }
    }

    /// Each row's weights in a quad. If it `may_overrun` the row, what lies beyond is zero.
    pub fn weights<const N: usize>(self, row: Val<u32>, quad: Val<u32>, may_overrun: bool) -> [[Val<f32>; 4]; N] {
        let last = self.columns - 1;
        let within = |column: Val<u32>| if may_overrun { column.min(last) } else { column };
        let first = within(quad * 4);
        let group = self.group::<N>(row, first / GROUP as u32);
        let scalings = group.scalings(first % GROUP as u32 / 16);
        let values: [[Val<f32>; N]; 4] = if let Codes::Float(float) = self.format.codes {
            let size = float.size() as u32;
            from_fn(|at| {
                let start = within(first + at as u32) % self.format.block as u32 * (LANES * size / 4);
                group.entries(start + self.layout.codes as u32 / 4, size).map(|bits| widen(float, bits))
            })
        } else {
            let quad = first / 4 % QUADS;
            let bytes = group.bytes(|low, width| (group.code_words(quad * width / 8 + low), quad * width % 8));
            from_fn(|at| bytes.map(|word| ((word << (24 - 8 * at as u32)).reinterpret::<i32>() >> 24).to()))
        };
        let weight = |row: usize, at: usize| {
            let weight = scalings[row].apply(values[at][row]);
            if may_overrun { (quad * 4 + at as u32).le(last).select(weight, 0.0) } else { weight }
        };
        from_fn(|row| from_fn(|at| weight(row, at)))
    }
}

impl<const N: usize> Group<N> {
    /// Each quad of integer codes, as a word of signed bytes for each row.
    pub fn quads(self) -> [[Val<u32>; N]; QUADS as usize] {
        let words: Vec<_> =
            (0..self.panels.format.codes.bits() as u32).map(|word| self.code_words(val(word))).collect();
        from_fn(|quad| {
            let quad = quad as u32;
            self.bytes(|low, width| (words[(low + quad * width / 8) as usize], val(quad * width % 8)))
        })
    }

    /// Each row's scaling in one of the group's [`parts`].
    pub fn scalings(self, part: Val<u32>) -> [Scaling; N] {
        let Panels { format, layout, .. } = self.panels;
        let (scale_size, min_size) = format.header_sizes();
        let header = |start: usize, size: usize| (size > 0).then(|| self.entries(val(start as u32 / 4), size as u32));
        let (scales, mins) = (header(0, scale_size), header(layout.mins, min_size));
        let (scale_bits, min_bits) = format.field_bits();
        let sub = if parts(&format) == 2 { self.index * 2 + part } else { self.index };
        let fields = format.sub.map(|_| self.fields(sub, (scale_bits + min_bits) as u32));
        from_fn(|row| {
            let number = |bits: Option<[Val<u32>; N]>| Some(widen(format.scale?, bits?[row]));
            let field = |low: usize, bits: usize| fields.map(|fields| fields[row] >> low as u32 & ((1 << bits) - 1));
            let sub_scale = format.sub.zip(field(0, scale_bits)).map(|(sub, field)| sub_scale(sub.kind, field));
            let factors = [number(scales), (format.exponent != 0).then(|| val(format.unit())), sub_scale];
            let offset = match (format.codes, format.min) {
                (Codes::Int { bits, .. }, Min::ZeroPoint) => {
                    mins.map(|points| val(f32::from(shift(bits, 0))) - points[row].to::<f32>())
                }
                (Codes::Int { bits, zero }, _) if shift(bits, zero) != zero => {
                    Some(val(f32::from(shift(bits, zero)) - f32::from(zero)))
                }
                _ => None,
            };
            let min = match format.min {
                Min::None | Min::ZeroPoint => None,
                Min::Float => number(mins),
                Min::Scaled { .. } => {
                    number(mins).zip(field(scale_bits, min_bits)).map(|(min, by)| -(min * by.to::<f32>()))
                }
            };
            let scale = factors.into_iter().flatten().reduce(|a, b| a * b).unwrap_or_else(|| val(1.0));
            Scaling { scale, offset, min }
        })
    }

    /// Each row's entry of `size` bytes, in the list that begins at the block's word `start`.
    fn entries(self, start: Val<u32>, size: u32) -> [Val<u32>; N] {
        let (words, at) = (self.panels.words, self.block + start + self.lane * size / 4);
        let cut = |word: Val<u32>, bit: Val<u32>| word >> bit & (u32::MAX >> (32 - 8 * size));
        match (N, size) {
            (1, 4) => [words.get(at); N],
            (1, _) => [cut(words.get(at), self.lane * size % 4 * 8); N],
            (_, 4) => {
                let four = words.get_four(at);
                from_fn(|row| four[row])
            }
            _ => {
                let read: Vec<_> = (0..size).map(|word| words.get(at + word)).collect();
                from_fn(|row| cut(read[row * size as usize / 4], val(row as u32 * size % 4 * 8)))
            }
        }
    }

    /// Each row's word of the group's codes.
    fn code_words(self, word: Val<u32>) -> [Val<u32>; N] {
        let Panels { format, layout, .. } = self.panels;
        self.entries((self.index * format.codes.bits() as u32 + word) * LANES + layout.codes as u32 / 4, 4)
    }

    /// Each row's field of a sub-block, in the lowest `bits`.
    fn fields(self, sub: Val<u32>, bits: u32) -> [Val<u32>; N] {
        let Layout { fields, codes, .. } = self.panels.layout;
        let (first, last, bit) = (fields as u32 / 4, codes as u32 / 4 - LANES, sub * bits % 32);
        let start = sub * bits / 32 * LANES + first;
        let low = self.entries(start, 4).map(|word| word >> bit);
        if first == last || bits.is_power_of_two() {
            return low;
        }
        // The field may go on in the next word.
        let high = self.entries((start + LANES).min(last), 4);
        from_fn(|row| low[row] | high[row] << 1 << !bit)
    }

    /// Joins the planes of a quad. Given one's lowest bit and width, `find` gives its words and where the quad is in them.
    fn bytes(self, find: impl Fn(u32, u32) -> ([Val<u32>; N], Val<u32>)) -> [Val<u32>; N] {
        let Panels { format, pairs, .. } = self.panels;
        let plane = |(width, low): (usize, usize)| {
            let (words, bit) = find(low as u32, width as u32);
            words.map(|word| word >> bit & (((1 << width) - 1) * EACH_BYTE)).map(|part| part << low as u32)
        };
        let planes = planes(format.codes.bits()).into_iter().filter(|&(width, _)| width > 0).map(plane);
        let codes = planes.reduce(|a, b| from_fn(|row| a[row] | b[row])).expect("a code has bits");
        codes.map(|codes| match (format.codes, pairs) {
            (_, Some(pairs)) => {
                let joined = codes | codes >> 4;
                pairs.get(joined & 0xff) | pairs.get(joined >> 16 & 0xff) << 16
            }
            (Codes::Int { bits: 8, .. }, _) => codes ^ (128 * EACH_BYTE),
            // With 128 added, no byte borrows from the next.
            (Codes::Int { bits, zero: zero @ 1.. }, _) => {
                (codes + u32::from(128 - shift(bits, zero)) * EACH_BYTE) ^ (128 * EACH_BYTE)
            }
            _ => codes,
        })
    }
}

fn sub_scale(kind: SubScale, field: Val<u32>) -> Val<f32> {
    match kind {
        SubScale::Int { step, offset } => (field.to::<i32>() * i32::from(step) + i32::from(offset)).to(),
        SubScale::Signed { least } => {
            (((field & 7) + u32::from(least)).to::<f32>().reinterpret::<u32>() | (field & 8) << 28).reinterpret()
        }
        SubScale::E4m3 => widen(Float::E4m3, field),
    }
}
