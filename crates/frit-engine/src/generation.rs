//! A reply, as its reader sees it.

use std::collections::VecDeque;
use std::sync::Arc;

use frit_base::{Result, ensure};
use frit_text::{Piece, Plan, ReplyReader, ToolCall};

use crate::beams::Search;
use crate::mailbox::Mailbox;
use crate::request::Ends;
use crate::schedule::{Chooser, Job, Scheduler};
use crate::writer::Writer;
use crate::{Cancel, Finish, LanguageModel, Logprobs, Request, Run};

/// Text as a model writes it: an iterator over pieces, none of them empty, that join to the whole.
///
/// It starts when it is first read, and from then on shares its steps with the model's other generations. It pauses
/// while it is not read. Dropping it ends it, and so does an error.
///
/// The iterator leaves out a model's thinking and its calls of tools. [`next_piece`](Self::next_piece) and
/// [`reply`](Self::reply) have those too.
#[must_use = "a generation does nothing until it is read"]
pub struct Generation {
    model: Arc<LanguageModel>,
    /// Until it starts.
    job: Option<Job>,
    mailbox: Arc<Mailbox>,
    /// The prompt, and then what has been read.
    tokens: Vec<u32>,
    prompt_len: usize,
    end_tokens: Vec<u32>,
    logprobs: Option<Vec<Logprobs>>,
    reader: ReplyReader,
    pieces: VecDeque<Piece>,
    has_called: bool,
    finish: Option<Finish>,
    has_failed: bool,
}

/// All that a [`Generation`] gave.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The text.
    pub text: String,
    /// What the model thought first.
    pub thinking: String,
    /// The tools that it called.
    pub tool_calls: Vec<ToolCall>,
    /// The tokens of the prompt.
    pub prompt_ids: Vec<u32>,
    /// The tokens that were generated, including the one that ended the text.
    pub ids: Vec<u32>,
    /// How likely each of those was, if that was asked for.
    pub logprobs: Vec<Logprobs>,
    /// How many tokens of the prompt came from the cache.
    pub cached_tokens: usize,
    /// Why it ended.
    pub finish: Finish,
}

impl Generation {
    /// Checks the request. No step runs yet. The `runs` take the place of some of the prompt's tokens.
    #[doc(hidden)]
    pub fn new(model: Arc<LanguageModel>, plan: Plan, runs: Vec<Run>, request: Request) -> Result<Self> {
        let Plan { prompt, end_tokens, constraint, reader } = plan;
        model.check_tokens("the prompt", &prompt)?;
        request.logit_bias.iter().try_for_each(|&(id, _)| model.check_id("the logit bias", id.into()).map(drop))?;
        request.check()?;
        let room = (model.context() - prompt.len()).saturating_add(1);
        let asked = request.max_tokens.filter(|&most| most <= room);
        let limit = asked.map_or((room, Finish::ContextFull), |most| (most, Finish::MaxTokens));
        let (ends, logprobs) = (Ends { tokens: end_tokens.clone(), limit }, request.logprobs.map(|_| Vec::new()));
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
        Ok(Self {
            model,
            job: (limit.0 > 0).then(|| Job::new(prompt.clone(), runs, chooser, speculates, mailbox.clone())),
            mailbox,
            prompt_len: prompt.len(),
            tokens: prompt,
            end_tokens,
            logprobs,
            reader,
            pieces: VecDeque::new(),
            has_called: false,
            finish: None,
            has_failed: false,
        })
    }

    /// Runs to the end, and returns the text that was still to come.
    pub fn text(&mut self) -> Result<String> {
        self.collect()
    }

    /// Runs to the end, and returns all that was still to come.
    pub fn reply(mut self) -> Result<Reply> {
        let pieces = std::iter::from_fn(|| self.next_piece()).collect::<Result<Vec<_>>>()?;
        Ok(self.sum_up(pieces))
    }

    /// The next piece of text or of thinking, or the next call of a tool.
    pub fn next_piece(&mut self) -> Option<Result<Piece>> {
        self.next_piece_heeding(&|| ())
    }

    /// [`next_piece`](Self::next_piece), which calls `heed` before each step, with no lock held.
    #[doc(hidden)]
    pub fn next_piece_heeding(&mut self, heed: &dyn Fn()) -> Option<Result<Piece>> {
        self.start();
        loop {
            if let Some(next) = self.poll() {
                return next.transpose();
            }
            heed();
            self.model.turns.once(|| self.has_news(), Scheduler::step);
        }
    }

    /// The tokens of the prompt.
    pub fn prompt_ids(&self) -> &[u32] {
        &self.tokens[..self.prompt_len]
    }

