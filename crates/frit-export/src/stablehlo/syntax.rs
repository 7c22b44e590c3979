//! MLIR's generic form, which stays the same from one release to the next.

use std::fmt::{self, Display};

use frit_base::{Result, error};
use frit_ir::{DType, Tensor};

/// The type of a tensor.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Type {
    pub element: &'static str,
    pub shape: Vec<usize>,
}

impl Type {
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        let element = match dtype {
            DType::Bool => "i1",
            DType::U8 => "ui8",
            DType::U16 => "ui16",
            DType::U32 => "ui32",
            DType::U64 => "ui64",
            _ => dtype.name(),
        };
        Self { element, shape: shape.to_vec() }
    }

    pub fn of(ty: &frit_ir::Type) -> Result<Self> {
        Ok(Self::new(ty.dtype, &ty.sizes().ok_or_else(|| error!(Unsupported, "the sizes of {ty} are not known"))?))
    }

    pub fn with_shape(&self, shape: &[usize]) -> Self {
        Self { element: self.element, shape: shape.to_vec() }
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tensor<{}{}>", String::from_iter(self.shape.iter().map(|size| format!("{size}x"))), self.element)
    }
}

/// A result or an argument.
#[derive(Clone)]
pub(super) struct Value {
    name: String,
    pub ty: Type,
}

/// The lines of a function, or of a region within one.
#[derive(Default)]
pub(super) struct Code {
    lines: String,
    names: usize,
}

impl Code {
    pub fn argument(&mut self, ty: Type) -> Value {
        self.names += 1;
        Value { name: format!("%{}", self.names - 1), ty }
    }

    /// Any op, by its full name.
    pub fn add(
        &mut self,
        op: &str,
        operands: &[&Value],
        regions: &[String],
        attributes: &str,
        types: &[Type],
    ) -> Vec<Value> {
        let results = Vec::from_iter(types.iter().map(|ty| self.argument(ty.clone())));
        let unless_empty =
            |before, text: &str, after| if text.is_empty() { String::new() } else { [before, text, after].concat() };
        let line = format!(
            "{}\"{op}\"({}){}{} : ({}) -> ({})",
            unless_empty("", &list(results.iter().map(|value| &value.name)), " = "),
            list(operands.iter().map(|value| &value.name)),
            unless_empty(" (", &list(regions), ")"),
            unless_empty(" {", attributes, "}"),
            list(operands.iter().map(|value| &value.ty)),
            list(types),
        );
        self.lines.extend(line.lines().flat_map(|line| ["  ", line, "\n"]));
        results
    }

    /// An op of StableHLO's that has one result and no region.
    pub fn op(&mut self, op: &str, operands: &[&Value], attributes: &str, ty: Type) -> Value {
        self.add(&format!("stablehlo.{op}"), operands, &[], attributes, &[ty]).remove(0)
    }

    /// One whose result has the type of its first operand.
    pub fn each(&mut self, op: &str, operands: &[&Value]) -> Value {
        self.op(op, operands, "", operands[0].ty.clone())
    }

    pub fn splat(&mut self, literal: &str, ty: Type) -> Value {
        self.op("constant", &[], &format!("value = dense<{literal}> : {ty}"), ty)
    }

    pub fn convert(&mut self, x: Value, to: DType) -> Value {
        let ty = Type::new(to, &x.ty.shape);
        if ty == x.ty { x } else { self.op("convert", &[&x], "", ty) }
    }

    pub fn reshape(&mut self, x: &Value, shape: &[usize]) -> Value {
        if x.ty.shape == shape { x.clone() } else { self.op("reshape", &[x], "", x.ty.with_shape(shape)) }
    }

    /// As NumPy does it.
    pub fn broadcast(&mut self, x: &Value, shape: &[usize]) -> Value {
        let axes = array("broadcast_dimensions", shape.len() - x.ty.shape.len()..shape.len());
        if x.ty.shape == shape { x.clone() } else { self.op("broadcast_in_dim", &[x], &axes, x.ty.with_shape(shape)) }
    }

