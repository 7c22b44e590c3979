use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

/// How a run of training went, or how it is going.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TrainReport {
    /// The updates of the whole run.
    pub steps: u64,
    /// The loss of each update so far, those before a checkpoint included.
    pub losses: Vec<f32>,
    /// How the model did on the examples that are held out, in order.
    pub validation: Vec<Validation>,
    /// How many examples are trained on.
    pub examples: usize,
    /// How many are held out.
    pub held_out: usize,
    /// How many numbers are trained.
    pub parameters: u64,
    /// The updates that a checkpoint had, if the run went on from one.
    pub resumed_at: Option<u64>,
    /// The checkpoint, while there is one. There is none after a run that has finished.
    pub checkpoint: Option<PathBuf>,
    /// The examples learnt from in a second of updates.
    pub examples_per_second: f64,
    /// The tokens read in such a second, if the model reads any.
    pub tokens_per_second: Option<f64>,
    /// The bytes of the result. A run that was cancelled has none.
    pub file_size: Option<u64>,
}

/// How a model does on examples that it is not trained on.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Validation {
    /// The updates before it.
    pub step: u64,
    /// The mean loss.
    pub loss: f64,
    /// The share of the classes that it gets right, if it classifies.
    pub accuracy: Option<f64>,
}

type Listener = dyn Fn(&TrainReport) + Send + Sync;

/// Follows a run of training. The default ignores it.
#[derive(Clone, Default)]
pub struct Watcher(Option<Arc<Listener>>);

impl Watcher {
    /// Calls `listener` as the run starts, and after each update.
    pub fn new(listener: impl Fn(&TrainReport) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    pub(crate) fn show(&self, report: &TrainReport) {
        self.0.iter().for_each(|listener| listener(report));
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Watcher")
    }
}
