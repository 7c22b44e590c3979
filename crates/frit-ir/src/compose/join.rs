//! Copying one function into another.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use frit_base::{Context, Result, bail, ensure, error};

use super::{Names, symbols};
use crate::{Dim, Function, Id, Name, Node, Op, State};

/// What each symbol of the copied function stands for in its new place.
type Sizes = HashMap<Name, Dim>;

/// A function that others are being copied into.
pub(crate) struct Joint<'f> {
    function: &'f mut Function,
    params: HashMap<Name, Id>,
    symbols: Names,
    states: Names,
}

impl<'f> Joint<'f> {
    pub(crate) fn new(function: &'f mut Function) -> Self {
        let params = function.nodes().iter().enumerate().filter_map(|(index, node)| match &node.op {
            Op::Param { name, .. } => Some((name.clone(), Id::of(index))),
            _ => None,
        });
        let states = Names::new(function.states.iter().map(|state| state.name.as_str().into()));
        Self { params: params.collect(), symbols: Names::new(symbols(function)), states, function }
    }

    /// Copies `other`, which is verified, into `scope`, and returns its outputs.
    /// An input with no entry in `arguments` becomes an input here, and gets one.
    pub(crate) fn splice(
        &mut self,
        other: &Function,
        arguments: &mut HashMap<Name, Id>,
        scope: Option<&Name>,
    ) -> Result<Vec<(Name, Id)>> {
        let sizes = self.unify(other, arguments)?;
        let first_state = self.function.states.len();
        let states = other.states.iter().map(|s| State { name: self.states.fresh(&s.name).to_string(), ..s.clone() });
        self.function.states.extend(states);
        let mut copies: Vec<Id> = Vec::with_capacity(other.nodes().len());
        for node in other.nodes() {
            let mut op = node.op.resized(&sizes).at(|| node.describe())?;
            op.states_mut().into_iter().for_each(|state| *state += first_state);
            let scope = match (scope, &node.scope) {
                (Some(outer), Some(inner)) => Some(format!("{outer}/{inner}").into()),
                (outer, inner) => outer.or(inner.as_ref()).cloned(),
            };
            let copy = Node { scope, ..node.like(op, node.inputs.iter().map(|id| id.among(&copies)).collect()) };
            copies.push(match copy.op {
                Op::Input { .. } => declare(self.function, arguments, copy),
                Op::Param { .. } => declare(self.function, &mut self.params, copy),
                _ => self.function.push(copy),
            }?);
        }
        Ok(other.outputs.iter().map(|(name, id)| (name.clone(), id.among(&copies))).collect())
    }

    /// Takes the symbols of `other` from its arguments, and keeps the rest apart from those here.
    fn unify(&mut self, other: &Function, arguments: &HashMap<Name, Id>) -> Result<Sizes> {
        let mut sizes = Sizes::new();
        for (name, ty) in other.inputs() {
            let Some(given) = arguments.get(&name).map(|&id| self.function.ty(id)) else { continue };
            ensure!(given.rank() == ty.rank(), Graph, "input '{name}' must be {ty}, but it is {given}");
            for (symbol, size) in ty.shape.iter().zip(&given.shape).filter_map(|(a, b)| Some((a.as_symbol()?, b))) {
                sizes.entry(symbol.clone()).or_insert_with(|| size.clone());
            }
        }
        let own: Vec<Name> = symbols(other).into_iter().filter(|name| !sizes.contains_key(name)).collect();
        sizes.extend(own.into_iter().map(|name| (name.clone(), self.symbols.fresh(&name).into())));
        Ok(sizes)
    }
}

/// The value that `known` has for this input or param, which is declared if there is none.
fn declare(function: &mut Function, known: &mut HashMap<Name, Id>, node: Node) -> Result<Id> {
    let (Op::Input { name, ty } | Op::Param { name, ty }) = node.op.clone() else { return function.push(node) };
    let what = node.op.name();
    let id = known.get(&name).map_or_else(|| function.push(node), |&id| Ok(id))?;
    ensure!(*function.ty(id) == ty, Graph, "{what} '{name}' must be {ty}, but it is {}", function.ty(id));
    known.insert(name, id);
    Ok(id)
}

