//! The formats that have names.

use std::fmt;

use crate::{Codes, Float, Format, Min, SubScale, SubScales};

/// -1, 0 and 1, each moved an eighth down and up, in eighths.
const IQ1: &[i8] = &[-9, -7, -1, 1, 7, 9];
// In the IQ2, IQ3 and FP4 tables, a code's top bit is its sign.
const IQ2: &[i8] = &[8, 25, 43, 0, -8, -25, -43];
const IQ3_XXS: &[i8] = &[4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62];
const IQ3_S: &[i8] = &[1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15];
const IQ4: &[i8] = &[-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// OCP's E2M1 numbers, in halves.
const FP4: &[i8] = &[0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
// Levels for bell-shaped values. Their ranges are kept to 4 or 5 bits, which 16-bit dot products sum quickly.
const BELL2: &[i8] = &[-9, -3, 1, 6];
const BELL3: &[i8] = &[-9, -6, -4, -2, 0, 2, 4, 6];
const BELL4: &[i8] = &[-17, -14, -11, -9, -7, -5, -3, -2, 0, 1, 3, 5, 7, 9, 11, 14];

impl Format {
    /// The format of rotated weights at 2 to 8 `bits`, and 3/16 of a bit more for the scales.
    ///
    /// After a rotation all parts of a row look alike, so their scales need no range and no minimum. What pays is
    /// a sign, which turns the longer side of the levels to where a sub-block needs it.
    pub const fn rung(bits: u8) -> Self {
        let codes = match bits {
            2 => Self::table(BELL2, 256),
            3 => Self::table(BELL3, 256),
            4 => Self::table(BELL4, 256),
            _ => Self::int(bits, 1 << (bits - 1), 256),
        };
        Self {
            sub: Some(SubScales { len: 32, bits: 4, kind: SubScale::Signed { least: 8 } }),
            ..codes.scale(Some(Float::Bf16))
        }
    }

    /// Numbers stored as they are.
    pub const fn float(float: Float) -> Self {
        Self { codes: Codes::Float(float), block: 256, scale: None, exponent: 0, sub: None, min: Min::None }
    }

    /// Integers with one `f16` scale a block.
    pub const fn int(bits: u8, zero: u8, block: usize) -> Self {
        Self { codes: Codes::Int { bits, zero }, block, scale: Some(Float::F16), ..Self::F32 }
    }

    /// Indices into `levels`, with one `f16` scale a block.
    const fn table(levels: &[i8], block: usize) -> Self {
        let mut values = [0; 16];
        values.split_at_mut(levels.len()).0.copy_from_slice(levels);
        Self {
            codes: Codes::Table { bits: levels.len().next_power_of_two().ilog2() as u8, values },
            ..Self::int(1, 0, block)
        }
    }

    const fn exponent(self, exponent: i8) -> Self {
        Self { exponent, ..self }
    }

    const fn scale(self, scale: Option<Float>) -> Self {
        Self { scale, ..self }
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
    Q8_K "q8_k" = Self::int(8, 128, 256).scale(Some(Float::F32));
    Q2_0 "q2_0" = Self::int(2, 1, 64);
    Q1_0 "q1_0" = Self::table(&[-1, 1], 128);
    TQ2_0 "tq2_0" = Self::int(2, 1, 256);
    IQ4_NL "iq4_nl" = Self::table(IQ4, 32);
    IQ4_XS "iq4_xs" = Self::table(IQ4, 256).sub(32, 6, 1, -32);
    IQ3_S "iq3_s" = Self::table(IQ3_S, 256).sub(32, 4, 2, 1);
    IQ3_XXS "iq3_xxs" = Self::table(IQ3_XXS, 256).sub(32, 4, 2, 1).exponent(-2);
    IQ2_S "iq2_s" = Self::table(IQ2, 256).sub(16, 4, 2, 1).exponent(-3);
    IQ2_XXS "iq2_xxs" = Self::table(IQ2, 256).sub(32, 4, 2, 1).exponent(-3);
    IQ1_M "iq1_m" = Self::table(IQ1, 256).sub(16, 3, 2, 1).exponent(-3);
    IQ1_S "iq1_s" = Self::table(IQ1, 256).sub(32, 3, 2, 1).exponent(-3);
    R2 "r2" = Self::rung(2);
    R3 "r3" = Self::rung(3);
    R4 "r4" = Self::rung(4);
    R5 "r5" = Self::rung(5);
    R6 "r6" = Self::rung(6);
    R7 "r7" = Self::rung(7);
    R8 "r8" = Self::rung(8);
    F8_E4M3 "f8_e4m3" = Self::float(Float::E4m3);
    MXFP8 "mxfp8" = Self { block: 32, ..Self::F8_E4M3 }.scale(Some(Float::E8m0));
    MXFP4 "mxfp4" = Self::table(FP4, 32).scale(Some(Float::E8m0)).exponent(-1);
    NVFP4 "nvfp4" = Self {
        sub: Some(SubScales { len: 16, bits: 8, kind: SubScale::E4m3 }),
        ..Self::table(FP4, 64).scale(None).exponent(-1)
    };
}

impl Format {
    /// The named formats that frit can quantize to.
    pub fn writable() -> impl Iterator<Item = (&'static str, Self)> {
        // Q8_K is ggml's type for activations; as weights it is no smaller to speak of than Q8_0, and coarser.
        Self::NAMED.iter().copied().filter(|&(_, format)| format.is_writable() && format != Self::Q8_K)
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
