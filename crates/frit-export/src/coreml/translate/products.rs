//! Matmuls, convolutions and pools.

use frit_base::Result;
use frit_ir::{DType, Dim, Id, Node, Op, Reduction, Window};

use super::Frame;
use super::exact::wrapped;
use crate::coreml::limits::held_as;
use crate::coreml::mil::{Var, arguments, ints};
use crate::coreml::proto::DataType;
use crate::coreml::weights::Arrangement;

/// The most axes that the input of `linear` may have.
const MAX_LINEAR_RANK: usize = 3;

impl<'b> Frame<'b, '_> {
    /// What a node computes in. A weight that `f16` cannot hold keeps it in `f32`.
    pub(super) fn precision(&self, node: &Node, half: bool) -> Result<DataType> {
        let (function, dtype) = (self.function, node.types[0].dtype);
        let table =
            |id: Id| if let Op::Gather { .. } = function.node(id).op { function.node(id).inputs[0] } else { id };
        let weights = node.inputs.iter().filter_map(|&id| function.constant(table(id)));
        let mut narrows = half && dtype == DType::F32;
        for weight in weights.filter(|weight| weight.dtype().is_float()) {
            narrows = narrows && self.builder.fits_f16(weight)?;
        }
        Ok(if narrows { DataType::Float16 } else { held_as(dtype) })
    }

    pub(super) fn matmul(&mut self, node: &Node, transposed: bool, half: bool) -> Result<Var<'b>> {
        let (dtype, ty) = (self.precision(node, half)?, &node.types[0]);
        let x = self.value_as(node.inputs[0], dtype)?;
        let matrix = self.function.constant(node.inputs[1]).filter(|weight| weight.shape().len() == 2);
        if let Some(matrix) = matrix.filter(|_| transposed && ty.dtype.is_float()) {
            let is_image = x.rank() > 2 && x.source().is_some_and(|(_, axes)| axes == channels_last(x.rank()));
            if is_image && !matrix.is_quantized() {
                return self.conv(node, &vec![Window::new(1); x.rank() - 2], 1, half);
            }
            if let (weight, true) = self.constant(node.inputs[1], dtype)? {
                let mut shape = x.shape();
                if shape.len() > MAX_LINEAR_RANK {
                    let leading = Dim::product(&shape[..shape.len() - 1]);
                    shape.splice(..shape.len() - 1, [leading]);
                }
                let arguments = arguments![x: x.reshape(&shape), weight: weight];
                shape.splice(shape.len() - 1.., [matrix.shape()[0].into()]);
                return Ok(self.builder.op("linear", arguments, dtype, &shape).reshape(&ty.shape));
            }
        }
        let y = self.value_as(node.inputs[1], dtype)?;
        let arguments = arguments![x: x, y: y, transpose_x: false, transpose_y: transposed];
        Ok(wrapped(self.builder.op("matmul", arguments, dtype, &ty.shape), ty.dtype))
    }

    pub(super) fn conv(&mut self, node: &Node, windows: &[Window], groups: usize, half: bool) -> Result<Var<'b>> {
        let matrix = self.function.ty(node.inputs[1]).sizes().unwrap_or_default();
        let (outputs, inputs) = (matrix[0], matrix[1] / taps(windows).iter().product::<usize>());
        let arrangement = || Arrangement::convolution(&matrix, &taps(windows));
        let (x, weight) = self.image_and_kernel(node, arrangement, [outputs, inputs], windows, half)?;
        let (x, pad) = padded(x, windows, 0.0, |_| usize::MAX);
        Ok(to_channels_last(convolve("conv", [x, weight], windows, groups, pad, &result_of(node))))
    }

    pub(super) fn conv_transpose(
        &mut self,
        node: &Node,
        windows: &[Window],
        groups: usize,
        half: bool,
    ) -> Result<Var<'b>> {
        let matrix = self.function.ty(node.inputs[1]).sizes().unwrap_or_default();
        let (inputs, outputs) = (matrix[1] * groups, matrix[0] / taps(windows).iter().product::<usize>() / groups);
        let arrangement = || Arrangement::transposed_convolution(&matrix, &taps(windows), groups);
        let (x, weight) = self.image_and_kernel(node, arrangement, [inputs, outputs], windows, half)?;
        let spread = |pad, shape: &[Dim]| convolve("conv_transpose", [x, weight], windows, groups, pad, shape);
        if let Some(pad) = own_padding(x, windows, |_| usize::MAX) {
            return Ok(to_channels_last(spread(pad, &result_of(node))));
        }
        let amounts = amounts(windows);
        let whole =
            Vec::from_iter(result_of(node).iter().zip(&amounts).map(|(len, [before, after])| len + before + after));
        let cuts = Vec::from_iter(amounts.into_iter().map(|ends| ends.map(|amount| amount * -1)));
        Ok(to_channels_last(spread(vec![0; 2 * windows.len()], &whole).pad(&cuts, 0.0)))
    }

    /// Both channels-first, and in one type.
    fn image_and_kernel(
        &mut self,
        node: &Node,
        arrangement: impl Fn() -> Arrangement,
        channels: [usize; 2],
        windows: &[Window],
        half: bool,
    ) -> Result<(Var<'b>, Var<'b>)> {
        let shape = Vec::from_iter(channels.into_iter().chain(taps(windows)).map(Dim::from));
        let define = |dtype| self.define(node.inputs[1], dtype, Some(arrangement()), &shape);
        let weight = match define(self.precision(node, half)?)? {
            (weight, true) => weight,
            (_, false) => define(DataType::Float32)?.0,
        };
        Ok((to_channels_first(self.value_as(node.inputs[0], weight.dtype())?), weight))
    }
}

