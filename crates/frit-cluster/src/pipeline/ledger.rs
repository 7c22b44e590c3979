//! What the slots of all ranks hold, which rank 0 must know without asking them.

use std::sync::Arc;

use frit_ir::Footprint;

/// A block of memory that slots share until one writes to it. Each block holds one reference to the count of its kind.
type Block = Arc<Arc<()>>;

#[derive(Clone, Default)]
struct Slot {
    tokens: usize,
    pages: Vec<Block>,
    recurrent: Option<Block>,
}

pub(super) struct Ledger {
    /// Those of all ranks together.
    sizes: Footprint,
    slots: Vec<Slot>,
    pages: Arc<()>,
    recurrent: Arc<()>,
}

impl Ledger {
    /// Takes each rank's [sizes](super::Stage::sizes).
    pub fn new(ranks: &[[usize; 3]]) -> Self {
        let page_tokens = ranks.iter().map(|&[tokens, ..]| tokens).fold(1, usize::max);
        let page = ranks.iter().map(|&[tokens, page, _]| page * page_tokens.div_ceil(tokens)).sum();
        let sizes = Footprint { used: 0, page_tokens, page, recurrent: ranks.iter().map(|&[.., bytes]| bytes).sum() };
        Self { sizes, slots: Vec::new(), pages: Arc::default(), recurrent: Arc::default() }
    }

    pub fn footprint(&self) -> Footprint {
        let [pages, recurrent] = [&self.pages, &self.recurrent].map(|count| Arc::strong_count(count) - 1);
        Footprint { used: pages * self.sizes.page + recurrent * self.sizes.recurrent, ..self.sizes }
    }

    /// Notes that a slot has the `past` tokens that it had, and then new ones up to `total`.
    pub fn write(&mut self, slot: usize, past: usize, total: usize) {
        self.open(slot);
        let (Slot { tokens, pages, recurrent }, page) = (&mut self.slots[slot], self.sizes.page_tokens);
        *tokens = total;
        pages.resize_with(total.div_ceil(page), || Arc::new(self.pages.clone()));
        let recurrent = recurrent.get_or_insert_with(|| Arc::new(self.recurrent.clone()));
        pages.iter_mut().skip(past / page).chain([recurrent]).for_each(|block| _ = Arc::make_mut(block));
    }

    /// As [`Executor::truncate`](frit_ir::Executor::truncate).
    pub fn truncate(&mut self, slot: usize, len: usize) -> usize {
        self.open(slot);
        let slot = &mut self.slots[slot];
        slot.tokens = if len < slot.tokens && self.sizes.recurrent > 0 { 0 } else { len.min(slot.tokens) };
        slot.pages.truncate(slot.tokens.div_ceil(self.sizes.page_tokens));
        slot.recurrent.take_if(|_| slot.tokens == 0);
        slot.tokens
    }

    pub fn fork(&mut self, from: usize, to: usize) {
        self.open(from.max(to));
        self.slots[to] = self.slots[from].clone();
    }

    fn open(&mut self, slot: usize) {
        self.slots.resize_with(self.slots.len().max(slot + 1), Slot::default);
    }
}
