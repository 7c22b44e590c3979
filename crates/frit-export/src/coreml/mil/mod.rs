//! A builder of MIL, the language of ML Programs. Equal operations are made once.

mod arithmetic;
mod finish;
mod layout;
mod movement;
mod sizes;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use frit_base::Result;
use frit_ir::{Dim, Weight};
use prost::Message;

pub use self::sizes::Sizes;
use super::proto::{Argument, Block, DataType, NamedValueType, Operation, Value, ValueType};
use super::weights::{Arrangement, Constants};

/// An operation's parameters, each with a [`Var`], a slice of them or a constant.
macro_rules! arguments {
    ($($parameter:ident: $given:expr),* $(,)?) => {
        vec![$((stringify!($parameter), $crate::coreml::mil::Given::from($given))),*]
    };
}

pub(super) use arguments;

type Arguments = Vec<(&'static str, Given)>;

pub enum Given {
    Names(Vec<String>),
    Constant(Value),
}

impl From<Var<'_>> for Given {
    fn from(var: Var<'_>) -> Self {
        Self::Names(vec![var.name()])
    }
}

impl From<&[Var<'_>]> for Given {
    fn from(vars: &[Var<'_>]) -> Self {
        Self::Names(vars.iter().map(|var| var.name()).collect())
    }
}

impl<T: Into<Value>> From<T> for Given {
    fn from(constant: T) -> Self {
        Self::Constant(constant.into())
    }
}

/// A constant vector of `int32`.
pub fn ints(numbers: impl IntoIterator<Item = usize>) -> Value {
    Vec::from_iter(numbers.into_iter().map(|number| number as i32))[..].into()
}

/// A tensor in a [`Builder`].
#[derive(Clone, Copy)]
pub struct Var<'b> {
    pub builder: &'b Builder,
    at: usize,
}

#[derive(Clone)]
struct Entry {
    name: String,
    dtype: DataType,
    shape: Vec<Dim>,
    origin: Origin,
}

/// What a value has in common with an earlier one, so that the step between them can be left out.
#[derive(Clone)]
enum Origin {
    Other,
    Input,
    Reshaped(usize),
    Transposed(usize, Vec<usize>),
    Widened(usize),
}

/// A block under way.
#[derive(Default)]
struct Scope {
    operations: Vec<Operation>,
    /// The name of each operation's result, by the operation's bytes.
    known: HashMap<Vec<u8>, String>,
}

/// One function. The names that it makes up start with `_`.
pub struct Builder {
    pub sizes: Sizes,
    entries: RefCell<Vec<Entry>>,
    /// The function's block, and the open ones within it.
    scopes: RefCell<Vec<Scope>>,
    names: Cell<usize>,
    constants: RefCell<Constants>,
}

impl Builder {
    pub fn new(sizes: Sizes) -> Self {
        let scopes = vec![Scope::default()].into();
        Self { sizes, entries: RefCell::default(), scopes, names: Cell::new(0), constants: RefCell::default() }
    }

