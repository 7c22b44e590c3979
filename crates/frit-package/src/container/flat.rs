//! One file: the preamble, the parts and the header, with zeros between them.

use std::io::Write;
use std::ops::Range;

use frit_base::{Bytes, Context, Result, bail, ensure};

use super::{ALIGNMENT, Contents, Sink};
use crate::Container;
use crate::header::{Header, Part, Preamble};

struct Flat<'a> {
    out: &'a mut dyn Write,
    position: usize,
}

impl Sink for Flat<'_> {
    fn begin(&mut self, _: &str, _: usize) -> Result<Option<usize>> {
        self.append(&[0; ALIGNMENT][..self.position.wrapping_neg() % ALIGNMENT])?;
        Ok(Some(self.position))
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.position += bytes.len();
        Ok(self.out.write_all(bytes)?)
    }
}

/// Writes a file that starts with zeros, and returns the preamble that belongs in their place.
pub fn write(out: &mut dyn Write, fill: impl FnOnce(&mut dyn Sink) -> Result<Header>) -> Result<Vec<u8>> {
    let mut flat = Flat { out, position: 0 };
    flat.append(&[0; Preamble::SIZE])?;
    let json = fill(&mut flat)?.encode(false)?;
    flat.out.write_all(&json)?;
    Ok(Preamble::encode(&json, flat.position as u64))
}

pub fn read(file: &Bytes) -> Result<Contents> {
    let preamble = Preamble::decode(file)?;
    let (found, size) = (file.len() as u64, preamble.offset.saturating_add(preamble.size));
    ensure!(found >= size, Format, "has {found} of its {size} bytes; the file is truncated or damaged");
    ensure!(found == size, Format, "has {found} bytes, but should end after {size}; the file is damaged");
    let header = Header::decode(&preamble, &file[preamble.offset as usize..])?;
    gaps(file, &header)?;
    let part = |(name, part): (&String, &Part)| {
        Ok((name.clone(), file.part(part.offset.unwrap_or(0), part.size).at(|| name)?))
    };
    Ok(Contents { container: Container::Flat, parts: header.parts.iter().map(part).collect::<Result<_>>()?, header })
}

/// Checks the bytes that no checksum covers.
pub fn verify(file: &Bytes, header: &Header) -> Result<()> {
    for gap in gaps(file, header)? {
        if let Some(at) = gap.into_iter().find(|&at| file[at] != 0) {
            bail!(Format, "the padding at byte {at} is damaged");
        }
    }
    Ok(())
}

/// The padding, given that the parts lie apart between the preamble and the header.
fn gaps(file: &Bytes, header: &Header) -> Result<Vec<Range<usize>>> {
    let limit = Preamble::decode(file)?.offset as usize;
    let mut places: Vec<_> =
        header.parts.iter().map(|(name, part)| (part.offset.unwrap_or(0), part.size, name)).collect();
    places.sort_unstable();
    let (mut gaps, mut end) = (Vec::new(), Preamble::SIZE);
    for (offset, size, name) in places {
        let fits = offset >= end && offset.is_multiple_of(ALIGNMENT) && offset.saturating_add(size) <= limit;
        ensure!(fits, Format, "the part '{name}' cannot have {size} bytes at byte {offset}");
        gaps.push(end..offset);
        end = offset + size;
    }
    gaps.push(end..limit);
    Ok(gaps)
}
