//! What every sequence remembers: keys and values in pages of 64 tokens, and recurrent states.

mod blocks;
mod region;

use frit_base::Result;
use frit_ir::step::{check_held, check_resumes};
use frit_ir::{Footprint, State, StateKind};

use self::blocks::Blocks;
pub use self::blocks::{Block, writable};
pub use self::region::Region;
use crate::arena::{cast, cast_mut};

/// Tokens in a page.
pub const PAGE: usize = 64;

#[derive(Clone)]
struct Sequence {
    pages: Vec<Block>,
    /// The tokens in each state.
    held: Vec<usize>,
    /// The numbers of each state that is recurrent.
    recurrent: Vec<Option<Block>>,
}

pub struct Cache {
    states: Vec<State>,
    regions: Vec<Region>,
    page_size: usize,
    sequences: Vec<Sequence>,
    blocks: Blocks,
}

impl Cache {
    pub fn new(states: &[State], poison: bool) -> Self {
        let (mut regions, mut page_size) = (Vec::new(), 0usize);
        for state in states {
            let region = Region::new(state, page_size);
            page_size = page_size.saturating_add(region.size());
            regions.push(region);
        }
        Self { states: states.into(), regions, page_size, sequences: Vec::new(), blocks: Blocks::new(poison) }
    }

    pub fn footprint(&self) -> Footprint {
        let recurrent = self.states.iter().filter(|state| state.kind == StateKind::Recurrent);
        Footprint {
            used: self.blocks.used,
            page_tokens: PAGE,
            page: self.page_size,
            recurrent: recurrent.map(|state| state.saved_size(0)).sum(),
        }
    }

    fn open(&mut self, slot: i64) {
        let states = self.regions.len();
        let empty = || Sequence { pages: Vec::new(), held: vec![0; states], recurrent: vec![None; states] };
        self.sequences.resize_with(self.sequences.len().max(slot as usize + 1), empty);
    }

    /// Copies a recurrent state after `past` tokens.
    pub fn load(&self, state: usize, slot: i64, past: i64, out: &mut [f32]) -> Result<()> {
        check_resumes(slot, past, self.held(state, slot))?;
        match self.recurrent(state, slot as usize).filter(|_| past > 0) {
            Some(block) => out.copy_from_slice(cast(block)),
            None => out.fill(0.0),
        }
        Ok(())
    }

    fn recurrent(&self, state: usize, slot: usize) -> Option<&Block> {
        self.sequences.get(slot)?.recurrent[state].as_ref()
    }

    /// A recurrent state after `past` tokens, for the caller to take `len` tokens further.
    pub fn advance(&mut self, state: usize, slot: i64, past: i64, len: usize) -> Result<&mut [f32]> {
        check_resumes(slot, past, self.held(state, slot))?;
        self.open(slot);
        let sequence = &mut self.sequences[slot as usize];
        let block = match &mut sequence.recurrent[state] {
            Some(block) => block,
            none => none.insert(self.blocks.take(self.states[state].saved_size(0))?),
        };
        self.blocks.own(block)?;
        let values = cast_mut(writable(block));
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
    pub fn pages(&self, state: usize, slot: i64, tokens: i64) -> Result<&[Block]> {
        let tokens = check_held(slot, tokens, self.held(state, slot))?;
        Ok(self.sequences.get(slot as usize).map_or(&[], |sequence| &sequence.pages[..tokens.div_ceil(PAGE)]))
    }

    /// Makes room for `len` tokens after the first `past`, and gives the pages that they fall in, all [`writable`].
    pub fn extend(&mut self, state: usize, slot: i64, past: i64, len: usize) -> Result<&mut [Block]> {
        let past = check_held(slot, past, self.held(state, slot))?;
        self.open(slot);
        let (sequence, needed) = (&mut self.sequences[slot as usize], (past + len).div_ceil(PAGE));
        while sequence.pages.len() < needed {
            sequence.pages.push(self.blocks.take(self.page_size)?);
        }
        let pages = &mut sequence.pages[past / PAGE..needed];
        pages.iter_mut().try_for_each(|page| self.blocks.own(page))?;
        sequence.held[state] = past + len;
        Ok(pages)
    }

    /// Keeps at most `len` tokens of a slot, and returns how many every state still has.
    pub fn truncate(&mut self, slot: usize, len: usize) -> usize {
        let Some(Sequence { pages, held, recurrent }) = self.sequences.get_mut(slot) else { return 0 };
        let is_cut = held.iter().zip(&*recurrent).any(|(&held, block)| block.is_some() && held > len);
        let len = if is_cut { 0 } else { len };
        held.iter_mut().for_each(|held| *held = len.min(*held));
        let needed = held.iter().max().map_or(0, |most| most.div_ceil(PAGE)).min(pages.len());
        let forgotten = recurrent.iter_mut().filter(|_| len == 0).filter_map(Option::take);
        pages.drain(needed..).chain(forgotten).for_each(|block| self.blocks.release(block));
        held.iter().copied().min().unwrap_or(0)
    }

    pub fn fork(&mut self, from: usize, to: usize) {
        self.open(from.max(to) as i64);
        let copy = self.sequences[from].clone();
        self.truncate(to, 0);
        self.sequences[to] = copy;
    }

    pub fn save(&self, state: usize, slot: usize) -> Vec<u8> {
        if let Some(block) = self.recurrent(state, slot) {
            return block.to_vec();
        }
        let mut saved = vec![0; self.states[state].saved_size(self.held(state, slot as i64))];
        if self.states[state].kind != StateKind::Recurrent {
            for (token, row) in saved.chunks_mut(self.states[state].saved_size(1)).enumerate() {
                self.regions[state].save(&self.sequences[slot].pages[token / PAGE], token % PAGE, row);
            }
        }
        saved
    }

    pub fn restore(&mut self, state: usize, slot: usize, tokens: usize, saved: &[u8]) -> Result<()> {
        let (declared, region) = (&self.states[state], self.regions[state]);
        declared.check_saved(tokens, saved)?;
        if declared.kind == StateKind::Recurrent {
            bytemuck::cast_slice_mut(self.advance(state, slot as i64, 0, tokens)?).copy_from_slice(saved);
            return Ok(());
        }
        let row = declared.saved_size(1);
        for (page, rows) in self.extend(state, slot as i64, 0, tokens)?.iter_mut().zip(saved.chunks(PAGE * row)) {
            let page = writable(page);
            rows.chunks(row).enumerate().for_each(|(token, row)| region.restore(page, token, row));
        }
        Ok(())
    }
}
