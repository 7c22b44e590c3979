//! Any [`Format`] in Core ML's terms: a weight is `scale * (level - offset)`, and a level is a code or a table's entry.

use frit_base::Result;
use frit_quant::{Codes, Format, Min, Packed, Row};
use half::f16;

use crate::coreml::proto::DataType;

/// The most that rounding to `f16` changes a normal number by, as a share of it.
const ROUNDING: f32 = f16::EPSILON.to_f32_const() / 2.0;

pub(super) struct Scheme {
    format: Format,
    /// The type of the stored codes.
    pub code_type: DataType,
    /// Whether they index the levels, rather than being them.
    pub has_table: bool,
    /// The level of each of frit's codes, padded to the stored codes' range.
    pub levels: Vec<f32>,
    /// What is taken from a code to make it signed.
    bias: u8,
    /// The level of the value zero, unless blocks have their own.
    zero: u8,
    /// A power of two that is moved from the table into the scales.
    unit: f32,
}

/// What a sub-block has in common.
pub(super) struct Shared {
    pub scale: f32,
    pub offset: f32,
    /// It is only its minimum, which no offset gives with a scale of zero. So its codes must be cleared.
    is_flat: bool,
}

impl Scheme {
    /// `None` for floats of 16 bits or more, which no table can hold.
    pub fn new(format: &Format, float: DataType) -> Option<Self> {
        let (bits, mut bias, mut zero) = (format.codes.bits(), 0, 0);
        let has_table = !matches!(format.codes, Codes::Int { bits: 4 | 7 | 8, .. });
        let (width, unsigned) = match bits {
            1 => (1, DataType::Uint1),
            2 => (2, DataType::Uint2),
            3 => (3, DataType::Uint3),
            4 => (4, DataType::Uint4),
            5 | 6 => (6, DataType::Uint6),
            7 | 8 => (8, DataType::Uint8),
            _ => return None,
        };
        let mut code_type = unsigned;
        if let Codes::Int { zero: own, .. } = format.codes {
            let signs = 1 << (width - 1);
            let fits_signed = own > 0 && i32::from(own) <= signs && (1 << bits) - i32::from(own) <= signs;
            if has_table || fits_signed {
                bias = own
            } else {
                zero = own
            }
            if !has_table && fits_signed {
                code_type = if width == 4 { DataType::Int4 } else { DataType::Int8 };
            }
        }
        let mut levels = Vec::from_iter((0..1 << bits).map(|code: u32| match format.codes {
            Codes::Float(float) => float.decode(code),
            Codes::Int { .. } => code as f32 - f32::from(bias),
            Codes::Table { values, .. } => values[code as usize].into(),
        }));
        levels.resize(1 << width, 0.0);

        let mut scheme = Self { format: *format, code_type, has_table, levels, bias, zero, unit: 1.0 };
        // With the largest level near one, a scale leaves the range of f16 only where its weights do.
        if has_table && scheme.has_scales() && float == DataType::Float16 {
            scheme.unit = (1 << (scheme.reach() as u32).max(1).ilog2()) as f32;
            scheme.levels.iter_mut().for_each(|level| *level /= scheme.unit);
        }
        Some(scheme)
    }

    pub fn has_scales(&self) -> bool {
        let Format { scale, sub, exponent, .. } = self.format;
        !self.has_table || scale.is_some() || sub.is_some() || exponent != 0 || self.has_offsets()
    }

    pub fn has_offsets(&self) -> bool {
        self.format.min != Min::None || self.zero != 0
    }

    pub fn shared(&self, row: &Row, sub: usize) -> Shared {
        let Self { format, unit, .. } = self;
        let (scale, min) = row.scale_and_min(format, sub);
        let zero = match format.min {
            Min::ZeroPoint => row.mins[sub * format.sub_len() / format.block] as f32,
            _ => self.zero.into(),
        };
        let offset = if min == 0.0 { zero } else { zero - min / scale };
        if scale.is_finite() && !offset.is_finite() {
            return Shared { scale: min, offset: self.levels[0] - 1.0, is_flat: true };
        }
        Shared { scale: scale * unit, offset: offset / unit, is_flat: false }
    }

    /// Turns a row's codes into those that are stored.
    pub fn recode(&self, row: &mut Row, columns: usize) {
        let len = self.format.sub_len();
        for start in (0..columns).step_by(len).filter(|_| self.has_offsets()) {
            if self.shared(row, start / len).is_flat {
                row.codes[start..columns.min(start + len)].fill(0);
            }
        }
        if !self.has_table {
            row.codes.iter_mut().for_each(|code| *code = code.wrapping_sub(self.bias));
        }
    }

    /// Whether scales and offsets in `f16` overflow nowhere, and give each row as closely as `f16` gives the largest
    /// weight that its scales allow. It reads the whole weight.
    pub fn survives_f16(&self, weight: &Packed) -> Result<bool> {
        let (mut row, subs) = (Row::default(), weight.columns().div_ceil(self.format.sub_len()));
        let (reach, most) = (self.reach(), f16::MAX.to_f32() * (1.0 - 4.0 * ROUNDING));
        for index in 0..weight.rows() {
            weight.read(index, &mut row)?;
            let (mut largest, mut error) = (0.0_f32, 0.0_f32);
            for Shared { scale, offset, .. } in (0..subs).map(|sub| self.shared(&row, sub)) {
                let span = reach + offset.abs();
                if ![span, scale.abs(), span * scale.abs()].iter().all(|&size| size < most) {
                    return Ok(false);
                }
                largest = largest.max(span * scale.abs());
                error = error.max(span * (f16::from_f32(scale).to_f32() - scale).abs());
            }
            if error > (ROUNDING * largest).max(f16::MIN_POSITIVE_SUBNORMAL.to_f32()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The largest magnitude among the levels.
    fn reach(&self) -> f32 {
        self.levels.iter().fold(0.0, |reach, level| level.abs().max(reach))
    }
}
