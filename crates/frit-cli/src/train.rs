use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use frit::{Loss, Optimizer, Result, Schedule, TrainOptions, TrainReport, Validation, Watcher};
use frit_base::files;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use crate::arguments::{Global, Origin};
use crate::output::{self, INTERRUPTED, amount};
use crate::progress;

/// The seconds between two lines of progress, where no bar can be drawn.
const LOG_INTERVAL: u64 = 30;

/// Whether Ctrl-C now has a run to save.
static IS_TRAINING: AtomicBool = AtomicBool::new(false);

/// Train a model's weights, or an adapter for it, on the CPU
///
/// Ctrl-C saves a checkpoint beside the output, and the same command goes on from it. A password seals both.
#[derive(clap::Args)]
pub struct Train {
    #[command(flatten)]
    origin: Origin,
    /// JSON Lines with "messages" or "text", plain text, a safetensors file or NAME=FILE.npy; may be repeated
    #[arg(long, value_name = "FILE", required = true)]
    data: Vec<PathBuf>,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Train an adapter of this rank, and leave the model's weights as they are
    #[arg(long, value_name = "RANK")]
    lora: Option<usize>,
    /// Scale the adapter's effect by X over its rank [default: the rank]
    #[arg(long, value_name = "X", requires = "lora")]
    lora_alpha: Option<f64>,
    /// Train a sparse autoencoder on this activation, such as layer3; `frit inspect --values` lists them
    #[arg(long, value_name = "VALUE")]
    sae: Option<String>,
    /// How many features it has [default: 8 times the value's width]
    #[arg(long, value_name = "N", requires = "sae")]
    sae_features: Option<usize>,
    /// How many of them a row may use [default: 32, or half the width if that is less]
    #[arg(long, value_name = "N", requires = "sae")]
    sae_active: Option<usize>,
    /// Train only the weights that match, such as '*mlp*'; may be repeated
    #[arg(long, value_name = "PATTERN")]
    train: Vec<String>,
    /// Leave the weights that match as they are; may be repeated
    #[arg(long, value_name = "PATTERN")]
    freeze: Vec<String>,
    /// cross-entropy or squared-error [default: the model's own output 'loss', or by the type of the targets]
    #[arg(long, value_name = "KIND")]
    loss: Option<Loss>,
    /// The output that is compared with the targets, if there are several
    #[arg(long, value_name = "OUTPUT")]
    loss_on: Option<String>,
    /// The most tokens in an example [default: 512 for text, and otherwise the model's limit]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// The share of the examples to hold out [default: 0.05, and 0 for fewer than 200]
    #[arg(long, value_name = "SHARE")]
    validation: Option<f64>,
    /// Validate after every N steps [default: a tenth of the steps]
    #[arg(long, value_name = "N")]
    validate_every: Option<u64>,
    /// Decides the split, the order and the first values of new weights
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Take the examples in the order of the file
    #[arg(long)]
    no_shuffle: bool,
    /// Draw the losses as SVG
    #[arg(long, value_name = "FILE")]
    curve: Option<PathBuf>,
    /// Write a checkpoint after every N steps [default: every five minutes]
    #[arg(long, value_name = "N")]
    checkpoint_every: Option<u64>,
    #[command(flatten)]
    learning: Learning,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Learning")]
struct Learning {
    /// How many updates to make [default: three epochs, and at least 100]
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// The highest learning rate [default: 5e-4 for LoRA, 5e-5 for a language model or an encoder, otherwise 1e-3]
    #[arg(long, value_name = "X")]
    lr: Option<f64>,
    /// The examples in a batch [default: 4 for a language model, otherwise 32]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// The batches in an update [default: 1]
    #[arg(long, value_name = "N")]
    accumulate: Option<u64>,
    /// sgd, adam or adamw
    #[arg(long, value_name = "NAME", default_value = "adamw")]
    optimizer: Optimizer,
    /// SGD's momentum, or Adam's first beta [default: 0.9]
    #[arg(long, value_name = "X")]
    momentum: Option<f64>,
    /// What Adam adds to its divisor [default: 1e-8]
    #[arg(long, value_name = "X")]
    epsilon: Option<f64>,
    /// How strongly each update draws the weights to zero
    #[arg(long, value_name = "X", default_value_t = 0.0)]
    weight_decay: f64,
    /// The greatest length of the gradient, or none
    #[arg(long, value_name = "X", default_value = "1", value_parser = parse_clip)]
    clip: f64,
    /// The steps over which the rate rises [default: a twentieth of a cosine's, and none for a constant]
    #[arg(long, value_name = "N")]
    warmup: Option<u64>,
    /// What the rate does after the warm-up: constant or cosine
    #[arg(long, value_name = "KIND", default_value = "cosine")]
    schedule: Schedule,
    /// Compute each layer again on the way back, to save memory
    #[arg(long)]
    recompute: bool,
}

fn parse_clip(text: &str) -> Result<f64, &'static str> {
    if text.eq_ignore_ascii_case("none") { Ok(0.0) } else { text.parse().or(Err("write a number, or none")) }
}

impl Learning {
    fn options(self) -> TrainOptions {
        let mut options = TrainOptions::default();
        (options.steps, options.batch) = (self.steps, self.batch);
        let trainer = &mut options.trainer;
        trainer.epsilon = self.epsilon;
        (trainer.optimizer, trainer.learning_rate, trainer.momentum) = (self.optimizer, self.lr, self.momentum);
        (trainer.weight_decay, trainer.clip, trainer.accumulate) =
            (self.weight_decay, Some(self.clip), self.accumulate);
        (trainer.warmup, trainer.schedule, trainer.recompute) = (self.warmup, Some(self.schedule), self.recompute);
        options
    }
}

