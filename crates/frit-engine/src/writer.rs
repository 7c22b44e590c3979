//! Choosing the tokens of one sequence.

use std::collections::BTreeMap;

use frit_base::Result;
use frit_text::{Constraint, Sampler};

use crate::logprobs::Distribution;
use crate::request::Ends;
use crate::{Finish, Logprobs, Request};

pub(crate) struct Writer {
    request: Request,
    ends: Ends,
    sampler: Sampler,
    constraint: Option<Constraint>,
    written: usize,
    /// How often each token has been written, if that is penalized.
    counts: BTreeMap<u32, f32>,
    adjusted: Vec<f32>,
}

impl Writer {
    pub fn new(request: Request, ends: Ends, prompt: &[u32], constraint: Option<Constraint>) -> Result<Self> {
        let sampler = Sampler::new(request.sampling, request.seed, prompt)?;
        Ok(Self { request, ends, sampler, constraint, written: 0, counts: BTreeMap::new(), adjusted: Vec::new() })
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
