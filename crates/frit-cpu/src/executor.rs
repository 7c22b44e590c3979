//! Running a compiled program.

use std::sync::PoisonError;
use std::time::Instant;

use frit_base::{Context, Result, ensure};
use frit_ir::step::check_conforms;
use frit_ir::{Bindings, Executor, Function, Span, Type, View, Weight, evaluate};

use crate::Cpu;
use crate::arena::Room;
use crate::cache::Cache;
use crate::kernels::{Call, Kernel, Workspace};
use crate::pool::Pool;
use crate::program::{Operand, Place, Program, Step};
use crate::trace::Trace;

/// One type's sizes in the current run.
#[derive(Clone, Default)]
struct Shape {
    sizes: Vec<usize>,
    /// `None` until it has been worked out.
    bytes: Option<usize>,
}

/// The values of a run.
#[derive(Default)]
pub struct Values {
    slots: Vec<Room>,
    types: Vec<Type>,
    shapes: Vec<Shape>,
    bindings: Bindings,
}

impl Values {
    fn new(program: &Program) -> Self {
        Self {
            slots: (0..program.slots).map(|_| Room::default()).collect(),
            types: program.types.clone(),
            shapes: vec![Shape::default(); program.types.len()],
            bindings: Bindings::default(),
        }
    }

    /// Works out a type's shape, and returns its size in bytes.
    fn measure(&mut self, ty: usize) -> Result<usize> {
        let shape = &mut self.shapes[ty];
        let bytes = shape.bytes.map_or_else(|| self.bindings.shape(&self.types[ty], &mut shape.sizes), Ok)?;
        Ok(*shape.bytes.insert(bytes))
    }

    fn store(&mut self, (slot, ty): (usize, usize), value: View<'_>) -> Result<()> {
        self.bindings.meet(&self.types[ty], value.shape)?;
        let bytes = self.measure(ty)?;
        self.slots[slot].hold(bytes)?.copy_from_slice(value.bytes);
        Ok(())
    }

    #[inline]
    pub fn shape(&self, ty: usize) -> &[usize] {
        &self.shapes[ty].sizes
    }

    pub fn bindings(&self) -> &Bindings {
        &self.bindings
    }

    #[inline]
    pub fn view<'a>(&'a self, operand: &'a Operand) -> View<'a> {
        let (dtype, shape) = (self.types[operand.ty].dtype, self.shape(operand.ty));
        match &operand.place {
            Place::Slot(slot) => View { dtype, shape, bytes: self.slots[*slot].values() },
            Place::Constant(tensor) => tensor.view(),
            Place::Packed => View { dtype, shape, bytes: &[] },
        }
    }
}

pub struct CpuExecutor {
    cpu: Cpu,
    program: Program,
    values: Values,
    /// The slots that the current step writes, taken out of `values` meanwhile.
    results: Vec<Room>,
    workspace: Workspace,
    cache: Cache,
    trace: Option<Trace>,
}

impl CpuExecutor {
    pub fn new(cpu: Cpu, function: &Function) -> Result<Self> {
        let program = Program::compile(function, &cpu)?;
        let (values, cache) = (Values::new(&program), Cache::new(&function.states, cpu.poison));
        Ok(Self { cpu, program, values, results: Vec::new(), workspace: Workspace::default(), cache, trace: None })
    }

    fn step(&mut self, index: usize, given: &[View<'_>], pool: &mut Pool) -> Result<()> {
        let Self { cpu, program, values, results, workspace, cache, .. } = self;
        let Step { node, kernel, inputs, outputs } = &program.steps[index];
        let node = &program.function.nodes()[*node];
        match kernel {
            Kernel::Input(index) => values.store(outputs[0], given[*index]),
            Kernel::Alias => {
                values.measure(outputs[0].1)?;
                check_conforms(values.shape(inputs[0].ty), values.shape(outputs[0].1))
            }
            Kernel::Copy(make) => {
                let made = make(&inputs.iter().map(|input| values.view(input)).collect::<Vec<_>>(), cache)?;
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

impl Executor for CpuExecutor {
    fn run(&mut self, inputs: &[View<'_>]) -> Result<()> {
        self.values.bindings.start(&self.program.declared, inputs)?;
        self.values.shapes.iter_mut().for_each(|shape| shape.bytes = None);
        let pool = self.cpu.pool.clone();
        let mut pool = pool.lock().unwrap_or_else(PoisonError::into_inner);
        for index in 0..self.program.steps.len() {
            let start = self.trace.is_some().then(Instant::now);
            self.step(index, inputs, &mut pool)
                .at(|| self.program.function.nodes()[self.program.steps[index].node].describe())?;
            if let Some((trace, start)) = self.trace.as_mut().zip(start) {
                trace.add(index, start, &self.program, &self.values, &self.cache);
            }
        }
        Ok(())
    }

    fn output(&self, index: usize) -> View<'_> {
        self.values.view(&self.program.outputs[index])
    }

    fn truncate(&mut self, slot: usize, len: usize) -> usize {
        self.cache.truncate(slot, len)
    }

    fn replace(&mut self, function: &Function) -> Result<()> {
        ensure!(function.states == self.program.function.states, Graph, "the new function declares other states");
        self.program = Program::compile(function, &self.cpu)?;
        (self.values, self.trace) = (Values::new(&self.program), None);
        Ok(())
    }

    fn trace(&mut self, on: bool) -> Vec<Span> {
        std::mem::replace(&mut self.trace, on.then(Trace::new))
            .map_or_else(Vec::new, |trace| trace.finish(&self.program))
    }
}
