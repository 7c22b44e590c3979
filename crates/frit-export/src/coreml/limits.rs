//! What Core ML cannot hold or compute.

use frit_ir::{Binary, DType, Dim, Function, Node, Op, Type, Weight};

use super::mil::Sizes;
use super::proto::DataType;

pub(super) const MAX_RANK: usize = 5;
/// The longest row whose keys for a stable sort fit in `int32`.
const MAX_SORTED: i64 = 1 << 15;

/// The type that stands for one of frit's.
pub(super) const fn held_as(dtype: DType) -> DataType {
    match dtype {
        DType::Bool => DataType::Bool,
        DType::F16 => DataType::Float16,
        _ if dtype.is_float() => DataType::Float32,
        _ => DataType::Int32,
    }
}

/// The least and the greatest value of an integer type that `int32` stands for.
pub(super) fn range(dtype: DType) -> Option<(f64, f64)> {
    let (least, most) = match dtype {
        DType::I8 => (i8::MIN.into(), i8::MAX.into()),
        DType::U8 => (0, u8::MAX.into()),
        DType::I16 => (i16::MIN.into(), i16::MAX.into()),
        DType::U16 => (0, u16::MAX.into()),
        DType::I32 | DType::I64 => (i32::MIN, i32::MAX),
        _ => return None,
    };
    Some((least.into(), most.into()))
}

/// What stands in the way of a node, if anything does.
pub(super) fn lacks(function: &Function, node: &Node, sizes: &Sizes) -> Option<String> {
    let types = || node.types.iter().chain(node.inputs.iter().map(|&id| function.ty(id)));
    let dims = || node.types.iter().flat_map(|ty| &ty.shape);
    let any = |dim: &Dim, is: fn(i64) -> bool| sizes.values(dim).into_iter().any(is);
    let is_held = |dtype| matches!(dtype, DType::Bool | DType::F16 | DType::F32) || range(dtype).is_some();
    let label = node.op.label();

    if is_left_out(function, node) {
        return None;
    }
    if let Some(Type { dtype, .. }) = types().find(|ty| !is_held(ty.dtype)) {
        return Some(format!("values of {dtype}"));
    }
    let flaw = match &node.op {
        _ if node.types.iter().any(|ty| ty.rank() > MAX_RANK) => format!("{label} with more than {MAX_RANK} axes"),
        _ if dims().any(|dim| any(dim, |size| size == 0)) => format!("{label} with no elements"),
        op if dims().chain(op.dims()).any(|dim| any(dim, |size| i32::try_from(size).is_err())) => {
            format!("{label} with a size past int32")
        }
        Op::Constant { value: Weight::Dense(tensor) }
            if tensor.dtype() == DType::I64 && tensor.to_f64().iter().any(|&x| f64::from(x as i32) != x) =>
        {
            "a constant past int32".into()
        }
        Op::Binary {
            kind: Binary::Pow | Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight,
        } if node.types[0].dtype.is_integer() => {
            format!("{label} of integers")
        }
        Op::ArgSort { .. } if dims().next_back().is_some_and(|len| any(len, |len| len > MAX_SORTED)) => {
            format!("argsort of more than {MAX_SORTED} elements a row")
        }
        _ => return None,
    };
    Some(flaw)
}

/// Whether a node is an input that gives neither a value nor a size.
fn is_left_out(function: &Function, node: &Node) -> bool {
    let outputs = function.outputs.iter().map(|(_, id)| id);
    let mut read = function.nodes().iter().flat_map(|node| &node.inputs).chain(outputs);
    matches!(node.op, Op::Input { .. }) && node.types[0].sizes().is_some() && read.all(|&id| function.node(id) != node)
}
