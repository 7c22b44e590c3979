//! One ONNX node, as the rule for its op sees it: inputs and attributes.

use std::cell::Cell;

use frit_base::{Context, Result, error};
use frit_ir::{DType, Dim, Graph, Tensor, Value};

use super::proto::{AttributeProto, GraphProto, NodeProto};
use super::scope::{Item, Scope};
use super::tensor;

/// After a mistake in the graph, every value is an `f32` scalar until the rule returns.
pub struct Node<'g> {
    pub graph: &'g Graph,
    /// The version of the op's domain.
    pub opset: i64,
    pub(super) proto: &'g NodeProto,
    pub(super) scope: &'g Scope<'g>,
    /// Tells this node from all others, in every attempt at the translation.
    pub(super) place: String,
    pub(super) items: Vec<Item>,
    /// How many values it has asked for.
    pub(super) asked: Cell<usize>,
}

impl<'g> Node<'g> {
    pub(super) fn item(&self, index: usize) -> &Item {
        self.items.get(index).unwrap_or(&Item::Nothing)
    }

    pub fn optional(&self, index: usize) -> Option<Value<'g>> {
        if let Item::Tensor(id) = self.item(index) { Some(self.graph.value(*id)) } else { None }
    }

    pub fn input(&self, index: usize) -> Result<Value<'g>> {
        self.optional(index).ok_or_else(|| error!(Format, "it needs a tensor as input {index}"))
    }

    /// The first `N` inputs.
    pub fn inputs<const N: usize>(&self) -> Result<[Value<'g>; N]> {
        let mut values = [self.input(0)?; N];
        for (index, value) in values.iter_mut().enumerate() {
            *value = self.input(index)?;
        }
        Ok(values)
    }

    /// Every input, of which there is at least one.
    pub fn all_inputs(&self) -> Result<Vec<Value<'g>>> {
        (0..self.items.len().max(1)).map(|index| self.input(index)).collect()
    }

    pub fn wants(&self, output: usize) -> bool {
        self.proto.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    pub fn output_count(&self) -> usize {
        self.proto.outputs.len()
    }

    pub fn find<T: Attribute<'g>>(&self, name: &str) -> Result<Option<T>> {
        let read = |attribute: &'g AttributeProto| {
            let value = if [0, T::KIND].contains(&attribute.kind) { T::read(attribute)? } else { None };
            value.ok_or_else(|| error!(Format, "it must be {}", T::WHAT))
        };
        self.proto
            .attributes
            .iter()
            .find(|it| it.name == name)
            .map(read)
            .transpose()
            .at(|| format!("attribute '{name}'"))
    }

    pub fn get<T: Attribute<'g>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.find(name)?.unwrap_or(default))
    }

    pub fn need<T: Attribute<'g>>(&self, name: &str) -> Result<T> {
        self.find(name)?.ok_or_else(|| error!(Format, "it needs the attribute '{name}'"))
    }

    /// The attribute `axis`, as an axis of `x` counted from the start.
    pub fn axis(&self, x: Value<'_>, default: i64) -> Result<isize> {
        Ok(axis_of(self.get("axis", default)?, x.ty().rank())? as isize)
    }

    /// A list that is an attribute in early opsets and an input in later ones.
    pub fn ints_from(&self, attribute: &str, input: usize) -> Result<Option<Vec<i64>>> {
        match self.find(attribute)? {
            None => self.optional(input).map(|list| self.ints(list)).transpose(),
            list => Ok(list),
        }
    }

    pub fn shape<const N: usize>(&self, x: Value<'_>) -> Result<[Dim; N]> {
        x.shape().try_into().map_err(|_| error!(Graph, "it needs a tensor with {N} axes, not {}", x.ty()))
    }
}

/// An axis that may be counted from the end, counted from the start.
pub fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let index = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
    index.filter(|&index| index < rank).ok_or_else(|| error!(Graph, "there is no axis {axis} among {rank}"))
}

/// `x` with axis `from` at `to`, and the others in their order.
pub fn move_axis(x: Value<'_>, from: usize, to: usize) -> Value<'_> {
    let mut axes = Vec::from_iter((0..x.ty().rank()).filter(|&axis| axis != from));
    axes.insert(to.min(axes.len()), from);
    if from == to { x } else { x.transpose(axes) }
}

/// The one element of `x`, with no axes.
pub fn scalar(x: Value<'_>) -> Value<'_> {
    match x.ty().sizes().as_deref() {
        Some([]) => x,
        Some(_) => x.reshape([0; 0]),
        None => x.conform([0; 0]),
    }
}

/// What an attribute can be read as.
pub trait Attribute<'g>: Sized {
    /// ONNX's number for the type.
    const KIND: i32;
    const WHAT: &'static str;

    fn read(attribute: &'g AttributeProto) -> Result<Option<Self>>;
}

macro_rules! attributes {
    ($attribute:ident; $($type:ty, $kind:literal, $what:literal => $read:expr;)*) => {$(
        impl<'g> Attribute<'g> for $type {
            const KIND: i32 = $kind;
            const WHAT: &'static str = $what;

            fn read($attribute: &'g AttributeProto) -> Result<Option<Self>> {
                Ok($read)
            }
        }
    )*};
}

attributes! {
    it;
    f32, 1, "a float" => Some(it.float);
    i64, 2, "an integer" => Some(it.int);
    i32, 2, "a small integer" => it.int.try_into().ok();
    usize, 2, "an integer that is not negative" => it.int.try_into().ok();
    bool, 2, "0 or 1" => Some(it.int != 0);
    DType, 2, "an element type" => it.int.try_into().ok().map(tensor::dtype).transpose()?;
    &'g str, 3, "a string" => str::from_utf8(&it.string).ok();
    Tensor, 4, "a tensor" => it.tensor.as_deref().map(tensor::read).transpose()?;
    &'g GraphProto, 5, "a graph" => it.graph.as_deref();
    Vec<f32>, 6, "a list of floats" => Some(it.floats.clone());
    Vec<i64>, 7, "a list of integers" => Some(it.ints.clone());
    Vec<usize>, 7, "a list of integers that are not negative" => it.ints.iter().map(|&int| int.try_into().ok()).collect();
    Vec<&'g str>, 8, "a list of strings" => it.strings.iter().map(|string| str::from_utf8(string).ok()).collect();
}
