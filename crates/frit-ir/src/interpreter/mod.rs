//! The reference interpreter: short, slow and plainly right. It judges every pass and kernel.
//!
//! Each primitive computes in `f64` or `i128` and rounds once. Everything else runs as its decomposition.

mod arithmetic;
mod movement;
mod state;

use frit_base::{Context, Result, bail, ensure};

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
        self.call(function, &inputs, bindings)?.iter().map(Weight::to_tensor).collect()
    }

    fn call(&mut self, function: &Function, arguments: &[Weight], mut bindings: Bindings) -> Result<Vec<Weight>> {
        let mut arguments = arguments.iter().cloned();
        let mut values: Vec<Vec<Weight>> = Vec::new();
        for node in function.nodes() {
            let inputs: Vec<Weight> = node.inputs.iter().map(|id| values[id.node][id.output].clone()).collect();
            values.push(match node.op {
                Op::Input { .. } => arguments.next().into_iter().collect(),
                _ => self.node(node, &inputs, &function.states, &mut bindings).at(|| node.describe())?,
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
        let holds = |condition: &Weight| Result::<bool>::Ok(condition.to_tensor()?.values()?[0]);
        let outputs = match &node.op {
            Op::Param { .. } => bail!(Input, "it has no value"),
            Op::Constant { value } => vec![value.clone()],
            Op::If { then, otherwise } => {
                self.call(if holds(&inputs[0])? { then } else { otherwise }, &inputs[1..], bindings.clone())?
            }
            Op::While { body } => {
                let mut values = inputs.to_vec();
                while holds(&values[0])? {
                    let next = self.call(body, &values[1..], bindings.clone())?;
                    values[..next.len()].clone_from_slice(&next);
                }
                values[1..=node.types.len()].to_vec()
            }
            Op::Append { .. } | Op::Read { .. } | Op::Load { .. } | Op::Store { .. } => {
                self.memory.apply(&node.op, states, &dense(inputs)?)?
            }
            op => {
                if let Op::Attention { .. } = op {
                    check_lengths(inputs[3].to_tensor()?.values()?, inputs[0].shape()[0])?;
                    check_lengths(inputs[4].to_tensor()?.values()?, inputs[1].shape()[0])?;
                }
                if let (Op::CausalConv | Op::DeltaRule { .. }, [first, .., lengths]) = (op, inputs) {
                    check_lengths(lengths.to_tensor()?.values()?, first.shape()[0])?;
                }
                let types: Vec<Type> = inputs.iter().map(Weight::ty).collect();
                match op.decomposition(&types.iter().collect::<Vec<_>>(), states)? {
                    Some(parts) => self.call(&parts, inputs, Bindings::default())?,
                    None => vec![primitive(node, inputs, bindings)?.into()],
                }
            }
        };
        node.types.iter().zip(&outputs).try_for_each(|(ty, value)| bindings.meet(ty, value.shape()))?;
        Ok(outputs)
    }
}

/// The results of one node that uses no state.
pub fn evaluate(node: &Node, inputs: &[Weight], bindings: &mut Bindings) -> Result<Vec<Weight>> {
    Interpreter::default().node(node, inputs, &[], bindings)
}

fn dense(values: &[Weight]) -> Result<Vec<Tensor>> {
    values.iter().map(Weight::to_tensor).collect()
}

fn primitive(node: &Node, inputs: &[Weight], bindings: &Bindings) -> Result<Tensor> {
    let (dtype, mut shape) = (node.types[0].dtype, Vec::new());
    let count = bindings.shape(&node.types[0], &mut shape)? / dtype.size();
    ensure!(Vec::<i128>::new().try_reserve(count).is_ok(), Limit, "out of memory for a result of the shape {shape:?}");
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
        (Op::Reshape { .. }, [x]) => Tensor::from_bytes(dtype, &shape, x.shared_bytes().clone()),
        (Op::Transpose { axes }, [x]) => movement::transpose(x, axes, &shape),
        (Op::Broadcast { .. }, [x]) => movement::broadcast(x, &shape),
        (Op::Slice { axis, start, .. }, [x]) => movement::slice(x, *axis, bindings.size(start)?, &shape),
        (Op::Concat { axis }, parts) => movement::concat(parts, *axis, &shape),
        (Op::Gather { axis }, [x, indices]) => movement::gather(x, *axis, indices, &shape),
        (Op::Pick, [x, indices]) => movement::pick(x, indices),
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

    fn replace(&mut self, function: &Function) -> Result<()> {
        self.function = function.clone();
        Ok(())
    }
}
