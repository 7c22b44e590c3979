//! One part of the model, compiled.

use std::collections::HashSet;

use frit_base::{Result, error};
use frit_ir::{Backend, Executor, Footprint, Function, Name, Tensor};

use super::post::{Change, Message, Task};
use crate::wire::{Cargo, Failure};

pub(super) struct Stage {
    pub executor: Box<dyn Executor>,
    place: usize,
    inputs: Vec<Name>,
    pub outputs: Vec<Name>,
    states: Vec<String>,
    /// The values that a later stage reads, or that are outputs of the whole.
    onward: HashSet<Name>,
}

impl Stage {
    /// The part at this `place` among the `parts` of a `whole`. The weights of the others are never read.
    pub fn compile(backend: &dyn Backend, parts: &[Function], place: usize, whole: &Function) -> Result<Self> {
        let inputs = |part: &Function| part.inputs().into_iter().map(|(name, _)| name);
        let outputs = |part: &Function| Vec::from_iter(part.outputs.iter().map(|(name, _)| name.clone()));
        let part = &parts[place];
        Ok(Self {
            executor: backend.compile(part)?,
            place,
            inputs: inputs(part).collect(),
            outputs: outputs(part),
            states: part.states.iter().map(|state| state.name.clone()).collect(),
            onward: parts[place + 1..].iter().flat_map(inputs).chain(outputs(whole)).collect(),
        })
    }

    /// The tokens in a page, the bytes of one, and those of a slot's recurrent states.
    pub fn sizes(&self) -> [usize; 3] {
        let Footprint { page_tokens, page, recurrent, .. } = self.executor.footprint();
        [page_tokens, page, recurrent]
    }

    /// Does its part of what a message asks, and leaves the message as the next stage needs it.
    pub fn handle(&mut self, Message { header, cargo }: &mut Message) {
        for &change in &header.changes {
            match change {
                Change::Truncate { slot, len } => _ = self.executor.truncate(slot, len),
                Change::Fork { from, to } => self.executor.fork(from, to),
            }
        }
        if header.failure.is_none()
            && let Err(cause) = self.perform(&header.task, cargo)
        {
            header.failure = Some(Failure::of(self.place, &cause));
            cargo.clear();
        }
    }

    fn perform(&mut self, task: &Task, cargo: &mut Cargo) -> Result<()> {
        let own = |state: &String| self.states.iter().position(|name| name == state);
        match task {
            Task::Run => {
                self.run(cargo)?;
                cargo.retain(|name, _| self.onward.contains(&**name));
                for (index, name) in self.outputs.iter().enumerate() {
                    cargo.insert(name.to_string(), self.executor.output(index).to_tensor()?);
                }
            }
            Task::Save { state, slot } => {
                if let Some(index) = own(state) {
                    cargo.insert(state.clone(), Tensor::vector(self.executor.save(index, *slot)?));
                }
            }
            Task::Restore { state, slot, tokens } => {
                if let Some((index, saved)) = own(state).and_then(|index| Some((index, cargo.remove(state)?))) {
                    self.executor.restore(index, *slot, *tokens, saved.bytes())?;
                }
            }
            Task::Stop => {}
        }
        Ok(())
    }

    /// Runs on the values that it needs, and keeps its outputs.
    pub fn run(&mut self, cargo: &Cargo) -> Result<()> {
        let view =
            |name: &Name| cargo.get(&**name).map(Tensor::view).ok_or_else(|| error!(Graph, "'{name}' was not sent"));
        self.executor.run(&self.inputs.iter().map(view).collect::<Result<Vec<_>>>()?)
    }
}
