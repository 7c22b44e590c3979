//! A zip archive whose members are stored and aligned, so that they are mapped in place.

use std::hash::Hasher as _;
use std::io::{self, Cursor, Seek, Write};

use frit_base::checksum::{self, Hasher};
use frit_base::{Bytes, Context, Error, Result, ensure, error};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, System, ZipArchive, ZipWriter};

use super::{ALIGNMENT, Contents, PREAMBLE, Sink};
use crate::Container;
use crate::header::Header;

pub const MAGIC: &[u8] = b"PK\x03\x04";
/// The archive's comment, which is its last bytes, is the checksum of all others in hexadecimal.
const COMMENT: usize = 16;

fn failure(cause: ZipError) -> Error {
    match cause {
        ZipError::Io(cause) if cause.raw_os_error().is_some() => cause.into(),
        ZipError::FileNotFound => error!(Format, "is missing from the archive"),
        cause => error!(Format, "the archive is truncated or damaged: {cause}"),
    }
}

impl<W: Write + Seek> Sink for ZipWriter<W> {
    fn begin(&mut self, name: &str, size: usize) -> Result<Option<usize>> {
        // The same bytes at any time and on any system.
        let options = SimpleFileOptions::default().last_modified_time(DateTime::default()).system(System::Unix);
        let options = options.compression_method(CompressionMethod::Stored).with_alignment(ALIGNMENT as u16);
        self.start_file(name, options.large_file(size as u64 >= u32::MAX.into())).map_err(failure)?;
        Ok(None)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.write_all(bytes)?)
    }
}

/// Passes on and sums all but the last bytes, which in the end are the room for the comment.
struct Summing<'a> {
    out: &'a mut dyn Write,
    hasher: Hasher,
    held: Vec<u8>,
    failed: bool,
}

impl Write for Summing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A dropped `ZipWriter` goes on writing, and prints any further error itself.
        if !self.failed {
            self.held.extend_from_slice(bytes);
            let ready = self.held.drain(..self.held.len().saturating_sub(COMMENT));
            self.hasher.write(ready.as_slice());
            self.out.write_all(ready.as_slice()).inspect_err(|_| self.failed = true)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn write(out: &mut dyn Write, fill: impl FnOnce(&mut dyn Sink) -> Result<Header>) -> Result<()> {
    let mut summing = Summing { out, hasher: Hasher::default(), held: Vec::new(), failed: false };
    let mut archive = ZipWriter::new_stream(&mut summing);
    let header = fill(&mut archive)?;
    archive.describe(&header)?;
    archive.set_raw_comment([b'0'; COMMENT].into()).map_err(failure)?;
    archive.finish().map_err(failure)?;
    Ok(write!(summing.out, "{:016x}", summing.hasher.finish())?)
}

pub fn is_package(file: &[u8]) -> bool {
    file.starts_with(MAGIC)
        && ZipArchive::new(Cursor::new(file)).is_ok_and(|zip| zip.index_for_name(PREAMBLE).is_some())
}

pub fn read(file: &Bytes) -> Result<Contents> {
    let mut archive = ZipArchive::new(Cursor::new(&**file)).map_err(failure)?;
    let mut left = file.len() as u64;
    let mut member = |name: &str| {
        let index = archive.index_for_name(name).ok_or(ZipError::FileNotFound).map_err(failure)?;
        let member = archive.by_index_raw(index).map_err(failure)?;
        let stored = member.compression() == CompressionMethod::Stored && !member.encrypted();
        ensure!(stored, Unsupported, "is compressed or encrypted; unpack the archive and open the folder");
        left = left.checked_sub(member.size()).ok_or_else(|| error!(Format, "is larger than the archive allows"))?;
        let start = member.data_start().and_then(|start| start.try_into().ok()).unwrap_or(usize::MAX);
        file.part(start, member.size() as usize)?.aligned(ALIGNMENT)
    };
    Contents::by_name(Container::Zip, |name| member(name).at(|| name))
}

/// Checks the bytes around the members.
pub fn verify(file: &[u8]) -> Result<()> {
    let (rest, comment) = file.split_at(file.len().saturating_sub(COMMENT));
    let whole = comment == format!("{:016x}", checksum::sum(rest)).as_bytes();
    ensure!(whole, Format, "the archive is damaged or was packed again: it does not match the checksum in its comment");
    Ok(())
}
