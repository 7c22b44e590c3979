//! A layer in integers, and what its kernel computes.

use frit_base::{Result, ensure};
use frit_ir::DType;

use super::geometry::{Filter, Grid, Strides, strided};
use super::layer::{Kind, Layer, UNBOUNDED};
use super::numbers::{Coding, Range, Ratio};

/// The greatest sum before its terms are rounded. Rounding at most doubles each, which still fits 32 bits.
const MAX_SUM: f64 = 1e9;

/// The weight of the coarser operand of an add. Two codes times this fit 32 bits.
const ADD_WEIGHT: f64 = (1 << 20) as f64;

pub struct Channel {
    pub bias: i32,
    pub ratio: Ratio,
}

pub enum Kernel {
    Input,
    Conv { filter: Filter, weights: Vec<i8>, channels: Vec<Channel> },
    Pool { grid: Grid, channels: usize, is_max: bool, ratios: Vec<Ratio> },
    Add { weights: [i32; 2], ratio: Ratio },
    Copy { strides: Strides, is_signed: bool },
}

pub struct Step {
    pub kernel: Kernel,
    /// The code of zero in each input.
    pub zeros: Vec<i32>,
    pub range: Range,
}

impl Step {
    /// Quantizes the layer after the `earlier` ones, whose result was `seen` to lie between two values.
    pub fn new(layers: &[Layer], earlier: &[Self], seen: [f64; 2]) -> Result<Self> {
        let layer = &layers[earlier.len()];
        let given = Vec::from_iter(layer.inputs.iter().map(|&input| earlier[input].range.coding));
        let is_signed = !layer.inputs.iter().any(|&input| matches!(layers[input].kind, Kind::Input(DType::U8)));
        let coding = match layer.kind {
            Kind::Input(DType::U8 | DType::I8) => Coding::PLAIN,
            Kind::Copy(_) if !is_signed => Coding { zero: -128, ..Coding::PLAIN },
            Kind::Copy(_) => given[0],
            Kind::Pool { is_max: true, .. } if layer.bounds == UNBOUNDED => given[0],
            _ => Coding::covering(seen),
        };
        let (scale, scale_of) = (f64::from(coding.scale), |input: usize| f64::from(given[input].scale));
        let kernel = match &layer.kind {
            Kind::Input(_) => Kernel::Input,
            Kind::Conv { filter, weights, biases } => {
                ensure!(weights.iter().chain(biases).all(|it| it.is_finite()), Numeric, "a weight is not finite");
                let (mut codes, mut channels) = (Vec::new(), Vec::new());
                for (row, bias) in weights.chunks(filter.row()).zip(biases) {
                    let unit = weight_scale(row, bias / scale_of(0));
                    codes.extend(row.iter().map(|weight| (weight / unit).round() as i8));
                    let unit = unit * scale_of(0);
                    channels.push(Channel { bias: (bias / unit).round() as i32, ratio: Ratio::new(unit / scale) });
                }
                Kernel::Conv { filter: *filter, weights: codes, channels }
            }
            &Kind::Pool { grid, channels, is_max, ref gains } => {
                let ratios = gains.iter().map(|gain| Ratio::new(gain * scale_of(0) / scale)).collect();
                Kernel::Pool { grid, channels, is_max, ratios }
            }
            Kind::Add { gains } => {
                let scales = [0, 1].map(|input| gains[input] * scale_of(input));
                let unit = scales[0].abs().max(scales[1].abs()) / ADD_WEIGHT;
                Kernel::Add { weights: scales.map(|own| (own / unit).round() as i32), ratio: Ratio::new(unit / scale) }
            }
            &Kind::Copy(strides) => Kernel::Copy { strides, is_signed },
        };
        let zeros = given.iter().map(|coding| coding.zero).collect();
        Ok(Self { kernel, zeros, range: Range::new(coding, layer.bounds) })
    }

    /// The same bytes as the C code gives.
    pub fn run(&self, inputs: &[&[i8]]) -> Vec<i8> {
        let centered = |input: usize| inputs[input].iter().map(move |&code| i32::from(code) - self.zeros[input]);
        let code = |sum, ratio| self.range.requantize(sum, ratio);
        match &self.kernel {
            Kernel::Input => Vec::new(),
            Kernel::Conv { filter, weights, channels } => {
                let sums = convolve(&Vec::from_iter(centered(0)), *filter, weights, channels);
                let pooled = pool(&sums, filter.pool, filter.outputs, true);
                pooled.into_iter().zip(channels.iter().cycle()).map(|(sum, channel)| code(sum, channel.ratio)).collect()
            }
            &Kernel::Pool { grid, channels, is_max, ref ratios } => {
                let pooled = pool(&Vec::from_iter(centered(0)), grid, channels, is_max);
                let pixels = pooled.chunks(channels).zip(ratios.iter().cycle());
                pixels.flat_map(|(sums, &ratio)| sums.iter().map(move |&sum| code(sum, ratio))).collect()
            }
            Kernel::Add { weights, ratio } => {
                centered(0).zip(centered(1)).map(|(a, b)| code(a * weights[0] + b * weights[1], *ratio)).collect()
            }
            &Kernel::Copy { strides, is_signed } => {
                let flip = if is_signed { 0 } else { i8::MIN };
                strided(strides).into_iter().map(|place| inputs[0][place] ^ flip).collect()
            }
        }
    }
}

/// The scale of one output's weights: the finest at which they are int8, and no input makes their sum overflow.
fn weight_scale(weights: &[f64], bias: f64) -> f64 {
    let magnitudes = || weights.iter().map(|weight| weight.abs());
    let scale =
        (magnitudes().fold(0.0, f64::max) / 127.0).max((255.0 * magnitudes().sum::<f64>() + bias.abs()) / MAX_SUM);
    if scale > 0.0 { scale } else { 1.0 }
}

fn convolve(image: &[i32], filter: Filter, weights: &[i8], channels: &[Channel]) -> Vec<i32> {
    let (row, inputs, outputs) = (filter.row(), filter.inputs / filter.groups, filter.outputs / filter.groups);
    let (mut sums, mut window) = (Vec::with_capacity(filter.grid.places() * filter.outputs), vec![0; row]);
    for place in 0..filter.grid.places() {
        for (group, (weights, channels)) in weights.chunks(outputs * row).zip(channels.chunks(outputs)).enumerate() {
            window.fill(0);
            for (tap, pixel) in filter.grid.meets(place) {
                let met = &image[pixel * filter.inputs + group * inputs..][..inputs];
                window[tap * inputs..][..inputs].copy_from_slice(met);
            }
            let dot =
                |weights: &[i8]| window.iter().zip(weights).map(|(x, &weight)| x * i32::from(weight)).sum::<i32>();
            sums.extend(weights.chunks(row).zip(channels).map(|(weights, channel)| channel.bias + dot(weights)));
        }
    }
    sums
}

fn pool(image: &[i32], grid: Grid, channels: usize, is_max: bool) -> Vec<i32> {
    let mut pooled = vec![if is_max { i32::MIN } else { 0 }; grid.places() * channels];
    for (place, results) in pooled.chunks_mut(channels).enumerate() {
        for (_, pixel) in grid.meets(place) {
            for (result, &value) in results.iter_mut().zip(&image[pixel * channels..]) {
                *result = if is_max { value.max(*result) } else { value + *result };
            }
        }
    }
    pooled
}
