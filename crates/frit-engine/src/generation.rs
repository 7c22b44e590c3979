//! A reply, as its reader sees it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use frit_base::{Error, Result};
use frit_text::{Piece, Plan, ToolCall};

use crate::schedule::Scheduler;
use crate::subscription::Subscription;
use crate::{Cancel, Finish, LanguageModel, Logprobs, Request, Run, lock};

/// Text as a model writes it: an iterator over pieces, none of them empty, that join to the whole.
///
/// It starts when it is first read, and from then on shares its steps with the model's other generations. It pauses
/// while it is not read. Dropping it ends it, and so does an error.
///
/// The iterator leaves out a model's thinking and its calls of tools. [`next_piece`](Self::next_piece) and
/// [`reply`](Self::reply) have those too.
#[must_use = "a generation does nothing until it is read"]
pub struct Generation {
    source: Source,
    cancel: Cancel,
    prompt: Vec<u32>,
    written: Written,
    /// The pieces that have been read, joined.
    text: String,
    thinking: String,
    tool_calls: Vec<ToolCall>,
    end: Option<Result<Finish>>,
}

enum Source {
    Scheduler(Box<Subscription>),
    /// The lock only keeps a generation `Sync`.
    Author(Mutex<Box<dyn Author>>),
    /// An author that has ended, and given its memory back.
    Gone,
}

/// What has come from the source.
#[derive(Default)]
pub(crate) struct Written {
    pub ids: Vec<u32>,
    pub logprobs: Vec<Logprobs>,
    /// Those that have not been read.
    pub pieces: VecDeque<Piece>,
}

