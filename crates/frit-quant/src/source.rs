use std::fmt;
use std::ops::Range;
use std::sync::Arc;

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
    /// Rows that a pass computes, and that therefore exist in no file.
    Derived(Derivation),
}

type Fill = dyn Fn(usize, &mut Row) -> Result<()> + Send + Sync;

/// Fills the row of a given index.
#[derive(Clone)]
pub struct Derivation(pub(crate) Arc<Fill>);

impl fmt::Debug for Derivation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Derivation")
    }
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
            Self::Derived(derivation) => derivation.0(index, row),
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
