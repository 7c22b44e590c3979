//! Running the stages of a pipeline.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use frit_base::{Context, Result, ensure, error};
use frit_ir::{Backend, Bindings, Function, Tensor};
use frit_package::pipeline::{Loop, MAX_STEPS, Pipeline, Plan, Stage, Steps, Table};

use crate::{Session, Tensors, in_order};

/// A pipeline, with each of its functions compiled once.
pub struct Stages {
    pipeline: Pipeline,
    plan: Plan,
    sessions: BTreeMap<String, Session>,
}

impl Stages {
    /// Checks `pipeline` against its `functions`, whose params are bound, and compiles them.
    pub fn compile(
        backend: &Arc<dyn Backend>,
        pipeline: Pipeline,
        functions: BTreeMap<String, Function>,
    ) -> Result<Self> {
        let plan = pipeline.plan(&functions)?;
        let compile = |(name, function)| {
            let session = Session::new(backend.clone(), function).at(|| format!("function '{name}'"))?;
            Ok((name, session))
        };
        Ok(Self { sessions: functions.into_iter().map(compile).collect::<Result<_>>()?, pipeline, plan })
    }

    /// Runs all stages, and holds the inputs and the outputs to their contracts.
    pub fn run(&mut self, inputs: &Tensors) -> Result<Tensors> {
        let Self { pipeline: Pipeline { stages, repeat, .. }, plan, sessions } = self;
        let (mut sizes, mut values) = (Bindings::default(), inputs.clone());
        sizes.start(&plan.inputs, &Vec::from_iter(in_order(&plan.inputs, inputs)?.into_iter().map(Tensor::view)))?;
        let mut run = |range: Range<usize>, values: &mut Tensors| {
            let call = |stage: &Stage| call(sessions, stage, values).at(|| format!("stage '{}'", stage.name));
            stages[range].iter().try_for_each(call)
        };

        run(0..plan.repeated.start, &mut values)?;
        if let Some(repeat) = repeat {
            let tables = tables(plan, &values)?;
            for step in 0..count(repeat, &tables, &values).at(|| "the loop")? {
                for (name, table) in &tables {
                    values.insert(name.to_string(), slice(table, step)?);
                }
                run(plan.repeated.clone(), &mut values).at(|| format!("step {step}"))?;
                if repeat.until.as_ref().map_or(Ok(0.0), |name| number(&values, name))? != 0.0 {
                    break;
                }
            }
        }
        run(plan.repeated.end..stages.len(), &mut values)?;

        // A size may be written in a symbol that only a later output has as a whole axis.
        for (name, ty) in &plan.outputs {
            _ = sizes.meet(ty, value(&values, name)?.shape());
        }
        let mut outputs = Tensors::new();
        for (name, ty) in &plan.outputs {
            let output = value(&values, name)?;
            sizes.meet(ty, output.shape()).at(|| format!("output '{name}'"))?;
            outputs.insert(name.to_string(), output.clone());
        }
        Ok(outputs)
    }
}

fn value<'a>(values: &'a Tensors, name: &str) -> Result<&'a Tensor> {
    values.get(name).ok_or_else(|| error!(Graph, "the value '{name}' was not computed"))
}

fn number(values: &Tensors, name: &str) -> Result<f64> {
    value(values, name)?.to_f64().pop().ok_or_else(|| error!(Graph, "the value '{name}' is empty"))
}

fn call(sessions: &mut BTreeMap<String, Session>, stage: &Stage, values: &mut Tensors) -> Result<()> {
    let session = sessions.get_mut(&stage.function).ok_or_else(|| error!(Graph, "its function was not compiled"))?;
    let inputs = stage.inputs.iter().map(|(input, name)| Ok((input.clone(), value(values, name)?.clone())));
    let outputs = session.run(&inputs.collect::<Result<_>>()?)?;
    values.extend(outputs.into_iter().filter_map(|(output, it)| Some((stage.outputs.get(&output)?.clone(), it))));
    Ok(())
}

/// The schedules, as they are when the loop starts.
fn tables<'a>(plan: &'a Plan, values: &Tensors) -> Result<Vec<(&'a str, Tensor)>> {
    let table = |(name, table): &'a (String, Table)| match table {
        Table::Fixed(numbers) => Ok((&**name, numbers.clone())),
        Table::Value(whole) => Ok((&**name, value(values, whole)?.clone())),
    };
    plan.schedules.iter().map(table).collect()
}

fn count(repeat: &Loop, tables: &[(&str, Tensor)], values: &Tensors) -> Result<usize> {
    let steps = match &repeat.steps {
        Some(Steps::Count(count)) => *count as f64,
        Some(Steps::Value(name)) => number(values, name)?,
        None => tables.first().map_or(0, |(_, table)| table.shape()[0]) as f64,
    };
    ensure!((1.0..=MAX_STEPS as f64).contains(&steps), Limit, "it has {steps} steps, and may have 1 to {MAX_STEPS}");
    for (name, table) in tables {
        let length = table.shape()[0];
        ensure!(length == steps as usize, Input, "schedule '{name}' has {length} steps, not {steps}");
    }
    Ok(steps as usize)
}

fn slice(table: &Tensor, step: usize) -> Result<Tensor> {
    let size = table.bytes().len() / table.shape()[0];
    Tensor::from_bytes(table.dtype(), &table.shape()[1..], table.shared_bytes().part(step * size, size)?)
}
