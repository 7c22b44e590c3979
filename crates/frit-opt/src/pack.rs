//! Choosing the encoding of constant matrices.

use std::collections::HashMap;

use frit_base::{Context, Result};
use frit_ir::{DType, Function, Id, Op, Weight};
use frit_quant::ggml::Encoding;
use frit_quant::{Format, Packed};

use crate::prune;
use crate::rewrite::{Uses, rewrite};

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
        Op::MatMul { transposed, .. } => transposed && user.inputs[1] == id && rank == 2,
        Op::RoutedMatMul { .. } => user.inputs[1] == id,
        Op::Gather { axis } => axis == 0 && rank == 2,
        _ => false,
    }
}

/// Makes every constant matrix on the right of a matmul a packed weight of `[outputs, inputs]`. No value changes.
pub fn pack(function: &Function) -> Result<Function> {
    pack_where(function, &|_| true)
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

/// Rounds the packed weights of matmuls and the embedding tables to the format that `choose` gives
/// for their present one. Integer formats meet int8 activations.
pub fn quantize(function: &Function, choose: impl Fn(Format) -> Format) -> Result<Function> {
    let uses = Uses::of(function);
    // A weight with another kind of user, such as an output, keeps its values.
    let chosen = |id: Id| {
        let weight = matrices(function, id)?;
        let by_rows = uses.all(id).iter().all(|user| user.is_some_and(|user| reads_rows(function, user, id)));
        let weight = packed(by_rows.then_some(weight)?).ok()?;
        Some((choose(*weight.format()), weight))
    };
    let mut converted = HashMap::new();
    rewrite(function, |out, index, mut node| {
        if let Some((format, source)) = chosen(Id::of(index)) {
            let rounded = source.converted(format).at(|| node.describe())?;
            let (_, rounded) = converted.entry(source.identity()).or_insert((source, rounded));
            node.op = Op::Constant { value: rounded.clone().into() };
        } else if let Op::MatMul { int8, .. } | Op::RoutedMatMul { int8 } = &mut node.op
            && let Some((format, _)) = chosen(function.nodes()[index].inputs[1])
        {
            *int8 = format.is_integer();
        }
        out.add(node)
    })
}
