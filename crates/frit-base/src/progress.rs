use std::fmt;
use std::sync::Arc;

/// What the numbers of a [`ProgressReport`] count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProgressUnit {
    /// Bytes.
    Bytes,
    /// Steps of work.
    Steps,
    /// Equal parts of the time that the task is expected to take.
    Shares,
}

/// How far a long task has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ProgressReport<'a> {
    /// What is being done, such as `downloading model.safetensors`.
    pub task: &'a str,
    /// How much is done. The last report of a task has `done == total`.
    pub done: u64,
    /// How much there is to do.
    pub total: u64,
    /// What `done` and `total` count.
    pub unit: ProgressUnit,
}

type Listener = dyn Fn(ProgressReport<'_>) + Send + Sync;

/// Receives the progress of long tasks. The default ignores it.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<Listener>>);

impl Progress {
    /// Calls `listener`, on any thread, as work advances.
    pub fn new(listener: impl Fn(ProgressReport<'_>) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    /// Tells the listener how far `task` has come.
    #[doc(hidden)]
    pub fn report(&self, task: &str, done: u64, total: u64, unit: ProgressUnit) {
        if let Some(listener) = &self.0 {
            listener(ProgressReport { task, done, total, unit });
        }
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Progress")
    }
}
