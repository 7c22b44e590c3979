//! Resizing, one axis at a time.

use frit_base::{Result, ensure};
use frit_ir::{DType, Dim, Value};

use super::Rule::{self, One};
use super::common::{axes_of, choice, number, rank, real, trailing};
use super::sampling::{Filter, Taps};
use crate::onnx::node::Node;

pub const OPS: &[(&str, Rule)] = &[("Resize", One(resize)), ("Upsample", One(resize))];

/// How a position in the result maps to one in the input.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    HalfPixelForward,
    AlignCorners,
    Asymmetric,
    Crop,
}

const MAPPINGS: &[(&str, Mapping)] = &[
    ("half_pixel", Mapping::HalfPixel),
    ("half_pixel_symmetric", Mapping::HalfPixelSymmetric),
    ("pytorch_half_pixel", Mapping::PytorchHalfPixel),
    ("tf_half_pixel_for_nn", Mapping::HalfPixelForward),
    ("align_corners", Mapping::AlignCorners),
    ("asymmetric", Mapping::Asymmetric),
    ("tf_crop_and_resize", Mapping::Crop),
];

type Rounding = for<'g> fn(Value<'g>) -> Value<'g>;

const ROUNDINGS: &[(&str, Rounding)] = &[
    ("round_prefer_floor", |at| (at - 0.5).ceil()),
    ("round_prefer_ceil", |at| (at + 0.5).floor()),
    ("floor", |at| at.floor()),
    ("ceil", |at| at.ceil()),
];

/// What happens to one axis.
struct Stretch<'g> {
    axis: isize,
    from: Dim,
    to: Dim,
    /// A numerator and a denominator, so that whole positions come out whole.
    scale: [Value<'g>; 2],
    /// The type that the scale came in. Positions are rounded to it, so that 3.5 over 0.7 is 5.
    precision: DType,
    is_identity: bool,
}

fn float<'g>(n: &Node<'g>, size: &Dim) -> Value<'g> {
    n.graph.size(size).cast(DType::F64)
}

impl<'g> Stretch<'g> {
    fn by_scale(n: &Node<'g>, axis: isize, from: Dim, scale: f64) -> Result<Self> {
        ensure!(scale > 0.0 && scale < 1e9, Graph, "the scale {scale} is out of range");
        // The usual scales keep the size a formula. Others multiply in f32, where 10 times 0.7 is 7.
        let to = match (0..8).map(|bits| 1i64 << bits).find(|&parts| (scale * parts as f64).fract() == 0.0) {
            Some(parts) => &from * (scale * parts as f64) as i64 / parts,
            None => n.measure((n.graph.size(&from).cast(DType::F32) * scale as f32).cast(DType::I64)),
        };
        Ok(Self {
            axis,
            from,
            to,
            scale: [scale, 1.0].map(|part| n.graph.scalar(DType::F64, part)),
            precision: DType::F32,
            is_identity: scale == 1.0,
        })
    }

    fn to_size(n: &Node<'g>, axis: isize, from: Dim, to: Dim) -> Self {
        Self { axis, scale: [float(n, &to), float(n, &from)], precision: DType::F64, is_identity: from == to, from, to }
    }

    fn factor(&self) -> Value<'g> {
        self.scale[0] / self.scale[1]
    }

    /// Where in the input each entry of the result lies. A crop is of `region`, in fractions of the axis.
    fn positions(&self, n: &Node<'g>, mapping: Mapping, region: [f64; 2]) -> Value<'g> {
        let (index, from, to) = (n.graph.iota(&self.to).cast(DType::F64), float(n, &self.from), float(n, &self.to));
        let unscaled = |at: Value<'g>| (at * self.scale[1] / self.scale[0]).cast(self.precision).cast(DType::F64);
        let across = |part: Value<'g>| index * part * (from - 1) / (to - 1).maximum(1);
        match mapping {
            Mapping::HalfPixel => unscaled(index + 0.5) - 0.5,
            Mapping::HalfPixelSymmetric => (from - unscaled(to)) / 2 + unscaled(index + 0.5) - 0.5,
            Mapping::PytorchHalfPixel => to.greater(1).select(unscaled(index + 0.5) - 0.5, 0),
            Mapping::HalfPixelForward => unscaled(index + 0.5),
            Mapping::AlignCorners => across(number(to, 1.0)),
            Mapping::Asymmetric => unscaled(index),
            Mapping::Crop => {
                let [start, part] = [region[0], region[1] - region[0]].map(|value| number(to, value));
                to.greater(1).select(across(part), part * (from - 1) / 2) + start * (from - 1)
            }
        }
    }
}

