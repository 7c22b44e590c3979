//! Branches, loops, and sizes that only a run shows.

use frit_ir::text::parse;
use frit_ir::{DType, Tensor, Value, Weights, dims};

use super::Case;
use crate::Noise;

pub(super) fn cases() -> Vec<Case> {
    let noise = &mut Noise::new(9);
    [branches_and_loops, measured, recurrent, growing].iter().map(|case| case(noise)).collect()
}

fn branches_and_loops(noise: &mut Noise) -> Case {
    let runs = [(0i64, 2), (5, 3)].map(|(count, len)| vec![Tensor::scalar(count), noise.floats(&[len])]);
    Case::with_runs("control flow", runs.to_vec(), |g, x| {
        let any = x[0].greater(0);
        let mut results = g.branch(any, &x[1..], |v| vec![v[0].exp(), v[0].sum(0)], |v| vec![-v[0], v[0].max(0)]);
        results.extend(g.repeat(any, &[x[0], x[1], x[1]], |v| vec![v[0].greater(1), v[0] - 1, v[1] * 0.5 + v[2]]));
        let known = g.scalar(DType::Bool, 1.0);
        results.extend(g.branch(known, &[x[1].cast(DType::F64)], |v| vec![v[0].softmax()], |v| vec![v[0]]));
        results
    })
}

/// Runs with a count, and with rows of five floats.
fn counts(noise: &mut Noise) -> Vec<Vec<Tensor>> {
    [(3i64, 4), (0, 2), (6, 7), (1, 3)]
        .map(|(count, rows)| vec![Tensor::scalar(count), noise.floats(&[rows, 5])])
        .to_vec()
}

fn measured(noise: &mut Noise) -> Case {
    Case::with_runs("measured sizes", counts(noise), |g, x| {
        let (flat, rows) = (x[1].reshape([-1]), g.size(x[1].dim(0)).measure("rows"));
        let positive = flat.greater(0.0).cast(DType::I64);
        let found = positive.argsort(true).slice(0, 0, positive.sum(0).squeeze(0).measure("found"));
        let results = g.branch(
            x[0].greater(2),
            &x[..1],
            |v| vec![v[0].graph().iota(v[0].measure("either")), v[0].graph().size((v[0] + 1).measure("private"))],
            |v| vec![v[0].graph().iota((v[0] + 9).measure("either")), v[0]],
        );
        // Nothing but a size comes of this one.
        g.branch(x[0].greater(0), &x[..1], |v| size_alone(v[0] * 2), |v| size_alone(v[0] + 5));
        vec![
            flat.gather(0, found),
            flat.conform(dims![5, &rows]),
            x[1].stretch(dims![&rows, 5]) + x[1].slice(0, 0, 1).stretch(dims![&rows, 5]),
            results[0] + g.iota("either"),
            results[1],
            g.iota("alone"),
        ]
    })
}

fn size_alone(size: Value<'_>) -> Vec<Value<'_>> {
    size.measure("alone");
    vec![size.graph().scalar(DType::F32, 0.0)]
}

/// A recurrent layer whose weights are constants outside the loop, and whose carried values trade places.
fn recurrent(noise: &mut Noise) -> Case {
    Case::with_runs("recurrent loop", counts(noise), |g, x| {
        let [a, b, weights] = [[1, 5], [1, 5], [5, 5]].map(|shape| g.constant(noise.floats(&shape)));
        let step = g.scalar(DType::I64, 0.0);
        let results = g.scan(step.less(x[0]), &[step, a, b, weights, x[1], x[0]], "steps", 2, |v| {
            let (next, hidden) = (v[0] + 1, (v[1].matmul(v[3]) + v[4].gather(0, v[0]) + v[2]).tanh());
            let odd = (v[0] % 2).equal(1);
            let mixed = v[0].graph().branch(odd, &[hidden, v[3]], |v| vec![v[0].linear(v[1])], |v| vec![v[0]]);
            vec![next.less(v[5]), next, hidden, v[1], mixed[0], v[4].sum(1)]
        });
        [results, vec![g.iota("steps")]].concat()
    })
}

const GROWING: &str = "frit graph 1
input count: i64[]
input x: f32[rows, 5]
zero = i64[] {0}
none = slice(x, axis=0, start=0, len=0)
any = less(zero, count)
loop = while(any, zero, none, x, count, trips=trips, stacked=1, body={
  input step: i64[]
  input all: f32[length, 5]
  input x: f32[rows, 5]
  input count: i64[]
  one = i64[] {1}
  next = add(step, one)
  again = less(next, count)
  more = concat(all, x, axis=0)
  %width = measure(count, size=width)
  row = iota(len=width)
  output again = again
  output step = next
  output all = more
  output row = row
})
sizes = iota(len=length + trips + width)
output all = loop[1]
output rows = loop[2]
output sizes = sizes";

/// A carried value that grows, and a stacked one whose size the body measures.
fn growing(noise: &mut Noise) -> Case {
    let function = parse(GROWING, &Weights::new()).expect("a valid graph");
    Case { name: "growing loop".into(), function, runs: counts(noise) }
}
