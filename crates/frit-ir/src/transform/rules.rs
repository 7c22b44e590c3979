//! The gradient of each primitive.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use frit_base::{Result, bail};

use crate::decompose::along;
use crate::{Binary, DType, Dim, Op, Reduction, Unary, Value, dims};

/// The gradient by one `input` of an op that made `y` of `x`, given the gradient `g` of `y`. `None` is zeros.
pub(super) fn gradient<'g>(
    op: &Op,
    x: &[Value<'g>],
    y: Value<'g>,
    g: Value<'g>,
    input: usize,
) -> Result<Option<Value<'g>>> {
    let (own, graph) = (x[input], g.graph());
    Ok(Some(match *op {
        Op::StopGradient | Op::Unary { kind: Unary::Floor | Unary::Ceil | Unary::Round } => return Ok(None),
        Op::Unary { kind } => unary(kind, own, y, g)?,
        Op::Binary { kind } => sum_to(binary(kind, [x[0], x[1]], y, g, input)?, own),
        Op::Select if input == 1 => sum_to(x[0].select(g, 0.0), own),
        Op::Select => sum_to(x[0].select(0.0, g), own),
        Op::Cast { .. } => g.cast(own.dtype()),
        Op::Reduce { kind, axis } => {
            let combine = |value: Value<'g>, kind| graph.apply(Op::Reduce { kind, axis }, &[value]);
            reduced(kind, own, axis, y, g, &combine).broadcast(own.shape())
        }
        Op::CumSum { axis } => {
            let (axis, len) = (axis as isize, g.dim(axis as isize));
            let backwards = graph.size(&len - 1) - graph.iota(len);
            g.gather(axis, backwards).cumsum(axis).gather(axis, backwards)
        }
        // Rounding the activations to int8 passes gradients straight through.
        Op::MatMul { transposed, .. } => matmul([x[0], x[1]], transposed, g, input),
        Op::Reshape { .. } => g.reshape(own.shape()),
        Op::Conform { .. } => g.conform(own.shape()),
        Op::Transpose { ref axes } => {
            g.transpose((0..axes.len()).filter_map(|axis| axes.iter().position(|&to| to == axis)))
        }
        Op::Broadcast { .. } => sum_to(g, own),
        Op::Stretch { .. } => own.shape().into_iter().enumerate().fold(g, |g, (axis, len)| {
            let stretched = g.dim(axis as isize);
            if stretched == len { g } else { add_at(g, axis, graph.iota(&len).stretch([stretched]), len) }
        }),
        Op::Slice { axis, ref start, ref len } => {
            let after = own.dim(axis as isize) - start - len;
            zeros_along(g, axis, start.clone()).concat(&[g, zeros_along(g, axis, after)], axis as isize)
        }
        Op::Concat { axis } => {
            let start = x[..input].iter().fold(Dim::from(0), |start, part| start + part.dim(axis as isize));
            g.slice(axis as isize, start, own.dim(axis as isize))
        }
        Op::Gather { axis } => add_at(g, axis, x[1], own.dim(axis as isize)),
        Op::Pick => {
            let rows = &own.shape()[..own.shape().len() - 1];
            let starts = (graph.iota(Dim::product(rows)) * own.dim(-1)).reshape([rows, &[1.into()]].concat());
            // The forward op may be pruned, so the gather is what refuses an index out of range.
            add_at(g, 0, starts + graph.iota(own.dim(-1)).gather(0, x[1]), own.ty().count()).reshape(own.shape())
        }
        Op::Scatter { combine } => scattered(combine, [x[0], x[1], x[2]], y, g, input),
        // Straight through, but for the elements that saturate. The scale's rule is that of Esser and others.
        Op::FakeQuantize { axis } => {
            let [scale, zero] = [x[1], x[2]].map(|value| along(value.cast(y.dtype()), y, axis));
            let (least, most) = x[2].dtype().range();
            let code = (x[0] / scale).round() + zero;
            let inside = code.greater_equal(number(y, least as f64)) & code.less_equal(number(y, most as f64));
            if input == 0 {
                inside.select(g, 0.0)
            } else {
                sum_to(g * (y - inside.select(x[0], 0.0)) / scale, scale).reshape(own.shape())
            }
        }
        _ => bail!(Unsupported, "it has no gradient"),
    }))
}

