//! Computing with elements of any type, in blocks that are widened to 64 bits.
//!
//! A kernel is compiled for three wide types rather than for every element type, and rounds as the interpreter does.

use bytemuck::Pod;
use frit_base::{Result, ensure};
use frit_ir::{Binary, DType, Unary};
use half::{bf16, f16};

use super::walk::Walk;
use crate::arena::{cast, cast_mut};

/// Elements that are widened at once.
pub const BLOCK: usize = 512;

pub trait Wide: Pod + PartialOrd + Send + Sync {
    /// Widens the elements at the start of `bytes`.
    fn read(dtype: DType, bytes: &[u8], out: &mut [Self]);
    /// Narrows `values` into the start of `bytes`.
    fn write(dtype: DType, values: &[Self], bytes: &mut [u8]);
    /// The nearest value to `number`.
    fn near(number: f64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn unary(kind: Unary, values: &mut [Self]);
    /// [`binary`](Self::binary), for the functions that do not compare.
    fn calculate(kind: Binary, a: &mut [Self], b: &[Self]) -> Result<()>;

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// Replaces each of `a` by a function of it and its partner in `b`. Truth is 1 or 0.
    fn binary(kind: Binary, a: &mut [Self], b: &[Self]) -> Result<()> {
        let truth = |holds: bool| if holds { Self::near(1.0) } else { Self::near(0.0) };
        match kind {
            Binary::Add => pairs(a, b, Self::plus),
            Binary::Min => pairs(a, b, |a, b| if a < b || a.is_nan() { a } else { b }),
            Binary::Max => pairs(a, b, |a, b| if a > b || a.is_nan() { a } else { b }),
            Binary::Equal => pairs(a, b, |a, b| truth(a == b)),
            Binary::Less => pairs(a, b, |a, b| truth(a < b)),
            Binary::LessEqual => pairs(a, b, |a, b| truth(a <= b)),
            _ => return Self::calculate(kind, a, b),
        }
        Ok(())
    }

    /// Widens what a broadcast input has for the elements of the result from `index` on.
    fn fetch(dtype: DType, bytes: &[u8], walk: &Walk<1>, index: usize, out: &mut [Self]) {
        walk.each_run(index, out.len(), |done, run| {
            let (bytes, out) = (&bytes[run.starts[0] * dtype.size()..], &mut out[done..][..run.len]);
            if walk.steps() == [0] {
                Self::read(dtype, bytes, &mut out[..1]);
                let first = out[0];
                out.fill(first);
            } else {
                Self::read(dtype, bytes, out);
            }
        });
    }
}

/// The instance of a function that is generic over [`Wide`] which suits an element type.
macro_rules! widened {
    ($dtype:expr, $function:ident) => {
        match $dtype {
            dtype if dtype.is_float() => $function::<f64>,
            frit_ir::DType::U64 => $function::<u64>,
            _ => $function::<i64>,
        }
    };
}
pub(super) use widened;

#[inline(always)]
fn pairs<T: Copy>(a: &mut [T], b: &[T], function: impl Fn(T, T) -> T) {
    a.iter_mut().zip(b).for_each(|(a, &b)| *a = function(*a, b));
}

#[inline(always)]
fn convert<A: Copy, B>(from: &[A], to: &mut [B], function: impl Fn(A) -> B) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = function(from));
}

macro_rules! conversions {
    () => { conversions!(I8 i8 I16 i16 I32 i32 I64 i64 U8 u8 U16 u16 U32 u32 U64 u64 F32 f32 F64 f64); };
    ($($dtype:ident $type:ident)*) => {
        fn read(dtype: DType, bytes: &[u8], out: &mut [Self]) {
            match dtype {
                $(DType::$dtype => convert(cast(bytes), out, |value: $type| value as Self),)*
                DType::F16 => convert(cast(bytes), out, |value: f16| value.to_f64() as Self),
                DType::Bf16 => convert(cast(bytes), out, |value: bf16| value.to_f64() as Self),
                _ => Self::read(DType::U8, bytes, out),
            }
        }

        fn write(dtype: DType, values: &[Self], bytes: &mut [u8]) {
            match dtype {
                $(DType::$dtype => convert(values, cast_mut(bytes), |value| value as $type),)*
                DType::F16 => convert(values, cast_mut(bytes), |value| f16::from_f64(value as f64)),
                DType::Bf16 => convert(values, cast_mut(bytes), |value| bf16::from_f64(value as f64)),
                _ => convert(values, bytes, |value| u8::from(value != Self::near(0.0))),
            }
        }

        fn near(number: f64) -> Self {
            number as Self
        }
    };
}

impl Wide for f64 {
    conversions!();

    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn unary(kind: Unary, values: &mut [Self]) {
        values.iter_mut().for_each(|value| *value = kind.apply(*value));
    }

    fn calculate(kind: Binary, a: &mut [Self], b: &[Self]) -> Result<()> {
        match kind {
            Binary::Sub => pairs(a, b, |a, b| a - b),
            Binary::Mul => pairs(a, b, |a, b| a * b),
            Binary::Div => pairs(a, b, |a, b| a / b),
            _ => pairs(a, b, |a, b| kind.apply(a, b)),
        }
        Ok(())
    }
}

macro_rules! integers {
    ($($type:ident)*) => {$(
        impl Wide for $type {
            conversions!();

            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            fn unary(kind: Unary, values: &mut [Self]) {
                values.iter_mut().for_each(|value| *value = match kind {
                    Unary::Neg => value.wrapping_neg(),
                    Unary::Abs => value.abs_diff(0) as Self,
                    Unary::Not => !*value,
                    _ => (*value).max(0),
                });
            }

            fn calculate(kind: Binary, a: &mut [Self], b: &[Self]) -> Result<()> {
                let divides = matches!(kind, Binary::Div | Binary::Rem);
                ensure!(!divides || !b.contains(&0), Input, "an integer is divided by zero");
                let bits = |by: Self| u32::try_from(by).unwrap_or(u32::MAX);
                match kind {
                    Binary::Sub => pairs(a, b, Self::wrapping_sub),
                    Binary::Mul => pairs(a, b, Self::wrapping_mul),
                    Binary::Div => pairs(a, b, Self::wrapping_div),
                    Binary::Rem => pairs(a, b, Self::wrapping_rem),
                    Binary::And => pairs(a, b, |a, b| a & b),
                    Binary::Or => pairs(a, b, |a, b| a | b),
                    Binary::Xor => pairs(a, b, |a, b| a ^ b),
                    Binary::ShiftLeft => pairs(a, b, |a, b| a.unbounded_shl(bits(b))),
                    Binary::ShiftRight => pairs(a, b, |a, b| a.unbounded_shr(bits(b))),
                    _ => pairs(a, b, |a, b| power(a.into(), b.into()) as Self),
                }
                Ok(())
            }
        }
    )*};
}

integers!(i64 u64);

/// The low 64 bits of a power, which rounds toward zero if the exponent is negative.
fn power(base: i128, exponent: i128) -> u64 {
    let (mut power, mut square, mut rest) = (u64::from(exponent >= 0 || base.abs() == 1), base as u64, exponent.abs());
    while rest > 0 {
        power = power.wrapping_mul(if rest & 1 == 1 { square } else { 1 });
        (square, rest) = (square.wrapping_mul(square), rest >> 1);
    }
    power
}
