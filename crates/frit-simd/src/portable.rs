//! Plain arrays, for any processor. It also states what each operation means.

use std::array::from_fn;
use std::mem::transmute;

use half::f16;

use crate::{Dots, Floats, Ints, LANES, Simd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portable;

#[derive(Clone, Copy)]
pub struct F([f32; LANES]);

#[derive(Clone, Copy)]
pub struct I([i32; LANES]);

impl Portable {
    #[cfg(not(target_feature = "simd128"))]
    pub(crate) fn detect() -> Option<Self> {
        Some(Self)
    }
}

impl Simd for Portable {
    type F = F;
    type I = I;
    type Plain = Self;

    const ACCUMULATORS: usize = if cfg!(feature = "wide") { 24 } else { 2 };
    const DOT_TOKENS: usize = if cfg!(feature = "wide") { 6 } else { 1 };
    const DOTS: Dots = Dots::Unsigned;

    // Unrolled into a whole tile, the sixteen lanes would be a great deal of code.
    #[cfg_attr(feature = "wide", inline(never))]
    #[cfg_attr(not(feature = "wide"), inline(always))]
    fn dot(self, sums: I, weights: I, codes: I) -> I {
        let (weights, codes): ([u8; 64], [i8; 64]) = (bytemuck::cast(weights.0), bytemuck::cast(codes.0));
        let products: [i16; 64] = from_fn(|byte| i16::from(weights[byte]) * i16::from(codes[byte]));
        I(from_fn(|lane| {
            products[4 * lane..][..4].iter().fold(sums.0[lane], |sum, &product| sum.wrapping_add(product.into()))
        }))
    }

    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    proven! {
        fn plain(self) -> Self = self;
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
    BitXor bitxor(a, b) = a ^ b;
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
    }

    proven! {
        fn to_array(self) -> [i32; LANES] = self.0;
        fn to_i8(self) -> [i8; LANES] = self.0.map(|lane| lane as i8);
    }
}
