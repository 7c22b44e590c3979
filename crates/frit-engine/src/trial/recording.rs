//! Every value of a function, as the reference computes it.

use std::collections::HashMap;

use frit_base::{Error, ErrorKind, Result};
use frit_ir::{Backend, Function, Id, Name, Node, Op, Tensor};

use super::Sample;

pub(super) struct Recording {
    /// The function, whose nodes may be fused.
    pub steps: Function,
    /// How many of its nodes ran, and why not all did.
    len: usize,
    pub failure: Option<Error>,
    /// The results of those that compute something, and their values in each run.
    pub watched: Vec<Id>,
    pub values: Vec<Vec<Tensor>>,
    /// The function's outputs in each run, if all ran.
    pub outputs: Vec<Vec<Tensor>>,
}

/// Where an input of a probe comes from.
enum Feed {
    Input(usize),
    Watched(usize),
}

impl Recording {
    /// If a number that is not finite stops the reference, it keeps the values before that.
    pub fn new(steps: Function, sample: &Sample, reference: &dyn Backend) -> Result<Self> {
        let len = steps.nodes().len();
        let mut recording =
            Self { steps, len, failure: None, watched: Vec::new(), values: Vec::new(), outputs: Vec::new() };
        match recording.record(len, sample, reference) {
            Err(cause) if cause.kind() == ErrorKind::Numeric => recording.failure = Some(cause),
            outcome => return outcome.map(|()| recording),
        }
        let mut runs = |len: &usize| recording.record(*len, sample, reference).is_ok();
        let longest = Vec::from_iter(1..len).partition_point(&mut runs);
        recording.record(longest, sample, reference).map(|()| recording)
    }

    fn record(&mut self, len: usize, sample: &Sample, reference: &dyn Backend) -> Result<()> {
        let computes = |&node: &usize| {
            let op = &self.steps.nodes()[node].op;
            !op.is_leaf() && !matches!(op, Op::Reshape { .. })
        };
        self.watched = (0..len).filter(computes).flat_map(|node| self.steps.results(node)).collect();
        self.len = len;
        self.values = if self.watched.is_empty() { Vec::new() } else { self.run(sample, reference, false)? };
        self.outputs = self.values.iter_mut().map(|values| values.split_off(self.watched.len())).collect();
        Ok(())
    }

    /// The watched values on `backend`, where each step reads the reference's floats, so that no error is handed on.
    pub fn replay(&self, sample: &Sample, backend: &dyn Backend) -> Result<Vec<Vec<Tensor>>> {
        if self.watched.is_empty() { Ok(Vec::new()) } else { self.run(sample, backend, true) }
    }

    fn run(&self, sample: &Sample, backend: &dyn Backend, is_fed: bool) -> Result<Vec<Vec<Tensor>>> {
        let (probe, feeds) = self.probe(is_fed)?;
        let inputs = |(run, inputs): (usize, &Vec<Tensor>)| {
            let feed = |feed: &Feed| match *feed {
                Feed::Input(index) => inputs[index].clone(),
                Feed::Watched(index) => self.values[run][index].clone(),
            };
            feeds.iter().map(feed).collect()
        };
        Sample(sample.0.iter().enumerate().map(inputs).collect()).outputs(&mut *backend.compile(&probe)?, &probe)
    }

    /// A function whose outputs are the watched values, and then the function's own. A fused step is given as its
    /// parts, which the backend fuses again.
    fn probe(&self, is_fed: bool) -> Result<(Function, Vec<Feed>)> {
        let (steps, mut probe, mut feeds) = (&self.steps, Function::with_states(&self.steps.states), Vec::new());
        // What each value is computed as, and what its readers get.
        let (mut computed, mut read) = (HashMap::new(), HashMap::new());
        let (measured, mut inputs) = (steps.given_symbols(), 0..);
        for (index, node) in steps.nodes().iter().enumerate() {
            let is_input = matches!(node.op, Op::Input { .. });
            if index >= self.len && !is_input {
                continue;
            }
            let copy = probe.push(node.like(node.op.clone(), node.inputs.iter().map(|id| read[id]).collect()))?;
            feeds.extend(inputs.by_ref().take(is_input.into()).map(Feed::Input));
            for (id, mut copy) in steps.results(index).into_iter().zip(probe.results(copy.node)) {
                computed.insert(id, copy);
                // An input cannot have a size that only the run finds out.
                let (ty, mut is_known) = (steps.ty(id).clone(), true);
                ty.shape.iter().for_each(|dim| dim.for_each_symbol(&mut |name| is_known &= !measured.contains(name)));
                if let (Ok(place), true) = (self.watched.binary_search(&id), is_fed && is_known && ty.dtype.is_float())
                {
                    let name = format!("the reference's value {place}").into();
                    copy = probe.push(Node::new(Op::Input { name, ty }, Vec::new()))?;
                    feeds.push(Feed::Watched(place));
                }
                read.insert(id, copy);
            }
        }
        let own = steps.outputs.iter().map(|(_, id)| id).filter(|_| !is_fed && self.len == steps.nodes().len());
        let outputs = self.watched.iter().chain(own).enumerate();
        probe.outputs = outputs.map(|(place, id)| (Name::from(place.to_string()), computed[id])).collect();
        Ok((frit_opt::lower(&probe, &|node| !node.op.is_fused())?, feeds))
    }
}
