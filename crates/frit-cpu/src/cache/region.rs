//! The layout of a page. Each head is a small matrix in panels, so that attention is two ordinary
//! matmuls: keys have a row for each token, and values a column.

use frit_ir::{State, StateKind, Storage};
use frit_quant::activations;
use frit_simd::{Floats, Ints, LANES, Simd};

use super::PAGE;

/// Bytes in the scales that follow the panels of an int8 head: one for each token.
const SCALES: usize = 4 * PAGE;

/// Where one state is in a page.
#[derive(Clone, Copy)]
pub struct Region {
    pub heads: usize,
    pub width: usize,
    pub storage: Storage,
    kind: StateKind,
    offset: usize,
    head_size: usize,
}

impl Region {
    pub(super) fn new(state: &State, offset: usize) -> Self {
        let (heads, width) = if let [heads, width] = state.shape[..] { (heads, width) } else { (0, 0) };
        let scales = if state.storage == Storage::Q8 { SCALES } else { 0 };
        let head_size = PAGE * width.next_multiple_of(LANES) * state.storage.size() + scales;
        Self { heads, width, storage: state.storage, kind: state.kind, offset, head_size }
    }

    /// Bytes in each page. A recurrent state has none there.
    pub fn size(&self) -> usize {
        if self.kind == StateKind::Recurrent { 0 } else { self.heads.saturating_mul(self.head_size) }
    }

    /// One head's panels.
    #[inline]
    pub fn head<'a>(&self, page: &'a [u8], head: usize) -> &'a [u8] {
        &page[self.offset + head * self.head_size..][..self.head_size]
    }

    /// The scale of each token of an int8 head.
    #[inline]
    pub fn scales<'a>(&self, page: &'a [u8], head: usize) -> &'a [f32] {
        bytemuck::cast_slice(&self.head(page, head)[self.head_size - SCALES..])
    }

    /// Stores whole tokens, from token `first` of a page.
    #[inline(always)]
    pub fn write<S: Simd>(&self, s: S, page: &mut [u8], first: usize, rows: &[f32]) {
        for (head, panels) in page[self.offset..].chunks_exact_mut(self.head_size).take(self.heads).enumerate() {
            for (token, row) in (first..).zip(rows.chunks_exact(self.heads * self.width)) {
                let (row, mut factor) = (&row[head * self.width..][..self.width], 0.0);
                if self.storage == Storage::Q8 {
                    let scale: &mut [f32] = bytemuck::cast_slice_mut(&mut panels[self.head_size - SCALES..]);
                    (scale[token], factor) = activations::scale_and_factor(activations::peak(row));
                }
                for (part, values) in row.chunks(LANES).enumerate() {
                    let vector = s.load_part(values, 0.0);
                    match self.storage {
                        Storage::F32 => self.put::<u32>(panels, token, part, bytemuck::cast(vector.to_array())),
                        Storage::F16 => self.put::<u16>(panels, token, part, bytemuck::cast(vector.to_f16())),
                        Storage::Q8 => self.put(panels, token, part, (vector * s.splat(factor)).round().to_i8()),
                    }
                }
            }
        }
    }

    /// Stores elements `16 * part..` of one token.
    #[inline(always)]
    fn put<T: bytemuck::Pod>(&self, panels: &mut [u8], token: usize, part: usize, elements: [T; LANES]) {
        let columns: &mut [[T; LANES]] = bytemuck::cast_slice_mut(panels);
        if self.kind == StateKind::Values {
            columns[part * PAGE + token] = elements;
            return;
        }
        let panel = &mut columns[token / LANES * self.width..][..self.width];
        for (column, element) in panel[part * LANES..].iter_mut().zip(elements) {
            column[token % LANES] = element;
        }
    }

    /// Where a number of a token is among those of its head.
    #[inline]
    fn place(&self, token: usize, element: usize) -> usize {
        match self.kind {
            StateKind::Keys => (token / LANES * self.width + element) * LANES + token % LANES,
            _ => (element / LANES * PAGE + token) * LANES + element % LANES,
        }
    }

    /// Reads one token of a page.
    pub fn read(&self, page: &[u8], token: usize, out: &mut [f32]) {
        for (index, value) in out.iter_mut().enumerate() {
            let (panels, at) = (self.head(page, index / self.width), self.place(token, index % self.width));
            *value = match self.storage {
                Storage::F32 => bytemuck::cast_slice(panels)[at],
                Storage::F16 => bytemuck::cast_slice::<u8, half::f16>(panels)[at].to_f32(),
                Storage::Q8 => f32::from(panels[at].cast_signed()) * self.scales(page, index / self.width)[token],
            };
        }
    }

    /// Copies one token out as a row of a [saved state](State::saved_size).
    pub fn save(&self, page: &[u8], token: usize, row: &mut [u8]) {
        self.pair_bytes(token, |in_page, in_row| row[in_row] = page[in_page]);
    }

    /// The way back.
    pub fn restore(&self, page: &mut [u8], token: usize, row: &[u8]) {
        self.pair_bytes(token, |in_page, in_row| page[in_page] = row[in_row]);
    }

    /// Visits each byte of a token, by its place in a page and in a saved row.
    #[inline(always)]
    fn pair_bytes(&self, token: usize, mut visit: impl FnMut(usize, usize)) {
        let (size, mut in_row) = (self.storage.size(), 0);
        let mut number = |in_page: usize, size: usize| {
            (0..size).for_each(|byte| visit(in_page + byte, in_row + byte));
            in_row += size;
        };
        for start in (0..self.heads).map(|head| self.offset + head * self.head_size) {
            (0..self.width).for_each(|element| number(start + self.place(token, element) * size, size));
            if self.storage == Storage::Q8 {
                number(start + self.head_size - SCALES + 4 * token, 4);
            }
        }
    }
}
