//! What passes between a job and the one who reads it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use frit_base::Result;

use crate::{Finish, Logprobs, lock};

/// A job pauses while so many of its tokens lie unread.
const MAX_UNREAD: usize = 32;

/// Ends a [`Generation`](crate::Generation), or a run of training, from any thread.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// Ends it after the step that is under way.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// An error, if it has.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        frit_base::ensure!(!self.is_cancelled(), Cancelled, "the request was cancelled");
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Mailbox {
    mail: Mutex<Mail>,
    pub cancel: Cancel,
}

#[derive(Default)]
pub(crate) struct Mail {
    pub tokens: VecDeque<Logprobs>,
    /// The tokens of the prompt that did not have to be computed.
    pub cached: usize,
    /// There once the job has left the scheduler.
    pub end: Option<Result<Finish>>,
}

impl Mailbox {
    pub fn open(&self) -> MutexGuard<'_, Mail> {
        lock(&self.mail)
    }

    pub fn has_news(&self) -> bool {
        let mail = self.open();
        !mail.tokens.is_empty() || mail.end.is_some() || self.cancel.is_cancelled()
    }

    pub fn is_full(&self) -> bool {
        self.open().tokens.len() >= MAX_UNREAD
    }
}
