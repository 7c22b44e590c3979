//! The reference interpreter: short, slow and plainly right. It judges every pass and kernel.
//!
//! Each primitive computes in `f64` or `i128` and rounds once. Everything else runs as its decomposition.

mod arithmetic;
mod movement;
mod state;

use frit_base::{Buffer, Bytes, Context, Result, bail, ensure};

use crate::checks::{check_bias, check_conforms, check_stretches};
use crate::step::check_lengths;
use crate::{Backend, Bindings, Executor, Function, Node, Op, State, Tensor, Type, View, Weight};

/// Runs functions, and keeps their state.
#[derive(Default)]
pub struct Interpreter {
    memory: state::Memory,
}

impl Interpreter {
    /// The outputs of `function`, whose params must have been bound.
    pub fn run(&mut self, function: &Function, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut bindings = Bindings::default();
        bindings.start(&function.inputs(), &inputs.iter().map(Tensor::view).collect::<Vec<_>>())?;
        let inputs: Vec<Weight> = inputs.iter().cloned().map(Weight::from).collect();
        self.call(function, &inputs, &mut bindings)?.iter().map(Weight::to_tensor).collect()
    }

    fn call(&mut self, function: &Function, arguments: &[Weight], bindings: &mut Bindings) -> Result<Vec<Weight>> {
        let mut arguments = arguments.iter().cloned();
        let mut values: Vec<Vec<Weight>> = Vec::new();
        for node in function.nodes() {
            let inputs: Vec<Weight> = node.inputs.iter().map(|id| values[id.node][id.output].clone()).collect();
            values.push(match node.op {
                Op::Input { .. } => arguments.next().into_iter().collect(),
                _ => self.node(node, &inputs, &function.states, bindings).at(|| node.describe())?,
            });
        }
        Ok(function.outputs.iter().map(|(_, id)| values[id.node][id.output].clone()).collect())
    }

    fn node(
        &mut self,
        node: &Node,
        inputs: &[Weight],
        states: &[State],
        bindings: &mut Bindings,
    ) -> Result<Vec<Weight>> {
        let outputs = match &node.op {
            Op::Param { .. } => bail!(Input, "it has no value"),
            Op::Constant { value } => vec![value.clone()],
            Op::StopGradient => inputs.to_vec(),
            Op::Measure { size } => {
                bindings.measure(size, inputs[0].to_tensor()?.values()?[0]).map(|()| inputs.to_vec())?
            }
            Op::If { then, otherwise } => {
                let mut inner = bindings.clone();
                let results = self.call(if holds(&inputs[0])? { then } else { otherwise }, &inputs[1..], &mut inner)?;
                bindings.adopt(&inner, &node.op.exports()).map(|()| results)?
            }
            Op::While { .. } => self.repeat(node, inputs, bindings)?,
            Op::Append { .. } | Op::Read { .. } | Op::Load { .. } | Op::Store { .. } => {
                self.memory.apply(&node.op, states, &dense(inputs)?)?
            }
            op => {
                if let Op::Attention { .. } = op {
                    let (queries, keys) = (inputs[3].to_tensor()?, inputs[4].to_tensor()?);
                    check_lengths(queries.values()?, inputs[0].shape()[0])?;
                    check_lengths(keys.values()?, inputs[1].shape()[0])?;
                    check_bias(inputs.get(5).map_or(&[], Weight::shape), queries.values()?, keys.values()?)?;
                }
                if let (Op::CausalConv | Op::DeltaRule { .. }, [first, .., lengths]) = (op, inputs) {
                    check_lengths(lengths.to_tensor()?.values()?, first.shape()[0])?;
                }
                let types: Vec<Type> = inputs.iter().map(Weight::ty).collect();
                match concrete(op, bindings)?.decomposition(&types.iter().collect::<Vec<_>>(), states)? {
                    Some(parts) => self.call(&parts, inputs, &mut Bindings::default())?,
                    None => whole(node, inputs, bindings)?,
                }
            }
        };
        node.types.iter().zip(&outputs).try_for_each(|(ty, value)| bindings.meet(ty, value.shape()))?;
        Ok(outputs)
    }

