//! A file, to a package.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use frit_base::checksum::Checked;
use frit_base::{Bytes, Context, Deferred, Progress, ProgressUnit, Result, bail, ensure, error, files};
use frit_ir::{DType, Tensor, Weight, Weights, text};
use frit_quant::Packed;
use frit_quant::ggml::Encoding;

use crate::container::{Contents, dir, flat, zip};
use crate::header::{Data, File, Header, MAX_INFLATED, Member, Prefix, Record, Span, VERSION};
use crate::{Companion, Container, Package, Password, SavedPrefix, Stored, all_threads, link, seal};

/// Opens the package at `path`. Its packed weights and its files are mapped, and checked as they are used.
///
/// `password` is ignored if the file is not sealed.
pub fn open(path: &Path, password: Option<&Password>) -> Result<Package> {
    Ok(load(path, password)?.package)
}

/// Opens the bytes of a package's file, which errors call `name`.
pub fn from_bytes(name: &Path, file: Bytes, password: Option<&Password>) -> Result<Package> {
    // Weights are read where they lie, so they must start on a cache line, as they do in a mapping.
    Ok(decode(name, Some(file.aligned(64)?), password, false)?.package)
}

/// Checks every byte of the package at `path`, and of the files that it links to, and opens it.
pub fn verify(path: &Path, password: Option<&Password>, progress: &Progress) -> Result<Package> {
    let Loaded { package, parts, header, container, file } = load(path, password)?;
    let (mut done, total) = (0, parts.iter().map(|part| part.unchecked().len() as u64).sum());
    for part in parts {
        done += part.all(all_threads())?.len() as u64;
        progress.report("verifying", done, total, ProgressUnit::Bytes);
    }
    package.companions.iter().try_for_each(|companion| companion.package().map(drop))?;
    match (container, file) {
        (Container::Flat, Some(file)) => flat::verify(&file, &header),
        (Container::Zip, Some(file)) => zip::verify(&file),
        _ => Ok(()),
    }
    .at(|| path.display())?;
    Ok(package)
}

struct Loaded {
    package: Package,
    header: Header,
    parts: Vec<Checked>,
    container: Container,
    /// All bytes, decrypted if need be, unless the package is a folder.
    file: Option<Bytes>,
}

fn load(path: &Path, password: Option<&Password>) -> Result<Loaded> {
    let file = (!path.is_dir()).then(|| files::map(path)).transpose()?;
    decode(path, file, password, true)
}

/// Without a `file`, the package is the folder at `path`.
fn decode(path: &Path, file: Option<Bytes>, password: Option<&Password>, may_link: bool) -> Result<Loaded> {
    let sealed = file.as_ref().is_some_and(|file| file.starts_with(seal::MAGIC));
    let loaded = || {
        let file = file.map(|file| if sealed { seal::unseal(&file, password) } else { Ok(file) }).transpose()?;
        let Contents { container, mut header, parts } =
            file.as_ref().map_or_else(|| dir::read(path), Contents::of_file)?;
        ensure!(
            may_link || header.sources.is_empty(),
            Unsupported,
            "links to other files, so it must be opened by its path"
        );
        let source = |(name, part): (&String, _)| Ok((name.clone(), link::open(path, name, part)?));
        let sources = header.sources.iter().map(source).collect::<Result<_>>()?;
        let members = std::mem::take(&mut header.companions);
        let mut reader = Reader { path, header: &header, unclaimed: parts, claimed: Vec::new(), sources };
        let stored = Stored {
            version: VERSION,
            writer: header.writer.clone(),
            features: header.features.clone(),
            container,
            sealed,
            linked: !header.sources.is_empty(),
            checksum: header.checksum,
        };
        let companions = members.into_iter().map(|member| reader.companion(member, &stored)).collect::<Result<_>>()?;
        let package = Package { stored: Some(stored), companions, ..reader.package()? };
        Result::<_>::Ok(Loaded { package, parts: reader.finish()?, header, container, file })
    };
    loaded().at(|| path.display())
}

struct Reader<'a> {
    path: &'a Path,
    header: &'a Header,
    /// A part has one user, so the work of opening is bounded by the file's size.
    unclaimed: BTreeMap<String, Bytes>,
    claimed: Vec<Checked>,
    sources: BTreeMap<String, (PathBuf, Bytes)>,
}

