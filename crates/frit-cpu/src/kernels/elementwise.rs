//! Functions of single `f32` elements.

use frit_base::Result;
use frit_ir::{Binary, Unary};
use frit_simd::{Floats, LANES, Simd, math, vectorized};

use super::walk::{Walk, strides};
use super::{Call, GRAIN};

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

pub(super) fn unary(call: Call<'_>, kind: Unary) -> Result<()> {
    let (x, isa) = (call.slice::<f32>(0), call.isa);
    call.pool.chunks(call.outputs[0].values_mut(), GRAIN / 4, 0, |start, out: &mut [f32], _| {
        out.copy_from_slice(&x[start..][..out.len()]);
        vectorized!(isa, |s| activate(s, kind, out));
        Ok(())
    })
}

/// One side of a run: a slice, or one number that is repeated.
#[derive(Clone, Copy)]
struct Side<'a>(&'a [f32], usize);

impl Side<'_> {
    #[inline(always)]
    fn load<S: Simd>(self, s: S, at: usize) -> S::F {
        if self.1 == 0 { s.splat(self.0[0]) } else { s.load_part(&self.0[at..], 1.0) }
    }
}

#[inline(always)]
fn combine<S: Simd>(s: S, kind: Binary, a: Side<'_>, b: Side<'_>, out: &mut [f32]) {
    macro_rules! with {
        ($operator:tt) => {
            for (index, part) in out.chunks_mut(LANES).enumerate() {
                (a.load(s, index * LANES) $operator b.load(s, index * LANES)).store_part(part);
            }
        };
    }
    match kind {
        Binary::Add => with!(+),
        Binary::Sub => with!(-),
        Binary::Mul => with!(*),
        Binary::Div => with!(/),
        _ => {
            for (index, value) in out.iter_mut().enumerate() {
                *value = kind.apply(a.0[index * a.1].into(), b.0[index * b.1].into()) as f32;
            }
        }
    }
}

pub(super) fn binary(call: Call<'_>, kind: Binary) -> Result<()> {
    let (a, b, isa) = (call.slice::<f32>(0), call.slice::<f32>(1), call.isa);
    let walk = Walk::new(call.shape, [0, 1].map(|input| strides(call.input(input).shape, call.shape.len())));
    let steps = walk.steps();
    call.pool.chunks(call.outputs[0].values_mut(), GRAIN, 0, |start, out: &mut [f32], _| {
        vectorized!(isa, |s| {
            let mut done = 0;
            while done < out.len() {
                let run = walk.run(start + done, out.len() - done);
                let (a, b) = (Side(&a[run.starts[0]..], steps[0]), Side(&b[run.starts[1]..], steps[1]));
                combine(s, kind, a, b, &mut out[done..][..run.len]);
                done += run.len;
            }
        });
        Ok(())
    })
}

pub(super) fn widen_integers(call: Call<'_>) -> Result<()> {
    let x = call.slice::<i64>(0);
    call.outputs[0].values_mut::<f32>().iter_mut().zip(x).for_each(|(out, &value)| *out = value as f32);
    Ok(())
}
