use frit_base::{Context, Result, ensure, error};

use crate::infer::infer;
use crate::{Name, Op, State, StateKind, Storage, Type, Weight, Weights};

/// One result of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    /// The node's place in its function.
    pub node: usize,
    /// Which of its results.
    pub output: usize,
}

impl Id {
    /// The first result of a node.
    pub const fn of(node: usize) -> Self {
        Self { node, output: 0 }
    }

    /// Where this value is, given where the first result of each node has gone.
    pub(crate) fn among(self, copies: &[Self]) -> Self {
        Self { output: copies[self.node].output + self.output, ..copies[self.node] }
    }
}

/// One application of an op.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// Results of earlier nodes.
    pub inputs: Vec<Id>,
    /// The type of each result.
    pub types: Vec<Type>,
    /// What its author called it.
    pub name: Option<Name>,
    /// The part of the model that it belongs to, such as `layers.3/attention`.
    pub scope: Option<Name>,
}

impl Node {
    /// A node with no name, whose types [`Function::push`] will infer.
    pub fn new(op: Op, inputs: Vec<Id>) -> Self {
        Self { op, inputs, types: Vec::new(), name: None, scope: None }
    }

    /// Another node in this one's place in the model.
    pub fn like(&self, op: Op, inputs: Vec<Id>) -> Self {
        Self { name: self.name.clone(), scope: self.scope.clone(), ..Self::new(op, inputs) }
    }

    /// The name of the input or param, or else the one that the author gave.
    pub fn title(&self) -> Option<&Name> {
        if let Op::Input { name, .. } | Op::Param { name, .. } = &self.op { Some(name) } else { self.name.as_ref() }
    }

    /// The node as its author would recognize it.
    pub fn describe(&self) -> String {
        let name = self.title().map(|name| format!(" '{name}'")).unwrap_or_default();
        let scope = self.scope.as_ref().map(|scope| format!(" in {scope}")).unwrap_or_default();
        format!("{}{name}{scope}", self.op.label())
    }
}

/// A graph: nodes in the order in which they run. It is well-typed by construction.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    nodes: Vec<Node>,
    /// The results, by name.
    pub outputs: Vec<(Name, Id)>,
    /// The memory that outlives a run.
    pub states: Vec<State>,
}

impl Function {
    /// A function with no nodes yet.
    pub fn with_states(states: &[State]) -> Self {
        Self { states: states.to_vec(), ..Self::default() }
    }

    /// The nodes, in order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The node that gives a value.
    pub fn node(&self, id: Id) -> &Node {
        &self.nodes[id.node]
    }

    /// The type of a value.
    pub fn ty(&self, id: Id) -> &Type {
        &self.nodes[id.node].types[id.output]
    }

    /// The value, if it is a constant.
    pub fn constant(&self, id: Id) -> Option<&Weight> {
        if let Op::Constant { value } = &self.node(id).op { Some(value) } else { None }
    }

    /// All results of a node.
    pub fn results(&self, node: usize) -> Vec<Id> {
        (0..self.nodes[node].types.len()).map(|output| Id { node, output }).collect()
    }

    /// The name and type of each input, in order.
    pub fn inputs(&self) -> Vec<(Name, Type)> {
        self.declared(|op| matches!(op, Op::Input { .. }))
    }

    /// The name and type of each param, in order.
    pub fn params(&self) -> Vec<(Name, Type)> {
        self.declared(|op| matches!(op, Op::Param { .. }))
    }

    fn declared(&self, wanted: impl Fn(&Op) -> bool) -> Vec<(Name, Type)> {
        let nodes = self.nodes.iter().filter(|node| wanted(&node.op));
        nodes.filter_map(|node| Some((node.title()?.clone(), node.types[0].clone()))).collect()
    }

    pub(crate) fn has(&self, id: Id) -> bool {
        self.nodes.get(id.node).is_some_and(|node| id.output < node.types.len())
    }

    /// Appends a node and infers its types, or says why its inputs do not suit its op.
    pub fn push(&mut self, mut node: Node) -> Result<Id> {
        ensure!(node.inputs.iter().all(|&id| self.has(id)), Graph, "{}: an input does not exist", node.describe());
        let inputs: Vec<&Type> = node.inputs.iter().map(|&id| self.ty(id)).collect();
        node.types = infer(&node.op, &inputs, &self.states).at(|| match inputs.as_slice() {
            [] => node.describe(),
            _ => format!("{} of {}", node.describe(), Type::list(inputs.iter().copied())),
        })?;
        self.nodes.push(node);
        Ok(Id::of(self.nodes.len() - 1))
    }

    /// How many nodes, outputs and states it has.
    pub(crate) fn extent(&self) -> [usize; 3] {
        [self.nodes.len(), self.outputs.len(), self.states.len()]
    }

    /// Removes all that was added since it had this [`extent`](Self::extent).
    pub(crate) fn cut_back(&mut self, [nodes, outputs, states]: [usize; 3]) {
        self.nodes.truncate(nodes);
        self.outputs.truncate(outputs);
        self.states.truncate(states);
    }

    /// Names a node, for messages and for the text form.
    pub fn set_name(&mut self, node: usize, name: Option<Name>) {
        self.nodes[node].name = name;
    }

    /// Copies `other`'s nodes here with `arguments` for its inputs, and returns its outputs.
    /// Both functions must number their states alike. Nodes with no scope get `scope`.
    pub fn inline(&mut self, other: &Self, arguments: &[Id], scope: Option<&Name>) -> Result<Vec<Id>> {
        let mut arguments = arguments.iter();
        let mut copies: Vec<Id> = Vec::with_capacity(other.nodes.len());
        for node in &other.nodes {
            copies.push(if let Op::Input { name, .. } = &node.op {
                *arguments.next().ok_or_else(|| error!(Graph, "input '{name}' is missing"))?
            } else {
                let copy = node.like(node.op.clone(), node.inputs.iter().map(|&id| id.among(&copies)).collect());
                self.push(Node { scope: node.scope.as_ref().or(scope).cloned(), ..copy })?
            });
        }
        Ok(other.outputs.iter().map(|&(_, id)| id.among(&copies)).collect())
    }

    /// This function with every param replaced by its value in `weights`.
    pub fn bind(&self, weights: &Weights) -> Result<Self> {
        let mut bound = self.clone();
        for node in &mut bound.nodes {
            let Op::Param { name, ty } = &node.op else { continue };
            let value = weights.get(&**name).ok_or_else(|| error!(Input, "param '{name}' has no value"))?;
            ensure!(value.ty() == *ty, Input, "param '{name}' must be {ty}, but it is {}", value.ty());
            node.name = Some(name.clone());
            node.op = Op::Constant { value: value.clone() };
        }
        Ok(bound)
    }

    /// Sets how the attention caches keep their numbers.
    pub fn set_cache_storage(&mut self, storage: Storage) {
        self.states
            .iter_mut()
            .filter(|state| state.kind != StateKind::Recurrent)
            .for_each(|state| state.storage = storage);
    }
}
