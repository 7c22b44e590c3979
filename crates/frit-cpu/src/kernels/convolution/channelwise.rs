//! Windows that keep the channels apart: depthwise convolution and pooling.

use frit_base::Result;
use frit_ir::{Member, Reduction, Window};
use frit_quant::Packed;
use frit_simd::{Floats, LANES, Simd, vectorized};

use super::geometry::Geometry;
use crate::kernels::elementwise::map;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::{Call, GRAIN, Tuned};

/// Sets each position's `$out` to `$start`, and then to `$next` for each tap and the channels `$x` under it.
macro_rules! each_tap {
    ($s:ident, $geometry:expr, $image:expr, $channels:expr, $first:expr, $rows:expr, $start:expr, |$out:ident, $x:ident, $tap:pat_param, $at:ident| $next:expr) => {
        for (position, row) in ($first..).zip($rows.chunks_mut($channels)) {
            row.fill($start);
            for (taps, pixel) in $geometry.lines(position) {
                for ($tap, pixel) in taps.zip((pixel..).step_by($geometry.step())) {
                    let under = &$image[pixel * $channels..][..$channels];
                    map!($s, row, |$out, $at| {
                        let $x = $s.load_part(&under[$at..], 0.0);
                        $next
                    });
                }
            }
        }
    };
}

pub(super) fn compile(weight: &Packed, windows: Vec<Window>, member: Member) -> Result<Tuned> {
    let (by_channel, channels, taps) = (weight.to_f32()?, weight.rows(), weight.columns());
    let by_tap: Vec<f32> = (0..taps * channels).map(|at| by_channel[at % channels * taps + at / channels]).collect();
    Ok(Box::new(move |call| {
        let (geometry, epilogue) =
            (Geometry::new(&call, &windows, call.input(0).shape, call.shape)?, Epilogue::of(&call, member, 1));
        let (image, isa) = (call.slice::<f32>(0), call.isa);
        call.pool.chunks(call.outputs[0].values_mut(), share(channels), 0, |start, rows: &mut [f32], _| {
            vectorized!(isa, |s| each_tap!(
                s,
                geometry,
                image,
                channels,
                start / channels,
                rows,
                0.0,
                |sum, x, tap, at| x.mul_add(s.load_part(&by_tap[tap * channels + at..], 0.0), sum)
            ));
            epilogue.apply(isa, rows, channels, channels, 0, &|row| start + row * channels);
            Ok(())
        })
    }))
}

pub(in crate::kernels) fn pool(call: Call<'_>, kind: Reduction, windows: &[Window]) -> Result<()> {
    let (image, channels, isa) = (call.slice::<f32>(0), call.width(), call.isa);
    let geometry = Geometry::new(&call, windows, call.input(0).shape, call.shape)?;
    call.pool.chunks(call.outputs[0].values_mut(), share(channels), 0, |start, rows: &mut [f32], _| {
        vectorized!(isa, |s| if kind == Reduction::Max {
            each_tap!(
                s,
                geometry,
                image,
                channels,
                start / channels,
                rows,
                f32::NEG_INFINITY,
                |most, x, _, at| larger(s, most, x)
            );
        } else {
            each_tap!(s, geometry, image, channels, start / channels, rows, 0.0, |sum, x, _, at| sum + x);
        });
        Ok(())
    })
}

/// Numbers in a task, which stay in the first-level cache until their epilogue.
fn share(channels: usize) -> usize {
    (GRAIN / LANES * 4).next_multiple_of(channels)
}

/// NaN if either is.
#[inline(always)]
pub(in crate::kernels) fn larger<S: Simd>(s: S, a: S::F, b: S::F) -> S::F {
    // `at_least` keeps a NaN on its left. Only a NaN stays one when it is clamped to zero.
    a.at_least(b) + b.at_least(s.splat(0.0)).at_most(s.splat(0.0))
}
