//! What every sequence remembers, on the device: keys and values in pages of 64 tokens, and recurrent states.
//!
//! Each state has a pool: one buffer that grows as far as a binding reaches, and then further *banks*. A kernel is
//! launched once for each bank, and passes over what lies in the others. The host knows which pages belong to which
//! sequence, and hands kernels that as a table. A fork shares pages and recurrent states, and the first write to
//! either copies it.

mod layout;
mod shelf;

use std::ops::Range;

use frit_base::Result;
use frit_ir::step::{check_held, check_resumes};
use frit_ir::{Footprint, State, StateKind};

pub(crate) use self::layout::{CHUNK, Layout};
use self::shelf::Shelf;
use crate::{Queue, Region};

/// Tokens in a page.
pub(crate) const PAGE: usize = 64;

#[derive(Clone)]
struct Sequence {
    pages: Vec<u32>,
    /// The tokens in each state.
    held: Vec<usize>,
    /// The entry of its recurrent states. One that has seen no token is zeros, whatever the entry holds.
    recurrent: Option<u32>,
}

#[derive(Default)]
pub struct Cache {
    states: Vec<State>,
    sequences: Vec<Sequence>,
    pages: Shelf,
    recurrent: Shelf,
}

impl Cache {
    pub fn new(states: &[State]) -> Self {
        let mut cache = Self { states: states.into(), ..Self::default() };
        for (index, state) in states.iter().enumerate() {
            match state.kind {
                StateKind::Recurrent => cache.recurrent.add_pool(index, state.saved_size(0) as u64 / 4),
                _ => cache.pages.add_pool(index, Layout::of(state).page_words()),
            }
        }
        cache
    }

    pub fn footprint(&self) -> Footprint {
        Footprint {
            used: self.pages.used() + self.recurrent.used(),
            page_tokens: PAGE,
            page: self.pages.entry_size(),
            recurrent: self.recurrent.entry_size(),
        }
    }

    fn open(&mut self, slot: usize) {
        let empty = || Sequence { pages: Vec::new(), held: vec![0; self.states.len()], recurrent: None };
        self.sequences.resize_with(self.sequences.len().max(slot + 1), empty);
    }

    fn held(&self, state: usize, slot: i64) -> usize {
        self.sequences.get(slot as usize).map_or(0, |sequence| sequence.held[state])
    }

    /// The [places](Layout::row) or recurrent entries of each bank of a state, and its buffer. Writing to a slot may
    /// move them, so this is asked for last.
    pub fn banks(&self, state: usize) -> impl Iterator<Item = (Range<usize>, Region)> {
        let is_recurrent = self.states[state].kind == StateKind::Recurrent;
        let (shelf, each) = if is_recurrent { (&self.recurrent, 1) } else { (&self.pages, PAGE) };
        shelf.banks(state).map(move |(entries, buffer)| (entries.start * each..entries.end * each, buffer))
    }

    /// Makes room in every state for a step of these segments. The first op to write does that for all, so a device
    /// that is too full fails before any state has moved on.
    pub fn prepare(&mut self, queue: &mut Queue, [slots, past, lengths]: [&[i64]; 3]) -> Result<()> {
        let mut count = 0;
        for ((&slot, &past), &len) in slots.iter().zip(past).zip(lengths) {
            let pages = self.sequences.get(slot as usize).map_or(&[][..], |sequence| &sequence.pages);
            // The op refuses any other past.
            if let Some(past) = usize::try_from(past).ok().filter(|&past| past <= pages.len() * PAGE) {
                let is_lacking = |&at: &usize| pages.get(at).is_none_or(|&page| self.pages.is_shared(page));
                count += (past / PAGE..(past + len as usize).div_ceil(PAGE)).filter(is_lacking).count();
            }
        }
        self.pages.reserve(queue, count)?;
        self.prepare_recurrent(queue, slots)?;
        // A prompt makes room for its reply, which would otherwise halt for it.
        if count > 0 && lengths.iter().any(|&len| len > 1) {
            self.pages.look_ahead(queue, count);
        }
        Ok(())
    }

    /// The part of [`prepare`](Self::prepare) for recurrent states.
    pub fn prepare_recurrent(&mut self, queue: &mut Queue, slots: &[i64]) -> Result<()> {
        let entries = slots.iter().map(|&slot| self.sequences.get(slot as usize)?.recurrent);
        let count = entries.filter(|entry| entry.is_none_or(|entry| self.recurrent.is_shared(entry))).count();
        self.recurrent.reserve(queue, count)
    }

    /// A recurrent state after `past` tokens, unless it is zeros.
    pub fn recurrent(&self, state: usize, slot: i64, past: i64) -> Result<Option<Region>> {
        check_resumes(slot, past, self.held(state, slot))?;
        let entry = self.sequences.get(slot as usize).and_then(|sequence| sequence.recurrent);
        Ok(entry.filter(|_| past > 0).map(|entry| self.recurrent.entry(state, entry)))
    }

    /// The entry of a recurrent state, for the caller to take `len` tokens further than `past`. With no past, the
    /// caller must start from zeros.
    pub fn advance(&mut self, queue: &mut Queue, state: usize, slot: i64, past: i64, len: usize) -> Result<u32> {
        check_resumes(slot, past, self.held(state, slot))?;
        self.open(slot as usize);
        let sequence = &mut self.sequences[slot as usize];
        let entry = match &mut sequence.recurrent {
            Some(entry) => entry,
            none => none.insert(self.recurrent.take(queue)?),
        };
        self.recurrent.own(queue, entry)?;
        sequence.held[state] = past as usize + len;
        Ok(*entry)
    }

