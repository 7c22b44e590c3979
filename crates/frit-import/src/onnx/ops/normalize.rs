//! Softmaxes and norms.

use frit_base::{Result, bail, ensure};
use frit_ir::{DType, Dim, Reduction, Value, Window, dims};

use super::Rule::{self, Many, One};
use super::common::{
    axes_of, dims_from, flatten_from, index_along, number, plus_input, rank, repeat_each, trailing, widen,
};
use super::reduce::{mean, position, square};
use crate::onnx::node::{Node, move_axis};

pub const OPS: &[(&str, Rule)] = &[
    ("Softmax", One(|n| by_rows(n, Value::softmax))),
    ("LogSoftmax", One(|n| by_rows(n, |x| log_softmax(x, -1)))),
    ("Hardmax", One(|n| by_rows(n, hardmax))),
    ("LayerNormalization", Many(|n| layer_norm(n, true))),
    ("RMSNormalization", Many(|n| layer_norm(n, false))),
    ("SimplifiedLayerNormalization", Many(|n| layer_norm(n, false))),
    ("BatchNormalization", Many(batch_norm)),
    ("InstanceNormalization", One(|n| group_norm(n, n.input(0)?.dim(1), false))),
    ("GroupNormalization", One(|n| group_norm(n, n.need::<usize>("num_groups")?.into(), n.opset < 21))),
    ("MeanVarianceNormalization", One(mean_variance_norm)),
    ("LpNormalization", One(lp_norm)),
    ("LRN", One(local_response_norm)),
    ("com.microsoft.SkipLayerNormalization", Many(|n| skip_norm(n, true))),
    ("com.microsoft.SkipSimplifiedLayerNormalization", Many(|n| skip_norm(n, false))),
    ("com.microsoft.EmbedLayerNormalization", Many(embed_norm)),
];

/// Before opset 13, a row is everything from `axis` on.
fn by_rows<'g>(n: &Node<'g>, function: fn(Value<'g>) -> Value<'g>) -> Result<Value<'g>> {
    let x = n.input(0)?;
    let (axis, last) = (n.axis(x, if n.opset < 13 { 1 } else { -1 })? as usize, rank(x) - 1);
    let y = if axis == last {
        function(widen(x))
    } else if n.opset < 13 {
        function(flatten_from(widen(x), axis)).reshape(x.shape())
    } else {
        move_axis(function(move_axis(widen(x), axis, last)), last, axis)
    };
    Ok(y.cast(x.dtype()))
}

pub fn log_softmax(x: Value<'_>, axis: isize) -> Value<'_> {
    let shifted = x - x.max(axis);
    shifted - shifted.exp().sum(axis).log()
}

fn hardmax(x: Value<'_>) -> Value<'_> {
    position(x, x.max(-1), -1, false).equal(index_along(x, -1))
}

/// Layer norm if `centered`, else RMS norm, with a gain and a bias that may be absent.
fn normalized<'g>(
    n: &Node<'g>,
    rows: Value<'g>,
    affine: [Option<Value<'g>>; 2],
    centered: bool,
    epsilon: f32,
) -> Value<'g> {
    let row = [rows.dim(-1)];
    let or_all = |given: Option<Value<'g>>, fill| {
        given.map_or_else(|| n.full(rows.dtype(), &row, fill), |given| n.conform(given.cast(rows.dtype()), &row))
    };
    let gain = or_all(affine[0], 1.0);
    if centered { rows.layer_norm(gain, or_all(affine[1], 0.0), epsilon) } else { rows.rms_norm(gain, epsilon) }
}

/// The mean if `centered`, and what the norm multiplies by.
fn statistics<'g>(x: Value<'g>, axes: &[usize], centered: bool, epsilon: f32) -> Vec<Value<'g>> {
    let center = centered.then(|| mean(x, axes));
    let variance = mean(square(center.map_or(x, |center| x - center)), axes);
    center.into_iter().chain([1.0 / (variance + epsilon).sqrt()]).collect()
}

fn layer_norm<'g>(n: &Node<'g>, centered: bool) -> Result<Vec<Value<'g>>> {
    let [input, gain] = n.inputs()?;
    let (axis, epsilon) = (n.axis(input, -1)? as usize, n.get("epsilon", 1e-5)?);
    let stash = n.get("stash_type", DType::F32)?;
    let x = if stash == DType::F64 { input.cast(stash) } else { widen(input) };
    let (rows, row, affine) = (flatten_from(x, axis), dims_from(x, axis), [Some(gain), n.optional(2)]);
    let y = if affine.iter().flatten().all(|&part| rank(part) <= row.len()) {
        let affine = affine.map(|part| part.map(|part| flatten_from(n.expand(part, &row), 0)));
        normalized(n, rows, affine, centered, epsilon).reshape(x.shape())
    } else {
        let plain = normalized(n, rows, [None; 2], centered, epsilon).reshape(x.shape());
        plus_input(n, plain * n.expand(gain.cast(x.dtype()), &x.shape()), 2)
    };
    let mut results = vec![y.cast(if centered { input } else { gain }.dtype())];
    if n.output_count() > 1 {
        let axes: Vec<usize> = (axis..rank(x)).collect();
        results.extend(statistics(x, &axes, centered, epsilon).into_iter().map(|part| part.cast(stash)));
    }
    Ok(results)
}

fn skip_norm<'g>(n: &Node<'g>, centered: bool) -> Result<Vec<Value<'g>>> {
    let [x, _, gain] = n.inputs()?;
    ensure!(!n.wants(1) && !n.wants(2), Unsupported, "frit does not give the statistics, which are for training");
    let sum = plus_input(n, plus_input(n, widen(x), 3 + usize::from(centered)), 1);
    let y = normalized(n, sum, [Some(gain), n.optional(3)], centered, n.get("epsilon", 1e-12)?);
    Ok([y, y, y, sum].map(|result| result.cast(x.dtype())).to_vec())
}

