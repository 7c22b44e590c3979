//! Convolutions, as products whose tokens are the places of the result and are read straight from the image.

use std::array::from_fn;
use std::ops::Range;

use frit_base::Result;
use frit_ir::{Member, Window};
use frit_kernel::{Input, Val, input, param, val};
use frit_quant::{Format, PANEL_ROWS};

use super::dense::LEAST_SIDE;
use super::epilogue::{Destination, Ending, Sink};
use super::grid::{Extent, Kernels};
use super::panel::Panels;
use super::pieces::{Axis, Piece, pieces};
use super::tiled::{Loader, Method, Operands, get_if, quad_of};
use super::{Arguments, Call, Run, Setup, rows_of};
use crate::{Matrix, Region};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// A token's columns are the taps by the group's channels.
    Forward,
    /// Likewise, but with whole quads for each tap, since each has rows of its own in the weight.
    Transposed,
}

/// Which kernel.
#[derive(Clone, Copy)]
struct Convolution {
    direction: Direction,
    axes: usize,
    /// `None` for a dense weight.
    format: Option<Format>,
    member: Member,
    /// Whether a quad may span several taps.
    is_ragged: bool,
}

/// One node.
struct Layer {
    direction: Direction,
    windows: Vec<Window>,
    groups: usize,
    member: Member,
    matrix: Option<Matrix>,
    kernels: Kernels,
}

pub fn compile(
    setup: &mut Setup<'_>,
    direction: Direction,
    windows: &[Window],
    groups: usize,
    member: Member,
) -> Result<Option<Run>> {
    let (matrix, axes) = (setup.matrix(1)?, windows.len());
    let share = |ty: &frit_ir::Type| ty.shape[axes + 1].as_size().map(|channels| channels / groups);
    let is_ragged = direction == Direction::Forward && share(setup.ty(0)).is_none_or(|inputs| inputs % 4 != 0);
    let is_narrow = share(&setup.node.types[0]).is_some_and(|outputs| outputs < LEAST_SIDE);
    let method = if is_narrow { Method::Sums } else { Method::Tiles };
    let format = matrix.as_ref().map(|matrix| matrix.format);
    let kernels = Convolution { direction, axes, format, member, is_ragged }.kernels(setup, method);
    let layer = Layer { direction, windows: windows.to_vec(), groups, member, matrix, kernels };
    Ok(Some(Box::new(move |call| layer.run(call))))
}

impl Layer {
    fn axis(&self, call: &Call<'_>, axis: usize) -> Result<Axis> {
        let Window { size, stride, dilation, ref before, .. } = self.windows[axis];
        let [len, places, size, stride, dilation] =
            [call.shape(0)[axis + 1], call.result_shape(0)[axis + 1], size, stride, dilation].map(|size| size as i64);
        Ok(Axis { len, places, size, stride, dilation, before: call.bindings().number(before)? })
    }

    /// Takes as many images at once as fit a binding. One that does not is cut along its first axis.
    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        let (image, result, most) = (call.shape(0), call.result_shape(0), call.target().binding_words as usize);
        let [words, sums] = [image, result].map(|shape| shape[1..].iter().product::<usize>());
        let outputs = result[result.len() - 1];
        for images in call.by_rows(image[0], words.max(sums)) {
            let (x, places) = (rows_of(call.input(0)?, &images, words), sums / outputs);
            let first = images.start * places;
            if words.max(sums) <= most || self.windows.is_empty() {
                self.convolve(call, x, first..images.end * places, None)?;
                continue;
            }
            let [words, sums] = [image, result].map(|shape| shape[2..].iter().product::<usize>());
            for band in self.axis(call, 0)?.bands(self.direction, most / words.max(1), most / sums) {
                let [start, end] = [band.places.start, band.places.end].map(|line| first + line * sums / outputs);
                self.convolve(call, rows_of(x, &band.lines, words), start..end, Some(band.axis))?;
            }
        }
        Ok(())
    }

    /// Makes some `tokens` of the result from `x`, which is whole images or a `band`, a piece of the weight at a time.
    fn convolve(&self, call: &mut Call<'_>, x: Region, tokens: Range<usize>, band: Option<Axis>) -> Result<()> {
        let (axes, weight) = (self.windows.len(), call.shape(1));
        let (channels, to) = (call.shape(0)[axes + 1], Destination::of(call, self.member, 1, 0)?.tokens(&tokens));
        let (inputs, each) = (channels / self.groups, to.stride / self.groups);
        let shard = |call: &mut Call<'_>, rows: Range<usize>, weights: &dyn Fn(&mut Arguments)| {
            pieces(rows, self.groups, each).try_for_each(|Piece { offset, first: [tap, group, row], sizes }| {
                let [mut taps, products, rows] = sizes;
                let quads = if self.direction == Direction::Forward {
                    taps = self.windows.iter().map(|window| window.size).product();
                    (taps * inputs).div_ceil(4)
                } else {
                    taps * inputs.div_ceil(4)
                };
                let extent = Extent { products, tokens: tokens.len(), rows, quads, steps: [each, 0, each] };
                let mut arguments = Arguments::new();
                arguments.grid(&extent).regions([x]).params([channels, inputs, taps, tap, group, offset]);
                for axis in (0..axes).rev() {
                    arguments.params(band.filter(|_| axis == 0).map_or_else(|| self.axis(call, axis), Ok)?.params());
                }
                weights(&mut arguments);
                self.kernels.launch(call, &extent, arguments.sink(to.skip(group * each + row)))
            })
        };
        let Some(matrix) = &self.matrix else {
            return call.by_rows(weight[0], weight[1]).try_for_each(|rows| {
                let region = rows_of(call.input(1)?, &rows, weight[1]);
                shard(call, rows, &|arguments| _ = arguments.regions([region]).params([weight[1]]))
            });
        };
        matrix.shards.iter().try_for_each(|own| {
            let rows = own.panels.start * PANEL_ROWS..matrix.rows.min(own.panels.end * PANEL_ROWS);
            shard(call, rows, &|arguments| _ = arguments.panels(matrix, own))
        })
    }
}

