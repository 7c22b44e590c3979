//! Translating the nodes of a graph or a function in order, and the names of their values.

use std::cell::Cell;
use std::collections::HashMap;

use frit_base::{Context, Result, bail, ensure, error};
use frit_ir::{Id, Value};

use super::node::Node;
use super::ops::{self, Rule};
use super::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, OpsetProto, domain};
use super::site::Site;
use super::survey::{MAX_DEPTH, MAX_NODES};
use super::tensor;

/// The most ops of the IR that a model may become.
const MAX_BUILT: usize = 4 * MAX_NODES;

/// What a name stands for. An optional value is either what it holds, or nothing.
#[derive(Clone)]
pub enum Item {
    Nothing,
    Tensor(Id),
    Sequence(Vec<Id>),
}

impl Item {
    pub fn tensor(&self) -> Result<Id> {
        let Self::Tensor(id) = self else { bail!(Unsupported, "only a tensor is supported here, not a sequence") };
        Ok(*id)
    }
}

pub struct Scope<'a> {
    pub site: &'a Site<'a>,
    opsets: &'a [OpsetProto],
    names: HashMap<&'a str, Item>,
    /// Where to look for other names.
    outer: Option<&'a Scope<'a>>,
    /// The way here from the model's graph.
    place: String,
    depth: usize,
}

impl<'a> Scope<'a> {
    pub fn outermost(site: &'a Site<'a>) -> Self {
        let opsets = &site.translation.model.opsets;
        Self { site, opsets, names: HashMap::new(), outer: None, place: String::new(), depth: 0 }
    }

    /// The scope of a graph in `node` that becomes part of `site`. It sees outer names only on the same site.
    pub fn within(node: &Node<'a>, site: &'a Site<'a>, label: impl std::fmt::Display) -> Self {
        let Self { opsets, depth, .. } = *node.scope;
        let outer = std::ptr::eq(site, node.scope.site).then_some(node.scope);
        Self { site, opsets, names: HashMap::new(), outer, place: format!("{}/{label}/", node.place), depth: depth + 1 }
    }

    pub fn find(&self, name: &str) -> Option<&Item> {
        self.names.get(name).or_else(|| self.outer?.find(name))
    }

    fn get(&self, name: &str) -> Result<Item> {
        let item = if name.is_empty() { Some(&Item::Nothing) } else { self.find(name) };
        item.cloned().ok_or_else(|| error!(Format, "no input, initializer or earlier node gives '{name}'"))
    }

    pub fn bind(&mut self, name: &'a str, item: Item) {
        self.names.insert(name, item);
    }

    /// Translates a nested graph with these values for its inputs, and gives its outputs.
    pub fn call(mut self, graph: &'a GraphProto, arguments: Vec<Item>) -> Result<Vec<Item>> {
        let (given, declared) = (arguments.len(), graph.inputs.len());
        ensure!(given == declared, Format, "its graph takes {declared} inputs, not {given}");
        graph.inputs.iter().zip(arguments).for_each(|(input, item)| self.bind(&input.name, item));
        self.graph(graph)
    }

    /// Translates a graph whose inputs are bound, and gives its outputs.
    pub fn graph(mut self, graph: &'a GraphProto) -> Result<Vec<Item>> {
        let site = self.site;
        let dense = graph.initializers.iter().map(|it| (it, tensor::read(it).map(|it| site.graph.constant(it))));
        let sparse = graph.sparse_initializers.iter().map(|it| (&it.values, tensor::dense(&site.graph, it)));
        for (proto, value) in dense.chain(sparse) {
            let id = value.and_then(|value| site.id(site.mark_narrow(value.named(&proto.name), proto.code)));
            self.bind(&proto.name, Item::Tensor(id.at(|| format!("initializer '{}'", proto.name))?));
            site.translation.spend(1)?;
        }
        self.nodes(&graph.nodes)?;
        graph.outputs.iter().map(|output| self.get(&output.name)).collect()
    }

    fn nodes(&mut self, nodes: &'a [NodeProto]) -> Result<()> {
        ensure!(self.depth <= MAX_DEPTH, Limit, "graphs and functions are nested more than {MAX_DEPTH} deep");
        self.site.translation.spend(1)?;
        for (index, proto) in nodes.iter().enumerate() {
            let title = [&proto.name].into_iter().chain(&proto.outputs).find(|name| !name.is_empty());
            // PyTorch names a node by the modules that it is in.
            let results = match proto.name.rsplit_once('/').filter(|(modules, _)| modules.len() > 1 && self.depth == 0)
            {
                Some((modules, _)) => self.site.graph.scope(modules.trim_matches('/'), || self.node(proto, index)),
                None => self.node(proto, index),
            };
            let results = results.at(|| format!("{} '{}'", proto.op, title.map_or("", |name| name)))?;
            proto.outputs.iter().zip(results).for_each(|(name, item)| self.bind(name, item));
        }
        Ok(())
    }

