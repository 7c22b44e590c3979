//! A package, to a file.

use std::collections::{HashMap, HashSet};
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use frit_base::checksum::Summer;
use frit_base::{Context, ErrorKind, Progress, Result, Unit, ensure, files};
use frit_ir::{Weight, Weights, text};
use frit_quant::{Layout, Packed, Source};

use crate::container::{Sink, dir, flat, zip};
use crate::header::{Data, File, Header, LINKED_WEIGHTS, Part, Record, is_plain_char};
use crate::link::Linker;
use crate::seal::Sealer;
use crate::{Container, Package, Password, all_threads};

/// Bytes of a weight that are in memory at a time, unless one panel is larger.
const PIECE: usize = 8 << 20;

/// How to store a package.
#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    /// What holds the parts.
    pub container: Container,
    /// Refer to the package's [sources](Package::sources) for the weights that lie in them.
    pub link_weights: bool,
    /// Seal the file with this password.
    pub password: Option<Password>,
    /// The threads to use, or 0 for one a core. The file does not depend on it.
    pub threads: usize,
    /// Told of the bytes of weights that are written.
    pub progress: Progress,
}

/// Stores `package` at `path`, which keeps what it held until the new one is whole. Returns the bytes written.
pub fn write(package: &Package, path: &Path, options: &WriteOptions) -> Result<u64> {
    let WriteOptions { container, link_weights, ref password, .. } = *options;
    if password.is_some() {
        ensure!(container != Container::Dir, Input, "a folder cannot be sealed; choose the container flat or zip");
        ensure!(!link_weights, Input, "a sealed file cannot link its weights, which would stay readable");
    }
    let linkable = !link_weights || !package.sources.is_empty();
    ensure!(linkable, Input, "there is nothing to link to: the weights are not from safetensors or GGUF files");
    let linker = Linker::new(if link_weights { &package.sources } else { &[] }, path)?;
    let threads = if options.threads == 0 { all_threads() } else { options.threads };
    let fill = |sink: &mut dyn Sink| {
        let (header, taken) = Default::default();
        Writer { sink, header, taken, threads, progress: &options.progress, done: 0, total: 0 }.run(package, linker)
    };
    if container == Container::Dir {
        return dir::write(path, fill);
    }
    ensure!(!path.is_dir(), Input, "will not replace {}: it is a folder, and the output is a file", path.display());
    // Gives what is to go over the first bytes, once the rest is known.
    let stream = |out: &mut dyn Write| match container {
        Container::Zip => zip::write(out, fill).map(|()| Vec::new()),
        _ => flat::write(out, fill),
    };
    files::replace(path, |out| {
        if let Some(password) = password {
            let mut sealer = Sealer::new(&mut *out, password, threads)?;
            let start = stream(&mut sealer)?;
            sealer.finish(&start)?;
        } else {
            let start = stream(out)?;
            out.rewind()?;
            out.write_all(&start)?;
        }
        Ok(out.seek(SeekFrom::End(0))?)
    })
}

type Append<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;

struct Writer<'a> {
    sink: &'a mut dyn Sink,
    header: Header,
    /// The names of parts in lower case, as some file systems compare them.
    taken: HashSet<String>,
    threads: usize,
    progress: &'a Progress,
    done: u64,
    total: u64,
}

