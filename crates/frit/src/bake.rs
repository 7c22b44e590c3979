//! Making, checking and unsealing `.frit` files.

use std::path::Path;

use frit_bake::{Calibration, Profile, Recipe, Study, WeightsPolicy};
use frit_base::{Result, ensure, files};
use frit_cpu::Cpu;
use frit_import::onnx::Source;
use frit_package::{Entry, Package, WriteOptions};
use frit_train::lora::Merge;

use crate::{BakeOptions, BakeReport, Graph, ModelOptions, Password, Tensor, adapter, bundle, prefix};
use frit_engine::named;

/// Merges a model's graph and weights into one optimized file, which opens at once.
///
/// The source is anything that [`Model::open`](crate::Model::open) takes. Weights stream through, so a
/// bake needs far less memory than the model. `out` is replaced only when the new file is whole.
///
/// ```
/// use frit::{BakeOptions, Model, ModelOptions, Quant};
///
/// let (source, out) = ("HuggingFaceTB/SmolLM2-360M-Instruct", "smol.frit");
/// # let folder = tempfile::tempdir()?;
/// # let (source, out) = (folder.path(), &folder.path().join(out));
/// # frit_testing::models::Llama::default().write_checkpoint(source);
/// let report = frit::bake(source, out, &BakeOptions::default().quant(Quant::Q4_0))?;
/// assert!(report.after.bytes < report.before.bytes / 3);
/// let model = Model::open(out, &ModelOptions::default())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn bake(source: impl AsRef<Path>, out: impl AsRef<Path>, options: &BakeOptions) -> Result<BakeReport> {
    let opening = ModelOptions {
        password: options.source_password.clone().or_else(|| options.password.clone()),
        weights: options.weights.clone(),
        adapters: options.adapters.clone(),
        base: options.base.clone(),
        progress: options.progress.clone(),
        ..ModelOptions::default()
    };
    let (source, out) = (source.as_ref(), out.as_ref());
    // Merging widens a quantized weight, which is wanted only if it is to be rounded again or widened anyway.
    let converts = options.quant.is_some()
        || options.budget.is_some()
        || options.profile == Profile::Size
        || options.weights_policy == WeightsPolicy::F32;
    let merge = if converts { Merge::All } else { Merge::Floats };
    let mut models = vec![(source, adapter::open(source, &opening, merge)?)];
    for other in &options.with {
        models.push((other, adapter::open(other, &opening.for_another(), merge)?));
    }
    // Only a baked file holds all that its own bake needs.
    let needed = models.iter().flat_map(|(source, package)| {
        package.sources.iter().map(|(path, _)| &**path).chain(package.stored.is_none().then_some(*source))
    });
    let needed = needed.chain(options.calibrate.iter().map(|path| &**path));
    let is_needed = out.canonicalize().is_ok_and(|out| needed.flat_map(Path::canonicalize).any(|path| path == out));
    ensure!(!is_needed, Input, "will not replace {}, which the model is read from", out.display());
    write(bundle::join(models)?, out, options)
}

/// [`bake`]s a graph built in code, with a value for each of its params.
pub fn bake_graph(
    graph: &Graph,
    params: impl IntoIterator<Item = (impl Into<String>, Tensor)>,
    out: impl AsRef<Path>,
    options: &BakeOptions,
) -> Result<BakeReport> {
    let weights = named(params)?.into_iter().map(|(name, tensor)| (name, tensor.into())).collect();
    ensure!(options.with.is_empty(), Input, "only `bake` adds other models; bake the graph, and then name its file");
    write(frit_import::graph::package(graph.finish()?, weights)?, out.as_ref(), options)
}