    pub fn slice(&mut self, x: &Value, axis: usize, start: usize, len: usize) -> Value {
        let (mut starts, mut shape) = (vec![0; x.ty.shape.len()], x.ty.shape.clone());
        (starts[axis], shape[axis]) = (start, len);
        let limits = array("limit_indices", starts.iter().zip(&shape).map(|(start, len)| start + len));
        let attributes = list([array("start_indices", &starts), limits, array("strides", vec![1; shape.len()])]);
        if x.ty.shape == shape { x.clone() } else { self.op("slice", &[x], &attributes, x.ty.with_shape(&shape)) }
    }

    /// The entries of `axis` that the indices name. The indices' axes take its place.
    pub fn gather(&mut self, x: &Value, axis: usize, indices: &Value) -> Value {
        let (before, named, after) = (&x.ty.shape[..axis], &indices.ty.shape[..], &x.ty.shape[axis + 1..]);
        let (shape, rank) = ([before, named, after].concat(), named.len());
        let attributes = format!(
            "dimension_numbers = #stablehlo.gather<offset_dims = [{}], collapsed_slice_dims = [{axis}], \
             start_index_map = [{axis}], index_vector_dim = {rank}>, {}",
            list((0..axis).chain(axis + rank..shape.len())),
            array("slice_sizes", [before, &[1], after].concat()),
        );
        let indices = self.reshape(indices, &[named, &[1]].concat());
        self.op("gather", &[x, &indices], &attributes, x.ty.with_shape(&shape))
    }

    /// Sets the lines so far aside, until [`close`](Self::close) is given them.
    pub fn open(&mut self) -> String {
        std::mem::take(&mut self.lines)
    }

    /// The region of the lines since [`open`](Self::open).
    pub fn close(&mut self, outer: String, arguments: &[Value], results: &[Value]) -> String {
        self.add("stablehlo.return", &Vec::from_iter(results), &[], "", &[]);
        format!("{{\n^block({}):\n{}}}", declared(arguments), std::mem::replace(&mut self.lines, outer))
    }

    /// The whole function. `name` must be an [`identifier`].
    pub fn function(mut self, name: &str, arguments: &[Value], results: &[Value]) -> String {
        self.add("func.return", &Vec::from_iter(results), &[], "", &[]);
        let types = list(results.iter().map(|value| &value.ty));
        format!("func.func @{name}({}) -> ({types}) {{\n{}}}\n", declared(arguments), self.lines)
    }
}

fn declared(arguments: &[Value]) -> String {
    list(arguments.iter().map(|Value { name, ty }| format!("{name}: {ty}")))
}

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// An attribute that is a list of integers.
pub(super) fn array(name: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    let items = list(items);
    format!("{name} = array<i64{}{items}>", if items.is_empty() { "" } else { ": " })
}

/// A user's name, with only the characters that need no quoting.
pub(super) fn identifier(name: &str) -> String {
    name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '.', "_")
}

/// What all elements of a tensor are, if they are the same. An empty one needs no literal.
pub(super) fn literal(tensor: &Tensor) -> Result<Option<String>> {
    let (dtype, bytes) = (tensor.dtype(), tensor.bytes());
    let Some(first) = bytes.get(..dtype.size()) else { return Ok(Some(String::new())) };
    if bytes[first.len()..] != bytes[..bytes.len() - first.len()] {
        return Ok(None);
    }
    let number = Tensor::from_bytes(dtype, &[], tensor.shared_bytes().part(0, first.len())?)?.to_f64()[0];
    let bits = first.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    Ok(Some(match dtype {
        DType::Bool => (bits == 1).to_string(),
        DType::I64 => bits.cast_signed().to_string(),
        DType::U64 => bits.to_string(),
        _ if dtype.is_integer() => number.to_string(),
        _ if !number.is_finite() => format!("{bits:#X}"),
        // So many digits give the same number back.
        DType::F64 => format!("{number:.16e}"),
        _ => format!("{number:.8e}"),
    }))
}
