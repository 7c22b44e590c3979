//! Calling a row so that other threads run, and Ctrl-C is heard.

use std::cell::{Cell, OnceCell};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use frit::Cancel;
use frit_api::{Caller, Item, Method, Pace};
use frit_base::{Error, error};
use pyo3::prelude::*;

use crate::failure::Outcome;

/// The time between two looks at the signals, each of which may wait some milliseconds for the GIL.
const PATIENCE: Duration = Duration::from_millis(100);
/// That of a main thread, on which Rust's own callers run.
const STACK: usize = 8 << 20;

pub fn run(py: Python<'_>, method: &'static Method, arguments: Vec<Item>, cancel: Option<&Cancel>) -> Outcome<Item> {
    match method.pace {
        Pace::Property | Pace::Quick => Ok(method.call(&arguments, &Caller::default())?),
        Pace::Slow => py.detach(|| here(method, &arguments, Watch::new(cancel))),
        Pace::Long => py.detach(|| apart(method, arguments, Watch::new(cancel))),
    }
}

/// Looks out for the two reasons to end a call.
struct Watch<'a> {
    /// The call's own, so that Ctrl-C does not use up the one that was given.
    cancel: Cancel,
    given: Option<&'a Cancel>,
    last_look: Cell<Instant>,
    /// What a signal's handler has raised.
    raised: OnceCell<PyErr>,
}

impl<'a> Watch<'a> {
    fn new(given: Option<&'a Cancel>) -> Self {
        let watch =
            Self { cancel: Cancel::default(), given, last_look: Instant::now().into(), raised: OnceCell::new() };
        watch.look();
        watch
    }

    fn look(&self) {
        if self.raised.get().is_none() && self.last_look.get().elapsed() >= PATIENCE {
            _ = check_signals().map_err(|raised| self.raised.set(raised));
            self.last_look.set(Instant::now());
        }
        if self.raised.get().is_some() || self.given.is_some_and(Cancel::is_cancelled) {
            self.cancel.cancel();
        }
    }

    fn conclude(self, result: frit::Result<Item>) -> Outcome<Item> {
        self.raised.into_inner().map_or_else(|| Ok(result?), |raised| Err(raised.into()))
    }
}

/// Runs Python's handlers, if this is its main thread.
fn check_signals() -> PyResult<()> {
    Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()))
}

fn here(method: &Method, arguments: &[Item], watch: Watch<'_>) -> Outcome<Item> {
    let result = method.call(arguments, &Caller { cancel: Some(&watch.cancel), heed: Some(&|| watch.look()) });
    watch.conclude(result)
}

/// After Ctrl-C the thread is cancelled and left to end alone, since a bake or a download cannot be cut short. Only
/// training is waited for, until a second Ctrl-C, because it has a checkpoint to write. A call that reads the caller's
/// arrays is waited for to its end.
fn apart(method: &'static Method, arguments: Vec<Item>, watch: Watch<'_>) -> Outcome<Item> {
    let may_leave = !arguments.iter().any(is_lent);
    let ((sender, receiver), cancel) = (channel(), watch.cancel.clone());
    let work = move || _ = sender.send(method.call(&arguments, &Caller { cancel: Some(&cancel), heed: None }));
    thread::Builder::new().name(method.path()).stack_size(STACK).spawn(work).map_err(Error::from)?;
    let result = loop {
        match receiver.recv_timeout(PATIENCE) {
            Ok(result) => break result,
            Err(RecvTimeoutError::Disconnected) => break Err(error!(Internal, "{} gave no result", method.path())),
            Err(RecvTimeoutError::Timeout) if may_leave && watch.raised.get().is_some() => check_signals()?,
            Err(RecvTimeoutError::Timeout) => watch.look(),
        }
        if may_leave && watch.raised.get().is_some() && method.name != "train" {
            break Ok(Item::None);
        }
    };
    watch.conclude(result)
}

fn is_lent(item: &Item) -> bool {
    match item {
        Item::Map(entries) => entries.iter().any(|(_, item)| is_lent(item)),
        item => item.object::<frit::Tensor>().is_some(),
    }
}
