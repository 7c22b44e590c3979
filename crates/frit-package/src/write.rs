//! A package, to a file.

use std::collections::{HashMap, HashSet};
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use frit_base::checksum::Summer;
use frit_base::{Context, ErrorKind, Progress, ProgressUnit, Result, ensure, files};
use frit_ir::{Function, Weight, Weights, text};
use miniz_oxide::deflate::compress_to_vec;

use crate::container::{Sink, dir, flat, zip};
use crate::header::{
    ADAPTER, COMPANIONS, CUSTOM_OPS, Data, ENCODERS, File, HEARING, Header, IMAGE_EMBEDDERS, LINKED_WEIGHTS,
    MAX_INFLATED, Member, PIPELINES, PROGRAMS, Part, Prefix, Record, SPLICES, VOICES, is_plain_char,
};
use crate::link::Linker;
use crate::seal::Sealer;
use crate::tally::Tally;
use crate::{Container, Entry, Package, Password, SavedPrefix, all_threads};

/// Bytes of a dense weight between two reports of progress.
const PIECE: usize = 8 << 20;
/// A smaller file would only grow.
const WORTH_DEFLATING: usize = 1024;
static ZEROS: [u8; 4096] = [0; 4096];

/// How to store a package.
#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    /// What holds the parts.
    pub container: Container,
    /// Refer to the package's [sources](Package::sources) for the weights that lie in them.
    pub link_weights: bool,
    /// Compress the tokenizer and the other carried files.
    pub deflate_files: bool,
    /// Seal the file with this password.
    pub password: Option<Password>,
    /// The threads to use, or 0 for one a core. The file does not depend on it.
    pub threads: usize,
    /// Told of the bytes of weights that are written.
    pub progress: Progress,
}

/// Stores `package` at `path`, which keeps what it held until the new one is whole. Returns the bytes written.
pub fn write(package: &Package, path: &Path, options: &WriteOptions) -> Result<u64> {
    let writer = Writer::new(package, path, options)?;
    if options.container == Container::Dir {
        return dir::write(path, |sink| writer.run(sink));
    }
    files::replace(path, |out| stream(writer, out))
}

/// The bytes that [`write()`] would write, or for a folder a few more. No weight is read.
pub fn size(package: &Package, path: &Path, options: &WriteOptions) -> Result<u64> {
    stream(Writer { blank: true, ..Writer::new(package, path, options)? }, &mut Tally::default())
}

/// Writes a flat file, or else an archive.
fn stream(writer: Writer<'_>, out: &mut (impl Write + Seek)) -> Result<u64> {
    let (options, threads) = (writer.options, writer.threads);
    // Gives what is to go over the first bytes, once the rest is known.
    let fill = |out: &mut dyn Write| match options.container {
        Container::Flat => flat::write(out, |sink| writer.run(sink)),
        _ => zip::write(out, |sink| writer.run(sink)).map(|()| Vec::new()),
    };
    if let Some(password) = &options.password {
        let mut sealer = Sealer::new(&mut *out, password, threads)?;
        let start = fill(&mut sealer)?;
        sealer.finish(&start)?;
    } else {
        let start = fill(out)?;
        out.rewind()?;
        out.write_all(&start)?;
    }
    Ok(out.seek(SeekFrom::End(0))?)
}

type Append<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;

struct Writer<'a> {
    package: &'a Package,
    options: &'a WriteOptions,
    linker: Linker<'a>,
    threads: usize,
    /// Whether zeros stand in for the weights.
    blank: bool,
}

/// A package under way.
struct Parts<'a> {
    sink: &'a mut dyn Sink,
    header: Header,
    /// The names of parts in lower case, as some file systems compare them.
    taken: HashSet<String>,
}

impl<'a> Writer<'a> {
    fn new(package: &'a Package, path: &Path, options: &'a WriteOptions) -> Result<Self> {
        let WriteOptions { container, link_weights, .. } = *options;
        if options.password.is_some() {
            ensure!(container != Container::Dir, Input, "a folder cannot be sealed; choose the container flat or zip");
            ensure!(!link_weights, Input, "a sealed file cannot link its weights, which would stay readable");
        }
        let linkable = !link_weights || !package.sources.is_empty();
        ensure!(linkable, Input, "there is nothing to link to: the weights are not from safetensors or GGUF files");
        let is_free = container == Container::Dir || !path.is_dir();
        ensure!(is_free, Input, "will not replace {}: it is a folder, and the output is a file", path.display());
        let linker = Linker::new(if link_weights { &package.sources } else { &[] }, path)?;
        let threads = if options.threads == 0 { all_threads() } else { options.threads };
        Ok(Self { package, options, linker, threads, blank: false })
    }