    /// Where the caller is to put a recurrent state that has seen so many `tokens`.
    pub fn replace(&mut self, queue: &mut Queue, state: usize, slot: i64, tokens: usize) -> Result<Region> {
        self.advance(queue, state, slot, 0, tokens).map(|entry| self.recurrent.entry(state, entry))
    }

    /// The pages of a slot, which must hold `tokens` of this state.
    pub fn pages(&self, state: usize, slot: i64, tokens: i64) -> Result<&[u32]> {
        let tokens = check_held(slot, tokens, self.held(state, slot))?;
        Ok(self.sequences.get(slot as usize).map_or(&[], |sequence| &sequence.pages[..tokens.div_ceil(PAGE)]))
    }

    /// Makes room for `len` tokens after the first `past`, in pages that nobody shares, and gives all the slot's pages.
    pub fn extend(&mut self, queue: &mut Queue, state: usize, slot: i64, past: i64, len: usize) -> Result<&[u32]> {
        let past = check_held(slot, past, self.held(state, slot))?;
        self.open(slot as usize);
        let (Sequence { pages, held, .. }, needed) = (&mut self.sequences[slot as usize], (past + len).div_ceil(PAGE));
        self.pages.reserve(queue, needed.saturating_sub(pages.len()))?;
        while pages.len() < needed {
            pages.push(self.pages.take(queue)?);
        }
        pages[past / PAGE..needed].iter_mut().try_for_each(|page| self.pages.own(queue, page))?;
        held[state] = past + len;
        Ok(&pages[..needed])
    }

    /// Keeps at most `len` tokens of a slot, and returns how many every state still has.
    pub fn truncate(&mut self, slot: usize, len: usize) -> usize {
        let Some(Sequence { pages, held, recurrent }) = self.sequences.get_mut(slot) else {
            return 0;
        };
        let is_cut =
            held.iter().zip(&self.states).any(|(&held, state)| state.kind == StateKind::Recurrent && held > len);
        let len = if is_cut { 0 } else { len };
        held.iter_mut().for_each(|held| *held = len.min(*held));
        let needed = held.iter().max().map_or(0, |most| most.div_ceil(PAGE)).min(pages.len());
        pages.drain(needed..).rev().for_each(|page| self.pages.release(page));
        if let Some(entry) = recurrent.take_if(|_| len == 0) {
            self.recurrent.release(entry);
        }
        held.iter().copied().min().unwrap_or(0)
    }

    pub fn fork(&mut self, from: usize, to: usize) {
        self.open(from.max(to));
        let copy = self.sequences[from].clone();
        copy.pages.iter().for_each(|&page| self.pages.share(page));
        copy.recurrent.iter().for_each(|&entry| self.recurrent.share(entry));
        self.truncate(to, 0);
        self.sequences[to] = copy;
    }

    pub fn save(&self, queue: &mut Queue, state: usize, slot: usize) -> Result<Vec<u8>> {
        let (declared, held) = (&self.states[state], self.held(state, slot as i64));
        if declared.kind == StateKind::Recurrent {
            let mut saved = vec![0; declared.saved_size(held)];
            self.recurrent(state, slot as i64, held as i64)?.map_or(Ok(()), |entry| queue.read(entry, &mut saved))?;
            return Ok(saved);
        }
        let (layout, mut saved) = (Layout::of(declared), Vec::with_capacity(declared.saved_size(held)));
        let (size, mut bytes, mut left) = (4 * layout.page_words() as usize, Vec::new(), held);
        // Each read waits for the device, so neighbouring pages are read together.
        let follows = |&page: &u32, &next: &u32| page + 1 == next && self.pages.entry(state, next).start > 0;
        for run in self.pages(state, slot as i64, held as i64)?.chunk_by(follows) {
            bytes.resize(run.len() * size, 0);
            queue.read(Region { len: bytes.len() as u64 / 4, ..self.pages.entry(state, run[0]) }, &mut bytes)?;
            for page in bytes.chunks(size) {
                layout.saved_parts(left.min(PAGE)).for_each(|part| saved.extend_from_slice(&page[part]));
                left = left.saturating_sub(PAGE);
            }
        }
        Ok(saved)
    }

    pub fn restore(&mut self, queue: &mut Queue, state: usize, slot: usize, tokens: usize, saved: &[u8]) -> Result<()> {
        let declared = &self.states[state];
        declared.check_saved(tokens, saved)?;
        if declared.kind == StateKind::Recurrent {
            return self.replace(queue, state, slot as i64, tokens).and_then(|entry| queue.write(entry, saved));
        }
        let (layout, token_size) = (Layout::of(declared), declared.saved_size(1));
        let pages = self.extend(queue, state, slot as i64, 0, tokens)?.to_vec();
        let mut bytes = vec![0; 4 * layout.page_words() as usize];
        for (page, mut rest) in pages.into_iter().zip(saved.chunks(PAGE * token_size)) {
            for part in layout.saved_parts(rest.len() / token_size) {
                let (own, after) = rest.split_at(part.len());
                bytes[part].copy_from_slice(own);
                rest = after;
            }
            queue.write(self.pages.entry(state, page), &bytes)?;
        }
        Ok(())
    }

    /// Forgets everything, and gives the memory back to the device.
    pub fn release(&mut self, queue: &mut Queue) {
        self.sequences.clear();
        self.pages.clear(queue);
        self.recurrent.clear(queue);
    }
}
