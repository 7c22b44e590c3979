//! Running the float model on the samples: first for the range of each layer, then for what int8 has lost.

use frit_base::{Context, Progress, Result, ensure};
use frit_ir::{Backend, Executor, Function, Id, View};

use super::geometry::Lanes;
use super::layer::{Ending, Network, Output};
use super::samples::Samples;
use super::step::Step;
use crate::Footprint;

/// `function`, compiled to give `values` instead of its outputs.
fn tapped(function: &Function, values: impl Iterator<Item = Id>, backend: &dyn Backend) -> Result<Box<dyn Executor>> {
    let mut function = function.clone();
    function.outputs = values.enumerate().map(|(index, id)| (index.to_string().into(), id)).collect();
    backend.compile(&function)
}

fn floats(view: View<'_>) -> Result<Vec<f64>> {
    Ok(view.to_tensor()?.to_f64())
}

/// Each layer in integers, with a coding that covers all that it gives for the samples.
pub fn quantize(
    function: &Function,
    Network { layers, .. }: &Network,
    samples: &Samples<'_>,
    backend: &dyn Backend,
    progress: &Progress,
) -> Result<Vec<Step>> {
    let mut executor = tapped(function, layers.iter().map(|layer| layer.value), backend)?;
    let mut seen = vec![[0.0f64; 2]; layers.len()];
    samples.each("calibrating", progress, |inputs, _| {
        executor.run(inputs)?;
        for (index, [least, most]) in seen.iter_mut().enumerate() {
            for value in floats(executor.output(index))? {
                ensure!((value as f32).is_finite(), Numeric, "{} holds {value}", layers[index].title);
                (*least, *most) = (least.min(value), most.max(value));
            }
        }
        Ok(())
    })?;
    let mut steps = Vec::new();
    for (layer, seen) in layers.iter().zip(seen) {
        if seen == [0.0; 2] {
            tracing::warn!("{} is zero for every sample, so its range is a guess", layer.title);
        }
        steps.push(Step::new(layers, &steps, seen).at(|| &layer.title)?);
    }
    Ok(steps)
}

/// Where the model's choices are made, in the scores of its first output.
pub struct Choices {
    lanes: Lanes,
    /// Whether each is one logit, which decides between 0 and 1.
    is_binary: bool,
}

impl Choices {
    pub fn of(network: &Network) -> Self {
        let Output { shape, ending, .. } = &network.outputs[0];
        let (size, rows) = (shape.iter().product::<usize>(), if let [rows, _] = shape[..] { rows } else { 1 });
        let lanes = if let &Ending::ArgMax(lanes) = ending { lanes } else { Lanes::along(&[rows, size / rows], 1) };
        Self { lanes, is_binary: lanes.length == 1 && matches!(ending, Ending::Omitted("sigmoid")) }
    }

    pub fn classes(&self) -> usize {
        self.lanes.length + usize::from(self.is_binary)
    }

    /// How many there are in a sample.
    pub fn count(&self) -> usize {
        self.lanes.outer * self.lanes.inner
    }

    fn made(&self, scores: &[f64]) -> Vec<usize> {
        if self.is_binary {
            scores.iter().map(|&logit| (logit > 0.0).into()).collect()
        } else {
            self.lanes.argmax(scores)
        }
    }
}

/// The result of each layer, from the bytes of the inputs.
pub fn run(network: &Network, steps: &[Step], inputs: Vec<Vec<i8>>) -> Vec<Vec<i8>> {
    let mut results = vec![Vec::new(); steps.len()];
    network.inputs.iter().zip(inputs).for_each(|(input, codes)| results[input.layer] = codes);
    for (index, layer) in network.layers.iter().enumerate().filter(|(_, layer)| !layer.inputs.is_empty()) {
        results[index] = steps[index].run(&Vec::from_iter(layer.inputs.iter().map(|&input| &results[input][..])));
    }
    results
}

/// Compares the integer model with the float one. The sizes are left at zero.
pub fn measure(
    function: &Function,
    (network, steps): (&Network, &[Step]),
    samples: &Samples<'_>,
    backend: &dyn Backend,
    progress: &Progress,
) -> Result<Footprint> {
    let mut executor = tapped(function, network.outputs.iter().map(|output| output.value), backend)?;
    let (choices, mut error, mut length) = (Choices::of(network), 0.0, 0.0);
    let (mut agreed, mut right, mut source_right) = (0, 0, 0);
    samples.each("measuring", progress, |inputs, labels| {
        executor.run(inputs)?;
        let codes = network.inputs.iter().zip(inputs).map(|(input, &view)| match steps[input.layer].range.coding {
            coding if view.dtype.is_float() => {
                Ok(floats(view)?.into_iter().map(|value| coding.encode(value)).collect())
            }
            _ => Ok(bytemuck::cast_slice(view.bytes).to_vec()),
        });
        let results = run(network, steps, codes.collect::<Result<_>>()?);
        for (index, output) in network.outputs.iter().enumerate() {
            let (coding, wanted) = (steps[output.layer].range.coding, floats(executor.output(index))?);
            let found = Vec::from_iter(results[output.layer].iter().map(|&code| coding.decode(code)));
            for (found, wanted) in found.iter().zip(&wanted) {
                error += (found - wanted).powi(2);
                length += wanted.powi(2);
            }
            if index == 0 {
                let (own, source) = (choices.made(&found), choices.made(&wanted));
                let hits = |chosen: &[usize]| chosen.iter().zip(labels).filter(|&(&a, &b)| a as f64 == b).count();
                agreed += own.iter().zip(&source).filter(|(a, b)| a == b).count();
                (right, source_right) = (right + hits(&own), source_right + hits(&source));
            }
        }
        Ok(())
    })?;
    let share = |count: usize| count as f64 / (samples.count() * choices.count()) as f64;
    Ok(Footprint {
        samples: samples.count(),
        relative_error: (error / length.max(f64::MIN_POSITIVE)).sqrt(),
        top1_agreement: (choices.classes() > 1).then(|| share(agreed)),
        accuracy: samples.has_labels().then(|| share(right)),
        source_accuracy: samples.has_labels().then(|| share(source_right)),
        ..Footprint::default()
    })
}