    fn repeat(&mut self, node: &Node, inputs: &[Weight], bindings: &mut Bindings) -> Result<Vec<Weight>> {
        let Op::While { body, trips, stacked } = &node.op else { bail!(Graph, "it is not a loop") };
        let (declared, carried) = (body.inputs(), node.types.len() - stacked);
        let (mut values, mut inner) = (inputs.to_vec(), Bindings::default());
        let (mut stacks, mut count) = (vec![Vec::new(); *stacked], 0);
        while holds(&values[0])? {
            inner.inherit(bindings);
            declared.iter().zip(&values[1..]).try_for_each(|((_, ty), value)| inner.meet(ty, value.shape()))?;
            let next = self.call(body, &values[1..], &mut inner)?;
            values[..=carried].clone_from_slice(&next[..=carried]);
            stacks.iter_mut().zip(&next[carried + 1..]).for_each(|(stack, value)| stack.push(value.clone()));
            count += 1;
        }
        let mut results = values[1..=carried].to_vec();
        node.types.iter().zip(&results).try_for_each(|(ty, value)| bindings.meet(ty, value.shape()))?;
        trips.iter().try_for_each(|trips| bindings.measure(trips, count))?;
        bindings.adopt(&inner, &node.op.exports())?;
        for (ty, stack) in node.types[carried..].iter().zip(stacks) {
            let mut shape = Vec::new();
            bindings.shape(ty, &mut shape)?;
            let even = stack.iter().all(|value| value.shape() == &shape[1..]);
            ensure!(even, Input, "a stacked result changes its shape between trips");
            results.push(movement::stack(&dense(&stack)?, ty.dtype, &shape)?.into());
        }
        Ok(results)
    }
}

fn holds(condition: &Weight) -> Result<bool> {
    Ok(condition.to_tensor()?.values()?[0])
}

/// `op` with numbers for its dims.
fn concrete(op: &Op, bindings: &Bindings) -> Result<Op> {
    let mut op = op.clone();
    for dim in op.dims_mut() {
        *dim = bindings.number(dim)?.into();
    }
    Ok(op)
}

/// The results of one node that uses no state.
pub fn evaluate(node: &Node, inputs: &[Weight], bindings: &mut Bindings) -> Result<Vec<Weight>> {
    Interpreter::default().node(node, inputs, &[], bindings)
}

fn dense(values: &[Weight]) -> Result<Vec<Tensor>> {
    values.iter().map(Weight::to_tensor).collect()
}

/// The results of an op that has no decomposition.
fn whole(node: &Node, inputs: &[Weight], bindings: &Bindings) -> Result<Vec<Weight>> {
    let Op::Custom { op, attributes } = &node.op else { return Ok(vec![primitive(node, inputs, bindings)?.into()]) };
    let (inputs, mut results) = (dense(inputs)?, Vec::new());
    for ty in &node.types {
        let mut shape = Vec::new();
        results.push((ty.dtype, Buffer::zeroed(bindings.shape(ty, &mut shape)?)?, shape));
    }
    let views = Vec::from_iter(inputs.iter().map(Tensor::view));
    op.run(&views, results.iter_mut().map(|(dtype, buffer, _)| (*dtype, &mut buffer[..])), attributes)?;
    let tensor =
        |(dtype, buffer, shape): (_, _, Vec<_>)| Ok(Tensor::from_bytes(dtype, &shape, Bytes::new(buffer))?.into());
    results.into_iter().map(tensor).collect()
}

