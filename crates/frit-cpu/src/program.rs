//! Compiling: from a function to a flat list of steps.

use std::collections::HashMap;

use frit_base::{Context, Result, bail};
use frit_ir::{Function, Id, Name, Op, Tensor, Type, Weight};
use frit_opt::{Passes, Plan};

use crate::Cpu;
use crate::kernels::{self, Kernel};

/// Where a value is during a run.
#[derive(Clone)]
pub enum Place {
    Slot(usize),
    Constant(Tensor),
    /// A packed weight, which its kernel holds.
    Packed,
}

#[derive(Clone)]
pub struct Operand {
    pub place: Place,
    /// An index into [`Program::types`].
    pub ty: usize,
}

pub struct Step {
    pub node: usize,
    pub kernel: Kernel,
    pub inputs: Vec<Operand>,
    /// The slot and type of each result.
    pub outputs: Vec<(usize, usize)>,
}

pub struct Program {
    pub function: Function,
    pub steps: Vec<Step>,
    /// Each distinct type, so that a run works its shape out once.
    pub types: Vec<Type>,
    pub slots: usize,
    pub declared: Vec<(Name, Type)>,
    pub outputs: Vec<Operand>,
}

impl Program {
    /// Compiles a verified function, or a body within one.
    pub fn compile(source: &Function, cpu: &Cpu) -> Result<Self> {
        let function = frit_opt::prepare(source, &kernels::covers, Passes::ALL)?;
        let plan = Plan::new(&function);
        let mut operands =
            Operands { function: &function, plan: &plan, types: HashMap::new(), decoded: HashMap::new() };
        let (mut steps, mut inputs) = (Vec::new(), 0..);
        for (index, node) in function.nodes().iter().enumerate() {
            let kernel = match &node.op {
                Op::Param { name, .. } => bail!(Input, "param '{name}' has no value"),
                Op::Constant { .. } => continue,
                Op::Input { .. } => Kernel::Input(inputs.next().unwrap_or_default()),
                _ if Plan::is_alias(&function, index) => Kernel::Alias,
                _ => kernels::choose(&function, node, cpu).at(|| node.describe())?,
            };
            let inputs = node
                .inputs
                .iter()
                .enumerate()
                .map(|(input, &id)| operands.get(id, kernel.holds(&function, node, input)));
            let inputs = inputs.collect::<Result<_>>()?;
            let outputs =
                function.results(index).into_iter().filter_map(|id| Some((plan.slot(id)?, operands.ty(id)))).collect();
            steps.push(Step { node: index, kernel, inputs, outputs });
        }
        let outputs = function.outputs.iter().map(|&(_, id)| operands.get(id, false)).collect::<Result<_>>()?;
        let mut types: Vec<(&Type, usize)> = operands.types.into_iter().collect();
        types.sort_by_key(|&(_, index)| index);
        let types = types.into_iter().map(|(ty, _)| ty.clone()).collect();
        Ok(Self { steps, types, slots: plan.slots(), declared: function.inputs(), outputs, function })
    }

    /// The swaps of slots that make the first outputs the first inputs, if each of both has a slot to itself.
    pub fn carrying(&self, count: usize) -> Option<Vec<(usize, usize)>> {
        let (mut holders, mut places, mut swaps) = (vec![None; self.slots], Vec::new(), Vec::new());
        for (index, output) in self.outputs.get(..count)?.iter().enumerate() {
            let Place::Slot(slot) = output.place else { return None };
            holders[slot].replace(index).is_none().then(|| places.push(slot))?;
        }
        for (index, step) in self.steps.get(..count)?.iter().enumerate() {
            let (Kernel::Input(_), &[(to, ty)]) = (&step.kernel, &step.outputs[..]) else { return None };
            let is_fixed = self.types[ty].shape.iter().all(|dim| dim.as_size().is_some());
            (is_fixed && ty == self.outputs[index].ty && holders[to].is_none_or(|holder| holder >= index))
                .then_some(())?;
            swaps.push((places[index], to));
            holders.swap(places[index], to);
            holders[places[index]].into_iter().for_each(|displaced| places[displaced] = places[index]);
        }
        Some(swaps)
    }
}

struct Operands<'a> {
    function: &'a Function,
    plan: &'a Plan,
    types: HashMap<&'a Type, usize>,
    decoded: HashMap<Id, Tensor>,
}

impl Operands<'_> {
    fn ty(&mut self, id: Id) -> usize {
        let next = self.types.len();
        *self.types.entry(self.function.ty(id)).or_insert(next)
    }

    /// A packed weight is decoded, once, unless its reader takes it `as_it_is`.
    fn get(&mut self, id: Id, as_it_is: bool) -> Result<Operand> {
        let place = match self.function.constant(id) {
            None => Place::Slot(self.plan.slot(id).unwrap_or_default()),
            Some(Weight::Packed(_)) if as_it_is => Place::Packed,
            Some(value) => {
                let tensor = self
                    .decoded
                    .remove(&id)
                    .map_or_else(|| value.to_tensor(), Ok)
                    .at(|| self.function.node(id).describe())?;
                Place::Constant(self.decoded.entry(id).or_insert(tensor).clone())
            }
        };
        Ok(Operand { place, ty: self.ty(id) })
    }
}
