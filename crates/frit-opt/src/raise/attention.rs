//! Attention, from `softmax(mask(q @ k^T * scale)) @ v` over stacks of heads.

use frit_base::Result;
use frit_ir::{Attention, Binary, Dim, Function, Id, Op, Reduction, Tensor, Unary, dims};

use super::pattern::number;
use crate::site::{Site, padded, unshaped};

/// The most ops between the scores' matmul and their softmax.
const MAX_STEPS: usize = 12;
/// A score that is added to a number this low is lost in rounding, so adding that number is like selecting it.
const HIDDEN: f64 = -1e9;

/// One change to the scores.
enum Mask {
    Add(Id),
    /// They stay where the condition is `keeps`, and become `fill` elsewhere.
    Select {
        condition: Id,
        keeps: bool,
        fill: Id,
    },
}

/// A right side of a matmul, and whether it is `[.., width, tokens]`.
type Side = (Id, bool);

struct Scores {
    q: Id,
    k: Side,
    scale: f64,
    /// Innermost first, each with the number of axes that the scores have there.
    masks: Vec<(Mask, usize)>,
    /// The batch and the heads, if the scores ever have an axis for each.
    stack: Option<[Dim; 2]>,
}

/// Replaces the matmul of the weights and the values.
pub(super) fn raise(site: &mut Site<'_>) -> Result<Option<Id>> {
    let (function, shape) = (&*site.function, &site.node.types[0].shape);
    let Op::MatMul { transposed, int8: false } = site.node.op else { return Ok(None) };
    let weights = restacked(function, site.node.inputs[0]);
    let guarded = unguarded(function, weights);
    let softmax = function.node(guarded.unwrap_or(weights));
    let scores = (softmax.op == Op::Softmax).then(|| scores(function, softmax.inputs[0], MAX_STEPS)).flatten();
    let Some(Scores { q, k, scale, masks, stack }) = scores else { return Ok(None) };
    let v = (site.node.inputs[1], transposed);

    let leading = |id: Id| function.ty(id).shape.split_last_chunk::<2>().map(|(leading, _)| leading);
    let unbroadcast = leading(q) == leading(k.0) && leading(site.node.inputs[0]) == leading(v.0);
    let Some([batch, heads]) = stack.or_else(|| split_stack(function, q)) else { return Ok(None) };
    if !unbroadcast || !(scale as f32).is_normal() || scale < 0.0 || heads.as_number() == Some(0) {
        return Ok(None);
    }

    let stack = [batch.clone(), heads.clone()];
    let [(q, queries), (k, keys), (v, _)] =
        [flat(site, (q, false), &stack)?, flat(site, k, &stack)?, flat(site, v, &stack)?];
    let mut inputs = vec![q, k, v];
    for dim in [queries.clone(), keys] {
        let length = site.add(Op::Size { dim }, &[])?;
        inputs.push(site.add(Op::Broadcast { shape: dims![&batch] }, &[length])?);
    }
    let bias = bias(site, &masks, &stack)?;
    inputs.extend(bias);
    let mixed = site.add(Op::Attention { options: Attention::full(scale as f32) }, &inputs)?;
    let mut mixed = site.reshape(mixed, &dims![batch, queries, heads, &shape[shape.len() - 1]])?;
    if let Some(bias) = bias.filter(|&bias| guarded.is_some() && !is_finite(site.function, bias)) {
        mixed = zero_blind_queries(site, mixed, bias)?;
    }
    let mixed = site.transpose(mixed, &[0, 2, 1, 3])?;
    site.reshape(mixed, shape).map(Some)
}

/// `id` from before a reshape of its stack alone.
fn restacked(function: &Function, id: Id) -> Id {
    let source = unshaped(function, id);
    let matrix = |id: Id| function.ty(id).shape.last_chunk::<2>();
    if matrix(source) == matrix(id) { source } else { id }
}

/// `x`, if `id` is `x` with zeros for its NaNs.
fn unguarded(function: &Function, id: Id) -> Option<Id> {
    let (Op::Select, &[condition, a, b]) = (&function.node(id).op, &function.node(id).inputs[..]) else { return None };
    let (test, x, zero) = match function.node(condition) {
        not if not.op == (Op::Unary { kind: Unary::Not }) => (function.node(not.inputs[0]), b, a),
        test => (test, a, b),
    };
    let is_guard = test.op == Op::Binary { kind: Binary::Equal } && test.inputs == [x, x];
    (is_guard && number(function, zero) == Some(0.0) && function.ty(x) == function.ty(id)).then_some(x)
}

/// The value that `id` is a multiple of, and the factor.
fn scaled(function: &Function, id: Id) -> Option<(Id, f64)> {
    let by = |x: Id, factor: Id| Some((x, number(function, factor)?)).filter(|_| function.ty(x) == function.ty(id));
    match (&function.node(id).op, &function.node(id).inputs[..]) {
        (Op::Binary { kind: Binary::Mul }, &[a, b]) => by(a, b).or_else(|| by(b, a)),
        (Op::Binary { kind: Binary::Div }, &[a, b]) => by(a, b).map(|(x, divisor)| (x, divisor.recip())),
        _ => None,
    }
}

