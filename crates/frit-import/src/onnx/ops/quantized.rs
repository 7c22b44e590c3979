//! Integer codes with scales and zero points, and products of them.

use frit_base::{Result, bail, ensure};
use frit_ir::{DType, Dim, Value, dims};

use super::Rule::{self, Many, One};
use super::common::{
    channels_first, dims_from, flatten_before, flatten_from, leading, number, plus_input, rank, refuse_flags, trailing,
    transposed, widen,
};
use super::convolution::convolve;
use super::elementwise::leaky_relu;
use super::linear::matmul;

use super::pooling::{average_pool, global};
use crate::onnx::node::{Node, scalar};
use crate::onnx::tensor::round_to;

pub const OPS: &[(&str, Rule)] = &[
    ("QuantizeLinear", One(quantize_linear)),
    ("DequantizeLinear", One(dequantize_linear)),
    ("DynamicQuantizeLinear", Many(|n| Ok(quantize_by_range(n.input(0)?).to_vec()))),
    ("MatMulInteger", One(matmul_integer)),
    ("ConvInteger", One(conv_integer)),
    ("QLinearMatMul", One(linear_matmul)),
    ("QLinearConv", One(linear_conv)),
    ("com.microsoft.QuantizeLinear", One(quantize_linear)),
    ("com.microsoft.DequantizeLinear", One(dequantize_linear)),
    ("com.microsoft.MatMulIntegerToFloat", One(matmul_to_float)),
    ("com.microsoft.DynamicQuantizeMatMul", One(dynamic_matmul)),
    ("com.microsoft.QGemm", One(linear_gemm)),
    ("com.microsoft.QLinearAdd", One(|n| linear_pair(n, |a, b| a + b))),
    ("com.microsoft.QLinearMul", One(|n| linear_pair(n, |a, b| a * b))),
    ("com.microsoft.QLinearSigmoid", One(|n| encoded(n, decoded(n, 0)?.sigmoid(), 3))),
    ("com.microsoft.QLinearLeakyRelu", One(|n| encoded(n, leaky_relu(decoded(n, 0)?, n.get("alpha", 0.01)?), 3))),
    ("com.microsoft.QLinearAveragePool", One(|n| encoded(n, average_pool(n, image(n)?)?, 3))),
    ("com.microsoft.QLinearGlobalAveragePool", One(|n| encoded(n, global(image(n)?, Value::mean), 3))),
    ("com.microsoft.QLinearConcat", One(linear_concat)),
];

/// The least and the greatest value of ONNX's integers of less than a byte, by their type's code.
fn narrow_range(code: i32) -> Option<(i64, i64)> {
    [(21, (0, 15)), (22, (-8, 7)), (25, (0, 3)), (26, (-2, 1))]
        .into_iter()
        .find(|&(own, _)| own == code)
        .map(|(_, range)| range)
}

fn is_single(x: Value<'_>) -> bool {
    x.ty().count() == 1.into()
}

/// Scales and zero points, and how they lie over the elements.
struct Grid<'g> {
    scale: Value<'g>,
    zero: Value<'g>,
    /// The axis that they run along, or `None` if they were in blocks and now have the elements' shape.
    axis: Option<usize>,
}

impl<'g> Grid<'g> {
    fn new(n: &Node<'g>, x: Value<'g>, scale: Value<'g>, codes: DType) -> Result<Self> {
        let zero = n.optional(2).unwrap_or_else(|| n.full(codes, &scale.shape(), 0.0));
        let block = n.get("block_size", 0i64)?;
        if is_single(scale) {
            return Ok(Self { scale: scalar(scale), zero: scalar(zero), axis: Some(0) });
        }
        let axis = n.axis(x, 1)?;
        let [scale, zero] = [scale, zero].map(|part| match block {
            0 => n.expand(part, &[x.dim(axis)]),
            _ => n.conform(part.gather(axis, n.graph.iota(x.dim(axis)) / block), &x.shape()),
        });
        Ok(Self { scale, zero, axis: (block == 0).then_some(axis as usize) })
    }

    /// The scales and the zero points as floats that broadcast to `x`.
    fn over(&self, x: Value<'g>) -> [Value<'g>; 2] {
        let later = self.axis.map_or(0, |axis| rank(x).saturating_sub(axis));
        [self.scale, self.zero.cast(self.scale.dtype())].map(|part| trailing(part, later))
    }
}

