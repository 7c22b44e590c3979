//! Gradients of composites. Each kernel is only a speed-up: a gradient that has none runs as its decomposition.
//!
//! A kernel gets the composite's inputs and then the cotangents, and has a result for each of the places `by`.

mod attention;
mod recurrent;
mod routed;
mod rows;
mod windows;

use frit_base::Result;
use frit_ir::{Function, Node, Op};

use super::{Kernel, Tuned, gives_floats};
use crate::Cpu;
use crate::arena::Room;

/// Whether there is a kernel for a `gradient` node.
pub(super) fn covers(node: &Node) -> bool {
    let Op::Gradient { of, by } = &node.op else { return false };
    gives_floats(node)
        && match **of {
            Op::RmsNorm { .. } | Op::LayerNorm { .. } | Op::Softmax | Op::Hadamard { .. } | Op::CrossEntropy => true,
            Op::RoutedMatMul { .. } | Op::CausalConv | Op::DeltaRule { .. } => true,
            Op::Rope { .. } => by == &[0],
            Op::Attention { .. } => by.iter().all(|&place| place < 3),
            Op::Conv { ref windows, .. } | Op::ConvTranspose { ref windows, .. } | Op::Pool { ref windows, .. } => {
                windows.len() <= super::convolution::AXES
            }
            _ => false,
        }
}

/// The kernel for a node that it [`covers`].
pub(super) fn choose(function: &Function, node: &Node, cpu: &Cpu) -> Result<Kernel> {
    let Op::Gradient { of, by } = node.op.clone() else { return Ok(Kernel::Reference) };
    let tuned: Tuned = match *of {
        Op::RmsNorm { epsilon } | Op::LayerNorm { epsilon } => Box::new(move |call| rows::norm(call, epsilon, &by)),
        Op::Softmax => Box::new(rows::softmax),
        Op::CrossEntropy => Box::new(rows::cross_entropy),
        Op::Hadamard { block } => Box::new(move |call| super::rows::rotate(call, 1, block)),
        Op::Rope { adjacent } => Box::new(move |call| super::rows::rope(call, 3, adjacent, -1.0)),
        Op::Attention { options } => Box::new(move |call| attention::gradient(call, options, &by)),
        Op::Conv { windows, groups } => Box::new(move |call| windows::convolution(call, &windows, groups, false, &by)),
        Op::ConvTranspose { windows, groups } => {
            Box::new(move |call| windows::convolution(call, &windows, groups, true, &by))
        }
        Op::Pool { kind, windows } => Box::new(move |call| windows::pool(call, kind, &windows)),
        Op::RoutedMatMul { .. } => routed::compile(function, node, by, cpu)?,
        Op::CausalConv => Box::new(move |call| recurrent::convolution(call, &by)),
        Op::DeltaRule { tiled } => Box::new(move |call| recurrent::delta_rule(call, tiled, &by)),
        _ => return Ok(Kernel::Reference),
    };
    Ok(Kernel::Tuned(tuned))
}

/// The gradient by each of the first `N` inputs. One that is not wanted is empty.
fn results<'a, const N: usize>(outputs: &'a mut [Room], by: &[usize]) -> [&'a mut [f32]; N] {
    let mut results: [&mut [f32]; N] = std::array::from_fn(|_| &mut [][..]);
    outputs.iter_mut().zip(by).for_each(|(room, &place)| results[place] = room.values_mut());
    results
}
