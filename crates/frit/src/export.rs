//! Writing a model for another runtime.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use frit_base::{Context, Error, Result, bail, choose, ensure, error, options, unknown};
use frit_cpu::Cpu;
use frit_export::{Interface, Program, c, coreml, stablehlo};
use frit_import::onnx::Source;
use frit_package::{Entry, Package};

use crate::runner::{bind, has_cache, optimize};
use crate::{ExportReport, ModelOptions, sae, source, tensors};

/// A runtime to [`export`] to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// An `.mlpackage` for iOS 18 and macOS 15.
    CoreMl,
    /// A folder with a StableHLO module.
    StableHlo,
    /// An int8 model as a `.c` and `.h` pair, for microcontrollers.
    C,
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("target", name, &[("coreml", Self::CoreMl), ("stablehlo", Self::StableHlo), ("c", Self::C)])
    }
}

/// What an exported model computes in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// As frit does.
    #[default]
    F32,
    /// Matmuls and convolutions are in half precision. Residuals and norms stay `f32`.
    F16,
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("precision", name, &[("f32", Self::F32), ("f16", Self::F16)])
    }
}

options! {
    /// How a model is [exported](export).
    ExportOptions {
        /// How the model is opened. Its `context` is the room in the exported caches, by default at most 2,048 tokens.
        model: ModelOptions,
        /// Which part of a model that has several: a task, or a function of a pipeline or of a model that transcribes.
        function: Option<String>,
        /// The sizes of the inputs' symbols. A symbol that is named more than once has several.
        dims: Vec<(String, usize)>,
        /// For Core ML, what it computes in.
        precision: Precision,
        /// For StableHLO, puts the weights in a safetensors file beside the module.
        parameters: bool,
        /// For C, safetensors files of sample inputs, which may hold `labels` too.
        calibrate: Vec<PathBuf>,
    }
}

impl ExportOptions {
    /// Adds a size for a symbol.
    #[must_use]
    pub fn dim(mut self, symbol: &str, size: usize) -> Self {
        self.dims.push((symbol.into(), size));
        self
    }
}

/// Writes anything that [`Model::open`](crate::Model::open) takes for another runtime, as `docs/export.md` describes.
///
/// ```
/// use frit::{ExportOptions, Target};
///
/// let (source, out) = ("HuggingFaceTB/SmolLM2-135M-Instruct", "smol.mlpackage");
/// # let folder = tempfile::tempdir()?;
/// # let (source, out) = (folder.path(), &folder.path().join(out));
/// # frit_testing::models::Llama::default().write_checkpoint(source);
/// let options = ExportOptions::default().dim("tokens", 1).dim("tokens", 16);
/// let report = frit::export(source, Target::CoreMl, out, &options)?;
/// assert_eq!(report.signatures[1].inputs[0].shape, [1, 16]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn export(
    source: impl AsRef<Path>,
    target: Target,
    out: impl AsRef<Path>,
    options: &ExportOptions,
) -> Result<ExportReport> {
    let (out, ExportOptions { model, precision, parameters, calibrate, .. }) = (out.as_ref(), options);
    let half = *precision == Precision::F16;
    ensure!(!half || target == Target::CoreMl, Input, "only an export to Core ML takes a precision");
    ensure!(!parameters || target == Target::StableHlo, Input, "only an export to StableHLO has parameters");
    ensure!(calibrate.is_empty() || target == Target::C, Input, "only an export to C is calibrated");
    ensure!(
        !calibrate.is_empty() || target != Target::C,
        Input,
        "an export to C needs samples to calibrate on (--calibrate FILE)"
    );

    let program = program(sae::splice(source::open(source.as_ref(), model)?, model)?, options)?;
    match target {
        Target::CoreMl => coreml::write(&program, out, half, &model.progress),
        Target::StableHlo => stablehlo::write(&program, out, *parameters, &model.progress),
        Target::C => {
            let samples = calibrate.iter().map(tensors::read_safetensors).collect::<Result<Vec<_>>>()?;
            c::write(&program, out, &samples, &Cpu::new(model.threads)?, &model.progress)
        }
    }
}

fn program(package: Package, options: &ExportOptions) -> Result<Program> {
    let is_static = Source::carried_by(&package).is_none();
    ensure!(is_static, Unsupported, "the model's graph depends on its inputs' values, so it cannot be exported");
    let (mut package, entry, name) = part(package, options.function.as_deref())?;
    optimize(&mut package, &options.model)?;
    let bound = |name: &str| bind(&package, name, &options.model);
    let function = bound(&name)?;
    let other;
    let takes_kv = options.model.kv.is_none() || has_cache(&function);
    ensure!(takes_kv, Input, "the model has no cache of keys and values to give a type");
    let interface = match &entry {
        &Entry::Generate { context, .. } => Interface::Decoder(context),
        Entry::Embed { reading, .. } | Entry::Rerank { reading, .. } => Interface::Encoder(reading),
        Entry::Transcribe { encoder, decoder, .. } if *encoder == name => {
            other = bound(decoder)?;
            Interface::Listener(&other)
        }
        Entry::Transcribe { encoder, hearing, .. } => {
            other = bound(encoder)?;
            Interface::Writer(&other, hearing.context)
        }
        _ => Interface::Plain,
    };
    let program = Program::new(&function, interface, &options.dims, options.model.context)?;
    Ok(Program { card: package.card.clone(), ..program })
}

/// The model, the entry and the function that `wanted` names, by default those of the main entry.
fn part(package: Package, wanted: Option<&str>) -> Result<(Package, Entry, String)> {
    let names = |entry: &Entry| match &entry.functions()[..] {
        [_] if entry.program().is_none() => vec![entry.task().to_owned()],
        several => several.iter().map(|&name| name.to_owned()).collect(),
    };
    let is_program = package.main_entry()?.program().is_some();
    ensure!(wanted.is_some() || !is_program, Unsupported, "a program cannot be exported; name one of its functions");
    let wanted = match (wanted, &names(package.main_entry()?)[..]) {
        (Some(wanted), _) => wanted.to_owned(),
        (None, [only]) => only.clone(),
        (None, several) => bail!(Input, "name the function to export (--function): {}", several.join(" or ")),
    };
    let found = package.all_entries().find(|entry| names(entry).contains(&wanted)).cloned();
    let entry = found
        .ok_or_else(|| error!(Input, "{}", unknown("function", &wanted, package.all_entries().flat_map(names))))?;
    let name = if entry.functions().len() == 1 { entry.function().to_owned() } else { wanted };
    let owner = match package.companions.iter().find(|companion| companion.entries.contains_key(entry.task())) {
        Some(companion) => companion.package().cloned().at(|| format!("the entry '{}'", entry.task()))?,
        None => package,
    };
    Ok((owner.only(entry.task()), entry, name))
}
