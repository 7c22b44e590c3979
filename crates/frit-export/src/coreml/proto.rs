//! The parts of Core ML's protocol buffers that an ML Program needs.
//!
//! The members of a `oneof` are optional fields here, which is the same on the wire.

use std::collections::BTreeMap;

use half::f16;
use prost::{Enumeration, Message};

/// The version of the specification that came with iOS 18, and its operations.
pub const SPECIFICATION_VERSION: i32 = 9;
pub const OPSET: &str = "CoreML8";

/// Declares messages, each field after the arguments of its `prost` attribute.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $([$($wire:tt)*] $field:ident: $ty:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, Message)]
        pub struct $name { $(#[prost($($wire)*)] pub $field: $ty,)* }
    )*};
}

// Model.proto and FeatureTypes.proto
messages! {
    Model {
        [int32, tag = "1"] specification_version: i32,
        [message, required, tag = "2"] description: ModelDescription,
        [message, required, tag = "502"] program: Program,
    }
    ModelDescription {
        [message, repeated, tag = "1"] inputs: Vec<FeatureDescription>,
        [message, repeated, tag = "10"] outputs: Vec<FeatureDescription>,
        [message, repeated, tag = "13"] states: Vec<FeatureDescription>,
        [message, required, tag = "100"] metadata: Metadata,
    }
    Metadata {
        [string, tag = "1"] description: String,
        [string, tag = "3"] author: String,
        [string, tag = "4"] license: String,
        [btree_map = "string, string", tag = "100"] user_defined: BTreeMap<String, String>,
    }
    FeatureDescription {
        [string, tag = "1"] name: String,
        [string, tag = "2"] description: String,
        [message, required, tag = "3"] ty: FeatureType,
    }
    FeatureType {
        [message, optional, tag = "5"] array: Option<ArrayFeatureType>,
        [message, optional, tag = "8"] state: Option<StateFeatureType>,
    }
    StateFeatureType { [message, required, tag = "1"] array: ArrayFeatureType, }
    ArrayFeatureType {
        [int64, repeated, tag = "1"] shape: Vec<i64>,
        [enumeration = "ArrayDataType", tag = "2"] data_type: i32,
        [message, optional, tag = "21"] enumerated: Option<EnumeratedShapes>,
    }
    EnumeratedShapes { [message, repeated, tag = "1"] shapes: Vec<Shape>, }
    Shape { [int64, repeated, tag = "1"] sizes: Vec<i64>, }
}

/// The type of an input's, an output's or a state's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum ArrayDataType {
    Invalid = 0,
    Float16 = 0x1_0010,
    Float32 = 0x1_0020,
    Int32 = 0x2_0020,
}

// MIL.proto
messages! {
    /// Its version is 1.
    Program {
        [int64, tag = "1"] version: i64,
        [btree_map = "string, message", tag = "2"] functions: BTreeMap<String, Function>,
    }
    /// Its body is the block under the name of its opset.
    Function {
        [message, repeated, tag = "1"] inputs: Vec<NamedValueType>,
        [string, tag = "2"] opset: String,
        [btree_map = "string, message", tag = "3"] blocks: BTreeMap<String, Block>,
    }
    Block {
        [message, repeated, tag = "1"] inputs: Vec<NamedValueType>,
        [string, repeated, tag = "2"] outputs: Vec<String>,
        [message, repeated, tag = "3"] operations: Vec<Operation>,
    }
    Operation {
        [string, tag = "1"] kind: String,
        [btree_map = "string, message", tag = "2"] inputs: BTreeMap<String, Argument>,
        [message, repeated, tag = "3"] outputs: Vec<NamedValueType>,
        [message, repeated, tag = "4"] blocks: Vec<Block>,
        [btree_map = "string, message", tag = "5"] attributes: BTreeMap<String, Value>,
    }
    Argument { [message, repeated, tag = "1"] bindings: Vec<Binding>, }
    Binding {
        [string, optional, tag = "1"] name: Option<String>,
        [message, optional, tag = "2"] value: Option<Value>,
    }
    NamedValueType {
        [string, tag = "1"] name: String,
        [message, required, tag = "2"] ty: ValueType,
    }
    ValueType {
        [message, optional, tag = "1"] tensor: Option<TensorType>,
        [message, optional, boxed, tag = "5"] state: Option<Box<StateType>>,
    }
    StateType { [message, required, tag = "1"] wrapped: ValueType, }
    TensorType {
        [enumeration = "DataType", tag = "1"] data_type: i32,
        [int64, tag = "2"] rank: i64,
        [message, repeated, tag = "3"] dimensions: Vec<Dimension>,
    }
    Dimension {
        [message, optional, tag = "1"] constant: Option<ConstantDimension>,
        [message, optional, tag = "2"] unknown: Option<UnknownDimension>,
    }
    ConstantDimension { [uint64, tag = "1"] size: u64, }
    UnknownDimension {}
    Value {
        [message, required, tag = "2"] ty: ValueType,
        [message, optional, tag = "3"] immediate: Option<ImmediateValue>,
        [message, optional, tag = "5"] blob: Option<BlobFileValue>,
    }
    ImmediateValue { [message, required, tag = "1"] tensor: TensorValue, }
    BlobFileValue {
        [string, tag = "1"] file: String,
        [uint64, tag = "2"] offset: u64,
    }
    TensorValue {
        [message, optional, tag = "1"] floats: Option<RepeatedFloats>,
        [message, optional, tag = "2"] ints: Option<RepeatedInts>,
        [message, optional, tag = "3"] bools: Option<RepeatedBools>,
        [message, optional, tag = "4"] strings: Option<RepeatedStrings>,
        [message, optional, tag = "7"] bytes: Option<RepeatedBytes>,
    }
    RepeatedFloats { [float, repeated, tag = "1"] values: Vec<f32>, }
    RepeatedInts { [int32, repeated, tag = "1"] values: Vec<i32>, }
    RepeatedBools { [bool, repeated, tag = "1"] values: Vec<bool>, }
    RepeatedStrings { [string, repeated, tag = "1"] values: Vec<String>, }
    RepeatedBytes { [bytes = "vec", tag = "1"] values: Vec<u8>, }
}

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
#[repr(i32)]
pub enum DataType {
    Unused = 0,
    Bool = 1,
    String = 2,
    Float16 = 10,
    Float32 = 11,
    Int8 = 21,
    Int16 = 22,
    Int32 = 23,
    Int4 = 25,
    Uint8 = 31,
    Uint16 = 32,
    Uint4 = 35,
    Uint2 = 36,
    Uint1 = 37,
    Uint6 = 38,
    Uint3 = 39,
}

