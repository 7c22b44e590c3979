//! The sample inputs that a model is calibrated and measured on.

use std::collections::BTreeMap;

use frit_base::{Context, Progress, ProgressUnit, Result, bail, ensure, error, unknown};
use frit_ir::{Tensor, View};

use super::layer::Input;

const LABELS: &str = "labels";

struct File<'a> {
    count: usize,
    /// In the order of the model's.
    inputs: Vec<&'a Tensor>,
    labels: Option<Vec<f64>>,
}

pub struct Samples<'a> {
    inputs: &'a [Input],
    files: Vec<File<'a>>,
}

impl<'a> Samples<'a> {
    /// `classes` is how many there are to choose from, and `choices` how many labels a sample has.
    pub fn new(
        inputs: &'a [Input],
        files: &'a [BTreeMap<String, Tensor>],
        classes: usize,
        choices: usize,
    ) -> Result<Self> {
        let file = |(index, tensors)| {
            let place =
                || if files.len() == 1 { "the samples".into() } else { format!("file {} of the samples", index + 1) };
            File::new(inputs, tensors, classes, choices).at(place)
        };
        let samples = Self { inputs, files: (0usize..).zip(files).map(file).collect::<Result<_>>()? };
        ensure!(samples.count() > 0, Input, "an export to C needs samples to calibrate on, and there are none");
        let are_alike = samples.files.iter().all(|file| file.labels.is_some() == samples.has_labels());
        ensure!(are_alike, Input, "only some files of the samples have '{LABELS}'");
        Ok(samples)
    }

    pub fn count(&self) -> usize {
        self.files.iter().map(|file| file.count).sum()
    }

    pub fn has_labels(&self) -> bool {
        self.files[0].labels.is_some()
    }

    /// Calls `visit` with the inputs and the labels of each sample.
    pub fn each(
        &self,
        task: &str,
        progress: &Progress,
        mut visit: impl FnMut(&[View<'_>], &[f64]) -> Result<()>,
    ) -> Result<()> {
        let all = self.files.iter().flat_map(|file| (0..file.count).map(move |index| (file, index)));
        for (number, (file, index)) in all.enumerate() {
            let inputs = self.inputs.iter().zip(&file.inputs).map(|(input, tensor)| View {
                dtype: input.dtype,
                shape: &input.shape,
                bytes: part(tensor.bytes(), index, file.count),
            });
            let labels = part(file.labels.as_deref().unwrap_or_default(), index, file.count);
            visit(&Vec::from_iter(inputs), labels).at(|| format!("sample {number}"))?;
            progress.report(task, number as u64 + 1, self.count() as u64, ProgressUnit::Steps);
        }
        Ok(())
    }
}

fn part<T>(whole: &[T], index: usize, count: usize) -> &[T] {
    let len = whole.len() / count;
    &whole[index * len..][..len]
}

impl<'a> File<'a> {
    fn new(inputs: &[Input], tensors: &'a BTreeMap<String, Tensor>, classes: usize, choices: usize) -> Result<Self> {
        let is_input = |name: &str| inputs.iter().any(|input| *input.name == *name);
        if let Some(stray) = tensors.keys().find(|name| !is_input(name) && *name != LABELS) {
            bail!(Input, "{}", unknown("input", stray, inputs.iter().map(|input| &input.name)));
        }
        let mut file = Self { count: 0, inputs: Vec::new(), labels: None };
        for Input { name, dtype, shape, .. } in inputs {
            let tensor = tensors.get(&**name).ok_or_else(|| error!(Input, "input '{name}' is missing"))?;
            // The samples' axis may stand in for a batch of one.
            let each = shape.strip_prefix(&[1]).unwrap_or(shape);
            let count = match tensor.shape() {
                [count, rest @ ..] if tensor.dtype() == *dtype && (rest == each || rest == shape) => *count,
                found => {
                    let sizes = String::from_iter(each.iter().map(|size| format!(", {size}")));
                    bail!(Input, "'{name}' must be {dtype}[samples{sizes}], but it is {}{found:?}", tensor.dtype())
                }
            };
            let is_even = file.inputs.is_empty() || count == file.count;
            ensure!(is_even, Input, "'{name}' has {count} samples, but '{}' has {}", inputs[0].name, file.count);
            file.inputs.push(tensor);
            file.count = count;
        }
        if let Some(tensor) = tensors.get(LABELS).filter(|_| !is_input(LABELS)) {
            let (labels, wanted) = (tensor.to_f64(), file.count * choices);
            ensure!(tensor.dtype().is_integer(), Input, "'{LABELS}' must be integers, not {}", tensor.dtype());
            ensure!(labels.len() == wanted, Input, "there must be {wanted} '{LABELS}', not {}", labels.len());
            if let Some(label) = labels.iter().find(|label| !(0.0..classes as f64).contains(label)) {
                bail!(Input, "the label {label} is not one of the model's {classes} classes");
            }
            file.labels = Some(labels);
        }
        Ok(file)
    }
}
