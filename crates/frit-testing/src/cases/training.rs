//! The gradients and the products of a decoder's training, at the edges of the CPU's tiles.

use frit_ir::{Attention, Op, Tensor};
use frit_quant::Format;

use super::Case;
use crate::Noise;

pub(super) fn cases() -> Vec<Case> {
    let noise = &mut Noise::new(11);
    vec![rows(noise), attention(noise), products(noise)]
}

fn rows(noise: &mut Noise) -> Case {
    let runs = [40, 0].map(|rows| {
        let floats = [&[rows, 1030][..], &[rows, 1030], &[1030], &[rows, 3]].map(|shape| noise.floats(shape));
        [&floats[..], &[noise.indices(&[rows], 1030)]].concat()
    });
    Case::with_runs("gradients of long rows", runs.to_vec(), |g, x| {
        let (rms, layer) = (x[0].rms_norm(x[2], 1e-5), x[0].layer_norm(x[2], x[2] * 2.0, 1e-5));
        let (heads, cotangent) = (x[0].reshape([x[0].dim(0), 103.into(), 10.into()]), x[1]);
        let turned = [true, false].map(|adjacent| heads.rope(x[3], x[3].sin(), adjacent).reshape(x[0].shape()));
        let by_x = [rms, x[0].softmax(), turned[0], turned[1]].map(|y| g.vjp(&[y], &[cotangent], &[x[0]]));
        let losses = x[0].cross_entropy(x[4]);
        let others = [
            g.vjp(&[rms], &[cotangent], &[x[2]]),
            g.vjp(&[layer], &[cotangent], &[x[0], x[2]]),
            g.vjp(&[losses], &[losses.sin()], &[x[0]]),
            vec![losses],
        ];
        [by_x, others].concat().concat()
    })
}

/// Segments longer than a block of queries, with more keys than queries, with fewer, and with none of either.
fn attention(noise: &mut Noise) -> Case {
    let mut inputs = [&[64, 4, 18][..], &[78, 2, 18], &[78, 2, 5], &[64, 4, 5], &[4, 1, 78]]
        .map(|shape| noise.floats(shape))
        .to_vec();
    inputs.extend([vec![53i64, 0, 9, 2], vec![70, 5, 3, 0]].map(Tensor::vector));
    Case::new("gradients of attention over blocks", inputs, |g, x| {
        let pull = |bias, options, by| g.vjp(&[x[0].attention(x[1], x[2], x[5], x[6], bias, options)], &[x[3]], by);
        let gradients = [
            pull(None, Attention::causal(0.3), &x[..3]),
            pull(Some(x[4]), Attention::causal(0.3).window(Some(7)), &x[..2]),
            pull(None, Attention::full(0.3).window(Some(20)), &x[2..3]),
        ];
        gradients.concat()
    })
}

/// Computed matrices that are too large to be laid out at once, and a weight that is wider than a slab.
fn products(noise: &mut Noise) -> Case {
    let inputs = [&[73, 260][..], &[260, 530], &[2, 2100]].map(|shape| noise.floats(shape));
    let weight = noise.packed(&[270, 2100], Format::Q4_K);
    Case::new("large products", inputs.to_vec(), |g, x| {
        let (weight, flipped) = (g.constant(weight), x[1].reshape([530, 260]));
        let hidden = g.apply(Op::MatMul { transposed: true, int8: false }, &[x[2], weight]);
        let of_factor = x[0].transpose([1, 0]).matmul(x[0].slice(1, 3, 20));
        vec![x[0].matmul(x[1]), x[0].linear(flipped), hidden.matmul(weight), of_factor, x[0].transpose([1, 0])]
    })
}
