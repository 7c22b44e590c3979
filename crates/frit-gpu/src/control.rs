//! Branches and loops. The host reads each condition, and the other values stay where they are.

use frit_base::{Result, ensure};
use frit_ir::{Name, Node, Op};

use crate::cache::Cache;
use crate::compiler::Compiler;
use crate::frame::Frame;
use crate::slot::{Room, Slot};
use crate::values::{Operand, Outcome, Values};
use crate::{Queue, Region, Shape};

pub struct Control {
    /// The two branches, or a loop's body.
    bodies: Vec<Frame>,
    /// The symbols that the bodies hand to their surroundings.
    exports: Vec<Name>,
    trips: Option<Name>,
    /// A loop's carried values between trips, since one may become another.
    carried: Vec<(Slot, Shape)>,
    stacks: Vec<Stack>,
}

impl Control {
    pub fn compile(node: &Node, compiler: &mut Compiler<'_>) -> Result<Self> {
        let exports = node.op.exports();
        let compile = |body| compiler.frame(&frit_opt::standalone(body, &exports)?);
        let bodies = node.op.bodies().into_iter().map(compile).collect::<Result<_>>()?;
        let mut control = Self { bodies, exports, trips: None, carried: Vec::new(), stacks: Vec::new() };
        if let Op::While { trips, stacked, .. } = &node.op {
            control.trips.clone_from(trips);
            control.carried.resize_with(node.types.len() - stacked, Default::default);
            control.stacks.resize_with(*stacked, Stack::default);
        }
        Ok(control)
    }

    pub fn run(
        &mut self,
        inputs: &[Operand],
        results: &[Outcome],
        outer: &mut Values,
        queue: &mut Queue,
        cache: &mut Cache,
    ) -> Result<()> {
        let [then, otherwise] = &mut self.bodies[..] else { return self.repeat(inputs, results, outer, queue, cache) };
        let body = if holds(outer, queue, inputs[0])? { then } else { otherwise };
        enter(body, outer);
        for (step, &argument) in body.steps.iter().zip(&inputs[1..]) {
            pass(queue, (outer, argument), (&mut body.values, step.results[0]))?;
        }
        finish(body, queue, cache)?;
        outer.bindings.adopt(&body.values.bindings, &self.exports)?;
        let mut pairs = body.outputs.iter().zip(results);
        pairs.try_for_each(|(&output, &result)| pass(queue, (&mut body.values, output), (outer, result)))
    }

    fn repeat(
        &mut self,
        inputs: &[Operand],
        results: &[Outcome],
        outer: &mut Values,
        queue: &mut Queue,
        cache: &mut Cache,
    ) -> Result<()> {
        let Self { bodies, exports, trips, carried, stacks } = self;
        let (body, arguments, mut count) = (&mut bodies[0], &inputs[1..], 0);
        keep(carried, outer, arguments, queue)?;
        enter(body, outer);
        let mut goes_on = holds(outer, queue, inputs[0])?;
        while goes_on {
            enter(body, outer);
            for (index, (step, &argument)) in body.steps.iter().zip(arguments).enumerate() {
                match carried.get_mut(index) {
                    Some(held) => hand_over(held, &mut body.values, step.results[0])?,
                    None if count == 0 => pass(queue, (outer, argument), (&mut body.values, step.results[0]))?,
                    None => body.values.meet(step.results[0].ty, outer.shape(argument.ty))?,
                }
            }
            finish(body, queue, cache)?;
            queue.flush()?;
            keep(carried, &mut body.values, &body.outputs[1..], queue)?;
            for (stack, &row) in stacks.iter_mut().zip(&body.outputs[1 + carried.len()..]) {
                stack.push(count, &mut body.values, row, queue)?;
            }
            goes_on = holds(&mut body.values, queue, body.outputs[0])?;
            count += 1;
        }
        for ((slot, shape), result) in carried.iter().zip(results) {
            outer.meet(result.ty, shape)?;
            outer.slots[result.slot].assign(queue, slot)?;
        }
        trips.iter().try_for_each(|trips| outer.bindings.measure(trips, count as i64))?;
        outer.bindings.adopt(&body.values.bindings, exports)?;
        for (stack, &result) in stacks.iter().zip(&results[carried.len()..]) {
            let region = outer.hold(queue, result)?;
            if count > 0 {
                stack.check(&outer.shape(result.ty)[1..])?;
                queue.copy(stack.rows, region)?;
            }
        }
        Ok(())
    }

    pub fn release(mut self, queue: &mut Queue) {
        self.bodies.into_iter().for_each(|body| body.release(queue));
        self.carried.iter_mut().for_each(|(slot, _)| slot.release(queue));
        self.stacks.iter_mut().for_each(|stack| stack.room.release(queue));
    }
}

fn holds(values: &mut Values, queue: &mut Queue, condition: Operand) -> Result<bool> {
    Ok(values.fetch(queue, condition)?.bytes == [1])
}

fn enter(body: &mut Frame, outer: &Values) {
    body.values.bindings.inherit(&outer.bindings);
    body.values.forget_shapes();
}

/// Runs a body whose inputs are in place.
fn finish(body: &mut Frame, queue: &mut Queue, cache: &mut Cache) -> Result<()> {
    body.steps[body.declared.len()..].iter_mut().try_for_each(|step| step.run(&mut body.values, &[], queue, cache))
}

/// Copies a value from one frame to another.
fn pass(queue: &mut Queue, (from, value): (&mut Values, Operand), (to, place): (&mut Values, Outcome)) -> Result<()> {
    to.meet(place.ty, from.shape(value.ty))?;
    from.copy(queue, value, &mut to.slots[place.slot])
}

fn keep(carried: &mut [(Slot, Shape)], values: &mut Values, operands: &[Operand], queue: &mut Queue) -> Result<()> {
    carried.iter_mut().zip(operands).try_for_each(|((slot, shape), &operand)| {
        *shape = values.shape(operand.ty).into();
        values.copy(queue, operand, slot)
    })
}

/// Makes a carried value an input of the next trip, in exchange for the memory of the last one.
fn hand_over((slot, shape): &mut (Slot, Shape), values: &mut Values, input: Outcome) -> Result<()> {
    std::mem::swap(slot, &mut values.slots[input.slot]);
    values.meet(input.ty, shape)
}

/// One result of every trip so far.
#[derive(Default)]
struct Stack {
    room: Room,
    rows: Region,
    shape: Shape,
}

impl Stack {
    fn push(&mut self, trip: u64, values: &mut Values, row: Operand, queue: &mut Queue) -> Result<()> {
        if trip == 0 {
            self.shape = values.shape(row.ty).into();
        }
        self.check(values.shape(row.ty))?;
        let row = values.region(queue, row)?;
        self.rows = self.room.extend(queue, trip * row.len, (trip + 1) * row.len)?;
        queue.copy(row, self.rows.skip(trip * row.len))
    }

    fn check(&self, shape: &[usize]) -> Result<()> {
        ensure!(*self.shape == *shape, Input, "a stacked result changes its shape between trips");
        Ok(())
    }
}
