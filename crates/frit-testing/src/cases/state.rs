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
        (Storage::Q8, Attention::causal(1.5).window(Some(100)), [2, 1, 20, 17]),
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
    cases.extend(recurrent(noise));
    cases
}

fn recurrent(noise: &mut Noise) -> Vec<Case> {
    let steps: &[&[_]] = &[&[(0, 0, 9)], &[(2, 0, 2), (0, 9, 1), (1, 0, 0)], &[(0, 10, 1), (2, 2, 5)], &[(0, 0, 3)]];
    let runs = runs(noise, steps, &[&[2, 5], &[2, 5], &[6, 37], &[6], &[6]]);
    let mut cases = vec![Case::with_runs("recurrent state", runs, |g, x| {
        let (segments, gates) = (Segments { slots: x[0], past: x[1], lengths: x[2] }, [x[6].sigmoid(), x[7].sigmoid()]);
        let mut results = [false, true]
            .map(|tiled| {
                x[3].delta_rule(&format!("memory {tiled}"), x[4] * 0.5, x[5], gates[0], gates[1], tiled, segments)
            })
            .to_vec();
        for name in ["window", "watched window"] {
            results.push(x[5].reshape([-1, 222]).causal_conv(name, g.constant(noise.floats(&[4, 222])), segments));
        }
        // A second reader keeps the last state from being updated in place.
        results.push(g.apply(Op::Load { state: 3 }, &[x[0], x[1] + x[2]]));
        results
    })];
    let mut inputs = [&[4, 1, 3][..], &[4, 1, 3], &[4, 2, 16], &[4, 2], &[4, 2], &[2, 2, 3, 16]]
        .map(|shape| noise.floats(shape))
        .to_vec();
    inputs.push(Tensor::vector(vec![1i64, 3]));
    cases.push(Case::new("delta rule with its memory as an input", inputs, |g, x| {
        g.apply_many(Op::DeltaRule { tiled: false }, x, 2)
    }));
    cases
}
