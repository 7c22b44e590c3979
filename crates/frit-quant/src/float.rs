use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// A way to store one number. Each widens to `f32` exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Float {
    /// IEEE 754 binary32.
    F32,
    /// IEEE 754 binary16.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// OCP FP8: a sign, four exponent bits and three mantissa bits, with NaN but no infinity.
    E4m3,
    /// OCP's power-of-two scale: eight exponent bits.
    E8m0,
}

impl Float {
    /// Bytes for one number.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::E4m3 | Self::E8m0 => 1,
        }
    }

    /// The number that `bits` stand for.
    #[inline]
    pub fn decode(self, bits: u32) -> f32 {
        match self {
            Self::F32 => f32::from_bits(bits),
            Self::F16 => f16::from_bits(bits as u16).to_f32(),
            Self::Bf16 => f32::from_bits(bits << 16),
            Self::E4m3 if bits & 0x7f == 0x7f => f32::NAN,
            // The fields line up with those of an f16, whose exponent bias is larger by 8.
            Self::E4m3 => f16::from_bits(((bits & 0x80) << 8 | (bits & 0x7f) << 7) as u16).to_f32() * 256.0,
            Self::E8m0 => f32::from_bits((bits << 23).max(1 << 22)),
        }
    }

    /// The bits of the nearest number, or `None` for the types that frit only reads.
    #[inline]
    pub fn encode(self, value: f32) -> Option<u32> {
        match self {
            Self::F32 => Some(value.to_bits()),
            Self::F16 => Some(f16::from_f32(value).to_bits().into()),
            Self::Bf16 => Some(bf16::from_f32(value).to_bits().into()),
            Self::E4m3 | Self::E8m0 => None,
        }
    }

    /// The little-endian numbers in `bytes`, one at a time.
    pub(crate) fn values(self, bytes: &[u8]) -> impl Iterator<Item = f32> {
        bytes.chunks_exact(self.size()).map(move |bits| self.decode(little_endian(bits)))
    }

    /// Widens little-endian numbers.
    pub fn decode_all(self, bytes: &[u8], out: &mut [f32]) {
        fn each<const N: usize>(float: Float, bytes: &[u8], out: &mut [f32]) {
            for (value, bits) in out.iter_mut().zip(bytes.as_chunks::<N>().0) {
                *value = float.decode(little_endian(bits));
            }
        }
        match self {
            Self::F32 => each::<4>(Self::F32, bytes, out),
            Self::F16 => each::<2>(Self::F16, bytes, out),
            Self::Bf16 => each::<2>(Self::Bf16, bytes, out),
            Self::E4m3 | Self::E8m0 => each::<1>(self, bytes, out),
        }
    }
}

/// Up to four bytes as a number.
#[inline]
pub(crate) fn little_endian(bytes: &[u8]) -> u32 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte))
}
