use std::time::Duration;

use frit_base::{Buffer, Result, bail};

use crate::{Function, View};

/// A device that runs graphs.
pub trait Backend: Send + Sync {
    /// Compiles a function whose params have been [bound](Function::bind), once for every size.
    fn compile(&self, function: &Function) -> Result<Box<dyn Executor>>;

    /// Compiles `function` again, if the `inputs` of its first run show that another device suits it better.
    fn reconsider(&self, _function: &Function, _inputs: &[View<'_>]) -> Result<Option<Box<dyn Executor>>> {
        Ok(None)
    }

    /// Measures what the device can do at best, which takes about a second.
    fn limits(&self) -> Result<Option<Limits>> {
        Ok(None)
    }
}

/// A compiled function, and its state.
pub trait Executor: Send {
    /// Runs on `inputs`, which are in the order of [`Function::inputs`].
    fn run(&mut self, inputs: &[View<'_>]) -> Result<()>;

    /// How many runs can be under way at once, each on slots of its own.
    fn depth(&self) -> usize {
        1
    }

    /// Begins a run. Unless this fails, its outputs are there after its [`finish`](Self::finish).
    fn start(&mut self, inputs: &[View<'_>]) -> Result<()> {
        self.run(inputs)
    }

    /// Waits for the oldest run that was started.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Runs with the first `carried` outputs of the last run, uncopied, as its first inputs, and `inputs` for the rest.
    /// If it fails before the last use of any of them, they are still the outputs.
    fn advance(&mut self, _carried: usize, _inputs: &[View<'_>]) -> Result<()> {
        bail!(Unsupported, "this device cannot carry outputs over")
    }

    /// Exchanges the memory of an output of fixed shape for `buffer`, which is of its size, or empty for the time being.
    fn exchange(&mut self, _output: usize, _buffer: &mut Buffer) -> Result<()> {
        bail!(Unsupported, "this device cannot hand over an output")
    }

    /// An output of the last run, which must have succeeded, by its place in [`Function::outputs`].
    fn output(&self, index: usize) -> View<'_>;

    /// A hint that in later runs only the `keep` largest of each row of an `f32` matrix matter, and that the rest may
    /// read as minus infinity. NaN is the greatest, and of equals the first is kept. `None` asks for whole rows again.
    fn narrow(&mut self, _output: usize, _keep: Option<usize>) {}

    /// The ops that the device has no kernel for, and leaves to the processor.
    fn host_ops(&self) -> Vec<String> {
        Vec::new()
    }

    /// Forgets all but the first `len` tokens of a slot, and returns how many are left.
    /// A recurrent state cannot be cut back, so a slot that has one is emptied instead.
    fn truncate(&mut self, slot: usize, len: usize) -> usize;

    /// Makes slot `to` hold what `from` does. They share the memory until one of them changes it.
    fn fork(&mut self, from: usize, to: usize);

    /// The memory that the slots take.
    fn footprint(&self) -> Footprint {
        Footprint { used: 0, page_tokens: 1, page: 0, recurrent: 0 }
    }

    /// What one state holds in a slot, in the form that [`State::saved_size`](crate::State::saved_size) describes.
    fn save(&mut self, _state: usize, _slot: usize) -> Result<Vec<u8>> {
        bail!(Unsupported, "this device cannot save a state")
    }

    /// Makes one state of a slot hold what was saved after so many `tokens`.
    fn restore(&mut self, _state: usize, _slot: usize, _tokens: usize, _saved: &[u8]) -> Result<()> {
        bail!(Unsupported, "this device cannot restore a state")
    }

    /// Compiles another function with the same states, and keeps what they hold.
    fn replace(&mut self, function: &Function) -> Result<()>;

    /// Starts or stops timing every step, and returns the steps that were timed so far.
    fn trace(&mut self, _on: bool) -> Vec<Span> {
        Vec::new()
    }
}

/// The memory of an executor's slots, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// What all slots hold now. What they share counts once.
    pub used: usize,
    /// The tokens in a page of keys and values.
    pub page_tokens: usize,
    /// One such page.
    pub page: usize,
    /// The recurrent states of one slot.
    pub recurrent: usize,
}

impl Footprint {
    /// What a slot that shares nothing takes for so many tokens.
    pub fn of(&self, tokens: usize) -> usize {
        tokens.div_ceil(self.page_tokens).saturating_mul(self.page).saturating_add(self.recurrent)
    }
}

/// The measured limits of a device, each in units a second.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes read from memory.
    pub bytes: f64,
    /// Multiply-adds of `f32`.
    pub float_multiply_adds: f64,
    /// Multiply-adds of int8.
    pub int8_multiply_adds: f64,
}

/// One timed step of a run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Span {
    /// What kind of step it is, such as `matmul q4_k` or `rope`.
    pub kind: String,
    /// Where it is in the model.
    pub name: String,
    /// When it began, counted from the start of the trace.
    pub start: Duration,
    /// How long it took.
    pub time: Duration,
    /// The multiply-adds of its matmuls.
    pub multiply_adds: u64,
    /// The bytes of weights, state, inputs and results that it had to touch.
    pub bytes: u64,
}
