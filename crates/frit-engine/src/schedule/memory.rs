//! The decoders of a model, and the limit on the state that they hold together.

use frit_base::{Result, ensure};

use crate::decoder::Decoder;
use crate::speculate::{Draft, MAX_GUESSES};

/// Without a limit, prefixes are kept up to this many bytes, or to twice the longest sequence.
const KEPT: usize = 1 << 30;

pub(crate) struct Decoders {
    pub main: Decoder,
    pub draft: Option<Draft>,
    pub limit: Option<usize>,
}

impl Decoders {
    fn all(&self) -> impl Iterator<Item = &Decoder> {
        std::iter::once(&self.main).chain(self.draft.iter().map(|draft| &draft.decoder))
    }

    pub fn used(&self) -> usize {
        self.all().map(|decoder| decoder.footprint().used).sum()
    }

    /// The longest sequence, up to `context`, that can always take its next step within the limit.
    pub fn fit(&self, context: usize) -> Result<usize> {
        let Some(limit) = self.limit else { return Ok(context) };
        let need = |len: usize| {
            let of = |decoder: &Decoder| {
                decoder.footprint().of(len.saturating_add(MAX_GUESSES)).saturating_add(decoder.growth(0, 1))
            };
            self.all().map(of).fold(0, usize::saturating_add)
        };
        ensure!(
            need(1) <= limit,
            Limit,
            "the cache may take {limit} bytes, but one sequence needs {}; raise --cache-memory",
            need(1)
        );
        let bits = (0..usize::BITS).rev().map(|bit| 1 << bit);
        Ok(bits.fold(0, |len, bit| if len + bit <= context && need(len + bit) <= limit { len + bit } else { len }))
    }

    /// Evicts every prefix, and returns whether there was one.
    pub fn evict_all(&mut self) -> bool {
        let all = std::iter::once(&mut self.main).chain(self.draft.iter_mut().map(|draft| &mut draft.decoder));
        all.map(|decoder| (0..).take_while(|_| decoder.evict()).count()).sum::<usize>() > 0
    }

    /// Evicts prefixes until `bytes` more fit, and returns whether they do.
    pub fn make_room(&mut self, bytes: usize) -> bool {
        let ceiling = self.limit.unwrap_or_else(|| {
            KEPT.max(self.all().map(Decoder::largest).sum::<usize>().saturating_mul(2).saturating_add(bytes))
        });
        while self.used().saturating_add(bytes) > ceiling {
            let fuller =
                self.draft.as_mut().map(|draft| &mut draft.decoder).filter(|it| it.cached() > self.main.cached());
            if !fuller.unwrap_or(&mut self.main).evict() {
                return self.limit.is_none();
            }
        }
        true
    }
}
