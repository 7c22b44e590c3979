//! WebAssembly's 128-bit vectors. A vector is four registers.
//!
//! A module cannot ask for them: it loads only where all its instructions exist. So the build chooses this token, with
//! `-Ctarget-feature=+simd128`, and then has no other.

use std::arch::wasm32::*;
use std::mem::transmute;

use crate::{Dots, Floats, Ints, LANES, Simd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Simd128(());

#[derive(Clone, Copy)]
pub struct F([v128; 4]);

#[derive(Clone, Copy)]
pub struct I([v128; 4]);

impl Simd128 {
    pub(crate) fn detect() -> Option<Self> {
        Some(Self(()))
    }
}

impl Simd for Simd128 {
    type F = F;
    type I = I;
    type Plain = Self;

    // On x86-64 a browser has sixteen registers to give.
    const ACCUMULATORS: usize = 2;
    const DOT_TOKENS: usize = 2;
    const DOTS: Dots = Dots::Unsigned;

    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    proven! {
        fn plain(self) -> Self = self;
        fn splat(self, value: f32) -> F = F([f32x4_splat(value); 4]);
        fn splat_int(self, value: i32) -> I = I([i32x4_splat(value); 4]);
        fn load(self, values: &[f32; LANES]) -> F = transmute(*values);
        fn load_words(self, bytes: &[u8; 64]) -> I = transmute(*bytes);
        fn load_f16(self, bytes: &[u8; 32]) -> F = self.load_u16(bytes).widen_f16();
        fn load_u16(self, bytes: &[u8; 32]) -> I = {
            let [a, b]: [v128; 2] = transmute(*bytes);
            I([u32x4_extend_low_u16x8(a), u32x4_extend_high_u16x8(a), u32x4_extend_low_u16x8(b), u32x4_extend_high_u16x8(b)])
        };
        fn load_i8(self, bytes: &[u8; LANES]) -> I = {
            let (a, b) = (i16x8_extend_low_i8x16(transmute(*bytes)), i16x8_extend_high_i8x16(transmute(*bytes)));
            I([i32x4_extend_low_i16x8(a), i32x4_extend_high_i16x8(a), i32x4_extend_low_i16x8(b), i32x4_extend_high_i16x8(b)])
        };
        fn dot(self, sums: I, weights: I, codes: I) -> I = sums + weights.dot(codes);
    }
}

/// What the exponent field of an `f32` holds more than that of an equal `f16`, in its place.
const REBIAS: u32 = (127 - 15) << 23;
/// The smallest normal `f16`, as the bits of an `f32`.
const SMALLEST: u32 = REBIAS + (1 << 23);
const INFINITY: u32 = f32::INFINITY.to_bits();

// WebAssembly has no instructions for these three.

impl I {
    lanewise! {
        // The only dot product is of pairs of 16 bits, so the even and the odd bytes take one each.
        fn dot(weights, codes) -> I = i32x4_add(
            i32x4_dot_i16x8(v128_and(weights, u16x8_splat(0xff)), i16x8_shr(i16x8_shl(codes, 8), 8)),
            i32x4_dot_i16x8(u16x8_shr(weights, 8), i16x8_shr(codes, 8)),
        );
        fn widen_f16(half) -> F = {
            let (sign, size) = (v128_and(half, u32x4_splat(0x8000)), u32x4_shl(v128_and(half, u32x4_splat(0x7fff)), 13));
            let normal = u32x4_add(size, u32x4_splat(REBIAS));
            // Read with the smallest normal exponent, a subnormal is too large by just its leading one.
            let subnormal = f32x4_sub(u32x4_add(size, u32x4_splat(SMALLEST)), u32x4_splat(SMALLEST));
            let finite = v128_bitselect(subnormal, normal, i32x4_lt(size, i32x4_splat(1 << 23)));
            let special = v128_and(i32x4_ge(size, i32x4_splat(31 << 23)), u32x4_splat(INFINITY));
            v128_or(v128_or(finite, special), u32x4_shl(sign, 16))
        };
    }
}

impl F {
    lanewise! {
        fn narrow_to_f16(float) -> I = {
            let (sign, size) = (v128_and(u32x4_shr(float, 16), u32x4_splat(0x8000)), f32x4_abs(float));
            // Just under half of the last place, and the last bit that is kept, send a tie to the even side.
            let nudge = u32x4_add(u32x4_splat(0xfff), v128_and(u32x4_shr(size, 13), u32x4_splat(1)));
            let normal = u32x4_shr(u32x4_add(u32x4_sub(size, u32x4_splat(REBIAS)), nudge), 13);
            // The last place of 0.5 is that of a subnormal `f16`, so the addition does the rounding.
            let subnormal = u32x4_sub(f32x4_add(size, f32x4_splat(0.5)), f32x4_splat(0.5));
            let is_subnormal = i32x4_lt(size, u32x4_splat(SMALLEST));
            let number = v128_bitselect(subnormal, u32x4_min(normal, u32x4_splat(0x7c00)), is_subnormal);
            v128_or(v128_or(number, sign), v128_and(f32x4_ne(size, size), u32x4_splat(0x200)))
        };
    }
}

operators! { F:
    Add add(a, b) = f32x4_add(a, b);
    Sub sub(a, b) = f32x4_sub(a, b);
    Mul mul(a, b) = f32x4_mul(a, b);
    Div div(a, b) = f32x4_div(a, b);
}

impl Floats for F {
    type I = I;

    lanewise! {
        // The fused one of relaxed SIMD gives other bits on other machines.
        fn mul_add(a, factor, addend) -> F = f32x4_add(f32x4_mul(a, factor), addend);
        fn at_least(a, bound) -> F = f32x4_pmax(a, bound);
        fn at_most(a, bound) -> F = f32x4_pmin(a, bound);
        fn if_less(a, other, then, otherwise) -> F = v128_bitselect(then, otherwise, f32x4_lt(a, other));
        fn sqrt(a) -> F = f32x4_sqrt(a);
        fn round(a) -> I = i32x4_trunc_sat_f32x4(f32x4_nearest(a));
        fn to_bits(a) -> I = a;
    }

    proven! {
        fn to_f16(self) -> [u8; 32] = {
            let [a, b, c, d] = self.narrow_to_f16().0;
            transmute([u16x8_narrow_i32x4(a, b), u16x8_narrow_i32x4(c, d)])
        };
        fn to_array(self) -> [f32; LANES] = transmute(self.0);
    }
}

operators! { I:
    Add add(a, b) = i32x4_add(a, b);
    BitAnd bitand(a, b) = v128_and(a, b);
    BitOr bitor(a, b) = v128_or(a, b);
    BitXor bitxor(a, b) = v128_xor(a, b);
    Shl<u32> shl(a; by: u32) = u32x4_shl(a, by);
    Shr<u32> shr(a; by: u32) = u32x4_shr(a, by);
}

impl Ints for I {
    type F = F;

    lanewise! {
        fn max(a, other) -> I = i32x4_max(a, other);
        fn to_floats(a) -> F = f32x4_convert_i32x4(a);
        fn as_floats(a) -> F = a;
        fn look_up(a; table: &[u8; 16]) -> I = u8x16_swizzle(v128_load(table.as_ptr().cast()), a);
    }

    proven! {
        fn to_array(self) -> [i32; LANES] = transmute(self.0);
        fn to_i8(self) -> [i8; LANES] = {
            let [a, b, c, d] = self.0;
            transmute(i8x16_narrow_i16x8(i16x8_narrow_i32x4(a, b), i16x8_narrow_i32x4(c, d)))
        };
    }
}
