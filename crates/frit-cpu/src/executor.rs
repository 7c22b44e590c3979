//! A compiled function, and its state.

use std::sync::PoisonError;
use std::time::Instant;

use frit_base::{Buffer, Result, bail, ensure, error};
use frit_ir::{Executor, Footprint, Function, Span, View};

use crate::Cpu;
use crate::cache::Cache;
use crate::frame::{Frame, Machine};
use crate::kernels::Workspace;
use crate::program::{Operand, Place};
use crate::trace::Trace;

pub struct CpuExecutor {
    cpu: Cpu,
    frame: Frame,
    workspace: Workspace,
    cache: Cache,
    trace: Option<Trace>,
}

impl CpuExecutor {
    pub fn new(cpu: Cpu, function: &Function) -> Result<Self> {
        function.verify()?;
        let (frame, cache) = (Frame::compile(function, &cpu)?, Cache::new(&function.states, cpu.poison));
        Ok(Self { cpu, frame, workspace: Workspace::default(), cache, trace: None })
    }

    /// Runs with the first `carried` inputs in their slots already.
    fn run_from(&mut self, carried: usize, inputs: &[View<'_>]) -> Result<()> {
        let Self { cpu, frame, workspace, cache, trace } = self;
        frame.values.bindings.start(&frame.program.declared[carried..], inputs)?;
        frame.values.forget_shapes();
        frame.program.steps[..carried].iter().try_for_each(|step| frame.values.measure(step.outputs[0].1).map(drop))?;
        let pool = &mut cpu.pool.lock().unwrap_or_else(PoisonError::into_inner);
        let mut machine = Machine { cpu, pool, workspace, cache };
        for index in carried..frame.program.steps.len() {
            let start = trace.is_some().then(Instant::now);
            frame.step(index, inputs, &mut machine)?;
            if let Some((trace, start)) = trace.as_mut().zip(start) {
                trace.add(index, start, &frame.program, &frame.values, machine.cache);
            }
        }
        Ok(())
    }
}

impl Executor for CpuExecutor {
    fn run(&mut self, inputs: &[View<'_>]) -> Result<()> {
        self.run_from(0, inputs)
    }

    fn advance(&mut self, carried: usize, inputs: &[View<'_>]) -> Result<()> {
        let swaps =
            self.frame.program.carrying(carried).ok_or_else(|| error!(Graph, "its outputs cannot be carried over"))?;
        swaps.iter().for_each(|&(a, b)| self.frame.values.slots.swap(a, b));
        self.run_from(carried, inputs)
            .inspect_err(|_| swaps.iter().rev().for_each(|&(a, b)| self.frame.values.slots.swap(a, b)))
    }

    fn output(&self, index: usize) -> View<'_> {
        self.frame.output(index)
    }

    fn exchange(&mut self, output: usize, buffer: &mut Buffer) -> Result<()> {
        let (Operand { place, ty }, values) = (&self.frame.program.outputs[output], &mut self.frame.values);
        let (&Place::Slot(slot), size) = (place, values.measure(*ty)?) else {
            bail!(Graph, "the output is a constant")
        };
        ensure!([0, size].contains(&buffer.len()), Input, "the output has {size} bytes, not {}", buffer.len());
        values.slots[slot].exchange(buffer);
        Ok(())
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
        Ok(self.cache.save(state, slot))
    }

    fn restore(&mut self, state: usize, slot: usize, tokens: usize, saved: &[u8]) -> Result<()> {
        self.cache.restore(state, slot, tokens, saved)
    }

    fn replace(&mut self, function: &Function) -> Result<()> {
        ensure!(function.states == self.frame.program.function.states, Graph, "the new function declares other states");
        function.verify()?;
        (self.frame, self.trace) = (Frame::compile(function, &self.cpu)?, None);
        Ok(())
    }

    fn trace(&mut self, on: bool) -> Vec<Span> {
        std::mem::replace(&mut self.trace, on.then(Trace::new))
            .map_or_else(Vec::new, |trace| trace.finish(&self.frame.program))
    }
}
