//! Functions of single `f32` elements.

use std::f32::consts::{FRAC_2_SQRT_PI, SQRT_2};

use frit_ir::{Binary, Unary};
use frit_simd::{Floats, Isa, Simd, math, vectorized};

/// Replaces each vector `$x` of `$values`. The last may be short, and gets the same arithmetic.
macro_rules! map {
    ($s:ident, $values:expr, |$x:ident $(, $at:ident)?| $body:expr) => {
        for (_index, part) in $values.chunks_mut(frit_simd::LANES).enumerate() {
            let $x = $s.load_part(part, 0.0);
            $(let $at = _index * frit_simd::LANES;)?
            frit_simd::Floats::store_part($body, part);
        }
    };
}
pub(super) use map;

#[inline(always)]
pub(super) fn activate<S: Simd>(s: S, kind: Unary, values: &mut [f32]) {
    match kind {
        Unary::Neg => map!(s, values, |x| x * s.splat(-1.0)),
        Unary::Abs => map!(s, values, |x| math::abs(s, x)),
        Unary::Relu => map!(s, values, |x| x.at_least(s.splat(0.0))),
        Unary::Sqrt => map!(s, values, |x| x.sqrt()),
        Unary::Exp => map!(s, values, |x| math::exp(s, x)),
        Unary::Tanh => map!(s, values, |x| math::tanh(s, x)),
        Unary::Sigmoid => map!(s, values, |x| math::times_sigmoid(s, s.splat(1.0), x)),
        Unary::Silu => map!(s, values, |x| math::times_sigmoid(s, x, x)),
        Unary::Gelu => map!(s, values, |x| math::gelu(s, x)),
        Unary::GeluTanh => map!(s, values, |x| math::gelu_tanh(s, x)),
        _ => exactly(kind, values),
    }
}

#[inline(never)]
fn exactly(kind: Unary, values: &mut [f32]) {
    values.iter_mut().for_each(|value| *value = kind.apply((*value).into()) as f32);
}

/// The error function, which GELU holds. Near zero that would cancel, so its series takes over.
#[inline(always)]
fn erf<S: Simd>(s: S, x: S::F) -> S::F {
    let scaled = x.at_least(s.splat(-6.0)).at_most(s.splat(6.0)) * s.splat(SQRT_2);
    let far = (math::gelu(s, scaled) / scaled).mul_add(s.splat(2.0), s.splat(-1.0));
    let mut series = s.splat(0.0);
    for divisor in [-1320.0, 216.0, -42.0, 10.0, -3.0, 1.0] {
        series = series.mul_add(x * x, s.splat(FRAC_2_SQRT_PI / divisor));
    }
    math::abs(s, x).if_less(s.splat(0.5), x * series, far)
}

/// Replaces each of `values` by a function of it.
pub(super) fn unary(isa: Isa, kind: Unary, values: &mut [f32]) {
    vectorized!(isa, |s| match kind {
        Unary::Floor => values.iter_mut().for_each(|x| *x = x.floor()),
        Unary::Ceil => values.iter_mut().for_each(|x| *x = x.ceil()),
        Unary::Round => values.iter_mut().for_each(|x| *x = x.round_ties_even()),
        Unary::Erf => map!(s, values, |x| erf(s, x)),
        _ => activate(s, kind, values),
    });
}

#[inline(always)]
pub(super) fn smaller(a: f32, b: f32) -> f32 {
    if (a < b) | a.is_nan() { a } else { b }
}

#[inline(always)]
pub(super) fn larger(a: f32, b: f32) -> f32 {
    if (a > b) | a.is_nan() { a } else { b }
}

/// Writes a function of each pair, and 1 or 0 for a comparison. A side has an element for each of `out`, or one for all.
pub(super) fn binary(isa: Isa, kind: Binary, a: &[f32], b: &[f32], out: &mut [f32]) {
    #[inline(always)]
    fn pairs(a: &[f32], b: &[f32], out: &mut [f32], function: impl Fn(f32, f32) -> f32) {
        match (a, b) {
            (_, &[b]) => out.iter_mut().zip(a).for_each(|(out, &a)| *out = function(a, b)),
            (&[a], _) => out.iter_mut().zip(b).for_each(|(out, &b)| *out = function(a, b)),
            _ => out.iter_mut().zip(a).zip(b).for_each(|((out, &a), &b)| *out = function(a, b)),
        }
    }
    vectorized!(isa, |_s| match (kind, b) {
        (Binary::Add, _) => pairs(a, b, out, |a, b| a + b),
        (Binary::Sub, _) => pairs(a, b, out, |a, b| a - b),
        (Binary::Mul, _) => pairs(a, b, out, |a, b| a * b),
        (Binary::Div, _) => pairs(a, b, out, |a, b| a / b),
        (Binary::Min, _) => pairs(a, b, out, smaller),
        (Binary::Max, _) => pairs(a, b, out, larger),
        (Binary::Equal, _) => pairs(a, b, out, |a, b| f32::from(a == b)),
        (Binary::Less, _) => pairs(a, b, out, |a, b| f32::from(a < b)),
        (Binary::LessEqual, _) => pairs(a, b, out, |a, b| f32::from(a <= b)),
        (Binary::Pow, [0.5]) => pairs(a, b, out, |a, _| if a == f32::NEG_INFINITY { -a } else { a.sqrt() + 0.0 }),
        (Binary::Pow, [2.0]) => pairs(a, b, out, |a, _| a * a),
        (Binary::Pow, [3.0]) => pairs(a, b, out, |a, _| a * a * a),
        _ => pairs(a, b, out, |a, b| kind.apply(a.into(), b.into()) as f32),
    });
}

/// Writes `a` where the `condition` is not zero, and `b` elsewhere. Each has an element for each of `out`, or one for all.
pub(super) fn select(isa: Isa, condition: &[f32], a: &[f32], b: &[f32], out: &mut [f32]) {
    let pick = |holds: f32, a: f32, b: f32| std::hint::select_unpredictable(holds != 0.0, a, b);
    match if condition == [1.0] { a } else { b } {
        &[all] => out.fill(all),
        each => out.copy_from_slice(each),
    }
    vectorized!(isa, |_s| match (condition, a) {
        ([_], _) => {}
        (_, &[a]) => out.iter_mut().zip(condition).for_each(|(out, &holds)| *out = pick(holds, a, *out)),
        _ => out.iter_mut().zip(condition).zip(a).for_each(|((out, &holds), &a)| *out = pick(holds, a, *out)),
    });
}
