//! Elementary functions of `f32` and `f64`, within a few units in the last place. NaN stays NaN.
//!
//! A driver's own `sin`, `exp` and `log` may be right to eleven bits, so these are series over a reduced argument. None
//! depends on a fused multiply-add, or on the order of a sum unless a [`fence`] keeps it.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2, TAU};

use frit_ir::Unary;
use frit_kernel::{Float, Val, local, repeat_while, val, var, when};

/// `f32` or `f64`.
pub(crate) trait Real: Float {
    /// The bits below the exponent in the last word.
    const FRACTION: u32;
    /// The exponent field of 1.
    const BIAS: i32;
    /// The nearest constant.
    fn of(x: f64) -> Val<Self>;
    /// `e^x`, for a magnitude of at most half of `ln 2`.
    fn exp_near_zero(x: Val<Self>) -> Val<Self>;
}

impl Real for f32 {
    const FRACTION: u32 = 23;
    const BIAS: i32 = 127;

    fn of(x: f64) -> Val<Self> {
        val(x as Self)
    }

    fn exp_near_zero(x: Val<Self>) -> Val<Self> {
        (x * Self::of(LOG2_E)).exp2()
    }
}

impl Real for f64 {
    const FRACTION: u32 = 20;
    const BIAS: i32 = 1023;

    fn of(x: f64) -> Val<Self> {
        val(x)
    }

    fn exp_near_zero(x: Val<Self>) -> Val<Self> {
        series(x, [7, 14], |k| 1.0 / factorial(k))
    }
}

fn factorial(n: i32) -> f64 {
    (1..=n).map(f64::from).product()
}

/// The sum of `coefficient(k) * x^k`, over so many terms in an `f32` or in an `f64`.
fn series<T: Real>(x: Val<T>, terms: [i32; 2], coefficient: impl Fn(i32) -> f64) -> Val<T> {
    let last = terms[T::WORDS as usize - 1] - 1;
    (0..last).rfold(T::of(coefficient(last)), |sum, k| sum.mul_add(x, T::of(coefficient(k))))
}

/// A small `x` itself, which a driver cannot merge with the arithmetic after it.
fn fence<T: Real>(x: Val<T>) -> Val<T> {
    x.max(T::of(-1e9))
}

/// The word with the sign and the exponent.
fn top<T: Real>(x: Val<T>) -> Val<u32> {
    T::word(x, T::WORDS - 1)
}

fn with_top<T: Real>(x: Val<T>, top: Val<u32>) -> Val<T> {
    T::from_words(|word| if word + 1 == T::WORDS { top } else { T::word(x, word) })
}

fn exponent<T: Real>(x: Val<T>) -> Val<i32> {
    (top(x) << 1 >> (T::FRACTION + 1)).reinterpret::<i32>() - T::BIAS
}

fn two_to<T: Real>(n: Val<i32>) -> Val<T> {
    with_top(T::of(0.0), (n + T::BIAS).reinterpret::<u32>() << T::FRACTION)
}

/// `x`, negated if the sign bit of `sign` is set.
pub(crate) fn times_sign<T: Real>(x: Val<T>, sign: Val<T>) -> Val<T> {
    with_top(x, top(x) ^ (top(sign) & 0x8000_0000))
}

/// Whether `x` is neither infinite nor NaN.
pub(crate) fn is_finite<T: Real>(x: Val<T>) -> Val<bool> {
    exponent(x).le(T::BIAS)
}

fn keep_nan<T: Real>(x: Val<T>, result: Val<T>) -> Val<T> {
    x.is_nan().select(x, result)
}

/// The larger, or NaN if either is.
pub(crate) fn maximum<T: Real>(a: Val<T>, b: Val<T>) -> Val<T> {
    keep_nan(a, keep_nan(b, a.max(b)))
}

/// The smaller, or NaN if either is.
pub(crate) fn minimum<T: Real>(a: Val<T>, b: Val<T>) -> Val<T> {
    keep_nan(a, keep_nan(b, a.min(b)))
}

/// The nearest whole number, ties to even. Software Vulkan's own leaves a large `f64` as it is.
fn round<T: Real>(x: Val<T>) -> Val<T> {
    let (below, half) = (x.abs().floor(), T::of(0.5));
    let (fraction, is_odd) = (x.abs() - below, (below * half).floor().lt(below * half));
    times_sign((fraction.gt(half) | fraction.eq(half) & is_odd).select(below + T::of(1.0), below), x)
}

