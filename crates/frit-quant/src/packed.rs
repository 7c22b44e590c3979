use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use frit_base::{Buffer, Bytes, Result, ensure, parallel};

use crate::ggml::Encoding;
use crate::{Format, Layout, PANEL_ROWS, Panels, Row, Source};

/// Bytes of panels that one thread lays out at a time.
const SHARE: usize = 256 << 10;
/// Bytes of a streamed weight that are in memory at a time, unless one panel is larger.
const PIECE: usize = 8 << 20;

/// An `f32` matrix, or a stack of them, held in some [`Format`].
///
/// Nothing is read or converted until it is needed. Clones share their panels, so that a weight
/// is in memory once however many functions and sessions use it.
#[derive(Clone)]
pub struct Packed(Arc<Inner>);

struct Inner {
    shape: Vec<usize>,
    format: Format,
    size: usize,
    source: Source,
    panels: OnceLock<Panels>,
}

/// The number of matrices, their rows and their columns.
fn split(shape: &[usize]) -> (usize, usize, usize) {
    let (stack, matrix) = shape.split_at(shape.len() - 2);
    (stack.iter().fold(1, |count: usize, &dim| count.saturating_mul(dim)), matrix[0], matrix[1])
}

/// Bytes in the panels of a weight, which must be one that can exist.
fn checked_size(shape: &[usize], format: &Format) -> Result<usize> {
    format.check()?;
    ensure!(shape.len() >= 2 && !shape.contains(&0), Format, "a packed weight cannot have the shape {shape:?}");
    let (matrices, rows, columns) = split(shape);
    Panels::size(format, matrices, rows, columns)
}

impl Packed {
    /// A weight whose `source` is known to have this shape and format.
    pub(crate) fn new(shape: &[usize], format: Format, source: Source) -> Result<Self> {
        let size = checked_size(shape, &format)?;
        Ok(Self(Arc::new(Inner { shape: shape.to_vec(), format, size, source, panels: OnceLock::new() })))
    }

    /// The number of matrices, their rows and their columns, in a weight that can exist.
    pub(crate) fn checked_split(shape: &[usize], format: &Format) -> Result<(usize, usize, usize)> {
        checked_size(shape, format).map(|_| split(shape))
    }

    /// The weight whose panels are `bytes`.
    pub fn from_panels(shape: &[usize], format: Format, bytes: Bytes) -> Result<Self> {
        let (matrices, rows, columns) = Self::checked_split(shape, &format)?;
        Self::new(shape, format, Source::Panels(Panels::new(format, matrices, rows, columns, bytes)?))
    }

    /// Lays out a weight at once. `fill` gets each row's index, and the row zeroed and sized.
    pub fn from_rows(shape: &[usize], format: Format, mut fill: impl FnMut(usize, &mut Row)) -> Result<Self> {
        let mut buffer = Buffer::zeroed(checked_size(shape, &format)?)?;
        fill_panels(shape, &format, 0, &mut buffer, |index, row| {
            row.prepare(&format, split(shape).2);
            fill(index, row);
            Ok(())
        })?;
        Self::from_panels(shape, format, Bytes::new(buffer))
    }

    /// A copy of `values`.
    pub fn from_f32(shape: &[usize], values: &[f32]) -> Result<Self> {
        Encoding::F32.weight(shape, Bytes::from_values(values.to_vec()))
    }

    /// The logical shape.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The encoding.
    pub fn format(&self) -> &Format {
        &self.0.format
    }

    /// Where the rows come from.
    pub fn source(&self) -> &Source {
        &self.0.source
    }

    /// Rows in each matrix.
    pub fn matrix_rows(&self) -> usize {
        split(self.shape()).1
    }

    /// Weights in a row.
    pub fn columns(&self) -> usize {
        split(self.shape()).2
    }

    /// Rows in all matrices together.
    pub fn rows(&self) -> usize {
        let (matrices, rows, _) = split(self.shape());
        matrices * rows
    }

    /// Bytes in the panels.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Equal for clones of one weight, and different from that of any other that is alive.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Unpacks a row, counted through all matrices.
    pub fn read(&self, index: usize, row: &mut Row) -> Result<()> {
        ensure!(index < self.rows(), Input, "row {index} is out of range for {} rows", self.rows());
        match self.0.panels.get() {
            Some(panels) => panels.read(index, row),
            None => self.0.source.read(self.format(), self.columns(), index, row),
        }
    }

