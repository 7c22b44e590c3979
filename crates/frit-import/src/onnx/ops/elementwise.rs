//! Functions of single elements: mathematics, activations and bits.

use std::f64::consts::LN_2;

use frit_base::{Result, bail, ensure};
use frit_ir::{DType, Value};

use super::Rule::{self, Many, One};
use super::common::{choice, number, pair, plus_input, real, widen};
use crate::onnx::node::{Node, scalar};

pub const OPS: &[(&str, Rule)] = &[
    ("Abs", One(|n| n.input(0).map(Value::abs))),
    ("Ceil", One(|n| n.input(0).map(Value::ceil))),
    ("Floor", One(|n| n.input(0).map(Value::floor))),
    ("Round", One(|n| n.input(0).map(Value::round))),
    ("Sqrt", One(|n| n.input(0).map(Value::sqrt))),
    ("Exp", One(|n| n.input(0).map(Value::exp))),
    ("Log", One(|n| n.input(0).map(Value::log))),
    ("Sin", One(|n| n.input(0).map(Value::sin))),
    ("Cos", One(|n| n.input(0).map(Value::cos))),
    ("Atan", One(|n| n.input(0).map(Value::atan))),
    ("Tanh", One(|n| n.input(0).map(Value::tanh))),
    ("Erf", One(|n| map(n, Value::erf))),
    ("Reciprocal", One(|n| Ok(1.0 / n.input(0)?))),
    ("Sign", One(|n| n.input(0).map(sign))),
    ("Log1p", One(|n| map(n, log1p))),
    ("Expm1", One(|n| map(n, expm1))),
    ("Tan", One(|n| map(n, |x| x.sin() / x.cos()))),
    ("Asin", One(|n| map(n, |x| (x / ((1.0 - x) * (1.0 + x)).sqrt()).atan()))),
    ("Acos", One(|n| map(n, |x| ((1.0 - x) / (1.0 + x)).sqrt().atan() * 2.0))),
    ("Sinh", One(|n| map(n, |x| x.tanh() * cosh(x)))),
    ("Cosh", One(|n| map(n, cosh))),
    ("Asinh", One(|n| map(n, asinh))),
    ("Acosh", One(|n| map(n, |x| log1p(x - 1.0 + (x - 1.0).sqrt() * (x + 1.0).sqrt())))),
    ("Atanh", One(|n| map(n, |x| (log1p(x) - log1p(-x)) * 0.5))),
    ("IsNaN", One(|n| n.input(0).map(|x| !x.equal(x)))),
    ("IsInf", One(is_inf)),
    ("Pow", One(pow)),
    ("Sum", One(sum)),
    ("Mean", One(|n| Ok(sum(n)? / n.all_inputs()?.len() as i64))),
    ("Clip", One(clip)),
    ("Dropout", Many(dropout)),
    // Activations.
    ("Relu", One(|n| n.input(0).map(Value::relu))),
    ("Sigmoid", One(|n| n.input(0).map(Value::sigmoid))),
    ("Softplus", One(|n| n.input(0).map(Value::softplus))),
    ("Softsign", One(|n| map(n, softsign))),
    ("Mish", One(|n| map(n, |x| x * x.softplus().tanh()))),
    ("HardSwish", One(|n| map(n, |x| x * hard_sigmoid(x, 1.0 / 6.0, 0.5)))),
    ("HardSigmoid", One(|n| Ok(hard_sigmoid(n.input(0)?, n.get("alpha", 0.2)?, n.get("beta", 0.5)?)))),
    ("LeakyRelu", One(|n| Ok(leaky_relu(n.input(0)?, n.get("alpha", 0.01)?)))),
    ("ThresholdedRelu", One(|n| Ok(thresholded_relu(n.input(0)?, n.get("alpha", 1.0)?)))),
    ("Elu", One(|n| with_alpha(n, 1.0, elu))),
    ("Celu", One(|n| with_alpha(n, 1.0, |x, alpha| x.less(0).select(expm1(x / alpha) * alpha, x)))),
    ("Selu", One(|n| Ok(with_alpha(n, 1.673_263_2, elu)? * n.get("gamma", 1.050_701f32)?))),
    ("Swish", One(|n| with_alpha(n, 1.0, swish))),
    ("Gelu", One(gelu)),
    ("PRelu", One(|n| n.inputs().map(|inputs| n.broadcast(inputs)).map(|[x, by]| x.less(0).select(x * by, x)))),
    ("Shrink", One(shrink)),
    ("GeGLU", One(|n| gate(n, gelu(n)?))),
    ("SwiGLU", One(|n| gate(n, with_alpha(n, 1.0, swish)?))),
    ("com.microsoft.Gelu", One(|n| n.input(0).map(Value::gelu))),
    ("com.microsoft.BiasGelu", One(|n| Ok(plus_input(n, n.input(0)?, 1).gelu()))),
    ("com.microsoft.FastGelu", One(|n| Ok(plus_input(n, n.input(0)?, 1).gelu_tanh()))),
    ("com.microsoft.QuickGelu", One(|n| with_alpha(n, 1.702, swish))),
    // Bits.
    ("BitwiseNot", One(|n| Ok(!n.input(0)?))),
    ("BitwiseAnd", One(|n| pair(n, |a, b| a & b))),
    ("BitwiseOr", One(|n| pair(n, |a, b| a | b))),
    ("BitwiseXor", One(|n| pair(n, |a, b| a ^ b))),
    ("BitShift", One(bit_shift)),
    ("BitCast", One(bit_cast)),
];