impl Op {
    /// This op with `sizes` for its symbols, in its bodies too.
    pub fn resized(&self, sizes: &Sizes) -> Result<Self> {
        let mut op = self.clone();
        op.dims_mut().into_iter().for_each(|dim| *dim = dim.substitute(&|name| sizes.get(name).cloned()));
        for body in op.bodies_mut() {
            *body = Arc::new(body.resized(sizes)?);
        }
        for size in op.declares_mut() {
            let Some(dim) = sizes.get(size) else { continue };
            let symbol =
                dim.as_symbol().ok_or_else(|| error!(Graph, "what a cache holds cannot be fixed at {dim} rows"));
            *size = symbol?.clone();
        }
        Ok(op)
    }
}

impl Function {
    /// This function with `sizes` for its symbols.
    pub fn resized(&self, sizes: &Sizes) -> Result<Self> {
        rebuild(self, |op| op.resized(sizes))
    }
}

fn rebuild(function: &Function, mut change: impl FnMut(&Op) -> Result<Op>) -> Result<Function> {
    let mut rebuilt = Function::with_states(&function.states);
    for node in function.nodes() {
        rebuilt.push(node.like(change(&node.op)?, node.inputs.clone()))?;
    }
    rebuilt.outputs.clone_from(&function.outputs);
    Ok(rebuilt)
}

/// `function` with new names for its inputs, params, outputs and states.
pub(crate) fn rename(function: &Function, mut new: impl FnMut(&str) -> String) -> Result<Function> {
    let mut renamed = rebuild(function, |op| {
        let mut op = op.clone();
        if let Op::Input { name, .. } | Op::Param { name, .. } = &mut op {
            *name = new(name).into();
        }
        Ok(op)
    })?;
    renamed.outputs.iter_mut().for_each(|(name, _)| *name = new(name).into());
    renamed.states.iter_mut().for_each(|state| state.name = new(&state.name));
    Ok(renamed)
}

/// Which inputs of a part take the outputs of the parts before it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Link {
    /// None.
    Apart,
    /// Those of the same name, unless that is an input of the whole too.
    Merge,
    /// Those of the same name, or else the only input takes the only output.
    Chain,
}

/// One function of all `parts`. It gives the outputs that no part takes.
pub(crate) fn join(parts: &[Function], link: Link) -> Result<Function> {
    let mut function = Function::default();
    let mut joint = Joint::new(&mut function);
    let (mut inputs, mut outputs) = (HashMap::<Name, Id>::new(), Vec::<(Name, Id)>::new());
    let (mut places, mut taken) = (HashMap::<Name, usize>::new(), HashSet::new());
    for (index, part) in parts.iter().enumerate() {
        let (declared, mut arguments, mut linked) = (part.inputs(), HashMap::new(), HashSet::new());
        for (name, _) in &declared {
            let place = match link {
                Link::Apart => None,
                Link::Merge => places.get(name).copied().filter(|_| !inputs.contains_key(name)),
                Link::Chain => places.get(name).copied().or((declared.len() == 1 && outputs.len() == 1).then_some(0)),
            };
            taken.extend(place);
            linked.extend(place.map(|_| name));
            arguments
                .extend(place.map(|place| outputs[place].1).or(inputs.get(name).copied()).map(|id| (name.clone(), id)));
        }
        if link == Link::Chain && index > 0 && linked.is_empty() {
            let (given, wanted) = (list(&outputs), list(&declared));
            bail!(Graph, "none of the outputs {given:?} has the name of one of the next graph's inputs, {wanted:?}");
        }
        for (name, id) in joint.splice(part, &mut arguments, None)? {
            places.insert(name.clone(), outputs.len());
            outputs.push((name, id));
        }
        inputs.extend(arguments.into_iter().filter(|(name, _)| !linked.contains(name)));
    }
    let kept = outputs.into_iter().enumerate().filter(|(place, _)| !taken.contains(place));
    function.outputs = kept.map(|(_, output)| output).collect();
    Ok(function)
}

fn list<T>(named: &[(Name, T)]) -> Vec<&Name> {
    named.iter().map(|(name, _)| name).collect()
}
