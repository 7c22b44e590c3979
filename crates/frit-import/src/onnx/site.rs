//! The graph that nodes are added to, and what is known of it.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;

use frit_base::{Error, Result, ensure, error};
use frit_ir::{DType, Dim, Function, Graph, Id, Tensor, Value};

use super::facts::{Elements, Facts, integers};
use super::proto::ModelProto;
use super::scope::Item;
use super::survey::{Functions, MAX_NODES};
use super::symbols::Symbols;
use super::tensor;

/// One attempt at translating a model.
pub struct Translation<'a> {
    pub model: &'a ModelProto,
    pub functions: &'a Functions,
    /// The values that the graph is specialized for.
    pub answers: &'a BTreeMap<String, Tensor>,
    pub symbols: RefCell<Symbols>,
    /// The value of the outermost graph without which the attempt has failed.
    pub question: RefCell<Option<(String, Id)>>,
    /// The input of the outermost graph that random numbers come from.
    pub seed: Cell<Option<Id>>,
    /// The nodes translated so far, with those of abandoned bodies and of unrolled loops.
    pub steps: Cell<usize>,
}

impl Translation<'_> {
    /// Builds a part that not every run gets to, so that its sizes may be negative elsewhere.
    pub fn conditionally<T>(&self, build: impl FnOnce() -> T) -> T {
        let sizes = self.symbols.borrow().sizes.clone();
        let built = build();
        self.symbols.borrow_mut().sizes = sizes;
        built
    }

    /// Counts work toward the limit, in nodes.
    pub fn spend(&self, steps: usize) -> Result<()> {
        self.steps.set(self.steps.get() + steps);
        ensure!(self.steps.get() <= MAX_NODES, Limit, "the model comes to more than {MAX_NODES} nodes");
        Ok(())
    }
}

/// The model's graph, or the body of a branch or a loop.
pub struct Site<'a> {
    pub translation: &'a Translation<'a>,
    pub graph: Graph,
    /// Whether this is the model's graph, whose nodes take part in every run.
    pub every_run: bool,
    facts: RefCell<Facts>,
}

impl<'a> Site<'a> {
    pub fn new(translation: &'a Translation<'a>, every_run: bool) -> Self {
        Self { translation, graph: Graph::new(), every_run, facts: RefCell::default() }
    }

    pub fn symbols(&self) -> RefMut<'_, Symbols> {
        self.translation.symbols.borrow_mut()
    }

    /// Reports the first mistake in the graph, without the line of the importer that met it.
    pub fn check(&self) -> Result<()> {
        self.graph.draft().map(drop).map_err(|error| {
            let message = error.to_string();
            Error::new(error.kind(), message.rsplit_once(" (at ").map_or(&*message, |(cause, _)| cause))
        })
    }

    pub fn id(&self, x: Value<'_>) -> Result<Id> {
        self.check().and_then(|()| x.id().ok_or_else(|| error!(Graph, "a value could not be built")))
    }

    pub fn items(&self, values: Vec<Value<'_>>) -> Result<Vec<Item>> {
        values.into_iter().map(|x| self.id(x).map(Item::Tensor)).collect()
    }

    fn study<T>(&self, x: Value<'_>, ask: impl FnOnce(&mut Facts, &Function, Id) -> Option<T>) -> Option<T> {
        let (function, mut facts) = (self.graph.draft().ok()?, self.facts.borrow_mut());
        facts.update(&function, &mut self.symbols());
        ask(&mut facts, &function, x.id()?)
    }

    pub fn elements(&self, x: Value<'_>) -> Option<Elements> {
        self.study(x, |facts, _, id| facts.elements(id))
    }

    /// The elements of `x`, if all are known in terms of symbols.
    pub fn dims(&self, x: Value<'_>) -> Option<Vec<Dim>> {
        self.elements(x)?.iter().cloned().collect()
    }

    pub fn known(&self, x: Value<'_>) -> Option<Tensor> {
        let tensor = |x| self.study(x, |facts, function, id| facts.tensor(function, id));
        tensor(x).or_else(|| tensor(self.settle(self.graph.value(x.id()?))))
    }

    /// `x` as a constant or as one size if it comes to that, which cuts it loose from the arithmetic behind it.
    pub fn settle<'g>(&'g self, x: Value<'g>) -> Value<'g> {
        let open = self.study(x, |facts, _, id| Some(!facts.is_closed(id))) == Some(true);
        match self.dims(x).filter(|_| open) {
            Some(dims) if dims.len() == 1 || dims.iter().all(|dim| dim.as_number().is_some()) => self.spell(&dims, x),
            _ => x,
        }
    }

    /// A value of the same type as `like`, with `dims` for its elements.
    pub fn spell(&self, dims: &[Dim], like: Value<'_>) -> Value<'_> {
        let numbers: Option<Vec<i64>> = dims.iter().map(Dim::as_number).collect();
        let tensor = numbers.zip(like.ty().sizes()).and_then(|(numbers, shape)| Tensor::new(&shape, numbers).ok());
        let value = match (tensor, dims) {
            (Some(tensor), _) => self.graph.constant(tensor),
            (None, [dim]) if like.ty().rank() == 0 => self.graph.size(dim),
            (None, _) if like.ty().rank() == 1 => self.vector(dims),
            (None, _) => self.vector(dims).reshape(like.shape()),
        };
        value.cast(like.dtype())
    }

    pub fn vector(&self, dims: &[Dim]) -> Value<'_> {
        if let Some(numbers) = dims.iter().map(Dim::as_number).collect::<Option<Vec<_>>>() {
            return self.graph.constant(Tensor::vector(numbers));
        }
        let parts = Vec::from_iter(dims.iter().map(|dim| self.graph.size(dim).reshape([1])));
        if parts.len() == 1 { parts[0] } else { parts[0].concat(&parts[1..], 0) }
    }

    /// Whether the `bool` scalar `x` is known to hold in every run.
    pub fn always(&self, x: Value<'_>) -> bool {
        self.known(x).is_some_and(|x| x.dtype() == DType::Bool && integers(&x) == [Some(1)])
    }

    pub fn narrow(&self, x: Value<'_>) -> Option<i32> {
        self.study(x, |facts, function, id| facts.narrow(function, id))
    }

    pub fn mark_narrow<'g>(&self, x: Value<'g>, code: i32) -> Value<'g> {
        if let Some(id) = x.id().filter(|_| tensor::is_narrow(code)) {
            self.facts.borrow_mut().mark_narrow(id, code);
        }
        x
    }
}