    /// The tokens generated so far, including the one that ended the text.
    pub fn ids(&self) -> &[u32] {
        &self.tokens[self.prompt_len..]
    }

    /// How likely each of [`ids`](Self::ids) was, if that was asked for.
    pub fn logprobs(&self) -> &[Logprobs] {
        self.logprobs.as_deref().unwrap_or_default()
    }

    /// How many tokens of the prompt came from the cache. Known after the first piece.
    pub fn cached_tokens(&self) -> usize {
        self.mailbox.open().cached
    }

    /// Why the generation ended, once it has, unless that was an error.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// A handle that ends this generation.
    pub fn canceller(&self) -> Cancel {
        self.mailbox.cancel.clone()
    }

    pub(crate) fn start(&mut self) {
        self.job.take().into_iter().for_each(|job| self.model.turns.submit(job));
    }

    pub(crate) fn has_news(&self) -> bool {
        self.mailbox.has_news()
    }

    pub(crate) fn wait(&self, is_ready: impl Fn() -> bool) {
        self.model.turns.until(is_ready, Scheduler::step);
    }

    /// The next piece or the end, if no step is needed to know it.
    pub(crate) fn poll(&mut self) -> Option<Result<Option<Piece>>> {
        while self.pieces.is_empty() && self.finish.is_none() && !self.has_failed {
            match self.receive()? {
                Ok(Received::Token(token)) => self.read(token),
                Ok(Received::End(finish)) => {
                    let is_stopped = self.reader.finish(&mut self.pieces);
                    self.end(if is_stopped { Finish::Stop } else { finish });
                }
                Err(cause) => {
                    self.has_failed = true;
                    return Some(Err(cause));
                }
            }
        }
        self.has_called |= self.pieces.front().is_some_and(is_call);
        Some(Ok(self.pieces.pop_front()))
    }

    fn receive(&self) -> Option<Result<Received>> {
        if self.mailbox.cancel.is_cancelled() {
            return Some(Ok(Received::End(Finish::Cancelled)));
        }
        let mut mail = self.mailbox.open();
        mail.tokens
            .pop_front()
            .map(|token| Ok(Received::Token(token)))
            .or_else(|| Some(mail.end.clone()?.map(Received::End)))
    }

    fn read(&mut self, token: Logprobs) {
        self.tokens.push(token.id);
        if !self.end_tokens.contains(&token.id) && self.reader.push(token.id, &mut self.pieces) {
            self.end(Finish::Stop);
        }
        if let Some(logprobs) = &mut self.logprobs {
            logprobs.push(token);
        }
    }

    fn end(&mut self, finish: Finish) {
        let has_called = self.has_called || self.pieces.iter().any(is_call);
        self.finish = Some(if finish == Finish::End && has_called { Finish::ToolCalls } else { finish });
        self.mailbox.cancel.cancel();
    }

    /// The reply that `pieces` make, once it has finished.
    #[doc(hidden)]
    pub fn sum_up(&self, pieces: Vec<Piece>) -> Reply {
        let (mut text, mut thinking, mut tool_calls) = (String::new(), String::new(), Vec::new());
        for piece in pieces {
            match piece {
                Piece::Text(piece) => text += &piece,
                Piece::Thinking(piece) => thinking += &piece,
                Piece::ToolCall(call) => tool_calls.push(call),
                _ => {}
            }
        }
        Reply {
            text,
            thinking,
            tool_calls,
            prompt_ids: self.prompt_ids().into(),
            ids: self.ids().into(),
            logprobs: self.logprobs().into(),
            cached_tokens: self.cached_tokens(),
            finish: self.finish.unwrap_or(Finish::Cancelled),
        }
    }
}

enum Received {
    Token(Logprobs),
    End(Finish),
}

fn is_call(piece: &Piece) -> bool {
    matches!(piece, Piece::ToolCall(_))
}

impl Iterator for Generation {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        let text = |piece| if let Piece::Text(text) = piece { Some(text) } else { None };
        std::iter::from_fn(|| self.next_piece()).find_map(|piece| piece.map(text).transpose())
    }
}

impl std::iter::FusedIterator for Generation {}

impl Drop for Generation {
    fn drop(&mut self) {
        self.mailbox.cancel.cancel();
        if self.job.is_none() && !std::thread::panicking() {
            self.model.turns.until(|| self.mailbox.open().end.is_some(), Scheduler::retire);
        }
    }
}

impl std::fmt::Debug for Generation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Generation").field("ids", &self.ids()).field("finish", &self.finish).finish_non_exhaustive()
    }
}
