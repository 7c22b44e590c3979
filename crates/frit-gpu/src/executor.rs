//! A compiled function on a device, and its state.

use std::time::Instant;

use frit_base::{Context, Result, ensure};
use frit_ir::{Executor, Footprint, Function, Span, State, View};

use crate::cache::Cache;
use crate::compiler::Program;
use crate::narrow::Narrowed;
use crate::{Gpu, Queue};

/// The tag of launches that belong to no node.
const NO_NODE: u32 = u32::MAX;

pub struct GpuExecutor {
    gpu: Gpu,
    program: Program,
    states: Vec<State>,
    cache: Cache,
    /// One for each output.
    narrowed: Vec<Narrowed>,
    trace: Option<(Instant, Vec<Span>)>,
}

impl GpuExecutor {
    pub fn new(gpu: Gpu, function: &Function) -> Result<Self> {
        let (states, cache) = (function.states.clone(), Cache::new(&function.states));
        let mut executor = Self { gpu, program: Program::default(), states, cache, narrowed: Vec::new(), trace: None };
        executor.replace(function).map(|()| executor)
    }

    /// Does some work on the device, and waits for it. A launch that failed came before any error of the host.
    fn settle<T>(&mut self, work: impl FnOnce(&mut Self, &mut Queue) -> Result<T>) -> Result<T> {
        let gpu = self.gpu.clone();
        let queue = &mut *gpu.queue();
        queue.begin(NO_NODE);
        // Even after an error, the cache counts on what has been recorded.
        let (outcome, waited) = (work(self, queue), queue.wait());
        let Some((tag, error)) = queue.take_failure() else { return outcome.and_then(|value| waited.map(|()| value)) };
        match self.program.places.get(tag as usize - 1) {
            Some(place) => Err(error).at(|| place),
            None => Err(error),
        }
    }

    fn execute(&mut self, inputs: &[View<'_>], queue: &mut Queue) -> Result<()> {
        let Self { program: Program { frame, .. }, cache, narrowed, trace, .. } = self;
        frame.values.bindings.start(&frame.declared, inputs)?;
        frame.values.forget_shapes();
        for step in &mut frame.steps {
            let start = trace.is_some().then(Instant::now);
            step.run(&mut frame.values, inputs, queue, cache)?;
            if let Some(((began, spans), start)) = trace.as_mut().zip(start) {
                // So a step's time includes a round trip to the device.
                queue.wait()?;
                let mut span = Span::default();
                (span.start, span.time) = (start - *began, start.elapsed());
                (span.kind, span.name) =
                    (step.node.op.label().trim_start_matches("cached_").into(), step.node.describe());
                spans.push(span);
            }
        }
        queue.begin(NO_NODE);
        for (narrowed, &output) in narrowed.iter_mut().zip(&frame.outputs) {
            narrowed.fetch(&mut frame.values, output, queue)?;
        }
        let mut whole = frame.outputs.iter().zip(narrowed).filter(|(_, narrowed)| narrowed.bytes().is_none());
        whole.try_for_each(|(&output, _)| frame.values.fetch(queue, output).map(drop))
    }
}

impl Executor for GpuExecutor {
    fn run(&mut self, inputs: &[View<'_>]) -> Result<()> {
        self.settle(|executor, queue| executor.execute(inputs, queue))
    }

    fn output(&self, index: usize) -> View<'_> {
        let whole = self.program.frame.values.view(self.program.frame.outputs[index]);
        View { bytes: self.narrowed[index].bytes().unwrap_or(whole.bytes), ..whole }
    }

    fn narrow(&mut self, output: usize, keep: Option<usize>) {
        if let Some(narrowed) = self.narrowed.get_mut(output) {
            narrowed.keep = keep;
        }
    }

    fn host_ops(&self) -> Vec<String> {
        self.program.host_ops.clone()
    }

    fn truncate(&mut self, slot: usize, len: usize) -> usize {
        self.cache.truncate(slot, len)
    }

    fn fork(&mut self, from: usize, to: usize) {
        self.cache.fork(from, to);
    }

    fn footprint(&self) -> Footprint {
        self.cache.footprint()
    }

    fn save(&mut self, state: usize, slot: usize) -> Result<Vec<u8>> {
        self.settle(|executor, queue| executor.cache.save(queue, state, slot))
    }

    fn restore(&mut self, state: usize, slot: usize, tokens: usize, saved: &[u8]) -> Result<()> {
        self.settle(|executor, queue| executor.cache.restore(queue, state, slot, tokens, saved))
    }

    fn replace(&mut self, function: &Function) -> Result<()> {
        ensure!(function.states == self.states, Graph, "the new function declares other states");
        let queue = &mut *self.gpu.queue();
        // The old program goes last, so that the weights that both have are not uploaded again.
        let outcome = Program::compile(function, queue, self.gpu.options).map(|program| {
            std::mem::replace(&mut self.program, program).frame.release(queue);
            self.narrowed.resize_with(function.outputs.len(), Narrowed::default);
            self.trace = None;
        });
        queue.sweep();
        outcome
    }

    fn trace(&mut self, on: bool) -> Vec<Span> {
        let fresh = on.then(|| (Instant::now(), Vec::new()));
        std::mem::replace(&mut self.trace, fresh).map_or_else(Vec::new, |(_, spans)| spans)
    }
}

impl Drop for GpuExecutor {
    fn drop(&mut self) {
        let queue = &mut *self.gpu.queue();
        std::mem::take(&mut self.program).frame.release(queue);
        self.cache.release(queue);
        queue.sweep();
    }
}
