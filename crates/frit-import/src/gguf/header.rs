//! The GGUF container: metadata, then a table of tensors, then their data.

use std::collections::BTreeMap;
use std::path::Path;

use frit_base::{Bytes, Context, Result, bail, ensure, error, files};
use frit_quant::ggml::Encoding;
use serde_json::{Map, Value};

use crate::settings::Settings;
use crate::store::{Store, Stored};

const MAX_KEYS: usize = 1 << 16;
const MAX_TENSORS: usize = 1 << 20;
const MAX_NAME: usize = 1 << 10;
const MAX_STRING: usize = 1 << 26;
const MAX_ITEMS: usize = 1 << 24;
const MAX_NESTING: usize = 8;
const MAX_RANK: u32 = 4;

const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// All of a GGUF file but its tensors' data.
pub struct Header {
    /// The metadata. Arrays are left in the file and look empty here; see [`Header::strings`].
    pub settings: Settings,
    /// Where each array starts.
    arrays: BTreeMap<String, usize>,
    tensors: Vec<TensorInfo>,
    /// Where the tensors' offsets count from.
    data: usize,
    /// The whole file.
    pub bytes: Bytes,
}

struct TensorInfo {
    name: String,
    shape: Vec<usize>,
    encoding: u32,
    offset: usize,
}

impl Header {
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(files::map(path)?).at(|| path.display())
    }

    fn parse(bytes: Bytes) -> Result<Self> {
        let mut reader = Reader(&bytes);
        ensure!(!bytes.is_empty(), Format, "the file is empty");
        ensure!(
            reader.fixed()? == *b"GGUF",
            Format,
            "not a GGUF file, a .frit file or a graph that starts with `frit graph 1`; for a checkpoint, give its folder"
        );
        match reader.u32()? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 2 | 3) => {
                bail!(Unsupported, "frit does not read big-endian GGUF")
            }
            version => bail!(Unsupported, "is GGUF version {version}; frit reads versions 2 and 3"),
        }
        let (tensors, keys) = (reader.count("tensors", MAX_TENSORS)?, reader.count("metadata keys", MAX_KEYS)?);
        let (mut settings, mut arrays) = (Settings::default(), BTreeMap::new());
        for _ in 0..keys {
            let (key, kind) = (reader.name()?, reader.u32()?);
            if kind == ARRAY {
                arrays.insert(key.clone(), bytes.len() - reader.0.len());
            }
            let value = reader.value(kind).at(|| format!("metadata '{key}'"))?;
            ensure!(!settings.0.contains_key(&key), Format, "has the metadata '{key}' twice");
            settings.0.insert(key, value);
        }
        let tensors = (0..tensors).map(|_| reader.tensor_info()).collect::<Result<_>>()?;
        let alignment = settings.size("general.alignment")?.unwrap_or(32);
        let data = (bytes.len() - reader.0.len()).next_multiple_of(alignment);
        Ok(Self { settings, arrays, tensors, data, bytes })
    }

    /// Checks that the file holds every tensor's data, and adds the tensors to `store`.
    pub fn add_tensors(&self, store: &mut Store) -> Result<()> {
        for TensorInfo { name, shape, encoding, offset } in &self.tensors {
            let stored = match Encoding::from_id(*encoding) {
                Ok(encoding) => {
                    let bytes =
                        encoding.size(shape).and_then(|size| self.bytes.part(self.data.saturating_add(*offset), size));
                    Ok(Stored::encoded(shape.clone(), encoding, bytes.at(|| format!("tensor '{name}'"))?))
                }
                Err(unsupported) => Err(unsupported),
            };
            store.insert(name.clone(), stored)?;
        }
        Ok(())
    }

    /// Whether `key` is an array.
    pub fn has_array(&self, key: &str) -> bool {
        self.arrays.contains_key(key)
    }

    /// The strings in the array `key`, borrowed from the file. An absent array has none.
    pub fn strings(&self, key: &str) -> Result<Vec<&str>> {
        self.items(key, |reader, kind| {
            ensure!(kind == STRING, Format, "not an array of strings");
            str::from_utf8(reader.string(MAX_STRING)?).map_err(|cause| error!(Format, "not UTF-8: {cause}"))
        })
    }

    /// The integers in the array `key`. An absent array has none.
    pub fn integers(&self, key: &str) -> Result<Vec<i64>> {
        self.items(key, |reader, kind| {
            reader.value(kind)?.as_i64().ok_or_else(|| error!(Format, "not an array of integers"))
        })
    }

    /// The numbers in the array `key`. An absent array has none.
    pub fn floats(&self, key: &str) -> Result<Vec<f64>> {
        self.items(key, |reader, kind| {
            reader.value(kind)?.as_f64().ok_or_else(|| error!(Format, "not an array of finite numbers"))
        })
    }

    /// The settings with the values of their arrays, and without the tokenizer's, which are long.
    pub fn with_arrays(&self) -> Result<Map<String, Value>> {
        let mut all = self.settings.0.clone();
        for key in self.arrays.keys() {
            match key.starts_with("tokenizer.") {
                true => all.remove(key),
                false => all.insert(key.clone(), self.items(key, Reader::value)?.into()),
            };
        }
        Ok(all)
    }

    fn items<'a, T>(&'a self, key: &str, item: impl Fn(&mut Reader<'a>, u32) -> Result<T>) -> Result<Vec<T>> {
        let Some(&start) = self.arrays.get(key) else { return Ok(Vec::new()) };
        let mut reader = Reader(&self.bytes[start..]);
        let (kind, len) = (reader.u32()?, reader.count("items", MAX_ITEMS)?);
        (0..len).map(|_| item(&mut reader, kind)).collect::<Result<_>>().at(|| format!("metadata '{key}'"))
    }
}

