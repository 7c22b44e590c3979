//! The formats that have names.

use std::fmt;

use crate::{Codes, Float, Format, Min, SubScale, SubScales};

impl Format {
    /// Numbers stored as they are.
    pub const fn float(float: Float) -> Self {
        Self { codes: Codes::Float(float), block: 256, scale: None, exponent: 0, sub: None, min: Min::None }
    }

    /// Integers with one `f16` scale a block.
    pub const fn int(bits: u8, zero: u8, block: usize) -> Self {
        Self { codes: Codes::Int { bits, zero }, block, scale: Some(Float::F16), ..Self::F32 }
    }

    const fn sub(self, len: usize, bits: u8, step: u8, offset: i16) -> Self {
        Self { sub: Some(SubScales { len, bits, kind: SubScale::Int { step, offset } }), ..self }
    }

    const fn min(self, min: Min) -> Self {
        Self { min, ..self }
    }
}

macro_rules! named {
    ($($constant:ident $name:literal = $format:expr;)*) => {
        impl Format {
            $(#[doc = concat!("The panels of `", $name, "`.")] pub const $constant: Self = $format;)*

            const NAMED: &[(&str, Self)] = &[$(($name, Self::$constant)),*];
        }
    };
}

named! {
    F32 "f32" = Self::float(Float::F32);
    F16 "f16" = Self::float(Float::F16);
    BF16 "bf16" = Self::float(Float::Bf16);
    Q8_0 "q8_0" = Self::int(8, 128, 32);
    Q5_0 "q5_0" = Self::int(5, 16, 32);
    Q4_0 "q4_0" = Self::int(4, 8, 32);
    Q5_1 "q5_1" = Self::int(5, 0, 32).min(Min::Float);
    Q4_1 "q4_1" = Self::int(4, 0, 32).min(Min::Float);
    Q6_K "q6_k" = Self::int(6, 32, 256).sub(16, 8, 1, -128);
    Q5_K "q5_k" = Self::int(5, 0, 256).sub(32, 6, 1, 0).min(Min::Scaled { bits: 6 });
    Q4_K "q4_k" = Self::int(4, 0, 256).sub(32, 6, 1, 0).min(Min::Scaled { bits: 6 });
    Q3_K "q3_k" = Self::int(3, 4, 256).sub(16, 6, 1, -32);
    Q2_K "q2_k" = Self::int(2, 0, 256).sub(16, 4, 1, 0).min(Min::Scaled { bits: 4 });
}

impl Format {
    /// The named formats that frit can quantize to.
    pub fn writable() -> impl Iterator<Item = (&'static str, Self)> {
        Self::NAMED.iter().copied().filter(|(_, format)| format.is_writable())
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((name, _)) = Self::NAMED.iter().find(|(_, format)| format == self) {
            return f.write_str(name);
        }
        let kind = match self.codes {
            Codes::Float(_) => "float",
            Codes::Int { .. } => "int",
            Codes::Table { .. } => "table",
        };
        write!(f, "{kind}{}_block{}", self.codes.bits(), self.block)
    }
}
