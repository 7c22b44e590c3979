use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use frit::{Benchmark, Model, Result, Span};
use serde_json::{Value, json};

use crate::arguments::{Global, Input, Source};
use crate::{output, profile};

/// Measure a model's speed
#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    pub source: Source,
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
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["prompt", "generate", "depth", "batch"])]
    input: Vec<PathBuf>,
}

/// One test's name, figure and steps.
struct Timing {
    name: String,
    /// The figure as a line of text, and its key and value in JSON.
    line: String,
    figure: (&'static str, f64),
    spans: Vec<Span>,
}

impl Bench {
    pub fn run(self, global: &Global) -> Result<()> {
        let model = self.source.open(global, Input::Tensors)?;
        let limits = if self.profile { model.device_limits()? } else { None };
        let (mut rows, mut traces) = (Vec::new(), Vec::new());
        for test in self.tests(&model)? {
            let Timing { name, line, figure: (key, figure), spans } =
                test.map_or_else(|| self.time_run(&model), |test| self.time_tokens(&model, test))?;
            let mut row = json!({"test": name, key: figure});
            if !global.json {
                output::line(line)?;
            }
            match (self.profile, global.json) {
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
        if global.json { output::line(Value::from(rows)) } else { Ok(()) }
    }

    /// The tests of tokens, or `None` for a run on the inputs.
    fn tests(&self, model: &Model) -> Result<Vec<Option<Benchmark>>> {
        if !self.input.is_empty() {
            return Ok(vec![None]);
        }
        let writes = model.tasks().contains(&"generate");
        frit_base::ensure!(writes, Input, "this is not a language model, so give it inputs with -i");
        let tests = |sizes: &[usize], test: fn(usize) -> Benchmark| {
            let tests = sizes.iter().filter(|&&size| size > 0).map(|&size| test(size));
            Vec::from_iter(
                tests.map(|test| Some(test.depth(self.depth).repeats(self.repeats.get()).batch(self.batch.get()))),
            )
        };
        Ok([tests(&self.prompt, Benchmark::prompt), tests(&self.generate, Benchmark::generation)].concat())
    }

    fn wants_steps(&self) -> bool {
        self.profile || self.trace.is_some()
    }

    fn time_tokens(&self, model: &Model, test: Benchmark) -> Result<Timing> {
        let (name, rate) = (test.to_string(), model.bench(test)?);
        let spans = if self.wants_steps() { model.profile(test)? } else { Vec::new() };
        Ok(Timing {
            line: format!("{name:<8}{rate:>10.1} tokens a second"),
            name,
            figure: ("tokens_per_second", rate),
            spans,
        })
    }

    fn time_run(&self, model: &Model) -> Result<Timing> {
        let inputs = frit::tensors::read_inputs(&self.input)?;
        let milliseconds = model.bench_run(inputs.clone(), self.repeats.get())?.as_secs_f64() * 1e3;
        let spans = if self.wants_steps() { model.profile_run(inputs)? } else { Vec::new() };
        Ok(Timing {
            name: "run".into(),
            line: format!("run {milliseconds:.3} ms"),
            figure: ("milliseconds", milliseconds),
            spans,
        })
    }
}
