use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use frit::{Benchmark, Model, Result};
use serde_json::{Value, json};

use crate::arguments::{Global, Input, Source, read_inputs};
use crate::{output, profile};

/// Measure a model's speed
#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    source: Source,
    /// The lengths of the prompts to time; 0 skips the test
    #[arg(short, long, value_name = "N,...", value_delimiter = ',', default_value = "512")]
    prompt: Vec<usize>,
    /// The numbers of tokens to generate; 0 skips the test
    #[arg(short = 'n', long, value_name = "N,...", value_delimiter = ',', default_value = "128")]
    generate: Vec<usize>,
    /// How many tokens to put in the context first, untimed
    #[arg(short, long, value_name = "N", default_value = "0")]
    depth: usize,
    /// How many timings to take the median of
    #[arg(short, long, value_name = "N", default_value = "3")]
    repeats: NonZeroUsize,
    /// Run N sequences together, and count the tokens of all
    #[arg(long, value_name = "N", default_value = "1")]
    batch: NonZeroUsize,
    /// Show the time of each kind of step, beside the machine's measured limits
    #[arg(long)]
    profile: bool,
    /// Write every step to a JSON trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Time `run` on these inputs instead: a safetensors file, or NAME=FILE.npy
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["prompt", "generate", "depth", "batch", "profile", "trace"])]
    input: Vec<PathBuf>,
}

impl Bench {
    pub fn run(self, global: &Global) -> Result<()> {
        let model = self.source.open(global, Input::Tensors)?;
        if self.input.is_empty() { self.time_tokens(&model, global.json) } else { self.time_run(&model, global.json) }
    }

    fn time_tokens(&self, model: &Model, json: bool) -> Result<()> {
        frit_base::ensure!(model.context().is_some(), Input, "this is not a language model, so give it inputs with -i");
        let tests = |sizes: &[usize], test: fn(usize) -> Benchmark| {
            Vec::from_iter(sizes.iter().filter(|&&size| size > 0).map(|&size| test(size)))
        };
        let (mut rows, mut traces) = (Vec::new(), Vec::new());
        let limits = if self.profile { model.device_limits()? } else { None };
        for test in [tests(&self.prompt, Benchmark::prompt), tests(&self.generate, Benchmark::generation)].concat() {
            let test = test.depth(self.depth).repeats(self.repeats.get()).batch(self.batch.get());
            let (name, rate) = (test.to_string(), model.bench(test)?);
            if !json {
                output::line(format_args!("{name:<8}{rate:>10.1} tokens a second"))?;
            }
            let spans = if self.profile || self.trace.is_some() { model.profile(test)? } else { Vec::new() };
            let mut row = json!({"test": name, "tokens_per_second": rate});
            match (self.profile, json) {
                (true, true) => row["profile"] = profile::as_json(&profile::shares(&spans), limits),
                (true, false) => profile::show(&profile::shares(&spans), limits)?,
                (false, _) => {}
            }
            rows.push(row);
            traces.push((name, spans));
        }
        if let Some(path) = &self.trace {
            frit_base::files::replace(path, |file| Ok(write!(file, "{}", profile::trace(&traces))?))?;
        }
        if json { output::line(Value::from(rows)) } else { Ok(()) }
    }

    fn time_run(&self, model: &Model, json: bool) -> Result<()> {
        let milliseconds = model.bench_run(read_inputs(&self.input)?, self.repeats.get())?.as_secs_f64() * 1e3;
        if json {
            return output::line(json!([{"test": "run", "milliseconds": milliseconds}]));
        }
        output::line(format_args!("run {milliseconds:.3} ms"))
    }
}
