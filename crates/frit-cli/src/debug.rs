use std::path::PathBuf;

use frit::{DebugOptions, Diagnosis, Error, ErrorKind, Fault, FaultKind, Remedy, Result};
use serde_json::{Value, json};

use crate::arguments::{Global, Source};
use crate::output;

/// Name the first op that diverges on a device, or is not finite
///
/// A GPU runs beside the CPU, and the CPU beside the reference interpreter. If the device is at fault, it is tried
/// with each optimization off. The exit status is 1 if anything is wrong.
#[derive(clap::Args)]
pub struct Debug {
    #[command(flatten)]
    source: Source,
    /// The text to run on
    #[arg(conflicts_with_all = ["tokens", "input"])]
    prompt: Option<String>,
    /// Run on so many random tokens [default: 16]
    #[arg(long, value_name = "N", conflicts_with = "input")]
    tokens: Option<usize>,
    /// Run on a safetensors file, or NAME=FILE.npy; may be repeated
    #[arg(short, long, value_name = "FILE")]
    input: Vec<PathBuf>,
}

impl Debug {
    pub fn run(self, global: &Global) -> Result<()> {
        let mut input = DebugOptions::default().inputs(frit::tensors::read_inputs(&self.input)?);
        (input.prompt, input.tokens) = (self.prompt, self.tokens);
        let Diagnosis { reference, values, fault, remedies, .. } =
            frit::debug(&self.source.origin.model, &self.source.options(global)?, &input)?;
        let device = global.device.to_string();
        if global.json {
            let remedy = |it: &Remedy| json!({"change": it.change, "fault": it.fault.as_ref().map(to_json)});
            let (fault, remedies) = (fault.as_ref().map(to_json), Vec::from_iter(remedies.iter().map(remedy)));
            let report = json!({"device": device, "reference": reference, "values": values, "fault": fault, "remedies": remedies});
            output::line(report)?;
        } else if let Some(fault) = &fault {
            output::line(fault)?;
            for Remedy { change, fault, .. } in &remedies {
                output::line(format_args!("{change}: {}", if fault.is_none() { "helps" } else { "does not help" }))?;
            }
        } else {
            let reference = if reference == "cpu" { "CPU" } else { &reference };
            output::line(format_args!(
                "{device} agrees with the {reference} in all {values} results, and in the outputs"
            ))?;
        }
        fault.map_or(Ok(()), |_| Err(Error::new(ErrorKind::Numeric, format!("the model goes wrong on {device}"))))
    }
}

fn to_json(fault: &Fault) -> Value {
    let kind = match fault.kind {
        FaultKind::Diverges => "diverges",
        FaultKind::NotFinite => "not_finite",
        FaultKind::NeverFinite => "never_finite",
        _ => "fails",
    };
    json!({"kind": kind, "op": fault.op, "detail": fault.detail})
}