pub(super) fn pool<'b>(x: Var<'b>, kind: Reduction, windows: &[Window]) -> Var<'b> {
    let x = to_channels_first(x);
    let mut shape = x.shape();
    shape[2..].iter_mut().zip(windows).for_each(|(len, window)| *len = window.places(len));
    let (x, pad) = padded(x, windows, kind.identity(), |window| window.size - 1);
    let (sizes, strides) = (ints(taps(windows)), ints(windows.iter().map(|window| window.stride)));
    let mut arguments =
        arguments![x: x, kernel_sizes: sizes, strides: strides, pad_type: "custom", pad: ints(pad), ceil_mode: false];
    to_channels_last(if kind == Reduction::Sum {
        arguments.extend(arguments![exclude_padding_from_average: false]);
        x.builder.op("avg_pool", arguments, x.dtype(), &shape) * taps(windows).iter().product::<usize>() as f64
    } else {
        x.builder.op("max_pool", arguments, x.dtype(), &shape)
    })
}

fn convolve<'b>(
    kind: &str,
    [x, weight]: [Var<'b>; 2],
    windows: &[Window],
    groups: usize,
    pad: Vec<usize>,
    shape: &[Dim],
) -> Var<'b> {
    let (strides, dilations) = (ints(windows.iter().map(|it| it.stride)), ints(windows.iter().map(|it| it.dilation)));
    let mut arguments = arguments![x: x, weight: weight, strides: strides, dilations: dilations];
    arguments.extend(arguments![groups: groups as i32, pad_type: "custom", pad: ints(pad)]);
    let sizes: Option<Vec<usize>> = x.builder.sizes.settle_all(shape).iter().map(Dim::as_size).collect();
    if let Some(sizes) = sizes.filter(|_| kind == "conv_transpose") {
        arguments.extend(arguments![output_shape: ints(sizes)]);
    }
    x.builder.op(kind, arguments, x.dtype(), shape)
}

/// A channels-first image with the padding that an operation cannot add itself, and the padding that is left.
fn padded<'b>(x: Var<'b>, windows: &[Window], value: f64, most: fn(&Window) -> usize) -> (Var<'b>, Vec<usize>) {
    match own_padding(x, windows, most) {
        Some(pad) => (x, pad),
        None => (x.pad(&amounts(windows), value), vec![0; 2 * windows.len()]),
    }
}

/// The padding, if each amount is a constant from 0 to the `most`.
fn own_padding(x: Var<'_>, windows: &[Window], most: fn(&Window) -> usize) -> Option<Vec<usize>> {
    let own = |amount, window| x.builder.sizes.settle(amount).as_size().filter(|&amount| amount <= most(window));
    windows.iter().flat_map(|window| [own(&window.before, window), own(&window.after, window)]).collect()
}

/// The padding of each axis of a channels-first image.
fn amounts(windows: &[Window]) -> Vec<[Dim; 2]> {
    let space = windows.iter().map(|window| [window.before.clone(), window.after.clone()]);
    std::iter::repeat_n([0.into(), 0.into()], 2).chain(space).collect()
}

fn taps(windows: &[Window]) -> Vec<usize> {
    windows.iter().map(|window| window.size).collect()
}

/// The shape of a node's result, channels-first.
fn result_of(node: &Node) -> Vec<Dim> {
    let mut shape = node.types[0].shape.clone();
    shape[1..].rotate_right(1);
    shape
}

fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

fn to_channels_last(x: Var<'_>) -> Var<'_> {
    x.transpose(&channels_last(x.rank()))
}

fn to_channels_first(x: Var<'_>) -> Var<'_> {
    x.transpose(&Vec::from_iter([0, x.rank() - 1].into_iter().chain(1..x.rank() - 1)))
}
