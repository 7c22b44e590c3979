//! Branches and loops, whose bodies are programs of their own.

use frit_base::{Result, ensure, error};
use frit_ir::{DType, Function, Name, Node, Op, View};

use crate::Cpu;
use crate::frame::{Frame, Machine};
use crate::program::Operand;
use crate::values::Values;

pub struct Control {
    /// The two branches, or a loop's body.
    bodies: Vec<Body>,
    /// The symbols that the bodies hand to their surroundings.
    exports: Vec<Name>,
    trips: Option<Name>,
    /// A loop's results between trips: each carried value, and the rows so far of each stacked one.
    carried: Vec<Held>,
    stacked: Vec<Held>,
}

impl Control {
    pub fn compile(node: &Node, cpu: &Cpu) -> Result<Self> {
        let exports = node.op.exports();
        let bodies =
            node.op.bodies().into_iter().map(|body| Body::compile(body, &exports, cpu)).collect::<Result<_>>()?;
        let mut control = Self { bodies, exports, trips: None, carried: Vec::new(), stacked: Vec::new() };
        if let Op::While { trips, stacked, .. } = &node.op {
            control.trips.clone_from(trips);
            control.carried.extend(node.types.iter().map(|ty| Held::new(ty.dtype)));
            control.stacked = control.carried.split_off(node.types.len() - stacked);
        }
        Ok(control)
    }

    pub fn run(
        &mut self,
        inputs: &[Operand],
        outputs: &[(usize, usize)],
        outer: &mut Values,
        machine: &mut Machine<'_>,
    ) -> Result<()> {
        let (holds, arguments) = (outer.view(&inputs[0]).bytes == [1], &inputs[1..]);
        let [then, otherwise] = &mut self.bodies[..] else {
            return self.repeat(holds, arguments, outputs, outer, machine);
        };
        let body = if holds { then } else { otherwise };
        body.run(outer, arguments.iter().map(|argument| outer.view(argument)), arguments.len(), machine)?;
        outer.bindings.adopt(&body.frame.values.bindings, &self.exports)?;
        outputs.iter().enumerate().try_for_each(|(index, &output)| outer.store(output, body.frame.output(index)))
    }

    fn repeat(
        &mut self,
        mut holds: bool,
        arguments: &[Operand],
        outputs: &[(usize, usize)],
        outer: &mut Values,
        machine: &mut Machine<'_>,
    ) -> Result<()> {
        let Self { bodies, exports, trips, carried, stacked } = self;
        let (body, mut count) = (&mut bodies[0], 0);
        carried.iter_mut().zip(arguments).try_for_each(|(held, argument)| held.set(outer.view(argument)))?;
        stacked.iter_mut().for_each(|held| held.bytes.clear());
        body.frame.values.bindings.inherit(&outer.bindings);
        while holds {
            let fixed = arguments[carried.len()..].iter().map(|argument| outer.view(argument));
            let changed = if count == 0 { arguments.len() } else { carried.len() };
            body.run(outer, carried.iter().map(Held::view).chain(fixed), changed, machine)?;
            holds = body.frame.output(0).bytes == [1];
            carried.iter_mut().zip(1..).try_for_each(|(held, index)| held.set(body.frame.output(index)))?;
            for (held, row) in stacked.iter_mut().zip((1 + carried.len()..).map(|index| body.frame.output(index))) {
                if count == 0 { held.set(row) } else { held.append(row) }?;
            }
            count += 1;
        }
        carried.iter().zip(outputs).try_for_each(|(held, &output)| outer.store(output, held.view()))?;
        trips.iter().try_for_each(|trips| outer.bindings.measure(trips, count))?;
        outer.bindings.adopt(&body.frame.values.bindings, exports)?;
        for (held, &output) in stacked.iter().zip(&outputs[carried.len()..]) {
            outer.measure(output.1)?;
            if count > 0 {
                held.check(&outer.shape(output.1)[1..])?;
            }
            outer.fill(output, &held.bytes)?;
        }
        Ok(())
    }
}

struct Body {
    frame: Frame,
}

impl Body {
    fn compile(source: &Function, exports: &[Name], cpu: &Cpu) -> Result<Self> {
        Ok(Self { frame: Frame::compile(&frit_opt::standalone(source, exports)?, cpu)? })
    }

    /// Runs on `arguments`, of which only the first `changed` differ from those of the last run.
    fn run<'a>(
        &mut self,
        outer: &Values,
        arguments: impl Iterator<Item = View<'a>>,
        changed: usize,
        machine: &mut Machine<'_>,
    ) -> Result<()> {
        let Frame { program, values, .. } = &mut self.frame;
        values.bindings.inherit(&outer.bindings);
        values.forget_shapes();
        for (index, (step, argument)) in program.steps.iter().zip(arguments).enumerate() {
            let place = step.outputs[0];
            if index < changed { values.store(place, argument) } else { values.meet(place.1, argument.shape) }?;
        }
        (program.declared.len()..program.steps.len()).try_for_each(|index| self.frame.step(index, &[], machine))
    }
}

/// A copy of a value, whose memory is used again.
struct Held {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Held {
    fn new(dtype: DType) -> Self {
        Self { dtype, shape: Vec::new(), bytes: Vec::new() }
    }

    fn view(&self) -> View<'_> {
        View { dtype: self.dtype, shape: &self.shape, bytes: &self.bytes }
    }

    fn set(&mut self, value: View<'_>) -> Result<()> {
        value.shape.clone_into(&mut self.shape);
        self.bytes.clear();
        self.append(value)
    }

    /// Adds another value of the same shape.
    fn append(&mut self, value: View<'_>) -> Result<()> {
        self.check(value.shape)?;
        self.bytes
            .try_reserve(value.bytes.len())
            .map_err(|_| error!(OutOfMemory, "out of memory for a loop's results"))?;
        self.bytes.extend_from_slice(value.bytes);
        Ok(())
    }

    fn check(&self, shape: &[usize]) -> Result<()> {
        ensure!(self.shape == shape, Input, "a stacked result changes its shape between trips");
        Ok(())
    }
}
