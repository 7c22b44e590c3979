//! A nested graph, as a function that is given all that it reads from outside.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use frit_base::Result;
use frit_ir::{Dim, Function, Id, Value};

use super::node::Node;
use super::proto::GraphProto;
use super::scope::{Item, Scope};
use super::site::Site;

/// The names that `graph` reads but does not define.
pub fn free_names(graph: &GraphProto) -> BTreeSet<&str> {
    let weights = graph.initializers.iter().chain(graph.sparse_initializers.iter().map(|it| &it.values));
    let given = graph.inputs.iter().map(|it| &it.name).chain(weights.map(|it| &it.name));
    let (mut defined, mut free) = (HashSet::<&str>::from_iter(given.map(String::as_str)), BTreeSet::new());
    for node in &graph.nodes {
        let read = node.inputs.iter().map(String::as_str).chain(node.graphs().flat_map(free_names));
        free.extend(read.filter(|name| !defined.contains(name)));
        defined.extend(node.outputs.iter().map(String::as_str));
    }
    free.extend(graph.outputs.iter().map(|it| it.name.as_str()).filter(|name| !defined.contains(name)));
    free
}

pub struct Body<'g> {
    node: &'g Node<'g>,
    pub site: Site<'g>,
    /// The outer value for each of the function's inputs.
    arguments: Vec<Value<'g>>,
    captured: Vec<(&'g str, Item)>,
}

impl<'g> Body<'g> {
    pub fn new(node: &'g Node<'g>) -> Self {
        let site = Site::new(node.scope.site.translation, false);
        Self { node, site, arguments: Vec::new(), captured: Vec::new() }
    }

    /// Declares the next input, which is `outer` on the first trip.
    pub fn argument(&mut self, outer: Value<'g>, shape: &[Dim]) -> Result<Id> {
        let input = self.site.graph.input(&format!("in{}", self.arguments.len()), outer.dtype(), shape);
        self.arguments.push(outer);
        self.site.id(input)
    }

    /// An outer value that does not change. What is known of it outside stays known.
    pub fn borrow(&mut self, outer: Value<'g>) -> Result<Id> {
        let site = self.node.scope.site;
        let id = site.id(outer)?;
        let weight = site.graph.draft()?.constant(id).cloned();
        let id = match (weight, site.dims(outer)) {
            (Some(weight), _) => self.site.id(self.site.graph.constant(weight))?,
            (None, Some(dims)) => self.site.id(self.site.spell(&dims, outer))?,
            (None, None) => self.argument(outer, &outer.shape())?,
        };
        self.site.mark_narrow(self.site.graph.value(id), site.narrow(outer).unwrap_or(0));
        Ok(id)
    }

    /// Borrows the outer values of these names. One that does not exist is reported where it is read.
    pub fn capture(&mut self, names: &BTreeSet<&'g str>) -> Result<()> {
        let node = self.node;
        for (name, item) in names.iter().filter_map(|&name| Some((name, node.scope.find(name)?))) {
            let mut borrow = |&id: &Id| self.borrow(node.graph.value(id));
            let item = match item {
                Item::Nothing => Item::Nothing,
                Item::Tensor(id) => Item::Tensor(borrow(id)?),
                Item::Sequence(ids) => Item::Sequence(ids.iter().map(borrow).collect::<Result<_>>()?),
            };
            self.captured.push((name, item));
        }
        Ok(())
    }

    /// A scope with the captured values.
    pub fn scope(&self) -> Scope<'_> {
        let mut scope = Scope::within(self.node, &self.site, "body");
        self.captured.iter().for_each(|(name, item)| scope.bind(name, item.clone()));
        scope
    }

    /// The function that gives `results`, and its arguments.
    pub fn finish(self, results: &[Id]) -> Result<(Arc<Function>, Vec<Value<'g>>)> {
        let graph = &self.site.graph;
        results.iter().enumerate().for_each(|(index, &id)| graph.output(&format!("out{index}"), graph.value(id)));
        self.site.check()?;
        Ok((Arc::new(self.site.graph.into_body()?), self.arguments))
    }
}
