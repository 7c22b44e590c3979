//! Elementary functions, within a few units in the last place. NaN stays NaN.

use std::f32::consts::LOG2_E;

use crate::{Floats, Ints, Simd};

/// A polynomial with the given coefficients, the highest power first.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(s: S, x: S::F, coefficients: [f32; N]) -> S::F {
    let mut sum = s.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, s.splat(coefficient));
    }
    sum
}

/// The magnitude.
#[inline(always)]
pub fn abs<S: Simd>(s: S, x: S::F) -> S::F {
    (x.to_bits() & s.splat_int(i32::MAX)).as_floats()
}

/// `e^x`. Results too small for a normal number are zero, since subnormals are slow to multiply.
#[inline(always)]
pub fn exp<S: Simd>(s: S, x: S::F) -> S::F {
    // Adding this rounds to an integer n, and leaves the exponent field of 2^(n-1) in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 126.0;
    let x = x.at_least(s.splat(-87.5)).at_most(s.splat(89.0));
    let shifted = x.mul_add(s.splat(LOG2_E), s.splat(ROUNDER));
    let n = shifted - s.splat(ROUNDER);
    // ln 2 in two parts, the first so short that its product with n is exact.
    let rest = n.mul_add(s.splat(2.121_944_4e-4), n.mul_add(s.splat(-355.0 / 512.0), x));
    let twice = polynomial(s, rest, [2.0 / 5040.0, 2.0 / 720.0, 2.0 / 120.0, 2.0 / 24.0, 2.0 / 6.0, 1.0, 2.0, 2.0]);
    twice * (shifted.to_bits() << 23).as_floats()
}

/// `2^x` for `x` up to zero, in half the operations of [`exp`]. Results too small for a normal number are zero.
#[inline(always)]
pub fn exp2<S: Simd>(s: S, x: S::F) -> S::F {
    // Adding this rounds to an integer n, and leaves the exponent field of 2^n in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    let x = x.at_least(s.splat(-127.0));
    let shifted = x + s.splat(ROUNDER);
    #[expect(clippy::approx_constant, reason = "a fit, not the series")]
    let minimax = [0.001_326_472_7, 0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_147, 1.0];
    polynomial(s, x - (shifted - s.splat(ROUNDER)), minimax) * (shifted.to_bits() << 23).as_floats()
}

/// `numerator / (1 + e^-x)`.
#[inline(always)]
pub fn times_sigmoid<S: Simd>(s: S, numerator: S::F, x: S::F) -> S::F {
    numerator / (s.splat(1.0) + exp(s, s.splat(0.0) - x))
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<S: Simd>(s: S, x: S::F) -> S::F {
    let series = [-1382.0 / 155_925.0, 62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0];
    let far = times_sigmoid(s, s.splat(2.0), x + x) - s.splat(1.0);
    abs(s, x).if_less(s.splat(0.35), x * polynomial(s, x * x, series), far)
}

/// GELU's approximation by `tanh`.
#[inline(always)]
pub fn gelu_tanh<S: Simd>(s: S, x: S::F) -> S::F {
    const TWICE_ROOT: f32 = 1.595_769_2;
    times_sigmoid(s, x, x * polynomial(s, x * x, [TWICE_ROOT * 0.044_715, TWICE_ROOT]))
}

/// GELU, within 2e-7: ReLU, less the magnitude times the normal distribution's tail, whose logarithm is nearly a
/// polynomial.
#[inline(always)]
pub fn gelu<S: Simd>(s: S, x: S::F) -> S::F {
    // There the tail is zero, and the fit has not yet turned upward.
    let magnitude = abs(s, x).at_most(s.splat(14.0));
    let minimax = [2.386_148e-5, -6.893_401e-4, 7.823_5e-3, -0.053_027_66, -0.459_041_54, -1.151_121_9, -1.0];
    x.at_least(s.splat(0.0)) - magnitude * exp2(s, polynomial(s, magnitude, minimax))
}
