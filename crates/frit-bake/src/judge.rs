//! Comparing what a baked function gives with what its source does.

use frit_base::{Result, ensure, error};
use frit_engine::Tensors;
use frit_ir::step::LOGITS;
use frit_ir::{DType, Function};
use frit_package::Fidelity;

use crate::Predictions;
use crate::meter::Meter;
use crate::stages::{Runner, Stage};
use crate::study::{Study, Subject};

/// A running comparison of the outputs of two functions.
pub(crate) enum Comparison {
    Language(Predictions),
    Outputs(Vec<f64>),
}

impl Comparison {
    pub fn new(subject: &Subject) -> Self {
        if subject.context.is_some() { Self::Language(Predictions::default()) } else { Self::Outputs(Vec::new()) }
    }

    pub fn add(&mut self, inputs: &Tensors, source: &Tensors, model: &Tensors) -> Result<()> {
        let predictions = match self {
            Self::Language(predictions) => predictions,
            Self::Outputs(errors) => return squared_error(source, model, false).map(|error| errors.push(error)),
        };
        let (tokens, vocabulary) = (inputs["tokens"].values::<i64>()?, source[LOGITS].shape()[1]);
        let (source, model, mut start) = (source[LOGITS].values::<f32>()?, model[LOGITS].values::<f32>()?, 0);
        for &len in inputs["lengths"].values::<i64>()? {
            let next = tokens[start..][1..len as usize].iter().map(|&token| token as usize);
            predictions.add(&source[start * vocabulary..], &model[start * vocabulary..], vocabulary, next)?;
            start += len as usize;
        }
        Ok(())
    }

    pub fn fidelity(&self) -> Result<Fidelity> {
        match self {
            Self::Language(predictions) => predictions.fidelity(),
            Self::Outputs(errors) => {
                let relative_error = (errors.iter().sum::<f64>() / errors.len() as f64).sqrt();
                Ok(Fidelity::outputs(errors.len() as u64, relative_error))
            }
        }
    }
}

/// The figure to which independent errors each add their own.
pub(crate) fn loss(fidelity: Fidelity) -> f64 {
    match fidelity {
        Fidelity::Language { mean_kl, .. } => mean_kl,
        Fidelity::Outputs { relative_error, .. } => relative_error * relative_error,
        _ => f64::INFINITY,
    }
}

/// The mean over float values, or `by_row` over their rows, of the error's squared length over the source's.
pub(crate) fn squared_error(source: &Tensors, model: &Tensors, by_row: bool) -> Result<f64> {
    let (mut total, mut count) = (0.0, 0usize);
    for (name, source) in source.iter().filter(|(_, it)| it.dtype() == DType::F32 && !it.bytes().is_empty()) {
        let width = source.shape().last().copied().filter(|_| by_row).unwrap_or(usize::MAX);
        for (source, model) in source.values::<f32>()?.chunks(width).zip(model[name].values::<f32>()?.chunks(width)) {
            // Masks hold infinities, which are the same on both sides.
            let pairs = source.iter().zip(model).filter(|(a, b)| a.is_finite() || a != b);
            let (error, energy) = pairs
                .fold((0.0, 0.0), |sums, (&a, &b)| (sums.0 + f64::from(a - b).powi(2), sums.1 + f64::from(a).powi(2)));
            ensure!(error.is_finite(), Numeric, "the value '{name}' is not finite");
            (total, count) = (total + if energy > 0.0 { error / energy } else { 0.0 }, count + 1);
        }
    }
    Ok(total / count.max(1) as f64)
}

/// A source's outputs for some runs. Logits are large, so it keeps the values before its last stage instead.
pub(crate) struct Judge<'a> {
    study: &'a Study,
    source: &'a Subject,
    inputs: &'a [Tensors],
    values: Vec<Tensors>,
    last: Runner,
}

impl<'a> Judge<'a> {
    pub fn new(study: &'a Study, source: &'a Subject, inputs: &'a [Tensors], meter: Meter<'_>) -> Result<Self> {
        let (mut stages, mut values) = (Stage::all(&frit_opt::optimize(&source.function)?)?, inputs.to_vec());
        let last = stages.pop().ok_or_else(|| error!(Graph, "the graph has no outputs"))?;
        for (done, stage) in stages.iter().enumerate() {
            meter.report(done, 2 * stages.len());
            stage.detached()?.compile(&study.cpu)?.advance(&mut values)?;
        }
        Ok(Self { study, source, inputs, values, last: last.detached()?.compile(&study.cpu)? })
    }

    pub fn assess(&mut self, function: &Function) -> Result<Fidelity> {
        let (mut model, mut comparison) =
            (Stage::whole(function).compile(&self.study.cpu)?, Comparison::new(self.source));
        for (inputs, values) in self.inputs.iter().zip(&self.values) {
            comparison.add(inputs, &self.last.run(values)?, &model.run(inputs)?)?;
        }
        comparison.fidelity()
    }
}
