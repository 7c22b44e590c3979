//! The three ways to keep a package's parts together.

pub mod dir;
pub mod flat;
pub mod zip;

use std::collections::BTreeMap;
use std::path::Path;

use frit_base::{Bytes, Result, ensure, files};

use crate::header::{Header, MAGIC, Preamble};
use crate::{Container, seal};

/// Every part starts on a cache line, so that kernels can read it where it is mapped.
pub const ALIGNMENT: usize = 64;
/// The names of the preamble and the header in a folder or an archive.
const PREAMBLE: &str = "frit.preamble";
const HEADER: &str = "frit.json";

/// Takes parts one after another, each in pieces.
pub trait Sink {
    /// Starts a part, and gives the offset that the header must record, if any.
    fn begin(&mut self, name: &str, size: usize) -> Result<Option<usize>>;
    fn append(&mut self, bytes: &[u8]) -> Result<()>;

    /// Adds the header and the preamble as parts of their own.
    fn describe(&mut self, header: &Header) -> Result<()> {
        let json = header.encode(true)?;
        for (name, bytes) in [(HEADER, &json), (PREAMBLE, &Preamble::encode(&json, 0))] {
            self.begin(name, bytes.len())?;
            self.append(bytes)?;
        }
        Ok(())
    }
}

/// A checked header, and the parts that it lists, as yet unchecked.
pub struct Contents {
    pub container: Container,
    pub header: Header,
    pub parts: BTreeMap<String, Bytes>,
}

impl Contents {
    /// The contents of a flat file or an archive.
    pub fn of_file(bytes: &Bytes) -> Result<Self> {
        if bytes.starts_with(zip::MAGIC) { zip::read(bytes) } else { flat::read(bytes) }
    }

    /// The contents of a container whose members have names.
    fn by_name(container: Container, mut member: impl FnMut(&str) -> Result<Bytes>) -> Result<Self> {
        let header = named_header(&mut member)?;
        let parts = header.parts.keys().map(|name| Ok((name.clone(), member(name)?))).collect::<Result<_>>()?;
        Ok(Self { container, header, parts })
    }
}

fn named_header(mut member: impl FnMut(&str) -> Result<Bytes>) -> Result<Header> {
    let bytes = member(PREAMBLE)?;
    let preamble = Preamble::decode(&bytes)?;
    ensure!(bytes.len() == Preamble::SIZE && preamble.offset == 0, Format, "{PREAMBLE} is damaged");
    Header::decode(&preamble, &member(HEADER)?)
}

/// Whether `path` is a package, or is meant to be one: a damaged file still counts if it is named `*.frit`.
pub fn is_package(path: &Path) -> bool {
    if path.is_dir() {
        return [PREAMBLE, HEADER].iter().any(|name| path.join(name).exists());
    }
    let named = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("frit"));
    let marked = |bytes: Bytes| bytes.starts_with(MAGIC) || bytes.starts_with(seal::MAGIC) || zip::is_package(&bytes);
    path.is_file() && (named || files::map(path).is_ok_and(marked))
}
