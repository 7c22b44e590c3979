//! Running the steps of one function or body.

use frit_base::{Context, Result};
use frit_ir::checks::check_conforms;
use frit_ir::{Dim, Name, Node, Op, Type, View, evaluate};

use crate::cache::Cache;
use crate::control::Control;
use crate::kernels::Run;
use crate::values::{Operand, Outcome, Values};
use crate::weights::Upload;
use crate::{Call, Queue};

pub enum Work {
    /// Takes in one of the run's inputs.
    Input(usize),
    /// Only the shape changes.
    Alias,
    /// Gives the value of a dim.
    Size(Dim),
    /// Gives a symbol its value.
    Measure(Name),
    /// Runs frames of its own.
    Control(Box<Control>),
    /// Records launches, whose failures carry the tag.
    Kernel { run: Run, tag: u32, _uploads: Vec<Upload> },
    /// The reference interpreter.
    Host,
}

pub struct Step {
    pub node: Node,
    pub work: Work,
    pub inputs: Vec<Operand>,
    pub results: Vec<Outcome>,
}

/// Steps, and their values.
#[derive(Default)]
pub struct Frame {
    pub steps: Vec<Step>,
    pub declared: Vec<(Name, Type)>,
    pub outputs: Vec<Operand>,
    pub values: Values,
}

impl Frame {
    /// Frees the values. The weights go at the next [sweep](Queue::sweep).
    pub fn release(mut self, queue: &mut Queue) {
        self.values.slots.iter_mut().for_each(|slot| slot.release(queue));
        for step in self.steps {
            if let Work::Control(control) = step.work {
                control.release(queue);
            }
        }
    }
}

impl Step {
    /// `given` are the run's inputs.
    pub fn run(&mut self, values: &mut Values, given: &[View<'_>], queue: &mut Queue, cache: &mut Cache) -> Result<()> {
        self.execute(values, given, queue, cache).at(|| self.node.describe())
    }

    fn execute(&mut self, values: &mut Values, given: &[View<'_>], queue: &mut Queue, cache: &mut Cache) -> Result<()> {
        let Self { node, work, inputs, results } = self;
        match work {
            Work::Input(index) => values.store(results[0], given[*index]),
            Work::Alias => {
                values.measure(results[0].ty)?;
                check_conforms(values.shape(inputs[0].ty), values.shape(results[0].ty))
            }
            Work::Size(dim) => values.store(results[0], View::new(&[], &[values.bindings.number(dim)?])),
            Work::Measure(size) => {
                let number = values.fetch(queue, inputs[0])?.values::<i64>()?[0];
                values.bindings.measure(size, number)?;
                values.store(results[0], View::new(&[], &[number]))
            }
            Work::Control(control) => control.run(inputs, results, values, queue, cache),
            Work::Kernel { run, tag, .. } => {
                queue.begin(*tag);
                // Only a read itself finds out how large its result is.
                let mut is_needed = matches!(node.op, Op::Read { .. });
                if !is_needed {
                    for &result in &*results {
                        is_needed |= values.hold(queue, result)?.len > 0;
                    }
                }
                let is_idle = !is_needed && !node.op.writes_state();
                if is_idle { Ok(()) } else { run(&mut Call::new(queue, cache, values, inputs, results)) }
            }
            Work::Host => {
                let inputs: Vec<_> = inputs.iter().map(|&input| values.weight(queue, input)).collect::<Result<_>>()?;
                let made = evaluate(node, &inputs, &mut values.bindings)?;
                results.iter().zip(made).try_for_each(|(&result, made)| values.store(result, made.to_tensor()?.view()))
            }
        }
    }
}