fn embed_norm<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let (ids, words) = (n.input(0)?, n.input(2)?);
    let [batch, tokens] = n.shape(ids)?;
    let positions = n.optional(8).unwrap_or_else(|| n.graph.iota(&tokens));
    let mut sum = widen(words.gather(0, ids));
    for (table, rows) in [(3, Some(positions)), (4, n.optional(1))] {
        if let Some(rows) = rows {
            let [so_far, next] = n.broadcast([sum, widen(n.input(table)?.gather(0, rows))]);
            sum = so_far + next;
        }
    }
    let y = normalized(n, sum, [n.optional(5), n.optional(6)], true, n.get("epsilon", 1e-12)?);
    ensure!(n.get("mask_index_type", 1i64)? <= 1, Unsupported, "frit gives the mask only as lengths");
    let lengths = n.optional(7).map_or_else(|| n.full(DType::I32, &[batch], 0.0), |mask| mask.sum(1).squeeze(1));
    Ok(vec![y.cast(words.dtype()), lengths, sum.cast(words.dtype())])
}

/// A value for each channel, shaped to broadcast to `x`.
fn per_channel<'g>(n: &Node<'g>, values: Value<'g>, x: Value<'g>) -> Value<'g> {
    trailing(n.conform_axis(values, 0, &x.dim(1)).cast(x.dtype()), rank(x).saturating_sub(1))
}

fn batch_norm<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let [input, gain, bias, old_mean, old_variance] = n.inputs()?;
    let x = trailing(widen(input), 2);
    // Without `spatial`, the four just have more axes.
    let [gain, bias, mut center, mut variance] = [gain, bias, old_mean, old_variance].map(|v| per_channel(n, v, x));
    let momentum = n.get("momentum", 0.9f32)?;
    let mut running = Vec::new();
    if n.get("training_mode", false)? {
        let others: Vec<usize> = (0..rank(x)).filter(|&axis| axis != 1).collect();
        let blend = |given: Value<'g>, old: Value<'g>, new: Value<'g>| {
            (old * momentum + new * (1.0 - momentum)).reshape([x.dim(1)]).cast(given.dtype())
        };
        let own_mean = mean(x, &others);
        let own_variance = mean(square(x - own_mean), &others);
        running = vec![blend(old_mean, center, own_mean), blend(old_variance, variance, own_variance)];
        (center, variance) = (own_mean, own_variance);
    } else if (1..n.output_count()).any(|index| n.wants(index)) {
        bail!(Unsupported, "frit gives running statistics only with training_mode");
    }
    let factor = gain / (variance + n.get("epsilon", 1e-5f32)?).sqrt();
    let y = (x * factor + (bias - center * factor)).cast(input.dtype());
    Ok([vec![if rank(input) < 2 { y.reshape(input.shape()) } else { y }], running].concat())
}

fn group_norm<'g>(n: &Node<'g>, groups: Dim, gain_per_group: bool) -> Result<Value<'g>> {
    let [input, gain, bias] = n.inputs()?;
    let x = if n.get("stash_type", DType::F32)? == DType::F64 { input.cast(DType::F64) } else { widen(input) };
    let members = if groups == x.dim(1) { 1.into() } else { x.dim(1) / &groups };
    let rows = n.reshape(x, &dims![x.dim(0), &groups, &members * Dim::product(&dims_from(x, 2))]);
    let plain = n.reshape(normalized(n, rows, [None; 2], true, n.get("epsilon", 1e-5)?), &x.shape());
    let [gain, bias] =
        [gain, bias].map(|v| per_channel(n, if gain_per_group { repeat_each(v, 0, &members) } else { v }, x));
    Ok((plain * gain + bias).cast(input.dtype()))
}

fn mean_variance_norm<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let input = n.input(0)?;
    let (x, axes) = (widen(input), axes_of(&n.get("axes", vec![0i64, 2, 3])?, input)?);
    let axes = if axes.is_empty() { (0..rank(x)).collect() } else { axes };
    let centered = x - mean(x, &axes);
    Ok((centered / (mean(square(centered), &axes).sqrt() + n.get("epsilon", 1e-9f32)?)).cast(input.dtype()))
}

fn lp_norm<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let input = n.input(0)?;
    let (x, axis) = (widen(input), n.axis(input, -1)?);
    // Scaling first keeps the powers within range.
    let most = x.abs().max(axis);
    let x = x / (most.greater(0) & most.less(f32::INFINITY)).select(most, 1);
    let length = match n.get("p", 2i64)? {
        1 => x.abs().sum(axis),
        2 => square(x).sum(axis).sqrt(),
        p => bail!(Unsupported, "frit does not implement p = {p}"),
    };
    Ok((x / length.equal(0).select(number(x, 1.0), length)).cast(input.dtype()))
}

fn local_response_norm<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (input, size) = (n.input(0)?, n.need::<usize>("size")?);
    let (alpha, beta, bias) = (n.get("alpha", 1e-4f32)?, n.get("beta", 0.75f32)?, n.get("bias", 1.0f32)?);
    let window = Window::new(size).padding((Dim::from(size) - 1) / 2, Dim::from(size) / 2);
    let x = flatten_from(widen(input), 2);
    let nearby = square(x).pool(Reduction::Sum, &[window]);
    Ok((x / (nearby * (alpha / size as f32) + bias).pow(beta)).reshape(input.shape()).cast(input.dtype()))
}
