//! Convolutions and pools, as gathers of what each tap meets.

use crate::{Dim, Reduction, Value, Window, dims};

pub(super) fn conv<'g>(x: Value<'g>, weights: Value<'g>, windows: &[Window], groups: usize) -> Value<'g> {
    let met = each_axis(x, windows, |x, axis, window| meet(x, axis, window, 0.0));
    weigh(met, weights, groups)
}

pub(super) fn conv_transpose<'g>(x: Value<'g>, weights: Value<'g>, windows: &[Window], groups: usize) -> Value<'g> {
    let met = each_axis(x, windows, |x, axis, window| {
        let (graph, stride) = (x.graph(), Dim::from(window.stride));
        let places = graph.iota(window.spread(&x.dim(axis))) + window.before.clone();
        let from = places.unsqueeze(1) - graph.iota(window.size) * Dim::from(window.dilation);
        entries(x, axis, (from % stride.clone()).equal(0).select(from / stride, -1), 0.0)
    });
    let taps = windows.iter().fold(Dim::from(1), |taps, window| taps * window.size);
    let (outputs, inputs) = (weights.dim(0) / &taps, weights.dim(1));
    let by_output = weights.reshape([&taps, &outputs, &inputs]).transpose([1, 0, 2]);
    weigh(met, by_output.reshape([outputs, taps * inputs]), groups)
}

pub(super) fn pool<'g>(x: Value<'g>, kind: Reduction, windows: &[Window]) -> Value<'g> {
    each_axis(x, windows, |x, axis, window| {
        let met = meet(x, axis, window, kind.identity());
        if kind == Reduction::Sum { met.sum(axis + 1) } else { met.max(axis + 1) }.squeeze(axis + 1)
    })
}

/// Goes through the spatial axes from the last, so that `step` may add an axis after its own.
fn each_axis<'g>(x: Value<'g>, windows: &[Window], step: impl Fn(Value<'g>, isize, &Window) -> Value<'g>) -> Value<'g> {
    windows.iter().enumerate().rfold(x, |x, (index, window)| step(x, index as isize + 1, window))
}

/// `x` with `[places, taps]` for one axis.
fn meet<'g>(x: Value<'g>, axis: isize, window: &Window, padding: f64) -> Value<'g> {
    let graph = x.graph();
    let starts = graph.iota(window.places(&x.dim(axis))) * Dim::from(window.stride) - window.before.clone();
    entries(x, axis, starts.unsqueeze(1) + graph.iota(window.size) * Dim::from(window.dilation), padding)
}

/// A gather that gives `padding` for an index that is out of range.
fn entries<'g>(x: Value<'g>, axis: isize, indices: Value<'g>, padding: f64) -> Value<'g> {
    let mut shape = x.shape();
    let len = std::mem::replace(&mut shape[axis as usize], 1.into());
    let padded = x.concat(&[x.graph().scalar(x.dtype(), padding).broadcast(shape)], axis);
    padded.gather(axis, (indices.greater_equal(0) & indices.less(len.clone())).select(indices, x.graph().size(len)))
}

/// Multiplies `[batch, places, taps, places, taps.., channels]` by `weights[outputs, taps * channels / groups]`.
fn weigh<'g>(met: Value<'g>, weights: Value<'g>, groups: usize) -> Value<'g> {
    let (mut shape, outputs, inputs) = (met.shape(), weights.dim(0), weights.dim(1));
    let last = shape.len() - 1;
    shape.splice(last.., dims![groups, met.dim(-1) / groups]);
    let image: Vec<usize> = [0].into_iter().chain((1..last).step_by(2)).collect();
    let order = [last].into_iter().chain(image.clone()).chain((2..last).step_by(2)).chain([last + 1]);
    let image: Vec<Dim> = image.into_iter().map(|axis| shape[axis].clone()).collect();
    let rows = met.reshape(shape).transpose(order).reshape(dims![groups, Dim::product(&image), &inputs]);
    // Weights that stay a matrix can stay packed.
    let weights = if groups == 1 { weights } else { weights.reshape(dims![groups, &outputs / groups, inputs]) };
    rows.linear(weights).transpose([1, 0, 2]).reshape([image, vec![outputs]].concat())
}