/// A constant that keeps all its digits in a graph of `f64`.
fn number(like: Value<'_>, value: f64) -> Value<'_> {
    like.graph().scalar(like.dtype(), value)
}

fn unary<'g>(kind: Unary, x: Value<'g>, y: Value<'g>, g: Value<'g>) -> Result<Value<'g>> {
    let root_of_two_over_pi = number(x, FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
    Ok(match kind {
        Unary::Neg => -g,
        Unary::Abs => x.greater(0.0).select(g, x.less(0.0).select(-g, 0.0)),
        Unary::Relu => y.greater(0.0).select(g, 0.0),
        Unary::Sqrt => g / (y + y),
        Unary::Exp => g * y,
        Unary::Log => g / x,
        Unary::Sin => g * x.cos(),
        Unary::Cos => -g * x.sin(),
        Unary::Atan => g / (1.0 + x * x),
        Unary::Tanh => g * (1.0 - y * y),
        Unary::Erf => g * (-(x * x)).exp() * number(x, FRAC_2_SQRT_PI),
        Unary::Sigmoid => g * y * (1.0 - y),
        Unary::Silu => {
            let gate = x.sigmoid();
            g * gate * (1.0 + x * (1.0 - gate))
        }
        Unary::Gelu => {
            let below = 1.0 + (x * number(x, FRAC_1_SQRT_2)).erf();
            g * (below + x * (x * x * -0.5).exp() * root_of_two_over_pi) * 0.5
        }
        Unary::GeluTanh => {
            // The slope is flat from here on, and the square would overflow a narrow float.
            let x = x.minimum(10.0).maximum(-10.0);
            let bend = x * x * number(x, 0.044715);
            let (scaled, tanh) = (x * root_of_two_over_pi, (x * root_of_two_over_pi * (1.0 + bend)).tanh());
            g * (1.0 + tanh + scaled * (1.0 - tanh * tanh) * (1.0 + bend * 3.0)) * 0.5
        }
        Unary::Softplus => g * x.sigmoid(),
        _ => bail!(Unsupported, "it has no gradient"),
    })
}

fn binary<'g>(kind: Binary, [a, b]: [Value<'g>; 2], y: Value<'g>, g: Value<'g>, input: usize) -> Result<Value<'g>> {
    let (own, other) = if input == 0 { (a, b) } else { (b, a) };
    Ok(match (kind, input) {
        (Binary::Add, _) | (Binary::Sub | Binary::Rem, 0) => g,
        (Binary::Sub, _) => -g,
        (Binary::Mul, _) => g * other,
        (Binary::Div, 0) => g / b,
        (Binary::Div, _) => -g * y / b,
        (Binary::Rem, _) => g * ((y - a) / b).round(),
        // The selects keep `0^-1` and `log 0` out of the corners in which the slope is zero.
        (Binary::Pow, 0) => g * b * (a.equal(0.0) & b.equal(0.0)).select(1.0, a).pow(b - 1.0),
        (Binary::Pow, _) => g * y * a.equal(0.0).select(1.0, a).log(),
        (Binary::Min | Binary::Max, _) => own.equal(y).select(other.equal(y).select(g * 0.5, g), 0.0),
        _ => bail!(Unsupported, "it has no gradient"),
    })
}

fn matmul<'g>([a, b]: [Value<'g>; 2], transposed: bool, g: Value<'g>, input: usize) -> Value<'g> {
    if input == 0 {
        return sum_to(if transposed { g.matmul(b) } else { g.linear(b) }, a);
    }
    // One matrix that meets a whole stack has one product for its gradient, rather than a sum of many.
    let rows = |x: Value<'g>| x.reshape([Dim::product(x.shape().iter().rev().skip(1)), x.dim(-1)]);
    let (a, g) = if b.shape().len() == 2 { (rows(a), rows(g)) } else { (a, g) };
    let flipped = |x: Value<'g>| {
        let rank = x.shape().len().max(2);
        x.transpose((0..rank - 2).chain([rank - 1, rank - 2]))
    };
    sum_to(if transposed { flipped(g).matmul(a) } else { flipped(a).matmul(g) }, b)
}

