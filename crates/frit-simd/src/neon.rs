//! Arm's NEON, with the dot-product extension or without. A vector is four registers.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use crate::{Dots, Floats, Ints, LANES, Simd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neon<const SDOT: bool>(());

#[derive(Clone, Copy)]
pub struct F([float32x4_t; 4]);

#[derive(Clone, Copy)]
pub struct I([int32x4_t; 4]);

impl<const SDOT: bool> Neon<SDOT> {
    pub(crate) fn detect() -> Option<Self> {
        (is_aarch64_feature_detected!("neon") && (!SDOT || is_aarch64_feature_detected!("dotprod"))).then_some(Self(()))
    }
}

/// Widens each quarter of an array of bytes.
macro_rules! quarters {
    ($bytes:expr, |$quarter:ident| $widen:expr) => {{
        let [a, b, c, d] = transmute::<_, [_; 4]>($bytes);
        [
            {
                let $quarter = a;
                $widen
            },
            {
                let $quarter = b;
                $widen
            },
            {
                let $quarter = c;
                $widen
            },
            {
                let $quarter = d;
                $widen
            },
        ]
    }};
}

impl<const SDOT: bool> Simd for Neon<SDOT> {
    type F = F;
    type I = I;
    type Plain = Neon<false>;

    const ACCUMULATORS: usize = 6;
    const DOTS: Dots = Dots::Signed;
    const DOT_TOKENS: usize = 4;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        if SDOT { enter!("neon,dotprod", kernel) } else { enter!("neon", kernel) }
    }

    proven! {
        fn plain(self) -> Neon<false> = Neon(());
        fn splat(self, value: f32) -> F = F([vdupq_n_f32(value); 4]);
        fn splat_int(self, value: i32) -> I = I([vdupq_n_s32(value); 4]);
        fn load(self, values: &[f32; LANES]) -> F = transmute(*values);
        fn load_words(self, bytes: &[u8; 64]) -> I = transmute(*bytes);
        fn load_f16(self, bytes: &[u8; 32]) -> F = F(quarters!(*bytes, |halves| widen_f16(halves)));
        fn load_u16(self, bytes: &[u8; 32]) -> I = I(quarters!(*bytes, |halves| vreinterpretq_s32_u32(vmovl_u16(halves))));
        fn load_i8(self, bytes: &[u8; LANES]) -> I = {
            let bytes = vld1q_s8(bytes.as_ptr().cast());
            I(quarters!([vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes)], |halves| vmovl_s16(halves)))
        };
        fn dot(self, sums: I, weights: I, codes: I) -> I = {
            let mut sums = sums;
            for index in 0..4 {
                let (sum, a, b) = (sums.0[index], vreinterpretq_s8_s32(weights.0[index]), vreinterpretq_s8_s32(codes.0[index]));
                // No code is -128, so two products fit in 16 bits.
                sums.0[index] =
                    if SDOT { sdot(sum, a, b) } else { vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b))) };
            }
            sums
        };
    }
}

// Stable Rust has no intrinsics for these three instructions.

#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack, preserves_flags))
    };
    sums
}

#[inline(always)]
fn widen_f16(halves: uint16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: the instruction touches only these registers.
    unsafe { asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack)) };
    floats
}

#[inline(always)]
fn narrow_to_f16(floats: float32x4_t) -> uint16x4_t {
    let halves;
    // SAFETY: the instruction touches only these registers.
    unsafe { asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) halves, in(vreg) floats, options(pure, nomem, nostack)) };
    halves
}

operators! { F:
    Add add(a, b) = vaddq_f32(a, b);
    Sub sub(a, b) = vsubq_f32(a, b);
    Mul mul(a, b) = vmulq_f32(a, b);
    Div div(a, b) = vdivq_f32(a, b);
}

impl Floats for F {
    type I = I;

    lanewise! {
        fn mul_add(a, factor, addend) -> F = vfmaq_f32(addend, a, factor);
        fn at_least(a, bound) -> F = vmaxq_f32(a, bound);
        fn at_most(a, bound) -> F = vminq_f32(a, bound);
        fn if_less(a, other, then, otherwise) -> F = vbslq_f32(vcltq_f32(a, other), then, otherwise);
        fn sqrt(a) -> F = vsqrtq_f32(a);
        fn round(a) -> I = vcvtnq_s32_f32(a);
        fn to_bits(a) -> I = vreinterpretq_s32_f32(a);
    }

    proven! {
        fn to_f16(self) -> [u8; 32] = transmute(quarters!(self.0, |floats| narrow_to_f16(floats)));
        fn to_array(self) -> [f32; LANES] = transmute(self.0);
    }
}

operators! { I:
    Add add(a, b) = vaddq_s32(a, b);
    BitAnd bitand(a, b) = vandq_s32(a, b);
    BitOr bitor(a, b) = vorrq_s32(a, b);
    BitXor bitxor(a, b) = veorq_s32(a, b);
    Shl<u32> shl(a; by: u32) = vshlq_s32(a, vdupq_n_s32(by.cast_signed()));
    Shr<u32> shr(a; by: u32) = vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(a), vdupq_n_s32(-by.cast_signed())));
}

impl Ints for I {
    type F = F;

    lanewise! {
        fn max(a, other) -> I = vmaxq_s32(a, other);
        fn to_floats(a) -> F = vcvtq_f32_s32(a);
        fn as_floats(a) -> F = vreinterpretq_f32_s32(a);
        fn look_up(a; table: &[u8; 16]) -> I = vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_s32(a)));
    }

    proven! {
        fn to_array(self) -> [i32; LANES] = transmute(self.0);
        fn to_i8(self) -> [i8; LANES] = {
            let [a, b, c, d] = self.0;
            transmute(vmovn_high_s16(vmovn_s16(vmovn_high_s32(vmovn_s32(a), b)), vmovn_high_s32(vmovn_s32(c), d)))
        };
    }
}
