//! The whole ring, as the one executor that rank 0's scheduler sees.

use std::collections::VecDeque;

use frit_base::{Result, bail, ensure, error};
use frit_ir::step::{self, INPUTS};
use frit_ir::{Executor, Footprint, Function, Name, Span, Tensor, View};

use super::ledger::Ledger;
use super::post::{Change, Header, Message, Post, Task};
use super::stage::Stage;
use crate::Cluster;
use crate::wire::Cargo;

pub(super) struct Leader {
    cluster: Cluster,
    post: Post,
    first: Stage,
    head: Stage,
    inputs: Vec<Name>,
    outputs: Vec<Name>,
    states: Vec<String>,
    ledger: Ledger,
    /// Those that go out with the next message.
    changes: Vec<Change>,
    /// How the next run's output may be narrowed, and that of each run under way.
    hint: Hint,
    under_way: VecDeque<Hint>,
    /// What came back with the last run.
    arrived: Cargo,
}

type Hint = Option<(usize, Option<usize>)>;

impl Leader {
    pub fn new(cluster: Cluster, whole: &Function, first: Stage, head: Stage, sizes: &[[usize; 3]]) -> Result<Self> {
        let post = Post::open(&cluster)?;
        cluster.set_leading(true);
        Ok(Self {
            cluster,
            post,
            first,
            head,
            inputs: whole.inputs().into_iter().map(|(name, _)| name).collect(),
            outputs: whole.outputs.iter().map(|(name, _)| name.clone()).collect(),
            states: whole.states.iter().map(|state| state.name.clone()).collect(),
            ledger: Ledger::new(sizes),
            changes: Vec::new(),
            hint: None,
            under_way: VecDeque::new(),
            arrived: Cargo::new(),
        })
    }

    fn launch(&mut self, task: Task, cargo: Cargo) -> Result<()> {
        let header = Header { changes: std::mem::take(&mut self.changes), task, failure: None };
        let mut message = Message { header, cargo };
        self.first.handle(&mut message);
        self.post.send(&message)
    }

    fn land(&self) -> Result<Cargo> {
        let Message { header, cargo } = self.post.receive()?;
        header.failure.map_or(Ok(cargo), |failure| Err(failure.into()))
    }

    fn round_trip(&mut self, task: Task, cargo: Cargo) -> Result<Cargo> {
        ensure!(self.under_way.is_empty(), Internal, "steps are still under way");
        self.launch(task, cargo).and_then(|()| self.land())
    }

    /// The place of an output of the whole among the head's.
    fn in_head(&self, output: usize) -> Option<usize> {
        self.head.outputs.iter().position(|name| *name == self.outputs[output])
    }
}

impl Executor for Leader {
    fn run(&mut self, inputs: &[View<'_>]) -> Result<()> {
        ensure!(self.under_way.is_empty(), Internal, "steps are still under way");
        self.start(inputs).and_then(|()| self.finish())
    }

    fn depth(&self) -> usize {
        self.cluster.size()
    }

    fn start(&mut self, inputs: &[View<'_>]) -> Result<()> {
        let Some([_, _, slots, past, lengths, _]) = inputs.first_chunk::<{ INPUTS.len() }>() else {
            bail!(Input, "a step's inputs are {}", INPUTS.join(", "));
        };
        step::check_slots(slots.values()?)?;
        for ((&slot, &past), &length) in slots.values::<i64>()?.iter().zip(past.values()?).zip(lengths.values()?) {
            let total = step::total(past, length)?;
            self.ledger.write(slot as usize, past as usize, total);
        }
        let cargo = self.inputs.iter().zip(inputs).map(|(name, view)| Ok((name.to_string(), view.to_tensor()?)));
        self.launch(Task::Run, cargo.collect::<Result<_>>()?)?;
        self.under_way.push_back(self.hint);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let hint = self.under_way.pop_front().ok_or_else(|| error!(Internal, "no step is under way"))?;
        self.arrived = self.land()?;
        if let Some((output, keep)) = hint {
            self.head.executor.narrow(output, keep);
        }
        self.head.run(&self.arrived)
    }

    fn output(&self, index: usize) -> View<'_> {
        let arrived = || self.arrived[&*self.outputs[index]].view();
        self.in_head(index).map_or_else(arrived, |own| self.head.executor.output(own))
    }

    fn narrow(&mut self, output: usize, keep: Option<usize>) {
        self.hint = self.in_head(output).map(|own| (own, keep));
    }

    fn truncate(&mut self, slot: usize, len: usize) -> usize {
        let len = self.ledger.truncate(slot, len);
        self.changes.push(Change::Truncate { slot, len });
        len
    }

    fn fork(&mut self, from: usize, to: usize) {
        self.ledger.fork(from, to);
        self.changes.push(Change::Fork { from, to });
    }

    fn footprint(&self) -> Footprint {
        self.ledger.footprint()
    }

    fn save(&mut self, state: usize, slot: usize) -> Result<Vec<u8>> {
        let saved = self.round_trip(Task::Save { state: self.states[state].clone(), slot }, Cargo::new())?;
        Ok(saved.values().flat_map(Tensor::bytes).copied().collect())
    }

    fn restore(&mut self, state: usize, slot: usize, tokens: usize, saved: &[u8]) -> Result<()> {
        let state = self.states[state].clone();
        let cargo = [(state.clone(), Tensor::vector(saved.to_vec()))].into();
        self.ledger.write(slot, 0, tokens);
        self.round_trip(Task::Restore { state, slot, tokens }, cargo).map(drop)
    }

    fn replace(&mut self, _: &Function) -> Result<()> {
        bail!(Unsupported, "a split model cannot be compiled again")
    }

    /// Only the layers of rank 0 are timed.
    fn trace(&mut self, on: bool) -> Vec<Span> {
        self.first.executor.trace(on)
    }
}

impl Drop for Leader {
    /// Releases the other ranks.
    fn drop(&mut self) {
        while self.under_way.pop_front().is_some() {
            _ = self.land();
        }
        _ = self.round_trip(Task::Stop, Cargo::new());
        self.cluster.set_leading(false);
    }
}
