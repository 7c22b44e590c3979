//! What a trainer is told, and what follows from that.

use std::f64::consts::PI;
use std::str::FromStr;

use frit_base::{Error, Result, choose, ensure, options, unknown};
use frit_cluster::Cluster;
use wildmatch::WildMatch;

/// How gradients move the weights. Each follows PyTorch's definition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimizer {
    /// Stochastic gradient descent, with momentum.
    Sgd,
    /// Adam, whose weight decay is part of the gradient.
    Adam,
    /// Adam, with the weight decay apart from the gradient.
    #[default]
    AdamW,
}

impl FromStr for Optimizer {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("optimizer", name, &[("sgd", Self::Sgd), ("adam", Self::Adam), ("adamw", Self::AdamW)])
    }
}

/// What the learning rate does after the warm-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// It stays at its height.
    Constant,
    /// Half a cosine takes it to zero.
    Cosine,
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("schedule", name, &[("constant", Self::Constant), ("cosine", Self::Cosine)])
    }
}

options! {
    /// How a [`Trainer`](crate::Trainer) learns.
    TrainerOptions {
        /// How gradients move the weights.
        optimizer: Optimizer,
        /// The highest learning rate. The default is 0.001.
        learning_rate: Option<f64>,
        /// SGD's momentum, or Adam's first beta. The default is 0.9.
        momentum: Option<f64>,
        /// Adam's second beta. The default is 0.999.
        beta2: Option<f64>,
        /// What Adam adds to its divisor. The default is 1e-8.
        epsilon: Option<f64>,
        /// How strongly each update draws every trained weight to zero.
        weight_decay: f64,
        /// The greatest length of all gradients together. Longer ones are scaled down to it. 0 allows any.
        clip: Option<f64>,
        /// The batches whose gradients are averaged for one update. The default is 1.
        accumulate: Option<u64>,
        /// The updates over which the learning rate rises to its height.
        warmup: Option<u64>,
        /// What the rate does after that: `constant`, which is a trainer's default, or `cosine`.
        schedule: Option<Schedule>,
        /// The number of updates, the warm-up included, after which a cosine has reached zero.
        schedule_steps: Option<u64>,
        /// Trains only the params that match one of these, in which `*` stands for any text and `?` for one character.
        train: Vec<String>,
        /// Leaves the params that match one of these as they are.
        freeze: Vec<String>,
        /// Computes each layer again on the way back rather than keep its values, for about a third more time.
        recompute: bool,
        /// The number of threads. The default is one for each physical core. No result depends on it.
        threads: Option<usize>,
        /// Trains on all of its ranks at once. Each takes its own part of every batch, and their gradients are averaged.
        cluster: Option<Cluster>,
    }
}

/// The options' numbers, checked and with their defaults.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub optimizer: Optimizer,
    pub momentum: f64,
    pub beta2: f64,
    pub epsilon: f64,
    pub weight_decay: f64,
    pub clip: Option<f64>,
    pub accumulate: u64,
    pub recompute: bool,
    height: f64,
    pub warmup: u64,
    /// Where the cosine ends, if there is one.
    pub cosine: Option<u64>,
}

impl Settings {
    pub fn of(options: &TrainerOptions) -> Result<Self> {
        let &TrainerOptions { optimizer, weight_decay, recompute, schedule_steps: cosine, .. } = options;
        let (clip, warmup) = (options.clip.filter(|&clip| clip != 0.0), options.warmup.unwrap_or(0));
        let (height, epsilon) = (options.learning_rate.unwrap_or(1e-3), options.epsilon.unwrap_or(1e-8));
        let (momentum, beta2) = (options.momentum.unwrap_or(0.9), options.beta2.unwrap_or(0.999));
        let accumulate = options.accumulate.unwrap_or(1);
        for (what, number) in [("the learning rate", height), ("epsilon", epsilon), ("the clip", clip.unwrap_or(1.0))] {
            ensure!(
                number > 0.0 && (number as f32).is_normal(),
                Input,
                "{what} must be a positive number, not {number}"
            );
        }
        for (what, number) in [("the momentum", momentum), ("beta2", beta2)] {
            ensure!((0.0..1.0).contains(&number), Input, "{what} must be at least 0 and less than 1, not {number}");
        }
        let decays = (0.0..f32::MAX.into()).contains(&weight_decay);
        ensure!(decays, Input, "the weight decay must be a number that is not negative, not {weight_decay}");
        ensure!(accumulate > 0, Input, "an update needs at least one batch");
        let has_adams = options.beta2.or(options.epsilon).is_some();
        ensure!(optimizer != Optimizer::Sgd || !has_adams, Input, "SGD takes neither beta2 nor epsilon");
        match options.schedule.unwrap_or(Schedule::Constant) {
            Schedule::Constant => ensure!(cosine.is_none(), Input, "a constant schedule takes no schedule_steps"),
            Schedule::Cosine => ensure!(cosine.is_some(), Input, "a cosine schedule needs schedule_steps"),
        }
        ensure!(cosine.is_none_or(|end| end >= warmup), Input, "the warm-up of {warmup} updates outlasts the schedule");
        Ok(Self {
            optimizer,
            momentum,
            beta2,
            epsilon,
            weight_decay,
            clip,
            accumulate,
            recompute,
            height,
            warmup,
            cosine,
        })
    }

    /// The learning rate of the update that follows so many.
    pub fn rate(&self, done: u64) -> f64 {
        let share = match self.cosine {
            _ if done < self.warmup => (done + 1) as f64 / self.warmup as f64,
            Some(end) if done >= end => 0.0,
            Some(end) => (1.0 + (PI * (done - self.warmup) as f64 / (end - self.warmup) as f64).cos()) / 2.0,
            None => 1.0,
        };
        self.height * share
    }
}

/// Those of `names` that match one of `wanted`, or any if there is none, and none of `unwanted`.
/// A pattern that matches nothing is a mistake.
pub fn select<'a>(names: &[&'a str], wanted: &[String], unwanted: &[String]) -> Result<Vec<&'a str>> {
    let compile = |pattern: &String| {
        let compiled = WildMatch::new(pattern);
        let is_part = names.iter().any(|name| name.contains(pattern.trim_matches('*')));
        let hint = if is_part { format!("; '*{}*' would", pattern.trim_matches('*')) } else { String::new() };
        let matches = names.iter().any(|name| compiled.matches(name));
        ensure!(matches || is_part, Input, "{}", unknown("weight", pattern, names));
        ensure!(matches, Input, "no weight's whole name matches '{pattern}'{hint}");
        Ok(compiled)
    };
    let [wanted, unwanted] =
        [wanted, unwanted].map(|patterns| patterns.iter().map(compile).collect::<Result<Vec<_>>>());
    let (wanted, unwanted) = (wanted?, unwanted?);
    let any = |patterns: &[WildMatch], name| patterns.iter().any(|pattern| pattern.matches(name));
    Ok(names
        .iter()
        .copied()
        .filter(|name| (wanted.is_empty() || any(&wanted, name)) && !any(&unwanted, name))
        .collect())
}
