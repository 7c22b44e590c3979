//! Writing graphs in code.

mod composition;
mod layers;
mod operators;
mod value;

use std::cell::{Ref, RefCell};
use std::panic::Location;
use std::sync::Arc;

use frit_base::{Error, Result, error};

pub use layers::{Cache, Segments};
pub use operators::Operand;
pub use value::Value;

use crate::{DType, Dim, Function, Id, Name, Node, Op, Tensor, Type, Weight};

/// A computation under construction.
///
/// Shapes are inferred as ops are added. A mistake does not interrupt the code that builds the
/// graph: the first one is kept, with the line that made it, and reported when the graph is used.
#[derive(Debug, Default)]
pub struct Graph(RefCell<Draft>);

#[derive(Debug, Default)]
struct Draft {
    function: Function,
    scope: Option<Name>,
    error: Option<Error>,
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares a value that each run is given. A name in its shape stands for a size that may vary.
    #[track_caller]
    pub fn input(&self, name: &str, dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Value<'_> {
        self.apply(Op::Input { name: name.into(), ty: Type::new(dtype, shape) }, &[])
    }

    /// Declares a value, such as a weight, that is set once for many runs.
    #[track_caller]
    pub fn param(&self, name: &str, dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Value<'_> {
        self.apply(Op::Param { name: name.into(), ty: Type::new(dtype, shape) }, &[])
    }

