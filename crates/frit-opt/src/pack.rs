//! Choosing the encoding of constant matrices.

use std::collections::{HashMap, HashSet};

use frit_base::Result;
use frit_ir::{DType, Function, Id, Op, Weight};
use frit_quant::ggml::Encoding;
use frit_quant::{Format, Packed};

use crate::rewrite::{Uses, rewrite};
use crate::{Substitute, prune, substitute};

/// The constant `f32` matrix at `id`, if that is what it is.
pub(crate) fn matrix(function: &Function, id: Id) -> Option<&Weight> {
    matrices(function, id).filter(|value| value.shape().len() == 2)
}

/// The constant `f32` matrix, or stack of them, at `id`.
fn matrices(function: &Function, id: Id) -> Option<&Weight> {
    function
        .constant(id)
        .filter(|value| value.dtype() == DType::F32 && value.shape().len() >= 2 && !value.shape().contains(&0))
}

pub(crate) fn packed(value: &Weight) -> Result<Packed> {
    match value {
        Weight::Dense(tensor) => Encoding::F32.weight(tensor.shape(), tensor.shared_bytes().clone()),
        Weight::Packed(packed) => Ok(packed.clone()),
    }
}

/// Floats keep their type. Anything else is widened, since its scales run along the rows.
fn transposed(value: &Weight) -> Result<Packed> {
    let packed = packed(value)?;
    if packed.format().plain().is_some() { packed } else { packed.converted(Format::F32)? }.transposed()
}

/// Whether `user` reads the weight `id` a row at a time, as panels allow.
fn reads_rows(function: &Function, user: usize, id: Id) -> bool {
    let (user, rank) = (&function.nodes()[user], function.ty(id).rank());
    match user.op {
        Op::MatMul { transposed, .. } => transposed && user.inputs[0] != id && rank == 2,
        Op::RoutedMatMul { .. } | Op::Conv { .. } | Op::ConvTranspose { .. } => user.inputs[0] != id,
        Op::Gather { axis } => axis == 0 && rank == 2,
        _ => false,
    }
}

/// Makes every constant matrix on the right of a matmul a packed weight of `[outputs, inputs]`. No value changes.
///
/// A packed weight that matmuls read both ways, as a layer and its gradient do, stays as it is: one copy serves both.
pub fn pack(function: &Function) -> Result<Function> {
    let read_by = |is_reader: fn(&Op) -> bool| -> HashSet<usize> {
        let readers = function.nodes().iter().filter(|node| is_reader(&node.op));
        let weights = readers.filter_map(|node| function.constant(node.inputs[1]));
        weights.filter_map(|weight| if let Weight::Packed(it) = weight { Some(it.identity()) } else { None }).collect()
    };
    // Only the kernels that read rows take int8 activations.
    let kept = &read_by(|op| matches!(op, Op::MatMul { transposed: true, .. }))
        - &read_by(|op| matches!(op, Op::MatMul { transposed: false, int8: true }));
    pack_where(function, &|value| !matches!(value, Weight::Packed(packed) if kept.contains(&packed.identity())))
}

/// [`pack`], transposing only the weights that `may_transpose` allows.
pub(crate) fn pack_where(function: &Function, may_transpose: &dyn Fn(&Weight) -> bool) -> Result<Function> {
    let (uses, mut flipped) = (Uses::of(function), HashMap::new());
    let is_weight = |id: Id| {
        let multiplies = |user: usize| !matches!(function.nodes()[user].op, Op::Gather { .. });
        uses.all(id).iter().flatten().any(|&user| multiplies(user) && reads_rows(function, user, id))
    };
    prune(&rewrite(function, |out, index, mut node| {
        if let Some(value) = matrices(function, Id::of(index)).filter(|_| is_weight(Id::of(index))) {
            node.op = Op::Constant { value: packed(value)?.into() };
        } else if let Op::MatMul { transposed: false, int8 } = node.op
            && let old = function.nodes()[index].inputs[1]
            && let Some(value) = matrix(function, old).filter(|value| may_transpose(value))
        {
            let weight = match flipped.get(&old) {
                Some(&weight) => weight,
                None => out.constant(function.node(old), transposed(value)?)?,
            };
            flipped.insert(old, weight);
            (node.op, node.inputs[1]) = (Op::MatMul { transposed: true, int8 }, weight);
        }
        out.add(node)
    })?)
}

/// The weight at `id`, if matmuls and look-ups read its rows and nothing else uses it. One with another kind of
/// user, such as an output or a convolution, keeps its values.
pub(crate) fn roundable(function: &Function, uses: &Uses, id: Id) -> Option<Packed> {
    let weight = matrices(function, id)?;
    let convolves = |user: usize| matches!(function.nodes()[user].op, Op::Conv { .. } | Op::ConvTranspose { .. });
    let by_rows =
        uses.all(id).iter().all(|user| user.is_some_and(|user| reads_rows(function, user, id) && !convolves(user)));
    packed(by_rows.then_some(weight)?).ok()
}

/// Rounds the packed weights of matmuls and the embedding tables to the format that `choose` gives
/// for their present one. Integer formats meet int8 activations.
pub fn quantize(function: &Function, choose: impl Fn(Format) -> Format) -> Result<Function> {
    let mut converted = HashMap::new();
    substitute(function, &mut |source| {
        let rounded = source.converted(choose(*source.format()))?;
        let (_, weight) = converted.entry(source.identity()).or_insert((source.clone(), rounded));
        Ok(Some(Substitute { weight: weight.clone(), rotation: None, int8: Some(weight.format().is_integer()) }))
    })
}
