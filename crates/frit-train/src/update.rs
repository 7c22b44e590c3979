//! One step of training as one function: forward, backward and the optimizer.
//!
//! Its first inputs are the *state*, and its first outputs are the state after the step. The batch and the
//! [`Controls`] follow among the inputs; the length of the gradient and the loss function's own follow among the outputs.
//!
//! Across ranks it is two functions, between which the gradients are averaged.

use std::collections::HashMap;

use frit_base::{Result, ensure};
use frit_ir::{DType, Function, Graph, Id, Name, Node, Op, Tensor, Type, Value, dims};

use crate::options::Settings;
use crate::{LOSS, Optimizer, WEIGHT};

/// What the host tells each step.
#[derive(Clone, Copy)]
pub struct Controls {
    /// The updates so far.
    pub done: u64,
    /// The batches that are summed up for the next one.
    pub pending: u64,
}

impl Controls {
    const NAMES: [&str; 5] = ["rate", "first_correction", "second_correction", "starts", "updates"];

    pub fn tensors(&self, settings: &Settings) -> [Tensor; 5] {
        let correction = |beta: f64| 1.0 - beta.powf(self.done as f64 + 1.0);
        let flags = [self.pending == 0, self.pending + 1 == settings.accumulate].map(f64::from);
        [settings.rate(self.done), correction(settings.momentum), correction(settings.beta2).sqrt(), flags[0], flags[1]]
            .map(|number| Tensor::scalar(number as f32))
    }
}

/// The name and type of each part of the state: the params, and then what the optimizer keeps.
pub fn state(params: &[(Name, Type)], settings: &Settings) -> Vec<(Name, Type)> {
    let (is_adam, sums) = (settings.optimizer != Optimizer::Sgd, settings.accumulate > 1);
    let kinds = [("param", true), ("mean", is_adam || settings.momentum > 0.0), ("square", is_adam), ("sum", sums)];
    let each = |kind| params.iter().map(move |(name, ty)| (Name::from(format!("{kind}:{name}")), ty.clone()));
    let total = sums.then(|| ("sum:".into(), Type::new(DType::F32, dims![])));
    kinds.into_iter().filter(|&(_, is_kept)| is_kept).flat_map(|(kind, _)| each(kind)).chain(total).collect()
}

/// `loss` with the `state` as its first inputs. Its params must all be there.
fn forward(loss: &Function, state: &[(Name, Type)]) -> Result<Function> {
    let (mut function, mut inputs, mut copies) = (Function::default(), HashMap::new(), Vec::<Id>::new());
    for (name, ty) in state {
        inputs.insert(&**name, function.push(Node::new(Op::Input { name: name.clone(), ty: ty.clone() }, Vec::new()))?);
    }
    let copy = |copies: &[Id], id: Id| Id { output: id.output, ..copies[id.node] };
    for node in loss.nodes() {
        copies.push(match &node.op {
            Op::Param { name, .. } => inputs[&*format!("param:{name}")],
            op => function.push(node.like(op.clone(), node.inputs.iter().map(|&id| copy(&copies, id)).collect()))?,
        });
    }
    function.outputs = loss.outputs.iter().map(|(name, id)| (name.clone(), copy(&copies, *id))).collect();
    Ok(function)
}

/// `loss` with the `params` as its first inputs, and unchanged as its first outputs.
pub fn evaluation(loss: &Function, params: &[(Name, Type)]) -> Result<Function> {
    let mut function = forward(loss, params)?;
    function.outputs.splice(..0, params.iter().enumerate().map(|(place, (name, _))| (name.clone(), Id::of(place))));
    Ok(function)
}

