//! The arithmetic, comparisons and logic that shapes are computed with, and casts.

use frit_base::{Result, ensure};
use frit_ir::{DType, Value};

use super::Rule::{self, One};
use super::common::pair;
use crate::onnx::node::Node;
use crate::onnx::tensor::{is_narrow, round_to};

pub const OPS: &[(&str, Rule)] = &[
    ("Add", One(|n| pair(n, |a, b| a + b))),
    ("Sub", One(|n| pair(n, |a, b| a - b))),
    ("Mul", One(|n| pair(n, |a, b| a * b))),
    ("Div", One(|n| pair(n, |a, b| a / b))),
    ("Mod", One(modulo)),
    ("Neg", One(|n| Ok(-n.input(0)?))),
    ("Min", One(|n| all(n, Value::minimum))),
    ("Max", One(|n| all(n, Value::maximum))),
    ("Equal", One(|n| pair(n, Value::equal))),
    ("Less", One(|n| pair(n, Value::less))),
    ("LessOrEqual", One(|n| pair(n, Value::less_equal))),
    ("Greater", One(|n| pair(n, Value::greater))),
    ("GreaterOrEqual", One(|n| pair(n, Value::greater_equal))),
    ("Not", One(|n| Ok(!n.input(0)?))),
    ("And", One(|n| pair(n, |a, b| a & b))),
    ("Or", One(|n| pair(n, |a, b| a | b))),
    ("Xor", One(|n| pair(n, |a, b| a ^ b))),
    ("Where", One(|n| n.inputs().map(|inputs| n.broadcast(inputs)).map(|[condition, a, b]| condition.select(a, b)))),
    ("Cast", One(|n| cast(n, n.need("to")?, Some(n.need("to")?)))),
    ("CastLike", One(|n| cast(n, n.input(1)?.dtype(), n.narrow(n.input(1)?)))),
];

fn all<'g>(n: &Node<'g>, combine: fn(Value<'g>, Value<'g>) -> Value<'g>) -> Result<Value<'g>> {
    Ok(n.all_inputs()?[1..].iter().fold(n.input(0)?, |result, &next| {
        let [a, b] = n.broadcast([result, next]);
        combine(a, b)
    }))
}

fn modulo<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [a, b] = n.broadcast(n.inputs()?);
    let rest = a % b;
    if n.get("fmod", false)? {
        return Ok(rest);
    }
    if let (Some(a), Some(b)) = (n.symbolic(a), n.symbolic(b).filter(|b| n.is_size(b) && *b != 0.into())) {
        let site = n.scope.site;
        site.symbols().note_size(&(&a % &b));
        return Ok(site.spell(&[a % b], rest));
    }
    // The result takes the sign of `b`, even when it is zero.
    let moved = (rest.less(0) ^ b.less(0)).select(rest + b, rest);
    let zero = if a.dtype().is_float() { b.less(0).select(-rest.abs(), rest.abs()) } else { rest };
    Ok(rest.equal(0).select(zero, moved))
}

fn cast<'g>(n: &Node<'g>, to: DType, code: Option<i32>) -> Result<Value<'g>> {
    const POWER_OF_TWO: i32 = 24;
    let x = n.input(0)?;
    let Some(code) = code.filter(|&code| is_narrow(code)) else {
        // A value of its own, which no longer counts as narrow.
        return Ok(if n.narrow(x).is_some() { x.graph().apply(frit_ir::Op::Cast { to }, &[x]) } else { x.cast(to) });
    };
    ensure!(code != POWER_OF_TWO, Unsupported, "a cast to float8e8m0 is not supported");
    // A cast to integers drops the fraction.
    let x = if to.is_integer() { x.cast(DType::I64) } else { x };
    Ok(n.mark_narrow(round_to(x, code, n.get("saturate", true)?), code))
}
