//! Ops that make tensors, read their shapes or change them.

use frit_base::{Result, bail, ensure, error};
use frit_ir::{DType, Dim, Tensor, Value};

use super::Rule::{self, Items, One};
use crate::onnx::node::{Node, axis_of, scalar};
use crate::onnx::tensor;

pub const OPS: &[(&str, Rule)] = &[
    ("Identity", Items(|n| Ok(n.items.clone()))),
    ("Constant", One(constant)),
    ("ConstantOfShape", One(constant_of_shape)),
    ("Range", One(range)),
    ("Shape", One(shape)),
    ("Size", One(|n| Ok(scalar(sizes(n, &[n.input(0)?.ty().count()]))))),
    ("Reshape", One(reshape)),
    ("Flatten", One(flatten)),
    ("Squeeze", One(squeeze)),
    ("Unsqueeze", One(unsqueeze)),
    ("Transpose", One(transpose)),
    ("Expand", One(|n| Ok(n.expand(n.input(0)?, &n.common_shape(&n.input(0)?.shape(), &n.sizes(n.input(1)?)?))))),
    ("Tile", One(tile)),
];

fn constant<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [attribute] = n.proto.attributes.as_slice() else { bail!(Format, "it needs exactly one attribute") };
    if let Some(sparse) = &attribute.sparse {
        return tensor::dense(n.graph, sparse);
    }
    let value = n.graph.constant(match attribute.name.as_str() {
        name @ "value" => n.need(name)?,
        name @ "value_float" => Tensor::scalar(n.need::<f32>(name)?),
        name @ "value_floats" => Tensor::vector(n.need::<Vec<f32>>(name)?),
        name @ "value_int" => Tensor::scalar(n.need::<i64>(name)?),
        name @ "value_ints" => Tensor::vector(n.need::<Vec<i64>>(name)?),
        name => bail!(Unsupported, "the attribute '{name}' is not supported"),
    });
    Ok(n.mark_narrow(value, attribute.tensor.as_ref().map_or(0, |tensor| tensor.code)))
}

fn constant_of_shape<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let fill = if n.proto.attributes.is_empty() { n.graph.scalar(DType::F32, 0.0) } else { scalar(constant(n)?) };
    Ok(fill.broadcast(n.sizes(n.input(0)?)?))
}

fn range<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let dtype = n.input(0)?.dtype();
    let [start, limit, step] =
        n.inputs()?.map(|x| scalar(x).cast(if dtype.is_float() { DType::F64 } else { DType::I64 }));
    let stride = n.symbolic(step).and_then(|step| step.as_number());
    ensure!(stride != Some(0), Input, "its step is zero");
    let len = match (n.symbolic(limit - start), stride) {
        (Some(span), Some(step)) => {
            (n.positive_part(&(span * step.signum())) - 1 + step.saturating_abs()) / step.saturating_abs()
        }
        _ if dtype.is_float() => n.measure(((limit - start) / step).ceil().maximum(0)),
        _ => n.measure((step.less(0).select(start - limit, limit - start).maximum(0) + step.abs() - 1) / step.abs()),
    };
    let steps = n.graph.iota(len).cast(step.dtype());
    let offsets = if stride == Some(1) { steps } else { steps * step };
    Ok(if n.symbolic(start) == Some(0.into()) { offsets } else { offsets + start }.cast(dtype))
}

/// The sizes of axes as a vector, whose elements are then known not to be negative.
fn sizes<'g>(n: &Node<'g>, dims: &[Dim]) -> Value<'g> {
    dims.iter().for_each(|dim| n.scope.site.symbols().note_size(dim));
    n.vector(dims)
}

fn shape<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let shape = n.input(0)?.shape();
    let rank = shape.len() as i64;
    let bound = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    Ok(sizes(n, shape.get(bound(n.get("start", 0)?)..bound(n.get("end", rank)?)).unwrap_or_default()))
}