impl Reader<'_> {
    fn package(&mut self) -> Result<Package> {
        let header = self.header;
        let mut package = Package { entries: header.entries.clone(), card: header.card.clone(), ..Package::default() };
        (package.lineage, package.adapter) = (header.lineage.clone(), header.adapter.clone());
        let mut table = Weights::new();
        for record in &header.weights {
            let Some(name) = record.names().next() else { bail!(Format, "a weight has no name") };
            let weight = self.weight(name, record).at(|| format!("weight '{name}'"))?;
            for name in record.names() {
                ensure!(table.insert(name.clone(), weight.clone()).is_none(), Format, "has the weight '{name}' twice");
            }
            package.weights.extend(record.params.iter().map(|name| (name.clone(), weight.clone())));
        }
        for (name, part) in &header.functions {
            let function = self.read(part).and_then(|bytes| text::parse(files::text(&bytes)?, &table));
            package.functions.insert(name.clone(), function.at(|| format!("function '{name}'"))?);
        }
        for (name, file) in &header.files {
            let (what, deflated) =
                (format!("the file '{name}' in {}", self.path.display()), matches!(file, File::Deflated(_)));
            let bytes = match file {
                File::Part(part) | File::Deflated(part) => Ok(self.claim(part, what.clone())?),
                File::Unsupported(cause) => Err(error!(Unsupported, "{cause}")),
            };
            let read =
                move || bytes?.all(1).and_then(|bytes| if deflated { inflate(&bytes).at(|| what) } else { Ok(bytes) });
            package.files.insert(name.clone(), Deferred::new(read));
        }
        package.prefixes = header.prefixes.iter().map(|prefix| self.prefix(prefix)).collect::<Result<_>>()?;
        package.sources = self.sources.values().cloned().collect();
        Ok(package)
    }

    /// Sets the parts of `member` aside for a reader of its own, which starts at its first use.
    fn companion(&mut self, member: Member, stored: &Stored) -> Result<Companion> {
        let (mut unclaimed, mut parts) = (BTreeMap::new(), BTreeMap::new());
        for name in member.parts() {
            let bytes = self.claim(name, format!("the part '{name}' in {}", self.path.display()))?;
            unclaimed.insert(name.clone(), bytes.unchecked().clone());
            parts.extend(self.header.parts.get(name).map(|part| (name.clone(), part.clone())));
        }
        let (path, sources, stored) = (self.path.to_owned(), self.sources.clone(), Some(stored.clone()));
        let header = Header { parts, ..member.into() };
        Ok(Companion::new(header.entries.clone(), move || {
            let mut reader = Reader { path: &path, header: &header, unclaimed, claimed: Vec::new(), sources };
            Ok(Package { stored, ..reader.package().at(|| path.display())? })
        }))
    }

    fn weight(&mut self, name: &str, Record { shape, data, .. }: &Record) -> Result<Weight> {
        Ok(match data {
            Data::Dense { dtype, part } => dense(dtype, shape, self.read(part)?)?,
            Data::LinkedDense { dtype, span } => dense(dtype, shape, self.linked(span)?)?,
            Data::Panels { format, part } => {
                let bytes = self.claim(part, format!("the weight '{name}' in {}", self.path.display()))?;
                Packed::from_checked_panels(shape, *format, bytes)?.into()
            }
            Data::LinkedRows { encoding, span, selections } => {
                link::select(Encoding::from_id(*encoding)?.weight(shape, self.linked(span)?)?, selections)?.into()
            }
        })
    }

    fn prefix(&mut self, Prefix { model, cache, tokens, states }: &Prefix) -> Result<SavedPrefix> {
        let bytes = self.read(tokens)?;
        let (ids, []) = bytes.as_chunks() else { bail!(Format, "the part '{tokens}' ends within a token") };
        let states =
            states.iter().map(|part| self.claim(part, format!("the part '{part}' in {}", self.path.display())));
        Ok(SavedPrefix {
            model: model.clone(),
            cache: cache.clone(),
            tokens: ids.iter().copied().map(u32::from_le_bytes).collect(),
            states: states.collect::<Result<_>>()?,
        })
    }

    /// A part that is checked now.
    fn read(&mut self, part: &str) -> Result<Bytes> {
        self.claim(part, format!("the part '{part}'"))?.all(all_threads())
    }

    /// A part that is checked as it is used, and that errors call `what`.
    fn claim(&mut self, name: &str, what: String) -> Result<Checked> {
        let Some((bytes, part)) = self.unclaimed.remove(name).zip(self.header.parts.get(name)) else {
            bail!(Format, "the part '{name}' is not listed, or has two users");
        };
        let checked = part.guard(bytes, what)?;
        self.claimed.push(checked.clone());
        Ok(checked)
    }

    fn linked(&self, Span { source, offset, size }: &Span) -> Result<Bytes> {
        let Some((_, file)) = self.sources.get(source) else {
            bail!(Format, "the linked file '{source}' is not listed")
        };
        file.part(*offset, *size).at(|| source)
    }

    /// All parts, with those that only a later writer knows a use for.
    fn finish(mut self) -> Result<Vec<Checked>> {
        while let Some(name) = self.unclaimed.keys().next().cloned() {
            self.claim(&name, format!("the part '{name}' in {}", self.path.display()))?;
        }
        Ok(self.claimed)
    }
}

fn inflate(bytes: &[u8]) -> Result<Bytes> {
    let inflated = miniz_oxide::inflate::decompress_to_vec_with_limit(bytes, MAX_INFLATED);
    inflated
        .map(Bytes::new)
        .map_err(|cause| error!(Format, "does not inflate to at most {MAX_INFLATED} bytes: {cause}"))
}

fn dense(dtype: &str, shape: &[usize], bytes: Bytes) -> Result<Weight> {
    let Some(&dtype) = DType::ALL.iter().find(|known| known.name() == dtype) else {
        bail!(Unsupported, "has the type '{dtype}', which this frit does not know");
    };
    Ok(Tensor::from_bytes(dtype, shape, bytes)?.into())
}
