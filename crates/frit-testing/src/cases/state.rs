//! Ops that keep state between runs.

use frit_ir::{Attention, Op, Segments, Storage, Tensor};

use super::Case;
use crate::Noise;

/// `(slot, past, length)` of each segment of each step: prompts, a batch, and a step back, across pages and spans.
const STEPS: &[&[(i64, i64, i64)]] =
    &[&[(0, 0, 70)], &[(2, 0, 3), (0, 70, 200)], &[(0, 270, 1), (1, 0, 0), (2, 3, 1)], &[(0, 254, 4)], &[(2, 0, 2)]];

/// For each step: slots, past and lengths, then a tensor of each of the shapes for each token.
fn runs(noise: &mut Noise, steps: &[&[(i64, i64, i64)]], shapes: &[&[usize]]) -> Vec<Vec<Tensor>> {
    let run = |segments: &&[(i64, i64, i64)]| {
        let (slots, past, lengths): (Vec<i64>, Vec<i64>, Vec<i64>) = segments.iter().copied().collect();
        let tokens = lengths.iter().sum::<i64>() as usize;
        let rows = shapes.iter().map(|shape| noise.floats(&[&[tokens], *shape].concat()));
        [slots, past, lengths].map(Tensor::vector).into_iter().chain(rows).collect()
    };
    steps.iter().map(run).collect()
}

pub(super) fn cases() -> Vec<Case> {
    let (noise, mut cases) = (&mut Noise::new(3), Vec::new());
    let kinds = [
        (Storage::F16, Attention::causal(0.9), [3, 1, 20, 70]),
        (Storage::F32, Attention::causal(2.0).window(Some(21)), [2, 2, 16, 5]),
        (Storage::F16, Attention::full(1.0), [4, 2, 3, 16]),
    ];
    for (storage, options, [heads, groups, width, out]) in kinds {
        let runs = runs(noise, STEPS, &[&[heads, width], &[groups, width], &[groups, out]]);
        let mut case = Case::with_runs(format!("cached attention {storage:?} {options:?}"), runs, |g, x| {
            let segments = Segments { slots: x[0], past: x[1], lengths: x[2] };
            let attended = g.cache("cache", groups, width, out).attend(x[3], x[4], x[5], segments, options);
            let [keys, values] =
                [0, 1].map(|state| g.apply(Op::Read { state, size: "held".into() }, &[x[0], x[1] + x[2]]));
            vec![attended, keys, values * 2.0]
        });
        case.function.set_cache_storage(storage);
        cases.push(case);
    }
    cases
}
