//! Weights whose codes, scales and minimums are tensors of their own, as in quantized checkpoints.

use frit_base::{Bytes, Context, Result, ensure};

use crate::float::little_endian;
use crate::{Format, GROUP, Packed, Row};

/// The order of a [`Table`]'s numbers. A *word* is 32 little-endian bits, filled from the lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Row after row, each a stream of bits.
    Rows,
    /// Column after column, each a stream of bits.
    Columns,
    /// As `Columns`, but a word's eight nibbles hold rows 0, 2, 4, 6, 1, 3, 5 and 7.
    ShuffledColumns,
    /// A word holds part of one column, and the next word the same part of the next column.
    ColumnWords,
    /// A word holds part of one row, and the next word the same part of the next row.
    RowWords,
}

/// A matrix of bit fields, or a stack of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    /// The fields.
    pub bytes: Bytes,
    /// Bits in a field: 1 to 8, 16 or 32.
    pub bits: usize,
    /// Where each field is.
    pub order: Order,
    /// What to add to each field, which wraps around.
    pub offset: u8,
    /// The rows and columns of weights that share a field.
    pub tile: [usize; 2],
}

/// A [`Table`] that has been checked against the shape of its weight.
struct Reader {
    table: Table,
    /// Rows and columns of fields in a matrix.
    shape: [usize; 2],
    /// Bytes in a matrix.
    size: usize,
}

impl Reader {
    fn new(table: Table, matrices: usize, [rows, columns]: [usize; 2]) -> Result<Self> {
        let Table { bits, order, tile, .. } = table;
        let fits = match order {
            Order::Rows => matches!(bits, 1..=8 | 16 | 32),
            Order::ShuffledColumns => bits == 4,
            _ => bits.is_power_of_two() && bits <= 32,
        };
        ensure!(fits && !tile.contains(&0), Unsupported, "cannot be {bits} bits for each {tile:?} weights");
        let shape = [rows.div_ceil(tile[0]), columns.div_ceil(tile[1])];
        let [lines, len] = if matches!(order, Order::Rows | Order::RowWords) { shape } else { [shape[1], shape[0]] };
        let whole_bytes = matches!(order, Order::Rows | Order::Columns);
        let least = len.saturating_mul(bits).div_ceil(8);
        let (found, size) = (table.bytes.len(), table.bytes.len() / matrices);
        let holds = |line: usize| line.checked_mul(lines).and_then(|size| size.checked_mul(matrices)) == Some(found);
        let whole = holds(least.next_multiple_of(4)) || whole_bytes && holds(least);
        ensure!(whole, Format, "have {found} bytes, which are not {matrices} times {shape:?} fields of {bits} bits");
        Ok(Self { table, shape, size })
    }

    /// Calls `put` with the index and the field of each run of `step` weights in a row.
    #[inline(always)]
    fn read(&self, matrix: usize, row: usize, step: usize, runs: usize, mut put: impl FnMut(usize, u32)) {
        let (Table { bits, order, offset, tile, .. }, [rows, columns]) = (&self.table, self.shape);
        let (bytes, row) = (&self.table.bytes[matrix * self.size..][..self.size], row / tile[0]);
        let in_words = |bit: usize, lines: usize, line: usize| (bit / 32 * lines + line) * 32 + bit % 32;
        let (row_bits, column_bits) = (self.size / rows * 8, self.size / columns * 8);
        for run in 0..runs {
            let column = if step == tile[1] { run } else { run * step / tile[1] };
            let bit = match order {
                Order::Rows => row * row_bits + column * bits,
                Order::Columns => column * column_bits + row * bits,
                Order::ShuffledColumns => column * column_bits + (row / 8 * 8 + row % 2 * 4 + row % 8 / 2) * 4,
                Order::ColumnWords => in_words(row * bits, columns, column),
                Order::RowWords => in_words(column * bits, rows, row),
            };
            let field = little_endian(&bytes[bit / 8..(bit + bits).div_ceil(8)]) >> (bit % 8);
            put(run, field.wrapping_add((*offset).into()) & (u32::MAX >> (32 - bits)));
        }
    }

