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
            |run, taps, corner| {
                for (next, $position) in run.enumerate() {
                    for (index, $tap) in taps.clone().enumerate() {
                        let $pixel = corner + index * $geometry.step() + next * $geometry.stride();
                        $body
                    }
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
    let (is_dense, apart) = (geometry.step() * channels == len, geometry.stride() * channels);
    vectorized!(isa, |_s| geometry.each_line(
        positions,
        #[inline(always)]
        |run, taps, pixel| {
            let (pieces, piece) = if is_dense { (1, taps.len() * len) } else { (taps.len(), len) };
            for index in 0..pieces {
                let x = &image[(pixel + index * geometry.step()) * channels + own.start..];
                let out = &mut out[(run.start - first) * width + (taps.start + index) * len..];
                copy((x, apart), (out, width), run.len(), piece);
            }
        },
    ));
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
    let (is_dense, apart) = (geometry.step() * part.channels == len, geometry.stride());
    vectorized!(isa, |_s| geometry.each_line(
        positions,
        #[inline(always)]
        |run, taps, corner| {
            for (next, position) in run.enumerate() {
                let (line, pixel) = (&windows[(position - first) * stride + taps.start * len..], corner + next * apart);
                if is_dense && let Some(sums) = part.pixels(pixel, taps.len()) {
                    add(line, sums);
                    continue;
                }
                for tap in 0..taps.len() {
                    let sums = part.pixel(pixel + tap * geometry.step());
                    add(&line[tap * len..], sums.get_mut(own.clone()).unwrap_or_default());
                }
            }
        },
    ));
}

/// Copies `count` pieces of `len`. Each side says how far apart they lie.
#[inline(always)]
fn copy(from: (&[f32], usize), to: (&mut [f32], usize), count: usize, len: usize) {
    /// Pieces are too short to be worth a call to `memcpy`, so each is moved as two ends that may overlap.
    #[inline(always)]
    fn by_ends<const N: usize>((x, from): (&[f32], usize), (out, to): (&mut [f32], usize), count: usize, len: usize) {
        for piece in 0..count {
            let (x, out) = (&x[piece * from..][..len], &mut out[piece * to..][..len]);
            out[..N].copy_from_slice(&x[..N]);
            out[len - N..].copy_from_slice(&x[len - N..]);
        }
    }
    match len {
        1..=2 => by_ends::<1>(from, to, count, len),
        3..=4 => by_ends::<2>(from, to, count, len),
        5..=8 => by_ends::<4>(from, to, count, len),
        9..=16 => by_ends::<8>(from, to, count, len),
        17..=32 => by_ends::<16>(from, to, count, len),
        33..=48 => by_ends::<24>(from, to, count, len),
        _ => (0..count).for_each(|piece| to.0[piece * to.1..][..len].copy_from_slice(&from.0[piece * from.1..][..len])),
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