fn stretches<'g>(n: &Node<'g>, x: Value<'g>) -> Result<Vec<Stretch<'g>>> {
    let axes = axes_of(&n.get("axes", Vec::from_iter(0..rank(x) as i64))?, x)?;
    let own = axes.iter().map(|&axis| (axis as isize, x.dim(axis as isize)));
    let policy = choice(
        n,
        "keep_aspect_ratio_policy",
        &[("stretch", None), ("not_larger", Some(false)), ("not_smaller", Some(true))],
    )?;
    let Some(sizes) = n.optional(3).filter(|sizes| sizes.ty().count() != 0.into()) else {
        let scales = match n.find::<Vec<f32>>("scales")? {
            Some(scales) => scales.into_iter().map(f64::from).collect(),
            None => n.floats(n.input(if n.opset < 11 { 1 } else { 2 })?)?,
        };
        ensure!(scales.len() == axes.len(), Graph, "it needs {} scales, not {}", axes.len(), scales.len());
        return own.zip(scales).map(|((axis, from), scale)| Stretch::by_scale(n, axis, from, scale)).collect();
    };
    let sizes = n.sizes(sizes)?;
    ensure!(sizes.len() == axes.len(), Graph, "it needs {} sizes, not {}", axes.len(), sizes.len());
    let free: Vec<_> = own.zip(sizes).map(|((axis, from), to)| Stretch::to_size(n, axis, from, to)).collect();
    let common =
        |covers| free.iter().map(Stretch::factor).reduce(|a, b| if covers { a.maximum(b) } else { a.minimum(b) });
    let Some(scale) = policy.and_then(common) else { return Ok(free) };
    let tied = |stretch: Stretch<'g>| {
        let to = n.measure((scale * stretch.from.clone() + 0.5).cast(DType::I64));
        Stretch { to, scale: [scale, number(scale, 1.0)], is_identity: false, ..stretch }
    };
    Ok(free.into_iter().map(tied).collect())
}

fn resize<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (x, is_old) = (n.input(0)?, n.opset < 11);
    let cubic = Filter::Cubic(n.get("cubic_coeff_a", -0.75)?);
    let linear = Some(Filter::Linear);
    let filter =
        choice(n, "mode", &[("nearest", None), ("linear", linear), ("bilinear", linear), ("cubic", Some(cubic))])?;
    let mapping = if is_old { Mapping::Asymmetric } else { choice(n, "coordinate_transformation_mode", MAPPINGS)? };
    let (rounding, outside) = (choice(n, "nearest_mode", ROUNDINGS)?, n.get("extrapolation_value", 0.0f32)?);
    let (antialias, exclude_outside) = (n.get("antialias", false)?, n.get("exclude_outside", false)?);
    let stretches = stretches(n, x)?;
    let regions = n.optional(1).filter(|_| mapping == Mapping::Crop).map(|roi| n.floats(roi)).transpose()?;
    let (count, regions) = (stretches.len(), regions.unwrap_or_default());
    ensure!([0, 2 * count].contains(&regions.len()), Graph, "roi needs {} numbers", 2 * count);

    let mut y = if filter.is_none() { x } else { real(x) };
    let mut beyond = Vec::new();
    for (index, stretch) in stretches.iter().enumerate() {
        let region = if regions.is_empty() { [0.0, 1.0] } else { [regions[index], regions[count + index]] };
        if stretch.is_identity && region == [0.0, 1.0] && mapping != Mapping::HalfPixelForward {
            continue;
        }
        let (&Stretch { axis, ref from, .. }, at) = (stretch, stretch.positions(n, mapping, region));
        let later = rank(x) - axis as usize;
        if mapping == Mapping::Crop {
            beyond.push(trailing(at.less(0) | at.greater(from - 1), later));
        }
        let Some(filter) = filter else {
            let nearest = if is_old { stretch.factor().less(1).select(at.ceil(), at.floor()) } else { rounding(at) };
            y = y.gather(axis, nearest.maximum(0).minimum(from - 1).cast(DType::I64));
            continue;
        };
        let mut taps = if antialias { widened_taps(n, filter, at, stretch.factor()) } else { filter.taps(at) };
        taps = if exclude_outside { taps.within(from) } else { taps.clamped(from) };
        let weights = if antialias || exclude_outside { taps.weights / taps.weights.sum(-1) } else { taps.weights };
        y = (y.gather(axis, taps.indices) * trailing(weights.cast(y.dtype()), later + 1))
            .sum(axis + 1)
            .squeeze(axis + 1);
    }
    y = beyond.into_iter().fold(y, |y, beyond| beyond.select(number(y, outside.into()), y));
    Ok(if y.dtype().is_float() && !x.dtype().is_float() { y.round() } else { y }.cast(x.dtype()))
}

/// The taps of a filter that is made as much wider as the axis shrinks.
fn widened_taps<'g>(n: &Node<'g>, filter: Filter, at: Value<'g>, scale: Value<'g>) -> Taps<'g> {
    let scale = scale.minimum(1);
    let radius = n.measure((filter.radius() as f32 / scale.equal(0).select(1.0, scale)).ceil().cast(DType::I64));
    Taps::around(at, &radius, |distance| filter.weight(distance * scale))
}
