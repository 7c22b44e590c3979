//! How far one model's outputs are from another's.

use frit_base::{Result, ensure, error};
use frit_engine::Tensors;
use frit_ir::step::LOGITS;
use frit_ir::{DType, Function};
use frit_package::Fidelity;
use frit_simd::{Floats, Isa, LANES, Simd, math, vectorized};

use crate::stages::{Runner, Stage};
use crate::study::{Meter, Study, Subject};

/// A running comparison of two language models' predictions.
#[derive(Default)]
pub struct Predictions {
    divergences: Vec<f32>,
    agreements: u64,
    /// The sums of the logarithms of the right tokens' probabilities: the source's, and the model's.
    likelihoods: [f64; 2],
}

impl Predictions {
    /// Compares the logits for each of the `next` tokens. Rows after those are left out.
    pub fn add(
        &mut self,
        source: &[f32],
        model: &[f32],
        vocabulary: usize,
        next: impl IntoIterator<Item = usize>,
    ) -> Result<()> {
        let isa = Isa::best();
        for ((source, model), next) in source.chunks(vocabulary).zip(model.chunks(vocabulary)).zip(next) {
            let ([(source_best, source_offset), (best, offset)], divergence) = vectorized!(isa, |s| {
                let summaries = [summarize(s, source), summarize(s, model)];
                (summaries, divergence(s, source, model, summaries[0].1, summaries[1].1))
            });
            ensure!(divergence.is_finite(), Numeric, "a logit is NaN or infinite");
            self.divergences.push(divergence.max(0.0));
            let place = |logits: &[f32], best| logits.iter().position(|&logit| logit == best);
            self.agreements += u64::from(place(source, source_best) == place(model, best));
            self.likelihoods[0] += f64::from(source[next] - source_offset).max(IMPOSSIBLE.into());
            self.likelihoods[1] += f64::from(model[next] - offset).max(IMPOSSIBLE.into());
        }
        Ok(())
    }

    /// The figures so far.
    pub fn fidelity(&self) -> Result<Fidelity> {
        let (mut sorted, count) = (self.divergences.clone(), self.divergences.len());
        ensure!(count > 0, Input, "a comparison needs a text of at least two tokens");
        sorted.sort_unstable_by(f32::total_cmp);
        let [source_perplexity, perplexity] = self.likelihoods.map(|sum| (-sum / count as f64).exp());
        Ok(Fidelity::Language {
            tokens: count as u64,
            mean_kl: sorted.iter().map(|&it| f64::from(it)).sum::<f64>() / count as f64,
            p99_kl: sorted[(count * 99).div_ceil(100) - 1].into(),
            top1_agreement: self.agreements as f64 / count as f64,
            perplexity,
            source_perplexity,
        })
    }
}

/// The least logarithm of a probability. It keeps a ruled-out token from making a sum infinite.
const IMPOSSIBLE: f32 = -700.0;

/// The largest logit, and what the logits exceed the logarithms of their probabilities by.
#[inline(always)]
fn summarize<S: Simd>(s: S, logits: &[f32]) -> (f32, f32) {
    let (mut peaks, mut sums) = (s.splat(f32::NEG_INFINITY), s.splat(0.0));
    for part in logits.chunks(LANES) {
        peaks = peaks.at_least(s.load_part(part, f32::NEG_INFINITY));
    }
    let best = peaks.largest();
    for part in logits.chunks(LANES) {
        sums = sums + math::exp(s, s.load_part(part, f32::NEG_INFINITY) - s.splat(best));
    }
    (best, best + sums.sum().ln())
}

/// Sums `p log(p / q) - p + q`. No such term is negative, so a small divergence is not lost in rounding.
#[inline(always)]
fn divergence<S: Simd>(s: S, source: &[f32], model: &[f32], source_offset: f32, offset: f32) -> f32 {
    let mut sums = s.splat(0.0);
    for (source, model) in source.chunks(LANES).zip(model.chunks(LANES)) {
        let log_p = (s.load_part(source, f32::NEG_INFINITY) - s.splat(source_offset)).at_least(s.splat(IMPOSSIBLE));
        let log_q = (s.load_part(model, f32::NEG_INFINITY) - s.splat(offset)).at_least(s.splat(IMPOSSIBLE));
        let (p, q) = (math::exp(s, log_p), math::exp(s, log_q));
        sums = sums + p.mul_add(log_p - log_q, q - p);
    }
    sums.sum()
}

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
                Ok(Fidelity::Outputs { runs: errors.len() as u64, relative_error })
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