/// A loss that has become a graph, with the gradient of each param that has one.
struct Backward<'g> {
    outputs: Vec<(Name, Value<'g>)>,
    objective: Value<'g>,
    weight: Option<Value<'g>>,
    gradients: Vec<(Name, Value<'g>)>,
}

fn backward<T>(
    loss: &Function,
    state: &[(Name, Type)],
    settings: &Settings,
    finish: impl for<'g> FnOnce(&'g Graph, Backward<'g>) -> Result<T>,
) -> Result<T> {
    let mut function = forward(loss, state)?;
    let outputs = std::mem::take(&mut function.outputs);
    let graph = Graph::from(function);
    let outputs = Vec::from_iter(outputs.into_iter().map(|(name, id)| (name, graph.value(id))));
    let number = |wanted: &str| outputs.iter().find(|(name, _)| **name == *wanted).map(|(_, it)| it.reshape(dims![]));
    let (objective, weight) = (number(LOSS).unwrap_or_else(|| graph.scalar(DType::F32, 0.0)), number(WEIGHT));

    let names: Vec<Name> = loss.params().into_iter().map(|(name, _)| name).collect();
    let params = Vec::from_iter((0..names.len()).map(|place| graph.value(Id::of(place))));
    let gradients = objective.gradients(&params, settings.recompute);
    graph.draft().map(drop)?;
    let idle: Vec<_> =
        names.iter().zip(&gradients).filter(|(_, gradient)| gradient.is_none()).map(|(name, _)| &**name).collect();
    ensure!(idle.len() < names.len(), Input, "none of the params to train has any effect on the loss");
    if !idle.is_empty() {
        tracing::warn!("these params have no effect on the loss, and stay as they are: {}", idle.join(", "));
    }
    let gradients = names.into_iter().zip(gradients).filter_map(|(name, gradient)| Some((name, gradient?))).collect();
    finish(&graph, Backward { outputs, objective, weight, gradients })
}

pub fn step(loss: &Function, state: &[(Name, Type)], settings: &Settings) -> Result<Function> {
    backward(loss, state, settings, |graph, backward| {
        optimize(graph, backward, state, settings);
        graph.finish()
    })
}

/// A [`step`] in two halves. The first takes the params and the batch, and gives the params, the outputs of the loss
/// and the gradients. The second takes the state, the gradients, the loss, its weight and the controls.
pub fn halves(loss: &Function, state: &[(Name, Type)], settings: &Settings) -> Result<[Function; 2]> {
    let params = &state[..loss.params().len()];
    backward(loss, params, settings, |first, Backward { outputs, gradients, .. }| {
        params.iter().enumerate().for_each(|(place, (name, _))| first.output(name, first.value(Id::of(place))));
        outputs.iter().for_each(|(name, value)| first.output(name, *value));
        gradients.iter().for_each(|(name, value)| first.output(&format!("gradient:{name}"), *value));

        let second = Graph::new();
        state.iter().for_each(|(name, ty)| _ = second.input(name, ty.dtype, ty.shape.clone()));
        let given = |(name, value): (Name, Value<'_>)| {
            (name.clone(), second.input(&format!("gradient:{name}"), DType::F32, value.shape()))
        };
        let gradients = gradients.into_iter().map(given).collect();
        let [objective, weight] = [LOSS, WEIGHT].map(|name| second.input(name, DType::F32, dims![]));
        optimize(
            &second,
            Backward { outputs: Vec::new(), objective, weight: Some(weight), gradients },
            state,
            settings,
        );
        Ok([first.finish()?, second.finish()?])
    })
}

/// Adds the controls and all outputs to a graph whose first inputs are the `state`.
fn optimize<'g>(graph: &'g Graph, backward: Backward<'g>, state: &[(Name, Type)], settings: &Settings) {
    let Backward { outputs, objective, weight, mut gradients } = backward;
    let [rate, first_correction, second_correction, starts, updates] =
        Controls::NAMES.map(|name| graph.input(&format!("control:{name}"), DType::F32, dims![]));
    let places: HashMap<&str, usize> = state.iter().enumerate().map(|(place, (name, _))| (&**name, place)).collect();
    let place = |kind: &str, name: &str| places.get(&*format!("{kind}:{name}")).copied();
    let mut next: Vec<Value<'_>> = (0..state.len()).map(|place| graph.value(Id::of(place))).collect();

    graph.scope("optimizer", || {
        let mut scale = graph.scalar(DType::F32, 1.0);
        if let Some(total) = place("sum", "") {
            let (starts, weight) = (starts.greater(0.0), weight.unwrap_or(scale));
            for (name, gradient) in &mut gradients {
                let sum = place("sum", name).unwrap_or(total);
                next[sum] = starts.select(0.0, next[sum]) + *gradient * weight;
                *gradient = next[sum];
            }
            next[total] = starts.select(0.0, next[total]) + weight;
            scale = next[total].greater(0.0).select(1.0 / next[total], 0.0);
        }
        let squares = gradients.iter().map(|&(_, gradient)| squared_length(gradient));
        let length = squares.fold(graph.scalar(DType::F32, 0.0), |sum, square| sum + square).sqrt() * scale;
        if let Some(clip) = settings.clip {
            scale = scale * (clip as f32 / (length + 1e-6)).minimum(1.0);
        }
        // A step that must change nothing has factors of zero and one, so that the state need not be kept twice.
        let goes = updates.greater(0.0) & length.less(f32::INFINITY) & objective.abs().less(f32::INFINITY);
        let update = Update { settings, goes, scale, rate, corrections: [first_correction, second_correction] };
        for (name, gradient) in gradients {
            let places = ["param", "mean", "square"].map(|kind| place(kind, &name));
            let after = update.apply(gradient, places.map(|place| place.map(|place| next[place])));
            places.into_iter().flatten().zip(after).for_each(|(place, value)| next[place] = value);
        }
        state.iter().zip(&next).for_each(|((name, _), &value)| graph.output(name, value));
        graph.output("control:length", length);
    });
    outputs.iter().for_each(|(name, value)| graph.output(name, *value));
}

