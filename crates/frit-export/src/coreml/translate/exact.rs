//! frit's meaning of the ops for which Core ML has another, or leaves it open.

use frit_ir::{Binary, DType, Reduction, Unary};

use crate::coreml::limits::{held_as, range};
use crate::coreml::mil::{Var, arguments};
use crate::coreml::proto::{DataType, Value};

pub(super) fn unary(kind: Unary, x: Var<'_>, dtype: DType) -> Var<'_> {
    match kind {
        Unary::Neg => wrapped(x * -1.0, dtype),
        Unary::Abs => wrapped(x.unary("abs"), dtype),
        Unary::Relu if dtype.is_integer() => x.binary("maximum", 0.0),
        Unary::Not if dtype.is_integer() => wrapped(x * -1.0 - 1.0, dtype),
        Unary::Not => x.unary("logical_not"),
        Unary::Round => round_ties_even(x),
        Unary::Log => x.map("log", |_| arguments![epsilon: Value::numbers(x.dtype(), &[], [0.0])]),
        Unary::Gelu => x.map("gelu", |_| arguments![mode: "EXACT"]),
        Unary::GeluTanh => x.map("gelu", |_| arguments![mode: "TANH_APPROXIMATION"]),
        _ => x.unary(kind.name()),
    }
}

pub(super) fn binary<'b>(kind: Binary, a: Var<'b>, b: Var<'b>, dtype: DType) -> Var<'b> {
    match kind {
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a.binary("logical_xor", b),
        _ if dtype == DType::Bool => binary(kind, numeric(a), numeric(b), DType::I32).cast(DataType::Bool),
        Binary::Equal => a.equal(b),
        Binary::Less => a.less(b),
        Binary::LessEqual => a.less_equal(b),
        Binary::Min => a.binary("minimum", b),
        Binary::Max => a.binary("maximum", b),
        Binary::Div if dtype.is_integer() => wrapped(quotient(a, b), dtype),
        Binary::Rem if dtype.is_integer() => a - quotient(a, b) * b,
        Binary::Div => a / b,
        // All conventions agree on what is not negative.
        Binary::Rem => a.unary("abs").binary("mod", b.unary("abs")) * a.unary("sign"),
        _ => wrapped(a.binary(kind.name(), b), dtype),
    }
}

pub(super) fn cast(x: Var<'_>, from: DType, to: DType) -> Var<'_> {
    let Some((least, most)) = range(to) else { return x.cast(held_as(to)) };
    if !from.is_float() {
        let fits = range(from).is_none_or(|own| least <= own.0 && own.1 <= most);
        return if fits { numeric(x) } else { wrapped(x, to) };
    }
    let x = x.cast(DataType::Float32);
    let whole = x.equal(x).select(x.less(0.0).select(x.unary("ceil"), x.unary("floor")), 0.0);
    // `f32` does not hold the greatest `i32`.
    let held = most.min(2f32.powi(31).next_down().into());
    let clamped = whole.binary("maximum", least).binary("minimum", held).cast(DataType::Int32);
    if held == most { clamped } else { whole.less_equal(held).select(clamped, most) }
}

/// `bool`s as 0 and 1, which more operations take.
pub(super) fn numeric(x: Var<'_>) -> Var<'_> {
    if x.dtype() == DataType::Bool { x.cast(DataType::Int32) } else { x }
}

/// A narrow integer is held in `int32`, and brought back into its range after arithmetic.
pub(super) fn wrapped(x: Var<'_>, dtype: DType) -> Var<'_> {
    let Some((least, most)) = range(dtype).filter(|_| dtype.size() < 4) else { return x };
    let span = most - least + 1.0;
    x - (x - least).binary("floor_div", span) * span
}

fn quotient<'b>(a: Var<'b>, b: Var<'b>) -> Var<'b> {
    let floor = a.binary("floor_div", b);
    floor + numeric(floor.less(0.0) & (floor * b).not_equal(a))
}

fn round_ties_even(x: Var<'_>) -> Var<'_> {
    let floor = x.unary("floor");
    let (fraction, half) = (x - floor, floor * 0.5);
    let goes_up = fraction.greater(0.5) | fraction.equal(0.5) & half.unary("floor").less(half);
    floor + goes_up.cast(x.dtype())
}

/// Sorts twice: by value, and then by keys that tell equal values apart.
pub(super) fn argsort(x: Var<'_>, descending: bool) -> Var<'_> {
    let (builder, x, last) = (x.builder, numeric(x), x.rank() - 1);
    let sort = |x, ascending: bool| {
        builder.op(
            "argsort",
            arguments![x: x, axis: last as i32, ascending: ascending],
            DataType::Int32,
            &Var::shape(x),
        )
    };
    let (len, is_number) = (&x.shape()[last], x.equal(x));
    let values = if x.dtype() == DataType::Int32 { x } else { is_number.select(x, f64::INFINITY) };
    let order = sort(values, !descending);
    let sorted = values.pick(order, false);
    let previous = sorted.gather(last, (builder.iota(len) - 1.0).binary("maximum", 0.0), false);
    let runs = numeric(sorted.not_equal(previous)).cumsum(last);
    // NaN has joined the infinities, and is greater than they are.
    let is_later = numeric(if descending { is_number } else { is_number.unary("logical_not") }).pick(order, false);
    let keys = (runs * 2.0 + is_later) * builder.dims(std::slice::from_ref(len)) + order;
    order.pick(sort(keys, true), false)
}

pub(super) fn scatter<'b>(x: Var<'b>, indices: Var<'b>, updates: Var<'b>, combine: Option<Reduction>) -> Var<'b> {
    let (builder, count) = (x.builder, &indices.shape()[0]);
    let (mode, updates) = match combine {
        Some(kind) => (kind.step().name(), updates),
        None if *count == 1.into() => ("update", updates),
        // All updates of one entry become the last of them, so that their order does not matter.
        None => {
            let none = builder.numbers(DataType::Int32, &[0.0]).broadcast(&x.shape()[..1]);
            let last = none.scatter(indices, builder.iota(count), "max", true).gather(0, indices, false);
            ("update", updates.gather(0, last, false))
        }
    };
    x.scatter(indices, updates, mode, true)
}