/// The gradient of the elements `x` that were combined into `y`. `combine` joins any values in the same groups, and
/// both it and `y` and `g` give each element the entry of its group.
fn reduced<'g>(
    kind: Reduction,
    x: Value<'g>,
    axis: usize,
    y: Value<'g>,
    g: Value<'g>,
    combine: &dyn Fn(Value<'g>, Reduction) -> Value<'g>,
) -> Value<'g> {
    match kind {
        Reduction::Sum => g,
        // Of equal extremes, the first takes all.
        Reduction::Min | Reduction::Max => {
            let place = along(x.graph().iota(x.dim(axis as isize)), x, axis);
            place.equal(combine(x.equal(y).select(place, i64::MAX), Reduction::Min)).select(g, 0.0)
        }
        // The product of the others, with no division by zero. A lone zero among them keeps its own slope.
        Reduction::Product => {
            let of_others = |value: Value<'g>| combine(value, Reduction::Sum) - value;
            let (is_zero, safe) = (x.equal(0.0), x.equal(0.0).select(1.0, x));
            let (zeros, lone) = (of_others(is_zero.cast(DType::I64)), of_others(is_zero.select(x, 0.0)));
            g * combine(safe, Reduction::Product) / safe * zeros.equal(0).select(1.0, zeros.equal(1).select(lone, 0.0))
        }
    }
}

fn scattered<'g>(
    combine: Option<Reduction>,
    [x, indices, updates]: [Value<'g>; 3],
    y: Value<'g>,
    g: Value<'g>,
    input: usize,
) -> Value<'g> {
    let graph = g.graph();
    match (combine, input) {
        (None, 0) => g.scatter(indices, updates.filled(0.0), None),
        (None, _) => {
            let order = graph.iota(indices.dim(0));
            let last = graph.iota(x.dim(0)).scatter(indices, order, None).gather(0, indices);
            along(last.equal(order), updates, 0).select(g.gather(0, indices), 0.0)
        }
        (Some(Reduction::Sum), 0) => g,
        (Some(Reduction::Sum), _) => g.gather(0, indices),
        (Some(kind), _) => {
            let groups = graph.iota(x.dim(0)).concat(&[indices], 0);
            let combine = |value: Value<'g>, kind: Reduction| {
                let empty = number(value, kind.identity()).broadcast(x.shape());
                empty.scatter(groups, value, Some(kind)).gather(0, groups)
            };
            let all = reduced(kind, x.concat(&[updates], 0), 0, y.gather(0, groups), g.gather(0, groups), &combine);
            if input == 0 { all.slice(0, 0, x.dim(0)) } else { all.slice(0, x.dim(0), updates.dim(0)) }
        }
    }
}

/// Undoes the broadcast of `x` to the shape of `g`.
fn sum_to<'g>(mut g: Value<'g>, x: Value<'g>) -> Value<'g> {
    let (shape, wide) = (x.shape(), g.shape());
    let (added, kept) = wide.split_at(wide.len().saturating_sub(shape.len()));
    if !added.is_empty() {
        g = g.reshape([&[Dim::product(added)], kept].concat()).sum(0).squeeze(0);
    }
    shape.iter().zip(kept).zip(0..).fold(g, |g, ((own, wide), axis)| if own == wide { g } else { g.sum(axis) })
}

fn zeros_along(like: Value<'_>, axis: usize, len: Dim) -> Value<'_> {
    let mut shape = like.shape();
    shape.splice(axis..shape.len().min(axis + 1), [len]);
    number(like, 0.0).broadcast(shape)
}

/// Undoes a gather from an `axis` of `len`: each entry of `g` is added to the one that it came from.
fn add_at<'g>(g: Value<'g>, axis: usize, indices: Value<'g>, len: Dim) -> Value<'g> {
    let (shape, count) = (g.shape(), indices.ty().count());
    let Some((before, after)) = shape.get(..axis).zip(shape.get(axis + indices.shape().len()..)) else { return g };
    let entries = g.reshape(dims![Dim::product(before), &count, Dim::product(after)]).transpose([1, 0, 2]);
    let indices = indices.cast(DType::I64).reshape([count]);
    let sums = zeros_along(entries, 0, len.clone()).scatter(indices, entries, Some(Reduction::Sum));
    sums.transpose([1, 0, 2]).reshape([before, &[len], after].concat())
}
