//! The gradients of branches and loops. Both compute their bodies again, rather than keep what is inside them.

use std::collections::BTreeSet;

use foldhash::HashMap;
use frit_base::{Result, ensure};

use super::{or_zeros, pull};
use crate::{DType, Function, Id, Name, Node, Op, Reduction, Value};

/// The gradients of `body` by the arguments at the places `by` and by the `rows` that it gathers, and then the indices
/// of those rows. `given` are its arguments, and then a cotangent for each of the `seeded` outputs.
fn backward<'b>(
    body: &Function,
    known: &[Name],
    given: &[Value<'b>],
    seeded: &[usize],
    by: &[usize],
    rows: &[Id],
) -> Vec<Value<'b>> {
    let (graph, (arguments, cotangents)) = (given[0].graph(), given.split_at(given.len() - seeded.len()));
    let mut open = body.clone();
    let inner = rows.iter().copied().chain(rows.iter().map(|&row| body.node(row).inputs[1]));
    open.outputs.extend(inner.map(|id| (Name::from(""), id)));
    let outputs = graph.replay(&open, arguments, open.outputs.len(), known);
    let (rows, indices) = outputs[body.outputs.len()..].split_at(rows.len());
    let seeds: Vec<_> = pick(&outputs, seeded).into_iter().zip(cotangents.iter().copied()).collect();
    let inputs = [&pick(arguments, by), rows].concat();
    [&or_zeros(pull(graph, &seeds, &inputs, false), &inputs), indices].concat()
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
        |given| backward(then, &known, given, &seeded, &by, &[]),
        |given| backward(otherwise, &known, given, &seeded, &by, &[]),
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
    let moving = moving(body, carried, seeds);
    let fixed = wanted.iter().map(|input| input - 1).filter(|&place| place >= carried);
    let (tables, fixed): (Vec<_>, Vec<_>) =
        fixed.map(|place| (place, look_ups(body, place))).partition(|(_, ids)| ids.is_some());
    let (owners, rows): (Vec<usize>, Vec<Id>) =
        tables.into_iter().flat_map(|(place, ids)| ids.into_iter().flatten().map(move |id| (place, id))).unzip();
    let by: Vec<usize> = moving.iter().copied().chain(fixed.iter().map(|&(place, _)| place)).collect();
    let collected: Vec<usize> = (carried..seeds.len()).filter(|&place| seeds[place].is_some()).collect();
    let seeded: Vec<usize> = moving.iter().chain(&collected).map(|place| place + 1).collect();
    let cotangents = seeded.iter().map(|&output| body.ty(body.outputs[output].1).clone());
    let types = arguments.iter().map(|value| value.ty()).chain(cotangents);
    let (trip, count) = graph.nested(types, |given| backward(body, &known, given, &seeded, &by, &rows));
    graph.draft().map(drop)?;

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
    let results = graph.scan(left.greater(0), &given, &graph.new_symbol(), 2 * rows.len(), |given| {
        let (left, (sums, rest)) = (given[0] - 1, given[1..].split_at(by.len()));
        let (then, stacks) = rest.split_at(arguments.len());
        let (mut then, mut entries) = (then.to_vec(), stacks.iter().map(|stack| stack.gather(0, left)));
        recorded.iter().zip(&mut entries).for_each(|(&place, entry)| then[place] = entry);
        then.extend(sums[..moving.len()].iter().copied().chain(entries));
        let mut next = left.graph().replay(&trip, &then, count, &[]);
        next.iter_mut().zip(sums).skip(moving.len()).for_each(|(part, &sum)| *part = sum + *part);
        [vec![left.greater(0), left], next].concat()
    });

    let mut gradients = vec![None; arguments.len()];
    by.iter().zip(&results[1..]).for_each(|(&place, &sum)| gradients[place] = Some(sum));
    let (parts, indices) = results[1 + by.len()..].split_at(rows.len());
    for ((&place, &parts), indices) in owners.iter().zip(parts).zip(indices) {
        let sum = gradients[place].unwrap_or_else(|| arguments[place].filled(0.0));
        gradients[place] = Some(sum.scatter(indices.cast(DType::I64), parts, Some(Reduction::Sum)));
    }
    Ok(wanted.iter().map(|input| gradients[input - 1]).collect())
}

fn inputs(body: &Function) -> impl Iterator<Item = usize> {
    (0..body.nodes().len()).filter(|&node| matches!(body.nodes()[node].op, Op::Input { .. }))
}

/// The carried values that a gradient reaches. Zeros for the others could meet an infinite slope, and give NaN.
fn moving(body: &Function, carried: usize, seeds: &[Option<Value<'_>>]) -> Vec<usize> {
    let places: HashMap<usize, usize> = inputs(body).zip(0..carried).collect();
    let result = |place: usize| body.outputs[place + 1].1;
    let seeded = (0..seeds.len()).filter(|&place| seeds[place].is_some());
    let mut moving: BTreeSet<usize> = seeded.clone().filter(|&place| place < carried).collect();
    let (mut due, mut reached): (Vec<Id>, _) = (seeded.map(result).collect(), vec![false; body.nodes().len()]);
    while let Some(id) = due.pop() {
        let passes = body.ty(id).dtype.is_float() && body.node(id).op != Op::StopGradient;
        if passes && !std::mem::replace(&mut reached[id.node], true) {
            due.extend(&body.node(id).inputs);
            due.extend(places.get(&id.node).filter(|&&place| moving.insert(place)).map(|&place| result(place)));
        }
    }
    moving.into_iter().collect()
}

/// The uses of an argument, if each takes one entry of it. Then a trip need not add a whole array to its gradient.
fn look_ups(body: &Function, place: usize) -> Option<Vec<Id>> {
    let table = Id::of(inputs(body).nth(place)?);
    let users = body.nodes().iter().enumerate().filter(|(_, node)| node.inputs.contains(&table));
    let takes_one = |node: &Node| node.op == Op::Gather { axis: 0 } && body.ty(node.inputs[1]).rank() == 0;
    body.outputs.iter().all(|&(_, id)| id != table).then_some(())?;
    users.map(|(index, node)| takes_one(node).then_some(Id::of(index))).collect()
}
