//! Kernels that work on each row of `f32` by itself.

use frit_base::Result;
use frit_simd::{Floats, LANES, Simd, math, vectorized};

use super::elementwise::map;
use super::indexing::checked;
use super::{Call, GRAIN};

#[inline(always)]
pub(super) fn sum<S: Simd>(s: S, row: &[f32]) -> f32 {
    let mut sums = s.splat(0.0);
    for part in row.chunks(LANES) {
        sums = sums + s.load_part(part, 0.0);
    }
    sums.sum()
}

#[inline(always)]
pub(super) fn largest<S: Simd>(s: S, row: &[f32]) -> f32 {
    let mut most = s.splat(f32::NEG_INFINITY);
    for part in row.chunks(LANES) {
        most = most.at_least(s.load_part(part, f32::NEG_INFINITY));
    }
    most.largest()
}

/// Replaces `row` by `exp(row - peak)`, and returns the sum.
#[inline(always)]
pub(super) fn exponentiate<S: Simd>(s: S, row: &mut [f32], peak: f32) -> f32 {
    let mut sums = s.splat(0.0);
    for part in row.chunks_mut(LANES) {
        let weights = math::exp(s, s.load_part(part, f32::NEG_INFINITY) - s.splat(peak));
        weights.store_part(part);
        sums = sums + weights;
    }
    sums.sum()
}

/// Writes `(x - mean)` over its root mean square, times the gain.
#[inline(always)]
pub fn normalize<S: Simd>(s: S, x: &[f32], mean: f32, gain: &[f32], epsilon: f32, out: &mut [f32]) {
    let mut squares = s.splat(0.0);
    for part in x.chunks(LANES) {
        let centred = s.load_part(part, mean) - s.splat(mean);
        squares = centred.mul_add(centred, squares);
    }
    let factor = s.splat(1.0 / (squares.sum() / x.len() as f32 + epsilon).sqrt());
    for ((out, x), gain) in out.chunks_mut(LANES).zip(x.chunks(LANES)).zip(gain.chunks(LANES)) {
        ((s.load_part(x, 0.0) - s.splat(mean)) * factor * s.load_part(gain, 0.0)).store_part(out);
    }
}

/// The fast Walsh-Hadamard transform of each `block` of a row, scaled to keep its length.
#[inline(always)]
pub fn hadamard<S: Simd>(s: S, row: &mut [f32], block: usize) {
    #[inline(always)]
    fn butterflies<S: Simd, const APART: usize>(s: S, x: S::F) -> S::F {
        let (lanes, mut partners, mut signs) = (x.to_array(), [0.0; LANES], [0.0; LANES]);
        for lane in 0..LANES {
            (partners[lane], signs[lane]) = (lanes[lane ^ APART], if lane & APART == 0 { 1.0 } else { -1.0 });
        }
        x.mul_add(s.load(&signs), s.load(&partners))
    }
    /// Combines items that are 1, 2, 4 and so on apart, up to `span`.
    macro_rules! stages {
        ($items:expr, $span:expr, |$a:ident, $b:ident| $pair:expr) => {
            for apart in (0..$span.ilog2()).map(|stage| 1 << stage) {
                for at in (0..$items.len() / 2).map(|pair| pair + (pair & !(apart - 1))) {
                    let ($a, $b) = ($items[at], $items[at + apart]);
                    ($items[at], $items[at + apart]) = $pair;
                }
            }
        };
    }
    let unit = s.splat((block as f32).sqrt().recip());
    if block < LANES {
        map!(s, row, |x| x * unit);
        stages!(row, block, |a, b| (a + b, a - b));
        return;
    }
    let vectors = row.as_chunks_mut().0;
    for x in &mut *vectors {
        let near = butterflies::<S, 2>(s, butterflies::<S, 1>(s, s.load(x) * unit));
        *x = butterflies::<S, 8>(s, butterflies::<S, 4>(s, near)).to_array();
    }
    stages!(vectors, block / LANES, |a, b| (
        (s.load(&a) + s.load(&b)).to_array(),
        (s.load(&a) - s.load(&b)).to_array()
    ));
}