/// `e^x`.
pub(crate) fn exp<T: Real>(x: Val<T>) -> Val<T> {
    // ln 2 in two parts, the first so short that its product with n is exact.
    const LN_2_PARTS: [[f64; 2]; 2] =
        [[355.0 / 512.0, LN_2 - 355.0 / 512.0], [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10]];
    let ([high, low], limit) = (LN_2_PARTS[T::WORDS as usize - 1], f64::from(T::BIAS));
    let within = x.max(T::of(-limit)).min(T::of(limit));
    let n = (within * T::of(LOG2_E)).round();
    let rest = fence(within - n * T::of(high)) - n * T::of(low);
    // Two factors reach zero and infinity, which one exponent field cannot.
    let (n, half) = (n.to::<i32>(), n.to::<i32>() >> 1);
    keep_nan(x, fence(T::exp_near_zero(rest) * two_to(half)) * two_to(n - half))
}

/// `log((1 + s) / (1 - s))`, for a magnitude of at most a third.
fn log_ratio<T: Real>(s: Val<T>) -> Val<T> {
    s * series(s * s, [7, 16], |k| 2.0 / f64::from(2 * k + 1))
}

/// The natural logarithm.
pub(crate) fn log<T: Real>(x: Val<T>) -> Val<T> {
    let (zero, one, is_subnormal) = (T::of(0.0), T::of(1.0), exponent(x).eq(-T::BIAS));
    let normal = is_subnormal.select(x * T::of(2f64.powi(60)), x);
    let significand = with_top(normal, top(normal) & ((1 << T::FRACTION) - 1) | top(one));
    let is_high = significand.gt(T::of(SQRT_2));
    let near_one = is_high.select(significand * T::of(0.5), significand);
    let twos = exponent(normal) + is_high.select(1, 0) - is_subnormal.select(60, 0);
    let result = twos.to::<T>().mul_add(T::of(LN_2), log_ratio((near_one - one) / (near_one + one)));
    let result = normal.eq(zero).select(T::of(f64::NEG_INFINITY), is_finite(x).select(result, x));
    keep_nan(x, x.lt(zero).select(T::of(f64::NAN), result))
}

/// `1 / (1 + e^-x)`.
pub(crate) fn sigmoid<T: Real>(x: Val<T>) -> Val<T> {
    T::of(1.0) / (exp(-x) + T::of(1.0))
}

/// The hyperbolic tangent.
pub(crate) fn tanh<T: Real>(x: Val<T>) -> Val<T> {
    let (twice, two) = (x.abs() + x.abs(), T::of(2.0));
    let exp_less_one = twice * series(twice, [10, 18], |k| 1.0 / factorial(k + 1));
    let far = T::of(1.0) - two / (exp(twice) + T::of(1.0));
    keep_nan(x, times_sign(twice.lt(T::of(1.0)).select(exp_less_one / (exp_less_one + two), far), x))
}

/// The inverse tangent.
fn atan<T: Real>(x: Val<T>) -> Val<T> {
    let (one, magnitude) = (T::of(1.0), x.abs());
    let (is_steep, is_flat) = (magnitude.gt(T::of(SQRT_2 + 1.0)), magnitude.lt(T::of(SQRT_2 - 1.0)));
    let rest = is_flat.select(magnitude, is_steep.select(-one / magnitude, (magnitude - one) / (magnitude + one)));
    let base = is_flat.select(T::of(0.0), is_steep.select(T::of(FRAC_PI_2), T::of(FRAC_PI_4)));
    keep_nan(x, times_sign(base + rest * series(-rest * rest, [9, 20], |k| 1.0 / f64::from(2 * k + 1)), x))
}

/// The error function of a magnitude, and one less that.
fn erf_and_tail<T: Real>(x: Val<T>) -> (Val<T>, Val<T>) {
    let (one, x) = (T::of(1.0), x.min(T::of(30.0)));
    let square = x * x;
    let near = x * series(-square, [6, 12], |k| FRAC_2_SQRT_PI / factorial(k) / f64::from(2 * k + 1));
    // The trapezoidal rule for the tail's integral, less what its pole adds. It is off by e^-(pi / step)^2.
    let (step, nodes) = [(0.75, 5), (0.5, 12)][T::WORDS as usize - 1];
    let squares = (1..=nodes).map(|node| (f64::from(node) * step).powi(2));
    let sum = squares.fold(T::of(0.5) / square, |sum, node| sum + T::of((-node).exp()) / (square + T::of(node)));
    let pole = x.lt(T::of(PI / step)).select(T::of(2.0) / (exp(x * T::of(TAU / step)) - one), T::of(0.0));
    let (is_near, far) = (x.lt(T::of(0.5)), x * T::of(step * FRAC_2_PI) * sum * exp(-square) - pole);
    (is_near.select(near, one - far), is_near.select(one - near, far))
}

