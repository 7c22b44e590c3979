//! Spelling out what StableHLO lacks, or leaves to each compiler.
//!
//! The result is still a function of frit's with the same meaning, but for a bad index, which gives NaN and no error.

use std::sync::Arc;

use frit_base::Result;
use frit_ir::{Binary, DType, Dim, Function, Graph, Op, Reduction, Tensor, Unary, Value, Weight, Window, dims};

use super::erf;
use crate::prepare::revised;

/// A running sum as one window takes time that is quadratic in its length, so a longer one goes block by block.
const RUN: usize = 64;

pub(super) fn spelled_out(function: &Function) -> Result<Function> {
    let inner = |body: &Function| spelled_out(body).map(Arc::new);
    let spelled = revised(function, |graph, node, inputs, _| {
        let op = match node.op.clone() {
            Op::If { then, otherwise } => Op::If { then: inner(&then)?, otherwise: inner(&otherwise)? },
            Op::While { body, trips, stacked } => Op::While { body: inner(&body)?, trips, stacked },
            op if op.is_leaf() => return Ok(None),
            op => {
                let ty = &node.types[0];
                let result = match (&op, inputs) {
                    _ if ty.count() == 0.into() => graph.constant(Tensor::from_f64(ty.dtype, &sizes(&ty.shape), [])),
                    (Op::Scatter { .. }, &[x, indices, _]) if is_empty(indices) => x,
                    (Op::Concat { .. }, _) => {
                        graph.apply(op, &Vec::from_iter(inputs.iter().copied().filter(|&x| !is_empty(x))))
                    }
                    _ if inputs.iter().any(|&x| is_empty(x)) => {
                        graph.scalar(ty.dtype, of_nothing(&op)).broadcast(&ty.shape)
                    }
                    _ if computes(&op) => {
                        spell(graph, op, &Vec::from_iter(inputs.iter().map(|&x| wide(x)))).cast(ty.dtype)
                    }
                    _ => spell(graph, op, inputs),
                };
                return Ok(Some(vec![result]));
            }
        };
        Ok(Some(graph.apply_many(op, inputs, node.types.len())))
    })?;
    frit_opt::prune(&frit_opt::share(&spelled)?)
}

fn sizes(shape: &[Dim]) -> Vec<usize> {
    shape.iter().filter_map(Dim::as_size).collect()
}

fn is_empty(x: Value<'_>) -> bool {
    x.ty().count() == 0.into()
}

/// What an op gives for an input that has no elements.
fn of_nothing(op: &Op) -> f64 {
    match op {
        Op::Reduce { kind, .. } | Op::Pool { kind, .. } => kind.identity(),
        Op::Gather { .. } | Op::Pick => f64::NAN,
        _ => 0.0,
    }
}

fn computes(op: &Op) -> bool {
    matches!(op, Op::Unary { .. } | Op::Binary { .. } | Op::Reduce { .. } | Op::CumSum { .. } | Op::MatMul { .. })
        || matches!(op, Op::Scatter { combine: Some(_) } | Op::ArgSort { .. })
        || op.is_composite()
}

/// Narrow floats compute in `f32`, and so round once.
fn wide(x: Value<'_>) -> Value<'_> {
    if matches!(x.dtype(), DType::F16 | DType::Bf16) { x.cast(DType::F32) } else { x }
}

fn is_unsigned(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::U16 | DType::U32 | DType::U64)
}

fn bits(dtype: DType) -> i64 {
    8 * dtype.size() as i64
}