/// Runs `$body` on each row `$x` of an `$input` and the row `$out` of the result, which is row `$index`.
macro_rules! each_row {
    ($call:ident, $input:expr, |$s:ident, $index:pat_param, $x:ident, $out:ident| $body:expr) => {{
        let (input, width, isa) = ($call.slice::<f32>($input), $call.width(), $call.isa);
        $call.pool.chunks(
            $call.outputs[0].values_mut(),
            $crate::kernels::whole_rows(width),
            0,
            |start, out: &mut [f32], _| {
                vectorized!(isa, |$s| {
                    for ($index, ($out, $x)) in
                        (start / width..).zip(out.chunks_mut(width).zip(input[start..].chunks(width)))
                    {
                        $body;
                    }
                });
                Ok(())
            },
        )
    }};
}
pub(super) use each_row;

/// Layer norm if there is a bias, else RMS norm.
pub(super) fn norm(call: Call<'_>, epsilon: f32) -> Result<()> {
    let (gain, bias) = (call.slice::<f32>(1), (call.inputs.len() > 2).then(|| call.slice::<f32>(2)));
    each_row!(call, 0, |s, _, x, out| match bias {
        None => normalize(s, x, 0.0, gain, epsilon, out),
        Some(bias) => {
            normalize(s, x, sum(s, x) / x.len() as f32, gain, epsilon, out);
            map!(s, out, |y, at| y + s.load_part(&bias[at..], 0.0));
        }
    })
}

pub(super) fn softmax(call: Call<'_>) -> Result<()> {
    each_row!(call, 0, |s, _, x, out| {
        out.copy_from_slice(x);
        let total = s.splat(exponentiate(s, out, largest(s, x)));
        map!(s, out, |weights| weights / total);
    })
}

pub(super) fn cross_entropy(call: Call<'_>) -> Result<()> {
    let (logits, labels, classes, isa) = (call.slice::<f32>(0), call.slice::<i64>(1), call.input(0).shape[1], call.isa);
    call.pool.chunks(call.outputs[0].values_mut(), GRAIN.div_ceil(classes.max(1)), 0, |start, out: &mut [f32], _| {
        for (row, out) in (start..).zip(out) {
            let x = &logits[row * classes..][..classes];
            let chosen = x[checked(labels[row], classes)?];
            *out = vectorized!(isa, |s| {
                let (peak, mut sums) = (largest(s, x), s.splat(0.0));
                for part in x.chunks(LANES) {
                    sums = sums + math::exp(s, s.load_part(part, f32::NEG_INFINITY) - s.splat(peak));
                }
                sums.sum().ln() - (chosen - peak)
            });
        }
        Ok(())
    })
}

pub(super) fn rotate(call: Call<'_>, input: usize, block: usize) -> Result<()> {
    each_row!(call, input, |s, _, x, out| {
        out.copy_from_slice(x);
        hadamard(s, out, block);
    })
}

/// Turns an `input` forward, or back if `sign` is -1. Plain loops, which the compiler vectorizes for the instruction set.
pub(super) fn rope(call: Call<'_>, input: usize, adjacent: bool, sign: f32) -> Result<()> {
    let (cos, sin, heads, pairs) = (call.slice::<f32>(1), call.slice::<f32>(2), call.shape[1], call.input(1).shape[1]);
    each_row!(call, input, |_s, row, x, out| {
        let (cos, sin) = (&cos[row / heads * pairs..][..pairs], &sin[row / heads * pairs..][..pairs]);
        let ((x, rest), (out, unturned)) = (x.split_at(2 * pairs), out.split_at_mut(2 * pairs));
        if !rest.is_empty() {
            unturned.copy_from_slice(rest);
        }
        if adjacent {
            for (((out, &[a, b]), cos), sin) in out.as_chunks_mut().0.iter_mut().zip(x.as_chunks().0).zip(cos).zip(sin)
            {
                *out = [a * cos - b * (sin * sign), b * cos + a * (sin * sign)];
            }
        } else {
            let ((a, b), (first, second)) = (x.split_at(pairs), out.split_at_mut(pairs));
            for pair in 0..pairs {
                first[pair] = a[pair] * cos[pair] - b[pair] * (sin[pair] * sign);
                second[pair] = b[pair] * cos[pair] + a[pair] * (sin[pair] * sign);
            }
        }
    })
}