fn quantize_linear<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let ([x, scale], saturate) = (n.inputs()?, n.get("saturate", true)?);
    let stated = |name| n.get(name, 0i64).and_then(|code| (code != 0).then(|| n.need::<DType>(name)).transpose());
    let (codes, precision) =
        (stated("output_dtype")?.unwrap_or(DType::U8), stated("precision")?.unwrap_or(scale.dtype()));
    let precision = if precision.is_float() { precision } else { DType::F64 };
    let (x, grid) = (x.cast(precision), Grid::new(n, x, scale.cast(precision), codes)?);
    let narrow = n.optional(2).map_or(i32::try_from(n.get("output_dtype", 0i64)?).ok(), |zero| n.narrow(zero));
    let [scale, zero] = grid.over(x);
    let y = match (grid.zero.dtype(), grid.axis, narrow) {
        (codes, _, Some(code)) if codes.is_float() => {
            n.mark_narrow(round_to(widen(x / scale + zero), code, saturate), code)
        }
        (codes, ..) if codes.is_float() => bail!(Unsupported, "frit does not quantize to {codes}"),
        (_, Some(axis), _) => x.quantize(grid.scale, grid.zero, axis as isize),
        (codes, None, _) => (widen((x / scale).round()) + widen(zero)).cast(codes),
    };
    Ok(match narrow.zip(narrow.and_then(narrow_range)) {
        Some((code, (least, most))) => n.mark_narrow(y.maximum(least).minimum(most), code),
        None => y,
    })
}

fn dequantize_linear<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [codes, scale] = n.inputs()?;
    let to = if n.get("output_dtype", 0i64)? == 0 { scale.dtype() } else { n.need("output_dtype")? };
    let grid = Grid::new(n, codes, widen(scale), codes.dtype())?;
    let y = match (grid.axis, grid.over(codes)) {
        (Some(axis), _) if codes.dtype().is_integer() => codes.dequantize(grid.scale, grid.zero, axis as isize),
        (_, [scale, zero]) => (codes.cast(scale.dtype()) - zero) * scale,
    };
    Ok(y.cast(to))
}

/// Bytes that span the values of `x` and zero, their scale and their zero point.
fn quantize_by_range(x: Value<'_>) -> [Value<'_>; 3] {
    let all = flatten_from(x, 0);
    let (least, most) = (scalar(all.min(0)).minimum(0), scalar(all.max(0)).maximum(0));
    let scale = least.equal(most).select(1.0, (most - least) / 255.0);
    let zero = (-least / scale).round().cast(DType::U8);
    [x.quantize(scale, zero, 0), scale, zero]
}

/// A scale or a zero point: one number, or a vector along the axis that has `later` axes after it.
fn along(part: Value<'_>, later: usize) -> Value<'_> {
    let part = part.cast(DType::F32);
    if is_single(part) {
        scalar(part)
    } else if rank(part) == 1 {
        trailing(part, later + 1)
    } else {
        part
    }
}

/// Codes less their zero points, as floats.
fn centered<'g>(n: &Node<'g>, codes: Value<'g>, zero: Option<Value<'g>>, later: usize) -> Value<'g> {
    let codes = codes.cast(DType::F32);
    zero.map_or(codes, |zero| {
        let [codes, zero] = n.broadcast([codes, along(zero, later)]);
        codes - zero
    })
}

/// The product of centered rows and the codes `b`. The compiler keeps a dequantized constant matrix as bytes.
fn times_codes<'g>(n: &Node<'g>, a: Value<'g>, b: Value<'g>, zero: Option<Value<'g>>) -> Result<Value<'g>> {
    if rank(b) != 2 {
        return matmul(n, a, centered(n, b, zero, 0));
    }
    let (zeros, columns) = (flatten_from(zero.unwrap_or_else(|| number(b, 0.0)), 0), [b.dim(1)]);
    matmul(n, a, b.dequantize(n.full(DType::F32, &columns, 1.0), n.expand(zeros, &columns), 1))
}

/// The exact `i32` result of `product`, which sums `terms` products of two centered bytes. `f32` holds the integers
/// up to 2^24, so `x` goes through as digits, along a new first axis, that are small enough for each sum to be one.
fn exactly<'g>(x: Value<'g>, terms: usize, product: impl FnOnce(Value<'g>) -> Result<Value<'g>>) -> Result<Value<'g>> {
    let bits = ((1 << 24) / 255 / terms.max(1)).checked_ilog2().unwrap_or(0).min(8);
    ensure!(bits > 0, Limit, "a sum of {terms} products of bytes may not fit in 32 bits");
    let (base, count) = (1i64 << bits, 8usize.div_ceil(bits as usize));
    let (mut rest, mut digits) = (x.unsqueeze(0), Vec::new());
    for _ in 1..count {
        let upper = (rest * (1.0 / base as f32)).floor();
        digits.insert(0, rest - upper * base);
        rest = upper;
    }
    let sums = product(rest.concat(&digits, 0))?.round().cast(DType::I32);
    Ok((1..count).fold(sums.slice(0, 0, 1), |sum, digit| sum * base + sums.slice(0, digit, 1)).squeeze(0))
}