impl ValueType {
    /// A tensor, of whose sizes those that are `None` vary.
    pub fn tensor(data_type: DataType, shape: impl IntoIterator<Item = Option<usize>>) -> Self {
        let dimensions = Vec::from_iter(shape.into_iter().map(|size| Dimension {
            constant: size.map(|size| ConstantDimension { size: size as u64 }),
            unknown: size.is_none().then_some(UnknownDimension {}),
        }));
        let tensor = TensorType { data_type: data_type.into(), rank: dimensions.len() as i64, dimensions };
        Self { tensor: Some(tensor), state: None }
    }

    /// A tensor whose sizes are known.
    pub fn fixed(data_type: DataType, shape: &[usize]) -> Self {
        Self::tensor(data_type, shape.iter().copied().map(Some))
    }

    /// A state that holds this.
    pub fn into_state(self) -> Self {
        Self { tensor: None, state: Some(Box::new(StateType { wrapped: self })) }
    }

    pub fn named(self, name: impl Into<String>) -> NamedValueType {
        NamedValueType { name: name.into(), ty: self }
    }
}

impl Value {
    /// Numbers that the program itself holds, rounded to a `data_type` of `bool` or of whole bytes.
    pub fn numbers(data_type: DataType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Self {
        let (values, mut tensor) = (values.into_iter(), TensorValue::default());
        let bytes = |values| Some(RepeatedBytes { values });
        match data_type {
            DataType::Bool => tensor.bools = Some(RepeatedBools { values: values.map(|x| x != 0.0).collect() }),
            DataType::Float32 => tensor.floats = Some(RepeatedFloats { values: values.map(|x| x as f32).collect() }),
            DataType::Float16 => tensor.bytes = bytes(values.flat_map(|x| f16::from_f64(x).to_le_bytes()).collect()),
            DataType::Int8 | DataType::Uint8 => tensor.bytes = bytes(values.map(|x| x as i32 as u8).collect()),
            _ => tensor.ints = Some(RepeatedInts { values: values.map(|x| x as i32).collect() }),
        }
        Self::immediate(ValueType::fixed(data_type, shape), tensor)
    }

    fn immediate(ty: ValueType, tensor: TensorValue) -> Self {
        Self { ty, immediate: Some(ImmediateValue { tensor }), blob: None }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        let tensor = TensorValue { strings: Some(RepeatedStrings { values: vec![text.into()] }), ..Default::default() };
        Self::immediate(ValueType::fixed(DataType::String, &[]), tensor)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::numbers(DataType::Bool, &[], [flag.into()])
    }
}

impl From<i32> for Value {
    fn from(number: i32) -> Self {
        Self::numbers(DataType::Int32, &[], [number.into()])
    }
}

impl From<&[i32]> for Value {
    fn from(numbers: &[i32]) -> Self {
        Self::numbers(DataType::Int32, &[numbers.len()], numbers.iter().map(|&number| number.into()))
    }
}

impl Argument {
    /// Values that were defined earlier.
    pub fn names(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { bindings: names.into_iter().map(|name| Binding { name: Some(name.into()), value: None }).collect() }
    }
}

impl From<Value> for Argument {
    fn from(value: Value) -> Self {
        Self { bindings: vec![Binding { name: None, value: Some(value) }] }
    }
}

impl Operation {
    /// An operation that has the name of its first output, if it has one.
    pub fn new<'a>(
        kind: &str,
        inputs: impl IntoIterator<Item = (&'a str, Argument)>,
        outputs: Vec<NamedValueType>,
    ) -> Self {
        Self {
            kind: kind.into(),
            inputs: inputs.into_iter().map(|(parameter, argument)| (parameter.into(), argument)).collect(),
            attributes: outputs.iter().take(1).map(|output| ("name".into(), output.name.as_str().into())).collect(),
            outputs,
            blocks: Vec::new(),
        }
    }

    pub fn constant(name: &str, value: Value) -> Self {
        let mut operation = Self::new("const", [], vec![value.ty.clone().named(name)]);
        operation.attributes.insert("val".into(), value);
        operation
    }
}
