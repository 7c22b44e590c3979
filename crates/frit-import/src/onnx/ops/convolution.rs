//! Convolutions, and the op that sums patches back into an image.

use frit_base::{Result, ensure};
use frit_ir::{Dim, Reduction, Value, Window, dims};

use super::Rule::{self, Many, One};
use super::common::{
    channels_first, channels_last, choice, dims_from, flatten_before, flatten_from, plus_input, rank, widen,
};
use super::window::{Padding, given_windows, list, space, span, taps, windows};
use crate::onnx::node::{Node, move_axis};

pub const OPS: &[(&str, Rule)] = &[
    ("Conv", One(conv)),
    ("ConvTranspose", One(conv_transpose)),
    ("CausalConvWithState", Many(causal_conv)),
    ("Col2Im", One(col2im)),
];

/// The kernel's sizes, which are those of the weights.
pub fn kernel(n: &Node<'_>, weights: Value<'_>) -> Result<Vec<usize>> {
    let kernel = dims_from(weights, 2).iter().map(|size| n.fixed(size)).collect::<Result<Vec<_>>>()?;
    let stated = n.find::<Vec<usize>>("kernel_shape")?.filter(|stated| *stated != kernel);
    ensure!(stated.is_none(), Graph, "kernel_shape is not that of the weights, {kernel:?}");
    Ok(kernel)
}

/// The node's convolution of floats in ONNX's layout. The result has its channels last.
pub fn convolve<'g>(n: &Node<'g>, x: Value<'g>, weights: Value<'g>) -> Result<Value<'g>> {
    let (windows, groups) = (windows(n, &kernel(n, weights)?, &space(x)?)?, n.get("group", 1usize)?);
    let x = n.conform_axis(x, 1, &(weights.dim(1) * groups));
    Ok(channels_last(x).conv(flatten_from(channels_last(weights), 1), &windows, groups))
}

fn conv<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, weights] = n.inputs()?;
    Ok(channels_first(plus_input(n, convolve(n, widen(x), widen(weights))?, 2)).cast(x.dtype()))
}

fn conv_transpose<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, weights] = n.inputs()?;
    let (space, padding, groups) = (space(x)?, Padding::of(n)?, n.get("group", 1usize)?);
    ensure!(rank(weights) == rank(x), Graph, "the weights {} do not suit {}", weights.ty(), x.ty());
    let mut windows = given_windows(n, &kernel(n, weights)?)?;
    let extra = list(n, "output_padding", space.len(), 0)?;
    // Some exporters put the batch and the channels in front.
    let wanted = n.get("output_shape", Vec::<usize>::new())?;
    let wanted = wanted.get(wanted.len().saturating_sub(space.len())..).unwrap_or_default();
    ensure!([0, space.len()].contains(&wanted.len()), Graph, "output_shape needs {} sizes", space.len());
    for (axis, (window, size)) in windows.iter_mut().zip(&space).enumerate() {
        let whole = (size - 1) * window.stride + span(window) + extra[axis];
        let same = padding.is_same().then(|| size * window.stride);
        if let Some(wanted) = wanted.get(axis).map(|&wanted| Dim::from(wanted)).or(same) {
            let total = whole - wanted;
            window.before = padding.split(&total.at_least(0)).0;
            window.after = total - &window.before;
        }
        window.after = &window.after - extra[axis];
    }
    let (channels, outputs, taps) = (weights.dim(0), weights.dim(1), Dim::product(&dims_from(weights, 2)));
    let grouped = n.reshape(widen(weights), &dims![groups, &channels / groups, outputs, taps]);
    let matrix = flatten_before(grouped.transpose([3, 0, 2, 1]), 3);
    let y = channels_last(n.conform_axis(widen(x), 1, &channels)).conv_transpose(matrix, &windows, groups);
    Ok(channels_first(plus_input(n, y, 2)).cast(x.dtype()))
}

fn causal_conv<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let [x, weights] = n.inputs()?;
    let ([batch, _, len], [channels, _, size]) = (n.shape(x)?, n.shape(weights)?);
    let window = Window::new(n.fixed(&size)?).dilation(n.get("dilation", 1)?).padding(0, 1);
    let kept = dims![batch, &channels, span(&window) - 1];
    let past = n.optional(3).map_or_else(|| n.full(x.dtype(), &kept, 0.0), |past| n.conform(past, &kept));
    let all = n.concat(&[past, x], 2)?;
    // The one place too many lets an empty input through.
    let y = channels_last(widen(all)).conv(flatten_from(widen(weights), 1), &[window], n.fixed(&channels)?);
    let y = plus_input(n, y.slice(1, 0, &len), 2);
    let y = if choice(n, "activation", &[("none", false), ("silu", true), ("swish", true)])? { y.silu() } else { y };
    Ok(vec![channels_first(y).cast(x.dtype()), all.slice(2, len, &kept[2])])
}

fn col2im<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [columns, image, block] = n.inputs()?;
    let kernel = n.sizes(block)?.iter().map(|size| n.fixed(size)).collect::<Result<Vec<_>>>()?;
    let ([batch, rows, _], space) = (n.shape(columns)?, n.sizes(image)?);
    let targets = taps(n.graph, &windows(n, &kernel, &space)?, &space);
    let (channels, area) = (rows / targets.dim(1), Dim::product(&space));
    let patches = n.reshape(widen(columns), &dims![&batch, &channels, targets.dim(1), targets.dim(0)]);
    let zeros = n.full(patches.dtype(), &dims![&area + 1, &batch, &channels], 0.0);
    let updates = flatten_before(patches.transpose([3, 2, 0, 1]), 2);
    let sums = zeros.scatter(flatten_from(targets, 0), updates, Some(Reduction::Sum)).slice(0, 0, area);
    Ok(move_axis(sums, 0, 2).reshape([vec![batch, channels], space].concat()).cast(columns.dtype()))
}