    /// Declares an input, whose axes can then give their sizes.
    pub fn input(&self, name: &str, dtype: DataType, shape: &[Dim]) -> Var<'_> {
        self.declare(name.into(), dtype, shape).with_origin(Origin::Input)
    }

    /// A value that something else defines.
    pub fn declare(&self, name: String, dtype: DataType, shape: &[Dim]) -> Var<'_> {
        self.add(Entry { name, dtype, shape: self.sizes.settle_all(shape), origin: Origin::Other })
    }

    /// The result of an operation that depends on its arguments alone.
    pub fn op(&self, kind: &str, arguments: Arguments, dtype: DataType, shape: &[Dim]) -> Var<'_> {
        let (arguments, ty) = (self.bind(arguments), tensor_type(dtype, &self.sizes.settle_all(shape)));
        let name = self.once(kind, |name| Operation::new(kind, arguments.clone(), vec![ty.clone().named(name)]));
        self.declare(name, dtype, shape)
    }

    /// Adds an operation whatever is there already, with a result like each of `results`.
    pub fn run(&self, kind: &str, arguments: Arguments, blocks: Vec<Block>, results: &[Var<'_>]) -> Vec<Var<'_>> {
        let results = Vec::from_iter(results.iter().map(|like| self.another(kind, *like)));
        let outputs = results.iter().map(|result| result.declaration()).collect();
        let mut operation = Operation { blocks, ..Operation::new(kind, self.bind(arguments), outputs) };
        operation.attributes.entry("name".into()).or_insert_with(|| self.name(kind).as_str().into());
        self.scope(|scope| scope.operations.push(operation));
        results
    }

    /// A block whose inputs are like `inputs`, and which also sees all that is around it.
    pub fn block<'b>(
        &'b self,
        inputs: &[Var<'b>],
        fill: impl FnOnce(&[Var<'b>]) -> Result<Vec<Var<'b>>>,
    ) -> Result<Block> {
        let inputs = Vec::from_iter(inputs.iter().map(|like| self.another("argument", *like)));
        self.scopes.borrow_mut().push(Scope::default());
        let own = |x: Var<'b>| self.run("identity", arguments![x: x], Vec::new(), &[x])[0].name();
        let outputs = fill(&inputs)?.into_iter().map(own).collect();
        let operations = self.scopes.borrow_mut().pop().unwrap_or_default().operations;
        Ok(Block { inputs: inputs.iter().map(|input| input.declaration()).collect(), outputs, operations })
    }

    /// A vector that the program itself holds.
    pub fn numbers(&self, dtype: DataType, values: &[f64]) -> Var<'_> {
        let name = self.constant(Value::numbers(dtype, &[values.len()], values.iter().copied()));
        self.declare(name, dtype, &[values.len().into()])
    }

    /// A weight, defined outside all loops, and whether Core ML takes it for a constant.
    pub fn weight(
        &self,
        weight: &Weight,
        title: &str,
        dtype: DataType,
        (arrangement, shape): (Option<&Arrangement>, &[Dim]),
    ) -> Result<(Var<'_>, bool)> {
        let name = self.name(title);
        let definition = self.constants.borrow_mut().define(weight, &name, dtype, arrangement)?;
        self.scopes.borrow_mut()[0].operations.extend(definition.operations);
        Ok((self.declare(name, dtype, shape), definition.is_constant))
    }

    pub fn fits_f16(&self, weight: &Weight) -> Result<bool> {
        self.constants.borrow_mut().fits_f16(weight)
    }

    fn constant(&self, value: Value) -> String {
        self.once("const", |name| Operation::constant(name, value.clone()))
    }

    fn bind(&self, arguments: Arguments) -> Vec<(&'static str, Argument)> {
        let names = |given| match given {
            Given::Names(names) => names,
            Given::Constant(value) => vec![self.constant(value)],
        };
        arguments.into_iter().map(|(parameter, given)| (parameter, Argument::names(names(given)))).collect()
    }

    fn once(&self, kind: &str, operation: impl Fn(&str) -> Operation) -> String {
        let key = operation("").encode_to_vec();
        if let Some(name) = self.scopes.borrow().iter().find_map(|scope| scope.known.get(&key)) {
            return name.clone();
        }
        let name = self.name(kind);
        self.scope(|scope| {
            scope.operations.push(operation(&name));
            scope.known.insert(key, name.clone());
        });
        name
    }

    fn scope(&self, change: impl FnOnce(&mut Scope)) {
        self.scopes.borrow_mut().last_mut().map(change);
    }

    fn name(&self, title: &str) -> String {
        format!("_{}_{title}", self.names.replace(self.names.get() + 1))
    }

    fn another(&self, title: &str, like: Var<'_>) -> Var<'_> {
        self.declare(self.name(title), like.dtype(), &like.shape())
    }

    fn add(&self, entry: Entry) -> Var<'_> {
        let mut entries = self.entries.borrow_mut();
        entries.push(entry);
        Var { builder: self, at: entries.len() - 1 }
    }
}

impl Var<'_> {
    pub fn name(self) -> String {
        self.entry().name
    }

    pub fn dtype(self) -> DataType {
        self.builder.entries.borrow()[self.at].dtype
    }

    /// A size that is the same in all cases is a number.
    pub fn shape(self) -> Vec<Dim> {
        self.builder.entries.borrow()[self.at].shape.clone()
    }

    pub fn rank(self) -> usize {
        self.shape().len()
    }

    pub fn declaration(self) -> NamedValueType {
        tensor_type(self.dtype(), &self.shape()).named(self.name())
    }

    fn entry(self) -> Entry {
        self.builder.entries.borrow()[self.at].clone()
    }

    fn with_origin(self, origin: Origin) -> Self {
        self.builder.add(Entry { origin, ..self.entry() })
    }
}

fn tensor_type(dtype: DataType, shape: &[Dim]) -> ValueType {
    ValueType::tensor(dtype, shape.iter().map(Dim::as_size))
}