/// Row by row, so that the sum is spread over the threads and loses few digits.
fn squared_length(x: Value<'_>) -> Value<'_> {
    let squares = if x.shape().len() > 1 { (x * x).sum(-1) } else { x * x };
    squares.reshape([squares.ty().count()]).sum(0).squeeze(0)
}

struct Update<'a, 'g> {
    settings: &'a Settings,
    /// Whether this step changes anything.
    goes: Value<'g>,
    /// What each gradient is multiplied by.
    scale: Value<'g>,
    rate: Value<'g>,
    /// What Adam's mean, and the root of its square, fall short by for having started at zero.
    corrections: [Value<'g>; 2],
}

impl<'g> Update<'_, 'g> {
    /// New values for those that there are of a param, and the running means of its gradient and of its square.
    fn apply(&self, gradient: Value<'g>, state: [Option<Value<'g>>; 3]) -> Vec<Value<'g>> {
        let [Some(mut param), mean, square] = state else { return Vec::new() };
        let &Settings { optimizer, momentum, beta2, epsilon, weight_decay, .. } = self.settings;
        let (rate, or) =
            (self.goes.select(self.rate, 0.0), |number: f64, idle: f32| self.goes.select(number as f32, idle));
        let mut gradient = self.goes.select(gradient, 0.0) * self.goes.select(self.scale, 0.0);
        match optimizer {
            _ if weight_decay == 0.0 => {}
            Optimizer::AdamW => param = param * (1.0 - rate * weight_decay as f32),
            _ => gradient = gradient + param * or(weight_decay, 0.0),
        }
        match (mean, square) {
            (Some(mean), Some(square)) => {
                let mean = mean * or(momentum, 1.0) + gradient * (1.0 - momentum) as f32;
                let square = square * or(beta2, 1.0) + gradient * gradient * (1.0 - beta2) as f32;
                let [first, second] = self.corrections;
                vec![param - mean * (rate / first) / (square.sqrt() * (1.0 / second) + epsilon as f32), mean, square]
            }
            (Some(mean), None) => {
                let mean = mean * or(momentum, 1.0) + gradient;
                vec![param - mean * rate, mean]
            }
            _ => vec![param - gradient * rate],
        }
    }
}
