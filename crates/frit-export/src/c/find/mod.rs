//! Finding the layers in a graph.

mod ending;
mod facts;
mod rules;
mod view;

use frit_base::{Result, ensure};
use frit_ir::{DType, Function, Id, Name, Op};

use self::facts::{Facts, Found};
use self::view::Views;
use super::geometry::straight;
use super::layer::{Ending, Input, Kind, Network, Output};
use crate::Carried;
use crate::refusals::Refusals;

/// Far more than a microcontroller holds, and still a file that a compiler takes.
const MAX_WEIGHTS: usize = 1 << 25;

/// The layers of a function with fixed sizes, or an error that lists all that is not one.
pub fn network(function: &Function, carried: &[Carried]) -> Result<Network> {
    let (facts, nodes) = (Facts::of(function), function.nodes());
    let endings = Vec::from_iter(function.outputs.iter().map(|&(_, id)| ending::ending(&facts, id)));
    let needed = function.needed(endings.iter().map(|(id, _)| id.node), &[]);
    let computed = (0..nodes.len()).filter(|&node| !facts.is_constant(Id::of(node)));
    let walk = Vec::from_iter(computed.filter(|&node| needed[node] || matches!(nodes[node].op, Op::Input { .. })));

    let (mut uses, mut weights) = (vec![0; nodes.len()], 0usize);
    for &id in walk.iter().flat_map(|&node| &nodes[node].inputs).chain(endings.iter().map(|(id, _)| id)) {
        uses[id.node] += 1;
        if facts.is_constant(id) {
            weights = weights.saturating_add(function.ty(id).count().as_size().unwrap_or(0));
        }
    }
    ensure!(weights <= MAX_WEIGHTS, Limit, "the model has {weights} weights, but C takes at most {MAX_WEIGHTS}");

    let (mut views, mut refusals) = (Views::new(&facts, uses), Refusals::default());
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for index in walk {
        let (id, node) = (Id::of(index), &nodes[index]);
        let found = match &node.op {
            Op::Input { name, .. } if carried.iter().any(|state| state.input == *name) => Err("state".into()),
            Op::Input { name, .. } => input(&mut views, name, id).map(|input| inputs.push(input)),
            _ => views.follow(id).map(|view| views.set(id, view)),
        };
        if let Err(lack) = found {
            refusals.add(lack, node);
            // Stand-ins let the search go on.
            for id in function.results(index) {
                let view = views.push(Kind::Input(DType::F32), &[], facts.size(id).unwrap_or(0), id);
                views.set(id, view);
            }
        }
    }
    for ((name, id), (value, ending)) in function.outputs.iter().zip(endings) {
        let found = facts.shape(*id).and_then(|shape| {
            Ok(Output { name: name.clone(), shape, layer: result(&mut views, value, ending, &outputs)?, value, ending })
        });
        match found {
            Ok(output) => outputs.push(output),
            Err(lack) => refusals.add(lack, function.node(*id)),
        }
    }
    refusals.check("C")?;
    Ok(Network { layers: views.layers, inputs, outputs })
}

fn input(views: &mut Views<'_>, name: &Name, id: Id) -> Found<Input> {
    let dtype = views.facts.function.ty(id).dtype;
    if !dtype.is_float() && !matches!(dtype, DType::U8 | DType::I8) {
        return Err(format!("an input of {dtype}"));
    }
    let (shape, size) = (views.facts.shape(id)?, views.facts.size(id)?);
    let given = views.push(Kind::Input(dtype), &[], size, id);
    let layer = given.layer;
    let signed = if dtype == DType::U8 { views.push(Kind::Copy(straight(size)), &[layer], size, id) } else { given };
    views.set(id, signed);
    Ok(Input { name: name.clone(), dtype, shape, layer })
}

/// The layer that stores `value` for an output. Unless an argmax follows, it writes to a buffer of the caller's.
fn result(views: &mut Views<'_>, value: Id, ending: Ending, earlier: &[Output]) -> Found<usize> {
    let (layer, size) = (views.stored(value)?.layer, views.facts.size(value)?);
    let is_given = matches!(views.layers[layer].kind, Kind::Input(_));
    let is_taken = earlier.iter().any(|output| output.layer == layer && !matches!(output.ending, Ending::ArgMax(_)));
    let needs_copy = (is_given || is_taken) && !matches!(ending, Ending::ArgMax(_));
    Ok(if needs_copy { views.push(Kind::Copy(straight(size)), &[layer], size, value).layer } else { layer })
}
