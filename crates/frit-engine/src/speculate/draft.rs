//! Guesses from a smaller model.

use frit_base::Result;
use frit_text::{Sampler, Sampling};

use super::{Odds, Price};
use crate::decoder::{Decoder, Segment};

/// A draft that has been given up gets the benefit of the doubt once in so many steps.
const PATIENCE: usize = 16;

pub(crate) struct Draft {
    pub decoder: Decoder,
    /// The time of its step, as a share of the main model's.
    cost: f32,
    /// The tokens that both models have logits for.
    vocab: usize,
    greedy: Sampler,
}

/// One sequence's dealings with the draft.
pub(crate) struct Drafting {
    pub slot: Option<usize>,
    odds: Odds,
    idle: usize,
}

impl Default for Drafting {
    fn default() -> Self {
        Self { slot: None, odds: Odds::believed(0.8), idle: 0 }
    }
}

impl Drafting {
    /// Learns that the first `hits` of its `guesses` were right.
    pub fn record(&mut self, guesses: usize, hits: usize) {
        (0..guesses.min(hits + 1)).for_each(|index| self.odds.record(index < hits));
    }
}

impl Draft {
    pub fn new(decoder: Decoder, cost: f32, vocab: usize) -> Result<Self> {
        Ok(Self {
            cost,
            vocab: vocab.min(decoder.vocab),
            greedy: Sampler::new(Sampling::default(), None, &[])?,
            decoder,
        })
    }

    /// The most bytes that it adds to follow a sequence to `len` tokens, with those of its bookmark.
    pub fn growth(&self, own: &Drafting, len: usize) -> usize {
        let bookmark = if self.decoder.is_recurrent { self.decoder.growth(0, 1) } else { 0 };
        self.decoder.growth(own.slot.map_or(0, |slot| self.decoder.held(slot)), len) + bookmark
    }

    /// Appends up to `most` guesses. A draft that is more than `chunk` tokens behind only reads so many.
    pub fn guess(
        &mut self,
        own: &mut Drafting,
        tokens: &mut Vec<u32>,
        most: usize,
        price: Price,
        chunk: usize,
    ) -> Result<()> {
        let price = Price { guess: price.guess + self.cost, ..price };
        let count = price.worthwhile(std::iter::repeat_n(own.odds.chance(), most));
        if count == 0 {
            own.idle += 1;
            if own.idle.is_multiple_of(PATIENCE) && own.odds.chance() * price.token <= price.guess {
                own.odds.record(true);
            }
            return Ok(());
        }
        let slot = own.slot.map_or_else(|| self.decoder.acquire(&tokens[..tokens.len() - 1]), Ok)?;
        own.slot = Some(slot);
        for index in 0..count {
            let unread = &tokens[self.decoder.held(slot)..];
            if unread.len() > chunk {
                return self.decoder.step([Segment::new(slot, &unread[..chunk], 0)]).map(drop);
            }
            if index == 1 {
                self.decoder.bookmark(slot)?;
            }
            let keep = (self.vocab == self.decoder.vocab).then_some(1);
            let logits = self.decoder.narrow_step([Segment::new(slot, unread, 1)], keep)?;
            tokens.push(self.greedy.sample(&logits[..self.vocab])?);
        }
        Ok(())
    }
}