impl Train {
    pub fn run(mut self, global: &Global) -> Result<()> {
        global.require_cpu("train")?;
        let (Origin { model, weights, adapting, secret }, data) = (self.origin, self.data.remove(0));
        let mut options = self.learning.options().more_data(self.data).seed(self.seed).shuffle(!self.no_shuffle);
        (options.trainer.train, options.trainer.freeze) = (self.train, self.freeze);
        (options.sae, options.sae_features, options.sae_active) = (self.sae, self.sae_features, self.sae_active);
        (options.lora, options.lora_alpha) = (self.lora, self.lora_alpha);
        (options.loss, options.loss_on, options.context) = (self.loss, self.loss_on, self.context);
        (options.validation, options.validate_every) = (self.validation, self.validate_every);
        (options.weights, options.curve, options.checkpoint_every) = (weights, self.curve, self.checkpoint_every);
        (options.adapters, options.base) = (adapting.adapters, adapting.base);
        options.trainer.threads = global.threads.map(usize::from);
        options.password = if frit::is_sealed(&model) { secret.to_open(&model) } else { secret.to_seal() }?;

        options.trainer.cluster.clone_from(&global.cluster);
        if global.cluster.as_ref().is_some_and(|cluster| cluster.rank() > 0) {
            return frit::train(model, data, &self.output, &options).map(drop);
        }

        let cancel = options.cancel.clone();
        let interrupt = move || {
            if !IS_TRAINING.swap(false, Relaxed) {
                files::abandon_and_exit(INTERRUPTED);
            }
            output::note("\nstopping after this step; Ctrl-C again stops at once");
            cancel.cancel();
        };
        ctrlc::set_handler(interrupt).map_err(std::io::Error::other)?;
        let report = frit::train(model, data, &self.output, &options.progress(progress::bars()).watcher(watcher()))?;
        if global.json {
            output::line(as_json(&report))?;
        }
        let Some(size) = report.file_size else {
            let (done, checkpoint) = (report.losses.len(), report.checkpoint.unwrap_or_default());
            output::note(format_args!(
                "saved step {done} in {}; the same command goes on from it",
                checkpoint.display()
            ));
            std::process::exit(INTERRUPTED);
        };
        if global.json {
            return Ok(());
        }
        rows(&report).into_iter().try_for_each(|(label, value)| output::line(format_args!("{label:<15}{value}")))?;
        output::line(format_args!("wrote {}, {}", self.output.display(), amount(size, "B")))
    }
}

/// Draws a bar with the loss, or if standard error is no terminal, writes a line now and then.
fn watcher() -> Watcher {
    let style =
        ProgressStyle::with_template("training {wide_bar} {pos}/{len} {msg} {eta} left").expect("a valid template");
    let (bar, logged) =
        (ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear), AtomicU64::new(0));
    Watcher::new(move |report| {
        let (done, steps) = (report.losses.len() as u64, report.steps);
        if done == report.resumed_at.unwrap_or(0) {
            IS_TRAINING.store(true, Relaxed);
            if let Some(path) = &report.checkpoint {
                output::note(format_args!("resuming from {} at step {done} of {steps}", path.display()));
            }
            bar.set_length(steps);
            bar.set_position(done);
            bar.reset_elapsed();
            bar.reset_eta();
        }
        let loss = report.losses.last().map(|loss| format!("loss {loss:.4}")).unwrap_or_default();
        let held_out = report.validation.last().map(|it| format!(", validation {:.4}", it.loss)).unwrap_or_default();
        let period = bar.elapsed().as_secs() / LOG_INTERVAL;
        if logged.swap(period, Relaxed) < period && !std::io::stderr().is_terminal() {
            output::note(format_args!("step {done} of {steps}: {loss}{held_out}"));
        }
        bar.set_message(loss + &held_out);
        bar.set_position(done);
        if done == steps {
            bar.finish_and_clear();
        }
    })
}

fn rows(report: &TrainReport) -> Vec<(&'static str, String)> {
    let &TrainReport { steps, examples, held_out, parameters, .. } = report;
    let some = |count| format!("{count} example{}", if count == 1 { "" } else { "s" });
    let mut rows =
        vec![("trained", format!("{} parameters in {steps} steps, on {}", amount(parameters, ""), some(examples)))];
    if let (Some(first), Some(last)) = (report.losses.first(), report.losses.last()) {
        rows.push(("loss", format!("{first:.4} -> {last:.4}")));
    }
    if let (Some(first), Some(last)) = (report.validation.first(), report.validation.last()) {
        rows.push(("validation", format!("{:.4} -> {:.4} on {}", first.loss, last.loss, some(held_out))));
        let shares = first.accuracy.zip(last.accuracy);
        rows.extend(shares.map(|(first, last)| ("accuracy", format!("{:.2}% -> {:.2}%", 100.0 * first, 100.0 * last))));
    }
    let (speed, unit) = report.tokens_per_second.map_or((report.examples_per_second, "examples"), |it| (it, "tokens"));
    rows.push(("speed", format!("{speed:.1} {unit} a second")));
    rows
}

fn as_json(report: &TrainReport) -> Value {
    let validation = |it: &Validation| json!({"step": it.step, "loss": it.loss, "accuracy": it.accuracy});
    json!({
        "steps": report.steps,
        "losses": report.losses,
        "validation": report.validation.iter().map(validation).collect::<Value>(),
        "examples": report.examples,
        "held_out": report.held_out,
        "parameters": report.parameters,
        "resumed_at": report.resumed_at,
        "examples_per_second": report.examples_per_second,
        "tokens_per_second": report.tokens_per_second,
        "file_size": report.file_size,
    })
}
