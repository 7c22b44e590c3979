//! Reading an image between its pixels.

use frit_base::{Result, ensure};
use frit_ir::{DType, Dim, Value, dims};

use super::Rule::{self, One};
use super::common::{
    channels_first, channels_last, choice, dims_before, dims_from, flatten_before, flatten_from, index_along,
    plus_input, rank, real, trailing, widen,
};
use super::convolution::kernel;
use super::window::{coordinates, space, windows};
use crate::onnx::node::Node;

pub const OPS: &[(&str, Rule)] = &[
    ("GridSample", One(grid_sample)),
    ("AffineGrid", One(affine_grid)),
    ("RoiAlign", One(roi_align)),
    ("DeformConv", One(deform_conv)),
];

/// How much a pixel counts, by its distance.
#[derive(Clone, Copy)]
pub enum Filter {
    Linear,
    /// Keys' cubic, with its slope at a distance of one.
    Cubic(f32),
}

impl Filter {
    pub fn radius(self) -> usize {
        if matches!(self, Self::Linear) { 1 } else { 2 }
    }

    pub fn weight(self, distance: Value<'_>) -> Value<'_> {
        let (Self::Cubic(a), d) = (self, distance) else { return (1.0 - distance).relu() };
        let (near, far) = ((d * (a + 2.0) - (a + 3.0)) * d * d + 1.0, (((d - 5.0) * d + 8.0) * d - 4.0) * a);
        d.less_equal(1).select(near, d.less(2).select(far, 0))
    }

    pub fn taps(self, at: Value<'_>) -> Taps<'_> {
        Taps::around(at, &self.radius().into(), |distance| self.weight(distance))
    }
}

/// The entries of one axis that make up each point, and their weights. Both are `[points.., taps]`.
#[derive(Clone, Copy)]
pub struct Taps<'g> {
    pub indices: Value<'g>,
    pub weights: Value<'g>,
}

impl<'g> Taps<'g> {
    /// The `radius` entries on either side of `at`.
    pub fn around(at: Value<'g>, radius: &Dim, weight: impl FnOnce(Value<'g>) -> Value<'g>) -> Self {
        let (at, steps) = (at.unsqueeze(-1), at.graph().iota(radius * 2) - (radius - 1));
        let pixels = at.floor() + steps.cast(at.dtype());
        Self { indices: pixels.cast(DType::I64), weights: weight((pixels - at).abs()) }
    }

    /// Outside the axis is what is at its ends.
    pub fn clamped(self, size: &Dim) -> Self {
        Self { indices: self.indices.maximum(0).minimum(size - 1), ..self }
    }

    /// Outside the axis is nothing.
    pub fn within(self, size: &Dim) -> Self {
        let clamped = self.clamped(size);
        Self { weights: clamped.indices.equal(self.indices).select(self.weights, 0), ..clamped }
    }

    /// Outside the axis is its mirror image, about the middle of the last pixel or about its edge.
    fn reflected(self, size: &Dim, about_middle: bool) -> Self {
        let edge = i64::from(!about_middle);
        let period = (size - 1 + edge) * 2;
        let phase = self.indices.maximum(-self.indices - edge) % period.at_least(1);
        Self { indices: phase.minimum(-phase + (period - edge)), ..self }
    }
}

/// The weighted pixels around some points, as `[points.., taps, channels]`. `images` says which image of
/// `x[batch, channels, space..]` each point is in, and there are taps for each spatial axis.
fn neighbours<'g>(x: Value<'g>, images: Value<'g>, axes: &[Taps<'g>]) -> Result<Value<'g>> {
    ensure!(axes.len() <= 3, Unsupported, "frit interpolates along at most 3 axes, not {}", axes.len());
    let (mut indices, mut weights) = (images.unsqueeze(-1), x.graph().scalar(x.dtype(), 1.0).unsqueeze(0));
    let merged = |pairs| flatten_from(pairs, rank(pairs).saturating_sub(2));
    for (taps, size) in axes.iter().zip(dims_from(x, 2)) {
        indices = merged(indices.unsqueeze(-1) * size + taps.indices.unsqueeze(-2));
        weights = merged(weights.unsqueeze(-1) * taps.weights.cast(x.dtype()).unsqueeze(-2));
    }
    Ok(flatten_before(channels_last(x), axes.len() + 1).gather(0, indices) * weights.unsqueeze(-1))
}

