//! Running a function a part at a time, so that only that part's weights are in memory.

use std::collections::HashSet;

use frit_base::{Result, error};
use frit_engine::Tensors;
use frit_ir::{Backend, Executor, Function, Name};
use frit_opt::Substitute;

/// A part of a function. It takes values by name from those that a run has so far, and adds its own.
pub(crate) struct Stage {
    pub function: Function,
    /// The values that are of use after it.
    needed: HashSet<Name>,
}

/// A compiled stage.
pub(crate) struct Runner {
    executor: Box<dyn Executor>,
    inputs: Vec<Name>,
    outputs: Vec<Name>,
    needed: HashSet<Name>,
}

impl Stage {
    /// Cuts a function where the fewest values pass between its matmuls: in a transformer, at each residual sum.
    pub fn all(function: &Function) -> Result<Vec<Self>> {
        let cuts = cuts(function);
        let parts = frit_ir::partition(function, |node, _| cuts.partition_point(|&cut| cut <= node))?;
        let mut needed: HashSet<Name> = function.outputs.iter().map(|(name, _)| name.clone()).collect();
        let mut stages = Vec::new();
        for (_, function) in parts.into_iter().rev() {
            let inputs = function.inputs();
            stages.push(Self { function, needed: needed.clone() });
            needed.extend(inputs.into_iter().map(|(name, _)| name));
        }
        stages.reverse();
        Ok(stages)
    }

    /// A whole function.
    pub fn whole(function: &Function) -> Self {
        Self { function: function.clone(), needed: function.outputs.iter().map(|(name, _)| name.clone()).collect() }
    }

    /// This stage with weights whose panels go when it does.
    pub fn detached(&self) -> Result<Self> {
        let mut copies = std::collections::HashMap::new();
        self.with(&mut |source| {
            let (_, weight) = copies.entry(source.identity()).or_insert_with(|| (source.clone(), source.detached()));
            Ok(Some(Substitute { weight: weight.clone(), rotation: None, int8: None }))
        })
    }

    /// This stage with some weights [substituted](frit_opt::substitute).
    pub fn with(&self, choose: &mut frit_opt::Choice<'_>) -> Result<Self> {
        Ok(Self { function: frit_opt::substitute(&self.function, choose)?, needed: self.needed.clone() })
    }

    pub fn takes(&self, name: &str) -> bool {
        self.function.inputs().iter().any(|(input, _)| **input == *name)
    }

    pub fn compile(&self, backend: &dyn Backend) -> Result<Runner> {
        Ok(Runner {
            executor: backend.compile(&self.function)?,
            inputs: self.function.inputs().into_iter().map(|(name, _)| name).collect(),
            outputs: self.function.outputs.iter().map(|(name, _)| name.clone()).collect(),
            needed: self.needed.clone(),
        })
    }
}

impl Runner {
    /// The values of a run after this stage, from those before it.
    pub fn run(&mut self, values: &Tensors) -> Result<Tensors> {
        let find = |name: &Name| {
            values.get(&**name).map(|it| it.view()).ok_or_else(|| error!(Input, "input '{name}' is missing"))
        };
        self.executor.run(&self.inputs.iter().map(find).collect::<Result<Vec<_>>>()?)?;
        let mut after = values.clone();
        after.retain(|name, _| self.needed.contains(name.as_str()));
        for (index, name) in self.outputs.iter().enumerate() {
            after.insert(name.to_string(), self.executor.output(index).to_tensor()?);
        }
        Ok(after)
    }

    /// Takes several runs through this stage.
    pub fn advance(&mut self, runs: &mut [Tensors]) -> Result<()> {
        runs.iter_mut().try_for_each(|values| self.run(values).map(|after| *values = after))
    }
}

/// The nodes that start a stage.
fn cuts(function: &Function) -> Vec<usize> {
    /// What a state counts as, since it cannot pass at all.
    const STATE: i64 = 1 << 32;
    let nodes = function.nodes();
    let readers: Vec<usize> = frit_opt::readers(function).iter().map(|reader| reader.node).collect();
    // For each node that depends on a weight, the last that reads it; for each state, its first and last user.
    let (mut ends, mut states) = (vec![None; nodes.len()], vec![None; function.states.len()]);
    for (index, node) in nodes.iter().enumerate() {
        let reached = node.inputs.iter().filter_map(|id| ends[id.node].as_mut().map(|end| *end = index)).count();
        ends[index] = (reached > 0 || readers.binary_search(&index).is_ok()).then_some(index);
        node.op.states().into_iter().for_each(|&state| states[state].get_or_insert((index, index)).1 = index);
    }
    let values = ends.iter().enumerate().filter_map(|(start, end)| Some((start, (*end)?, 1)));
    let mut passing = vec![0; nodes.len() + 1];
    for (start, end, weight) in values.chain(states.into_iter().flatten().map(|(start, end)| (start, end, STATE))) {
        passing[start + 1] += weight;
        passing[end + 1] -= weight;
    }
    (1..passing.len()).for_each(|node| passing[node] += passing[node - 1]);

    let narrowest = |pair: &[usize]| (pair[0] + 1..=pair[1]).map(|node| (passing[node], node)).min();
    let gaps: Vec<(i64, usize)> = readers.windows(2).filter_map(narrowest).collect();
    let is_dip =
        |&gap: &usize| gaps[gap.saturating_sub(1)..gaps.len().min(gap + 2)].iter().all(|other| gaps[gap].0 <= other.0);
    (0..gaps.len()).filter(is_dip).map(|gap| gaps[gap]).filter(|gap| gap.0 < STATE).map(|gap| gap.1).collect()
}
