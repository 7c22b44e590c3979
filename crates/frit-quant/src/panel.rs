//! The layout that kernels read: 16 rows interleaved, so that one vector holds a little of each.
//!
//! A panel is its blocks in order. A block is its 16 scales, its 16 minimums, its sub-block fields
//! and then its codes. Fields and integer codes are 32-bit words, with the 16 rows' words side by
//! side. Float codes are stored a column at a time.

use frit_base::checksum::Checked;
use frit_base::{Bytes, Result, ensure, error};

use crate::float::little_endian;
use crate::{Codes, Format, GROUP, Packed, Row, Source};

/// Rows in a panel. A matrix is padded with zero bytes to whole panels.
pub const PANEL_ROWS: usize = 16;
/// Bytes in one word of every row.
pub const VECTOR: usize = 4 * PANEL_ROWS;

/// Splits codes of `bits` bits into planes 8, 4, 2 or 1 bits wide: `(width, lowest bit)` of each.
///
/// A group's eight *quads* of four columns fill `width` words of a plane, which follow the words of
/// the planes before it. Quad `q` is in word `q * width / 8`, one column a byte, from bit `q * width % 8`.
#[inline(always)]
pub const fn planes(bits: usize) -> [(usize, usize); 4] {
    [(bits & 8, 0), (bits & 4, 0), (bits & 2, bits & 4), (bits & 1, bits & 6)]
}

/// Where the parts of a panel's blocks are, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The offset of the minimums in a block. Scales come first.
    pub mins: usize,
    /// The offset of the sub-block fields in a block.
    pub fields: usize,
    /// The offset of the codes in a block.
    pub codes: usize,
    /// The size of a whole block.
    pub block: usize,
    /// The size of a panel.
    pub panel: usize,
}

impl Layout {
    /// The layout for rows of `columns` weights.
    #[inline(always)]
    pub fn new(format: &Format, columns: usize) -> Self {
        let (scale, min) = format.header_sizes();
        let (scale_bits, min_bits) = format.field_bits();
        let fields = PANEL_ROWS * (scale + min);
        let codes = fields + (format.block / format.sub_len() * (scale_bits + min_bits)).div_ceil(32) * VECTOR;
        let column = PANEL_ROWS * format.codes.bits() / 8;
        let stored = if format.is_integer() { columns.next_multiple_of(GROUP) } else { columns };
        Self {
            mins: PANEL_ROWS * scale,
            fields,
            codes,
            block: codes + format.block * column,
            panel: columns.div_ceil(format.block) * codes + stored * column,
        }
    }

    /// Lays `row` into lane `lane` of a zeroed panel.
    pub fn write(&self, format: &Format, row: &Row, lane: usize, panel: &mut [u8]) {
        let (scale, min) = format.header_sizes();
        let (scale_bits, min_bits) = format.field_bits();
        let subs = format.block / format.sub_len();
        for (index, block) in panel.chunks_mut(self.block).enumerate() {
            put(&mut block[lane * scale..][..scale], row.scales[index]);
            put(&mut block[self.mins + lane * min..][..min], row.mins[index]);
            if format.sub.is_some() {
                let mut words = [0u32; 9];
                for sub in 0..subs {
                    let at = index * subs + sub;
                    let bit = sub * (scale_bits + min_bits);
                    let field =
                        (u64::from(row.sub_scales[at]) | u64::from(row.sub_mins[at]) << scale_bits) << (bit % 32);
                    words[bit / 32] |= field as u32;
                    words[bit / 32 + 1] |= (field >> 32) as u32;
                }
                for (vector, word) in block[self.fields..self.codes].as_chunks_mut::<VECTOR>().0.iter_mut().zip(words) {
                    vector[4 * lane..][..4].copy_from_slice(&word.to_le_bytes());
                }
            }
            let out = &mut block[self.codes..];
            match format.codes {
                Codes::Float(float) => {
                    let codes = &row.codes[index * format.block * float.size()..];
                    [interleave::<1>, interleave::<2>, interleave::<4>][float.size() / 2](codes, lane, out);
                }
                _ => PACK[format.codes.bits() - 1](&row.codes[index * format.block..], lane, out),
            }
        }
    }

    /// The inverse of [`write`](Self::write).
    fn read(&self, format: &Format, panel: &[u8], lane: usize, row: &mut Row) {
        let (scale, min) = format.header_sizes();
        let (scale_bits, min_bits) = format.field_bits();
        let subs = format.block / format.sub_len();
        for (index, block) in panel.chunks(self.block).enumerate() {
            row.scales[index] = little_endian(&block[lane * scale..][..scale]);
            row.mins[index] = little_endian(&block[self.mins + lane * min..][..min]);
            let fields = block[self.fields..self.codes].as_chunks::<VECTOR>().0;
            let word = |at: usize| fields.get(at).map_or(0, |vector| u64::from(word_of(vector, lane)));
            for sub in 0..subs {
                let bit = sub * (scale_bits + min_bits);
                let field = (word(bit / 32) | word(bit / 32 + 1) << 32) >> (bit % 32);
                row.sub_scales[index * subs + sub] = (field & ((1 << scale_bits) - 1)) as u8;
                row.sub_mins[index * subs + sub] = (field >> scale_bits & ((1 << min_bits) - 1)) as u8;
            }
            let stored = &block[self.codes..];
            match format.codes {
                Codes::Float(float) => {
                    let codes = &mut row.codes[index * format.block * float.size()..];
                    [deinterleave::<1>, deinterleave::<2>, deinterleave::<4>][float.size() / 2](stored, lane, codes);
                }
                _ => unpack(format.codes.bits(), stored, lane, &mut row.codes[index * format.block..]),
            }
        }
    }
}

