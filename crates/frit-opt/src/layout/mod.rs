//! Moving transposes and reshapes out of the way.

mod walk;

use frit_base::Result;
use frit_ir::{Dim, Function, Id, Op, Window};

use self::walk::{Walk, inverse};
use crate::simplify::is_filled;
use crate::site::{Site, has_extent, padded, replace, unshaped};
use crate::{prune, share};

/// The most elementwise ops after a matmul or a convolution that are kept beside it.
const EPILOGUE: usize = 8;

/// Sinks transposes toward the outputs until they cancel, which leaves images channels-last throughout. Sinks reshapes
/// past the elementwise ops that follow a matmul or a convolution, and makes a pointwise convolution a matmul
/// and explicit zero padding a convolution's own.
pub fn arrange(function: &Function) -> Result<Function> {
    let arrange = |sinks: bool| replace(function, &|site| arranged(site, sinks));
    let sunk = arrange(true)?;
    if !sunk.nodes().iter().any(|node| matches!(node.op, Op::Transpose { .. })) {
        return Ok(sunk);
    }
    // A transpose with several users sinks into each, and there may be nothing further on to cancel them.
    let kept = arrange(false)?;
    Ok(if transposes(&sunk)? <= transposes(&kept)? { sunk } else { kept })
}

/// How many different transposes a run performs.
fn transposes(function: &Function) -> Result<usize> {
    let function = prune(&share(function)?)?;
    let moves = |op: &Op, inputs: &[Id]| {
        matches!(op, Op::Transpose { .. }) && function.constant(unshaped(&function, inputs[0])).is_none()
    };
    Ok(function.nodes().iter().filter(|node| moves(&node.op, &node.inputs)).count())
}

fn arranged(site: &mut Site<'_>, sinks: bool) -> Result<Option<Id>> {
    let (op, inputs) = (&site.node.op, &site.node.inputs);
    match op {
        Op::Reshape { .. } | Op::Transpose { .. } => moved(site, op.clone(), inputs[0]).map(Some),
        Op::Conv { windows, groups: 1 } if windows.iter().all(is_pointwise) => {
            site.add(Op::MatMul { transposed: true, int8: false }, inputs).map(Some)
        }
        Op::Conv { windows, groups } => absorb_padding(site, windows.clone(), *groups),
        Op::MatMul { .. } => past_matmul(site),
        _ => match if sinks { sink_transpose(site)? } else { None } {
            None if is_elementwise(op) => sink_reshape(site),
            sunk => Ok(sunk),
        },
    }
}

fn is_pointwise(window: &Window) -> bool {
    (window.size, window.stride, window.before.as_number(), window.after.as_number()) == (1, 1, Some(0), Some(0))
}

/// Makes the zeros that are joined to the edges of an image the padding of the convolution that reads it.
fn absorb_padding(site: &mut Site<'_>, mut windows: Vec<Window>, groups: usize) -> Result<Option<Id>> {
    let (function, image) = (&*site.function, site.node.inputs[0]);
    let (whole, axes) = match &function.node(image).op {
        Op::Transpose { axes } => (function.node(image).inputs[0], axes.clone()),
        _ => (image, (0..function.ty(image).rank()).collect()),
    };
    let mut x = whole;
    while let Op::Concat { axis } = function.node(x).op
        && let Some(window) = inverse(&axes)[axis].checked_sub(1).and_then(|axis| windows.get_mut(axis))
        && let parts = &function.node(x).inputs
        && let Some(middle) = parts.iter().position(|&part| !is_filled(function, part, 0.0))
        && parts[middle + 1..].iter().all(|&part| is_filled(function, part, 0.0))
    {
        let widen = |padding: &Dim, parts: &[Id]| {
            parts.iter().fold(padding.clone(), |sum, &part| sum + &function.ty(part).shape[axis])
        };
        (window.before, window.after) =
            (widen(&window.before, &parts[..middle]), widen(&window.after, &parts[middle + 1..]));
        x = parts[middle];
    }
    if x == whole {
        return Ok(None);
    }
    let x = moved(site, Op::Transpose { axes }, x)?;
    site.add(Op::Conv { windows, groups }, &[x, site.node.inputs[1]]).map(Some)
}

fn is_elementwise(op: &Op) -> bool {
    matches!(op, Op::Unary { .. } | Op::Binary { .. } | Op::Select | Op::Cast { .. })
}

/// Adds a reshape or a transpose, composed with those before it.
fn moved(site: &mut Site<'_>, op: Op, x: Id) -> Result<Id> {
    let id = site.add(op, &[x])?;
    let Some(walk) = Walk::to(site.function, id) else { return Ok(id) };
    Ok(walk.build(site, &site.shape(id))?.unwrap_or(id))
}