#[derive(Clone, Copy)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

fn grid_sample<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let ([x, grid], corners) = (n.inputs()?, n.get("align_corners", false)?);
    let (linear, cubic) = (Some(Filter::Linear), Some(Filter::Cubic(-0.75)));
    let filter = choice(
        n,
        "mode",
        &[("linear", linear), ("bilinear", linear), ("cubic", cubic), ("bicubic", cubic), ("nearest", None)],
    )?;
    let outside = choice(
        n,
        "padding_mode",
        &[("zeros", Outside::Zeros), ("border", Outside::Border), ("reflection", Outside::Reflection)],
    )?;
    let space = space(x)?;
    let grid = n.conform_axis(n.conform_axis(widen(grid), 0, &x.dim(0)), -1, &space.len().into());
    let along = |(axis, size): (usize, &Dim)| {
        let unit = grid.slice(-1, space.len() - 1 - axis, 1).squeeze(-1) + 1.0;
        let mut at = if corners { unit / 2.0 * (size - 1) } else { (unit * size.clone() - 1.0) / 2.0 };
        if matches!(outside, Outside::Border) {
            let inside = at.maximum(0).minimum(size - 1);
            at = if corners { inside } else { (at - inside).abs().greater(0.5).select(inside, at) };
        }
        let nearest =
            || Taps { indices: at.round().cast(DType::I64).unsqueeze(-1), weights: n.full(at.dtype(), &dims![1], 1.0) };
        let taps = filter.map_or_else(nearest, |filter| filter.taps(at));
        match outside {
            Outside::Zeros => taps.within(size),
            Outside::Border => taps.clamped(size),
            Outside::Reflection => taps.reflected(size, corners),
        }
    };
    let axes: Vec<Taps<'g>> = space.iter().enumerate().map(along).collect();
    let images = index_along(grid, 0).squeeze(-1);
    Ok(channels_first(neighbours(real(x), images, &axes)?.sum(-2).squeeze(-2)).cast(x.dtype()))
}

fn affine_grid<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let ([theta, sizes], corners) = (n.inputs()?, n.get("align_corners", false)?);
    let ([batch, rows, _], sizes) = (n.shape(theta)?, n.sizes(sizes)?);
    let space = sizes.get(2..).unwrap_or_default();
    ensure!(matches!(space.len(), 2 | 3), Graph, "it needs 4 or 5 sizes, not {}", sizes.len());
    let matrices = n.conform(widen(theta), &dims![&batch, space.len(), space.len() + 1]);
    let column = |index: usize| {
        matrices.slice(2, index, 1).reshape([dims![&batch], vec![1.into(); space.len()], dims![&rows]].concat())
    };
    let mut grid = column(space.len());
    for (index, size) in space.iter().rev().enumerate() {
        let twice = n.graph.iota(size).cast(matrices.dtype()) * 2.0;
        let at = if corners { twice / (size - 1).at_least(1) } else { (twice + 1.0) / size.clone() } - 1.0;
        grid = grid + trailing(at, index + 2) * column(index);
    }
    Ok(grid.cast(theta.dtype()))
}

