//! The keys and values of every sequence, in pages.
//!
//! A page holds 64 tokens of every cache. Within it each head is a small matrix in panels, so that
//! attention is two ordinary matmuls: keys have a row for each token, and values a column.

use frit_base::{Buffer, Result};
use frit_ir::step::check_held;
use frit_ir::{State, StateKind, Storage};
use frit_simd::{Floats, LANES, Simd};

/// Tokens in a page.
pub const PAGE: usize = 64;
/// Bytes of released pages that are kept for the next sequence.
const SPARE: usize = 128 << 20;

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
    fn new(state: &State, offset: usize) -> Self {
        let (heads, width) = (state.shape[0], state.shape[1]);
        let element = match state.storage {
            Storage::F32 => 4,
            Storage::F16 => 2,
        };
        let head_size = PAGE * width.next_multiple_of(LANES) * element;
        Self { heads, width, storage: state.storage, kind: state.kind, offset, head_size }
    }

    /// One head's panels.
    #[inline]
    pub fn head<'a>(&self, page: &'a [u8], head: usize) -> &'a [u8] {
        &page[self.offset + head * self.head_size..][..self.head_size]
    }

    /// Stores whole tokens, from token `first` of a page.
    #[inline(always)]
    pub fn write<S: Simd>(&self, s: S, page: &mut [u8], first: usize, rows: &[f32]) {
        for (head, panels) in page[self.offset..].chunks_exact_mut(self.head_size).take(self.heads).enumerate() {
            for (token, row) in (first..).zip(rows.chunks_exact(self.heads * self.width)) {
                for (part, values) in row[head * self.width..][..self.width].chunks(LANES).enumerate() {
                    let vector = s.load_part(values, 0.0);
                    match self.storage {
                        Storage::F32 => self.put::<u32>(panels, token, part, bytemuck::cast(vector.to_array())),
                        Storage::F16 => self.put::<u16>(panels, token, part, bytemuck::cast(vector.to_f16())),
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

    /// Reads one token of a page.
    pub fn read(&self, page: &[u8], token: usize, out: &mut [f32]) {
        for (index, value) in out.iter_mut().enumerate() {
            let (panels, element) = (self.head(page, index / self.width), index % self.width);
            let at = match self.kind {
                StateKind::Keys => (token / LANES * self.width + element) * LANES + token % LANES,
                StateKind::Values => (element / LANES * PAGE + token) * LANES + element % LANES,
            };
            *value = match self.storage {
                Storage::F32 => bytemuck::cast_slice(panels)[at],
                Storage::F16 => bytemuck::cast_slice::<u8, half::f16>(panels)[at].to_f32(),
            };
        }
    }
}

struct Sequence {
    pages: Vec<Buffer>,
    /// The tokens in each state.
    held: Vec<usize>,
}

pub struct Cache {
    regions: Vec<Region>,
    page_size: usize,
    sequences: Vec<Sequence>,
    spare: Vec<Buffer>,
    poison: bool,
}

impl Cache {
    pub fn new(states: &[State], poison: bool) -> Self {
        let (mut regions, mut page_size) = (Vec::new(), 0usize);
        for state in states {
            let region = Region::new(state, page_size);
            page_size = page_size.saturating_add(region.heads.saturating_mul(region.head_size));
            regions.push(region);
        }
        Self { regions, page_size, sequences: Vec::new(), spare: Vec::new(), poison }
    }

    pub fn region(&self, state: usize) -> Region {
        self.regions[state]
    }

    fn held(&self, state: usize, slot: i64) -> usize {
        self.sequences.get(slot as usize).map_or(0, |sequence| sequence.held[state])
    }

    /// The pages of a slot, which must hold `tokens` of this state.
    pub fn pages(&self, state: usize, slot: i64, tokens: i64) -> Result<&[Buffer]> {
        let tokens = check_held(slot, tokens, self.held(state, slot))?;
        Ok(self.sequences.get(slot as usize).map_or(&[], |sequence| &sequence.pages[..tokens.div_ceil(PAGE)]))
    }

    /// Makes room for `len` tokens after the first `past`, and gives the pages that they fall in.
    pub fn extend(&mut self, state: usize, slot: i64, past: i64, len: usize) -> Result<&mut [Buffer]> {
        let past = check_held(slot, past, self.held(state, slot))?;
        while self.sequences.len() <= slot as usize {
            self.sequences.push(Sequence { pages: Vec::new(), held: vec![0; self.regions.len()] });
        }
        let (sequence, needed) = (&mut self.sequences[slot as usize], (past + len).div_ceil(PAGE));
        while sequence.pages.len() < needed {
            let mut page = self.spare.pop().map_or_else(|| Buffer::zeroed(self.page_size), Ok)?;
            if self.poison {
                page.fill(0xff);
            }
            sequence.pages.push(page);
        }
        sequence.held[state] = past + len;
        Ok(&mut sequence.pages[past / PAGE..needed])
    }

    /// Keeps at most `len` tokens of a slot, and returns how many every state still has.
    pub fn truncate(&mut self, slot: usize, len: usize) -> usize {
        let Some(sequence) = self.sequences.get_mut(slot) else { return 0 };
        sequence.held.iter_mut().for_each(|held| *held = len.min(*held));
        let needed = sequence.held.iter().max().map_or(0, |most| most.div_ceil(PAGE));
        let room = SPARE.div_ceil(self.page_size.max(1)).saturating_sub(self.spare.len());
        self.spare.extend(sequence.pages.drain(needed..).take(room));
        sequence.held.iter().copied().min().unwrap_or(0)
    }
}
