//! The backward sweep: from the last node to the first, each hands its results' gradients to its inputs.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use frit_base::{Context, Result, ensure};

use super::{control, rules};
use crate::{GradientCall, Graph, Id, Node, Op, Type, Value};

/// The gradient by each of `inputs` of the sum of the seeds' values times their cotangents, if it has one.
pub(crate) fn pull<'g>(
    graph: &'g Graph,
    seeds: &[(Value<'g>, Value<'g>)],
    inputs: &[Value<'g>],
    recompute: bool,
) -> Vec<Option<Value<'g>>> {
    let sources: HashSet<Id> = inputs.iter().filter_map(|input| input.id()).collect();
    let first = sources.iter().map(|id| id.node + 1).min().unwrap_or(0);
    let end = seeds.iter().filter_map(|(value, _)| value.id()).map(|id| id.node + 1).max().unwrap_or(0);
    let mut sweep = Sweep {
        graph,
        active: sources,
        sums: HashMap::default(),
        copies: HashMap::default(),
        originals: HashMap::default(),
    };
    if let Err(error) = sweep.run(first..end.max(first), seeds, recompute) {
        graph.fail(error);
    }
    inputs.iter().map(|input| sweep.sums.get(&input.id()?).copied()).collect()
}

struct Sweep<'g> {
    graph: &'g Graph,
    /// The floats that depend on the inputs.
    active: HashSet<Id>,
    /// Each value's gradient, from the users that have been passed.
    sums: HashMap<Id, Value<'g>>,
    /// What the rules read in the place of a value, so that it need not be kept.
    copies: HashMap<Id, Value<'g>>,
    /// The value that each such copy stands for.
    originals: HashMap<Id, Id>,
}

impl<'g> Sweep<'g> {
    fn run(&mut self, range: Range<usize>, seeds: &[(Value<'g>, Value<'g>)], recompute: bool) -> Result<()> {
        let nodes: Vec<(usize, Node)> = range.clone().zip(self.graph.draft()?.nodes()[range].to_vec()).collect();
        for (index, node) in &nodes {
            self.mark(*index, node)?;
        }
        seeds.iter().for_each(|&(value, cotangent)| self.add(value, cotangent));

        let ops: Vec<_> = nodes.iter().filter(|(_, node)| !node.op.is_leaf()).collect();
        // Without scopes, stretches of the square root's length keep the least.
        let stretch = |(index, node): &(usize, Node)| match &node.scope {
            Some(scope) => Ok(scope.split('/').next().map(str::to_owned)),
            None => Err(index / nodes.len().isqrt()),
        };
        for ops in ops.chunk_by(|a, b| !recompute || stretch(a) == stretch(b)).rev() {
            if recompute {
                self.repeat(ops);
            }
            for (index, node) in ops.iter().rev() {
                let graph = self.graph;
                // After a mistake values have no shapes, which the rules rely on.
                graph.draft().map(drop)?;
                graph.within(node.scope.as_deref(), || self.pass(*index, node)).at(|| node.describe())?;
            }
        }
        Ok(())
    }

    fn original(&self, id: Id) -> Id {
        self.originals.get(&id).copied().unwrap_or(id)
    }

    fn is_active(&self, id: Id) -> bool {
        self.active.contains(&self.original(id))
    }

    fn mark(&mut self, index: usize, node: &Node) -> Result<()> {
        if node.op == Op::StopGradient || !node.inputs.iter().any(|&id| self.is_active(id)) {
            return Ok(());
        }
        ensure!(!node.op.writes_state(), Graph, "{}: no gradient passes through a cache or a state", node.describe());
        let floats = node.types.iter().enumerate().filter(|(_, ty)| ty.dtype.is_float());
        self.active.extend(floats.map(|(output, _)| Id { node: index, output }));
        Ok(())
    }

    fn add(&mut self, value: Value<'g>, part: Value<'g>) {
        if let Some(id) = value.id().filter(|&id| self.is_active(id)) {
            self.sums.entry(self.original(id)).and_modify(|sum| *sum = *sum + part).or_insert(part);
        }
    }