fn spell<'g>(graph: &'g Graph, op: Op, inputs: &[Value<'g>]) -> Value<'g> {
    match (&op, inputs) {
        (&Op::Unary { kind }, &[x]) => match kind {
            Unary::Abs if is_unsigned(x.dtype()) => x,
            Unary::Relu => x.maximum(0),
            Unary::Silu => x * x.sigmoid(),
            Unary::Erf => erf::erf(x),
            Unary::Gelu => x * erf::normal_distribution(x),
            Unary::GeluTanh => {
                let [linear, cubic] =
                    [1.0, 0.044715].map(|it| graph.scalar(x.dtype(), it * (8.0 / std::f64::consts::PI).sqrt()));
                x * (x * (linear + cubic * x * x)).sigmoid()
            }
            // What is printed for it would overflow on a large `x`.
            Unary::Softplus => x.maximum(0) + (-x.abs()).softplus(),
            _ => graph.apply(op, inputs),
        },
        (Op::Binary { kind: Binary::Pow }, &[base, exponent]) if base.dtype().is_integer() => power(base, exponent),
        // IREE takes a power of one half for a square root, which differs at minus infinity.
        (Op::Binary { kind: Binary::Pow }, &[base, exponent]) => {
            (base.equal(f32::NEG_INFINITY) & exponent.equal(0.5)).select(f32::INFINITY, base).pow(exponent)
        }
        (&Op::Binary { kind: kind @ (Binary::ShiftLeft | Binary::ShiftRight) }, &[x, by]) => {
            let (last, is_inside) = (bits(x.dtype()) - 1, by.greater_equal(0) & by.less(bits(x.dtype())));
            let shifted = graph.apply(op, &[x, is_inside.select(by, last)]);
            if kind == Binary::ShiftRight && !is_unsigned(x.dtype()) { shifted } else { is_inside.select(shifted, 0) }
        }
        (Op::Cast { to: DType::Bool }, &[x]) if x.dtype() != DType::Bool => !wide(x).equal(0),
        (&Op::Cast { to }, &[x]) if to.is_integer() && x.dtype().is_float() => saturated(wide(x), to),
        (&Op::CumSum { axis }, &[x]) => {
            let shape = x.shape();
            running_sums(x.reshape([Dim::product(&shape[..axis]), shape[axis].clone(), (-1).into()])).reshape(shape)
        }
        (&Op::Gather { axis }, &[x, indices]) => {
            let (indices, is_inside) = confined(indices, x.dim(axis as isize));
            spoiled(x.gather(axis as isize, indices), is_inside, x.shape().len() - 1 - axis)
        }
        (Op::Pick, &[x, indices]) => {
            let ((indices, is_inside), len) = (confined(indices, x.dim(-1)), x.dim(-1));
            let starts = (graph.iota(x.ty().count() / &len) * len).reshape(&x.shape()[..x.shape().len() - 1]);
            spoiled(x.reshape([-1]).gather(0, starts.unsqueeze(-1) + indices), is_inside, 0)
        }
        (&Op::Scatter { combine }, &[x, indices, updates]) => {
            let (indices, is_inside) = confined(indices, x.dim(0));
            let updates = spoiled(updates, is_inside, x.shape().len() - 1);
            x.scatter(indices, if combine.is_some() { updates } else { latest(updates, indices, x.dim(0)) }, combine)
        }
        _ => graph.apply(op, inputs),
    }
}

/// Squares and multiplies. That is right for a negative exponent too if the base is 1 or -1.
fn power<'g>(base: Value<'g>, exponent: Value<'g>) -> Value<'g> {
    let (mut product, mut square, mut rest) = (base.graph().scalar(base.dtype(), 1.0), base, exponent);
    for _ in 0..bits(base.dtype()) {
        (product, square, rest) =
            ((rest & 1).equal(0).select(product, product * square), square * square, rest.shift_right(1));
    }
    if is_unsigned(base.dtype()) {
        return product;
    }
    (exponent.greater_equal(0) | base.equal(1) | base.equal(-1)).select(product, 0)
}

/// Converts only the floats that fit.
fn saturated(x: Value<'_>, to: DType) -> Value<'_> {
    let (graph, is_unsigned) = (x.graph(), is_unsigned(to));
    let end = graph.scalar(x.dtype(), (1u128 << (bits(to) - i64::from(!is_unsigned))) as f64);
    let inside = x.less(end).select(if is_unsigned { x.maximum(0) } else { x.maximum(-end) }, 0);
    x.greater_equal(end).select(graph.scalar(to, f64::INFINITY), inside.cast(to))
}

/// Along the middle one of three axes.
fn running_sums(x: Value<'_>) -> Value<'_> {
    let shape = sizes(&x.shape());
    let &[outer, len, inner] = &shape[..] else { return x.cumsum(1) };
    if len <= RUN {
        return x.pool(Reduction::Sum, &[Window::new(len).padding(len - 1, 0)]);
    }
    let blocks = len.div_ceil(RUN);
    let zeros = |len: usize| x.graph().scalar(x.dtype(), 0.0).broadcast([outer, len, inner]);
    let whole = if len.is_multiple_of(RUN) { x } else { x.concat(&[zeros(blocks * RUN - len)], 1) };
    let within = running_sums(whole.reshape([outer * blocks, RUN, inner])).reshape([outer, blocks, RUN, inner]);
    let totals = within.slice(1, 0, blocks - 1).slice(2, RUN - 1, 1).squeeze(2);
    let before = zeros(1).concat(&[running_sums(totals)], 1);
    (within + before.unsqueeze(2)).reshape(dims![outer, blocks * RUN, inner]).slice(1, 0, len)
}

/// Indices that lie within `len`, and unless it is known that all did, which did before.
fn confined(indices: Value<'_>, len: Dim) -> (Value<'_>, Option<Value<'_>>) {
    let are_known = indices.id().zip(indices.graph().draft().ok()).is_some_and(|(id, function)| {
        let range = 0.0..len.as_size().unwrap_or(0) as f64;
        matches!(function.constant(id), Some(Weight::Dense(known)) if known.to_f64().iter().all(|it| range.contains(it)))
    });
    let indices = indices.cast(DType::I64);
    if are_known {
        return (indices, None);
    }
    let inside = indices.maximum(0).minimum(len - 1);
    (inside, Some(inside.equal(indices)))
}

/// NaN for the floats whose index was out of range. Each index stands for so many `axes`.
fn spoiled<'g>(x: Value<'g>, is_inside: Option<Value<'g>>, axes: usize) -> Value<'g> {
    let Some(is_inside) = is_inside.filter(|_| x.dtype().is_float()) else { return x };
    is_inside.reshape([is_inside.shape(), vec![1.into(); axes]].concat()).select(x, f32::NAN)
}

/// For each update, the last of those to the same entry, so that their order no longer matters.
fn latest<'g>(updates: Value<'g>, indices: Value<'g>, len: Dim) -> Value<'g> {
    if indices.dim(0) == 1.into() {
        return updates;
    }
    let graph = updates.graph();
    let last = graph.size(0).broadcast([len]).scatter(indices, graph.iota(indices.dim(0)), Some(Reduction::Max));
    updates.gather(0, last.gather(0, indices))
}
