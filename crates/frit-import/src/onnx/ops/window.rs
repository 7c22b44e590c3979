//! The attributes that say how a kernel slides over an image.

use frit_base::{Result, ensure};
use frit_ir::{DType, Dim, Graph, Value, Window};

use super::common::{choice, dims_from, flatten_from, rank, trailing};
use crate::onnx::node::Node;

/// Where the padding comes from: `auto_pad`.
#[derive(Clone, Copy, PartialEq)]
pub enum Padding {
    Given,
    None,
    /// As much as keeps the size, and any odd element goes after.
    SameUpper,
    SameLower,
}

impl Padding {
    pub fn of(n: &Node<'_>) -> Result<Self> {
        let kinds = [
            ("NOTSET", Self::Given),
            ("VALID", Self::None),
            ("SAME_UPPER", Self::SameUpper),
            ("SAME_LOWER", Self::SameLower),
        ];
        choice(n, "auto_pad", &kinds)
    }

    pub fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    /// The shares of `total` before and after.
    pub fn split(self, total: &Dim) -> (Dim, Dim) {
        let (less, more) = (total / 2, total - total / 2);
        if self == Self::SameUpper { (less, more) } else { (more, less) }
    }
}

/// The spatial sizes of `[batch, channels, space..]`.
pub fn space(x: Value<'_>) -> Result<Vec<Dim>> {
    ensure!(rank(x) > 2, Graph, "it needs a batch, channels and space, not {}", x.ty());
    Ok(dims_from(x, 2))
}

/// An attribute with `count` numbers.
pub fn list(n: &Node<'_>, name: &str, count: usize, default: usize) -> Result<Vec<usize>> {
    let values = n.find::<Vec<usize>>(name)?.filter(|values| !values.is_empty()).unwrap_or(vec![default; count]);
    ensure!(values.len() == count, Graph, "'{name}' needs {count} numbers, not {}", values.len());
    Ok(values)
}

/// The windows of a `kernel`, with the padding that `pads` gives.
pub fn given_windows(n: &Node<'_>, kernel: &[usize]) -> Result<Vec<Window>> {
    let count = kernel.len();
    let (strides, dilations, pads) =
        (list(n, "strides", count, 1)?, list(n, "dilations", count, 1)?, list(n, "pads", 2 * count, 0)?);
    ensure!(![kernel, &strides, &dilations].concat().contains(&0), Graph, "a kernel size, stride or dilation is 0");
    let window = |axis: usize| {
        Window::new(kernel[axis])
            .stride(strides[axis])
            .dilation(dilations[axis])
            .padding(pads[axis], pads[count + axis])
    };
    Ok((0..count).map(window).collect())
}

/// The windows of a `kernel` on an image of the size `space`.
pub fn windows(n: &Node<'_>, kernel: &[usize], space: &[Dim]) -> Result<Vec<Window>> {
    ensure!(kernel.len() == space.len(), Graph, "the kernel {kernel:?} does not suit an image of {space:?}");
    let (mut windows, padding) = (given_windows(n, kernel)?, Padding::of(n)?);
    for (window, size) in windows.iter_mut().zip(space).filter(|_| padding != Padding::Given) {
        let last_start = (size - 1) / window.stride * window.stride;
        let total = if padding.is_same() { (last_start + span(window) - size).at_least(0) } else { 0.into() };
        (window.before, window.after) = padding.split(&total);
    }
    Ok(windows)
}

/// From a window's first tap to just past its last.
pub fn span(window: &Window) -> Dim {
    (Dim::from(window.size) - 1) * window.dilation + 1
}

/// How many places a window takes along an axis of `size`.
pub fn places(window: &Window, size: &Dim) -> Dim {
    (size + &window.before + &window.after - span(window)) / window.stride + 1
}

/// For each spatial axis, the coordinate of each tap at each place, as `[places, taps]`.
pub fn coordinates<'g>(graph: &'g Graph, windows: &[Window], space: &[Dim]) -> Vec<Value<'g>> {
    let count = windows.len();
    let grid: Vec<Dim> = windows.iter().zip(space).map(|(window, size)| places(window, size)).collect();
    let whole = [grid.clone(), windows.iter().map(|window| window.size.into()).collect()].concat();
    let along = |(axis, window): (usize, &Window)| {
        let start = trailing(graph.iota(&grid[axis]) * Dim::from(window.stride), 2 * count - axis);
        let tap = trailing(graph.iota(window.size) * Dim::from(window.dilation), count - axis);
        let all = flatten_from((start + tap - window.before.clone()).broadcast(&whole), count);
        all.reshape([Dim::product(&grid), all.dim(-1)])
    };
    windows.iter().enumerate().map(along).collect()
}

/// Which element of the flattened image each tap reads, as `[places, taps]`. Padding is one past the last.
pub fn taps<'g>(graph: &'g Graph, windows: &[Window], space: &[Dim]) -> Value<'g> {
    let (mut index, mut inside) = (graph.scalar(DType::I64, 0.0), graph.scalar(DType::Bool, 1.0));
    for (at, size) in coordinates(graph, windows, space).into_iter().zip(space) {
        (index, inside) = (index * size.clone() + at, inside & at.greater_equal(0) & at.less(size.clone()));
    }
    inside.select(index, Dim::product(space))
}
