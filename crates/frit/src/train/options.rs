//! What a run of training is told, and the defaults for the rest.

use std::path::{Path, PathBuf};

use frit_base::{Progress, Result, ensure, options};
use frit_package::Entry;
use frit_train::{Data, Job};

use crate::{Cancel, Cluster, Loss, ModelOptions, Password, Schedule, TrainerOptions, Watcher};

/// With fewer examples none is held out unless that is asked for, since each may be the only one to teach something.
const ENOUGH_TO_VALIDATE: usize = 200;
const MAX_COUNT: u64 = 1 << 30;
const MAX_BATCH: usize = 1 << 20;

options! {
    /// How a model is [trained](crate::train).
    TrainOptions {
        /// The optimizer, and the weights that it moves. What it leaves open has these defaults: a clip of 1, a cosine
        /// over all steps with a warm-up over a twentieth, and a learning rate of 5e-4 for LoRA, 5e-5 for the weights
        /// of a language model or an encoder, and 1e-3 for any other.
        trainer: TrainerOptions,
        /// The number of updates. The default is three epochs, or 100 if that is more.
        steps: Option<u64>,
        /// The examples in a batch. The default is 4 for a language model and 32 for any other, or all if there are fewer.
        batch: Option<usize>,
        /// Further files of data, of the same kind as the first.
        more_data: Vec<PathBuf>,
        /// The share of the examples that is held out. The default is 5%, up to 1,000, and none of fewer than 200.
        validation: Option<f64>,
        /// The updates between validations. The default is a tenth of the steps.
        validate_every: Option<u64>,
        /// Decides the examples that are held out, the order of the others, and the first values of new weights.
        seed: u64,
        /// Whether the examples are shuffled, as they are by default, or taken in the order of the file.
        shuffle: Option<bool>,
        /// The most tokens that a language model reads of an example. The default is 512 for text and its own limit otherwise.
        context: Option<usize>,
        /// The default is the model's own output `loss`, or else cross-entropy for integers and squared error for floats.
        loss: Option<Loss>,
        /// The output that is compared with the targets, if the model has several.
        loss_on: Option<String>,
        /// Trains an adapter of this rank, and leaves the model's weights as they are.
        lora: Option<usize>,
        /// The adapter's effect is scaled by this over its rank.
        lora_alpha: Option<f64>,
        /// Trains a sparse autoencoder on the model's [value](crate::Inspection::values) of this name, and nothing else.
        sae: Option<String>,
        /// How many features it has. The default is 8 for each element of the value's rows.
        sae_features: Option<usize>,
        /// How many of them a row may use. The default is 32, or half the row's length if that is less.
        sae_active: Option<usize>,
        /// Where to draw the losses, as SVG.
        curve: Option<PathBuf>,
        /// The updates between checkpoints. By default one is written every five minutes.
        checkpoint_every: Option<u64>,
        /// Seals the result and the checkpoint. It also opens a sealed source.
        password: Option<Password>,
        /// The weights of a graph in text form: a safetensors file, or the model that it was printed from.
        weights: Option<PathBuf>,
        /// Adapters to apply to the model first, whatever base they name.
        adapters: Vec<PathBuf>,
        /// Where the base of a source that is an adapter is now, if it has moved.
        base: Option<PathBuf>,
        /// Ends the run after the update that is under way, with a checkpoint.
        cancel: Cancel,
        /// Hears of each update.
        watcher: Watcher,
        /// Hears of downloads and other long work.
        progress: Progress,
    }
}

