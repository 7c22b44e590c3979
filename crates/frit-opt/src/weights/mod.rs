//! The passes of a bake, which look at the values of weights. None widens or rounds a weight, except
//! that [`fold_affine`] and [`fold_scales`] round `f32` products once.

mod affine;
mod codes;
mod dead;
mod equal;
mod scales;

use frit_base::Result;
use frit_ir::{Function, Id, Node, Op, Weight};
use frit_quant::{Format, Packed};

pub use affine::fold_affine;
pub use codes::pack_codes;
pub use dead::{drop_dead_units, skip_zero_matmuls};
pub use equal::Equals;
pub use scales::fold_scales;

use crate::fold::{REPEATED, fold_where, only_repeats};
use crate::pack::{matrix, pack_where};
use crate::rewrite::rewrite;

/// The weight of `node`, if it multiplies by one packed matrix of `[outputs, inputs]`.
fn weight_of<'a>(function: &'a Function, node: &Node) -> Option<&'a Packed> {
    let Op::MatMul { transposed: true, .. } = node.op else { return None };
    if let Weight::Packed(packed) = matrix(function, node.inputs[1])? { Some(packed) } else { None }
}

/// Whether a weight is stored narrower than the `f32` that arithmetic on it would give.
fn is_narrow(value: &Weight) -> bool {
    matches!(value, Weight::Packed(packed) if *packed.format() != Format::F32)
}

/// Folds the arithmetic on weights alone, except where the result would be a wider copy of a weight.
/// Unless it `may_copy`, only small results are folded.
pub fn fold_weights(function: &Function, may_copy: bool) -> Result<Function> {
    fold_where(function, &move |node, inputs, size| match node.op {
        _ if !may_copy && size > REPEATED => false,
        Op::Cast { .. } | Op::Dequantize { .. } => size <= inputs[0].size() || inputs[0].shape().is_empty(),
        _ => !only_repeats(node, inputs, size) && !inputs.iter().any(is_narrow),
    })
}

/// Gives the weights of matmuls the layout that kernels read, transposing those that are plain floats.
pub fn lay_out(function: &Function) -> Result<Function> {
    pack_where(function, &|value| !matches!(value, Weight::Packed(packed) if packed.format().plain().is_none()))
}

fn map_packed(function: &Function, mut map: impl FnMut(&Packed) -> Result<Option<Packed>>) -> Result<Function> {
    rewrite(function, |out, index, mut node| {
        if let Some(Weight::Packed(packed)) = function.constant(Id::of(index))
            && let Some(mapped) = map(packed)?
        {
            node.op = Op::Constant { value: mapped.into() };
        }
        out.add(node)
    })
}

/// Packs float weights that are exactly binary or ternary into one or two bits. They still meet `f32` activations.
pub fn pack_few_valued(function: &Function) -> Result<Function> {
    map_packed(function, Packed::few_valued)
}

/// Widens every packed weight to `f32`, which then meets `f32` activations.
pub fn widen(function: &Function) -> Result<Function> {
    let widened = map_packed(function, |packed| packed.converted(Format::F32).map(Some))?;
    rewrite(&widened, |out, _, mut node| {
        if let Op::MatMul { int8, .. } | Op::RoutedMatMul { int8 } = &mut node.op {
            *int8 = false;
        }
        out.add(node)
    })
}
