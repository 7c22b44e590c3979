//! Attention without a cache.

use frit_ir::{Attention, DType, Tensor};

use super::Case;
use crate::Noise;

pub(super) fn cases() -> Vec<Case> {
    let (noise, mut cases) = (&mut Noise::new(7), Vec::new());
    let mut inputs = [&[5, 4, 6][..], &[9, 2, 6], &[9, 2, 3], &[4, 1, 9]].map(|shape| noise.floats(shape)).to_vec();
    inputs.extend([Tensor::vector(vec![2i64, 0, 3]), Tensor::vector(vec![6i64, 1, 2])]);
    cases.push(Case::new("attention", inputs, |_, x| {
        let options = [Attention::full(0.4), Attention::causal(0.4), Attention::causal(1.0).window(Some(2))];
        options
            .iter()
            .flat_map(|&options| [None, Some(x[3])].map(|bias| x[0].attention(x[1], x[2], x[4], x[5], bias, options)))
            .collect()
    }));
    cases.extend([[3, 5, 7, 4, 2, 6], [2, 37, 37, 2, 2, 32], [1, 1, 70, 3, 1, 20]].map(|sizes| even(noise, sizes)));
    cases.extend([uneven(noise), long(noise)]);
    cases
}

/// Equally long segments, with each form of a bias of four axes, and with masks that hide whole rows.
fn even(noise: &mut Noise, [segments, queries, keys, heads, groups, width]: [usize; 6]) -> Case {
    let shapes =
        [[segments * queries, heads, width], [segments * keys, groups, width], [segments * keys, groups, width]];
    let mut inputs = shapes.map(|shape| noise.floats(&shape)).to_vec();
    inputs.extend([queries, keys].map(|len| Tensor::vector(vec![len as i64; segments])));
    let biases = [
        [segments, heads, queries, keys],
        [segments, 1, queries, keys],
        [segments, 1, 1, keys],
        [1, heads, queries, keys],
        [1, 1, queries, 1],
    ];
    inputs.extend(biases.map(|shape| noise.floats(&shape)));
    let hidden = |at: usize| (at / keys).is_multiple_of(3) || at % keys % 4 == 1;
    let mask = (0..segments * queries * keys).map(|at| if hidden(at) { f32::MIN.into() } else { 0.0 });
    inputs.push(Tensor::from_f64(DType::F32, &[segments, 1, queries, keys], mask));
    let padding = (0..segments * keys).map(|at| if at % keys > 2 + at / keys { f64::NEG_INFINITY } else { 0.0 });
    inputs.push(Tensor::from_f64(DType::F32, &[segments, 1, 1, keys], padding));
    Case::new(format!("attention of {segments} x {queries} x {keys}"), inputs, |_, x| {
        let attend = |bias, options| x[0].attention(x[1], x[2], x[3], x[4], bias, options);
        let biased = x[5..].iter().map(|&bias| attend(Some(bias), Attention::full(0.3)));
        biased.chain([attend(None, Attention::full(0.3)), attend(Some(x[5]), Attention::causal(0.3))]).collect()
    })
}

/// Keys enough for several spans, with a window across their border, and a mask that hides all of the first.
fn long(noise: &mut Noise) -> Case {
    let mut inputs = [[40, 1, 6], [530, 1, 6], [530, 1, 3]].map(|shape| noise.floats(&shape)).to_vec();
    inputs.extend([40i64, 530].map(|len| Tensor::vector(vec![len])));
    inputs.push(Tensor::from_f64(
        DType::F32,
        &[530],
        (0..530).map(|at| if at < 300 { f64::NEG_INFINITY } else { 0.0 }),
    ));
    Case::new("attention to many keys", inputs, |_, x| {
        let (full, causal) = (Attention::full(2.0), Attention::causal(2.0));
        let ways = [(None, full), (Some(x[5]), full), (None, causal), (None, causal.window(Some(9)))];
        ways.map(|(bias, options)| x[0].attention(x[1], x[2], x[3], x[4], bias, options)).to_vec()
    })
}

/// Texts of several lengths on one token axis, with biases of up to three axes.
fn uneven(noise: &mut Noise) -> Case {
    let runs = [vec![33i64, 1, 18], vec![5]].map(|lengths| {
        let tokens = lengths.iter().sum::<i64>() as usize;
        let shapes = [&[tokens, 2, 16][..], &[tokens, 2, 16], &[tokens], &[tokens, tokens], &[2, tokens, tokens]];
        [&[Tensor::vector(lengths)][..], &shapes.map(|shape| noise.floats(shape))].concat()
    });
    Case::with_runs("attention of uneven texts", runs.to_vec(), |_, x| {
        let biases = [None, Some(x[3]), Some(x[4]), Some(x[5])];
        biases.map(|bias| x[1].attention(x[2], x[1], x[0], x[0], bias, Attention::full(0.25))).to_vec()
    })
}
