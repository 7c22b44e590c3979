//! Choosing the tokens of one sequence.

use std::collections::BTreeMap;

use frit_base::{Result, bail};
use frit_text::{Constraint, Sampler, Sampling};

use crate::logprobs::Distribution;
use crate::request::Ends;
use crate::{Finish, Logprobs, Request};

/// The most logits of a row that are asked for in place of all.
const MAX_NARROW: usize = 64;
/// The logits asked for beyond the candidates. So many tokens may tie for the last place without a second run.
const SPARE: usize = 4;

pub(crate) struct Writer {
    request: Request,
    ends: Ends,
    sampler: Sampler,
    constraint: Option<Constraint>,
    written: usize,
    /// How often each token has been written, if that is penalized.
    counts: BTreeMap<u32, f32>,
    adjusted: Vec<f32>,
    /// How many of the likeliest tokens it chooses among, if no other logit matters.
    candidates: Option<usize>,
}

impl Writer {
    pub fn new(request: Request, ends: Ends, prompt: &[u32], constraint: Option<Constraint>) -> Result<Self> {
        let sampler = Sampler::new(request.sampling, request.seed, prompt)?;
        let Sampling { temperature, top_k, repetition_penalty, .. } = request.sampling;
        let is_changed = constraint.is_some() || request.changes_logits() || repetition_penalty != 1.0;
        let candidates = Some(if temperature == 0.0 { 1 } else { top_k })
            .filter(|count| (1..MAX_NARROW).contains(count) && !is_changed && request.logprobs.is_none());
        let (counts, adjusted) = Default::default();
        Ok(Self { request, ends, sampler, constraint, written: 0, counts, adjusted, candidates })
    }

    /// How many of the largest logits it needs, unless that is all.
    pub fn logits_needed(&self) -> Option<usize> {
        self.candidates.map(|count| MAX_NARROW.min(count + SPARE))
    }

    /// Whether a row that may be cut to its `kept` largest gives the token that the whole row does. It may not if the
    /// last candidate ties with the last that was kept, since top-k keeps ties. Then it needs whole rows from now on.
    pub fn makes_do(&mut self, logits: &[f32], kept: usize) -> bool {
        let present = || logits.iter().copied().filter(|&logit| logit != f32::NEG_INFINITY).take(kept + 1);
        let least = present().fold(f32::INFINITY, f32::min);
        let (is_cut, above) = (present().count() == kept, present().filter(|&logit| logit > least).count());
        self.candidates = self.candidates.filter(|&count| !is_cut || above >= count);
        self.candidates.is_some()
    }

    /// How many more tokens it may write.
    pub fn room(&self) -> usize {
        self.ends.limit.0 - self.written
    }

    /// The next token, and why it is the last, if it is.
    pub fn write(&mut self, logits: &[f32]) -> Result<(Logprobs, Option<Finish>)> {
        let id = self.choose(logits)?;
        let token = match self.request.logprobs {
            Some(rivals) => Distribution::of(logits)?.rate(id, rivals),
            None => Logprobs { id, ..Logprobs::default() },
        };
        self.written += 1;
        let mut finish = self.ends.after(id, self.written);
        if let Some(constraint) = self.constraint.as_mut().filter(|_| finish != Some(Finish::End)) {
            constraint.accept(id)?;
            finish = constraint.is_complete().then_some(Finish::End).or(finish);
        }
        Ok((token, finish))
    }

    fn choose(&mut self, logits: &[f32]) -> Result<u32> {
        let Self { request, sampler, constraint, counts, adjusted, .. } = self;
        if constraint.is_none() && !request.changes_logits() {
            return sampler.sample(logits);
        }
        logits.clone_into(adjusted);
        for &(id, bias) in &request.logit_bias {
            adjusted[id as usize] += bias;
        }
        for (&id, count) in &*counts {
            adjusted[id as usize] -= request.presence_penalty + count * request.frequency_penalty;
        }
        constraint.iter_mut().try_for_each(|constraint| constraint.mask(adjusted))?;
        let id = sampler.sample(adjusted)?;
        if request.changes_logits() {
            *counts.entry(id).or_default() += 1.0;
        }
        Ok(id)
    }
}

/// Samples as a generation does, from logits that come from anywhere.
pub struct Picker(Writer);

impl Picker {
    /// For what follows `prompt`.
    pub fn new(request: Request, prompt: &[u32]) -> Result<Self> {
        request.check()?;
        let ends = Ends { tokens: Vec::new(), limit: (usize::MAX, Finish::MaxTokens) };
        Writer::new(request, ends, prompt, None).map(Self)
    }

    /// Chooses the next token.
    pub fn pick(&mut self, logits: &[f32]) -> Result<u32> {
        let Writer { request, counts, .. } = &self.0;
        let highest = request.logit_bias.iter().map(|(id, _)| id).chain(counts.keys().next_back()).max();
        if let Some(id) = highest.filter(|&&id| id as usize >= logits.len()) {
            bail!(Input, "the token id {id} has a bias or a penalty, but there are {} logits", logits.len());
        }
        self.0.choose(logits)
    }
}
