//! The gradients of convolutions and pools.

use frit_base::Result;
use frit_ir::{Reduction, Window};
use frit_simd::{Floats, Simd, vectorized};

use crate::arena::Scratch;
use crate::kernels::convolution::lines::{add, cut, each_tap, spread_over};
use crate::kernels::convolution::{Geometry, Layer, larger};
use crate::kernels::elementwise::map;
use crate::kernels::{Call, GRAIN};

pub(super) fn convolution(
    mut call: Call<'_>,
    windows: &[Window],
    groups: usize,
    transposed: bool,
    by: &[usize],
) -> Result<()> {
    let layer = Layer::new(&call, windows, groups, transposed, call.input(2).shape)?;
    let [x, weights, g] = [0, 1, 2].map(|input| call.slice::<f32>(input));
    by.iter().enumerate().try_for_each(|(output, input)| match (input, transposed) {
        (0, false) => layer.run(Layer::spread, &mut call, [g, weights], output),
        (0, true) => layer.run(Layer::collect, &mut call, [g, weights], output),
        (_, false) => layer.run(Layer::correlate, &mut call, [x, g], output),
        (_, true) => layer.run(Layer::correlate, &mut call, [g, x], output),
    })
}

pub(super) fn pool(call: Call<'_>, kind: Reduction, windows: &[Window]) -> Result<()> {
    let (x, g, channels, isa) = (call.slice::<f32>(0), call.slice::<f32>(1), call.width(), call.isa);
    let (geometry, band) =
        (Geometry::new(&call, windows, call.shape, call.input(1).shape)?, (GRAIN / 16).div_ceil(channels));
    let (out, scratch) = (call.outputs[0].values_mut(), 2 * Scratch::size::<f32>(band * channels));
    spread_over(call.pool, &geometry, out, channels, scratch, |positions, mut part, mut scratch| {
        if kind == Reduction::Sum {
            return vectorized!(isa, |_s| each_tap!(geometry, positions, |position, _, pixel| {
                add(&g[position * channels..], part.pixel(pixel));
            }));
        }
        // Each window's maximum, and its gradient until the first pixel that equals the maximum has taken it.
        let (most, unclaimed) = (scratch.take::<f32>(band * channels), scratch.take::<f32>(band * channels));
        vectorized!(isa, |s| for positions in cut(positions, band) {
            let (first, zero) = (positions.start, s.splat(0.0));
            most.fill(f32::NEG_INFINITY);
            each_tap!(geometry, positions.clone(), |position, _, pixel| {
                let (x, most) =
                    (&x[pixel * channels..][..channels], &mut most[(position - first) * channels..][..channels]);
                map!(s, most, |most, at| larger(s, most, s.load_part(&x[at..], 0.0)));
            });
            for ((unclaimed, most), &g) in unclaimed.iter_mut().zip(&*most).zip(&g[first * channels..]) {
                *unclaimed = if most.is_nan() { 0.0 } else { g };
            }
            each_tap!(geometry, positions, |position, _, pixel| {
                let (x, start, sums) =
                    (&x[pixel * channels..][..channels], (position - first) * channels, part.pixel(pixel));
                map!(s, unclaimed[start..][..channels], |g, at| {
                    let (x, most) = (s.load_part(&x[at..], 0.0), s.load_part(&most[start + at..], 0.0));
                    if let Some(sums) = sums.get_mut(at..).filter(|sums| !sums.is_empty()) {
                        (s.load_part(sums, 0.0) + x.if_less(most, zero, g)).store_part(sums);
                    }
                    x.if_less(most, g, zero)
                });
            });
        });
    })
}
