//! A whole run: batches in their order, validation, and checkpoints.
//!
//! Every rank of a cluster follows the same order, and takes its part of each batch. Only rank 0 has the checkpoint.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use frit_base::{Error, ErrorKind, Result, ensure};
use frit_cluster::Cluster;
use frit_cpu::Cpu;
use frit_engine::{Cancel, Tensors};
use frit_ir::{Function, Name, Weight, Weights};
use frit_package::Password;

use crate::checkpoint::Checkpoint;
use crate::data::{Batch, Data, Order};
use crate::objective::ACCURACY;
use crate::options::Settings;
use crate::trainer::freeze;
use crate::{LOSS, TrainReport, Trainer, TrainerOptions, Validation, WEIGHT, Watcher};

/// The time between checkpoints, unless they go by steps.
const INTERVAL: Duration = Duration::from_secs(300);
/// A loss that has grown so many times over is finite, but hardly meant.
const SUSPECT_GROWTH: f64 = 1e3;
/// A weight that has grown so many times over has diverged, even if a norm after it keeps the loss finite.
const MAX_GROWTH: f64 = 1e9;
const ADVICE: &str = "resumes with a lower learning rate or clip too";

/// How a run goes, with nothing left to a default.
pub struct Job<'a> {
    /// The trainer's options. Its patterns are not read.
    pub trainer: TrainerOptions,
    /// The updates in all.
    pub steps: u64,
    /// The examples in a batch.
    pub batch: usize,
    /// How many examples are kept for validation, which must leave some.
    pub held_out: usize,
    /// Decides which those are, and the order of the others.
    pub seed: u64,
    /// Whether each epoch has an order of its own.
    pub shuffle: bool,
    /// The updates between validations.
    pub validate_every: u64,
    /// Where the checkpoint is kept.
    pub checkpoint: &'a Path,
    /// The updates between checkpoints, which otherwise go by time.
    pub checkpoint_every: Option<u64>,
    /// Seals the checkpoint.
    pub password: Option<&'a Password>,
    /// Hears of each update.
    pub watcher: &'a Watcher,
    /// Ends the run at a checkpoint.
    pub cancel: &'a Cancel,
}

/// A job under way.
struct Run<'a> {
    job: &'a Job<'a>,
    data: &'a Data,
    cluster: Cluster,
    inputs: Vec<Name>,
    order: Order,
    trainer: Trainer,
    report: TrainReport,
    /// The magnitude that each trained weight must stay below.
    bounds: BTreeMap<String, f64>,
    /// The examples, tokens and seconds of this process's updates.
    work: [f64; 3],
}

/// Sums of a batch's outputs, each times its weight.
#[derive(Default)]
struct Totals {
    weight: f64,
    loss: f64,
    accuracy: Option<f64>,
}

impl Totals {
    fn add(&mut self, outputs: &Tensors, examples: usize) {
        let number = |name| outputs.get(name).and_then(|tensor| tensor.to_f64().first().copied());
        let weight = number(WEIGHT).unwrap_or(examples as f64);
        // The mean of nothing is NaN.
        if weight == 0.0 {
            return;
        }
        self.weight += weight;
        self.loss += weight * number(LOSS).unwrap_or(f64::NAN);
        self.accuracy = number(ACCURACY).map(|share| self.accuracy.unwrap_or(0.0) + weight * share);
    }

    fn mean(&self, sum: f64) -> f64 {
        if self.weight == 0.0 { 0.0 } else { sum / self.weight }
    }
}

