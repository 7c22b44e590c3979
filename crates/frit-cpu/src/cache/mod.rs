//! What every sequence remembers: keys and values in pages of 64 tokens, and recurrent states.

mod region;

use frit_base::{Buffer, Result};
use frit_ir::step::{check_held, check_resumes};
use frit_ir::{State, StateKind};

pub use region::Region;

use crate::arena::Room;

/// Tokens in a page.
pub const PAGE: usize = 64;
/// Bytes of released pages that are kept for the next sequence.
const SPARE: usize = 128 << 20;

struct Sequence {
    pages: Vec<Buffer>,
    /// The tokens in each state.
    held: Vec<usize>,
    /// The numbers of each state that is recurrent.
    recurrent: Vec<Room>,
}

pub struct Cache {
    regions: Vec<Region>,
    /// How many numbers each state has, if it is recurrent.
    recurrent: Vec<Option<usize>>,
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
            page_size = page_size.saturating_add(region.size());
            regions.push(region);
        }
        let recurrent =
            states.iter().map(|state| (state.kind == StateKind::Recurrent).then(|| state.shape.iter().product()));
        Self { regions, recurrent: recurrent.collect(), page_size, sequences: Vec::new(), spare: Vec::new(), poison }
    }

    fn open(&mut self, slot: i64) {
        let states = self.regions.len();
        let empty = || Sequence {
            pages: Vec::new(),
            held: vec![0; states],
            recurrent: (0..states).map(|_| Room::default()).collect(),
        };
        self.sequences.resize_with(self.sequences.len().max(slot as usize + 1), empty);
    }

    /// Copies a recurrent state after `past` tokens.
    pub fn load(&self, state: usize, slot: i64, past: i64, out: &mut [f32]) -> Result<()> {
        check_resumes(slot, past, self.held(state, slot))?;
        if past == 0 {
            out.fill(0.0)
        } else {
            out.copy_from_slice(self.sequences[slot as usize].recurrent[state].values())
        }
        Ok(())
    }

    /// A recurrent state after `past` tokens, for the caller to take `len` tokens further.
    pub fn advance(&mut self, state: usize, slot: i64, past: i64, len: usize) -> Result<&mut [f32]> {
        check_resumes(slot, past, self.held(state, slot))?;
        self.open(slot);
        let sequence = &mut self.sequences[slot as usize];
        let values = sequence.recurrent[state].hold(self.recurrent[state].unwrap_or(0))?;
        if past == 0 {
            values.fill(0.0);
        }
        sequence.held[state] = past as usize + len;
        Ok(values)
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
        self.open(slot);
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
        let is_cut =
            sequence.held.iter().zip(&self.recurrent).any(|(&held, recurrent)| recurrent.is_some() && held > len);
        sequence.held.iter_mut().for_each(|held| *held = if is_cut { 0 } else { len.min(*held) });
        let needed = sequence.held.iter().max().map_or(0, |most| most.div_ceil(PAGE)).min(sequence.pages.len());
        let room = SPARE.div_ceil(self.page_size.max(1)).saturating_sub(self.spare.len());
        self.spare.extend(sequence.pages.drain(needed..).take(room));
        sequence.held.iter().copied().min().unwrap_or(0)
    }
}
