//! The values of a function that an autoencoder can read, by name.

use std::collections::{BTreeMap, BTreeSet};

use frit_base::{Result, bail, ensure, unknown};
use frit_ir::{DType, Function, Id, Op};

/// The activations that have a name, in the order in which they are computed.
///
/// A scope names the last one that it hands on. Any other has its own name, after its scope and a `/`.
pub fn values(function: &Function) -> Vec<(String, Id)> {
    let (nodes, mut varies, mut named) = (function.nodes(), Vec::new(), BTreeSet::new());
    for node in nodes {
        varies.push(matches!(node.op, Op::Input { .. }) || node.inputs.iter().any(|id| varies[id.node]));
    }
    let is_activation = |id: Id| varies[id.node] && width(function, id).is_some();
    for (index, node) in nodes.iter().enumerate().filter(|(_, node)| node.types.len() == 1) {
        let scope = node.scope.as_ref().map(|scope| format!("{scope}/")).unwrap_or_default();
        named.extend(node.title().map(|title| (Id::of(index), format!("{scope}{title}"))));
    }
    named.extend(function.outputs.iter().map(|(name, id)| (*id, name.to_string())));

    let uses = nodes.iter().flat_map(|node| node.inputs.iter().map(|&id| (id, node.scope.as_deref())));
    let mut handed_on = BTreeMap::<&str, Id>::new();
    for (id, user) in uses.chain(function.outputs.iter().map(|&(_, id)| (id, None))) {
        let left = enclosing(function.node(id).scope.as_deref()).filter(|&own| enclosing(user).all(|it| it != own));
        for scope in left.filter(|_| is_activation(id)) {
            handed_on.entry(scope).and_modify(|last| *last = id.max(*last)).or_insert(id);
        }
    }
    named.iter().for_each(|(_, name)| _ = handed_on.remove(name.as_str()));
    named.extend(handed_on.into_iter().map(|(scope, id)| (id, scope.to_owned())));
    named.into_iter().filter(|&(id, _)| is_activation(id)).map(|(id, name)| (name, id)).collect()
}

/// A scope, and those around it.
fn enclosing(scope: Option<&str>) -> impl Iterator<Item = &str> {
    std::iter::successors(scope, |scope| Some(scope.rsplit_once('/')?.0))
}

/// The length of a value's rows, if they are `f32` and it is fixed.
fn width(function: &Function, id: Id) -> Option<usize> {
    let ty = function.ty(id);
    ty.shape.last()?.as_size().filter(|&width| width > 0 && ty.dtype == DType::F32)
}

/// One of the [`values`] and the length of its rows. A name that only one has needs no scope before it.
pub(super) fn find(function: &Function, name: &str) -> Result<(Id, usize)> {
    let (values, title) = (values(function), |id: Id| function.node(id).title().map(|title| &**title));
    let exact = values.iter().filter(|(other, _)| other == name).map(|&(_, id)| id);
    let mut found: BTreeSet<Id> = exact.collect();
    if found.is_empty() {
        found.extend(values.iter().map(|&(_, id)| id).filter(|&id| title(id) == Some(name)));
    }
    ensure!(found.len() < 2, Input, "{} values are called '{name}'; put the scope and a '/' before it", found.len());
    if let Some(found) = found.first().and_then(|&id| Some((id, width(function, id)?))) {
        return Ok(found);
    }
    if let Some(node) = function.nodes().iter().find(|node| node.title().is_some_and(|title| **title == *name)) {
        bail!(
            Input,
            "{} is no activation: f32 that follows from the inputs, in rows of a fixed length",
            node.describe()
        );
    }
    let known: BTreeSet<&str> = values.iter().flat_map(|(name, id)| title(*id).into_iter().chain([&**name])).collect();
    bail!(Input, "{} (`frit inspect --values` lists them)", unknown("value", name, known))
}

/// The nodes up to `value`, which keeps its id, and the inputs and params that come later. There are no outputs.
pub(super) fn up_to(function: &Function, value: Id) -> Result<Function> {
    let mut part = Function::with_states(&function.states);
    for (index, node) in function.nodes().iter().enumerate() {
        if index <= value.node || matches!(node.op, Op::Input { .. } | Op::Param { .. }) {
            part.push(node.clone())?;
        }
    }
    Ok(part)
}
