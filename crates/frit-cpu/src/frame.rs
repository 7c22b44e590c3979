//! Running the steps of one function or body.

use frit_base::{Context, Result};
use frit_ir::checks::check_conforms;
use frit_ir::{Function, View, Weight, evaluate};

use crate::Cpu;
use crate::arena::Room;
use crate::cache::Cache;
use crate::kernels::{Call, Kernel, Workspace};
use crate::pool::Pool;
use crate::program::{Program, Step};
use crate::values::Values;

/// What the programs of a run share.
pub struct Machine<'a> {
    pub cpu: &'a Cpu,
    pub pool: &'a mut Pool,
    pub workspace: &'a mut Workspace,
    pub cache: &'a mut Cache,
}

/// A program, and its values.
pub struct Frame {
    pub program: Program,
    pub values: Values,
    /// The slots that the current step writes, taken out of `values` meanwhile.
    results: Vec<Room>,
}

impl Frame {
    pub fn compile(function: &Function, cpu: &Cpu) -> Result<Self> {
        let program = Program::compile(function, cpu)?;
        Ok(Self { values: Values::new(&program), program, results: Vec::new() })
    }

    pub fn output(&self, index: usize) -> View<'_> {
        self.values.view(&self.program.outputs[index])
    }

    /// Runs one step. `given` are the run's inputs, or the last of them.
    pub fn step(&mut self, index: usize, given: &[View<'_>], machine: &mut Machine<'_>) -> Result<()> {
        self.execute(index, given, machine)
            .at(|| self.program.function.nodes()[self.program.steps[index].node].describe())
    }

    fn execute(&mut self, index: usize, given: &[View<'_>], machine: &mut Machine<'_>) -> Result<()> {
        let Self { program, values, results } = self;
        let Step { node, kernel, inputs, outputs } = &program.steps[index];
        let node = &program.function.nodes()[*node];
        match kernel {
            Kernel::Input(index) => values.store(outputs[0], given[given.len() + index - program.declared.len()]),
            Kernel::Alias => {
                values.measure(outputs[0].1)?;
                check_conforms(values.shape(inputs[0].ty), values.shape(outputs[0].1))
            }
            Kernel::Measure(size) => {
                let number = values.view(&inputs[0]).values::<i64>()?[0];
                values.bindings.measure(size, number)?;
                values.fill(outputs[0], &number.to_ne_bytes())
            }
            Kernel::Control(control) => control.borrow_mut().run(inputs, outputs, values, machine),
            Kernel::Copy(make) => {
                let made = make(&inputs.iter().map(|input| values.view(input)).collect::<Vec<_>>(), machine.cache)?;
                values.store(outputs[0], made.view())
            }
            Kernel::Reference => {
                let input = |(&id, operand)| match program.function.constant(id) {
                    Some(constant) => Ok(constant.clone()),
                    None => values.view(operand).to_tensor().map(Weight::from),
                };
                let inputs: Vec<Weight> = node.inputs.iter().zip(inputs).map(input).collect::<Result<_>>()?;
                let results = evaluate(node, &inputs, &mut values.bindings)?;
                outputs
                    .iter()
                    .zip(results)
                    .try_for_each(|(&output, result)| values.store(output, result.to_tensor()?.view()))
            }
            Kernel::Tuned(run) => {
                let Machine { cpu, pool, workspace, cache } = machine;
                results.clear();
                for &(slot, ty) in outputs {
                    let bytes = values.measure(ty)?;
                    values.slots[slot].hold::<u8>(bytes)?;
                    results.push(std::mem::take(&mut values.slots[slot]));
                }
                if cpu.poison {
                    results.iter_mut().for_each(Room::poison);
                    workspace.poison();
                    pool.poison();
                }
                let idle = !node.op.writes_state() && results.iter().all(|room| room.values::<u8>().is_empty());
                let (isa, shape) = (cpu.isa, outputs.first().map_or(&[][..], |&(_, ty)| values.shape(ty)));
                let call = Call { isa, values, inputs, shape, outputs: results, pool, workspace, cache };
                let outcome = if idle { Ok(()) } else { run(call) };
                outputs.iter().zip(results.drain(..)).for_each(|(&(slot, _), room)| values.slots[slot] = room);
                outcome
            }
        }
    }
}
