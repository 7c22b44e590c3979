//! The gradients of branches and loops. Both compute their bodies again, rather than keep what is inside them.

use frit_base::{Result, ensure};

use super::{or_zeros, pull};
use crate::{Function, Name, Op, Value};

/// The gradients of `body` by the arguments at the places `by`. `given` are its arguments, and then a cotangent for
/// each of the `seeded` outputs.
fn backward<'b>(
    body: &Function,
    known: &[Name],
    given: &[Value<'b>],
    seeded: &[usize],
    by: &[usize],
) -> Vec<Value<'b>> {
    let (graph, (arguments, cotangents)) = (given[0].graph(), given.split_at(given.len() - seeded.len()));
    let outputs = graph.replay(body, arguments, body.outputs.len(), known);
    let seeds: Vec<_> = seeded.iter().map(|&output| outputs[output]).zip(cotangents.iter().copied()).collect();
    let inputs = pick(arguments, by);
    or_zeros(pull(graph, &seeds, &inputs, false), &inputs)
}

fn pick<T: Copy>(all: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&place| all[place]).collect()
}

/// The gradients by the `wanted` of a branch's inputs `x`.
pub(super) fn branch<'g>(
    op: &Op,
    [then, otherwise]: [&Function; 2],
    x: &[Value<'g>],
    seeds: &[Option<Value<'g>>],
    wanted: &[usize],
) -> Vec<Option<Value<'g>>> {
    let seeded: Vec<usize> = (0..seeds.len()).filter(|&output| seeds[output].is_some()).collect();
    let (by, known): (Vec<usize>, _) = (wanted.iter().map(|input| input - 1).collect(), op.exports());
    let given: Vec<_> = x[1..].iter().copied().chain(seeds.iter().flatten().copied()).collect();
    let gradients = x[0].graph().branch(
        x[0],
        &given,
        |given| backward(then, &known, given, &seeded, &by),
        |given| backward(otherwise, &known, given, &seeded, &by),
    );
    gradients.into_iter().map(Some).collect()
}

/// The same for a loop. It runs once more to record what it carries, and then a second loop takes the trips backwards.
pub(super) fn repeat<'g>(
    op: &Op,
    body: &Function,
    stacked: usize,
    x: &[Value<'g>],
    seeds: &[Option<Value<'g>>],
    wanted: &[usize],
) -> Result<Vec<Option<Value<'g>>>> {
    let (graph, arguments, carried, known) = (x[0].graph(), &x[1..], seeds.len() - stacked, op.exports());
    let keeps_shapes = body.inputs().into_iter().map(|(_, ty)| ty).eq(arguments.iter().map(|value| value.ty()));
    ensure!(keeps_shapes, Unsupported, "a loop whose values change their shape between trips has no gradient");

    // Places among the arguments, which for the carried ones are also those among the results.
    let moving: Vec<usize> = (0..carried).filter(|&place| arguments[place].dtype().is_float()).collect();
    let fixed: Vec<usize> = wanted.iter().map(|input| input - 1).filter(|&place| place >= carried).collect();
    let collected: Vec<usize> = (carried..seeds.len()).filter(|&place| seeds[place].is_some()).collect();
    let by = [&moving[..], &fixed].concat();
    let seeded: Vec<usize> = moving.iter().chain(&collected).map(|place| place + 1).collect();
    let cotangents = seeded.iter().map(|&output| body.ty(body.outputs[output].1).clone());
    let types = arguments.iter().map(|value| value.ty()).chain(cotangents);
    let (trip, _) = graph.nested(types, |given| backward(body, &known, given, &seeded, &by));

    let needed = trip.needed(trip.outputs.iter().map(|(_, id)| id.node), &[]);
    let recorded: Vec<usize> = (0..carried).filter(|&place| needed[place]).collect();
    let trips = graph.new_symbol();
    let forward = graph.scan(x[0], arguments, &trips, recorded.len(), |given| {
        [given[0].graph().replay(body, given, 1 + carried, &known), pick(given, &recorded)].concat()
    });

    let left = graph.size(trips);
    let sums = or_zeros([pick(seeds, &moving), vec![None; fixed.len()]].concat(), &pick(arguments, &by));
    let stacks = forward[carried..].iter().copied().chain(pick(seeds, &collected).into_iter().flatten());
    let given: Vec<_> = [left].into_iter().chain(sums).chain(arguments.iter().copied()).chain(stacks).collect();
    let results = graph.repeat(left.greater(0), &given, |given| {
        let (left, (sums, rest)) = (given[0] - 1, given[1..].split_at(by.len()));
        let (mut then, mut entries) =
            (rest[..arguments.len()].to_vec(), rest[arguments.len()..].iter().map(|stack| stack.gather(0, left)));
        recorded.iter().zip(&mut entries).for_each(|(&place, entry)| then[place] = entry);
        then.extend(sums[..moving.len()].iter().copied().chain(entries));
        let mut next = left.graph().replay(&trip, &then, by.len(), &[]);
        next.iter_mut().zip(sums).skip(moving.len()).for_each(|(part, &sum)| *part = sum + *part);
        [vec![left.greater(0), left], next].concat()
    });
    Ok(wanted.iter().map(|input| by.iter().position(|place| place + 1 == *input).map(|at| results[1 + at])).collect())
}