    fn run(mut self, sink: &mut dyn Sink) -> Result<Header> {
        let Self { package, threads, .. } = self;
        let mut parts = Parts { sink, header: Header::default(), taken: HashSet::new() };
        let own = self.member(package, &mut parts)?;
        let companions = package.companions.iter().map(|it| self.member(it.package()?, &mut parts));
        let companions = companions.collect::<Result<Vec<_>>>()?;
        for (number, prefix) in package.prefixes.iter().enumerate() {
            parts.add_prefix(&format!("prefixes/{number}"), prefix, threads)?;
        }
        let sources = self.linker.finish(threads)?;
        let models = package.companions.iter().flat_map(|it| it.package()).chain([package]);
        let has_custom_op = models.flat_map(|it| it.functions.values()).any(Function::has_custom_op);
        let encodes = package.all_entries().any(|entry| entry.reading().is_some());
        let pads_or_sees =
            |entry: &crate::Entry| entry.matching().is_some() || entry.reading().is_some_and(|it| it.padding.is_some());
        let features = [
            package.adapter.as_ref().map(|_| ADAPTER),
            (!companions.is_empty()).then_some(COMPANIONS),
            has_custom_op.then_some(CUSTOM_OPS),
            encodes.then_some(ENCODERS),
            package.all_entries().any(pads_or_sees).then_some(IMAGE_EMBEDDERS),
            package.all_entries().any(|entry| matches!(entry, Entry::Transcribe { .. })).then_some(HEARING),
            (!sources.is_empty()).then_some(LINKED_WEIGHTS),
            package.all_entries().any(|entry| matches!(entry, Entry::Pipeline(_))).then_some(PIPELINES),
            package.all_entries().any(|entry| entry.program().is_some()).then_some(PROGRAMS),
            package.all_entries().any(|entry| entry.task() == "see").then_some(SPLICES),
            package.all_entries().any(|entry| matches!(entry, Entry::Speak { .. })).then_some(VOICES),
        ];
        Ok(Header {
            writer: concat!("frit ", env!("CARGO_PKG_VERSION")).into(),
            features: features.into_iter().flatten().map(String::from).collect(),
            prefixes: parts.header.prefixes,
            adapter: package.adapter.clone(),
            companions,
            sources,
            parts: parts.header.parts,
            ..own.into()
        })
    }

    /// Writes the functions, files and weights of one model.
    fn member(&mut self, package: &Package, parts: &mut Parts<'_>) -> Result<Member> {
        let Self { options, threads, blank, .. } = *self;
        let (card, entries, lineage) = (package.card.clone(), package.entries.clone(), package.lineage.clone());
        let mut member = Member { card, entries, lineage, ..Member::default() };
        let mut table = package.weights.clone();
        for (name, function) in &package.functions {
            let part =
                parts.add_bytes("functions", &format!("{name}.txt"), text::print(function, &mut table).as_bytes())?;
            member.functions.insert(name.clone(), part);
        }
        for (name, file) in &package.files {
            let file = match file.get() {
                // The model still runs on token ids, and whatever needs this file gets the error that the source gave.
                Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                    if !blank {
                        tracing::warn!("the package will have no {name}: {cause}");
                    }
                    File::Unsupported(cause.to_string())
                }
                Ok(bytes) if options.deflate_files && (WORTH_DEFLATING..=MAX_INFLATED).contains(&bytes.len()) => {
                    File::Deflated(parts.add_bytes("files", &format!("{name}.deflate"), &compress_to_vec(&bytes, 6))?)
                }
                bytes => File::Part(parts.add_bytes("files", name, &bytes.at(|| name)?)?),
            };
            member.files.insert(name.clone(), file);
        }
        let weights: Vec<_> =
            distinct(&table).into_iter().map(|(weight, names)| (weight, names, self.linker.link(weight))).collect();
        let stored = weights.iter().filter(|(.., link)| link.is_none());
        let (mut done, total) = (0, stored.map(|(weight, ..)| weight.size() as u64).sum());
        for (weight, names, link) in weights {
            let produce = |append: &mut Append<'_>| match weight {
                _ if blank => (0..weight.size())
                    .step_by(ZEROS.len())
                    .try_for_each(|at| append(&ZEROS[..ZEROS.len().min(weight.size() - at)])),
                _ => pieces(weight, threads, &mut |piece| {
                    done += piece.len() as u64;
                    append(piece).map(|()| options.progress.report("writing weights", done, total, ProgressUnit::Bytes))
                }),
            };
            let (shape, data) = match link {
                Some(link) => link,
                None => {
                    let part = parts.add("weights", &format!("{}.bin", names[0]), weight.size(), produce);
                    let part = part.at(|| format!("weight '{}'", names[0]))?;
                    let data = match weight {
                        Weight::Dense(tensor) => Data::Dense { dtype: tensor.dtype().name().into(), part },
                        Weight::Packed(packed) => Data::Panels { format: *packed.format(), part },
                    };
                    (weight.shape().into(), data)
                }
            };
            let (params, constants) = names.into_iter().partition(|name| package.weights.contains_key(name));
            member.weights.push(Record { params, constants, shape, data });
        }
        Ok(member)
    }
}

impl Parts<'_> {
    fn add_bytes(&mut self, folder: &str, name: &str, bytes: &[u8]) -> Result<String> {
        self.add(folder, name, bytes.len(), |append| append(bytes))
    }

    fn add_prefix(&mut self, folder: &str, prefix: &SavedPrefix, threads: usize) -> Result<()> {
        let ids: Vec<_> = prefix.tokens.iter().map(|id| id.to_le_bytes()).collect();
        let tokens = self.add_bytes(folder, "tokens.bin", ids.as_flattened())?;
        let mut states = Vec::new();
        for (number, state) in prefix.states.iter().enumerate() {
            states.push(self.add_bytes(folder, &format!("{number}.bin"), &state.all(threads)?)?);
        }
        self.header.prefixes.push(Prefix { model: prefix.model.clone(), cache: prefix.cache.clone(), tokens, states });
        Ok(())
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

fn pieces(weight: &Weight, threads: usize, append: &mut Append<'_>) -> Result<()> {
    match weight {
        Weight::Dense(tensor) => tensor.bytes().chunks(PIECE).try_for_each(append),
        Weight::Packed(packed) => packed.stream(threads, append),
    }
}
