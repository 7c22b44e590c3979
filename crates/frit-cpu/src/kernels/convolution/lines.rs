//! Moving numbers between an image and many of its windows, a line of taps at a time.

use std::ops::Range;

use frit_base::Result;
use frit_simd::{Isa, vectorized};

use super::geometry::Geometry;
use crate::arena::Scratch;
use crate::kernels::GRAIN;
use crate::pool::Pool;

/// Runs `$body` for each tap of some positions that lies inside the image. A position's taps come in their order.
macro_rules! each_tap {
    ($geometry:expr, $positions:expr, |$position:ident, $tap:pat_param, $pixel:ident| $body:block) => {
        $geometry.each_line(
            $positions,
            #[inline(always)]
            |$position, taps, first| {
                for (index, $tap) in taps.enumerate() {
                    let $pixel = first + index * $geometry.step();
                    $body
                }
            },
        )
    };
}
pub(in crate::kernels) use each_tap;

/// The pixels of an image that one task adds to.
pub(in crate::kernels) struct Part<'a> {
    values: &'a mut [f32],
    first: usize,
    channels: usize,
}

impl Part<'_> {
    /// A pixel's channels, or none if it is another task's.
    #[inline(always)]
    pub fn pixel(&mut self, pixel: usize) -> &mut [f32] {
        self.pixels(pixel, 1).unwrap_or_default()
    }

    #[inline(always)]
    fn pixels(&mut self, pixel: usize, count: usize) -> Option<&mut [f32]> {
        let start = pixel.checked_sub(self.first)? * self.channels;
        self.values.get_mut(start..start + count * self.channels)
    }
}

/// Zeroes an `image` in parts, and gives each to a task with the positions whose windows may reach it.
pub(in crate::kernels) fn spread_over(
    pool: &mut Pool,
    geometry: &Geometry,
    image: &mut [f32],
    channels: usize,
    scratch: usize,
    task: impl Fn(Range<usize>, Part<'_>, Scratch<'_>) + Sync,
) -> Result<()> {
    pool.chunks(image, geometry.slab((GRAIN / 4).div_ceil(channels)) * channels, scratch, |start, values, scratch| {
        let (first, count) = (start / channels, values.len() / channels);
        values.fill(0.0);
        task(geometry.reaching(first..first + count), Part { values, first, channels }, scratch);
        Ok(())
    })
}

/// A range in pieces of at most `len`.
pub(in crate::kernels) fn cut(whole: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    whole.clone().step_by(len).map(move |first| first..whole.end.min(first + len))
}

/// Gives each position a row of `out`: the `own` among the `channels` of each pixel in its window, and zeros for padding.
pub(super) fn copy_windows(
    isa: Isa,
    geometry: &Geometry,
    positions: Range<usize>,
    image: &[f32],
    own: Range<usize>,
    channels: usize,
    out: &mut [f32],
) {
    let (first, len, width) = (positions.start, own.len(), geometry.taps() * own.len());
    if geometry.is_padded() {
        out.fill(0.0);
    }
    vectorized!(isa, |_s| if geometry.step() * channels == len {
        geometry.each_line(
            positions,
            #[inline(always)]
            |position, taps, pixel| {
                let out = &mut out[(position - first) * width + taps.start * len..][..taps.len() * len];
                copy(&image[pixel * len..], out);
            },
        );
    } else {
        each_tap!(geometry, positions, |position, tap, pixel| {
            copy(&image[pixel * channels + own.start..], &mut out[(position - first) * width + tap * len..][..len]);
        });
    });
}

/// The reverse: adds each position's row of `windows` to the pixels under it.
pub(super) fn add_windows(
    isa: Isa,
    geometry: &Geometry,
    positions: Range<usize>,
    windows: &[f32],
    own: Range<usize>,
    part: &mut Part<'_>,
) {
    let (first, len, stride) = (positions.start, own.len(), windows.len() / positions.len());
    let is_dense = geometry.step() * part.channels == len;
    vectorized!(isa, |_s| geometry.each_line(
        positions,
        #[inline(always)]
        |position, taps, pixel| {
            let line = &windows[(position - first) * stride + taps.start * len..];
            if is_dense && let Some(sums) = part.pixels(pixel, taps.len()) {
                return add(line, sums);
            }
            for tap in 0..taps.len() {
                add(
                    &line[tap * len..],
                    part.pixel(pixel + tap * geometry.step()).get_mut(own.clone()).unwrap_or_default(),
                );
            }
        },
    ));
}

/// Fills `out` from the start of `x`. Lines are too short to be worth a call to `memcpy`.
#[inline(always)]
fn copy(x: &[f32], out: &mut [f32]) {
    #[inline(always)]
    fn ends<const N: usize>(x: &[f32], out: &mut [f32]) {
        let last = out.len() - N;
        out[..N].copy_from_slice(&x[..N]);
        out[last..][..N].copy_from_slice(&x[last..][..N]);
    }
    let x = &x[..out.len()];
    match out.len() {
        1..=2 => ends::<1>(x, out),
        3..=4 => ends::<2>(x, out),
        5..=8 => ends::<4>(x, out),
        9..=16 => ends::<8>(x, out),
        17..=32 => ends::<16>(x, out),
        33..=64 => ends::<32>(x, out),
        _ => out.copy_from_slice(x),
    }
}

/// Adds the start of `x` to `sums`.
#[inline(always)]
pub(in crate::kernels) fn add(x: &[f32], sums: &mut [f32]) {
    let ((whole, rest), (sums, last)) = (x[..sums.len()].as_chunks::<8>(), sums.as_chunks_mut::<8>());
    for (sums, x) in sums.iter_mut().zip(whole) {
        *sums = std::array::from_fn(|lane| sums[lane] + x[lane]);
    }
    last.iter_mut().zip(rest).for_each(|(sum, x)| *sum += x);
}
