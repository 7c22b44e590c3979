//! Running a compiled program.

use std::sync::PoisonError;
use std::time::Instant;

use frit_base::{Buffer, Context, Result, bail, ensure, error};
use frit_ir::step::check_conforms;
use frit_ir::{Bindings, Executor, Footprint, Function, Span, Type, View, Weight, evaluate};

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
    pub bindings: Bindings,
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
    pub fn measure(&mut self, ty: usize) -> Result<usize> {
        let shape = &mut self.shapes[ty];
        let bytes = shape.bytes.map_or_else(|| self.bindings.shape(&self.types[ty], &mut shape.sizes), Ok)?;
        Ok(*shape.bytes.insert(bytes))
    }

    /// Starts a run, whose sizes may be other than the last one's.
    pub fn forget_shapes(&mut self) {
        self.shapes.iter_mut().for_each(|shape| shape.bytes = None);
    }

    /// Checks a value's shape against its type, whose new symbols it gives.
    pub fn meet(&mut self, ty: usize, shape: &[usize]) -> Result<()> {
        self.bindings.meet(&self.types[ty], shape)?;
        self.measure(ty).map(drop)
    }

    pub fn store(&mut self, (slot, ty): (usize, usize), value: View<'_>) -> Result<()> {
        self.meet(ty, value.shape).and_then(|()| self.fill((slot, ty), value.bytes))
    }

    /// Gives a result of known shape its `bytes`.
    pub fn fill(&mut self, (slot, ty): (usize, usize), bytes: &[u8]) -> Result<()> {
        let size = self.measure(ty)?;
        self.slots[slot].hold(size)?.copy_from_slice(bytes);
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

/// What the programs of a run share.
pub struct Machine<'a> {
    cpu: &'a Cpu,
    pool: &'a mut Pool,
    workspace: &'a mut Workspace,
    cache: &'a mut Cache,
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

pub struct CpuExecutor {
    cpu: Cpu,
    frame: Frame,
    workspace: Workspace,
    cache: Cache,
    trace: Option<Trace>,
}

impl CpuExecutor {
    pub fn new(cpu: Cpu, function: &Function) -> Result<Self> {
        function.verify()?;
        let (frame, cache) = (Frame::compile(function, &cpu)?, Cache::new(&function.states, cpu.poison));
        Ok(Self { cpu, frame, workspace: Workspace::default(), cache, trace: None })
    }

    /// Runs with the first `carried` inputs in their slots already.
    fn run_from(&mut self, carried: usize, inputs: &[View<'_>]) -> Result<()> {
        let Self { cpu, frame, workspace, cache, trace } = self;
        frame.values.bindings.start(&frame.program.declared[carried..], inputs)?;
        frame.values.forget_shapes();
        frame.program.steps[..carried].iter().try_for_each(|step| frame.values.measure(step.outputs[0].1).map(drop))?;
        let pool = &mut cpu.pool.lock().unwrap_or_else(PoisonError::into_inner);
        let mut machine = Machine { cpu, pool, workspace, cache };
        for index in carried..frame.program.steps.len() {
            let start = trace.is_some().then(Instant::now);
            frame.step(index, inputs, &mut machine)?;
            if let Some((trace, start)) = trace.as_mut().zip(start) {
                trace.add(index, start, &frame.program, &frame.values, machine.cache);
            }
        }
        Ok(())
    }
}

impl Executor for CpuExecutor {
    fn run(&mut self, inputs: &[View<'_>]) -> Result<()> {
        self.run_from(0, inputs)
    }

    fn advance(&mut self, carried: usize, inputs: &[View<'_>]) -> Result<()> {
        let swaps =
            self.frame.program.carrying(carried).ok_or_else(|| error!(Graph, "its outputs cannot be carried over"))?;
        swaps.iter().for_each(|&(a, b)| self.frame.values.slots.swap(a, b));
        self.run_from(carried, inputs)
            .inspect_err(|_| swaps.iter().rev().for_each(|&(a, b)| self.frame.values.slots.swap(a, b)))
    }

    fn output(&self, index: usize) -> View<'_> {
        self.frame.output(index)
    }

    fn exchange(&mut self, output: usize, buffer: &mut Buffer) -> Result<()> {
        let (Operand { place, ty }, values) = (&self.frame.program.outputs[output], &mut self.frame.values);
        let (&Place::Slot(slot), size) = (place, values.measure(*ty)?) else {
            bail!(Graph, "the output is a constant")
        };
        ensure!([0, size].contains(&buffer.len()), Input, "the output has {size} bytes, not {}", buffer.len());
        values.slots[slot].exchange(buffer);
        Ok(())
    }

    fn truncate(&mut self, slot: usize, len: usize) -> usize {
        self.cache.truncate(slot, len)
    }

    fn fork(&mut self, from: usize, to: usize) {
        self.cache.fork(from, to);
    }

    fn footprint(&self) -> Footprint {
        self.cache.footprint()
    }

    fn save(&mut self, state: usize, slot: usize) -> Result<Vec<u8>> {
        Ok(self.cache.save(state, slot))
    }

    fn restore(&mut self, state: usize, slot: usize, tokens: usize, saved: &[u8]) -> Result<()> {
        self.cache.restore(state, slot, tokens, saved)
    }

    fn replace(&mut self, function: &Function) -> Result<()> {
        ensure!(function.states == self.frame.program.function.states, Graph, "the new function declares other states");
        function.verify()?;
        (self.frame, self.trace) = (Frame::compile(function, &self.cpu)?, None);
        Ok(())
    }

    fn trace(&mut self, on: bool) -> Vec<Span> {
        std::mem::replace(&mut self.trace, on.then(Trace::new))
            .map_or_else(Vec::new, |trace| trace.finish(&self.frame.program))
    }
}
