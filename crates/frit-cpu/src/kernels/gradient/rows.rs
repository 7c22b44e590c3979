//! Gradients of the ops that work on each row by itself. What the forward pass knew of a row is worked out again.
#![allow(unsafe_code)]

use frit_base::Result;
use frit_simd::{Floats, LANES, Simd, vectorized};

use super::results;
use crate::arena::{Disjoint, Scratch};
use crate::kernels::elementwise::map;
use crate::kernels::indexing::checked;
use crate::kernels::rows::{each_row, exponentiate, largest, sum};
use crate::kernels::{Call, GRAIN};

/// The fewest rows whose shares of a gain's gradient one task sums up.
const ROWS: usize = 16;

#[inline(always)]
pub(super) fn dot<S: Simd>(s: S, a: &[f32], b: &[f32]) -> f32 {
    let mut sums = s.splat(0.0);
    for (a, b) in a.chunks(LANES).zip(b.chunks(LANES)) {
        sums = s.load_part(a, 0.0).mul_add(s.load_part(b, 0.0), sums);
    }
    sums.sum()
}

/// Of layer norm if there is a bias, else of RMS norm.
pub(super) fn norm(call: Call<'_>, epsilon: f32, by: &[usize]) -> Result<()> {
    let ([x, gain, cotangent], isa) = ([0, 1, call.inputs.len() - 1].map(|input| call.slice::<f32>(input)), call.isa);
    let (width, centres, [by_x, by_gain, by_bias]) = (gain.len(), call.inputs.len() > 3, results(call.outputs, by));
    let (each, wants_x, wants_sums) = (ROWS.max(GRAIN / width) * width, !by_x.is_empty(), by != [0]);
    // Each task sums its own rows for the gain and the bias, and the tasks' sums are then added in order.
    let (shares, by_x) = (call.workspace.lists[0].hold(x.len().div_ceil(each) * 2 * width)?, Disjoint::new(by_x));
    call.pool.chunks(shares, 2 * width, 2 * Scratch::size::<f32>(width), |start, share: &mut [f32], mut scratch| {
        let (first, normed, scaled) = (start / (2 * width) * each, scratch.take(width), scratch.take(width));
        share.fill(0.0);
        let (of_gain, of_bias) = share.split_at_mut(width);
        vectorized!(isa, |s| for row in (first..x.len().min(first + each)).step_by(width) {
            let (x, cotangent, count) = (&x[row..][..width], &cotangent[row..][..width], width as f32);
            let mean = if centres { sum(s, x) / count } else { 0.0 };
            normed.iter_mut().zip(x).for_each(|(normed, x): (&mut f32, _)| *normed = x - mean);
            let factor = 1.0 / (dot(s, normed, normed) / count + epsilon).sqrt();
            normed.iter_mut().for_each(|normed| *normed *= factor);
            if wants_sums {
                of_gain.iter_mut().zip(cotangent).zip(&*normed).for_each(|((sum, g), normed)| *sum += g * normed);
                of_bias.iter_mut().zip(cotangent).for_each(|(sum, g)| *sum += g);
            }
            if wants_x {
                scaled
                    .iter_mut()
                    .zip(cotangent)
                    .zip(gain)
                    .for_each(|((scaled, g), gain): ((&mut f32, _), _)| *scaled = g * gain);
                let (along, mean) =
                    (dot(s, scaled, normed) / count, if centres { sum(s, scaled) / count } else { 0.0 });
                // SAFETY: each task has its own rows.
                for ((out, scaled), normed) in unsafe { by_x.part(row, width) }.iter_mut().zip(&*scaled).zip(&*normed) {
                    *out = (scaled - mean - normed * along) * factor;
                }
            }
        });
        Ok(())
    })?;
    for (out, offset) in [(by_gain, 0), (by_bias, width)] {
        out.fill(0.0);
        for share in shares.chunks(2 * width) {
            out.iter_mut().zip(&share[offset..]).for_each(|(sum, part)| *sum += part);
        }
    }
    Ok(())
}

pub(super) fn softmax(call: Call<'_>) -> Result<()> {
    let cotangent = call.slice::<f32>(1);
    each_row!(call, 0, |s, row, x, out| {
        let cotangent = &cotangent[row * x.len()..][..x.len()];
        out.copy_from_slice(x);
        let total = exponentiate(s, out, largest(s, x));
        let (mean, total) = (s.splat(dot(s, out, cotangent) / total), s.splat(total));
        map!(s, out, |weights, at| weights / total * (s.load_part(&cotangent[at..], 0.0) - mean));
    })
}

/// The softmax, less one at the label.
pub(super) fn cross_entropy(call: Call<'_>) -> Result<()> {
    let (labels, cotangent) = (call.slice::<i64>(1), call.slice::<f32>(2));
    labels.iter().try_for_each(|&label| checked(label, call.width()).map(drop))?;
    each_row!(call, 0, |s, row, x, out| {
        out.copy_from_slice(x);
        let factor = s.splat(cotangent[row] / exponentiate(s, out, largest(s, x)));
        map!(s, out, |weights| weights * factor);
        out[labels[row] as usize] -= cotangent[row];
    })
}