fn write(mut package: Package, out: &Path, options: &BakeOptions) -> Result<BakeReport> {
    let BakeOptions { profile, skip, budget, weights_policy, link_weights, password, progress, name, license, .. } =
        options.clone();
    let card = &mut package.card;
    (card.name, card.license) = (name.or(card.name.take()), license.or(card.license.take()));
    if !options.authors.is_empty() {
        card.authors.clone_from(&options.authors);
    }
    let (quant, budgeted, source) = (options.quant.map(|quant| quant.0), budget.is_some(), package.clone());
    let calibrates = budgeted || quant.is_some() || profile == Profile::Size;
    ensure!(calibrates || options.calibrate.is_empty(), Input, "only a lossy bake has a use for files to calibrate on");
    ensure!(
        Source::carried_by(&package).is_none() || !(calibrates || link_weights),
        Unsupported,
        "the model's graph depends on its inputs' values, so its weights can be neither rounded nor linked in a bake"
    );
    let hears = package.main_entry().is_ok_and(|entry| matches!(entry, Entry::Transcribe { .. }));
    ensure!(
        !hears || !budgeted && options.calibrate.is_empty(),
        Unsupported,
        "a model that transcribes cannot be calibrated, so it takes no budget; give it a type to quantize to"
    );
    if hears && calibrates && options.measure.unwrap_or(true) {
        tracing::warn!("what rounding loses is not measured for a model that transcribes");
    }
    let is_program = package.main_entry().is_ok_and(|entry| entry.program().is_some());
    if is_program && calibrates && !budgeted && options.measure.unwrap_or(true) {
        tracing::warn!("what rounding loses is not measured for a program");
    }
    if budgeted {
        package.require_alone("be baked to a budget")?;
    } else if !options.calibrate.is_empty() {
        package.require_graph("be measured on files")?;
    }
    package.prefixes = prefix::blanks(&package, options)?;
    let recipe =
        Recipe { profile, skip, quant, budgeted, weights_policy, linked: link_weights, progress: progress.clone() };
    let mut report = recipe.apply(&mut package)?;

    let (container, threads) = (options.container.stored(), options.threads.unwrap_or(0));
    let writing = WriteOptions { container, link_weights, deflate_files: budgeted, password, threads, progress };
    if let Some(budget) = budget {
        package = study(out, options)?.fit(&package, budget, &|package| frit_package::size(package, out, &writing))?;
        report.fitted(&package);
    } else if report.is_lossy() && options.measure.unwrap_or(true) && !is_program {
        study(out, options)?.measure(&source, &mut package)?;
    }
    prefix::fill(&mut package, options)?;
    report.fidelity = package.card.fidelity.clone().filter(|_| report.is_lossy());
    for companion in &mut package.companions {
        let mut model = companion.package()?.clone();
        bundle::add(&mut report, recipe.apply(&mut model)?);
        *companion = model.into();
    }
    report.file_size = frit_package::write(&package, out, &writing)?;
    Ok(report)
}

fn study(out: &Path, options: &BakeOptions) -> Result<Study> {
    let is_secret = options.password.is_some() || options.source_password.is_some();
    Ok(Study {
        calibration: Calibration { files: options.calibrate.clone(), tokens: options.calibration_tokens },
        cpu: Cpu::new(options.threads)?,
        // Weights that are to be sealed never reach the disk unsealed.
        scratch: (!is_secret).then(|| files::folder_of(out).into()),
        progress: options.progress.clone(),
    })
}

/// Checks every byte of a `.frit` file, of the files that it links to, and of an adapter's base. Of the options, it uses
/// the password, the base and the progress.
pub fn verify(path: impl AsRef<Path>, options: &ModelOptions) -> Result<()> {
    let verify = |path: &Path| frit_package::verify(path, options.password.as_ref(), &options.progress);
    if verify(path.as_ref())?.adapter.is_some() {
        let options = ModelOptions { base: options.base.clone(), ..options.for_another() };
        let applied = adapter::open(path.as_ref(), &options, Merge::Nothing)?.applied;
        let mut bases = applied.iter().flat_map(|it| &it.base).filter(|base| frit_package::is_package(base));
        bases.try_for_each(|base| verify(base).map(drop))?;
    }
    Ok(())
}

/// Whether `path` is a `.frit` file that needs a password.
pub fn is_sealed(path: impl AsRef<Path>) -> bool {
    frit_package::is_sealed(path.as_ref())
}

/// Writes a sealed file's contents to `out`, unsealed.
pub fn decrypt(path: impl AsRef<Path>, out: impl AsRef<Path>, password: &Password) -> Result<()> {
    frit_package::decrypt(path.as_ref(), out.as_ref(), password)
}
