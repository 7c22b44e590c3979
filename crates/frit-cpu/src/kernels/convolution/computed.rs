//! Convolutions by weights that are computed, as they are in training.
//!
//! A convolution relates three tensors: an image, what its windows' positions hold, and the weights. Each is a product
//! of the other two, and those three products are the op, its transpose and all their gradients.

use std::array::from_fn;
use std::ops::Range;

use frit_base::Result;
use frit_ir::Window;
use frit_simd::{Floats, Isa, LANES, Simd, vectorized, with_token};

use super::geometry::Geometry;
use super::lines::{add_windows, copy_windows, cut, each_tap, spread_over};
use crate::arena::{Room, Scratch};
use crate::kernels::Call;
use crate::kernels::elementwise::map;
use crate::matmul::float::{Ahead, F32, Product};
use crate::matmul::{BLOCK, CHUNK, STRIP, pack};
use crate::pool::Pool;

type Lanes = [f32; LANES];

/// Numbers in a band of windows that one thread copies and then multiplies.
const BAND: usize = 8 << 10;
/// The most parts that the weights' gradient is summed in, and the most numbers that they may take together.
const PARTS: usize = 32;
const PARTS_SIZE: usize = 4 << 20;

/// The sizes of one convolution. A transposed one has its input at the positions, and the image as its result.
pub(in crate::kernels) struct Layer {
    geometry: Geometry,
    groups: usize,
    /// One group's channels in a pixel.
    channels: usize,
    /// One group's channels at a position.
    filters: usize,
    transposed: bool,
}

/// The two of the image, the positions and the weights that a product reads, in that order.
pub(in crate::kernels) type Factors<'a> = [&'a [f32]; 2];

/// The op itself.
pub(in crate::kernels) fn convolve(
    mut call: Call<'_>,
    windows: &[Window],
    groups: usize,
    transposed: bool,
) -> Result<()> {
    let layer = Layer::new(&call, windows, groups, transposed, call.shape)?;
    let (product, factors) = (if transposed { Layer::spread } else { Layer::collect }, [0, 1].map(|at| call.slice(at)));
    layer.run(product, &mut call, factors, 0)
}

impl Layer {
    /// For a call whose first input is that of the op, which has a `result` of this shape.
    pub fn new(call: &Call<'_>, windows: &[Window], groups: usize, transposed: bool, result: &[usize]) -> Result<Self> {
        let (image, positions) = if transposed { (result, call.input(0).shape) } else { (call.input(0).shape, result) };
        let [channels, filters] = [image, positions].map(|shape| shape[shape.len() - 1] / groups);
        Ok(Self { geometry: Geometry::new(call, windows, image, positions)?, groups, channels, filters, transposed })
    }

    /// Makes one of the three products the call's result `output`.
    pub fn run(
        &self,
        product: fn(&Self, &mut Call<'_>, Factors<'_>, usize) -> Result<()>,
        call: &mut Call<'_>,
        factors: Factors<'_>,
        output: usize,
    ) -> Result<()> {
        let out = call.outputs[output].values_mut::<f32>();
        if out.is_empty() || factors.iter().any(|factor| factor.is_empty()) {
            out.fill(0.0);
            return Ok(());
        }
        product(self, call, factors, output)
    }

    /// Each position's window of the image, times the weights.
    pub fn collect(&self, call: &mut Call<'_>, [image, weights]: Factors<'_>, output: usize) -> Result<()> {
        let (&Self { ref geometry, groups, channels, filters, .. }, isa) = (self, call.isa);
        let (out, room) = (call.outputs[output].values_mut::<f32>(), &mut call.workspace.lists[0]);
        let (width, band, stride) = (self.width(), self.band(), filters.next_multiple_of(LANES));
        if self.is_depthwise() {
            let by_tap = self.by_tap(weights, room)?;
            return call.pool.chunks(out, band * groups, 0, |start, out, _| {
                out.fill(0.0);
                let first = start / groups;
                vectorized!(isa, |s| each_tap!(geometry, first..first + out.len() / groups, |position, tap, pixel| {
                    let (x, factors) = (&image[pixel * groups..][..groups], &by_tap[tap * groups..][..groups]);
                    add_products(s, x, factors, &mut out[(position - first) * groups..][..groups]);
                }));
                Ok(())
            });
        }
        let panels = self.panels(call.pool, room, weights, false)?;
        let scratch = Scratch::size::<f32>(band * width) + Scratch::size::<f32>(band * stride);
        call.pool.chunks(out, band * groups * filters, scratch, |start, out, mut scratch| {
            let (first, count) = (start / (groups * filters), out.len() / (groups * filters));
            let (windows, sums) = (scratch.take(count * width), scratch.take(count * stride));
            for (group, panels) in panels.chunks(panels.len() / groups).enumerate() {
                copy_windows(isa, geometry, first..first + count, image, self.own(group), groups * channels, windows);
                if groups == 1 && stride == filters {
                    multiply(isa, (windows, width), (panels, width), false, out);
                    continue;
                }
                multiply(isa, (windows, width), (panels, width), false, sums);
                for (out, sums) in out.chunks_mut(filters).skip(group).step_by(groups).zip(sums.chunks(stride)) {
                    out.copy_from_slice(&sums[..filters]);
                }
            }
            Ok(())
        })
    }

