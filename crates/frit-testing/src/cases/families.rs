//! The gradients of experts and of delta nets, at the edges of the CPU's tiles.

use frit_ir::{DType, Op, Tensor};
use frit_quant::Format;

use super::Case;
use crate::Noise;

pub(super) fn cases() -> Vec<Case> {
    let noise = &mut Noise::new(12);
    [experts(noise), frozen_experts(noise), convolution(noise), delta_rule(noise)].map(Case::gradient).into()
}

/// One expert has more than a block of choices in the last run, and one never has any.
fn experts(noise: &mut Noise) -> Case {
    let run = |noise: &mut Noise, [tokens, n, k, used]: [usize; 4]| {
        vec![noise.floats(&[tokens, 2, k]), noise.floats(&[3, n, k]), noise.indices(&[tokens, 2], used)]
    };
    let runs = [[2, 135, 5, 2], [2, 3, 260, 2], [0, 2, 3, 2], [70, 2, 3, 1]].map(|sizes| run(noise, sizes)).into();
    Case::with_runs("computed experts", runs, |_, x| {
        [x[0], x[0].slice(1, 1, 1)].map(|rows| rows.routed_linear(x[1], x[2])).into()
    })
}

fn frozen_experts(noise: &mut Noise) -> Case {
    let weights = noise.packed(&[2, 70, 288], Format::Q8_0);
    Case::new("frozen experts", vec![noise.floats(&[2, 1, 288]), noise.indices(&[2, 2], 2)], |g, x| {
        vec![x[0].routed_linear(g.constant(weights), x[1])]
    })
}

/// Two of the segments are shorter than the window.
fn convolution(noise: &mut Noise) -> Case {
    let floats = [&[6, 259][..], &[4, 259], &[3, 3, 259]].map(|shape| noise.floats(shape));
    let inputs = [&floats[..], &[Tensor::vector(vec![5i64, 0, 1])]].concat();
    Case::new("a wide causal conv", inputs, |g, x| g.apply_many(Op::CausalConv, x, 2))
}

/// The first segment has two spans.
fn delta_rule(noise: &mut Noise) -> Case {
    let shapes: [&[usize]; 6] = [&[6, 2, 3], &[6, 2, 3], &[6, 4, 17], &[6, 4], &[6, 4], &[3, 4, 3, 17]];
    let floats = shapes.map(|shape| noise.between(DType::F32, shape, -0.7, 0.9));
    let inputs = [&floats[..], &[Tensor::vector(vec![5i64, 0, 1])]].concat();
    Case::new("delta rules with shared keys", inputs, |g, x| {
        [false, true].into_iter().flat_map(|tiled| g.apply_many(Op::DeltaRule { tiled }, x, 2)).collect()
    })
}