/// The bytes that are still to be read.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(|| error!(Format, "the file is truncated: it ends inside its header"))
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.as_chunks().0[0])
    }

    fn u32(&mut self) -> Result<u32> {
        self.fixed().map(u32::from_le_bytes)
    }

    fn count(&mut self, what: &str, limit: usize) -> Result<usize> {
        let count = u64::from_le_bytes(self.fixed()?);
        ensure!(count <= limit as u64, Limit, "claims {count} {what}, but the limit is {limit}");
        Ok(count as usize)
    }

    fn string(&mut self, limit: usize) -> Result<&'a [u8]> {
        let len = self.count("bytes in a string", limit)?;
        self.take(len)
    }

    fn name(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.string(MAX_NAME)?).into())
    }

    fn value(&mut self, kind: u32) -> Result<Value> {
        // JSON would make null of a NaN, and so of a bad setting an absent one.
        let float = |number: f64| if number.is_finite() { number.into() } else { number.to_string().into() };
        Ok(match kind {
            0 => u8::from_le_bytes(self.fixed()?).into(),
            1 => i8::from_le_bytes(self.fixed()?).into(),
            2 => u16::from_le_bytes(self.fixed()?).into(),
            3 => i16::from_le_bytes(self.fixed()?).into(),
            4 => u32::from_le_bytes(self.fixed()?).into(),
            5 => i32::from_le_bytes(self.fixed()?).into(),
            6 => float(f32::from_le_bytes(self.fixed()?).into()),
            7 => (self.fixed()? != [0]).into(),
            STRING => String::from_utf8_lossy(self.string(MAX_STRING)?).into(),
            ARRAY => self.skip_array(1).map(|()| Value::Array(Vec::new()))?,
            10 => u64::from_le_bytes(self.fixed()?).into(),
            11 => i64::from_le_bytes(self.fixed()?).into(),
            12 => float(f64::from_le_bytes(self.fixed()?)),
            _ => bail!(Format, "has the unknown type {kind}"),
        })
    }

    fn skip_array(&mut self, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_NESTING, Limit, "nests arrays deeper than the limit of {MAX_NESTING}");
        let (kind, len) = (self.u32()?, self.count("items", MAX_ITEMS)?);
        let size = match kind {
            STRING => return (0..len).try_for_each(|_| self.string(MAX_STRING).map(drop)),
            ARRAY => return (0..len).try_for_each(|_| self.skip_array(depth + 1)),
            0 | 1 | 7 => 1,
            2 | 3 => 2,
            4..=6 => 4,
            10..=12 => 8,
            _ => bail!(Format, "has items of the unknown type {kind}"),
        };
        self.take(len * size).map(drop)
    }

    fn tensor_info(&mut self) -> Result<TensorInfo> {
        let (name, rank) = (self.name()?, self.u32()?);
        ensure!(rank <= MAX_RANK, Limit, "tensor '{name}' claims {rank} axes, but the limit is {MAX_RANK}");
        let mut shape = (0..rank).map(|_| self.count("elements", usize::MAX)).collect::<Result<Vec<_>>>()?;
        // The file gives the innermost axis first.
        shape.reverse();
        Ok(TensorInfo { name, shape, encoding: self.u32()?, offset: self.count("bytes of offset", usize::MAX)? })
    }
}