/// If an operand is transposed, and the others can be at little cost, applies the op first and transposes its result.
fn sink_transpose(site: &mut Site<'_>) -> Result<Option<Id>> {
    let (mut op, mut inputs, shape) = (site.node.op.clone(), site.node.inputs.clone(), &site.node.types[0].shape);
    let operands = match op {
        Op::Reduce { .. } | Op::CumSum { .. } | Op::Slice { .. } => 1,
        Op::Quantize { .. } | Op::Dequantize { .. } | Op::FakeQuantize { .. } => 1,
        Op::Gather { .. } if site.shape(inputs[1]).len() <= 1 => 1,
        _ if is_elementwise(&op) || matches!(op, Op::Concat { .. }) => inputs.len(),
        _ => return Ok(None),
    };
    let function = &*site.function;
    let leads = |&id: &Id| match &function.node(id).op {
        Op::Transpose { axes } if !is_elementwise(&op) || function.ty(id).shape == *shape => {
            function.constant(function.node(id).inputs[0]).is_none().then(|| axes.clone())
        }
        _ => None,
    };
    let Some(axes) = inputs[..operands].iter().find_map(leads) else { return Ok(None) };
    for input in &mut inputs[..operands] {
        let Some(turned) = turned(site, *input, &inverse(&axes))? else { return Ok(None) };
        *input = turned;
    }
    if let Op::Gather { .. } = op {
        inputs[1] = site.reshape(inputs[1], &padded(&site.shape(inputs[1]), 1))?;
    }
    if let Op::Reduce { axis, .. }
    | Op::CumSum { axis }
    | Op::Slice { axis, .. }
    | Op::Concat { axis }
    | Op::Gather { axis }
    | Op::Quantize { axis }
    | Op::Dequantize { axis }
    | Op::FakeQuantize { axis } = &mut op
    {
        // With one scale for all, the axis means nothing and may not exist.
        *axis = axes.get(*axis).copied().unwrap_or_default();
    }
    let result = site.add(op, &inputs)?;
    let result = moved(site, Op::Transpose { axes }, result)?;
    if site.shape(result) == *shape { Ok(result) } else { moved(site, Op::Reshape { shape: shape.clone() }, result) }
        .map(Some)
}

/// An operand transposed, unless that would move the elements of a computed value.
fn turned(site: &mut Site<'_>, x: Id, axes: &[usize]) -> Result<Option<Id>> {
    let (node, shape) = (site.function.node(x), padded(&site.shape(x), axes.len()));
    if site.function.ty(x).rank() == 0 {
        return Ok(Some(x));
    }
    if let (Op::Broadcast { .. }, &[source]) = (&node.op, &node.inputs[..])
        && !matches!(site.function.node(source).op, Op::Broadcast { .. })
    {
        let shape = axes.iter().map(|&axis| shape[axis].clone()).collect();
        return turned(site, source, axes)?.map(|source| site.add(Op::Broadcast { shape }, &[source])).transpose();
    }
    let is_given = site.function.node(unshaped(site.function, x)).op.is_leaf();
    let x = site.reshape(x, &shape)?;
    let turned = site.transpose(x, axes)?;
    match Walk::to(site.function, turned) {
        Some(walk) if walk.is_straight() || is_given => walk.build(site, &site.shape(turned)),
        _ => Ok(None),
    }
}

/// Multiplies rows by a matrix before they are regrouped rather than after.
fn past_matmul(site: &mut Site<'_>) -> Result<Option<Id>> {
    let (x, matrix) = (site.node.inputs[0], site.node.inputs[1]);
    let (source, shape) = (unshaped(site.function, x), site.shape(unshaped(site.function, x)));
    if source == x || shape.len() < 2 || shape.last() != site.shape(x).last() || site.shape(matrix).len() != 2 {
        return Ok(None);
    }
    let product = site.add(site.node.op.clone(), &[source, matrix])?;
    site.reshape(product, &site.node.types[0].shape).map(Some)
}

/// Whether `id` is a matmul or a convolution, or comes from one by a few elementwise ops.
fn follows_product(function: &Function, mut id: Id) -> bool {
    for _ in 0..EPILOGUE {
        let node = function.node(id);
        let whole = |&&input: &&Id| function.ty(input).shape == function.ty(id).shape;
        match node.inputs.iter().find(whole) {
            Some(&input) if is_elementwise(&node.op) => id = input,
            _ => return matches!(node.op, Op::MatMul { .. } | Op::Conv { .. } | Op::ConvTranspose { .. }),
        }
    }
    false
}

/// Applies an elementwise op before the reshape of a product, so that the two can be fused.
fn sink_reshape(site: &mut Site<'_>) -> Result<Option<Id>> {
    let (function, after) = (&*site.function, &site.node.types[0].shape);
    let leads = |&id: &Id| {
        let before = &function.ty(unshaped(function, id)).shape;
        let keeps_rows =
            before.last() == after.last() || before.iter().filter(has_extent).eq(after.iter().filter(has_extent));
        let is_whole = before != after && function.ty(id).shape == *after;
        (is_whole && keeps_rows && follows_product(function, unshaped(function, id))).then(|| before.clone())
    };
    let Some(before) = site.node.inputs.iter().find_map(leads) else { return Ok(None) };
    let row = after.iter().rposition(|dim| has_extent(&dim)).filter(|&axis| Some(&after[axis]) == before.last());
    let mut inputs = Vec::new();
    for &input in &site.node.inputs {
        let shape = padded(&site.shape(input), after.len());
        let shape: &[Dim] = match shape.iter().position(|dim| has_extent(&dim)) {
            _ if shape == *after => &before,
            None => &[],
            first if first == row => &before[before.len() - 1..],
            _ => return Ok(None),
        };
        inputs.push(site.reshape(input, shape)?);
    }
    let result = site.add(site.node.op.clone(), &inputs)?;
    site.reshape(result, after).map(Some)
}
