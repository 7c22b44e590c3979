use std::ops::Range;

use frit_base::{Bytes, Result, bail};

use crate::encode::encode;
use crate::ggml::Encoding;
use crate::{Format, Packed, Panels, Row};

/// Where the rows of a [`Packed`] come from. It is a recipe: nothing is read until a row is wanted.
#[derive(Clone, Debug)]
pub enum Source {
    /// Rows as a model file stores them.
    Encoded {
        /// How the bytes hold them.
        encoding: Encoding,
        /// All rows, one after another.
        bytes: Bytes,
    },
    /// Rows that are already laid out.
    Panels(Panels),
    /// The values of another weight, rounded to this one's format.
    Converted(Packed),
    /// Some rows of another weight, such as one half of a fused gate and up projection.
    Selected {
        /// The weight that holds them.
        from: Packed,
        /// The rows taken from each of its matrices, in their new order.
        rows: Vec<Range<usize>>,
    },
}

impl Source {
    /// Fills `row` with row `index`, counted through all matrices.
    pub(crate) fn read(&self, format: &Format, columns: usize, index: usize, row: &mut Row) -> Result<()> {
        match self {
            Self::Encoded { encoding, bytes } => {
                let size = encoding.size(&[columns])?;
                row.prepare(format, columns);
                encoding.read(&bytes[index * size..][..size], row);
                Ok(())
            }
            Self::Panels(panels) => panels.read(index, row),
            Self::Converted(from) => {
                let mut values = std::mem::take(&mut row.values);
                values.resize(columns, 0.0);
                from.decode_row(index, row, &mut values)?;
                row.prepare(format, columns);
                encode(format, &values, row)?;
                row.values = values;
                Ok(())
            }
            Self::Selected { from, rows } => {
                let taken: usize = rows.iter().map(Range::len).sum();
                let Some(within) = rows.iter().cloned().flatten().nth(index % taken) else {
                    bail!(Input, "has no row {index}");
                };
                from.read(index / taken * from.matrix_rows() + within, row)
            }
        }
    }
}