    fn node(&self, proto: &NodeProto, index: usize) -> Result<Vec<Item>> {
        let (site, translation) = (self.site, self.site.translation);
        translation.spend(1)?;
        let opset =
            self.opsets.iter().chain(&translation.model.opsets).find(|it| domain(&it.domain) == domain(&proto.domain));
        let node = Node {
            graph: &site.graph,
            opset: opset.ok_or_else(|| error!(Format, "the model names no opset for its domain"))?.version,
            proto,
            scope: self,
            place: format!("{}{index}", self.place),
            items: proto.inputs.iter().map(|name| self.get(name)).collect::<Result<_>>()?,
            asked: Cell::new(0),
        };
        let first_new = site.graph.draft()?.nodes().len();
        let adopt = |(value, name): (Value<'_>, &String)| {
            let value = site.settle(site.graph.value(site.id(value)?));
            let id = site.id(value)?;
            if id.node >= first_new && !name.is_empty() {
                value.named(name);
            }
            Ok(Item::Tensor(id))
        };
        let tensors = |values: Vec<_>| values.into_iter().zip(&proto.outputs).map(adopt).collect();
        let results: Result<Vec<Item>> = match (ops::find(&proto.full_op()), translation.functions.called_by(proto)) {
            (Some(Rule::One(rule)), _) => rule(&node).and_then(|value| tensors(vec![value])),
            (Some(Rule::Many(rule)), _) => rule(&node).and_then(tensors),
            (Some(Rule::Items(rule)), _) => rule(&node),
            (None, Some(function)) => call(&node, &translation.model.functions[function]),
            (None, None) => bail!(Unsupported, "frit does not support this op"),
        };
        // A mistake in the graph is the cause of whatever the rule said after it.
        let results = site.check().and(results)?;
        if let Some(extra) = (results.len()..proto.outputs.len()).find(|&output| node.wants(output)) {
            bail!(Format, "it has no output {extra}");
        }
        // One node may copy a long sequence, or build many ops.
        let copied: usize = results.iter().map(|item| if let Item::Sequence(ids) = item { ids.len() } else { 0 }).sum();
        translation.spend(copied / 16)?;
        let built = site.graph.draft()?.nodes().len();
        ensure!(built <= MAX_BUILT, Limit, "the graph comes to more than {MAX_BUILT} ops");
        Ok(results)
    }
}

/// Writes out one of the model's own functions.
fn call(node: &Node<'_>, function: &FunctionProto) -> Result<Vec<Item>> {
    let mut nodes = function.nodes.clone();
    let given = |name: &str| node.proto.attributes.iter().chain(&function.defaults).find(|it| it.name == name);
    pass_attributes(&mut nodes, &given, node.scope.site)?;
    let mut scope = Scope { opsets: &function.opsets, outer: None, ..Scope::within(node, node.scope.site, "call") };
    function.inputs.iter().enumerate().for_each(|(index, name)| scope.bind(name, node.item(index).clone()));
    scope.nodes(&nodes)?;
    function.outputs.iter().map(|name| scope.get(name)).collect()
}

/// Replaces each reference to an attribute of a call by its value, or drops it if the call has none.
fn pass_attributes<'a>(
    nodes: &mut [NodeProto],
    given: &dyn Fn(&str) -> Option<&'a AttributeProto>,
    site: &Site<'_>,
) -> Result<()> {
    for node in nodes {
        node.attributes.retain(|it| it.reference.is_empty() || given(&it.reference).is_some());
        for attribute in &mut node.attributes {
            if let Some(value) = given(&attribute.reference).filter(|_| !attribute.reference.is_empty()) {
                value.graph.iter().try_for_each(|graph| charge(graph, site, 0))?;
                *attribute = AttributeProto { name: attribute.name.clone(), reference: String::new(), ..value.clone() };
            } else if let Some(graph) = &mut attribute.graph {
                pass_attributes(&mut graph.nodes, given, site)?;
            }
        }
    }
    Ok(())
}

/// Counts a copy of `graph` toward the limits. Graphs that are passed on from call to call can multiply.
fn charge(graph: &GraphProto, site: &Site<'_>, depth: usize) -> Result<()> {
    ensure!(depth <= MAX_DEPTH, Limit, "graphs and functions are nested more than {MAX_DEPTH} deep");
    graph.nodes.iter().try_for_each(|node| {
        site.translation.spend(1).and_then(|()| node.graphs().try_for_each(|graph| charge(graph, site, depth + 1)))
    })
}
