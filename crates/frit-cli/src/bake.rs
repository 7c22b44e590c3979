use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command};
use frit::{
    BakeOptions, BakeReport, Budget, Container, Pass, PassReport, Profile, Quant, Result, Totals, WeightsPolicy,
};
use serde_json::{Value, json};

use crate::arguments::{Global, Origin, parse_size};
use crate::output::{self, amount};
use crate::prefix::Prefixes;
use crate::{eval, progress};

/// Merge a model's graph and weights into one optimized file
///
/// A password seals the result, and opens the source if that is sealed.
#[derive(clap::Args)]
pub struct Bake {
    #[command(flatten)]
    origin: Origin,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// A model for another task, such as an embedder, to go in the same file; may be repeated
    #[arg(long, value_name = "MODEL")]
    with: Vec<PathBuf>,
    /// merge only packages, fold cleans up, exact adds the passes on weights' values, size adds q8_0
    #[arg(long, value_name = "PROFILE", default_value = "exact")]
    opt: Profile,
    /// Quantize matmul weights and embedding tables, such as to q8_0 or q4_k
    #[arg(long, value_name = "TYPE", conflicts_with = "budget")]
    quant: Option<Quant>,
    /// The most faithful model whose file has at most this size, such as 300MB
    #[arg(long, value_name = "BYTES", value_parser = parse_size, group = "budget")]
    size: Option<u64>,
    /// The same, for a file of N bits a parameter
    #[arg(long, value_name = "N", group = "budget")]
    bits: Option<f64>,
    /// The smallest model whose mean KL divergence from its source is at most X
    #[arg(long, value_name = "X", group = "budget")]
    max_kl: Option<f64>,
    /// Text to calibrate on, or a safetensors file of a graph's inputs; may be repeated [default: the model's own text]
    #[arg(long, value_name = "FILE")]
    calibrate: Vec<PathBuf>,
    /// How many tokens to calibrate on [default: 16384]
    #[arg(long, value_name = "N", requires = "budget")]
    calibration_tokens: Option<usize>,
    /// Do not measure what --quant or --opt size has lost
    #[arg(long, conflicts_with = "budget")]
    no_measure: bool,
    /// keep leaves packed weights packed; f32 widens them
    #[arg(long, value_name = "POLICY", default_value = "keep")]
    weights_policy: WeightsPolicy,
    /// flat is for running; zip and dir are for looking inside
    #[arg(long, value_name = "KIND", default_value = "flat")]
    container: Container,
    /// Refer to the source's weight files, and copy nothing
    #[arg(long)]
    link_weights: bool,
    /// The name on the model's card
    #[arg(long)]
    name: Option<String>,
    /// An author on the model's card; may be repeated
    #[arg(long, value_name = "NAME")]
    author: Vec<String>,
    /// The licence on the model's card
    #[arg(long, value_name = "NAME")]
    license: Option<String>,
    #[command(flatten)]
    prefixes: Prefixes,
    #[command(flatten)]
    skipped: Skipped,
}

/// A `--no-…` switch for each pass.
struct Skipped(Vec<Pass>);

impl clap::Args for Skipped {
    fn augment_args(command: Command) -> Command {
        command.args(Pass::ALL.iter().map(|pass| {
            let (switch, (first, rest)) = (format!("no-{pass}"), pass.purpose().split_at(1));
            let help = format!("Do not {}{rest}", first.to_lowercase());
            Arg::new(switch.clone()).long(switch).action(ArgAction::SetTrue).help(help).help_heading("Passes")
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Skipped {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(Pass::ALL.iter().copied().filter(|pass| matches.get_flag(&format!("no-{pass}"))).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|skipped| *self = skipped)
    }
}

impl Bake {
    pub fn run(self, global: &Global) -> Result<()> {
        global.require_cpu("bake")?;
        let Origin { model, weights, adapting, secret } = self.origin;
        let options = BakeOptions::default().profile(self.opt).skip(self.skipped.0).weights_policy(self.weights_policy);
        let mut options = options
            .container(self.container)
            .link_weights(self.link_weights)
            .authors(self.author)
            .calibrate(self.calibrate)
            .prefixes(self.prefixes.read()?)
            .drop_prefixes(self.prefixes.drop_prefixes)
            .measure(!self.no_measure)
            .progress(progress::bars());
        (options.quant, options.weights, options.name, options.license) =
            (self.quant, weights, self.name, self.license);
        options.budget =
            self.size.map(Budget::Bytes).or(self.bits.map(Budget::Bits)).or(self.max_kl.map(Budget::MaxKl));
        (options.adapters, options.base) = (adapting.adapters, adapting.base);
        options.calibration_tokens = self.calibration_tokens;
        options.threads = global.threads.map(usize::from);
        // What was sealed stays sealed; `decrypt` is the way out.
        let sealed = [&model].into_iter().chain(&self.with).find(|source| frit::is_sealed(source));
        options.password = if let Some(source) = sealed { secret.to_open(source) } else { secret.to_seal() }?;
        options.with = self.with;
        output::clean_up_on_interrupt()?;
        let report = frit::bake(model, &self.output, &options)?;
        if global.json {
            return output::line(as_json(&report));
        }
        for pass in report.passes.iter().filter(|pass| pass.changed) {
            output::line(format_args!("{:<15}{}", pass.pass, effect(pass)))?;
        }
        for grown in &report.growth {
            let (from, to, more) =
                (amount(grown.from, "B"), amount(grown.to, "B"), 100 * (grown.to - grown.from) / grown.from);
            output::line(format_args!("{:<15}{from} -> {to} as panels, {more}% more", grown.encoding))?;
        }
        let (before, after) = (report.before, report.after);
        output::line(format_args!("{:<15}{} -> {}", "weights", amount(before.bytes, "B"), amount(after.bytes, "B")))?;
        output::line(format_args!(
            "{:<15}{} -> {}",
            "multiply-adds",
            amount(before.multiply_adds, ""),
            amount(after.multiply_adds, "")
        ))?;
        for (label, value) in report.fidelity.iter().flat_map(eval::rows) {
            output::line(format_args!("{label:<15}{value}"))?;
        }
        output::line(format_args!("wrote {}, {}", self.output.display(), amount(report.file_size, "B")))
    }
}

fn effect(&PassReport { before, after, .. }: &PassReport) -> String {
    let counts = [
        (before.nodes, after.nodes, "", " nodes"),
        (before.bytes, after.bytes, "B", ""),
        (before.multiply_adds, after.multiply_adds, "", " multiply-adds"),
    ];
    let differences = counts.iter().filter(|(from, to, ..)| from != to).map(|&(from, to, unit, what)| {
        format!("{}{}{what}", if to < from { '-' } else { '+' }, amount(from.abs_diff(to), unit))
    });
    let text = differences.collect::<Vec<_>>().join(", ");
    if text.is_empty() { "done, with no change in size".into() } else { text }
}

fn as_json(report: &BakeReport) -> Value {
    let totals =
        |totals: Totals| json!({"nodes": totals.nodes, "bytes": totals.bytes, "multiply_adds": totals.multiply_adds});
    let pass = |it: &PassReport| json!({"pass": it.pass.to_string(), "changed": it.changed, "before": totals(it.before), "after": totals(it.after)});
    json!({
        "passes": report.passes.iter().map(pass).collect::<Value>(),
        "growth": report.growth.iter().map(|it| json!({"encoding": it.encoding, "from": it.from, "to": it.to})).collect::<Value>(),
        "before": totals(report.before),
        "after": totals(report.after),
        "fidelity": report.fidelity,
        "file_size": report.file_size,
    })
}
