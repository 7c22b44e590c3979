//! The row encodings of GGUF files. The plain float ones also serve other containers.

mod blocks;
mod grids;
mod lattice;

use frit_base::{Bytes, Result, ensure, error};

use crate::{Format, Packed, Row, Source};

/// One GGUF tensor type.
#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    /// The type's number in a file.
    pub id: u32,
    /// The type's name in llama.cpp.
    pub name: &'static str,
    /// The panels that it re-lays into without loss.
    pub format: Format,
    /// Bytes in a block of `format.block` weights; for plain floats, in one weight.
    block_size: usize,
    unpack: Option<fn(&[u8], Block<'_>)>,
}

/// The part of a [`Row`] that one block fills.
struct Block<'a> {
    codes: &'a mut [u8],
    scale: &'a mut u32,
    min: &'a mut u32,
    sub_scales: &'a mut [u8],
    sub_mins: &'a mut [u8],
}

const fn plain(id: u32, name: &'static str, format: Format) -> Encoding {
    Encoding { id, name, format, block_size: format.codes.bits() / 8, unpack: None }
}

const fn block(id: u32, name: &'static str, format: Format, size: usize, unpack: fn(&[u8], Block<'_>)) -> Encoding {
    Encoding { id, name, format, block_size: size, unpack: Some(unpack) }
}

impl Encoding {
    /// Little-endian `f32`.
    pub const F32: Self = plain(0, "F32", Format::F32);
    /// Little-endian `f16`.
    pub const F16: Self = plain(1, "F16", Format::F16);
    /// Little-endian `bf16`.
    pub const BF16: Self = plain(30, "BF16", Format::BF16);

    /// Every encoding that frit reads.
    pub const ALL: &[Self] = &[
        Self::F32,
        Self::F16,
        Self::BF16,
        plain(43, "F8_E4M3", Format::F8_E4M3),
        block(2, "Q4_0", Format::Q4_0, 18, blocks::q4_0),
        block(3, "Q4_1", Format::Q4_1, 20, blocks::q4_1),
        block(6, "Q5_0", Format::Q5_0, 22, blocks::q5_0),
        block(7, "Q5_1", Format::Q5_1, 24, blocks::q5_1),
        block(8, "Q8_0", Format::Q8_0, 34, blocks::q8_0),
        block(10, "Q2_K", Format::Q2_K, 84, blocks::q2_k),
        block(11, "Q3_K", Format::Q3_K, 110, blocks::q3_k),
        block(12, "Q4_K", Format::Q4_K, 144, blocks::q4_k),
        block(13, "Q5_K", Format::Q5_K, 176, blocks::q5_k),
        block(14, "Q6_K", Format::Q6_K, 210, blocks::q6_k),
        block(15, "Q8_K", Format::Q8_K, 292, blocks::q8_k),
        block(41, "Q1_0", Format::Q1_0, 18, blocks::q1_0),
        block(42, "Q2_0", Format::Q2_0, 18, blocks::q2_0),
        block(34, "TQ1_0", Format::TQ2_0, 54, blocks::tq1_0),
        block(35, "TQ2_0", Format::TQ2_0, 66, blocks::tq2_0),
        block(19, "IQ1_S", Format::IQ1_S, 50, lattice::iq1_s),
        block(29, "IQ1_M", Format::IQ1_M, 56, lattice::iq1_m),
        block(16, "IQ2_XXS", Format::IQ2_XXS, 66, lattice::iq2_xxs),
        block(17, "IQ2_XS", Format::IQ2_S, 74, lattice::iq2_xs),
        block(22, "IQ2_S", Format::IQ2_S, 82, lattice::iq2_s),
        block(18, "IQ3_XXS", Format::IQ3_XXS, 98, lattice::iq3_xxs),
        block(21, "IQ3_S", Format::IQ3_S, 110, lattice::iq3_s),
        block(20, "IQ4_NL", Format::IQ4_NL, 18, blocks::q4_0),
        block(23, "IQ4_XS", Format::IQ4_XS, 136, blocks::iq4_xs),
        block(39, "MXFP4", Format::MXFP4, 17, blocks::mxfp4),
        block(40, "NVFP4", Format::NVFP4, 36, blocks::nvfp4),
    ];

    /// The encoding with this number.
    pub fn from_id(id: u32) -> Result<Self> {
        let found = Self::ALL.iter().find(|encoding| encoding.id == id);
        found.copied().ok_or_else(|| error!(Unsupported, "has GGUF tensor type {id}, which frit does not read"))
    }

    /// Bytes in a tensor of this shape.
    pub fn size(&self, shape: &[usize]) -> Result<usize> {
        let (&columns, outer) = shape.split_last().unwrap_or((&1, &[]));
        let len = if self.unpack.is_some() { self.format.block } else { 1 };
        ensure!(
            columns.is_multiple_of(len),
            Format,
            "has rows of {columns}, but {} needs multiples of {len}",
            self.name
        );
        let size = outer.iter().chain([&self.block_size]).try_fold(columns / len, |size, &dim| size.checked_mul(dim));
        size.ok_or_else(|| error!(Limit, "the shape {shape:?} does not fit in memory"))
    }

    /// The weight that `bytes` hold, row after row.
    pub fn weight(&self, shape: &[usize], bytes: Bytes) -> Result<Packed> {
        let (size, found) = (self.size(shape)?, bytes.len());
        ensure!(found == size, Format, "has {found} bytes, but {shape:?} needs {size} as {}", self.name);
        Packed::new(shape, self.format, Source::Encoded { encoding: *self, bytes })
    }

    /// Unpacks the `bytes` of one row into a prepared `row`.
    pub(crate) fn read(&self, bytes: &[u8], row: &mut Row) {
        let Self { format, block_size, unpack, .. } = *self;
        let Some(unpack) = unpack else { return row.codes.copy_from_slice(bytes) };
        let subs = format.block / format.sub_len();
        for (at, bytes) in bytes.chunks(block_size).enumerate() {
            let block = Block {
                codes: &mut row.codes[at * format.block..][..format.block],
                scale: &mut row.scales[at],
                min: &mut row.mins[at],
                sub_scales: &mut row.sub_scales[at * subs..][..subs],
                sub_mins: &mut row.sub_mins[at * subs..][..subs],
            };
            unpack(bytes, block);
        }
    }
}