    /// The image that results when each position sends its channels through the weights to its window.
    pub fn spread(&self, call: &mut Call<'_>, [sent, weights]: Factors<'_>, output: usize) -> Result<()> {
        let (&Self { ref geometry, groups, channels, filters, .. }, isa) = (self, call.isa);
        let (out, room) = (call.outputs[output].values_mut::<f32>(), &mut call.workspace.lists[0]);
        let (band, stride) = (self.band(), self.width().next_multiple_of(LANES));
        if self.is_depthwise() {
            let by_tap = self.by_tap(weights, room)?;
            return spread_over(call.pool, geometry, out, groups, 0, |positions, mut part, _| {
                vectorized!(isa, |s| each_tap!(geometry, positions, |position, tap, pixel| {
                    let (x, factors) = (&sent[position * groups..][..groups], &by_tap[tap * groups..][..groups]);
                    add_products(s, x, factors, part.pixel(pixel));
                }));
            });
        }
        let (panels, scratch) = (self.panels(call.pool, room, weights, true)?, Scratch::size::<f32>(band * stride));
        spread_over(call.pool, geometry, out, groups * channels, scratch, |positions, mut part, mut scratch| {
            let windows = scratch.take::<f32>(band * stride);
            for positions in cut(positions, band) {
                for (group, panels) in panels.chunks(panels.len() / groups).enumerate() {
                    let x = &sent[(positions.start * groups + group) * filters..];
                    let windows = &mut windows[..positions.len() * stride];
                    multiply(isa, (x, groups * filters), (panels, filters), false, windows);
                    add_windows(isa, geometry, positions.clone(), windows, self.own(group), &mut part);
                }
            }
        })
    }

