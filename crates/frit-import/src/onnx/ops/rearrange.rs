//! Ops that move or mask elements by their position.

use frit_base::{Result, ensure};
use frit_ir::{DType, Dim, Value, dims};

use super::Rule::{self, One};
use super::common::{axes_of, choice, flatten_before, number, rank};
use crate::onnx::node::{Node, move_axis, scalar};

pub const OPS: &[(&str, Rule)] = &[
    ("Trilu", One(triangle)),
    ("EyeLike", One(eye_like)),
    ("DepthToSpace", One(depth_to_space)),
    ("SpaceToDepth", One(space_to_depth)),
    ("ReverseSequence", One(reverse_sequence)),
    ("CenterCropPad", One(center_crop_pad)),
];

/// How far above the diagonal each element of the matrices of `x` is.
fn diagonals(x: Value<'_>) -> Value<'_> {
    x.graph().iota(x.dim(-1)) - x.graph().iota(x.dim(-2)).unsqueeze(1)
}

fn triangle<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (x, k) = (n.input(0)?, n.optional(1).map_or_else(|| n.graph.size(0), scalar));
    let kept = if n.get("upper", true)? { diagonals(x).greater_equal(k) } else { diagonals(x).less_equal(k) };
    Ok(kept.select(x, 0))
}

fn eye_like<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let x = n.input(0)?;
    n.shape::<2>(x)?;
    Ok(diagonals(x).equal(n.get("k", 0i64)?).cast(n.get("dtype", x.dtype())?))
}

/// The side of a block, and whether the channel comes before the place in the block.
fn block(n: &Node<'_>) -> Result<(Dim, bool)> {
    Ok((n.need::<usize>("blocksize")?.into(), choice(n, "mode", &[("DCR", false), ("CRD", true)])?))
}

fn depth_to_space<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (x, (side, channel_first)) = (n.input(0)?, block(n)?);
    let [batch, depth, height, width] = n.shape(x)?;
    let channels = depth / (&side * &side);
    let blocks = match channel_first {
        true => n.reshape(x, &dims![&batch, &channels, &side, &side, &height, &width]).transpose([0, 1, 4, 2, 5, 3]),
        false => n.reshape(x, &dims![&batch, &side, &side, &channels, &height, &width]).transpose([0, 3, 4, 1, 5, 2]),
    };
    Ok(blocks.reshape([batch, channels, height * &side, width * side]))
}

fn space_to_depth<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (x, (side, channel_first)) = (n.input(0)?, block(n)?);
    let [batch, channels, height, width] = n.shape(x)?;
    let (height, width) = (height / &side, width / &side);
    let blocks = n.reshape(x, &dims![&batch, &channels, &height, &side, &width, &side]);
    let order = if channel_first { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    Ok(blocks.transpose(order).reshape([batch, channels * &side * side, height, width]))
}

/// `x[time, batch, ..]` with the first `lengths[batch]` steps of each sequence reversed.
pub fn reverse_each<'g>(x: Value<'g>, lengths: Value<'g>) -> Value<'g> {
    let step = x.graph().iota(x.dim(0)).unsqueeze(1);
    let source = step.less(lengths).select(lengths - step - 1, step);
    flatten_before(x, 2).gather(0, source * x.dim(1) + x.graph().iota(x.dim(1)))
}

fn reverse_sequence<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let ([x, lengths], time) = (n.inputs()?, n.get("time_axis", 0usize)?);
    let is_valid = matches!((time, n.get("batch_axis", 1usize)?), (0, 1) | (1, 0)) && rank(x) > 1;
    ensure!(is_valid, Graph, "time and batch must be the first two axes");
    let steps = move_axis(x, time, 0);
    Ok(move_axis(reverse_each(steps, n.conform(lengths.cast(DType::I64), &[steps.dim(1)])), 0, time))
}

fn center_crop_pad<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [mut x, sizes] = n.inputs()?;
    let (axes, sizes) = (axes_of(&n.get("axes", Vec::from_iter(0..rank(x) as i64))?, x)?, n.sizes(sizes)?);
    ensure!(axes.len() == sizes.len(), Graph, "it needs {} sizes, not {}", axes.len(), sizes.len());
    for (axis, size) in axes.into_iter().map(|axis| axis as isize).zip(sizes) {
        let (lack, excess) = ((&size - x.dim(axis)).at_least(0), (x.dim(axis) - &size).at_least(0));
        x = n.pad(x, axis, &(&lack / 2), &(&lack - &lack / 2), number(x, 0.0)).slice(axis, excess / 2, size);
    }
    Ok(x)
}