/// In the wanted shape, 0 keeps the size of the same axis, and -1 takes what the others leave.
fn reshape<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (x, copies) = (n.input(0)?, !n.get("allowzero", false)?);
    let (own, count, mut wanted) = (x.shape(), x.ty().count(), n.split_up(n.input(1)?)?);
    ensure!(wanted.len() <= 16, Limit, "the shape has {} axes, but the limit is 16", wanted.len());
    for (size, own) in wanted.iter_mut().zip(&own).filter(|_| copies) {
        *size = match n.symbolic(*size) {
            Some(dim) if dim != 0.into() => *size,
            Some(_) => n.graph.size(own),
            None => size.equal(0).select(own.clone(), *size),
        };
    }
    let open = wanted.iter().position(|&size| n.symbolic(size) == Some((-1).into()));
    let rest =
        || n.graph.size(&count) / wanted.iter().fold(n.graph.size(1), |product, size| product * size.abs()).maximum(1);
    let mut shape = Vec::from_iter(wanted.iter().map(|&size| match n.symbolic(size) {
        None if open.is_none() => n.measure(size.equal(-1).select(rest(), size)),
        _ => n.measure(size),
    }));
    if let Some(open) = open {
        shape[open] = 1.into();
        let others = Dim::product(&shape);
        ensure!(others.as_number().is_none_or(|others| others > 0), Input, "the other sizes leave -1 undecided");
        let mut symbols = n.scope.site.symbols();
        if &count % &others != 0.into() && symbols.hinted(&count) % symbols.hinted(&others) == 0.into() {
            symbols.trust_names(&count, &others);
        }
        shape[open] = count / others;
    }
    Ok(n.reshape(x, &shape))
}

fn flatten<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (x, axis) = (n.input(0)?, n.get("axis", 1)?);
    let shape = x.shape();
    let (outer, inner) = shape.split_at(axis_of(axis, shape.len() + usize::from(axis >= 0))?);
    Ok(n.reshape(x, &[Dim::product(outer), Dim::product(inner)]))
}

/// For each of `rank` axes, whether `axes` names it.
fn chosen(axes: &[i64], rank: usize) -> Result<Vec<bool>> {
    let mut chosen = vec![false; rank];
    for &axis in axes {
        ensure!(!std::mem::replace(&mut chosen[axis_of(axis, rank)?], true), Input, "it names axis {axis} twice");
    }
    Ok(chosen)
}

fn squeeze<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let x = n.input(0)?;
    let dropped = match n.ints_from("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => chosen(&axes, x.ty().rank())?,
        None => n.ints(sizes(n, &x.shape()).equal(1))?.into_iter().map(|is_one| is_one == 1).collect(),
    };
    let axes = || x.shape().into_iter().zip(&dropped);
    let x = n.conform(x, &Vec::from_iter(axes().map(|(dim, &dropped)| if dropped { 1.into() } else { dim })));
    Ok(n.reshape(x, &Vec::from_iter(axes().filter(|&(_, &dropped)| !dropped).map(|(dim, _)| dim))))
}

fn unsqueeze<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (x, axes) = (n.input(0)?, n.ints_from("axes", 1)?.ok_or_else(|| error!(Format, "it needs axes"))?);
    let (added, mut own) = (chosen(&axes, x.ty().rank() + axes.len())?, x.shape().into_iter());
    Ok(n.reshape(
        x,
        &Vec::from_iter(added.into_iter().filter_map(|added| if added { Some(1.into()) } else { own.next() })),
    ))
}

fn transpose<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let x = n.input(0)?;
    Ok(x.transpose(n.get::<Vec<usize>>("perm", (0..x.ty().rank()).rev().collect())?))
}

fn tile<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (x, repeats) = (n.input(0)?, n.sizes(n.input(1)?)?);
    ensure!(repeats.len() == x.ty().rank(), Input, "it has {} repeats for {}", repeats.len(), x.ty());
    Ok(repeats.iter().enumerate().filter(|&(_, times)| *times != 1.into()).fold(x, |x, (axis, times)| {
        let (mut shape, mut copies) = (x.shape(), x.shape());
        copies.insert(axis.min(shape.len()), times.clone());
        shape.iter_mut().skip(axis).take(1).for_each(|dim| *dim = &*dim * times);
        n.reshape(x.unsqueeze(axis as isize).broadcast(copies), &shape)
    }))
}