impl Writer<'_> {
    fn run(mut self, package: &Package, mut linker: Linker<'_>) -> Result<Header> {
        let mut table = package.weights.clone();
        for (name, function) in &package.functions {
            let part =
                self.add_bytes("functions", &format!("{name}.txt"), text::print(function, &mut table).as_bytes())?;
            self.header.functions.insert(name.clone(), part);
        }
        for (name, file) in &package.files {
            let file = match file.get() {
                // The model still runs on token ids, and whatever needs this file gets the error that the source gave.
                Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                    tracing::warn!("the package will have no {name}: {cause}");
                    File::Unsupported(cause.to_string())
                }
                bytes => File::Part(self.add_bytes("files", name, &bytes.at(|| name)?)?),
            };
            self.header.files.insert(name.clone(), file);
        }
        let weights: Vec<_> =
            distinct(&table).into_iter().map(|(weight, names)| (weight, names, linker.link(weight))).collect();
        self.total = weights.iter().filter(|(.., link)| link.is_none()).map(|(weight, ..)| weight.size() as u64).sum();
        for (weight, names, link) in weights {
            let (shape, data) = match link {
                Some(link) => link,
                None => {
                    (weight.shape().into(), self.add_weight(&names[0], weight).at(|| format!("weight '{}'", names[0]))?)
                }
            };
            let (params, constants) = names.into_iter().partition(|name| package.weights.contains_key(name));
            self.header.weights.push(Record { params, constants, shape, data });
        }
        let sources = linker.finish(self.threads)?;
        Ok(Header {
            writer: concat!("frit ", env!("CARGO_PKG_VERSION")).into(),
            features: Vec::from_iter((!sources.is_empty()).then(|| LINKED_WEIGHTS.into())),
            card: package.card.clone(),
            entries: package.entries.clone(),
            sources,
            ..self.header
        })
    }

    fn add_weight(&mut self, name: &str, weight: &Weight) -> Result<Data> {
        let Self { threads, progress, total, mut done, .. } = *self;
        let part = self.add("weights", &format!("{name}.bin"), weight.size(), |append| {
            let mut append = |piece: &[u8]| {
                append(piece)?;
                done += piece.len() as u64;
                progress.report("writing weights", done, total, Unit::Bytes);
                Ok(())
            };
            match weight {
                Weight::Dense(tensor) => tensor.bytes().chunks(PIECE).try_for_each(append),
                Weight::Packed(packed) => stream_panels(packed, threads, &mut append),
            }
        })?;
        self.done = done;
        Ok(match weight {
            Weight::Dense(tensor) => Data::Dense { dtype: tensor.dtype().name().into(), part },
            Weight::Packed(packed) => Data::Panels { format: *packed.format(), part },
        })
    }

    fn add_bytes(&mut self, folder: &str, name: &str, bytes: &[u8]) -> Result<String> {
        self.add(folder, name, bytes.len(), |append| append(bytes))
    }

    /// Adds the part whose `size` bytes `produce` gives, and returns its name.
    fn add(
        &mut self,
        folder: &str,
        name: &str,
        size: usize,
        produce: impl FnOnce(&mut Append<'_>) -> Result<()>,
    ) -> Result<String> {
        let name = self.unused_name(folder, name);
        let offset = self.sink.begin(&name, size)?;
        let mut summer = Summer::default();
        produce(&mut |piece| {
            summer.add(piece);
            self.sink.append(piece)
        })?;
        self.header.parts.insert(name.clone(), Part::new(offset, size, &summer.finish()));
        Ok(name)
    }

    /// A valid name for a part, as near to `name` as can be.
    fn unused_name(&mut self, folder: &str, name: &str) -> String {
        let plain: String = name.chars().take(200).map(|c| if is_plain_char(c) { c } else { '_' }).collect();
        let (mut name, mut number) = (format!("{folder}/{plain}"), self.taken.len());
        let mut valid = !plain.is_empty() && !plain.starts_with('.');
        while !(valid && self.taken.insert(name.to_lowercase())) {
            (name, number, valid) = (format!("{folder}/{number}-{plain}"), number + 1, true);
        }
        name
    }
}

/// Each weight once, with its names. The dense ones come first, so that opening reads one stretch of the file.
fn distinct(table: &Weights) -> Vec<(&Weight, Vec<String>)> {
    let (mut weights, mut places) = (Vec::new(), HashMap::new());
    for (name, weight) in table {
        let identity = match weight {
            Weight::Packed(packed) => packed.identity(),
            Weight::Dense(tensor) => tensor.bytes().first().map_or(0, |first| std::ptr::from_ref(first).addr()),
        };
        let place = *places.entry((identity, weight.dtype(), weight.shape())).or_insert_with(|| {
            weights.push((weight, Vec::new()));
            weights.len() - 1
        });
        weights[place].1.push(name.clone());
    }
    weights.sort_by_key(|(weight, _)| matches!(weight, Weight::Packed(_)));
    weights
}

/// Gives a weight's panels a piece at a time, and keeps none of them.
fn stream_panels(packed: &Packed, threads: usize, append: &mut Append<'_>) -> Result<()> {
    let panel = Layout::new(packed.format(), packed.columns()).panel;
    let (total, per_piece) = (packed.size() / panel, (PIECE / panel).max(1));
    let mut piece = Vec::new();
    for first in (0..total).step_by(per_piece) {
        let count = per_piece.min(total - first);
        if let Source::Panels(panels) = packed.source() {
            append(panels.get(0, first, count)?)?;
        } else {
            piece.clear();
            piece.resize(count * panel, 0);
            packed.lay_out(first, &mut piece, threads)?;
            append(&piece)?;
        }
    }
    Ok(())
}
