//! AVX-512 with VNNI. A vector is one register, and each operation one instruction.

use std::arch::x86_64::*;
use std::mem::transmute;

use crate::{Dots, Floats, Ints, LANES, Simd, Square};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx512(());

#[derive(Clone, Copy)]
pub struct F([__m512; 1]);

#[derive(Clone, Copy)]
pub struct I([__m512i; 1]);

impl Avx512 {
    pub(crate) fn detect() -> Option<Self> {
        let found = [
            is_x86_feature_detected!("avx512f"),
            is_x86_feature_detected!("avx512bw"),
            is_x86_feature_detected!("avx512dq"),
            is_x86_feature_detected!("avx512vl"),
            is_x86_feature_detected!("avx512vnni"),
        ];
        (!found.contains(&false)).then_some(Self(()))
    }
}

impl Simd for Avx512 {
    type F = F;
    type I = I;
    type Plain = Self;

    const ACCUMULATORS: usize = 24;
    const DOTS: Dots = Dots::Unsigned;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        enter!("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni", kernel)
    }

    proven! {
        fn plain(self) -> Self = self;
        fn transpose(self, square: &Square, out: &mut Square) -> () = crate::avx2::transpose(square, out);
        fn splat(self, value: f32) -> F = F([_mm512_set1_ps(value)]);
        fn splat_int(self, value: i32) -> I = I([_mm512_set1_epi32(value)]);
        fn load(self, values: &[f32; LANES]) -> F = F([_mm512_loadu_ps(values.as_ptr())]);
        fn load_words(self, bytes: &[u8; 64]) -> I = I([_mm512_loadu_si512(bytes.as_ptr().cast())]);
        fn load_f16(self, bytes: &[u8; 32]) -> F = F([_mm512_cvtph_ps(_mm256_loadu_si256(bytes.as_ptr().cast()))]);
        fn load_u16(self, bytes: &[u8; 32]) -> I = I([_mm512_cvtepu16_epi32(_mm256_loadu_si256(bytes.as_ptr().cast()))]);
        fn load_i8(self, bytes: &[u8; LANES]) -> I = I([_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes.as_ptr().cast()))]);
        fn dot(self, sums: I, weights: I, codes: I) -> I = I([_mm512_dpbusd_epi32(sums.0[0], weights.0[0], codes.0[0])]);
    }
}

operators! { F:
    Add add(a, b) = _mm512_add_ps(a, b);
    Sub sub(a, b) = _mm512_sub_ps(a, b);
    Mul mul(a, b) = _mm512_mul_ps(a, b);
    Div div(a, b) = _mm512_div_ps(a, b);
}

impl Floats for F {
    type I = I;

    lanewise! {
        fn mul_add(a, factor, addend) -> F = _mm512_fmadd_ps(a, factor, addend);
        fn at_least(a, bound) -> F = _mm512_max_ps(bound, a);
        fn at_most(a, bound) -> F = _mm512_min_ps(bound, a);
        fn if_less(a, other, then, otherwise) -> F = _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, other), otherwise, then);
        fn sqrt(a) -> F = _mm512_sqrt_ps(a);
        fn round(a) -> I = _mm512_cvtps_epi32(a);
        fn to_bits(a) -> I = _mm512_castps_si512(a);
    }

    proven! {
        fn to_f16(self) -> [u8; 32] = transmute(_mm512_cvtps_ph::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0[0]));
        fn to_array(self) -> [f32; LANES] = transmute(self.0);
    }
}

operators! { I:
    Add add(a, b) = _mm512_add_epi32(a, b);
    BitAnd bitand(a, b) = _mm512_and_si512(a, b);
    BitOr bitor(a, b) = _mm512_or_si512(a, b);
    BitXor bitxor(a, b) = _mm512_xor_si512(a, b);
    Shl<u32> shl(a; by: u32) = _mm512_sllv_epi32(a, _mm512_set1_epi32(by.cast_signed()));
    Shr<u32> shr(a; by: u32) = _mm512_srlv_epi32(a, _mm512_set1_epi32(by.cast_signed()));
}

impl Ints for I {
    type F = F;

    lanewise! {
        fn max(a, other) -> I = _mm512_max_epi32(a, other);
        fn to_floats(a) -> F = _mm512_cvtepi32_ps(a);
        fn as_floats(a) -> F = _mm512_castsi512_ps(a);
        fn look_up(a; table: &[u8; 16]) -> I = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast())), a);
    }

    proven! {
        fn to_array(self) -> [i32; LANES] = transmute(self.0);
        fn to_i8(self) -> [i8; LANES] = transmute(_mm512_cvtepi32_epi8(self.0[0]));
    }
}
