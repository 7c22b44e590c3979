//! The sizes that seem to depend on data, but are known once those of the inputs are.

use std::sync::Arc;

use frit_base::Result;
use frit_ir::{DType, Dim, Function, Graph, Id, Interpreter, Node, Op, Tensor, Value, Weight};

use super::replay::{Sizes, replay, revised};

/// The most trips of a loop that are counted.
const MAX_TRIPS: usize = 1 << 16;

/// Gives numbers to the symbols that measure a constant, or count the trips of a loop that constants steer.
pub(super) fn settle(mut function: Function) -> Result<Function> {
    while !function.given_symbols().is_empty() {
        let mut is_done = true;
        let next = revised(&function, |graph, node, inputs, sizes| {
            let (symbol, size, results) = match (&node.op, node.inputs.first().and_then(|&id| known(&function, id))) {
                (Op::Measure { size }, Some(value)) => (size, value.values::<i64>()?[0].into(), inputs.to_vec()),
                (&Op::While { ref body, trips: Some(ref symbol), stacked }, Some(_)) => {
                    let Some(count) = trips(&function, node, body, stacked)? else { return Ok(None) };
                    (symbol, count.into(), unstacked(graph, body, inputs, stacked, count)?)
                }
                _ => return Ok(None),
            };
            sizes.insert(symbol.clone(), size);
            is_done = false;
            Ok(Some(results))
        })?;
        if is_done {
            break;
        }
        function = frit_opt::optimize(&next)?;
    }
    Ok(function)
}

fn known(function: &Function, id: Id) -> Option<&Tensor> {
    if let Weight::Dense(tensor) = function.constant(id)? { Some(tensor) } else { None }
}

/// Runs only the part of a loop that decides whether it goes on.
fn trips(function: &Function, node: &Node, body: &Function, stacked: usize) -> Result<Option<usize>> {
    let carried = body.outputs.len() - 1 - stacked;
    let declared =
        Vec::from_iter((0..body.nodes().len()).filter(|&at| matches!(body.nodes()[at].op, Op::Input { .. })));
    let mut deciding: Vec<usize> = Vec::new();
    let outputs = loop {
        let next = deciding.iter().filter(|&&input| input < carried).map(|&input| body.outputs[1 + input].clone());
        let outputs = Vec::from_iter([body.outputs[0].clone()].into_iter().chain(next));
        let needed = body.needed(outputs.iter().map(|(_, id)| id.node), &[]);
        let found = Vec::from_iter((0..declared.len()).filter(|&input| needed[declared[input]]));
        if found == deciding {
            break outputs;
        }
        deciding = found;
    };
    let given = deciding.iter().map(|&input| known(function, node.inputs[1 + input]).cloned());
    let Some(mut values) = given.collect::<Option<Vec<_>>>() else { return Ok(None) };

    let (graph, mut steering, mut input) = (Graph::new(), body.clone(), 0..);
    steering.outputs = outputs;
    let outputs = replay(&graph, &frit_opt::prune(&steering)?, Sizes::new(), |node, _, _| {
        let is_idle = matches!(node.op, Op::Input { .. }) && input.next().is_some_and(|it| !deciding.contains(&it));
        Ok(is_idle.then(Vec::new))
    })?;
    outputs.into_iter().for_each(|(name, value)| graph.output(&name, value));
    // It may need a symbol that has several sizes.
    let Ok(steering) = graph.finish() else { return Ok(None) };

    let mut goes_on = known(function, node.inputs[0]).is_some_and(|first| first.bytes() != [0]);
    for count in 0..=MAX_TRIPS {
        if !goes_on {
            return Ok(Some(count));
        }
        let results = Interpreter::default().run(&steering, &values)?;
        goes_on = results[0].values::<bool>()?[0];
        values.splice(..results.len() - 1, results.into_iter().skip(1));
    }
    Ok(None)
}

/// The results of a loop of `count` trips that writes what it would stack into values that it carries.
fn unstacked<'g>(
    graph: &'g Graph,
    body: &Function,
    inputs: &[Value<'g>],
    stacked: usize,
    count: usize,
) -> Result<Vec<Value<'g>>> {
    let carried = body.outputs.len() - 1 - stacked;
    let stacks = body.outputs[1 + carried..].iter().map(|&(_, id)| {
        graph.scalar(body.ty(id).dtype, 0.0).broadcast([Dim::from(count)].iter().chain(&body.ty(id).shape))
    });
    let added = Vec::from_iter([graph.scalar(DType::I64, 0.0).unsqueeze(0)].into_iter().chain(stacks));

    let inner = Graph::new();
    let types = added.iter().map(|value| value.ty()).chain(body.inputs().into_iter().map(|(_, ty)| ty));
    let given = Vec::from_iter(types.enumerate().map(|(at, ty)| inner.input(&at.to_string(), ty.dtype, ty.shape)));
    let (trip, results) = (given[0], inner.inline(body, &given[added.len()..])?);
    let written =
        given[1..].iter().zip(&results[1 + carried..]).map(|(stack, row)| stack.scatter(trip, row.unsqueeze(0), None));
    let next = [results[0], trip + 1].into_iter().chain(written).chain(results[1..1 + carried].iter().copied());
    next.enumerate().for_each(|(at, value)| inner.output(&at.to_string(), value));

    let op = Op::While { body: Arc::new(inner.into_body()?), trips: None, stacked: 0 };
    let mut results = graph.apply_many(op, &[&inputs[..1], &added, &inputs[1..]].concat(), added.len() + carried);
    results.remove(0);
    results.rotate_left(stacked);
    Ok(results)
}
