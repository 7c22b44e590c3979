//! Training any package on a file of data.

mod files;
mod options;

use std::io::Write;
use std::path::{Path, PathBuf};

use frit_base::{Context, Result, ensure};
use frit_import::onnx::Source;
use frit_package::{Package, WriteOptions};
use frit_train::lora::{self, Lora, Merge};
use frit_train::{objective, thaw};

pub use self::options::TrainOptions;
use crate::{Cluster, Tensors, TrainReport, TrainerOptions, adapter, tensors};

/// Trains a model on the CPU, and writes the result as a package.
///
/// The source is anything that [`Model::open`](crate::Model::open) takes. A language model learns from JSON Lines of
/// chats or texts, from plain text or from `input_ids`. Any other model learns from tensors whose first axis is the
/// examples. The same call gives the same bits, and after a kill goes on from its checkpoint beside `out`.
///
/// With a [`cluster`](TrainerOptions#structfield.cluster) all ranks make the same call, and only rank 0 writes.
///
/// ```
/// use frit::TrainOptions;
///
/// let (source, data, out) = ("HuggingFaceTB/SmolLM2-135M-Instruct", "notes.txt", "tuned.frit");
/// # let folder = tempfile::tempdir()?;
/// # let (source, data, out) = (folder.path(), &folder.path().join(data), &folder.path().join(out));
/// # frit_testing::models::Llama::default().write_checkpoint(source);
/// # std::fs::write(data, "Frit is glass that has been melted, quenched and ground.")?;
/// let report = frit::train(source, data, out, &TrainOptions::default().steps(20).lora(8))?;
/// assert!(report.losses[19] < report.losses[0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn train(
    source: impl AsRef<Path>,
    data: impl AsRef<Path>,
    out: impl AsRef<Path>,
    options: &TrainOptions,
) -> Result<TrainReport> {
    let (source, out) = (source.as_ref(), out.as_ref());
    let paths: Vec<PathBuf> = [data.as_ref().into()].into_iter().chain(options.more_data.clone()).collect();
    let checkpoint = out.with_added_extension("checkpoint");
    let cluster = options.trainer.cluster.clone().unwrap_or_else(Cluster::alone);
    let writes = cluster.rank() == 0;
    let outputs = Vec::from_iter([out, &checkpoint].into_iter().chain(options.curve.as_deref()).filter(|_| writes));
    options.check().and_then(|()| files::check_writable(&outputs))?;

    // A pair that lay beside its weight would stay as it is.
    let keeps_weights = options.lora.is_some() || options.sae.is_some();
    let base = adapter::open(source, &options.opening(), if keeps_weights { Merge::Nothing } else { Merge::All })?;
    base.require_alone("be trained")?;
    let read = base.sources.iter().map(|(path, _)| &**path).chain(options.weights.as_deref()).chain([source]);
    files::check_spares(&outputs, read.chain(paths.iter().map(|path| tensors::locate(path).1)))?;
    let is_fixed = Source::carried_by(&base).is_none();
    ensure!(is_fixed, Unsupported, "the model's graph depends on its inputs' values, so it cannot be trained");
    let (entry, data) = (base.main_entry()?.clone(), files::read_data(&paths, &base, options)?);
    let job = options.job(&entry, &data, &checkpoint)?;

    let lora = options.lora.map(|rank| Lora { rank, alpha: options.lora_alpha, seed: options.seed });
    let (mut package, TrainerOptions { train, freeze, threads, .. }) = (base.clone(), &options.trainer);
    let sae = crate::sae::wanted(options)?;
    let names = match &lora {
        _ if sae.is_some() => Vec::new(),
        Some(lora) => {
            writes.then(|| adapter::place(source, &base, out)).transpose()?;
            lora::attach(&mut package, lora, train, freeze)?
        }
        None => thaw(&mut package, train, freeze)?,
    };
    // Weights that are trained have no use for their old values.
    let base = keeps_weights.then_some(base);
    let model = frit_opt::stateless(package.function(entry.function())?)?;
    let first = names.iter().filter_map(|name| package.weights.remove_entry(name)).collect();
    let (loss, first) = match &sae {
        Some(sae) => frit_train::sae::objective(&model, sae)?,
        None => (objective(&model, &data, options.loss, options.loss_on.as_deref())?, first),
    };
    let (mut report, trained) = job.run(&loss, first, &package.weights, &data)?;

    let write = |trained: Result<Option<Tensors>>| {
        // The curve matters most when the run fails, and the run's error more than the curve's.
        if let Some(trained) = trained.inspect_err(|_| _ = draw(&report, out, options))? {
            let result = match (&base, &lora, &sae) {
                (Some(base), _, Some(sae)) => frit_train::sae::package(base, sae, trained)?,
                (Some(base), Some(lora), _) => adapter::package(source, base, lora, trained, out)?,
                _ => with_trained(package, trained),
            };
            let TrainOptions { password, progress, .. } = options.clone();
            let writing = WriteOptions { password, progress, threads: threads.unwrap_or(0), ..WriteOptions::default() };
            report.file_size = Some(frit_package::write(&result, out, &writing)?);
            report.checkpoint.take().map_or(Ok(()), std::fs::remove_file).at(|| checkpoint.display())?;
        }
        draw(&report, out, options)
    };
    // No rank may end the job before rank 0 has written.
    let written = if writes { write(trained) } else { trained.map(drop) };
    cluster.agree("writing the result", written).map(|()| report)
}

fn draw(report: &TrainReport, out: &Path, options: &TrainOptions) -> Result<()> {
    let Some(path) = &options.curve else { return Ok(()) };
    let curve = report.curve(&out.file_name().unwrap_or_default().to_string_lossy());
    frit_base::files::replace(path, |file| Ok(file.write_all(curve.as_bytes())?))
}

/// `package` with new weights, which is no longer the Hub's model.
fn with_trained(mut package: Package, trained: Tensors) -> Package {
    package.weights.extend(trained.into_iter().map(|(name, value)| (name, value.into())));
    for key in ["hub_id", "hub_revision"] {
        let origin = package.card.metadata.remove(key);
        package.card.metadata.extend(origin.map(|value| (format!("base_{key}"), value)));
    }
    package
}
