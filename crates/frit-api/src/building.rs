//! Graphs and their values as objects. In Rust a value borrows its graph; here it shares it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use frit::{DType, Dim, Graph, Operand, Tensor, Value};
use frit_base::{Result, ensure, error};
use frit_ir::Id;
use frit_ir::text::parse_shape;

use crate::convert::{Described, Give, Take};
use crate::method::Context;
use crate::{Item, Kind, Object};

type Shared = Arc<Mutex<Graph>>;

struct SharedValue(Shared, Id);

/// A graph that is locked for one call.
#[derive(Clone, Copy)]
pub(crate) struct Building<'a> {
    graph: &'a Graph,
    shared: &'a Shared,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a call with the graph of its `object`, if it has one. A mistake is the call's error, and spoils no later one.
pub(crate) fn with(object: Option<&Item>, run: impl FnOnce(Option<Building<'_>>) -> Result<Item>) -> Result<Item> {
    // Without it, two calls that each read the other's graph could wait for ever.
    static TURN: Mutex<()> = Mutex::new(());
    let shared = object.and_then(|item| item.object().or(item.object().map(|SharedValue(shared, _)| shared)));
    let Some(shared) = shared else { return run(None) };
    let (_turn, graph) = (lock(&TURN), lock(shared));
    graph.attempt(|| run(Some(Building { graph: &graph, shared })))
}

impl Described for &Graph {
    fn kind() -> Kind {
        Graph::kind()
    }
}

/// The graph that is being built.
impl<'a> Take<'a> for &'a Graph {
    fn take(item: &'a Item, cx: &Context<'a>) -> Result<Self> {
        item.object::<Shared>().and(cx.building).map(|it| it.graph).ok_or_else(|| item.is_not("a graph"))
    }
}

impl Described for Graph {
    fn kind() -> Kind {
        Kind::Class("Graph")
    }
}

/// A copy of any graph as it now stands.
impl Take<'_> for Graph {
    fn take(item: &Item, cx: &Context<'_>) -> Result<Self> {
        let shared: &Shared = item.object().ok_or_else(|| item.is_not("a graph"))?;
        let copy = |graph: &Self| Ok(graph.draft()?.clone().into());
        match cx.building.filter(|own| Arc::ptr_eq(own.shared, shared)) {
            Some(own) => copy(own.graph),
            None => copy(&lock(shared)),
        }
    }
}

impl Give for Graph {
    fn give(self, _: &Context<'_>) -> Result<Item> {
        Ok(Item::Object(Object::new("Graph", Shared::new(self.into()))))
    }
}

impl Described for Value<'_> {
    fn kind() -> Kind {
        Kind::Class("Value")
    }
}

impl<'a> Take<'a> for Value<'a> {
    fn take(item: &'a Item, cx: &Context<'a>) -> Result<Self> {
        let SharedValue(shared, id) = item.object().ok_or_else(|| item.is_not("a value of a graph"))?;
        let own = cx.building.filter(|own| Arc::ptr_eq(own.shared, shared));
        own.map(|own| own.graph.value(*id)).ok_or_else(|| error!(Graph, "the value belongs to another graph"))
    }
}

impl Give for Value<'_> {
    fn give(self, cx: &Context<'_>) -> Result<Item> {
        let (own, id) = cx.building.zip(self.id()).ok_or_else(|| error!(Graph, "the value could not be built"))?;
        Ok(Item::Object(Object::new("Value", SharedValue(own.shared.clone(), id))))
    }
}

/// The graph that is being built, as a result.
pub(crate) struct OwnGraph;

impl OwnGraph {
    /// Taking the value has shown that it is of that graph.
    pub fn of(_: Value<'_>) -> Self {
        Self
    }
}

impl Described for OwnGraph {
    fn kind() -> Kind {
        Graph::kind()
    }
}

impl Give for OwnGraph {
    fn give(self, cx: &Context<'_>) -> Result<Item> {
        Ok(cx.building.map_or(Item::None, |own| Item::Object(Object::new("Graph", own.shared.clone()))))
    }
}

/// A float of this size or more may have been another whole number before it was rounded.
pub(crate) const EXACT_FLOATS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// A value, or a number that takes the element type of the value beside it.
#[derive(Clone, Copy)]
pub(crate) enum Term<'g> {
    Value(Value<'g>),
    Int(i64),
    Float(f64),
}

impl<'g> Operand<'g> for Term<'g> {
    fn own_dtype(&self) -> Option<DType> {
        if let Self::Value(value) = self { Some(value.dtype()) } else { None }
    }

    fn into_value(self, graph: &'g Graph, dtype: DType) -> Value<'g> {
        match self {
            Self::Value(value) => value,
            Self::Int(number) => number.into_value(graph, dtype),
            Self::Float(number) if dtype.is_float() => graph.scalar(dtype, number),
            // Some languages have no other kind of number.
            Self::Float(number) if number.fract() == 0.0 && number.abs() < EXACT_FLOATS => {
                (number as i64).into_value(graph, dtype)
            }
            Self::Float(number) => (number as f32).into_value(graph, dtype),
        }
    }
}

impl Described for Term<'_> {
    fn kind() -> Kind {
        Kind::Union("Operand", vec![Value::kind(), Kind::Float, Kind::Int])
    }
}

impl<'a> Take<'a> for Term<'a> {
    fn take(item: &'a Item, cx: &Context<'a>) -> Result<Self> {
        match *item {
            Item::Int(number) => Ok(Self::Int(number)),
            Item::Float(number) => Ok(Self::Float(number)),
            _ if item.object::<SharedValue>().is_some() => Value::take(item, cx).map(Self::Value),
            _ => Err(item.is_not("a value of a graph or a number")),
        }
    }
}

impl Described for Dim {
    fn kind() -> Kind {
        Kind::Union("Dim", vec![Kind::Text, Kind::Int])
    }
}

impl Take<'_> for Dim {
    fn take(item: &Item, _: &Context<'_>) -> Result<Self> {
        match item {
            &Item::Int(size) => Ok(size.into()),
            Item::Text(text) => {
                let mut sizes = parse_shape(text)?;
                ensure!(sizes.len() == 1, Input, "'{text}' must be one size");
                Ok(sizes.remove(0))
            }
            _ => Err(item.is_not("a size: a whole number, or text such as 'rows'")),
        }
    }
}

impl Give for Dim {
    fn give(self, _: &Context<'_>) -> Result<Item> {
        Ok(self.as_number().map_or_else(|| Item::Text(self.to_string()), Item::Int))
    }
}

/// A list of sizes, or one text with commas between them.
pub(crate) struct Shape(pub Vec<Dim>);

impl Described for Shape {
    fn kind() -> Kind {
        Kind::Union("Shape", vec![Kind::Text, Vec::<Dim>::kind()])
    }
}

impl<'a> Take<'a> for Shape {
    fn take(item: &'a Item, cx: &Context<'a>) -> Result<Self> {
        if let Item::Text(text) = item { parse_shape(text) } else { Vec::take(item, cx) }.map(Self)
    }
}

/// A copy of a tensor, for what keeps it longer than the caller means to lend its memory.
pub(crate) fn kept(tensor: &Tensor) -> Result<Tensor> {
    tensor.view().to_tensor()
}