/// The bits of `1 / (2 pi)`, from the 64th before the point.
const TURNS_A_RADIAN: [u32; 37] = [
    0,
    0,
    0x28be_60db,
    0x9391_054a,
    0x7f09_d5f4,
    0x7d4d_3770,
    0x36d8_a566,
    0x4f10_e410,
    0x7f94_58ea,
    0xf7ae_f158,
    0x6dc9_1b8e,
    0x9093_74b8,
    0x0192_4bba,
    0x8274_6487,
    0x3f87_7ac7,
    0x2c4a_69cf,
    0xba20_8d7d,
    0x4bae_d121,
    0x3a67_1c09,
    0xad17_df90,
    0x4e64_758e,
    0x60d4_ce7d,
    0x2721_17e2,
    0xef7e_4a0e,
    0xc7fe_25ff,
    0xf781_6603,
    0xfbcb_c462,
    0xd682_9b47,
    0xdb4d_9fb3,
    0xc9f2_c26d,
    0xd3d1_8fd9,
    0xa797_fa8b,
    0x5d49_eeb1,
    0xfaf9_7c5e,
    0xcf41_ce7d,
    0xe294_a4ba,
    0x9afe_d7ec,
];

/// The high word of a product.
fn high_product(a: Val<u32>, b: Val<u32>) -> Val<u32> {
    let ([a0, a1], [b0, b1]) = ([a & 0xffff, a >> 16], [b & 0xffff, b >> 16]);
    let middle = a1 * b0 + ((a0 * b0) >> 16);
    a1 * b1 + (middle >> 16) + ((a0 * b1 + (middle & 0xffff)) >> 16)
}

/// What the magnitude of an angle leaves after whole turns, in fixed point with the low word first. Integers keep it
/// exact for any angle: the significand is multiplied by just those bits of `1 / (2 pi)` that matter.
fn part_of_turn<T: Real>(x: Val<T>) -> Vec<Val<u32>> {
    let (len, known) = (2 * T::WORDS, [8, 37][T::WORDS as usize - 1]);
    let table = local::<u32>(known);
    (0..known).zip(TURNS_A_RADIAN).for_each(|(at, word)| table.set(at, word));
    let first_bit = (exponent(x) + (96 - T::FRACTION - 32 * T::WORDS) as i32).max(0).reinterpret::<u32>();
    let (first, shift) = (first_bit / 32, first_bit % 32);
    let word = |at: u32| table.get(first + at) << shift | table.get(first + at + 1) >> 1 >> (!shift & 31);
    let window: Vec<_> = (0..len).rev().map(word).collect();
    let significand = with_top(x, top(x) & ((1 << T::FRACTION) - 1) | 1 << T::FRACTION);
    let mut sums = vec![val(0u32); len as usize];
    for place in 0..T::WORDS {
        let (factor, mut carry) = (T::word(significand, place), val(0u32));
        for (sum, &bits) in sums[place as usize..].iter_mut().zip(&window) {
            let partial = *sum + factor * bits;
            let overflows = partial.lt(*sum).select(1u32, 0) + (partial + carry).lt(carry).select(1, 0);
            (*sum, carry) = (partial + carry, high_product(factor, bits) + overflows);
        }
    }
    sums
}

/// The sine of the magnitude of `x` and so many quarter turns.
fn sine_after<T: Real>(x: Val<T>, quarters: u32) -> Val<T> {
    let (words, unit) = (part_of_turn(x), T::of(0.5f64.powi(32)));
    let (high, low) = (words[words.len() - 1], &words[..words.len() - 1]);
    let nearest = (high + (1 << 29)) >> 30;
    // Counted from the nearer side, so that nothing cancels when the rest is small.
    let offset = high - (nearest << 30);
    let flip = (offset.reinterpret::<i32>() >> 31).reinterpret::<u32>();
    let turns = low.iter().chain([&offset]).fold(T::of(0.0), |sum, &word| (sum + (word ^ flip).to::<T>()) * unit);
    let rest = x.abs().lt(T::of(0.75)).select(x.abs(), turns * flip.eq(0).select(T::of(TAU), T::of(-TAU)));
    let (quarter, square) = (nearest + quarters, -rest * rest);
    let sine = rest * series(square, [5, 9], |k| 1.0 / factorial(2 * k + 1));
    let value = (quarter & 1).eq(0).select(sine, series(square, [6, 9], |k| 1.0 / factorial(2 * k)));
    is_finite(x).select((quarter & 2).eq(0).select(value, -value), T::of(f64::NAN))
}

