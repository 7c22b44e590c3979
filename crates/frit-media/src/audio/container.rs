//! What a demuxer needs done for it: WAV sizes that are placeholders, and MP4's need to seek and its edit lists.

use std::io::{self, Cursor, Read, Seek, SeekFrom};

use frit_base::{Context, Result, ensure};
use symphonia::core::io::{MediaSource, ReadOnlySource};

type Pipe = Box<dyn Read + Send + Sync>;

/// How much is read to tell the format and to find a WAV's sizes.
const HEAD_BYTES: u64 = 4096;
/// The largest index of an MP4. A day of AAC needs about 20 MB.
const MAX_INDEX_BYTES: u64 = 256 << 20;

/// A file's bytes, ready for the demuxer.
pub(super) struct Container {
    pub bytes: Box<dyn MediaSource>,
    pub edits: Vec<Edit>,
}

/// The part of an MP4's track that is meant to be heard.
pub(super) struct Edit {
    pub track: u32,
    /// In the track's ticks.
    pub start: u64,
    /// In the movie's ticks, and 0 if it is unknown.
    pub length: u64,
}

impl Container {
    pub fn seekable(mut file: impl MediaSource + 'static) -> Result<Self> {
        let head = head(&mut file)?;
        if head.starts_with(b"RIFF") {
            return Ok(Self::streamed(head, Box::new(file)));
        }
        let edits = if is_mp4(&head) { edits(&index(&mut file)?) } else { Vec::new() };
        file.rewind()?;
        Ok(Self { bytes: Box::new(file), edits })
    }

    pub fn piped(mut pipe: Pipe) -> Result<Self> {
        let head = head(&mut pipe)?;
        if !is_mp4(&head) {
            return Ok(Self::streamed(head, pipe));
        }
        let mut file = tempfile::tempfile().at(|| "making a temporary file")?;
        io::copy(&mut head.chain(pipe), &mut file).at(|| "copying to a temporary file")?;
        file.rewind()?;
        Self::seekable(file)
    }

    fn streamed(mut head: Vec<u8>, rest: Pipe) -> Self {
        if let Some(at) = placeholder_size(&head) {
            [4, at].into_iter().for_each(|size| head[size..][..4].fill(0xFF));
        }
        Self { bytes: Box::new(ReadOnlySource::new(Cursor::new(head).chain(rest))), edits: Vec::new() }
    }
}

fn head(reader: &mut impl Read) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(HEAD_BYTES).read_to_end(&mut head)?;
    ensure!(!head.is_empty(), Format, "the audio is empty");
    Ok(head)
}

fn four(bytes: &[u8], at: usize) -> Option<[u8; 4]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// Where a WAV states the size of its samples, if that is what a program puts there when it cannot go back to it.
///
/// The demuxer knows only 0xFFFFFFFF. Other programs write 0, or about 2 GiB rounded to whole samples.
fn placeholder_size(head: &[u8]) -> Option<usize> {
    head.starts_with(b"RIFF").then_some(())?;
    let size = |at| four(head, at).map(u32::from_le_bytes);
    let mut at = 12;
    while four(head, at)? != *b"data" {
        at += 8 + u64::from(size(at + 4)?).next_multiple_of(2).min(HEAD_BYTES) as usize;
    }
    // Samples that really number none may have other chunks after them.
    let is_last = !(at + 1..0x7FFF_0000).contains(&(size(4)? as usize));
    let unknown = match size(at + 4)? {
        0 => is_last,
        bytes => matches!(bytes, 0x7FFF_0000..=0x8000_0000 | 0xFFFF_0000..),
    };
    unknown.then_some(at + 4)
}

fn is_mp4(head: &[u8]) -> bool {
    four(head, 4) == Some(*b"ftyp")
}

/// A big-endian number of `size` bytes.
fn number(bytes: &[u8], at: usize, size: usize) -> Option<u64> {
    Some(bytes.get(at..at + size)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

/// The name of the box that `bytes` start with, and the sizes of its header and of all of it.
fn box_header(bytes: &[u8]) -> Option<([u8; 4], u64, u64)> {
    let (header, size) = match number(bytes, 0, 4)? {
        1 => (16, number(bytes, 8, 8)?),
        size => (8, size),
    };
    (size >= header).then_some((four(bytes, 4)?, header, size))
}

/// The contents of the `moov` box, or nothing if there is none.
fn index(file: &mut (impl Read + Seek)) -> Result<Vec<u8>> {
    let (mut at, end) = (0, file.seek(SeekFrom::End(0))?);
    let mut read = |at, size| {
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(at))?;
        file.by_ref().take(size).read_to_end(&mut bytes).map(|_| bytes)
    };
    while let Some((name, header, size)) = box_header(&read(at, 16)?) {
        ensure!(size <= end - at, Format, "the audio is cut short");
        if name == *b"moov" {
            ensure!(size <= MAX_INDEX_BYTES, Limit, "the MP4's index is past the limit of {MAX_INDEX_BYTES} bytes");
            return Ok(read(at + header, size - header)?);
        }
        at += size;
    }
    Ok(Vec::new())
}

/// The contents of each box called `wanted`.
fn children<'a>(mut bytes: &'a [u8], wanted: &'static [u8; 4]) -> impl Iterator<Item = &'a [u8]> {
    let all = std::iter::from_fn(move || {
        let (name, header, size) = box_header(bytes)?;
        let whole = bytes.split_off(..usize::try_from(size).ok()?)?;
        Some((name, &whole[header as usize..]))
    });
    all.filter_map(move |(name, contents)| (name == *wanted).then_some(contents))
}

/// The edit of each track that plays one stretch of its samples. That is how an encoder's delay is hidden.
fn edits(index: &[u8]) -> Vec<Edit> {
    // Times have four bytes in version 0 of a box, and eight in version 1.
    let time_size = |contents: &[u8]| if contents.first() == Some(&1) { 8 } else { 4 };
    let edit = |track| {
        let header = children(track, b"tkhd").next()?;
        let list = children(children(track, b"edts").next()?, b"elst").next()?;
        let size = time_size(list);
        // An entry whose start is negative is a pause.
        let mut stretches = list.get(8..)?.chunks_exact(2 * size + 4).filter(|entry| entry[size] < 0x80);
        let (Some(only), None) = (stretches.next(), stretches.next()) else { return None };
        let track = number(header, 4 + 2 * time_size(header), 4)? as u32;
        Some(Edit { track, start: number(only, size, size)?, length: number(only, 0, size)? })
    };
    children(index, b"trak").filter_map(edit).collect()
}
