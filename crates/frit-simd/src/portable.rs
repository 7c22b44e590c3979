//! Plain arrays, for any processor. It also states what each operation means.

use std::array::from_fn;
use std::mem::transmute;

use half::f16;

use crate::{Floats, Ints, LANES, Simd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portable;

#[derive(Clone, Copy)]
pub struct F([f32; LANES]);

#[derive(Clone, Copy)]
pub struct I([i32; LANES]);

impl Simd for Portable {
    type F = F;
    type I = I;

    const ACCUMULATORS: usize = 2;

    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    proven! {
        fn splat(self, value: f32) -> F = F([value; LANES]);
        fn splat_int(self, value: i32) -> I = I([value; LANES]);
        fn load(self, values: &[f32; LANES]) -> F = F(*values);
        fn load_words(self, bytes: &[u8; 64]) -> I = I(from_fn(|lane| i32::from_le_bytes(bytes.as_chunks().0[lane])));
        fn load_f16(self, bytes: &[u8; 32]) -> F = F(self.load_u16(bytes).0.map(|bits| f16::from_bits(bits as u16).to_f32_const()));
        fn load_u16(self, bytes: &[u8; 32]) -> I = I(from_fn(|lane| u16::from_le_bytes(bytes.as_chunks().0[lane]).into()));
        fn load_i8(self, bytes: &[u8; LANES]) -> I = I(bytes.map(|byte| byte.cast_signed().into()));
    }
}

operators! { F:
    Add add(a, b) = a + b;
    Sub sub(a, b) = a - b;
    Mul mul(a, b) = a * b;
    Div div(a, b) = a / b;
}

impl Floats for F {
    type I = I;

    lanewise! {
        // Without the instruction, a fused multiply-add is a slow library call.
        fn mul_add(a, factor, addend) -> F = a * factor + addend;
        fn at_least(a, bound) -> F = if a < bound { bound } else { a };
        fn at_most(a, bound) -> F = if a > bound { bound } else { a };
        fn if_less(a, other, then, otherwise) -> F = if a < other { then } else { otherwise };
        fn sqrt(a) -> F = a.sqrt();
        fn round(a) -> I = a.round_ties_even() as i32;
        fn to_bits(a) -> I = a.to_bits().cast_signed();
    }

    proven! {
        fn to_f16(self) -> [u8; 32] = transmute(self.0.map(|value| f16::from_f32_const(value).to_le_bytes()));
        fn to_array(self) -> [f32; LANES] = self.0;
    }
}

operators! { I:
    Add add(a, b) = a.wrapping_add(b);
    BitAnd bitand(a, b) = a & b;
    BitOr bitor(a, b) = a | b;
    Shl<u32> shl(a; by: u32) = a << by;
    Shr<u32> shr(a; by: u32) = (a.cast_unsigned() >> by).cast_signed();
}

impl Ints for I {
    type F = F;

    lanewise! {
        fn max(a, other) -> I = a.max(other);
        fn to_floats(a) -> F = a as f32;
        fn as_floats(a) -> F = f32::from_bits(a.cast_unsigned());
        fn look_up(a; table: &[u8; 16]) -> I = i32::from_le_bytes(a.to_le_bytes().map(|code| table[usize::from(code & 15)]));
        fn dot(sum, unsigned, signed) -> I =
            (0..4).fold(sum, |sum, byte| sum.wrapping_add((unsigned >> (8 * byte) & 255).wrapping_mul(signed << (24 - 8 * byte) >> 24)));
    }

    proven! {
        fn to_array(self) -> [i32; LANES] = self.0;
        fn to_i8(self) -> [i8; LANES] = self.0.map(|lane| lane as i8);
    }
}