    /// Reads a row of fields of at most a byte, one for each weight.
    fn read_codes(&self, matrix: usize, row: usize, codes: &mut [u8]) {
        let (Table { bytes, bits, order, offset, .. }, [rows, columns]) = (&self.table, self.shape);
        if *order != Order::Rows || !columns.is_multiple_of(8) {
            return self.read(matrix, row, 1, columns, |column, code| codes[column] = code as u8);
        }
        let unpack =
            [unpack::<1>, unpack::<2>, unpack::<3>, unpack::<4>, unpack::<5>, unpack::<6>, unpack::<7>, unpack::<8>];
        unpack[bits - 1](&bytes[(matrix * rows + row) * (self.size / rows)..], *offset, &mut codes[..columns]);
    }
}

/// A stream of bits as bytes, eight fields at a time.
fn unpack<const BITS: usize>(stream: &[u8], offset: u8, codes: &mut [u8]) {
    for (codes, bytes) in codes.as_chunks_mut::<8>().0.iter_mut().zip(stream.as_chunks::<BITS>().0) {
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        *codes = std::array::from_fn(|at| ((word >> (at * BITS)) as u8).wrapping_add(offset) & (u8::MAX >> (8 - BITS)));
    }
}

/// The tensors that make up one weight.
#[derive(Clone, Debug, PartialEq)]
pub struct Separate {
    /// What the fields mean. Its block is chosen to suit the scales, unless it has sub-blocks.
    pub format: Format,
    /// A field for each weight.
    pub codes: Table,
    /// The scales of blocks or, if the format has them, of sub-blocks.
    pub scales: Table,
    /// The minimums or zero points, if the format has them.
    pub mins: Option<Table>,
}

impl Separate {
    /// The weight of this shape. A scale that spans several rows or blocks is repeated for each.
    pub fn weight(self, shape: &[usize]) -> Result<Packed> {
        let Self { mut format, codes, scales, mins } = self;
        let (matrices, rows, columns) = Packed::checked_split(shape, &format)?;
        let (group, whole_rows) = (scales.tile[1], scales.tile[1] >= columns);
        if format.sub.is_none() {
            let suits = |block: &usize| whole_rows || group.is_multiple_of(*block);
            format.block = [256, 128, 64].into_iter().find(suits).unwrap_or(GROUP);
        }
        let len = format.sub_len();
        ensure!(
            whole_rows || group.is_multiple_of(len),
            Unsupported,
            "has a scale for every {group} weights; frit needs a multiple of {len}"
        );
        let (scale_size, min_size) = format.header_sizes();
        let fits = (codes.bits, codes.tile) == (format.codes.bits(), [1, 1])
            && codes.bits <= 8
            && scales.bits == format.sub.map_or(8 * scale_size, |sub| sub.bits.into())
            && mins
                .as_ref()
                .map_or(min_size == 0, |mins| mins.bits.div_ceil(8) == min_size && mins.tile == scales.tile);
        ensure!(fits, Format, "its codes, scales and minimums do not suit {format}");

        let reader = |table, what| Reader::new(table, matrices, [rows, columns]).at(|| what);
        let (codes, scales) = (reader(codes, "its codes")?, reader(scales, "its scales")?);
        let mins = mins.map(|mins| reader(mins, "its minimums")).transpose()?;
        Packed::derived(shape, format, move |index, row: &mut Row| {
            let (matrix, index, runs) = (index / rows, index % rows, columns.div_ceil(len));
            row.prepare(&format, columns);
            codes.read_codes(matrix, index, &mut row.codes);
            if format.sub.is_some() {
                scales.read(matrix, index, len, runs, |sub, scale| row.sub_scales[sub] = scale as u8);
            } else {
                scales.read(matrix, index, len, runs, |block, scale| row.scales[block] = scale);
            }
            if let Some(mins) = &mins {
                mins.read(matrix, index, len, runs.min(row.mins.len()), |block, min| row.mins[block] = min);
            }
            Ok(())
        })
    }
}