fn scores(function: &Function, id: Id, steps: usize) -> Option<Scores> {
    let (node, shape, steps) = (function.node(id), &function.ty(id).shape, steps.checked_sub(1)?);
    let masked = |inner: Id, mask: Mask| {
        let mut found = (function.ty(inner) == function.ty(id)).then(|| scores(function, inner, steps))??;
        found.masks.push((mask, shape.len()));
        Some(found)
    };
    let selected = |condition: Id, keeps: bool, inner: Id, fill: Id| {
        (number(function, fill)? <= HIDDEN).then(|| masked(inner, Mask::Select { condition, keeps, fill }))?
    };
    let mut found = match (&node.op, &node.inputs[..]) {
        (&Op::MatMul { transposed, int8: false }, &[q, k]) => {
            let [(q, first), (k, second)] = [q, k].map(|x| scaled(function, x).unwrap_or((x, 1.0)));
            Scores { q, k: (k, !transposed), scale: first * second, masks: Vec::new(), stack: None }
        }
        (Op::Binary { kind: Binary::Add }, &[a, b]) => masked(a, Mask::Add(b)).or_else(|| masked(b, Mask::Add(a)))?,
        (Op::Select, &[condition, a, b]) => {
            selected(condition, true, a, b).or_else(|| selected(condition, false, b, a))?
        }
        (Op::Reshape { .. }, &[x]) if restacked(function, id) == x => scores(function, x, steps)?,
        _ => {
            let (inner, factor) = scaled(function, id)?;
            let found = scores(function, inner, steps).filter(|found| found.masks.is_empty())?;
            Scores { scale: found.scale * factor, ..found }
        }
    };
    match &shape[..] {
        [batch, heads, _, _] => {
            let stack = [batch.clone(), heads.clone()];
            (*found.stack.get_or_insert(stack.clone()) == stack).then_some(found)
        }
        _ => (shape.len() < 4).then_some(found),
    }
}

/// The batch and heads of queries with no axis for each. Any split is right, and this one needs no transpose.
fn split_stack(function: &Function, q: Id) -> Option<[Dim; 2]> {
    match &function.ty(restacked(function, q)).shape[..] {
        [batch, heads, _, _] => Some([batch.clone(), heads.clone()]),
        [heads, _, _] if matches!(function.node(q).op, Op::Transpose { .. }) => Some([1.into(), heads.clone()]),
        shape => Some([Dim::product(shape.split_last_chunk::<2>()?.0), 1.into()]),
    }
}

/// A stack of matrices as `[batch * tokens, heads, width]`, and the tokens.
fn flat(site: &mut Site<'_>, (x, tokens_last): Side, stack: &[Dim; 2]) -> Result<(Id, Dim)> {
    let shape = site.shape(x);
    let x = site.reshape(x, &[stack, &shape[shape.len() - 2..]].concat())?;
    let x = site.transpose(x, if tokens_last { &[0, 3, 1, 2] } else { &[0, 2, 1, 3] })?;
    let shape = site.shape(x);
    Ok((site.reshape(x, &dims![&shape[0] * &shape[1], &shape[2], &shape[3]])?, shape[1].clone()))
}

/// What all masks together add to the scores, with four axes.
fn bias(site: &mut Site<'_>, masks: &[(Mask, usize)], stack: &[Dim; 2]) -> Result<Option<Id>> {
    let mut bias = None;
    for (mask, rank) in masks {
        let (&Mask::Add(x) | &Mask::Select { condition: x, .. }) = mask;
        let mut shape = padded(&site.shape(x), 4);
        if *rank == 3 && shape[1] != 1.into() {
            shape[..2].clone_from_slice(stack);
        }
        let x = site.reshape(x, &shape)?;
        bias = Some(match (mask, bias) {
            (Mask::Add(_), None) => x,
            (Mask::Add(_), Some(bias)) => site.binary(Binary::Add, bias, x)?,
            (&Mask::Select { keeps, fill, .. }, _) => {
                // Added to a milder number, large scores would still tell the keys of a wholly masked query apart.
                let is_mild = masks.len() == 1 && number(site.function, fill).is_some_and(f64::is_finite);
                let fill = if is_mild { site.constant(Tensor::scalar(f32::MIN))? } else { fill };
                let kept = bias.map_or_else(|| site.constant(Tensor::scalar(0.0f32)), Ok)?;
                site.add(Op::Select, &if keeps { [x, kept, fill] } else { [x, fill, kept] })?
            }
        });
    }
    Ok(bias)
}

/// Whether a bias is known to hold no infinity.
fn is_finite(function: &Function, bias: Id) -> bool {
    let node = function.node(unshaped(function, bias));
    match &node.op {
        Op::Select => node.inputs[1..].iter().all(|&id| number(function, id).is_some_and(f64::is_finite)),
        Op::Constant { value } => value.to_tensor().is_ok_and(|it| it.to_f64().into_iter().all(f64::is_finite)),
        _ => false,
    }
}

/// What a NaN guard is for: in `mixed[batch, queries, heads, width]`, zeros for the queries whose every key is hidden.
fn zero_blind_queries(site: &mut Site<'_>, mixed: Id, bias: Id) -> Result<Id> {
    let best = site.add(Op::Reduce { kind: Reduction::Max, axis: 3 }, &[bias])?;
    let best = site.transpose(best, &[0, 2, 1, 3])?;
    let (hidden, zero) = (site.constant(Tensor::scalar(f32::NEG_INFINITY))?, site.constant(Tensor::scalar(0.0f32))?);
    let blind = site.binary(Binary::Equal, best, hidden)?;
    site.add(Op::Select, &[blind, zero, mixed])
}