impl Job<'_> {
    /// Moves the `trained` params of `loss` and leaves the `frozen` ones. Once the run has started, it gives its report
    /// however it ends, and their values unless it is cancelled or fails.
    ///
    /// The checkpoint stays, for the caller to remove once the result is safe.
    pub fn run(
        &self,
        loss: &Function,
        trained: Weights,
        frozen: &Weights,
        data: &Data,
    ) -> Result<(TrainReport, Result<Option<Tensors>>)> {
        ensure!(!cfg!(all(target_family = "wasm", target_os = "unknown")), Unsupported, "this platform has no clock");
        let options = TrainerOptions { train: Vec::new(), freeze: Vec::new(), ..self.trainer.clone() };
        let (loss, mut identity) = (freeze(loss, frozen)?, self.identity(&Settings::of(&options)?));
        let names = frit_base::checksum::sum(format!("{:?}", trained.keys()).as_bytes());
        identity.extend([
            ("data's hash".into(), data.fingerprint()),
            ("hash of the trained weights' names".into(), format!("{names:016x}")),
            ("hash of the model and its loss".into(), frit_package::fingerprint(&loss.bind(&trained)?)?),
        ]);
        let cluster = self.cluster();
        let pace = ("number of steps between validations".into(), self.validate_every.to_string());
        cluster.require_same("starting to train", Ok(identity.iter().cloned().chain([pace]).collect()))?;
        let checkpoint =
            Checkpoint { path: self.checkpoint, password: self.password, identity, conditions: self.conditions()? };
        let parameters = trained.values().map(|weight| weight.shape().iter().product::<usize>() as u64).sum();
        let (steps, examples, held_out) = (self.steps, data.count() - self.held_out, self.held_out);
        let bound = |(name, weight): (&String, _)| Ok((name.clone(), MAX_GROWTH * largest(weight)?.max(1.0)));
        let mut run = Run {
            job: self,
            data,
            cluster,
            inputs: loss.inputs().into_iter().map(|(name, _)| name).collect(),
            order: Order::new(data.count(), held_out, self.seed, self.shuffle),
            trainer: Trainer::of(&loss, &trained, &options)?,
            report: TrainReport { steps, examples, held_out, parameters, ..TrainReport::default() },
            bounds: trained.iter().map(bound).collect::<Result<_>>()?,
            work: [0.0; 3],
        };
        drop(trained);
        run.resume(&checkpoint)?;
        let is_done = run.finish(&checkpoint).map_err(|cause| match &run.report.checkpoint {
            _ if cause.kind() != ErrorKind::Numeric => cause,
            Some(path) => Error::new(
                cause.kind(),
                format!("{cause}; the last good checkpoint is {}, which {ADVICE}", path.display()),
            ),
            None => Error::new(cause.kind(), format!("{cause}, and no checkpoint was due before it")),
        });
        let values = is_done.and_then(|is_done| is_done.then(|| run.trainer.into_trained()).transpose());
        Ok((run.report, values))
    }

    fn cluster(&self) -> Cluster {
        self.trainer.cluster.clone().unwrap_or_else(Cluster::alone)
    }

    fn conditions(&self) -> Result<[(&'static str, String); 5]> {
        let some = |number: Option<f64>| number.map_or("none".into(), |number| number.to_string());
        Ok([
            ("learning rate", some(self.trainer.learning_rate)),
            ("clip", some(self.trainer.clip.filter(|&clip| clip != 0.0))),
            ("version of frit", env!("CARGO_PKG_VERSION").into()),
            ("instruction set", Cpu::new(Some(1))?.isa().name().into()),
            ("number of ranks", self.cluster().size().to_string()),
        ])
    }

    fn identity(&self, settings: &Settings) -> Vec<(String, String)> {
        let Settings {
            optimizer, momentum, beta2, epsilon, weight_decay, accumulate, recompute, warmup, cosine, ..
        } = settings;
        let parts = [
            ("number of steps", self.steps.to_string()),
            ("batch size", self.batch.to_string()),
            ("number of validation examples", self.held_out.to_string()),
            ("seed", self.seed.to_string()),
            ("shuffling", self.shuffle.to_string()),
            ("warm-up", warmup.to_string()),
            ("schedule", cosine.map_or("constant".into(), |end| format!("a cosine to step {end}"))),
            ("optimizer", format!("{optimizer:?}({momentum}, {beta2}, {epsilon:e})")),
            ("weight decay", weight_decay.to_string()),
            ("accumulation", accumulate.to_string()),
            ("recomputation", recompute.to_string()),
        ];
        parts.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }
}

/// The greatest magnitude, which is NaN if any element is.
fn largest(weight: &Weight) -> Result<f64> {
    let magnitudes = weight.to_tensor()?.values::<f32>()?.iter().map(|value| value.abs()).max_by(f32::total_cmp);
    Ok(magnitudes.unwrap_or(0.0).into())
}

