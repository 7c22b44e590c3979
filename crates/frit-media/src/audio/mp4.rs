//! The edit lists of an MP4, which its demuxer does not apply.

use std::io::{Read, Seek, SeekFrom};

use frit_base::{Result, ensure};

/// The largest index. A day of AAC needs about 20 MB.
const MAX_INDEX_BYTES: u64 = 256 << 20;

/// The part of an MP4's track that is meant to be heard.
pub(super) struct Edit {
    pub track: u32,
    /// In the track's ticks.
    pub start: u64,
    /// In the movie's ticks, and 0 if it is unknown.
    pub length: u64,
}

pub(super) fn is_mp4(head: &[u8]) -> bool {
    head.get(4..8) == Some(b"ftyp")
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
    (size >= header).then_some((*bytes.get(4..)?.first_chunk()?, header, size))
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
pub(super) fn edits(file: &mut (impl Read + Seek)) -> Result<Vec<Edit>> {
    Ok(children(&index(file)?, b"trak").filter_map(edit).collect())
}

fn edit(track: &[u8]) -> Option<Edit> {
    // Times have four bytes in version 0 of a box, and eight in version 1.
    let time_size = |contents: &[u8]| if contents.first() == Some(&1) { 8 } else { 4 };
    let header = children(track, b"tkhd").next()?;
    let list = children(children(track, b"edts").next()?, b"elst").next()?;
    let size = time_size(list);
    // An entry whose start is negative is a pause.
    let mut stretches = list.get(8..)?.chunks_exact(2 * size + 4).filter(|entry| entry[size] < 0x80);
    let (Some(only), None) = (stretches.next(), stretches.next()) else { return None };
    let track = number(header, 4 + 2 * time_size(header), 4)? as u32;
    Some(Edit { track, start: number(only, size, size)?, length: number(only, 0, size)? })
}
