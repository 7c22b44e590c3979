use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use frit_base::{Result, ensure};
use frit_text::{Detokenizer, Sampler, Sampling, StopStrings};

use crate::decoder::{CHUNK, Segment};
use crate::{LanguageModel, Text};

/// What to generate.
#[derive(Clone, Debug)]
pub struct Request {
    /// The tokens to go on from.
    pub prompt: Vec<u32>,
    /// Whether the result continues the prompt's text, and so keeps a space at its start.
    pub continues_text: bool,
    /// How to choose tokens.
    pub sampling: Sampling,
    /// Fixes the random choices.
    pub seed: Option<u64>,
    /// The most tokens to generate.
    pub max_tokens: Option<usize>,
    /// Texts that end the result, and are no part of it.
    pub stop: Vec<String>,
}

/// Why a [`Generation`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model chose an end token.
    End,
    /// The text reached a stop string.
    Stop,
    /// As many tokens were generated as were allowed.
    MaxTokens,
    /// The context has no room for another token.
    ContextFull,
    /// [`Cancel::cancel`] was called.
    Cancelled,
}

/// Ends a [`Generation`] from any thread.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// Ends the generation after the step that is under way.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Text as a model writes it: an iterator over pieces, none of them empty, that join to the whole.
///
/// The model works only inside [`next`](Iterator::next), so dropping a generation ends it. So does an error.
#[must_use = "a generation does nothing until it is iterated"]
pub struct Generation {
    model: Arc<LanguageModel>,
    /// Taken at the first step, and given back at the end.
    slot: Option<usize>,
    /// The prompt, and then what was generated.
    tokens: Vec<u32>,
    prompt_len: usize,
    cached: usize,
    max_tokens: usize,
    end_tokens: Vec<u32>,
    sampler: Sampler,
    detokenizer: Detokenizer,
    stop: StopStrings,
    cancel: Cancel,
    finish: Option<Finish>,
    failed: bool,
}

impl Generation {
    /// Checks the request. No step runs yet.
    #[doc(hidden)]
    pub fn new(model: Arc<LanguageModel>, text: &Text, request: Request) -> Result<Self> {
        let Request { prompt, continues_text, sampling, seed, max_tokens, stop } = request;
        ensure!(!prompt.is_empty(), Input, "the prompt has no tokens");
        model.check_length("the prompt", prompt.len())?;
        prompt.iter().try_for_each(|&id| model.check_id("the prompt", id.into()).map(drop))?;
        let tokenizer = text.tokenizer()?;
        Ok(Self {
            model,
            slot: None,
            prompt_len: prompt.len(),
            cached: 0,
            max_tokens: max_tokens.unwrap_or(usize::MAX),
            end_tokens: text.defaults()?.end_tokens.iter().copied().chain(tokenizer.end_token()).collect(),
            sampler: Sampler::new(sampling, seed, &prompt)?,
            detokenizer: Detokenizer::new(tokenizer.spellings()?, if continues_text { &prompt } else { &[] }),
            stop: StopStrings::new(stop)?,
            tokens: prompt,
            cancel: Cancel::default(),
            finish: None,
            failed: false,
        })
    }

    /// Runs to the end, and returns the text that was still to come.
    pub fn text(&mut self) -> Result<String> {
        self.collect()
    }

    /// The tokens of the prompt.
    pub fn prompt_ids(&self) -> &[u32] {
        &self.tokens[..self.prompt_len]
    }

    /// The tokens generated so far, including the one that ended the text.
    pub fn ids(&self) -> &[u32] {
        &self.tokens[self.prompt_len..]
    }

    /// How many tokens of the prompt an earlier generation had already computed. Known after the first piece.
    pub fn cached_tokens(&self) -> usize {
        self.cached
    }

    /// Why the generation ended, once it has, unless that was an error.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// A handle that ends this generation.
    pub fn canceller(&self) -> Cancel {
        self.cancel.clone()
    }

    /// Takes one step, and puts in `piece`, which is empty, the text that it releases.
    fn advance(&mut self, piece: &mut String) -> Result<()> {
        self.finish = self.limit();
        if self.finish.is_none() {
            match self.step()? {
                Some(id) if self.end_tokens.contains(&id) => self.finish = Some(Finish::End),
                Some(id) => self.detokenizer.push(id, piece),
                None => {}
            }
        }
        if self.finish.is_some() {
            self.detokenizer.finish(piece);
        }
        if self.stop.filter(piece) {
            self.finish = Some(Finish::Stop);
        } else if self.finish.is_some() {
            self.stop.finish(piece);
        }
        Ok(())
    }

    fn limit(&self) -> Option<Finish> {
        [
            (self.cancel.is_cancelled(), Finish::Cancelled),
            (self.ids().len() >= self.max_tokens, Finish::MaxTokens),
            (self.tokens.len() > self.model.context(), Finish::ContextFull),
        ]
        .into_iter()
        .find_map(|(reached, finish)| reached.then_some(finish))
    }

    /// Feeds a chunk of the tokens that the slot lacks, and chooses the next token if that was the last.
    fn step(&mut self) -> Result<Option<u32>> {
        let mut decoder = self.model.decoder();
        let slot = match self.slot {
            Some(slot) => slot,
            None => {
                // Logits are not cached, so the last token is always computed.
                let slot = *self.slot.insert(decoder.acquire(&self.tokens[..self.prompt_len - 1])?);
                self.cached = decoder.held(slot);
                tracing::debug!(tokens = self.prompt_len, cached = self.cached, slot, "prompt");
                slot
            }
        };
        let (tokens, later) =
            self.tokens[decoder.held(slot)..].split_at(CHUNK.min(self.tokens.len() - decoder.held(slot)));
        let logits = decoder.step([Segment { slot, tokens, wanted: later.is_empty().into() }])?;
        let id = later.is_empty().then(|| self.sampler.sample(logits)).transpose()?;
        self.tokens.extend(id);
        Ok(id)
    }

    fn is_over(&self) -> bool {
        self.failed || self.finish.is_some()
    }

    fn release(&mut self) {
        if let Some(slot) = self.slot.take() {
            self.model.decoder().release(slot);
        }
    }
}

impl Iterator for Generation {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut piece, mut result) = (String::new(), Ok(()));
        while piece.is_empty() && !self.is_over() {
            result = self.advance(&mut piece);
            self.failed = result.is_err();
        }
        if self.is_over() {
            self.release();
        }
        result.map(|()| (!piece.is_empty()).then_some(piece)).transpose()
    }
}

impl std::iter::FusedIterator for Generation {}

impl Drop for Generation {
    fn drop(&mut self) {
        self.release();
    }
}

impl std::fmt::Debug for Generation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Generation").field("ids", &self.ids()).field("finish", &self.finish).finish_non_exhaustive()
    }
}
