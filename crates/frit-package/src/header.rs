//! The preamble and the header, which say what a package holds and where.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use frit_base::checksum::{self, Checked};
use frit_base::{Bytes, Result, bail, ensure, error};
use frit_quant::Format;
use serde::{Deserialize, Serialize};

use crate::{Adapter, Card, Entry, Lineage, Place};

pub const MAGIC: &[u8; 8] = b"FRITPACK";
pub const VERSION: u32 = 1;
pub const LINKED_WEIGHTS: &str = "linked_weights";
pub const ENCODERS: &str = "encoders";
pub const IMAGE_EMBEDDERS: &str = "image_embedders";
pub const HEARING: &str = "hearing";
pub const SPLICES: &str = "splices";
pub const VOICES: &str = "voices";
pub const COMPANIONS: &str = "companions";
pub const PIPELINES: &str = "pipelines";
pub const PROGRAMS: &str = "programs";
pub const CUSTOM_OPS: &str = "custom_ops";
pub const ADAPTER: &str = "adapter";
/// The features that this reader implements.
const FEATURES: &[&str] = &[
    ADAPTER,
    COMPANIONS,
    CUSTOM_OPS,
    PIPELINES,
    PROGRAMS,
    ENCODERS,
    IMAGE_EMBEDDERS,
    HEARING,
    LINKED_WEIGHTS,
    SPLICES,
    VOICES,
];

const MAX_HEADER: u64 = 128 << 20;
const MAX_ITEMS: usize = 1 << 20;
const MAX_RANK: usize = 32;
const MAX_SOURCES: usize = 4096;
pub const MAX_INFLATED: usize = 256 << 20;
pub const MAX_SELECTIONS: usize = 8;

/// Where the header is, and its checksum.
pub struct Preamble {
    pub offset: u64,
    pub size: u64,
    sum: u64,
}

impl Preamble {
    pub const SIZE: usize = 40;

    /// The preamble of a `header` that starts at `offset`.
    pub fn encode(header: &[u8], offset: u64) -> Vec<u8> {
        let fields = [VERSION.into(), offset, header.len() as u64, checksum::sum(header)].map(u64::to_le_bytes);
        [MAGIC, fields.as_flattened()].concat()
    }

    pub fn decode(bytes: &Bytes) -> Result<Self> {
        ensure!(bytes.iter().zip(MAGIC).all(|(a, b)| a == b), Format, "not a frit package, or its start is damaged");
        let bytes = bytes.part(0, Self::SIZE)?;
        let [version, offset, size, sum] = [1, 2, 3, 4].map(|field| u64::from_le_bytes(bytes.as_chunks().0[field]));
        check_version(version)?;
        check_size(size)?;
        Ok(Self { offset, size, sum })
    }
}

pub fn check_version(version: u64) -> Result<()> {
    ensure!(
        version == u64::from(VERSION),
        Unsupported,
        "has format version {version}; this frit reads version {VERSION}"
    );
    Ok(())
}

fn check_size(size: u64) -> Result<()> {
    ensure!(size <= MAX_HEADER, Limit, "has a header of {size} bytes; the limit is {MAX_HEADER}");
    Ok(())
}

/// Fields that a reader does not know are ignored: whatever it must know is named in `features`.
#[derive(Default, Serialize, Deserialize)]
pub struct Header {
    pub writer: String,
    pub features: Vec<String>,
    pub card: Card,
    pub entries: BTreeMap<String, Entry>,
    /// The part that holds each function's text.
    pub functions: BTreeMap<String, String>,
    pub files: BTreeMap<String, File>,
    pub weights: Vec<Record>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prefixes: Vec<Prefix>,
    #[serde(default, skip_serializing_if = "Lineage::is_empty")]
    pub lineage: Lineage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adapter: Option<Adapter>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub companions: Vec<Member>,
    /// The files that linked weights lie in, by relative path.
    pub sources: BTreeMap<String, Part>,
    pub parts: BTreeMap<String, Part>,
    /// Of the bytes that it was read from.
    #[serde(skip)]
    pub checksum: u64,
}

/// The fields of a header that each model in it has for itself.
#[derive(Default, Serialize, Deserialize)]
pub struct Member {
    pub card: Card,
    pub entries: BTreeMap<String, Entry>,
    pub functions: BTreeMap<String, String>,
    pub files: BTreeMap<String, File>,
    pub weights: Vec<Record>,
    #[serde(default, skip_serializing_if = "Lineage::is_empty")]
    pub lineage: Lineage,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum File {
    Part(String),
    /// A part that holds the file as a raw DEFLATE stream.
    Deflated(String),
    /// Why frit could not make this file from the model's source.
    Unsupported(String),
}

/// A [`SavedPrefix`](crate::SavedPrefix), with the names of its parts.
#[derive(Serialize, Deserialize)]
pub struct Prefix {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub cache: String,
    pub tokens: String,
    pub states: Vec<String>,
}

/// One weight, under all of its names.
#[derive(Serialize, Deserialize)]
pub struct Record {
    /// The params that it is the value of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub params: Vec<String>,
    /// What the functions' text calls it where it is a constant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub constants: Vec<String>,
    /// The shape of what `data` holds, before any rows are selected.
    pub shape: Vec<usize>,
    pub data: Data,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Data {
    Dense { dtype: String, part: String },
    Panels { format: Format, part: String },
    LinkedDense { dtype: String, span: Span },
    LinkedRows { encoding: u32, span: Span, selections: Vec<Vec<Range<usize>>> },
}

/// Some bytes of a linked file.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    pub source: String,
    pub offset: usize,
    pub size: usize,
}

/// A run of bytes with its checksums.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    /// Where it starts in a flat file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<usize>,
    pub size: usize,
    /// Sixteen hexadecimal digits a chunk.
    sums: String,
}