    fn read(&self, id: Id) -> Value<'g> {
        self.copies.get(&id).copied().unwrap_or(self.graph.value(id))
    }

    /// Computes a stretch of ops again. The compiler drops those that no rule reads.
    fn repeat(&mut self, ops: &[&(usize, Node)]) {
        self.copies.clear();
        // A symbol gets its value only once.
        for (index, node) in ops.iter().filter(|(_, node)| node.op.bodies().is_empty() && node.op.declares().is_empty())
        {
            if node.op.uses_state() {
                continue;
            }
            for &id in &node.inputs {
                let is_leaf = self.graph.draft().is_ok_and(|function| function.node(id).op.is_leaf());
                if !is_leaf && !self.copies.contains_key(&id) {
                    // Or else the compiler would see that the stretch is there twice, and keep the first.
                    self.substitute(id, self.graph.value(id).stop_gradient());
                }
            }
            let inputs: Vec<_> = node.inputs.iter().map(|&id| self.read(id)).collect();
            let again = || self.graph.apply_many(node.op.clone(), &inputs, node.types.len());
            for (output, copy) in self.graph.within(node.scope.as_deref(), again).into_iter().enumerate() {
                self.substitute(Id { node: *index, output }, copy);
            }
        }
    }

    fn substitute(&mut self, id: Id, copy: Value<'g>) {
        self.originals.extend(copy.id().map(|copy| (copy, id)));
        self.copies.insert(id, copy);
    }

    /// Hands the gradients of one node's results to its inputs.
    fn pass(&mut self, index: usize, node: &Node) -> Result<()> {
        let results = (0..node.types.len()).map(|output| Id { node: index, output });
        let seeds: Vec<_> = results.clone().map(|id| self.sums.get(&id).copied()).collect();
        let wanted: Vec<usize> = (0..node.inputs.len()).filter(|&input| self.is_active(node.inputs[input])).collect();
        if wanted.is_empty() || seeds.iter().all(Option::is_none) {
            return Ok(());
        }
        let x: Vec<_> = node.inputs.iter().map(|&id| self.read(id)).collect();
        let y: Vec<_> = results.map(|id| self.read(id)).collect();
        let parts = match &node.op {
            Op::If { then, otherwise } => control::branch(&node.op, [then, otherwise], &x, &seeds, &wanted),
            Op::While { body, stacked, .. } => control::repeat(&node.op, body, *stacked, &x, &seeds, &wanted)?,
            Op::Gradient { .. } => return self.pass_through_parts(&node.op, &x, &seeds),
            Op::Custom { op, .. } if op.is_transparent() => return self.pass_through_parts(&node.op, &x, &seeds),
            Op::Custom { op, attributes } => {
                let cotangents = &super::or_zeros(seeds, &y);
                let parts = op.pull(&GradientCall { inputs: &x, outputs: &y, cotangents, attributes })?;
                wanted.iter().map(|&input| parts[input]).collect()
            }
            op if op.is_composite() && !matches!(op, Op::FakeQuantize { .. }) => {
                let gradient = Op::Gradient { of: op.clone().into(), by: wanted.clone() };
                let inputs = [x.clone(), super::or_zeros(seeds, &y)].concat();
                self.graph.apply_many(gradient, &inputs, wanted.len()).into_iter().map(Some).collect()
            }
            op => {
                let g = super::or_zeros(seeds, &y)[0];
                let part = |&input| self.graph.draft().map(drop).and_then(|()| rules::gradient(op, &x, y[0], g, input));
                wanted.iter().map(part).collect::<Result<_>>()?
            }
        };
        for (input, part) in wanted.into_iter().zip(parts) {
            part.into_iter().for_each(|part| self.add(x[input], part));
        }
        Ok(())
    }

    fn pass_through_parts(&mut self, op: &Op, x: &[Value<'g>], seeds: &[Option<Value<'g>>]) -> Result<()> {
        let types: Vec<Type> = x.iter().map(|value| value.ty()).collect();
        let parts = op.decomposition(&types.iter().collect::<Vec<_>>(), &[])?.unwrap_or_default();
        let first = self.graph.draft()?.nodes().len();
        let results = self.graph.replay(&parts, x, seeds.len(), &[]);
        let seeds: Vec<_> = results.into_iter().zip(seeds).filter_map(|(value, &seed)| Some((value, seed?))).collect();
        let end = self.graph.draft()?.nodes().len();
        self.run(first..end, &seeds, false)
    }
}