    /// The values of a row; `row` is room to work in.
    pub fn decode_row(&self, index: usize, row: &mut Row, out: &mut [f32]) -> Result<()> {
        self.read(index, row)?;
        row.decode(self.format(), out);
        Ok(())
    }

    /// All values.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.rows() * self.columns()];
        let mut row = Row::default();
        for (index, out) in values.chunks_mut(self.columns()).enumerate() {
            self.decode_row(index, &mut row, out)?;
        }
        Ok(values)
    }

    /// This weight rounded to another format.
    pub fn converted(&self, format: Format) -> Result<Self> {
        if format == *self.format() {
            return Ok(self.clone());
        }
        ensure!(format.is_writable(), Unsupported, "frit reads {format} but cannot quantize to it");
        Self::new(self.shape(), format, Source::Converted(self.clone()))
    }

    /// These `rows` of each matrix, in the order given.
    pub fn selected(&self, rows: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let (rows, available): (Vec<_>, _) = (rows.into_iter().collect(), self.matrix_rows());
        for range in &rows {
            ensure!(range.end <= available, Input, "rows {range:?} are out of range for {available} rows");
        }
        let mut shape = self.shape().to_vec();
        shape[self.shape().len() - 2] = rows.iter().map(Range::len).sum();
        Self::new(&shape, *self.format(), Source::Selected { from: self.clone(), rows })
    }

    /// The panels, laid out on `threads` threads at the first call.
    pub fn panels(&self, threads: usize) -> Result<&Panels> {
        if let Source::Panels(panels) = self.source() {
            return Ok(panels);
        }
        if let Some(panels) = self.0.panels.get() {
            return Ok(panels);
        }
        let (matrices, rows, columns) = split(self.shape());
        let mut buffer = Buffer::zeroed(self.size())?;
        self.lay_out(0, &mut buffer, threads)?;
        let panels = Panels::new(*self.format(), matrices, rows, columns, Bytes::new(buffer))?;
        Ok(self.0.panels.get_or_init(|| panels))
    }

    /// Gives the panels a piece at a time, and keeps none of them.
    pub fn stream(&self, threads: usize, append: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let panel = Layout::new(self.format(), self.columns()).panel;
        let (total, per_piece, mut piece) = (self.size() / panel, (PIECE / panel).max(1), Vec::new());
        let laid_out = if let Source::Panels(panels) = self.source() { Some(panels) } else { self.0.panels.get() };
        for first in (0..total).step_by(per_piece) {
            let count = per_piece.min(total - first);
            if let Some(panels) = laid_out {
                append(panels.get(0, first, count)?)?;
            } else {
                piece.clear();
                piece.resize(count * panel, 0);
                self.lay_out(first, &mut piece, threads)?;
                append(&piece)?;
            }
        }
        Ok(())
    }

    /// The same weight with panels of its own, so that laying them out holds memory only while it lives.
    pub fn detached(&self) -> Self {
        let Inner { shape, format, size, source, .. } = &*self.0;
        Self(Arc::new(Inner {
            shape: shape.clone(),
            format: *format,
            size: *size,
            source: source.clone(),
            panels: OnceLock::new(),
        }))
    }

    /// Fills the zeroed `out` with whole panels, from panel `first` of all the matrices' panels.
    fn lay_out(&self, first: usize, out: &mut [u8], threads: usize) -> Result<()> {
        let panel = Layout::new(self.format(), self.columns()).panel;
        let per_share = SHARE.div_ceil(panel);
        parallel::for_each(threads, out.chunks_mut(per_share * panel).enumerate(), |(share, out)| {
            fill_panels(self.shape(), self.format(), first + share * per_share, out, |index, row| self.read(index, row))
        })
    }
}

/// Lays the rows that `read` gives into the zeroed `out`, which starts at panel `first`.
fn fill_panels(
    shape: &[usize],
    format: &Format,
    first: usize,
    out: &mut [u8],
    mut read: impl FnMut(usize, &mut Row) -> Result<()>,
) -> Result<()> {
    let (_, rows, columns) = split(shape);
    let (layout, per_matrix) = (Layout::new(format, columns), rows.div_ceil(PANEL_ROWS));
    let mut row = Row::default();
    for (index, panel) in (first..).zip(out.chunks_mut(layout.panel)) {
        let (matrix, top) = (index / per_matrix, index % per_matrix * PANEL_ROWS);
        for lane in 0..PANEL_ROWS.min(rows - top) {
            read(matrix * rows + top + lane, &mut row)?;
            layout.write(format, &row, lane, panel);
        }
    }
    Ok(())
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.format(), self.shape())
    }
}