/// What writes a reply on its reader's thread, in place of the scheduler.
pub trait Author: Send {
    /// Works for a moment, and adds what that gives. At the end it says why.
    fn advance(&mut self, ids: &mut Vec<u32>, pieces: &mut VecDeque<Piece>, cancel: &Cancel) -> Result<Option<Finish>>;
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
        let (prompt, subscription) = (plan.prompt.clone(), Subscription::new(model, plan, runs, request)?);
        let cancel = subscription.mailbox.cancel.clone();
        Ok(Self::of(Source::Scheduler(subscription.into()), cancel, prompt))
    }

    /// What `author` writes after `prompt`.
    #[doc(hidden)]
    pub fn by(author: Box<dyn Author>, prompt: Vec<u32>) -> Self {
        Self::of(Source::Author(author.into()), Cancel::default(), prompt)
    }

    fn of(source: Source, cancel: Cancel, prompt: Vec<u32>) -> Self {
        let (written, text, thinking, tool_calls) = Default::default();
        Self { source, cancel, prompt, written, text, thinking, tool_calls, end: None }
    }

    /// Runs to the end, and returns the text that was still to come.
    pub fn text(&mut self) -> Result<String> {
        self.collect()
    }

    /// Runs to the end, and returns all of it, with what has been read already.
    pub fn reply(&mut self) -> Result<Reply> {
        std::iter::from_fn(|| self.next_piece()).try_for_each(|piece| piece.map(drop))?;
        Ok(Reply {
            finish: self.end.clone().unwrap_or(Ok(Finish::Cancelled))?,
            text: self.text.clone(),
            thinking: self.thinking.clone(),
            tool_calls: self.tool_calls.clone(),
            prompt_ids: self.prompt.clone(),
            ids: self.ids().into(),
            logprobs: self.logprobs().into(),
            cached_tokens: self.cached_tokens(),
        })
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
            self.subscription().inspect(|it| _ = it.model.turns.once(|| self.has_news(), Scheduler::step));
        }
    }

    /// The tokens of the prompt.
    pub fn prompt_ids(&self) -> &[u32] {
        &self.prompt
    }

    /// The tokens generated so far, including the one that ended the text.
    pub fn ids(&self) -> &[u32] {
        &self.written.ids
    }

    /// How likely each of [`ids`](Self::ids) was, if that was asked for.
    pub fn logprobs(&self) -> &[Logprobs] {
        &self.written.logprobs
    }

    /// How many tokens of the prompt came from the cache. Known after the first piece.
    pub fn cached_tokens(&self) -> usize {
        self.subscription().map_or(0, |it| it.mailbox.open().cached)
    }

    /// Why the generation ended, once it has, unless that was an error.
    pub fn finished(&self) -> Option<Finish> {
        self.end.as_ref()?.as_ref().ok().copied()
    }

    /// A handle that ends this generation.
    pub fn canceller(&self) -> Cancel {
        self.cancel.clone()
    }

    fn subscription(&self) -> Option<&Subscription> {
        if let Source::Scheduler(subscription) = &self.source { Some(subscription) } else { None }
    }

    /// Whether it gains from running beside others.
    pub(crate) fn shares_steps(&self) -> bool {
        self.subscription().is_some()
    }

    pub(crate) fn start(&mut self) {
        if let Source::Scheduler(subscription) = &mut self.source {
            subscription.start();
        }
    }

    pub(crate) fn has_news(&self) -> bool {
        self.subscription().is_none_or(|it| it.mailbox.has_news())
    }

    pub(crate) fn wait(&self, is_ready: impl Fn() -> bool) {
        self.subscription().inspect(|it| it.model.turns.until(is_ready, Scheduler::step));
    }

    /// The next piece or the end, if it takes no more than a moment to know it.
    pub(crate) fn poll(&mut self) -> Option<Result<Option<Piece>>> {
        while self.written.pieces.is_empty() && self.end.is_none() {
            match self.receive()? {
                Ok(finish) => finish.into_iter().for_each(|finish| self.close(finish)),
                Err(cause) => return Some(Err(self.fail(cause))),
            }
        }
        let piece = self.written.pieces.pop_front();
        match &piece {
            Some(Piece::Text(text)) => self.text += text,
            Some(Piece::Thinking(thought)) => self.thinking += thought,
            Some(Piece::ToolCall(call)) => self.tool_calls.push(call.clone()),
            _ => {}
        }
        Some(Ok(piece))
    }

    /// `None` if nothing has come.
    fn receive(&mut self) -> Option<Result<Option<Finish>>> {
        let Self { source, written, cancel, .. } = self;
        let author = match source {
            Source::Scheduler(subscription) => return subscription.receive(written),
            Source::Author(author) => author,
            Source::Gone => return None,
        };
        let news =
            (!cancel.is_cancelled()).then(|| lock(author).advance(&mut written.ids, &mut written.pieces, cancel));
        let news = news.filter(|_| !cancel.is_cancelled()).unwrap_or(Ok(Some(Finish::Cancelled)));
        if !matches!(news, Ok(None)) {
            *source = Source::Gone;
        }
        Some(news).filter(|news| !matches!(news, Ok(None)) || !written.pieces.is_empty())
    }

    fn close(&mut self, finish: Finish) {
        let is_call = |piece: &Piece| matches!(piece, Piece::ToolCall(_));
        let has_called = !self.tool_calls.is_empty() || self.written.pieces.iter().any(is_call);
        self.end = Some(Ok(if finish == Finish::End && has_called { Finish::ToolCalls } else { finish }));
        self.cancel.cancel();
    }

    fn fail(&mut self, cause: Error) -> Error {
        self.end = Some(Err(cause.clone()));
        cause
    }
}

impl Iterator for Generation {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        let text = |piece| if let Piece::Text(text) = piece { Some(text) } else { None };
        std::iter::from_fn(|| self.next_piece()).find_map(|piece| piece.map(text).transpose())
    }
}

impl std::iter::FusedIterator for Generation {}

impl std::fmt::Debug for Generation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Generation").field("ids", &self.ids()).field("end", &self.end).finish_non_exhaustive()
    }
}
