//! The files that a run reads and writes.

use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf, is_separator};

use frit_base::{Context, Result, bail, ensure, error, files};
use frit_engine::{Text, named};
use frit_ir::Dim;
use frit_ir::step::LOGITS;
use frit_package::{Entry, Package, splice};
use frit_train::{Data, Limits, Rows, Sequences};

use crate::{TrainOptions, tensors};

/// The tokens in a piece of text, unless the caller gives a context.
const WINDOW: usize = 512;

fn ends_in(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|it| endings.iter().any(|ending| it.eq_ignore_ascii_case(ending)))
}

/// Reads and checks all examples for the main function of `package`.
pub fn read_data(paths: &[PathBuf], package: &Package, options: &TrainOptions) -> Result<Data> {
    let entry = package.main_entry()?;
    let function = package.function(entry.function())?;
    let holds_tensors = |path: &PathBuf| ends_in(path, &["safetensors", "npy", "npz"]);
    let read_tensors = || named(tensors::read_inputs(paths)?);
    let place = || Vec::from_iter(paths.iter().map(|path| path.display().to_string())).join(", ");
    let &Entry::Generate { context: own, .. } = entry else {
        ensure!(options.context.is_none(), Input, "only a language model takes a context");
        if let Some(text) = paths.iter().find(|path| ends_in(path, &["jsonl", "ndjson", "json", "txt", "csv"])) {
            bail!(Input, "{}: only a language model trains on text; this one takes tensors", text.display());
        }
        let rows = match entry.reading() {
            Some(reading) => Rows::for_encoder(read_tensors()?, reading.context),
            None => Rows::new(read_tensors()?, function),
        };
        return rows.map(Data::Rows).at(place);
    };
    let logits = function.outputs.iter().find(|(name, _)| **name == *LOGITS);
    let vocab = logits.and_then(|&(_, id)| function.ty(id).shape.last().and_then(Dim::as_size));
    let vocab = vocab.ok_or_else(|| error!(Graph, "the model gives no {LOGITS} of a fixed width"))?;
    let context = options.context.unwrap_or(own);
    ensure!(context <= own, Limit, "the model's context holds {own} tokens, not {context}");
    let limits =
        Limits { vocab, context, window: options.context.unwrap_or(own.min(WINDOW)), splice: splice::width(function) };
    Ok(Data::Sequences(if paths.iter().any(holds_tensors) {
        Sequences::from_tensors(&read_tensors()?, limits).at(place)?
    } else {
        Sequences::read(paths, &Text::new(package.files.clone()), limits, &options.progress)?
    }))
}

/// Finds out now whether each of the `outputs` can be written later, and that they are different files.
pub fn check_writable(outputs: &[&Path]) -> Result<()> {
    let mut places = Vec::new();
    for path in outputs {
        let mut check = || {
            let name = path.file_name().filter(|_| !path.to_string_lossy().ends_with(is_separator));
            let is_file = path.metadata().map(|old| old.is_file());
            let is_file = is_file.or_else(|cause| if cause.kind() == NotFound { Ok(true) } else { Err(cause) })?;
            let Some(name) = name.filter(|_| is_file) else { bail!(Input, "it is not a regular file") };
            files::spool(files::folder_of(path), |probe| Ok(probe.write_all(&[0])?))?;
            let place = files::folder_of(path).canonicalize()?.join(name);
            ensure!(!places.contains(&place), Input, "the result, its checkpoint and the curve each need a file");
            places.push(place);
            Ok(())
        };
        check().at(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Refuses `outputs` that are among the files that the run has `read`, or that are parts of such a folder.
pub fn check_spares<'a>(outputs: &[&Path], read: impl Iterator<Item = &'a Path>) -> Result<()> {
    let read = Vec::from_iter(read.flat_map(Path::canonicalize));
    for (path, place) in outputs.iter().filter_map(|path| Some((path, path.canonicalize().ok()?))) {
        // A checkpoint's files may be links, and an earlier run may have left its own results among them.
        let folder = files::folder_of(path).canonicalize()?;
        let is_ours = ends_in(path, &["frit", "svg", "checkpoint"]);
        let is_read = read.iter().any(|read| *read == place || folder.starts_with(read) && !is_ours);
        ensure!(!is_read, Input, "will not replace {}, which the model or the data is read from", path.display());
    }
    Ok(())
}