fn matmul_integer<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [a, b] = n.inputs()?;
    let terms = n.fixed(&b.dim(if rank(b) == 1 { 0 } else { -2 }))?;
    let rows = leading(centered(n, a, n.optional(2), 1), rank(b));
    let y = exactly(rows, terms, |digits| times_codes(n, digits, b, n.optional(3)))?;
    Ok(if rank(a) == 1 && rank(b) > 1 { y.squeeze(-2) } else { y })
}

fn conv_integer<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, weights] = n.inputs()?;
    let weights = centered(n, weights, n.optional(3), rank(weights).saturating_sub(1));
    let terms = n.fixed(&Dim::product(&dims_from(weights, 1)))?;
    let y = exactly(centered(n, x, n.optional(2), 0), terms, |digits| {
        let sums = convolve(n, flatten_before(digits, 2), weights)?;
        Ok(sums.reshape([dims![digits.dim(0), x.dim(0)], dims_from(sums, 1)].concat()))
    });
    y.map(channels_first)
}

/// `sums` times the scales of both sides of their product.
fn scaled<'g>(n: &Node<'g>, sums: Value<'g>, rows: Value<'g>, columns: Value<'g>) -> Value<'g> {
    let [sums, rows, columns] = n.broadcast([sums, along(rows, 1), along(columns, 0)]);
    sums * (rows * columns)
}

/// The real values of the codes at input `first`, which their scale and zero point follow.
fn decoded<'g>(n: &Node<'g>, first: usize) -> Result<Value<'g>> {
    Ok(centered(n, n.input(first)?, n.optional(first + 2), 0) * along(n.input(first + 1)?, 0))
}

/// The codes of `y` for the scale at input `first` and the zero point after it.
fn encoded<'g>(n: &Node<'g>, y: Value<'g>, first: usize) -> Result<Value<'g>> {
    let zero = n.optional(first + 1).map_or(number(n.input(0)?, 0.0), scalar);
    Ok(y.quantize(along(n.input(first)?, 0), zero, 0))
}

fn linear_matmul<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [a, a_scale, a_zero, b, b_scale, b_zero] = n.inputs()?;
    let sums = times_codes(n, centered(n, a, Some(a_zero), 1), b, Some(b_zero))?;
    encoded(n, scaled(n, sums, a_scale, b_scale), 6)
}

fn linear_conv<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, x_scale, x_zero, weights, scales, zeros] = n.inputs()?;
    let weights = centered(n, weights, Some(zeros), rank(weights).saturating_sub(1));
    let sums = plus_input(n, convolve(n, centered(n, x, Some(x_zero), 0), weights)?, 8);
    encoded(n, scaled(n, sums, x_scale, scales), 6).map(channels_first)
}

fn linear_gemm<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [a, a_scale, a_zero, b, b_scale, b_zero] = n.inputs()?;
    let side = |x, name| n.get(name, false).map(|flips| if flips { transposed(x) } else { x });
    let sums = times_codes(n, centered(n, side(a, "transA")?, Some(a_zero), 1), side(b, "transB")?, Some(b_zero))?;
    let y = scaled(n, plus_input(n, sums, 6), a_scale * n.get("alpha", 1.0f32)?, b_scale);
    if n.optional(7).is_some() { encoded(n, y, 7) } else { Ok(y) }
}

fn matmul_to_float<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [a, b, a_scale, b_scale] = n.inputs()?;
    let sums = times_codes(n, centered(n, a, n.optional(4), 1), b, n.optional(5))?;
    Ok(plus_input(n, scaled(n, sums, a_scale, b_scale), 6).cast(a_scale.dtype()))
}

fn dynamic_matmul<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, b, b_scale] = n.inputs()?;
    let [a, a_scale, a_zero] = quantize_by_range(x);
    let sums = times_codes(n, centered(n, a, Some(a_zero), 1), b, n.optional(3))?;
    Ok(plus_input(n, scaled(n, sums, a_scale, b_scale), 4))
}

fn linear_pair<'g>(n: &Node<'g>, function: fn(Value<'g>, Value<'g>) -> Value<'g>) -> Result<Value<'g>> {
    let [a, b] = n.broadcast([decoded(n, 0)?, decoded(n, 3)?]);
    encoded(n, function(a, b), 6)
}

fn image<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    refuse_flags(n, &["channels_last"]).and_then(|()| decoded(n, 0))
}

fn linear_concat<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let parts = (2..n.all_inputs()?.len()).step_by(3).map(|first| decoded(n, first)).collect::<Result<Vec<_>>>()?;
    encoded(n, n.concat(&parts, n.axis(n.input(2)?, 0)?)?, 0)
}
