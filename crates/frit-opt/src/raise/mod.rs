//! Finding the composites that exporters write out as arithmetic.

mod attention;
mod pattern;

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use frit_base::Result;
use frit_ir::Reduction::{Max, Sum};
use frit_ir::Unary::{Erf, Exp, Gelu, GeluTanh, Sigmoid, Silu, Sqrt, Tanh};
use frit_ir::{Binary, DType, Function, Id, Op, Tensor};

use self::pattern::{EPSILON, Pattern, X, number};
use crate::simplify::is_filled;
use crate::site::{Site, replace};

/// Replaces the arithmetic of `f32` norms, activations, softmax and attention by those ops. It expects a graph that
/// is simplified, folded and shared, and leaves transposes around attention for [`arrange`](crate::arrange) to cancel.
pub fn raise(function: &Function) -> Result<Function> {
    let formulas = formulas();
    replace(function, &|site| match site.node.op {
        _ if site.node.types[0].dtype != DType::F32 => Ok(None),
        Op::MatMul { .. } => attention::raise(site),
        Op::Binary { kind: Binary::Add } => absorb(site),
        Op::Binary { kind: Binary::Mul | Binary::Div } => {
            let whole = site.add(site.node.op.clone(), &site.node.inputs)?;
            let find = |(op, formula): &(Op, Pattern)| Some((op.clone(), formula.find(site.function, whole)?[X]?));
            match formulas.iter().find_map(find) {
                Some((op, x)) => site.add(op, &[x]).map(Some),
                None => norm(site, whole)?.map_or_else(|| absorb(site), |norm| Ok(Some(norm))),
            }
        }
        _ => Ok(None),
    })
}

/// The ops of one input, and the ways in which they are written.
fn formulas() -> Vec<(Op, Pattern)> {
    let unary = |kind| Op::Unary { kind };
    let gelu_tanh = |inner: Pattern| X * 0.5 * ((inner * FRAC_2_PI.sqrt()).apply(Tanh) + 1.0);
    let softmax = |x: Pattern| x.clone().apply(Exp) / x.apply(Exp).reduce(Sum);
    vec![
        (unary(Gelu), X * 0.5 * ((X / SQRT_2).apply(Erf) + 1.0)),
        (unary(Gelu), X * ((X / SQRT_2).apply(Erf) * 0.5 + 0.5)),
        (unary(GeluTanh), gelu_tanh(X + X * X * X * 0.044715)),
        (unary(GeluTanh), gelu_tanh(X * (X * X * 0.044715 + 1.0))),
        (unary(Silu), X * X.apply(Sigmoid)),
        (unary(Silu), X / ((X * -1.0).apply(Exp) + 1.0)),
        (Op::Softmax, softmax(X - X.reduce(Max))),
        (Op::Softmax, softmax(X)),
    ]
}

/// The norm that `whole` is, with a gain of ones and a bias of zeros.
fn norm(site: &mut Site<'_>, whole: Id) -> Result<Option<Id>> {
    /// The most elements in a row. Its gain is stored, however short the graph that asks for it.
    const WIDEST: usize = 1 << 16;
    let function = &*site.function;
    let width = function.ty(whole).shape.last().and_then(|width| width.as_size());
    let Some(width @ 1..=WIDEST) = width else { return Ok(None) };
    let mean = |x: Pattern| x.reduce(Sum) / width as f64;
    let power = || mean(X * X) + EPSILON;
    let found = [X / power().apply(Sqrt), X * power().pow(-0.5)].iter().find_map(|formula| {
        let found = formula.find(function, whole)?;
        Some((found[X]?, number(function, found[EPSILON]?)? as f32))
    });
    let Some((x, epsilon)) = found else { return Ok(None) };
    let uncentred = (X - mean(X)).find(function, x).and_then(|found| found[X]);

    let gain = site.constant(Tensor::vector(vec![1.0f32; width]))?;
    let Some(x) = uncentred else { return site.add(Op::RmsNorm { epsilon }, &[x, gain]).map(Some) };
    let bias = site.constant(Tensor::vector(vec![0.0f32; width]))?;
    site.add(Op::LayerNorm { epsilon }, &[x, gain, bias]).map(Some)
}

/// Makes a row that multiplies a norm its gain, and one that is added to it its bias, if it has none so far.
fn absorb(site: &mut Site<'_>) -> Result<Option<Id>> {
    for side in 0..2 {
        let (function, row) = (&*site.function, site.node.inputs[1 - side]);
        let norm = function.node(site.node.inputs[side]);
        let is = |input: usize, number: f64| norm.inputs.get(input).is_none_or(|&id| is_filled(function, id, number));
        let place = match (&site.node.op, &norm.op) {
            (Op::Binary { kind: Binary::Mul }, Op::RmsNorm { .. } | Op::LayerNorm { .. }) if is(1, 1.0) => 1,
            (Op::Binary { kind: Binary::Add }, Op::LayerNorm { .. }) => 2,
            _ => continue,
        };
        let (width, shape) = (site.shape(norm.inputs[1]), site.shape(row));
        let is_row = shape.ends_with(&width) && function.ty(row).count() == width[0];
        if is_row && is(2, 0.0) && norm.types == site.node.types {
            let (op, mut inputs) = (norm.op.clone(), norm.inputs.clone());
            inputs[place] = site.reshape(row, &width)?;
            return site.add(op, &inputs).map(Some);
        }
    }
    Ok(None)
}