fn primitive(node: &Node, inputs: &[Weight], bindings: &Bindings) -> Result<Tensor> {
    let (dtype, mut shape) = (node.types[0].dtype, Vec::new());
    let count = bindings.shape(&node.types[0], &mut shape)? / dtype.size();
    ensure!(
        Vec::<i128>::new().try_reserve(count).is_ok(),
        OutOfMemory,
        "out of memory for a result of the shape {shape:?}"
    );
    if let (Op::Gather { axis: 0 }, [Weight::Packed(table), indices]) = (&node.op, inputs) {
        return movement::look_up(table, &indices.to_tensor()?, &shape);
    }
    let inputs = dense(inputs)?;
    match (&node.op, inputs.as_slice()) {
        (Op::Size { dim }, _) => Ok(Tensor::scalar(bindings.number(dim)?)),
        (Op::Iota { .. }, _) => Ok(Tensor::vector((0..count as i64).collect())),
        (Op::Unary { kind }, [x]) => Ok(arithmetic::unary(*kind, x)),
        (Op::Binary { kind }, [a, b]) => {
            arithmetic::binary(*kind, &movement::broadcast(a, &shape)?, &movement::broadcast(b, &shape)?)
        }
        (Op::Cast { to }, [x]) => Ok(arithmetic::cast(x, *to)),
        (Op::Reduce { kind, axis }, [x]) => Ok(arithmetic::reduce(*kind, x, *axis, &shape)),
        (Op::CumSum { axis }, [x]) => Ok(arithmetic::cumsum(x, *axis)),
        (Op::MatMul { transposed, int8 }, [a, b]) => arithmetic::matmul(a, b, *transposed, *int8, &shape),
        (Op::ArgSort { descending }, [x]) => Ok(arithmetic::argsort(x, *descending)),
        (Op::Select, [condition, a, b]) => movement::select(condition, a, b, &shape),
        (Op::Reshape { .. } | Op::Conform { .. }, [x]) => {
            check_conforms(x.shape(), &shape).map(|()| x.clone().reshaped(&shape))
        }
        (Op::Stretch { .. }, [x]) => check_stretches(x.shape(), &shape).and_then(|()| movement::broadcast(x, &shape)),
        (Op::Transpose { axes }, [x]) => movement::transpose(x, axes, &shape),
        (Op::Broadcast { .. }, [x]) => movement::broadcast(x, &shape),
        (Op::Slice { axis, start, .. }, [x]) => movement::slice(x, *axis, bindings.size(start)?, &shape),
        (Op::Concat { axis }, parts) => movement::concat(parts, *axis, &shape),
        (Op::Gather { axis }, [x, indices]) => movement::gather(x, *axis, indices, &shape),
        (Op::Pick, [x, indices]) => movement::pick(x, indices),
        (Op::Scatter { combine: None }, [x, indices, updates]) => movement::scatter(x, indices, updates),
        (Op::Scatter { combine: Some(kind) }, [x, indices, updates]) => arithmetic::scatter(*kind, x, indices, updates),
        _ => bail!(Graph, "it is not a primitive"),
    }
}

/// The interpreter as a backend.
pub struct Reference;

struct Interpreted {
    function: Function,
    interpreter: Interpreter,
    outputs: Vec<Tensor>,
}

impl Backend for Reference {
    fn compile(&self, function: &Function) -> Result<Box<dyn Executor>> {
        Ok(Box::new(Interpreted {
            function: function.clone(),
            interpreter: Interpreter::default(),
            outputs: Vec::new(),
        }))
    }
}

impl Executor for Interpreted {
    fn run(&mut self, inputs: &[View<'_>]) -> Result<()> {
        let inputs: Vec<Tensor> = inputs.iter().map(View::to_tensor).collect::<Result<_>>()?;
        self.outputs = self.interpreter.run(&self.function, &inputs)?;
        Ok(())
    }

    fn output(&self, index: usize) -> View<'_> {
        self.outputs[index].view()
    }

    fn truncate(&mut self, slot: usize, len: usize) -> usize {
        self.interpreter.memory.truncate(&self.function.states, slot, len)
    }

    fn fork(&mut self, from: usize, to: usize) {
        self.interpreter.memory.fork(self.function.states.len(), from, to);
    }

    fn replace(&mut self, function: &Function) -> Result<()> {
        self.function = function.clone();
        Ok(())
    }
}