fn map<'g>(n: &Node<'g>, function: impl FnOnce(Value<'g>) -> Value<'g>) -> Result<Value<'g>> {
    n.input(0).map(|x| function(real(x)).cast(x.dtype()))
}

fn with_alpha<'g>(n: &Node<'g>, default: f32, function: fn(Value<'g>, f32) -> Value<'g>) -> Result<Value<'g>> {
    let alpha = n.get("alpha", default)?;
    map(n, |x| function(x, alpha))
}

fn sign(x: Value<'_>) -> Value<'_> {
    x.greater(0).select(number(x, 1.0), x.less(0).select(number(x, -1.0), x))
}

/// The last factor makes up for what adding one rounded away.
fn log1p(x: Value<'_>) -> Value<'_> {
    let sum = x + 1.0;
    (sum.equal(1) | x.equal(f32::INFINITY)).select(x, sum.log() * (x / (sum - 1.0)))
}

/// `tanh(x / 2)` is `(e^x - 1) / (e^x + 1)`, and exact near zero.
fn expm1(x: Value<'_>) -> Value<'_> {
    (x * 0.5).tanh() * (x.exp() + 1.0)
}

fn cosh(x: Value<'_>) -> Value<'_> {
    (x.exp() + (-x).exp()) * 0.5
}

/// Arranged so that it neither cancels near zero nor squares a large number.
fn asinh(x: Value<'_>) -> Value<'_> {
    let (size, inverse) = (x.abs(), 1.0 / x.abs());
    sign(x) * log1p(size + size / (inverse + (inverse * inverse + 1.0).sqrt()))
}

pub fn softsign(x: Value<'_>) -> Value<'_> {
    x / (x.abs() + 1.0)
}

pub fn hard_sigmoid(x: Value<'_>, alpha: f32, beta: f32) -> Value<'_> {
    (x * alpha + beta).maximum(0).minimum(1)
}

pub fn leaky_relu(x: Value<'_>, alpha: f32) -> Value<'_> {
    x.less(0).select(x * alpha, x)
}

pub fn thresholded_relu(x: Value<'_>, alpha: f32) -> Value<'_> {
    x.greater(alpha).select(x, 0)
}

pub fn elu(x: Value<'_>, alpha: f32) -> Value<'_> {
    x.less(0).select(expm1(x) * alpha, x)
}

fn swish(x: Value<'_>, alpha: f32) -> Value<'_> {
    if alpha == 1.0 { x.silu() } else { x * (x * alpha).sigmoid() }
}

fn gelu<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (x, approximate) = (n.input(0)?, choice(n, "approximate", &[("none", false), ("tanh", true)])?);
    Ok(if approximate { x.gelu_tanh() } else { x.gelu() })
}

fn gate<'g>(n: &Node<'g>, gate: Value<'g>) -> Result<Value<'g>> {
    Ok(gate * n.conform(n.input(1)?, &gate.shape()))
}

fn shrink<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (bias, limit) = (n.get("bias", 0.0f32)?, n.get("lambd", 0.5f32)?);
    map(n, |x| x.less(-limit).select(x + bias, x.greater(limit).select(x - bias, 0)))
}

fn is_inf<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    // Nothing equals NaN.
    let end = |name, end| n.get(name, true).map(|detects| if detects { end } else { f32::NAN });
    let x = n.input(0)?;
    Ok(x.equal(end("detect_positive", f32::INFINITY)?) | x.equal(end("detect_negative", f32::NEG_INFINITY)?))
}

fn pow<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, exponent] = n.broadcast(n.inputs()?);
    let base = if exponent.dtype().is_float() { real(x) } else { widen(x) };
    Ok(base.pow(exponent.cast(base.dtype())).cast(x.dtype()))
}

fn sum<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    Ok((1..n.all_inputs()?.len()).fold(n.input(0)?, |sum, index| plus_input(n, sum, index)))
}

fn clip<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let x = n.input(0)?;
    let bound = |name, index| {
        n.find::<f32>(name).map(|fixed| fixed.map(|at| number(x, at.into())).or(n.optional(index).map(scalar)))
    };
    let raised = bound("min", 1)?.map_or(x, |least| x.maximum(least));
    Ok(bound("max", 2)?.map_or(raised, |most| raised.minimum(most)))
}

fn dropout<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let is_zero = |index| n.optional(index).map(|x| n.floats(x).map(|values| values == [0.0])).transpose();
    let keeps_all = is_zero(2)? != Some(false) || is_zero(1)? == Some(true);
    ensure!(keeps_all, Unsupported, "frit does not drop elements at random; export the model for inference");
    let x = n.input(0)?;
    Ok(vec![x, n.full(if n.opset < 10 { x.dtype() } else { DType::Bool }, &x.shape(), 1.0)])
}

fn bit_shift<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    match n.need("direction")? {
        "LEFT" => pair(n, Value::shift_left),
        "RIGHT" => pair(n, Value::shift_right),
        other => bail!(Unsupported, "frit does not implement direction '{other}'"),
    }
}

fn bit_cast<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (x, to) = (n.input(0)?, n.need::<DType>("to")?);
    let narrow = n.narrow(x).is_some() || n.need::<i64>("to")? > 16;
    ensure!(!narrow, Unsupported, "frit does not reinterpret 8-bit floats or types of less than a byte");
    ensure!(x.dtype().size() == to.size(), Graph, "{} and {to} differ in size", x.dtype());
    let bits = FloatLayout::of(x.dtype()).map_or_else(|| x.cast(DType::I64), |layout| layout.encode(x));
    Ok(if x.dtype() == to { x } else { FloatLayout::of(to).map_or(bits, |layout| layout.decode(bits)).cast(to) })
}

/// The widths of a float's fields. All NaNs count as the quiet one, since no arithmetic tells them apart.
#[derive(Clone, Copy)]
struct FloatLayout {
    exponent: i64,
    fraction: i64,
}

impl FloatLayout {
    fn of(dtype: DType) -> Option<Self> {
        let exponents = [(DType::F16, 5), (DType::Bf16, 8), (DType::F32, 8), (DType::F64, 11)];
        let (_, exponent) = exponents.into_iter().find(|&(float, _)| float == dtype)?;
        Some(Self { exponent, fraction: 8 * dtype.size() as i64 - 1 - exponent })
    }

    fn bias(self) -> i64 {
        (1 << (self.exponent - 1)) - 1
    }

    fn encode(self, x: Value<'_>) -> Value<'_> {
        let (x, bias, one) = (x.cast(DType::F64), self.bias(), 1i64 << self.fraction);
        let (size, two, infinity) = (x.abs(), number(x, 2.0), (2 * bias + 1) << self.fraction);
        let near = (size.log() / number(x, LN_2)).round();
        let power = size.less(two.pow(near)).select(near - 1, near).maximum(1 - bias);
        // The leading bit of a normal number carries into the exponent.
        let finite = (power + (bias - 1)).cast(DType::I64) * one + (size / two.pow(power) * one).cast(DType::I64);
        let bits = x.equal(x).select(size.less(f32::INFINITY).select(finite, infinity), infinity + one / 2);
        (x.less(0) | (1.0 / x).less(0)).select(bits | (-1i64 << (self.exponent + self.fraction)), bits)
    }

    fn decode(self, bits: Value<'_>) -> Value<'_> {
        let (bias, one) = (self.bias(), 1i64 << self.fraction);
        let [field, fraction] =
            [bits.shift_right(self.fraction) & (2 * bias + 1), bits & (one - 1)].map(|part| part.cast(DType::F64));
        let finite = (fraction / one + field.minimum(1)) * number(field, 2.0).pow(field.maximum(1) - bias);
        let size =
            field.greater(2 * bias).select(fraction.equal(0).select(number(field, f64::INFINITY), f32::NAN), finite);
        (bits.shift_right(self.exponent + self.fraction) & 1).equal(1).select(-size, size)
    }
}
