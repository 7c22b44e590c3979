//! The composites that carry a state along each segment.

use super::places;
use crate::{DType, Value, dims};

pub(super) fn convolution<'g>(
    x: Value<'g>,
    weights: Value<'g>,
    window: Value<'g>,
    lengths: Value<'g>,
) -> Vec<Value<'g>> {
    let (graph, count, kept) = (x.graph(), window.dim(0), window.dim(1));
    let all = window.reshape([&count * &kept, x.dim(1)]).concat(&[x], 0);
    let starts = lengths.cumsum(0) - lengths;
    // For each segment and offset, `len` rows from `kept` before that offset. Those before the segment are in its window.
    let rows = |segment: Value<'g>, offset: Value<'g>, len| {
        let (segment, at) = (segment.unsqueeze(1), offset.unsqueeze(1) + graph.iota(len));
        let in_x = starts.gather(0, segment) + at + (&count - 1) * &kept;
        all.gather(0, at.less(kept.clone()).select(segment * kept.clone() + at, in_x))
    };
    let (segment, _) = places(x, lengths);
    let taps = rows(segment, graph.iota(x.dim(0)) - starts.gather(0, segment), &kept + 1);
    vec![(taps * weights).sum(1).squeeze(1), rows(graph.iota(&count), lengths, kept.clone())]
}

pub(super) fn delta_rule<'g>(
    rows: [Value<'g>; 5],
    memory: Value<'g>,
    lengths: Value<'g>,
    tiled: bool,
) -> Vec<Value<'g>> {
    let [q, k, v, decay, beta] = rows;
    let (graph, groups, heads) = (q.graph(), q.dim(1), v.dim(1));
    let group = if tiled { graph.iota(&heads) % groups } else { graph.iota(&heads) / (&heads / groups) };
    let (first, segment) = (graph.scalar(DType::I64, 0.0), places(q, lengths).0);
    let arguments = [first, v, memory, segment, q.gather(1, group), k.gather(1, group), v, decay, beta];
    let results = graph.repeat(first.less(q.dim(0)), &arguments, |arguments| {
        let (token, out, memories, graph) = (arguments[0], arguments[1], arguments[2], arguments[0].graph());
        let [segment, q, k, v, decay, beta] = std::array::from_fn(|index| arguments[3 + index].gather(0, token));
        let [decay, beta] = [decay, beta].map(|each| each.reshape(dims![each.dim(0), 1, 1]));

        let memory = memories.gather(0, segment) * decay;
        let change = (v.unsqueeze(1) - k.unsqueeze(1).matmul(memory)) * beta;
        let memory = memory + k.unsqueeze(2) * change;
        let recalled = q.unsqueeze(1).matmul(memory).squeeze(1);

        let out = graph.iota(out.dim(0)).equal(token).unsqueeze(1).unsqueeze(1).select(recalled, out);
        let is_own = graph.iota(memories.dim(0)).equal(segment).reshape(dims![memories.dim(0), 1, 1, 1]);
        vec![(token + 1).less(out.dim(0)), token + 1, out, is_own.select(memory, memories)]
    });
    results[1..].to_vec()
}