fn put(bytes: &mut [u8], number: u32) {
    bytes.iter_mut().zip(number.to_le_bytes()).for_each(|(byte, value)| *byte = value);
}

fn word_of(vector: &[u8; VECTOR], lane: usize) -> u32 {
    u32::from_le_bytes(vector.as_chunks().0[lane])
}

fn interleave<const N: usize>(codes: &[u8], lane: usize, out: &mut [u8]) {
    for (column, code) in out.as_chunks_mut::<N>().0.as_chunks_mut::<PANEL_ROWS>().0.iter_mut().zip(codes.as_chunks().0)
    {
        column[lane] = *code;
    }
}

fn deinterleave<const N: usize>(stored: &[u8], lane: usize, codes: &mut [u8]) {
    for (column, code) in stored.as_chunks::<N>().0.as_chunks::<PANEL_ROWS>().0.iter().zip(codes.as_chunks_mut().0) {
        *code = column[lane];
    }
}

/// The low `width` bits of every byte.
const fn byte_mask(width: usize) -> u32 {
    ((1 << width) - 1) * 0x0101_0101
}

type Pack = fn(&[u8], usize, &mut [u8]);
const PACK: [Pack; 8] = [pack::<1>, pack::<2>, pack::<3>, pack::<4>, pack::<5>, pack::<6>, pack::<7>, pack::<8>];

fn pack<const BITS: usize>(codes: &[u8], lane: usize, out: &mut [u8]) {
    let groups = out.as_chunks_mut::<VECTOR>().0.as_chunks_mut::<BITS>().0;
    for (group, codes) in groups.iter_mut().zip(codes.as_chunks::<GROUP>().0) {
        let mut words = [0u32; BITS];
        for (width, low) in planes(BITS).into_iter().filter(|&(width, _)| width > 0) {
            for (quad, codes) in codes.as_chunks().0.iter().enumerate() {
                let part = u32::from_le_bytes(*codes) >> low & byte_mask(width);
                words[low + quad * width / 8] |= part << (quad * width % 8);
            }
        }
        for (vector, word) in group.iter_mut().zip(words) {
            vector.as_chunks_mut().0[lane] = word.to_le_bytes();
        }
    }
}

fn unpack(bits: usize, stored: &[u8], lane: usize, codes: &mut [u8]) {
    for (group, codes) in stored.as_chunks::<VECTOR>().0.chunks(bits).zip(codes.as_chunks_mut::<GROUP>().0) {
        for (quad, codes) in codes.as_chunks_mut().0.iter_mut().enumerate() {
            let parts = planes(bits).into_iter().filter(|&(width, _)| width > 0).map(|(width, low)| {
                (word_of(&group[low + quad * width / 8], lane) >> (quad * width % 8) & byte_mask(width)) << low
            });
            *codes = parts.sum::<u32>().to_le_bytes();
        }
    }
}

/// One or more matrices of equal size, as panels.
#[derive(Clone, Debug)]
pub struct Panels {
    format: Format,
    layout: Layout,
    rows: usize,
    columns: usize,
    bytes: Checked,
}

impl Panels {
    /// Bytes in the panels of `matrices` matrices.
    pub(crate) fn size(format: &Format, matrices: usize, rows: usize, columns: usize) -> Result<usize> {
        let panels = matrices.checked_mul(rows.div_ceil(PANEL_ROWS)).filter(|_| columns < usize::MAX / 256);
        let size = panels.and_then(|panels| panels.checked_mul(Layout::new(format, columns).panel));
        size.ok_or_else(|| error!(Limit, "{matrices} matrices of {rows} by {columns} do not fit in memory"))
    }

    pub(crate) fn new(format: Format, matrices: usize, rows: usize, columns: usize, bytes: Bytes) -> Result<Self> {
        let size = Self::size(&format, matrices, rows, columns)?;
        ensure!(bytes.len() == size, Format, "has {} bytes, but its shape needs {size} as {format}", bytes.len());
        Ok(Self { format, layout: Layout::new(&format, columns), rows, columns, bytes: bytes.into() })
    }

    /// The encoding.
    #[inline]
    pub fn format(&self) -> &Format {
        &self.format
    }

    /// Where things are in a panel.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Rows in each matrix.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Weights in a row.
    #[inline]
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The bytes of `count` panels of matrix `matrix`, from its panel `first`.
    ///
    /// Panels from a file are checked against its checksums the first time that they are asked for.
    #[inline]
    pub fn get(&self, matrix: usize, first: usize, count: usize) -> Result<&[u8]> {
        let first = matrix * self.rows.div_ceil(PANEL_ROWS) + first;
        self.bytes.get(first * self.layout.panel..(first + count) * self.layout.panel)
    }

    /// Unpacks a row, counted through all matrices.
    pub fn read(&self, index: usize, row: &mut Row) -> Result<()> {
        row.prepare(&self.format, self.columns);
        let (matrix, index) = (index / self.rows, index % self.rows);
        self.layout.read(&self.format, self.get(matrix, index / PANEL_ROWS, 1)?, index % PANEL_ROWS, row);
        Ok(())
    }
}

impl Packed {
    /// The weight whose panels are `bytes`, of which only what is used is ever read.
    pub fn from_checked_panels(shape: &[usize], format: Format, bytes: Checked) -> Result<Self> {
        let unchecked = Self::from_panels(shape, format, bytes.unchecked().clone())?;
        Self::new(shape, format, Source::Panels(Panels { bytes, ..*unchecked.panels(1)? }))
    }
}
