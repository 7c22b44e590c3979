//! Weights that are made from other weights, a row at a time and only when a row is read.

use std::sync::Arc;

use frit_base::{Result, bail, ensure};

use crate::{Derivation, Float, Format, Packed, Row, Source};

impl Packed {
    /// The weight whose rows `fill` gives, by their index.
    pub fn derived(
        shape: &[usize],
        format: Format,
        fill: impl Fn(usize, &mut Row) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::new(shape, format, Source::Derived(Derivation(Arc::new(fill))))
    }

    fn float(&self) -> Result<Float> {
        self.format().plain().ok_or_else(|| frit_base::error!(Unsupported, "{} is not a plain float", self.format()))
    }

    /// Calls `visit` with the bytes of a row of plain floats, which are not copied if a file holds them so.
    pub(crate) fn with_bytes<T>(&self, index: usize, room: &mut Row, visit: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let size = self.columns() * self.float()?.size();
        if let Source::Encoded { bytes, .. } = self.source() {
            return Ok(visit(&bytes[index * size..][..size]));
        }
        self.read(index, room).map(|()| visit(&room.codes))
    }

    /// Whether a row holds only zeros.
    pub fn is_zero_row(&self, index: usize, room: &mut Row) -> Result<bool> {
        if let Some(float) = self.format().plain() {
            return self.with_bytes(index, room, |bytes| float.values(bytes).all(|value| value == 0.0));
        }
        let mut values = vec![0.0; self.columns()];
        self.decode_row(index, room, &mut values)?;
        Ok(values.iter().all(|&value| value == 0.0))
    }

    /// The columns of plain floats that hold only zeros.
    pub fn zero_columns(&self) -> Result<Vec<usize>> {
        let (float, room, mut zeros) = (self.float()?, &mut Row::default(), Vec::from_iter(0..self.columns()));
        for index in 0..self.rows() {
            let is_zero =
                |bytes: &[u8], column: usize| float.values(&bytes[column * float.size()..]).next() == Some(0.0);
            self.with_bytes(index, room, |bytes| zeros.retain(|&column| is_zero(bytes, column)))?;
            if zeros.is_empty() {
                break;
            }
        }
        Ok(zeros)
    }

    /// Some columns of plain floats.
    pub fn with_columns(&self, columns: Vec<usize>) -> Result<Self> {
        let (source, size, mut shape) = (self.clone(), self.float()?.size(), self.shape().to_vec());
        ensure!(columns.iter().all(|&column| column < self.columns()), Input, "a column is out of range");
        shape[self.shape().len() - 1] = columns.len();
        Self::derived(&shape, *self.format(), move |index, row| {
            let take =
                |bytes: &[u8]| columns.iter().flat_map(|column| &bytes[column * size..][..size]).copied().collect();
            let codes = source.with_bytes(index, row, take)?;
            row.prepare(source.format(), columns.len());
            row.codes = codes;
            Ok(())
        })
    }

    /// Weights of one shape and format, along a new first axis.
    pub fn stacked(parts: &[Self]) -> Result<Self> {
        let Some(first) = parts.first() else { bail!(Input, "there are no weights to stack") };
        if let Some(other) = parts.iter().find(|part| (part.shape(), part.format()) != (first.shape(), first.format()))
        {
            bail!(Unsupported, "cannot stack {other:?} on {first:?}");
        }
        let (shape, rows, parts) = ([&[parts.len()], first.shape()].concat(), first.rows(), parts.to_vec());
        Self::derived(&shape, *first.format(), move |index, row| parts[index / rows].read(index % rows, row))
    }

    /// The same weights in another shape. Rows keep their length, unless they come straight from a file.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        if let Source::Encoded { encoding, bytes } = self.source() {
            return encoding.weight(shape, bytes.clone());
        }
        let source = self.clone();
        let reshaped = Self::derived(shape, *self.format(), move |index, row| source.read(index, row))?;
        let same = (reshaped.rows(), reshaped.columns()) == (self.rows(), self.columns());
        ensure!(same, Unsupported, "cannot give {self:?} the shape {shape:?}");
        Ok(reshaped)
    }

    /// A weight that has no float scales, with each matrix times its own factor. Its codes stay as they are.
    pub fn with_factors(&self, factors: Vec<f32>) -> Result<Self> {
        let (source, rows) = (self.clone(), self.matrix_rows());
        ensure!(self.format().scale.is_none(), Unsupported, "{} cannot take a second scale", self.format());
        ensure!(factors.len() * rows == self.rows(), Format, "{self:?} cannot take {} scales", factors.len());
        Self::derived(self.shape(), Format { scale: Some(Float::F32), ..*self.format() }, move |index, row| {
            source.read(index, row).map(|()| row.scales.fill(factors[index / rows].to_bits()))
        })
    }

    /// The transpose of each matrix of plain floats, in the same type.
    pub fn transposed(&self) -> Result<Self> {
        let (format, size, rows, columns) = (*self.format(), self.float()?.size(), self.matrix_rows(), self.columns());
        let bytes = if let Source::Encoded { bytes, .. } = self.source() {
            bytes.clone()
        } else {
            let (mut bytes, room) = (Vec::new(), &mut Row::default());
            (0..self.rows()).try_for_each(|index| self.with_bytes(index, room, |row| bytes.extend_from_slice(row)))?;
            frit_base::Bytes::new(bytes)
        };
        let shape = [&self.shape()[..self.shape().len() - 2], &[columns, rows]].concat();
        Self::derived(&shape, format, move |index, row| {
            let top = index / columns * columns * rows + index % columns;
            row.prepare(&format, rows);
            for (code, source) in row.codes.chunks_mut(size).zip(bytes[top * size..].chunks(columns * size)) {
                code.iter_mut().zip(source).for_each(|(to, from)| *to = *from);
            }
            Ok(())
        })
    }

    /// An `f32` weight with each element times `factor(row, column)`.
    pub fn scaled(&self, factor: impl Fn(usize, usize) -> f32 + Send + Sync + 'static) -> Result<Self> {
        ensure!(*self.format() == Format::F32, Unsupported, "scaling would round {} again", self.format());
        let source = self.clone();
        Self::derived(self.shape(), Format::F32, move |index, row| {
            source.read(index, row)?;
            for (column, code) in row.codes.as_chunks_mut().0.iter_mut().enumerate() {
                *code = (f32::from_le_bytes(*code) * factor(index, column)).to_le_bytes();
            }
            Ok(())
        })
    }
}
