use std::num::NonZeroUsize;
use std::time::Duration;

use frit::{Bottleneck, Machine, PlanOptions, RankPlan, Result};
use frit_base::unknown;
use serde_json::{Value, json};

use crate::arguments::{Global, Source, parse_size};
use crate::output::{self, amount};

const KEYS: [&str; 6] = ["memory", "bandwidth", "compute", "link", "latency", "count"];

/// Estimate the best split of a language model across machines, its speed, and what limits that
///
/// A machine is some of memory=16GB, bandwidth=40GB/s, compute=200G (multiply-adds a second), link=1.25GB/s,
/// latency=100us and count=4, with commas between them. A bandwidth or compute that is left out is measured here, with
/// --threads; `here` leaves out everything. The link is 10 Gbit Ethernet by default.
#[derive(clap::Args)]
pub struct Plan {
    #[command(flatten)]
    source: Source,
    /// A machine, or with a count several; may be repeated. The first is rank 0
    #[arg(long = "machine", value_name = "KEY=VALUE,...", value_parser = parse_machine, required = true)]
    machines: Vec<(Machine, u16)>,
    /// How many sequences are generated at once [default: 1]
    #[arg(long, value_name = "N")]
    clients: Option<NonZeroUsize>,
    /// How many tokens each has so far [default: 512]
    #[arg(short, long, value_name = "N")]
    depth: Option<usize>,
}

fn parse_machine(text: &str) -> Result<(Machine, u16), String> {
    let (mut machine, mut count) = (Machine::default(), 1);
    for part in text.split(',').map(|part| part.trim().to_lowercase()).filter(|part| part != "here") {
        let (key, value) = part.split_once('=').ok_or("write `here`, or pairs such as memory=16GB,count=2")?;
        let (key, value) = (key.trim(), value.trim());
        let rate = || parse_size(value.trim_end_matches("/s")).map(|rate| Some(rate as f64));
        match key {
            "memory" => machine.memory = Some(parse_size(value)?),
            "bandwidth" => machine.bandwidth = rate()?,
            "compute" => machine.compute = rate()?,
            "link" => machine.link = rate()?,
            "latency" => machine.latency = Some(parse_time(value).ok_or("write a latency such as 50us or 0.2ms")?),
            "count" => count = value.parse().ok().filter(|&count| count > 0).ok_or("a count is 1 to 65535")?,
            _ => return Err(unknown("key", key, KEYS)),
        }
    }
    Ok((machine, count))
}

fn parse_time(text: &str) -> Option<Duration> {
    let units = [("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)];
    let (number, unit) = units.into_iter().find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * unit).ok()
}

impl Plan {
    pub fn run(self, global: &Global) -> Result<()> {
        global.require_cpu("plan")?;
        let machines = self.machines.iter().flat_map(|(machine, count)| vec![machine.clone(); usize::from(*count)]);
        let (machines, mut options) =
            (Vec::from_iter(machines), PlanOptions::default().model(self.source.options(global)?));
        (options.clients, options.depth) = (self.clients.map(usize::from), self.depth);
        let frit::Plan { ranks, split, tokens_per_second, bottleneck, .. } =
            frit::plan(&self.source.origin.model, &machines, &options)?;
        if global.json {
            return output::line(json!({
                "ranks": ranks.iter().map(as_json).collect::<Value>(),
                "split": split.to_string(),
                "tokens_per_second": tokens_per_second,
                "bottleneck": bottleneck_json(bottleneck),
            }));
        }
        output::line("rank  layers     memory  busy   bandwidth      compute")?;
        for (rank, RankPlan { layers, memory, busy, machine, .. }) in ranks.iter().enumerate() {
            let layers = if layers.is_empty() { "none".into() } else { format!("{}-{}", layers.start, layers.end - 1) };
            let rate = |rate: Option<f64>, unit| amount(rate.unwrap_or(0.0) as u64, unit);
            let (memory, bandwidth, compute) =
                (amount(*memory, "B"), rate(machine.bandwidth, "B/s"), rate(machine.compute, "MAC/s"));
            output::line(format_args!(
                "{rank:>4}  {layers:<7}{memory:>10}{:>5.0}%{bandwidth:>12}{compute:>13}",
                100.0 * busy
            ))?;
        }
        output::line(format_args!("{tokens_per_second:.1} tokens a second, limited by {bottleneck}"))?;
        let (used, given) = (ranks.len(), machines.len());
        if used < given {
            output::line(format_args!("more than {used} of the {given} machines would be no faster"))?;
        }
        if used > 1 {
            output::line(format_args!("mpirun -n {used} --host HOSTS --bind-to none frit serve MODEL --split {split}"))
        } else {
            Ok(())
        }
    }
}

fn bottleneck_json(bottleneck: Bottleneck) -> Value {
    let (kind, rank) = match bottleneck {
        Bottleneck::Bandwidth(rank) => ("bandwidth", rank),
        Bottleneck::Compute(rank) => ("compute", rank),
        Bottleneck::Link(rank) => ("link", rank),
        Bottleneck::Latency(rank) => ("latency", rank),
        _ => return Value::Null,
    };
    json!({"kind": kind, "rank": rank})
}

fn as_json(RankPlan { layers, memory, busy, machine, .. }: &RankPlan) -> Value {
    json!({
        "layers": [layers.start, layers.end],
        "memory": memory,
        "busy": busy,
        "bandwidth": machine.bandwidth,
        "compute": machine.compute,
    })
}
