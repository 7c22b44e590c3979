//! A file or a pipe, made ready for the demuxer.

use std::io::{self, Cursor, Read, Seek};

use frit_base::{Context, Result, ensure};
use symphonia::core::io::{MediaSource, ReadOnlySource};

use super::{mp4, riff};

type Pipe = Box<dyn Read + Send + Sync>;

/// How much is read to tell the format and to find a WAV's header.
const HEAD_BYTES: u64 = 65_536;

pub(super) struct Container {
    pub bytes: Box<dyn MediaSource>,
    pub edits: Vec<mp4::Edit>,
    /// How many channels pass for one.
    pub flattened: usize,
}

impl Container {
    pub fn seekable(mut file: impl MediaSource + 'static) -> Result<Self> {
        let head = head(&mut file)?;
        if head.starts_with(b"RIFF") {
            return Ok(Self::streamed(head, Box::new(file)));
        }
        let edits = if mp4::is_mp4(&head) { mp4::edits(&mut file)? } else { Vec::new() };
        file.rewind()?;
        Ok(Self { bytes: Box::new(file), edits, flattened: 1 })
    }

    pub fn piped(mut pipe: Pipe) -> Result<Self> {
        let head = head(&mut pipe)?;
        if !mp4::is_mp4(&head) {
            return Ok(Self::streamed(head, pipe));
        }
        let mut file = tempfile::tempfile().at(|| "making a temporary file")?;
        io::copy(&mut head.chain(pipe), &mut file).at(|| "copying to a temporary file")?;
        file.rewind()?;
        Self::seekable(file)
    }

    fn streamed(mut head: Vec<u8>, rest: Pipe) -> Self {
        riff::open_length(&mut head);
        let flattened = riff::flatten(&mut head).unwrap_or(1);
        let bytes = Box::new(ReadOnlySource::new(Filling(Cursor::new(head).chain(rest))));
        Self { bytes, edits: Vec::new(), flattened }
    }
}

fn head(reader: &mut impl Read) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(HEAD_BYTES).read_to_end(&mut head)?;
    ensure!(!head.is_empty(), Format, "the audio is empty");
    Ok(head)
}

/// Reads less than is asked only at the end. The demuxer takes a short read for a short packet.
struct Filling<R>(R);

impl<R: Read> Read for Filling<R> {
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        io::copy(&mut self.0.by_ref().take(buffer.len() as u64), &mut buffer).map(|count| count as usize)
    }
}
