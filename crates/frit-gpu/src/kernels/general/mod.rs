//! Every op that neither multiplies matrices nor keeps state, in every type.
//!
//! A few generators do it all: an [`element`] is a value of any type, and a [`walk`] finds it in each operand.

mod axis;
mod element;
mod indexing;
mod map;
mod rows;
mod sort;
mod top;
mod walk;

use frit_base::Result;
use frit_ir::{DType, Node, Op};

pub(crate) use self::element::narrowed;
pub(crate) use self::map::of_floats;
pub(crate) use self::top::Top;
use super::{Run, Setup};

/// The most trips that one loop of a thread is given. Software Vulkan stops a thread after 65,535 in all.
const MAX_TRIPS: usize = 1 << 14;

/// Composites of another type than `f32` are rare, and are defined to round after each of their parts.
pub(crate) fn covers(node: &Node) -> bool {
    match &node.op {
        Op::RmsNorm { .. } | Op::LayerNorm { .. } | Op::Softmax | Op::Hadamard { .. } | Op::Rope { .. } => {
            node.types[0].dtype == DType::F32
        }
        Op::Pool { windows, .. } => !windows.is_empty() && windows.iter().all(|window| window.size <= MAX_TRIPS),
        Op::Elementwise { formula } => map::is_plain(formula),
        _ => false,
    }
}

pub(crate) fn choose(setup: &mut Setup<'_>) -> Result<Option<Run>> {
    let node = setup.node;
    Ok(Some(match node.op {
        Op::Iota { .. } => map::iota(setup),
        Op::Unary { .. } | Op::Binary { .. } | Op::Select | Op::Cast { .. } => map::elementwise(setup),
        Op::Broadcast { .. } | Op::Stretch { .. } => map::broadcast(setup),
        Op::Transpose { ref axes } => map::transpose(setup, axes.clone()),
        Op::Slice { axis, ref start, .. } => map::slice(setup, axis, start.clone()),
        Op::Concat { axis } => map::concat(setup, axis),
        Op::Gather { axis } => indexing::gather(setup, Some(axis)),
        Op::Pick => indexing::gather(setup, None),
        Op::Scatter { combine } => indexing::scatter(setup, combine),
        Op::Reduce { kind, axis } => axis::reduce(setup, kind, axis),
        Op::CumSum { axis } => axis::cumsum(setup, axis),
        Op::ArgSort { descending } => sort::argsort(setup, descending),
        _ if !covers(node) => return Ok(None),
        Op::Elementwise { .. } => map::elementwise(setup),
        Op::Pool { kind, ref windows } => axis::pool(setup, kind, windows.clone()),
        Op::RmsNorm { epsilon } | Op::LayerNorm { epsilon } => rows::norm(setup, epsilon),
        Op::Softmax => rows::softmax(setup),
        Op::Hadamard { block } => rows::hadamard(setup, block),
        Op::Rope { adjacent } => rows::rope(setup, adjacent),
        _ => return Ok(None),
    }))
}

/// The number of elements before `axis`, along it and after it.
fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}

/// The number of rows, and their length.
fn as_rows(shape: &[usize]) -> [usize; 2] {
    let [rows, len, _] = around(shape, shape.len() - 1);
    [rows, len]
}