impl Run<'_> {
    fn resume(&mut self, checkpoint: &Checkpoint<'_>) -> Result<()> {
        let (report, exists) = (&mut self.report, checkpoint.path.try_exists().map_err(Error::from));
        if !self.cluster.gather("looking for a checkpoint", exists)?[0] {
            return Ok(());
        }
        self.trainer.resume_by(|trainer| checkpoint.resume(trainer, report))?;
        let validation = Vec::from_iter(report.validation.iter().map(|it| (it.step, it.loss, it.accuracy)));
        let (losses, validation) = self.cluster.gather("resuming", Ok((report.losses.clone(), validation)))?.remove(0);
        let validation = validation.into_iter().map(|(step, loss, accuracy)| Validation { step, loss, accuracy });
        (report.losses, report.validation, report.resumed_at) =
            (losses, validation.collect(), Some(self.trainer.updates()));
        Ok(())
    }

    /// This rank's part of a batch.
    fn own<'e>(&self, examples: &'e [usize]) -> &'e [usize] {
        let [start, end] = [0, 1].map(|side| examples.len() * (self.cluster.rank() + side) / self.cluster.size());
        &examples[start..end]
    }

    /// The totals of the outputs for all ranks' `batches`.
    fn evaluate<'e>(&mut self, batches: impl IntoIterator<Item = &'e [usize]>) -> Result<Totals> {
        let mut own = Totals::default();
        let evaluated = batches.into_iter().try_for_each(|examples| {
            let batch = self.batch(examples)?;
            self.trainer.evaluate(batch.inputs).map(|outputs| own.add(&outputs, examples.len()))
        });
        // As bits, since a loss may be NaN.
        let own = evaluated.map(|()| (own.weight.to_bits(), own.loss.to_bits(), own.accuracy.map(f64::to_bits)));
        let mut all = Totals::default();
        for (weight, loss, accuracy) in self.cluster.gather("evaluating", own)? {
            (all.weight, all.loss) = (all.weight + f64::from_bits(weight), all.loss + f64::from_bits(loss));
            all.accuracy = accuracy.map(f64::from_bits).into_iter().chain(all.accuracy).reduce(|a, b| a + b);
        }
        Ok(all)
    }

    /// Whether it came to the end, and was not cancelled.
    fn finish(&mut self, checkpoint: &Checkpoint<'_>) -> Result<bool> {
        let (job, mut saved) = (self.job, Instant::now());
        job.watcher.show(&self.report);
        if self.trainer.updates() == 0 {
            self.validate()?;
        }
        for step in self.trainer.updates() + 1..=job.steps {
            self.update()?;
            let is_last = step == job.steps;
            if is_last || step.is_multiple_of(job.validate_every) {
                self.validate()?;
            }
            job.watcher.show(&self.report);
            let stops = job.cancel.is_cancelled();
            let is_due = job.checkpoint_every.map_or(saved.elapsed() >= INTERVAL, |every| step.is_multiple_of(every));
            let wishes = self.cluster.gather("ending a step", Ok((stops, is_due)))?;
            let (stops, is_due) = (wishes.iter().any(|&(stops, _)| stops), wishes[0].1);
            if is_last || stops || is_due {
                self.check_weights()?;
            }
            if !is_last && (stops || is_due) {
                let is_first = self.cluster.rank() == 0;
                let written = if is_first { checkpoint.save(&mut self.trainer, &mut self.report) } else { Ok(()) };
                self.cluster.agree("saving a checkpoint", written)?;
                saved = Instant::now();
                if stops {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn batch(&self, examples: &[usize]) -> Result<Batch> {
        let mut batch = self.data.batch(examples)?;
        batch.inputs.retain(|given, _| self.inputs.iter().any(|name| **name == **given));
        Ok(batch)
    }

    fn update(&mut self) -> Result<()> {
        let (start, mut totals) = (Instant::now(), Totals::default());
        let (batches, [mut examples, mut tokens, seconds]) = (self.job.trainer.accumulate.unwrap_or(1), self.work);
        for done in (self.trainer.updates() * batches..).take(batches as usize) {
            let chosen = self.order.batch(done, self.job.batch);
            let own = self.own(&chosen);
            let batch = self.batch(own)?;
            totals.add(&self.trainer.step_on(Ok(batch.inputs), own.len())?.outputs, chosen.len());
            let read: usize = self.cluster.gather("counting tokens", Ok(batch.tokens))?.iter().sum();
            (examples, tokens) = (examples + chosen.len() as f64, tokens + read as f64);
        }
        let seconds = seconds + start.elapsed().as_secs_f64();
        self.work = [examples, tokens, seconds];
        self.report.losses.push(totals.mean(totals.loss) as f32);
        self.report.examples_per_second = examples / seconds;
        self.report.tokens_per_second = (tokens > 0.0).then_some(tokens / seconds);
        Ok(())
    }

    /// An update's loss is from before it, so weights are tried on the next batch before they are saved.
    fn check_weights(&mut self) -> Result<()> {
        let step = self.trainer.updates();
        let chosen = self.order.batch(step * self.job.trainer.accumulate.unwrap_or(1), self.job.batch);
        let totals = self.evaluate([self.own(&chosen)])?;
        let (loss, first) = (totals.mean(totals.loss), self.report.losses[0]);
        ensure!(loss.is_finite(), Numeric, "the loss after step {step} is {loss}");
        self.trainer.with_checkpoint(|state| {
            for (name, &bound) in &self.bounds {
                let size = state.weights.get(&format!("param:{name}")).map_or(Ok(0.0), largest)?;
                ensure!(size < bound, Numeric, "'{name}' has diverged: step {step} left {size:.1e} in it");
            }
            Ok(())
        })?;
        if loss > SUSPECT_GROWTH * f64::from(first.abs().max(1.0)) {
            tracing::warn!(
                "the loss after step {step} is {loss:.1e}, up from {first}; the learning rate may be too high"
            );
        }
        Ok(())
    }

    fn validate(&mut self) -> Result<()> {
        if self.order.validation.is_empty() {
            return Ok(());
        }
        let (step, examples, ranks) = (self.trainer.updates(), self.order.validation.clone(), self.cluster.size());
        let batches = examples.chunks(self.job.batch.div_ceil(ranks));
        let totals = self.evaluate(batches.skip(self.cluster.rank()).step_by(ranks))?;
        let (loss, accuracy) = (totals.mean(totals.loss), totals.accuracy.map(|sum| totals.mean(sum)));
        ensure!(loss.is_finite(), Numeric, "the validation loss after step {step} is {loss}");
        self.report.validation.push(Validation { step, loss, accuracy });
        Ok(())
    }
}
