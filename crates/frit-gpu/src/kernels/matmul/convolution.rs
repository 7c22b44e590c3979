//! Convolutions, as products whose tokens are the places of the result and are read straight from the image.

use std::array::from_fn;

use frit_base::Result;
use frit_ir::{Member, Window};
use frit_kernel::{Input, Kernel, Target, Val, input, param, val};
use frit_quant::Format;

use super::dense::LEAST_SIDE;
use super::epilogue::{Destination, Ending, Sink};
use super::grid::{Extent, THREADS};
use super::panel::Panels;
use super::tiled::{Loader, Method, Operands, get_if, quad_of};
use super::{Arguments, Run, Setup, rows_of};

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

pub fn compile(
    setup: &mut Setup<'_>,
    direction: Direction,
    windows: &[Window],
    groups: usize,
    member: Member,
) -> Result<Option<Run>> {
    let (matrix, target, axes, windows) = (setup.matrix(1)?, setup.target, windows.len(), windows.to_vec());
    if matrix.as_ref().is_some_and(|matrix| matrix.shards.len() > 1) {
        return Ok(None);
    }
    let share = |ty: &frit_ir::Type| ty.shape[axes + 1].as_size().map(|channels| channels / groups);
    let is_ragged = direction == Direction::Forward && share(setup.ty(0)).is_none_or(|inputs| inputs % 4 != 0);
    let is_narrow = share(&setup.node.types[0]).is_some_and(|outputs| outputs < LEAST_SIDE);
    let method = if is_narrow { Method::Sums } else { Method::Tiles };
    let format = matrix.as_ref().map(|matrix| matrix.format);
    let kernel = setup.kernel(Convolution { direction, axes, format, member, is_ragged }.kernel(&target, method));
    let taps: usize = windows.iter().map(|window| window.size).product();
    Ok(Some(Box::new(move |call| {
        let (image, result) = (call.shape(0), call.result_shape(0));
        let (channels, outputs, places) =
            (image[axes + 1], result[axes + 1], result[1..=axes].iter().product::<usize>());
        let (inputs, rows, words) = (channels / groups, outputs / groups, image[1..].iter().product::<usize>());
        let quads =
            if direction == Direction::Forward { (taps * inputs).div_ceil(4) } else { taps * inputs.div_ceil(4) };
        for images in call.by_rows(image[0], words.max(places * outputs)) {
            let tokens = images.start * places..images.end * places;
            let extent = Extent { products: groups, tokens: tokens.len(), rows, quads, steps: [rows, 0, rows] };
            let mut arguments = Arguments::new();
            arguments.grid(&extent).regions([rows_of(call.input(0)?, &images, words)]).params([channels, inputs, taps]);
            for (axis, Window { size, stride, dilation, before, .. }) in windows.iter().enumerate().rev() {
                let before = call.bindings().number(before)? as usize;
                arguments.params([image[axis + 1], result[axis + 1], *size, *stride, *dilation, before]);
            }
            match &matrix {
                Some(matrix) => arguments.panels(matrix, &matrix.shards[0]),
                None => arguments.regions([call.input(1)?]).params([call.shape(1)[1]]),
            };
            arguments.sink(Destination::of(call, member, 1, 0)?.tokens(&tokens));
            arguments.launch(call, kernel, method.blocks(&target, &extent))?;
        }
        Ok(())
    })))
}

/// The image and the windows over it, inside a kernel.
struct Image {
    direction: Direction,
    entries: Input<f32>,
    channels: Val<u32>,
    /// The channels in a group.
    inputs: Val<u32>,
    taps: Val<u32>,
    /// From the last axis: its length in the image and in the result, and its window's size, stride, dilation and padding.
    axes: Vec<[Val<u32>; 6]>,
}

impl Image {
    /// Whether a tap of the window at a place meets the image, and where the group's channels then start.
    fn meet(&self, group: Val<u32>, mut place: Val<u32>, mut tap: Val<u32>) -> (Val<bool>, Val<u32>) {
        let (mut is_inside, mut start, mut step) = (tap.lt(self.taps), group * self.inputs, self.channels);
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
    fn kernel(self, target: &Target, method: Method) -> Kernel {
        method.kernel(target, "convolution", || {
            let (entries, [channels, inputs, taps]) = (input(), [(); 3].map(|()| param::<u32>()));
            let axes = (0..self.axes).map(|_| [(); 6].map(|()| param())).collect();
            let image = Image { direction: self.direction, entries, channels, inputs, taps, axes };
            let weights = self.weights();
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
            Operands { left, right, put: Box::new(move |place, row, sum| sink.put(place, row, sum)) }
        })
    }

    fn weights(self) -> Loader<f32> {
        if let Some(format) = self.format {
            let panels = Panels::declare(format, THREADS);
            return Box::new(move |_, row, quad| panels.weights::<1>(row, quad, true)[0]);
        }
        let (weights, columns) = (input(), param::<u32>());
        Box::new(move |_, row, quad| quad_of(weights, row * columns, val(1), columns, quad))
    }
}