/// The image and the windows over it, inside a kernel.
struct Image {
    direction: Direction,
    entries: Input<f32>,
    channels: Val<u32>,
    /// The channels in a group.
    inputs: Val<u32>,
    /// Those of the weight's piece, which starts at the first tap and the first group.
    taps: Val<u32>,
    first_tap: Val<u32>,
    first_group: Val<u32>,
    /// From the last axis: its length in the image and in the result, and its window's size, stride, dilation and padding.
    axes: Vec<[Val<u32>; 6]>,
}

impl Image {
    /// Whether a tap of the window at a place meets the image, and where the group's channels then start.
    fn meet(&self, group: Val<u32>, mut place: Val<u32>, tap: Val<u32>) -> (Val<bool>, Val<u32>) {
        let (mut is_inside, mut tap) = (tap.lt(self.taps), self.first_tap + tap);
        let (mut start, mut step) = ((self.first_group + group) * self.inputs, self.channels);
        for &[len, places, size, stride, dilation, before] in &self.axes {
            let (own, reach) = (place % places, tap % size * dilation);
            // What lies before the image wraps around, to far beyond it.
            let entry = if self.direction == Direction::Forward {
                own * stride + reach - before
            } else {
                let spread = own + before - reach;
                (spread.reinterpret::<i32>().ge(0) & (spread % stride).eq(0)).select(spread / stride, len)
            };
            (is_inside, start, step) = (is_inside & entry.lt(len), start + entry * step, step * len);
            (place, tap) = (place / places, tap / size);
        }
        (is_inside, start + place * step)
    }
}

impl Convolution {
    fn kernels(self, setup: &mut Setup<'_>, method: Method) -> Kernels {
        method.kernels(setup, "convolution", |threads| {
            let (entries, [channels, inputs, taps, first_tap, first_group, offset]) =
                (input(), [(); 6].map(|()| param::<u32>()));
            let axes = (0..self.axes).map(|_| [(); 6].map(|()| param())).collect();
            let image =
                Image { direction: self.direction, entries, channels, inputs, taps, first_tap, first_group, axes };
            let weights = self.weights(threads, offset);
            let sink = Sink::declare(Ending { member: self.member, is_gate: false });
            let quads_a_tap = inputs.div_ceil(4).max(1);
            let left: Loader<f32> = Box::new(move |group, place, quad| {
                if self.is_ragged {
                    return from_fn(|at| {
                        let column = quad * 4 + at as u32;
                        let (is_inside, start) = image.meet(group, place, column / inputs);
                        get_if(is_inside, entries, start + column % inputs)
                    });
                }
                let (is_inside, start) = image.meet(group, place, quad / quads_a_tap);
                quad_of(image.entries, start, val(1), is_inside.select(inputs, 0), quad % quads_a_tap)
            });
            let right: Loader<f32> = match self.direction {
                Direction::Forward => weights,
                Direction::Transposed => Box::new(move |group, row, quad| {
                    let (tap, quad) = (quad / quads_a_tap, quad % quads_a_tap);
                    weights(group, tap.min(taps - 1) * sink.stride + row, tap.lt(taps).select(quad, quads_a_tap))
                }),
            };
            let put = move |place: Val<u32>, row: Val<u32>, sum: Val<f32>| {
                // Nothing follows a transposed convolution, so later taps can be added to the result.
                let total = || first_tap.eq(0).select(sum, sum + sink.out.get(place * sink.stride + row));
                sink.put(place, row, if self.direction == Direction::Forward { sum } else { total() });
            };
            Operands { left, right, put: Box::new(put) }
        })
    }

    fn weights(self, threads: u32, offset: Val<u32>) -> Loader<f32> {
        if let Some(format) = self.format {
            let panels = Panels::declare(format, threads);
            return Box::new(move |_, row, quad| panels.weights::<1>(offset + row, quad, true)[0]);
        }
        let (weights, columns) = (input(), param::<u32>());
        Box::new(move |_, row, quad| quad_of(weights, (offset + row) * columns, val(1), columns, quad))
    }
}
