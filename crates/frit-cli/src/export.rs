use std::path::PathBuf;

use frit::{ExportOptions, Footprint, Port, Precision, Result, Target};
use indicatif::DecimalBytes;
use serde_json::json;

use crate::arguments::{Global, Source};
use crate::output;

/// Write a model for Core ML, for StableHLO, or as C for a microcontroller
#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    source: Source,
    /// The runtime: coreml, stablehlo or c
    #[arg(long, value_name = "TARGET")]
    to: Target,
    /// The .mlpackage, the folder for StableHLO, or the .c file
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The size of one of the inputs' symbols, or several, such as tokens=1,16; may be repeated
    #[arg(long, value_name = "NAME=SIZE", value_parser = parse_dim)]
    dim: Vec<(String, Vec<usize>)>,
    /// Which part of a model that has several
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Core ML: compute in f32 or f16
    #[arg(long, value_name = "TYPE", default_value = "f32")]
    precision: Precision,
    /// StableHLO: put the weights in a safetensors file
    #[arg(long)]
    parameters: bool,
    /// C: a safetensors file of sample inputs, and perhaps their labels; may be repeated
    #[arg(long, value_name = "FILE")]
    calibrate: Vec<PathBuf>,
}

fn parse_dim(text: &str) -> Result<(String, Vec<usize>), String> {
    let (name, sizes) = text.rsplit_once('=').ok_or("write NAME=SIZE, such as tokens=16")?;
    let size = |size: &str| size.trim().parse().map_err(|_| format!("'{size}' is not a size"));
    Ok((name.trim().into(), sizes.split(',').map(size).collect::<Result<_, _>>()?))
}

impl Export {
    pub fn run(self, global: &Global) -> Result<()> {
        global.require_cpu("export")?;
        let dims = self.dim.iter().flat_map(|(name, sizes)| sizes.iter().map(|&size| (name.clone(), size)));
        let mut options = ExportOptions::default().model(self.source.options(global)?).dims(dims);
        options.function = self.function;
        let options = options.precision(self.precision).parameters(self.parameters).calibrate(self.calibrate);
        let report = frit::export(&self.source.origin.model, self.to, &self.output, &options)?;
        if global.json {
            return output::line(json!(report));
        }
        for signature in &report.signatures {
            let [inputs, outputs] = [&signature.inputs, &signature.outputs].map(|ports| list(ports));
            output::line(format_args!("{}({inputs}) -> {outputs}", signature.function))?;
        }
        for (path, &size) in &report.files {
            output::line(format_args!("wrote {}, {}", path.display(), DecimalBytes(size)))?;
        }
        report
            .footprint
            .iter()
            .flat_map(rows)
            .try_for_each(|(label, value)| output::line(format_args!("{label:<10}{value}")))
    }
}

fn list(ports: &[Port]) -> String {
    const SHOWN: usize = 4;
    let mut shown =
        Vec::from_iter(ports.iter().take(SHOWN).map(|it| format!("{}: {}{:?}", it.name, it.dtype, it.shape)));
    shown.extend((ports.len() > SHOWN).then(|| format!("and {} more", ports.len() - SHOWN)));
    shown.join(", ")
}

fn rows(footprint: &Footprint) -> Vec<(&'static str, String)> {
    let Footprint { flash, ram, samples, relative_error, top1_agreement, accuracy, source_accuracy, .. } = *footprint;
    let percent = |share: f64| format!("{:.2}%", 100.0 * share);
    let mut rows = vec![
        ("flash", format!("{flash} bytes of constants, and the code")),
        ("RAM", format!("{ram} bytes in the arena")),
        ("error", format!("{} of the float model's outputs, over {samples} samples", percent(relative_error))),
    ];
    rows.extend(top1_agreement.map(|share| ("top-1", format!("{} agree with the float model", percent(share)))));
    let both = accuracy.zip(source_accuracy);
    rows.extend(
        both.map(|(own, source)| ("accuracy", format!("{}; the float model's is {}", percent(own), percent(source)))),
    );
    rows
}
