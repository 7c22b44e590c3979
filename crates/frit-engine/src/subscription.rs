//! A reader's end of a job in the scheduler: from its tokens to pieces of text.

use std::sync::Arc;

use frit_base::{Result, ensure};
use frit_text::{Plan, ReplyReader};

use crate::beams::Search;
use crate::generation::Written;
use crate::mailbox::Mailbox;
use crate::request::Ends;
use crate::schedule::{Chooser, Job, Scheduler};
use crate::writer::Writer;
use crate::{Finish, LanguageModel, Request, Run};

pub(crate) struct Subscription {
    pub model: Arc<LanguageModel>,
    pub mailbox: Arc<Mailbox>,
    /// Until it starts.
    job: Option<Job>,
    end_tokens: Vec<u32>,
    rates_tokens: bool,
    reader: ReplyReader,
}

impl Subscription {
    /// Checks the request. No step runs yet.
    pub fn new(model: Arc<LanguageModel>, plan: Plan, runs: Vec<Run>, request: Request) -> Result<Self> {
        let Plan { prompt, end_tokens, constraint, reader } = plan;
        model.check_tokens("the prompt", &prompt)?;
        request.logit_bias.iter().try_for_each(|&(id, _)| model.check_id("the logit bias", id.into()).map(drop))?;
        request.check()?;
        let room = (model.context() - prompt.len()).saturating_add(1);
        let asked = request.max_tokens.filter(|&most| most <= room);
        let limit = asked.map_or((room, Finish::ContextFull), |most| (most, Finish::MaxTokens));
        let (ends, rates_tokens) = (Ends { tokens: end_tokens.clone(), limit }, request.logprobs.is_some());
        let (chooser, speculates) = match request.beams.filter(|&beams| beams > 1) {
            Some(beams) => {
                ensure!(constraint.is_none(), Input, "a beam search cannot keep to a format or to tools");
                (Chooser::Search(Search::new(beams, &request, ends).into()), false)
            }
            None => {
                let speculates = request.speculates;
                (Chooser::Writer(Writer::new(request, ends, &prompt, constraint)?.into()), speculates)
            }
        };
        let mailbox = Arc::<Mailbox>::default();
        mailbox.open().end = (limit.0 == 0).then_some(Ok(Finish::MaxTokens));
        let job = (limit.0 > 0).then(|| Job::new(prompt, runs, chooser, speculates, mailbox.clone()));
        Ok(Self { model, mailbox, job, end_tokens, rates_tokens, reader })
    }

    pub fn start(&mut self) {
        self.job.take().into_iter().for_each(|job| self.model.turns.submit(job));
    }

    /// Reads the next token or the end, which it returns, if no step is needed for that.
    pub fn receive(&mut self, written: &mut Written) -> Option<Result<Option<Finish>>> {
        if self.mailbox.cancel.is_cancelled() {
            return Some(Ok(Some(self.end(Finish::Cancelled, written))));
        }
        let mut mail = self.mailbox.open();
        let Some(token) = mail.tokens.pop_front() else {
            let end = mail.end.clone()?;
            drop(mail);
            return Some(end.map(|finish| Some(self.end(finish, written))));
        };
        drop(mail);
        written.ids.push(token.id);
        let is_stopped = !self.end_tokens.contains(&token.id) && self.reader.push(token.id, &mut written.pieces);
        written.logprobs.extend(self.rates_tokens.then_some(token));
        Some(Ok(is_stopped.then_some(Finish::Stop)))
    }

    fn end(&mut self, finish: Finish, written: &mut Written) -> Finish {
        if self.reader.finish(&mut written.pieces) { Finish::Stop } else { finish }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.mailbox.cancel.cancel();
        if self.job.is_none() && !std::thread::panicking() {
            self.model.turns.until(|| self.mailbox.open().end.is_some(), Scheduler::retire);
        }
    }
}