    /// For each weight, the sum over the positions of its channel there times the pixel under its tap.
    pub fn correlate(&self, call: &mut Call<'_>, [image, sent]: Factors<'_>, output: usize) -> Result<()> {
        let (&Self { ref geometry, groups, channels, filters, .. }, isa) = (self, call.isa);
        let (width, band, positions) = (self.width(), self.band(), sent.len() / (groups * filters));
        // A part has a row for each filter, or for each tap if the channels are apart. Its tasks take some rows each.
        let (rows, stride, block) = if self.is_depthwise() {
            (width, groups, width)
        } else {
            let block = (1..=BLOCK).rfind(|&block| filters.is_multiple_of(block)).unwrap_or(1);
            (groups * filters, width.next_multiple_of(LANES), block)
        };
        let share = positions.div_ceil((PARTS_SIZE / (rows * stride)).clamp(1, PARTS)).next_multiple_of(band);
        let parts = call.workspace.lists[0].hold::<f32>(positions.div_ceil(share) * rows * stride)?;
        let scratch = [band * width + LANES, band * stride, block * band].map(Scratch::size::<f32>).iter().sum();
        call.pool.chunks(parts, block * stride, scratch, |start, sums, mut scratch| {
            let (first, top) = (start / stride / rows * share, start / stride % rows);
            let own = first..positions.min(first + share);
            sums.fill(0.0);
            if self.is_depthwise() {
                vectorized!(isa, |s| each_tap!(geometry, own, |position, tap, pixel| {
                    let (x, factors) = (&image[pixel * groups..][..groups], &sent[position * groups..][..groups]);
                    add_products(s, x, factors, &mut sums[tap * groups..][..groups]);
                }));
                return Ok(());
            }
            let (windows, panels) = (scratch.take(band * width + LANES), scratch.take::<Lanes>(band * stride / LANES));
            let flipped = scratch.take::<f32>(block * band);
            for positions in cut(own, band) {
                let (count, sent) = (positions.len(), &sent[positions.start * rows + top..]);
                let group = self.own(top / filters);
                copy_windows(isa, geometry, positions, image, group, groups * channels, &mut windows[..count * width]);
                // Whole vectors take in the start of the next window, whose sums nothing reads.
                pack::columns(isa, windows, width, stride, count, panels, count);
                pack::flip(isa, sent, rows, [count, block], flipped, count);
                multiply(isa, (flipped, count), (&panels[..count * stride / LANES], count), true, sums);
            }
            Ok(())
        })?;

        let ((sums, others), out) = (parts.split_at_mut(rows * stride), call.outputs[output].values_mut::<f32>());
        for other in others.chunks(rows * stride) {
            sums.iter_mut().zip(other).for_each(|(sum, other)| *sum += other);
        }
        let (filter_step, column_step) = if self.is_depthwise() { (1, stride) } else { (stride, 1) };
        for filter in 0..groups * filters {
            let (out, sums) =
                (&mut out[self.filter(filter / filters, filter % filters)..], &sums[filter * filter_step..]);
            (0..width).for_each(|column| out[self.column(column)] = sums[column * column_step]);
        }
        Ok(())
    }

    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.channels == 1 && self.filters == 1
    }

    /// The numbers in one group's window.
    fn width(&self) -> usize {
        self.geometry.taps() * self.channels
    }

    /// The positions in a band, which make whole tiles and whole vectors.
    fn band(&self) -> usize {
        (BAND / self.width()).clamp(3 * LANES, CHUNK) / (3 * LANES) * (3 * LANES)
    }

    /// A group's channels in a pixel.
    fn own(&self, group: usize) -> Range<usize> {
        group * self.channels..(group + 1) * self.channels
    }

    /// Where a filter starts among the weights.
    fn filter(&self, group: usize, filter: usize) -> usize {
        let Self { channels, filters, .. } = self;
        if self.transposed { group * channels * filters + filter } else { (group * filters + filter) * self.width() }
    }

    /// How far from there its weight for one number of a window lies.
    fn column(&self, column: usize) -> usize {
        let Self { groups, channels, filters, .. } = self;
        if self.transposed { (column / channels * groups * channels + column % channels) * filters } else { column }
    }

    /// Depthwise weights as `[taps, channels]`.
    fn by_tap<'a>(&self, weights: &[f32], room: &'a mut Room) -> Result<&'a [f32]> {
        let out = room.hold::<f32>(weights.len())?;
        for (tap, row) in out.chunks_mut(self.groups).enumerate() {
            row.iter_mut()
                .enumerate()
                .for_each(|(group, out)| *out = weights[self.filter(group, 0) + self.column(tap)]);
        }
        Ok(out)
    }

    /// Each group's weights as panels with a lane for each filter, or if they are to `spread`, for each number of a window.
    fn panels<'a>(&self, pool: &mut Pool, room: &'a mut Room, weights: &[f32], spread: bool) -> Result<&'a [Lanes]> {
        let (lanes, depth) = if spread { (self.width(), self.filters) } else { (self.filters, self.width()) };
        let (each, panels) = (lanes.div_ceil(LANES), room.hold::<Lanes>(self.groups * lanes.div_ceil(LANES) * depth)?);
        pool.chunks(panels, depth, 0, |start, panel, _| {
            let (group, first) = (start / depth / each, start / depth % each * LANES);
            let place = |index, is_filter| if is_filter { self.filter(group, index) } else { self.column(index) };
            // Lanes beyond the last repeat it.
            let starts: [usize; LANES] = from_fn(|lane| place((first + lane).min(lanes - 1), !spread));
            for (index, column) in panel.iter_mut().enumerate() {
                let weights = &weights[place(index, spread)..];
                *column = starts.map(|start| weights[start]);
            }
            Ok(())
        })?;
        Ok(panels)
    }
}

#[inline(always)]
fn add_products<S: Simd>(s: S, a: &[f32], b: &[f32], sums: &mut [f32]) {
    map!(s, sums, |sum, at| s.load_part(&a[at..], 0.0).mul_add(s.load_part(&b[at..], 0.0), sum));
}

/// Fills `out`, or with `resume` adds to it: rows of `x`, which lie `x_stride` apart, times panels of `depth` columns.
fn multiply(
    isa: Isa,
    (x, x_stride): (&[f32], usize),
    (panels, depth): (&[Lanes], usize),
    resume: bool,
    out: &mut [f32],
) {
    let stride = panels.len() / depth * LANES;
    // So many panels of a chunk stay in cache while all rows pass.
    let (tokens, strip) = (out.len() / stride, STRIP / LANES * CHUNK / depth.min(CHUNK));
    for some in cut(0..panels.len() / depth, strip) {
        for columns in cut(0..depth, CHUNK) {
            let product = Product::<F32> {
                weights: &panels[some.start * depth + columns.start..],
                panel_stride: depth,
                panels: some.len(),
                columns: columns.len(),
                x: &x[columns.start..],
                x_stride,
                tokens,
                ahead: Ahead::By(0),
            };
            with_token!(isa, |s| product.write(s, resume || columns.start > 0, &mut out[some.start * LANES..], stride));
        }
    }
}