impl TrainOptions {
    /// Refuses what is wrong whatever the model and the data.
    pub(super) fn check(&self) -> Result<()> {
        let counts = [
            ("the number of steps", self.steps),
            ("the number of batches in an update", self.trainer.accumulate),
            ("the number of steps between validations", self.validate_every),
            ("the number of steps between checkpoints", self.checkpoint_every),
            ("the context", self.context.map(|tokens| tokens as u64)),
        ];
        for (what, count) in counts.into_iter().filter_map(|(what, count)| Some((what, count?))) {
            ensure!((1..=MAX_COUNT).contains(&count), Input, "{what} must be 1 to {MAX_COUNT}, not {count}");
        }
        let (batch, share) = (self.batch.unwrap_or(1), self.validation.unwrap_or(0.0));
        ensure!((1..=MAX_BATCH).contains(&batch), Input, "a batch holds 1 to {MAX_BATCH} examples, not {batch}");
        ensure!((0.0..1.0).contains(&share), Input, "the validation share must be from 0 to less than 1, not {share}");
        ensure!(
            self.sae.is_none() || self.ranks() == 1,
            Unsupported,
            "an autoencoder's loss is measured against its whole batch, so it trains on one rank"
        );
        ensure!(self.lora.is_some() || self.lora_alpha.is_none(), Input, "LoRA's alpha needs a rank");
        Ok(())
    }

    fn ranks(&self) -> usize {
        self.trainer.cluster.as_ref().map_or(1, Cluster::size)
    }

    pub(super) fn opening(&self) -> ModelOptions {
        let Self { password, weights, adapters, base, progress, .. } = self.clone();
        ModelOptions { password, weights, adapters, base, progress, ..ModelOptions::default() }
    }

    /// Fills in the defaults that depend on the model and the data.
    pub(super) fn job<'a>(&'a self, entry: &Entry, data: &Data, checkpoint: &'a Path) -> Result<Job<'a>> {
        let (count, fixed) = (data.count(), data.fixed_batch());
        let held_out = match self.validation {
            Some(share) => ((share * count as f64).round() as usize).max((share > 0.0).into()),
            None if count < ENOUGH_TO_VALIDATE => 0,
            None => (count / 20).min(1000),
        };
        let held_out = held_out.next_multiple_of(fixed.unwrap_or(1).max(1));
        ensure!(held_out < count, Input, "validation would take all {count} examples, and leave none to train on");
        let is_idle = held_out == 0 && self.validate_every.is_some();
        ensure!(
            !is_idle,
            Input,
            "there is nothing to validate on, as none of the {count} examples is held out; give a validation share"
        );
        let usual = if matches!(data, Data::Sequences(_)) { 4 } else { 32 };
        let (ranks, fixed) = (self.ranks(), fixed.map(|each| each * self.ranks()));
        let batch = self.batch.or(fixed).unwrap_or(usual.min(count - held_out)).max(1);
        let wanted = fixed.unwrap_or(batch);
        ensure!(batch == wanted, Input, "the model takes batches of {wanted}, not {batch}; accumulate several instead");
        ensure!(
            batch >= ranks,
            Input,
            "a batch of {batch} cannot give each of {ranks} ranks an example; make it larger"
        );

        let mut trainer = self.trainer.clone();
        let examples = batch as u64 * trainer.accumulate.unwrap_or(1);
        let steps = self.steps.unwrap_or((3 * (count - held_out) as u64).div_ceil(examples).max(100));
        let warmup = trainer.warmup.unwrap_or(0);
        ensure!(warmup <= steps, Input, "the warm-up of {warmup} steps outlasts the run of {steps}");
        trainer.learning_rate.get_or_insert(match entry {
            _ if self.lora.is_some() => 5e-4,
            _ if self.sae.is_some() => 1e-3,
            Entry::Run { .. } => 1e-3,
            _ => 5e-5,
        });
        trainer.clip.get_or_insert(1.0);
        if *trainer.schedule.get_or_insert(Schedule::Cosine) == Schedule::Cosine {
            let end = *trainer.schedule_steps.get_or_insert(steps);
            trainer.warmup.get_or_insert(end.min(steps) / 20);
        }
        Ok(Job {
            trainer,
            steps,
            batch,
            held_out,
            seed: self.seed,
            shuffle: self.shuffle.unwrap_or(true),
            validate_every: self.validate_every.unwrap_or(steps.div_ceil(10)),
            checkpoint,
            checkpoint_every: self.checkpoint_every,
            password: self.password.as_ref(),
            watcher: &self.watcher,
            cancel: &self.cancel,
        })
    }
}
