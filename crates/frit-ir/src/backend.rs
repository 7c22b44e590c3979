use frit_base::Result;

use crate::{Function, View};

/// A device that runs graphs.
pub trait Backend: Send + Sync {
    /// Compiles a function whose params have been [bound](Function::bind), once for every size.
    fn compile(&self, function: &Function) -> Result<Box<dyn Executor>>;
}

/// A compiled function, and its state.
pub trait Executor: Send {
    /// Runs on `inputs`, which are in the order of [`Function::inputs`].
    fn run(&mut self, inputs: &[View<'_>]) -> Result<()>;

    /// An output of the last run, which must have succeeded, by its place in [`Function::outputs`].
    fn output(&self, index: usize) -> View<'_>;

    /// Forgets all but the first `len` tokens of a slot, and returns how many are left.
    /// A recurrent state cannot be cut back, so a slot that has one is emptied instead.
    fn truncate(&mut self, slot: usize, len: usize) -> usize;

    /// Compiles another function with the same states, and keeps what they hold.
    fn replace(&mut self, function: &Function) -> Result<()>;
}