    /// A [`Tensor`](crate::Tensor) that is part of the graph.
    #[track_caller]
    pub fn constant(&self, value: impl Into<Weight>) -> Value<'_> {
        self.apply(Op::Constant { value: value.into() }, &[])
    }

    /// One number of the given type.
    #[track_caller]
    pub fn scalar(&self, dtype: DType, value: f64) -> Value<'_> {
        self.constant(Tensor::from_f64(dtype, &[], [value]))
    }

    /// The `i64`s from 0 up to `len`.
    #[track_caller]
    pub fn iota(&self, len: impl Into<Dim>) -> Value<'_> {
        self.apply(Op::Iota { len: len.into() }, &[])
    }

    /// The value of a dim, as an `i64`.
    #[track_caller]
    pub fn size(&self, dim: impl Into<Dim>) -> Value<'_> {
        self.apply(Op::Size { dim: dim.into() }, &[])
    }

    /// Makes `value` a result of the graph.
    #[track_caller]
    pub fn output(&self, name: &str, value: Value<'_>) {
        if let Some(id) = self.own(value) {
            self.0.borrow_mut().function.outputs.push((name.into(), id));
        }
    }

    /// Puts the nodes that `build` adds in a named part of the model. Scopes nest.
    pub fn scope<T>(&self, name: &str, build: impl FnOnce() -> T) -> T {
        let outer = self.0.borrow().scope.clone();
        self.0.borrow_mut().scope = Some(outer.as_ref().map_or(name.into(), |outer| format!("{outer}/{name}").into()));
        let built = build();
        self.0.borrow_mut().scope = outer;
        built
    }

    /// The results of `then` if the scalar `condition` holds, else those of `otherwise`.
    /// Each builds a graph of its own, which sees only the `arguments`.
    #[track_caller]
    pub fn branch<'g>(
        &'g self,
        condition: Value<'g>,
        arguments: &[Value<'g>],
        then: impl for<'b> FnOnce(&[Value<'b>]) -> Vec<Value<'b>>,
        otherwise: impl for<'b> FnOnce(&[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Vec<Value<'g>> {
        let ((then, count), (otherwise, _)) = (self.body(arguments, then), self.body(arguments, otherwise));
        self.apply_many(Op::If { then, otherwise }, &[&[condition], arguments].concat(), count)
    }

    /// Repeats `body` while the scalar `condition` holds. It maps the `arguments` to a new condition
    /// followed by new values for the first arguments, and those values at the end are the results.
    #[track_caller]
    pub fn repeat<'g>(
        &'g self,
        condition: Value<'g>,
        arguments: &[Value<'g>],
        body: impl for<'b> FnOnce(&[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Vec<Value<'g>> {
        let (body, count) = self.body(arguments, body);
        let op = Op::While { body, trips: None, stacked: 0 };
        self.apply_many(op, &[&[condition], arguments].concat(), count.saturating_sub(1))
    }

    /// [`repeat`](Self::repeat) with a `body` that gives `stacked` more values. Those of all trips are
    /// further results, along a first axis whose size is the new symbol `trips`.
    #[track_caller]
    pub fn scan<'g>(
        &'g self,
        condition: Value<'g>,
        arguments: &[Value<'g>],
        trips: &str,
        stacked: usize,
        body: impl for<'b> FnOnce(&[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Vec<Value<'g>> {
        let (body, count) = self.body(arguments, body);
        let op = Op::While { body, trips: Some(trips.into()), stacked };
        self.apply_many(op, &[&[condition], arguments].concat(), count.saturating_sub(1))
    }

    /// Copies the nodes of `function` with `arguments` for its inputs, and gives its outputs.
    #[doc(hidden)]
    pub fn inline<'g>(&'g self, function: &Function, arguments: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
        let arguments: Vec<Id> = arguments.iter().filter_map(|&value| self.own(value)).collect();
        let results = self.0.borrow_mut().function.inline(function, &arguments, None)?;
        Ok(results.into_iter().map(|id| Value { graph: self, id: Some(id) }).collect())
    }

    fn body(
        &self,
        arguments: &[Value<'_>],
        build: impl for<'b> FnOnce(&[Value<'b>]) -> Vec<Value<'b>>,
    ) -> (Arc<Function>, usize) {
        self.nested(arguments.iter().map(|value| value.ty()), build)
    }

    /// A function of inputs of these types, which are its first nodes, and the number of its results.
    pub(crate) fn nested(
        &self,
        types: impl Iterator<Item = Type>,
        build: impl for<'b> FnOnce(&[Value<'b>]) -> Vec<Value<'b>>,
    ) -> (Arc<Function>, usize) {
        let inner = Self::new();
        let declare = |(index, ty): (usize, Type)| inner.input(&format!("in{index}"), ty.dtype, ty.shape);
        let results = build(&types.enumerate().map(declare).collect::<Vec<_>>());
        results.iter().enumerate().for_each(|(index, &value)| inner.output(&format!("out{index}"), value));
        let count = results.len();
        let body = inner.into_body().map_err(|error| _ = self.0.borrow_mut().error.get_or_insert(error));
        (Arc::new(body.unwrap_or_default()), count)
    }

    /// Reports the first mistake, if there is one.
    pub fn check(&self) -> Result<()> {
        let draft = self.0.borrow();
        draft.error.clone().map_or_else(|| draft.function.verify(), Err)
    }

    /// The function so far, or the first mistake.
    #[doc(hidden)]
    pub fn finish(&self) -> Result<Function> {
        self.check().map(|()| self.0.borrow().function.clone())
    }

    /// The function, which may use the symbols of the one that it will be part of.
    #[doc(hidden)]
    pub fn into_body(self) -> Result<Function> {
        let draft = self.0.into_inner();
        draft.error.map_or(Ok(draft.function), Err)
    }

    /// The nodes so far, or the first mistake. Nothing may be added while they are borrowed.
    #[doc(hidden)]
    pub fn draft(&self) -> Result<Ref<'_, Function>> {
        let draft = self.0.borrow();
        draft.error.clone().map_or(Ok(Ref::map(draft, |draft| &draft.function)), Err)
    }

    /// A result of one of the nodes so far.
    #[doc(hidden)]
    pub fn value(&self, id: Id) -> Value<'_> {
        Value { graph: self, id: Some(id) }
    }

    /// Adds any op that has one result.
    #[doc(hidden)]
    #[track_caller]
    pub fn apply<'g>(&'g self, op: Op, inputs: &[Value<'g>]) -> Value<'g> {
        let mut ids = Vec::with_capacity(inputs.len());
        for &input in inputs {
            ids.extend(self.own(input));
        }
        let mut draft = self.0.borrow_mut();
        if draft.error.is_some() {
            return Value { graph: self, id: None };
        }
        let node = Node { scope: draft.scope.clone(), ..Node::new(op, ids) };
        let pushed = draft.function.push(node);
        drop(draft);
        match pushed {
            Ok(id) => Value { graph: self, id: Some(id) },
            Err(error) => self.fail(error),
        }
    }

    /// Adds any op that has `count` results.
    #[doc(hidden)]
    #[track_caller]
    pub fn apply_many<'g>(&'g self, op: Op, inputs: &[Value<'g>], count: usize) -> Vec<Value<'g>> {
        let first = self.apply(op, inputs);
        (0..count).map(|output| Value { id: first.id.map(|id| Id { output, ..id }), ..first }).collect()
    }

    /// Keeps the first mistake, and gives a value that stands in for what could not be built.
    #[doc(hidden)]
    #[track_caller]
    pub fn fail(&self, error: Error) -> Value<'_> {
        let place = Location::caller();
        let located = Error::new(error.kind(), format!("{error} (at {}:{})", place.file(), place.line()));
        self.0.borrow_mut().error.get_or_insert(located);
        Value { graph: self, id: None }
    }

    /// Lets `build` add to the graph. If that fails or makes a mistake, the graph is left as it was, and the error has no
    /// line. For callers that learn of a mistake as they make it.
    #[doc(hidden)]
    pub fn attempt<T>(&self, build: impl FnOnce() -> Result<T>) -> Result<T> {
        let before = self.0.borrow().function.extent();
        let result = build();
        let mut draft = self.0.borrow_mut();
        let unlocated = |error: Error| {
            let located = error.to_string();
            Err(Error::new(error.kind(), located.rsplit_once(" (at ").map_or(&*located, |(message, _)| message)))
        };
        draft.error.take().map_or(result, unlocated).inspect_err(|_| draft.function.cut_back(before))
    }

    /// Puts the nodes from here on in the part of the model with this whole path, or in none.
    #[doc(hidden)]
    pub fn set_scope(&self, path: Option<&str>) {
        self.0.borrow_mut().scope = path.map(Name::from);
    }

    #[track_caller]
    pub(crate) fn own(&self, value: Value<'_>) -> Option<Id> {
        if std::ptr::eq(self, value.graph) {
            value.id
        } else {
            self.fail(error!(Graph, "the value belongs to another graph")).id
        }
    }
}

#[doc(hidden)]
impl From<Function> for Graph {
    fn from(function: Function) -> Self {
        Self(RefCell::new(Draft { function, ..Draft::default() }))
    }
}
