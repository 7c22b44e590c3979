//! The weight file, in version 2 of MIL's blob storage: a header, then each blob after a record that describes it.

use std::io::Write;

use frit_base::{Result, bail, ensure};

use super::proto::{BlobFileValue, DataType, Value, ValueType};

const FILE: &str = "@model_path/weights/weight.bin";
const VERSION: u64 = 2;
const SENTINEL: u64 = 0xdead_beef;
/// Bytes in the header and in a record. Every record starts at a multiple of it.
const RECORD: usize = 64;

/// Bits in one element.
pub fn bits(data_type: DataType) -> usize {
    match data_type {
        DataType::Uint1 => 1,
        DataType::Uint2 => 2,
        DataType::Uint3 => 3,
        DataType::Int4 | DataType::Uint4 => 4,
        DataType::Uint6 => 6,
        DataType::Float16 | DataType::Int16 | DataType::Uint16 => 16,
        DataType::Float32 | DataType::Int32 => 32,
        _ => 8,
    }
}

/// The file numbers its types differently from the program.
fn tag(data_type: DataType) -> Result<u64> {
    Ok(match data_type {
        DataType::Float16 => 1,
        DataType::Float32 => 2,
        DataType::Uint8 => 3,
        DataType::Int8 => 4,
        DataType::Int16 => 6,
        DataType::Uint16 => 7,
        DataType::Int4 => 8,
        DataType::Uint1 => 9,
        DataType::Uint2 => 10,
        DataType::Uint4 => 11,
        DataType::Uint3 => 12,
        DataType::Uint6 => 13,
        DataType::Int32 => 14,
        other => bail!(Unsupported, "Core ML's weight file cannot hold {other:?}"),
    })
}

/// The place of a tensor in the file, which is known before anything is written.
#[derive(Clone, Copy)]
pub struct Blob {
    start: usize,
    data_type: DataType,
    count: usize,
}

impl Blob {
    /// Room for `count` elements after the `last` blob so far.
    pub fn after(last: Option<&Self>, data_type: DataType, count: usize) -> Self {
        Self { start: file_size(last), data_type, count }
    }

    /// How the program refers to it.
    pub fn value(&self, shape: &[usize]) -> Value {
        let blob = BlobFileValue { file: FILE.into(), offset: self.start as u64 };
        Value { ty: ValueType::fixed(self.data_type, shape), immediate: None, blob: Some(blob) }
    }

    /// Writes the record, and the elements that `fill` gives a few at a time. An element of under eight bits comes in
    /// the low bits of a byte, and goes into the lowest bits that are free.
    pub fn write(
        &self,
        out: &mut impl Write,
        fill: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let (width, size) = (bits(self.data_type), self.size());
        let [data, unused] = [self.start + RECORD, 8 * size - width * self.count];
        write_record(out, &[SENTINEL | tag(self.data_type)? << 32, size as u64, data as u64, unused as u64])?;

        let (mut packer, mut given) = (Packer::default(), 0);
        fill(&mut |elements| {
            given += elements.len() / width.div_ceil(8);
            Ok(out.write_all(if width < 8 { packer.pack(elements, width) } else { elements })?)
        })?;
        ensure!(given == self.count, Format, "has {given} elements rather than {}", self.count);
        out.write_all(packer.rest().as_slice())?;
        Ok(out.write_all(&[0; RECORD][..size.next_multiple_of(RECORD) - size])?)
    }

    fn size(&self) -> usize {
        (self.count * bits(self.data_type)).div_ceil(8)
    }
}

/// Bytes in a file that ends with this blob.
pub fn file_size(last: Option<&Blob>) -> usize {
    RECORD + last.map_or(0, |last| last.start + last.size().next_multiple_of(RECORD))
}

/// Begins a file of `count` blobs.
pub fn write_header(out: &mut impl Write, count: usize) -> Result<()> {
    write_record(out, &[count as u64 | VERSION << 32])
}

fn write_record(out: &mut impl Write, words: &[u64]) -> Result<()> {
    let mut record = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    record.resize(RECORD, 0);
    Ok(out.write_all(&record)?)
}

/// Joins fields into bytes. A row need not end where a byte does.
#[derive(Default)]
struct Packer {
    bytes: Vec<u8>,
    pending: u16,
    pending_bits: usize,
}

impl Packer {
    /// The bytes that these fields complete.
    fn pack(&mut self, fields: &[u8], width: usize) -> &[u8] {
        self.bytes.clear();
        for &field in fields {
            self.pending |= u16::from(field & !(u8::MAX << width)) << self.pending_bits;
            self.pending_bits += width;
            if self.pending_bits >= 8 {
                self.bytes.push(self.pending as u8);
                self.pending >>= 8;
                self.pending_bits -= 8;
            }
        }
        &self.bytes
    }

    fn rest(&self) -> Option<u8> {
        (self.pending_bits > 0).then_some(self.pending as u8)
    }
}