impl Part {
    pub fn new(offset: Option<usize>, size: usize, sums: &[u64]) -> Self {
        Self { offset, size, sums: sums.iter().map(|sum| format!("{sum:016x}")).collect() }
    }

    /// The `bytes` that were found for this part, guarded by its sums.
    pub fn guard(&self, bytes: Bytes, what: String) -> Result<Checked> {
        let (found, size) = (bytes.len(), self.size);
        ensure!(found == size, Format, "{what} is damaged or was changed: it has {found} bytes, not {size}");
        let parse = |digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let Some(sums) = self.sums.as_bytes().chunks(16).map(parse).collect::<Option<Vec<_>>>() else {
            bail!(Format, "{what} has checksums that are not hexadecimal");
        };
        Checked::new(bytes, &sums, what)
    }
}

impl Record {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.params.iter().chain(&self.constants)
    }
}

impl Member {
    /// The names of the parts that it uses.
    pub fn parts(&self) -> impl Iterator<Item = &String> {
        let files = self.files.values().filter_map(|file| match file {
            File::Part(part) | File::Deflated(part) => Some(part),
            File::Unsupported(_) => None,
        });
        let weights = self.weights.iter().filter_map(|record| match &record.data {
            Data::Dense { part, .. } | Data::Panels { part, .. } => Some(part),
            Data::LinkedDense { .. } | Data::LinkedRows { .. } => None,
        });
        self.functions.values().chain(files).chain(weights)
    }
}

impl From<Member> for Header {
    fn from(Member { card, entries, functions, files, weights, lineage }: Member) -> Self {
        Self { card, entries, functions, files, weights, lineage, ..Self::default() }
    }
}

impl Header {
    pub fn encode(&self, pretty: bool) -> Result<Vec<u8>> {
        self.check()?;
        let json = if pretty { serde_json::to_vec_pretty(self) } else { serde_json::to_vec(self) };
        let json = json.map_err(std::io::Error::from)?;
        check_size(json.len() as u64)?;
        Ok(json)
    }

    pub fn decode(preamble: &Preamble, json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Needs {
            writer: String,
            features: Vec<String>,
        }
        let whole = json.len() as u64 == preamble.size && checksum::sum(json) == preamble.sum;
        ensure!(whole, Format, "the header is damaged or was changed: it does not match its checksum");
        let malformed = |cause| error!(Format, "the header is malformed: {cause}");
        // Features come first, since one that is unknown may make the rest unreadable.
        let Needs { writer, features } = serde_json::from_slice(json).map_err(malformed)?;
        if let Some(feature) = features.iter().find(|feature| !FEATURES.contains(&feature.as_str())) {
            bail!(Unsupported, "needs the feature '{feature}', which this frit lacks; it was written by {writer}");
        }
        let header: Self = serde_json::from_slice(json).map_err(malformed)?;
        header.check()?;
        Ok(Self { checksum: preamble.sum, ..header })
    }

    fn check(&self) -> Result<()> {
        let weights = || self.weights.iter().chain(self.companions.iter().flat_map(|it| &it.weights));
        let counts = [
            ("parts", self.parts.len(), MAX_ITEMS),
            ("weights", weights().flat_map(Record::names).count(), MAX_ITEMS),
            ("linked files", self.sources.len(), MAX_SOURCES),
            ("axes in a weight", weights().map(|record| record.shape.len()).max().unwrap_or(0), MAX_RANK),
        ];
        for (what, count, limit) in counts {
            ensure!(count <= limit, Limit, "has {count} {what}; the limit is {limit}");
        }
        for name in self.parts.keys() {
            ensure!(name.split('/').all(is_plain), Format, "'{name}' is not a valid name for a part");
        }
        let companions = self.companions.iter().map(|it| (&it.entries, &it.functions));
        let mut tasks = BTreeSet::new();
        for (entries, functions) in [(&self.entries, &self.functions)].into_iter().chain(companions) {
            ensure!(self.companions.is_empty() || !entries.is_empty(), Format, "one of its models has no entry");
            for (name, entry) in entries {
                ensure!(tasks.insert(entry.task()), Format, "has two entries for '{}'", entry.task());
                if let Some(function) = entry.functions().into_iter().find(|it| !functions.contains_key(*it)) {
                    bail!(Format, "the entry '{name}' lacks its function '{function}'");
                }
            }
        }
        let declared = self.companions.is_empty() || self.features.iter().any(|feature| feature == COMPANIONS);
        ensure!(declared, Format, "holds several models without the feature '{COMPANIONS}'");
        let declared = self.sources.is_empty() || self.features.iter().any(|feature| feature == LINKED_WEIGHTS);
        ensure!(declared, Format, "links to other files without the feature '{LINKED_WEIGHTS}'");
        let Some(Adapter { base, .. }) = &self.adapter else { return Ok(()) };
        ensure!(self.features.iter().any(|it| it == ADAPTER), Format, "names a base without the feature '{ADAPTER}'");
        ensure!(self.functions.is_empty(), Format, "is an adapter, yet has functions of its own");
        ensure!(base.hash.is_some(), Format, "is an adapter without the hash of its base");
        if let Some(Place::Path(path)) = &base.at {
            ensure!(Path::new(path).is_relative(), Format, "the path of its base, '{path}', is not relative");
        }
        Ok(())
    }
}

pub fn is_plain_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

/// Whether `name` is a file's name that leads nowhere else, on any system.
fn is_plain(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && name.chars().all(is_plain_char)
}