/// `a^b`, with the special cases of C. The error grows with the result's logarithm, but small whole powers are products.
pub(crate) fn pow<T: Real>(a: Val<T>, b: Val<T>) -> Val<T> {
    const BITS: u32 = 7;
    let (zero, one, base) = (T::of(0.0), T::of(1.0), a.abs());
    let is_whole = |x: Val<T>| !x.is_nan() & x.floor().eq(x);
    let is_small = is_whole(b) & b.abs().lt(T::of((1 << BITS).into()));
    let count = is_small.select(b.abs(), zero).to::<u32>();
    let product = (0..BITS).rfold(one, |power, bit| power * power * (count >> bit & 1).eq(1).select(base, one));
    let general = (!a.is_nan() & base.eq(one)).select(one, exp(b * log(base)));
    let magnitude = is_small.select(b.lt(zero).select(one / product, product), general);
    let has_no_root = a.lt(zero) & is_finite(a) & !is_whole(b);
    let is_odd = is_whole(b) & !is_whole(b * T::of(0.5));
    has_no_root.select(T::of(f64::NAN), is_odd.select(times_sign(magnitude, a), magnitude))
}

/// What is left of `a` after whole multiples of `b`, exactly, by long division.
pub(crate) fn remainder<T: Real>(a: Val<T>, b: Val<T>) -> Val<T> {
    let (rest, part, divisor) = (var(a.abs()), var(b.abs()), b.abs());
    let is_defined = is_finite(a) & !b.is_nan() & divisor.gt(T::of(0.0));
    when(is_defined, || {
        repeat_while(|| part.get().le(rest.get() * T::of(0.5)), || part.increase(part.get()));
        let step = || {
            when(rest.get().ge(part.get()), || rest.set(rest.get() - part.get()));
            part.set(part.get() * T::of(0.5));
        };
        repeat_while(|| rest.get().ge(divisor) & part.get().ge(divisor), step);
    });
    is_defined.select(times_sign(rest.get(), a), T::of(f64::NAN))
}

/// A function of one float, as [`Unary::apply`] defines it.
pub(crate) fn activate<T: Real>(kind: Unary, x: Val<T>) -> Val<T> {
    match kind {
        Unary::Neg => with_top(x, top(x) ^ 0x8000_0000),
        Unary::Abs => x.abs(),
        Unary::Relu => keep_nan(x, x.max(T::of(0.0))),
        Unary::Not => x.eq(T::of(0.0)).select(T::of(1.0), T::of(0.0)),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => round(x),
        Unary::Sqrt => x.lt(T::of(0.0)).select(T::of(f64::NAN), is_finite(x).select(x.sqrt(), x)),
        Unary::Exp => exp(x),
        Unary::Log => log(x),
        Unary::Sin => times_sign(sine_after(x, 0), x),
        Unary::Cos => sine_after(x, 1),
        Unary::Atan => atan(x),
        Unary::Tanh => tanh(x),
        Unary::Erf => keep_nan(x, times_sign(erf_and_tail(x.abs()).0, x)),
        Unary::Sigmoid => sigmoid(x),
        Unary::Silu => x * sigmoid(x),
        Unary::Gelu => {
            let tail = erf_and_tail(x.abs() * T::of(FRAC_1_SQRT_2)).1 * T::of(0.5);
            x * x.lt(T::of(0.0)).select(tail, T::of(1.0) - tail)
        }
        Unary::GeluTanh => {
            let slope = 2.0 * FRAC_2_PI.sqrt();
            x * sigmoid(x * (x * x).mul_add(T::of(slope * 0.044715), T::of(slope)))
        }
        Unary::Softplus => {
            let small = exp(-x.abs());
            keep_nan(x, x.max(T::of(0.0)) + log_ratio(small / (small + T::of(2.0))))
        }
    }
}

/// The bits of the nearest `f16`, ties to even. A driver's own conversion may round in any direction.
pub(crate) fn to_half_bits(x: Val<f32>) -> Val<u32> {
    const LEAST_NORMAL: u32 = 113 << 23;
    let (bits, magnitude) = (x.reinterpret::<u32>(), x.abs().reinterpret::<u32>());
    let normal = ((magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13).min(0x7c00);
    let subnormal = (magnitude.min(LEAST_NORMAL).reinterpret::<f32>() * 16_777_216.0).round().to::<u32>();
    x.is_nan().select(0x7e00, magnitude.lt(LEAST_NORMAL).select(subnormal, normal)) | bits >> 16 & 0x8000
}

/// The bits of the correctly rounded quotient of two `f32`, from their bits, if all three are positive and normal.
pub(crate) fn quotient_bits(a: Val<u32>, b: Val<u32>) -> Val<u32> {
    let [dividend, divisor] = [a, b].map(|bits| bits & 0x7f_ffff | 0x80_0000);
    let borrow = dividend.lt(divisor).select(1, 0u32);
    let next_byte =
        |(digits, rest): (Val<u32>, Val<u32>), _| (digits << 8 | ((rest << 8) / divisor), (rest << 8) % divisor);
    let (digits, _) = (0..3).fold((val(1), (dividend << borrow) - divisor), next_byte);
    // A quotient never lies halfway between two floats. Its leading bit adds one to the exponent.
    (((a >> 23) + 126 - (b >> 23) - borrow) << 23) + ((digits + 1) >> 1)
}
