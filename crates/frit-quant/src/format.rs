use frit_base::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::Float;

/// Columns whose codes are packed together. Blocks are whole groups.
pub const GROUP: usize = 32;

/// One member of the panel family: how a row's stored bits become weights.
///
/// A row is cut into *blocks*, and a block into *sub-blocks*. A weight is
/// `value * (scale * 2^exponent * sub_scale) + minimum`, computed in `f32` in that order, where
/// the value comes from the weight's own code. The last block of a row may be short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Format {
    /// What is stored for each weight.
    pub codes: Codes,
    /// Columns in a block: 32, 64, 128 or 256.
    pub block: usize,
    /// The type of a block's scale, if it has one.
    pub scale: Option<Float>,
    /// A power of two that multiplies every scale.
    pub exponent: i8,
    /// The scales of a block's parts, if they differ.
    pub sub: Option<SubScales>,
    /// What is added after scaling.
    pub min: Min,
}

/// What is stored for each weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Codes {
    /// The value itself.
    Float(Float),
    /// An unsigned integer; the value is `code - zero`.
    Int {
        /// 1 to 8.
        bits: u8,
        /// The code of the value zero.
        zero: u8,
    },
    /// An index into a table.
    Table {
        /// 1 to 4.
        bits: u8,
        /// The value of each code.
        values: [i8; 16],
    },
}

/// The scales of a block's parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SubScales {
    /// Columns in a sub-block: 16 or 32.
    pub len: usize,
    /// Bits in a sub-block's field: 1 to 8.
    pub bits: u8,
    /// What the field means.
    pub kind: SubScale,
}

/// How a sub-block's field becomes its scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum SubScale {
    /// `field * step + offset`.
    Int {
        /// The distance between neighbouring scales.
        step: u8,
        /// The scale of a field of zero.
        offset: i16,
    },
    /// The top bit of a 4-bit field is a sign, and the others are added to `least` to give the magnitude.
    Signed {
        /// The smallest magnitude.
        least: u8,
    },
    /// The field is a [`Float::E4m3`].
    E4m3,
}

/// What is added to a scaled value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Min {
    /// Nothing.
    None,
    /// One number a block, of the scale's type.
    Float,
    /// Minus one number a block, of the scale's type, times an unsigned field of each sub-block.
    Scaled {
        /// Bits in the field: 1 to 8.
        bits: u8,
    },
    /// Nothing, but one byte a block is taken from the code before it is scaled.
    ZeroPoint,
}

impl Codes {
    /// Bits for one weight.
    #[inline]
    pub const fn bits(&self) -> usize {
        match self {
            Self::Float(float) => 8 * float.size(),
            Self::Int { bits, .. } | Self::Table { bits, .. } => *bits as usize,
        }
    }
}

impl SubScale {
    /// The scale that `field` stands for.
    #[inline]
    pub fn decode(self, field: u8) -> f32 {
        match self {
            Self::Int { step, offset } => (i32::from(field) * i32::from(step) + i32::from(offset)) as f32,
            Self::Signed { least } => {
                (f32::from(field & 7) + f32::from(least)) * if field & 8 == 0 { 1.0 } else { -1.0 }
            }
            Self::E4m3 => Float::E4m3.decode(field.into()),
        }
    }
}

impl Format {
    /// Whether the codes are integers, which can meet int8 activations.
    #[inline]
    pub const fn is_integer(&self) -> bool {
        !matches!(self.codes, Codes::Float(_))
    }

    /// The type of the weights, if they are stored as they are, with no scale.
    #[inline]
    pub const fn plain(&self) -> Option<Float> {
        match (self.codes, self.scale) {
            (Codes::Float(float), None) => Some(float),
            _ => None,
        }
    }

    /// Columns that share one scale and minimum.
    #[inline]
    pub fn sub_len(&self) -> usize {
        self.sub.map_or(self.block, |sub| sub.len)
    }

    /// `2^exponent`.
    #[inline]
    pub fn unit(&self) -> f32 {
        f32::from_bits(((127 + i32::from(self.exponent)) as u32) << 23)
    }

    /// Bits in the two fields of a sub-block: its scale's and its minimum's.
    #[inline]
    pub fn field_bits(&self) -> (usize, usize) {
        let min = if let Min::Scaled { bits } = self.min { bits } else { 0 };
        (self.sub.map_or(0, |sub| sub.bits.into()), min.into())
    }

    /// Bytes in a block's scale and in its minimum.
    #[inline]
    pub fn header_sizes(&self) -> (usize, usize) {
        let scale = self.scale.map_or(0, Float::size);
        match self.min {
            Min::None => (scale, 0),
            Min::Float | Min::Scaled { .. } => (scale, scale),
            Min::ZeroPoint => (scale, 1),
        }
    }

    /// Refuses a description that is not a member of the family.
    pub fn check(&self) -> Result<()> {
        let codes = match self.codes {
            Codes::Float(float) => {
                let bare = self.sub.is_none() && self.min == Min::None && self.exponent == 0;
                float != Float::E8m0 && bare
            }
            Codes::Int { bits, .. } => (1..=8).contains(&bits),
            Codes::Table { bits, .. } => (1..=4).contains(&bits),
        };
        let block = (GROUP..=256).contains(&self.block) && self.block.is_power_of_two();
        let sub = self.sub.is_none_or(|sub| {
            let bits = match sub.kind {
                SubScale::Int { .. } => 1..=8,
                SubScale::Signed { .. } => 4..=4,
                SubScale::E4m3 => 8..=8,
            };
            [16, 32].contains(&sub.len) && bits.contains(&sub.bits)
        });
        let min = match self.min {
            Min::None => true,
            Min::Float => self.scale.is_some(),
            Min::Scaled { bits } => self.scale.is_some() && self.sub.is_some() && (1..=8).contains(&bits),
            Min::ZeroPoint => matches!(self.codes, Codes::Int { zero: 0, .. }),
        };
        let exponent = (-16..=16).contains(&self.exponent);
        ensure!(codes && block && sub && min && exponent, Format, "not a valid weight format: {self:?}");
        Ok(())
    }
}
