//! AVX2 with FMA and F16C, and with AVX-VNNI or without. A vector is two registers.

use std::arch::x86_64::*;
use std::convert::identity;
use std::mem::transmute;

use crate::{Dots, Floats, Ints, LANES, Simd, Square};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx2<const VNNI: bool>(());

#[derive(Clone, Copy)]
pub struct F([__m256; 2]);

#[derive(Clone, Copy)]
pub struct I([__m256i; 2]);

impl<const VNNI: bool> Avx2<VNNI> {
    pub(crate) fn detect() -> Option<Self> {
        let found =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        (found && (!VNNI || is_x86_feature_detected!("avxvnni"))).then_some(Self(()))
    }
}

/// Applies a widening instruction to each half of an array of bytes.
macro_rules! halves {
    ($widen:ident, $load:ident, $bytes:ident) => {
        [$widen($load($bytes.as_ptr().cast())), $widen($load($bytes.as_ptr().add($bytes.len() / 2).cast()))]
    };
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type F = F;
    type I = I;
    type Plain = Avx2<false>;

    const ACCUMULATORS: usize = 6;
    const DOT_TOKENS: usize = if VNNI { 6 } else { 4 };
    const DOTS: Dots = if VNNI { Dots::Unsigned } else { Dots::Narrow };

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        if VNNI { enter!("avx2,fma,f16c,avxvnni", kernel) } else { enter!("avx2,fma,f16c", kernel) }
    }

    proven! {
        fn plain(self) -> Avx2<false> = Avx2(());
        fn splat(self, value: f32) -> F = F([_mm256_set1_ps(value); 2]);
        fn splat_int(self, value: i32) -> I = I([_mm256_set1_epi32(value); 2]);
        fn load(self, values: &[f32; LANES]) -> F = F([_mm256_loadu_ps(values.as_ptr()), _mm256_loadu_ps(values.as_ptr().add(8))]);
        fn load_words(self, bytes: &[u8; 64]) -> I = I(halves!(identity, _mm256_loadu_si256, bytes));
        fn load_f16(self, bytes: &[u8; 32]) -> F = F(halves!(_mm256_cvtph_ps, _mm_loadu_si128, bytes));
        fn load_u16(self, bytes: &[u8; 32]) -> I = I(halves!(_mm256_cvtepu16_epi32, _mm_loadu_si128, bytes));
        fn load_i8(self, bytes: &[u8; LANES]) -> I = I(halves!(_mm256_cvtepi8_epi32, _mm_loadl_epi64, bytes));
        fn dot(self, sums: I, weights: I, codes: I) -> I = {
            let mut sums = sums;
            for half in 0..2 {
                let (sum, a, b) = (sums.0[half], weights.0[half], codes.0[half]);
                sums.0[half] = if VNNI { _mm256_dpbusd_avx_epi32(sum, a, b) } else { in_order(_mm256_add_epi16(sum, _mm256_maddubs_epi16(a, b))) };
            }
            sums
        };
        fn widen(self, sums: I, factors: I) -> I =
            if VNNI { sums } else { I([_mm256_madd_epi16(sums.0[0], factors.0[0]), _mm256_madd_epi16(sums.0[1], factors.0[1])]) };
        fn transpose(self, square: &Square, out: &mut Square) -> () = transpose(square, out);
        fn settle(self, value: I) -> I = I([in_order(value.0[0]), in_order(value.0[1])]);
    }
}

/// [`Simd::transpose`], eight rows by four columns at a time.
///
/// # Safety
/// The processor must have AVX.
#[inline(always)]
pub(crate) unsafe fn transpose(square: &Square, out: &mut Square) {
    for top in [0, 8] {
        for left in [0, 4, 8, 12] {
            // SAFETY: every access lies within a row, and the caller vouches for the instructions.
            unsafe {
                let mut rows = [_mm256_setzero_ps(); 4];
                for (row, pair) in (top..).zip(&mut rows) {
                    *pair = _mm256_loadu2_m128(square[row + 4][left..].as_ptr(), square[row][left..].as_ptr());
                }
                for _ in 0..2 {
                    let [a, b, c, d] = rows;
                    rows = [
                        _mm256_unpacklo_ps(a, c),
                        _mm256_unpackhi_ps(a, c),
                        _mm256_unpacklo_ps(b, d),
                        _mm256_unpackhi_ps(b, d),
                    ];
                }
                for (out, column) in out[left..].iter_mut().zip(rows) {
                    _mm256_storeu_ps(out[top..].as_mut_ptr(), column);
                }
            }
        }
    }
}

operators! { F:
    Add add(a, b) = _mm256_add_ps(a, b);
    Sub sub(a, b) = _mm256_sub_ps(a, b);
    Mul mul(a, b) = _mm256_mul_ps(a, b);
    Div div(a, b) = _mm256_div_ps(a, b);
}

impl Floats for F {
    type I = I;

    lanewise! {
        fn mul_add(a, factor, addend) -> F = _mm256_fmadd_ps(a, factor, addend);
        fn at_least(a, bound) -> F = _mm256_max_ps(bound, a);
        fn at_most(a, bound) -> F = _mm256_min_ps(bound, a);
        fn if_less(a, other, then, otherwise) -> F = _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps::<_CMP_LT_OQ>(a, other));
        fn sqrt(a) -> F = _mm256_sqrt_ps(a);
        fn round(a) -> I = _mm256_cvtps_epi32(a);
        fn to_bits(a) -> I = _mm256_castps_si256(a);
    }

    proven! {
        fn to_f16(self) -> [u8; 32] = transmute([_mm256_cvtps_ph::<0>(self.0[0]), _mm256_cvtps_ph::<0>(self.0[1])]);
        fn to_array(self) -> [f32; LANES] = transmute(self.0);
    }
}

operators! { I:
    Add add(a, b) = _mm256_add_epi32(a, b);
    BitAnd bitand(a, b) = _mm256_and_si256(a, b);
    BitOr bitor(a, b) = _mm256_or_si256(a, b);
    BitXor bitxor(a, b) = _mm256_xor_si256(a, b);
    Shl<u32> shl(a; by: u32) = _mm256_sllv_epi32(a, _mm256_set1_epi32(by.cast_signed()));
    Shr<u32> shr(a; by: u32) = _mm256_srlv_epi32(a, _mm256_set1_epi32(by.cast_signed()));
}

impl Ints for I {
    type F = F;

    lanewise! {
        fn max(a, other) -> I = _mm256_max_epi32(a, other);
        fn to_floats(a) -> F = _mm256_cvtepi32_ps(a);
        fn as_floats(a) -> F = _mm256_castsi256_ps(a);
        fn look_up(a; table: &[u8; 16]) -> I = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast())), a);
    }

    proven! {
        fn to_array(self) -> [i32; LANES] = transmute(self.0);
        fn to_i8(self) -> [i8; LANES] = {
            let words = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(self.0[0], self.0[1]));
            transmute(_mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words)))
        };
    }
}

/// Hides a running sum from the optimizer, which would turn the chain into a tree and spill its branches.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order(mut sums: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}