fn roi_align<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, regions, images] = n.inputs()?;
    let ([_, channels, height, width], count) = (n.shape(x)?, images.dim(0));
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let half_pixel = n.opset >= 16 && choice(n, "coordinate_transformation_mode", &modes)?;
    let regions = n.conform(widen(regions), &dims![&count, 4]) * n.get("spatial_scale", 1.0f32)?;
    let (ratio, bins) = (n.get("sampling_ratio", 0i64)?, [n.get("output_height", 1usize)?, n.get("output_width", 1)?]);

    // The points are `[regions, bins down, bins across, samples down, samples across]`.
    let [(down, taken_down), (across, taken_across)] = [(0, height), (1, width)].map(|(axis, size): (usize, Dim)| {
        let [start, end] = [1, 3].map(|column| trailing(regions.slice(1, column - axis, 1), 5));
        let (start, extent) = if half_pixel { (start - 0.5, end - start) } else { (start, (end - start).maximum(1)) };
        let bin = extent / Dim::from(bins[axis]);
        let samples = if ratio > 0 { n.graph.scalar(bin.dtype(), ratio as f64) } else { bin.ceil().maximum(0) };
        let most = n.measure(flatten_from(samples, 0).max(0).maximum(1).cast(DType::I64));
        let index = |len: Dim, rank| trailing(n.graph.iota(len).cast(bin.dtype()), rank);
        let sample = index(most, 2 - axis);
        let at = start + index(bins[axis].into(), 4 - axis) * bin + (sample + 0.5) * bin / samples.maximum(1);
        let (taps, taken) =
            (Filter::Linear.taps(at.maximum(0).minimum(&size - 1)).clamped(&size), sample.less(samples));
        let counts = taken & at.greater_equal(-1) & at.less_equal(size);
        (Taps { weights: counts.unsqueeze(-1).select(taps.weights, 0), ..taps }, taken)
    });
    let pixels = neighbours(widen(x), trailing(images.cast(DType::I64), 5), &[down, across])?;
    let taken = (taken_down & taken_across).unsqueeze(-1).unsqueeze(-1);
    let total = taken.cast(pixels.dtype()).sum(-3).sum(-4);
    let pooled = match choice(n, "mode", &[("avg", false), ("max", true)])? {
        true => total.equal(0).select(0, taken.select(pixels, f32::NEG_INFINITY).max(5).max(4).max(3)),
        false => pixels.sum(5).sum(4).sum(3) / total.maximum(1),
    };
    Ok(channels_first(pooled.reshape(dims![count, bins[0], bins[1], channels])).cast(x.dtype()))
}

fn deform_conv<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, weights, offsets] = n.inputs()?;
    let (space, groups, sets) = (space(x)?, n.get("group", 1usize)?, n.get("offset_group", 1usize)?);
    let grid = coordinates(n.graph, &windows(n, &kernel(n, weights)?, &space)?, &space);
    let (batch, channels, places, taps) = (x.dim(0), x.dim(1), grid[0].dim(0), grid[0].dim(1));
    // Each set of channels that shares offsets is an image of its own.
    let images = n.reshape(widen(x), &[dims![&batch * sets, &channels / sets], space.clone()].concat());
    let by_place = |x, each| n.reshape(widen(x), &dims![&batch * sets, &taps, each, &places]).transpose([0, 3, 1, 2]);
    let shifts = by_place(offsets, space.len());
    let along = |(axis, (at, size)): (usize, (&Value<'g>, &Dim))| {
        Filter::Linear.taps(shifts.slice(3, axis, 1).squeeze(3) + at.cast(shifts.dtype())).within(size)
    };
    let axes: Vec<Taps<'g>> = grid.iter().zip(&space).enumerate().map(along).collect();
    let seen = neighbours(images, trailing(n.graph.iota(images.dim(0)), 3), &axes)?.sum(3).squeeze(3);
    let seen = n.optional(4).map_or(seen, |mask| seen * by_place(mask, 1));

    let filters = n.reshape(widen(weights), &dims![groups, weights.dim(0) / groups, weights.dim(1) * &taps]);
    let patches = n.reshape(seen.transpose([0, 3, 2, 1]), &dims![&batch, groups, filters.dim(2), &places]);
    let shape = [dims_before(x, 1), dims_before(weights, 1), dims_from(offsets, 2)].concat();
    let y = channels_last(n.reshape(filters.matmul(patches), &shape));
    Ok(channels_first(plus_input(n, y, 3)).cast(x.dtype()))
}
