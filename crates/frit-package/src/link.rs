//! Weights that stay in the files they came from.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use frit_base::checksum::{self, CHUNK};
use frit_base::{Bytes, Context, Result, bail, ensure, error, files, parallel};
use frit_ir::Weight;
use frit_quant::{Packed, Source};

use crate::all_threads;
use crate::header::{Data, MAX_SELECTIONS, Part, Span};

/// Finds weights in the files that a package was read from.
pub struct Linker<'a> {
    /// Each file's path from the output's folder, its bytes, and whether a weight was found in it.
    sources: Vec<(String, &'a Bytes, bool)>,
}

impl<'a> Linker<'a> {
    pub fn new(sources: &'a [(PathBuf, Bytes)], output: &Path) -> Result<Self> {
        let replaced = output.canonicalize().ok();
        let folder = resolved(files::folder_of(replaced.as_deref().filter(|path| path.is_dir()).unwrap_or(output)))?;
        let source = |(path, bytes): &'a (PathBuf, Bytes)| {
            ensure!(replaced != Some(resolved(path)?), Input, "cannot both link to {} and replace it", path.display());
            Ok((relative(&folder, &in_resolved_folder(path)?)?, bytes, false))
        };
        Ok(Self { sources: sources.iter().map(source).collect::<Result<_>>()? })
    }

    /// The shape and the recipe of `weight`, unless it was computed.
    pub fn link(&mut self, weight: &Weight) -> Option<(Vec<usize>, Data)> {
        let mut packed = match weight {
            Weight::Packed(packed) => packed,
            Weight::Dense(tensor) => {
                let data = Data::LinkedDense { dtype: tensor.dtype().name().into(), span: self.find(tensor.bytes())? };
                return Some((tensor.shape().into(), data));
            }
        };
        let mut selections = Vec::new();
        while let Source::Selected { from, rows } = packed.source() {
            selections.insert(0, rows.clone());
            (selections.len() <= MAX_SELECTIONS && is_subset(from, rows)).then_some(())?;
            packed = from;
        }
        let Source::Encoded { encoding, bytes } = packed.source() else { return None };
        Some((packed.shape().into(), Data::LinkedRows { encoding: encoding.id, span: self.find(bytes)?, selections }))
    }

    fn find(&mut self, bytes: &[u8]) -> Option<Span> {
        self.sources.iter_mut().find_map(|(path, file, used)| {
            let offset = bytes.as_ptr().addr().checked_sub(file.as_ptr().addr())?;
            (!bytes.is_empty() && offset + bytes.len() <= file.len()).then(|| {
                *used = true;
                Span { source: path.clone(), offset, size: bytes.len() }
            })
        })
    }

    /// The size and checksums of each file that a weight was found in.
    pub fn finish(self, threads: usize) -> Result<BTreeMap<String, Part>> {
        let describe =
            |(path, bytes, _): (String, &Bytes, bool)| Ok((path, Part::new(None, bytes.len(), &sums(bytes, threads)?)));
        self.sources.into_iter().filter(|&(.., used)| used).map(describe).collect()
    }
}

/// The checksum of each chunk.
pub fn sums(bytes: &[u8], threads: usize) -> Result<Vec<u64>> {
    let mut sums = vec![0; bytes.len().div_ceil(CHUNK)];
    parallel::for_each(threads, bytes.chunks(CHUNK).zip(&mut sums), |(chunk, sum)| {
        *sum = checksum::sum(chunk);
        Ok(())
    })?;
    Ok(sums)
}

/// An absolute path with no link in it.
pub fn resolved(path: &Path) -> Result<PathBuf> {
    path.canonicalize().at(|| path.display())
}

/// The absolute path of a file. The file itself may be a link, as in the Hub's cache, whose name says more than its target's.
pub fn in_resolved_folder(file: &Path) -> Result<PathBuf> {
    Ok(resolved(files::folder_of(file))?.join(file.file_name().unwrap_or_default()))
}

/// The way from `folder` to `file`, both absolute, with `/` between its steps.
pub fn relative(folder: &Path, file: &Path) -> Result<String> {
    let shared = folder.components().zip(file.components()).take_while(|(a, b)| a == b).count();
    let up = folder.components().skip(shared).map(|_| Component::ParentDir);
    let steps: Option<Vec<_>> =
        up.chain(file.components().skip(shared)).map(|step| step.as_os_str().to_str()).collect();
    let steps = steps.filter(|_| shared > 0);
    Ok(steps.ok_or_else(|| error!(Input, "no relative path in UTF-8 leads to {}", file.display()))?.join("/"))
}

/// Whether `rows` are no more than a matrix has, so that a recipe cannot make a weight grow.
fn is_subset(from: &Packed, rows: &[Range<usize>]) -> bool {
    let available = from.shape()[from.shape().len() - 2];
    rows.iter().try_fold(available, |left, range| left.checked_sub(range.len())).is_some()
}

/// What is left of `weight` after each selection of rows in turn.
pub fn select(weight: Packed, selections: &[Vec<Range<usize>>]) -> Result<Packed> {
    let count = selections.len();
    ensure!(count <= MAX_SELECTIONS, Limit, "has {count} selections of rows; the limit is {MAX_SELECTIONS}");
    selections.iter().try_fold(weight, |from, rows| {
        ensure!(is_subset(&from, rows), Format, "selects more rows than there are");
        from.selected(rows.iter().cloned())
    })
}

/// Maps and checks a file that the package at `package` links to.
pub fn open(package: &Path, source: &str, part: &Part) -> Result<(PathBuf, Bytes)> {
    ensure!(Path::new(source).is_relative(), Format, "the path of the linked file '{source}' is not relative");
    let path = files::folder_of(&package.canonicalize()?).join(source);
    if !path.is_file() {
        bail!(NotFound, "the linked file {} is missing", path.display());
    }
    let bytes = part.guard(files::map(&path)?, format!("the linked file {}", path.display()))?.all(all_threads())?;
    Ok((path, bytes))
}
