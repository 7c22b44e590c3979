//! The error function, which StableHLO lacks, to the precision of `f32` or of `f64`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};

use frit_ir::{DType, Value};

/// Below this, one minus the complement would lose digits.
const SMALL: f32 = 0.5;
/// Above this, the complement is less than 1e-44.
const LARGE: f32 = 10.0;

pub(super) fn erf(x: Value<'_>) -> Value<'_> {
    let taylor = |n: u32| FRAC_2_SQRT_PI / f64::from(2 * n + 1) / (1..=n).map(|k| -f64::from(k)).product::<f64>();
    let (terms, square) = (if x.dtype() == DType::F64 { 12 } else { 6 }, x * x);
    let near = (0..terms).rfold(number(x, taylor(terms)), |sum, n| sum * square + number(x, taylor(n)));
    let far = 1.0 - complement(x.abs());
    x.abs().less(SMALL).select(x * near, x.less(0).select(-far, far))
}

pub(super) fn normal_distribution(x: Value<'_>) -> Value<'_> {
    let tail = complement(x.abs() * number(x, FRAC_1_SQRT_2)) * 0.5;
    x.less(0).select(tail, 1.0 - tail)
}

/// `1 - erf(x)`, for an `x` that is not negative. It is `exp(-x^2)` times a smooth function of `1 / (x + 2)`, which is
/// interpolated here by Chebyshev's polynomials.
fn complement(x: Value<'_>) -> Value<'_> {
    // With these, `place` goes from 1 down to -1 as `x` goes up to `LARGE`.
    let (gain, offset) = (4.0 + 8.0 / f64::from(LARGE), 1.0 + 4.0 / f64::from(LARGE));
    let terms: u32 = if x.dtype() == DType::F64 { 22 } else { 10 };
    let coefficient = |degree: u32| {
        let share = |node: u32| {
            let angle = PI * (f64::from(node) + 0.5) / f64::from(terms);
            let x = gain / (libm::cos(angle) + offset) - 2.0;
            libm::erfc(x) * libm::exp(x * x) * libm::cos(f64::from(degree) * angle)
        };
        number(x, (0..terms).map(share).sum::<f64>() * if degree == 0 { 1.0 } else { 2.0 } / f64::from(terms))
    };
    let place = number(x, gain) / (x.minimum(LARGE) + 2.0) - number(x, offset);
    // Clenshaw's recurrence.
    let (twice, start) = (place + place, (coefficient(terms - 1), number(x, 0.0)));
    let (a, b) = (1..terms - 1).rfold(start, |(a, b), degree| (twice * a + (coefficient(degree) - b), a));
    (place * a + (coefficient(0) - b)) * (-(x * x)).exp()
}

fn number(like: Value<'_>, value: f64) -> Value<'_> {
    like.graph().scalar(like.dtype(), value)
}

#[cfg(test)]
mod tests {
    use frit_ir::{Graph, Interpreter, Tensor};

    use super::*;

    #[test]
    fn both_are_as_precise_as_their_types() {
        for (dtype, tolerance) in [(DType::F32, 3e-7), (DType::F64, 3e-15)] {
            let graph = Graph::new();
            let x = graph.constant(Tensor::from_f64(dtype, &[2400], (-1200..1200).map(|at| f64::from(at) / 99.0)));
            graph.output(
                "errors",
                (erf(x) - x.erf()).concat(&[x * normal_distribution(x) - x.gelu()], 0)
                    / x.concat(&[x], 0).abs().maximum(1),
            );
            let errors = Interpreter::default().run(&graph.finish().unwrap(), &[]).unwrap()[0].to_f64();
            assert_eq!(errors.into_iter().find(|error| error.is_nan() || error.abs() > tolerance), None, "{dtype}");
        }
    }
}
