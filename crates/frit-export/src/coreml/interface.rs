//! A model's inputs, outputs and states, as Core ML names and types them.

use std::collections::HashSet;

use frit_ir::{DType, Dim, Function, Name, StateKind, Type};

use super::limits::held_as;
use super::mil::{Builder, Sizes};
use super::proto::{
    ArrayDataType, ArrayFeatureType, DataType, EnumeratedShapes, FeatureDescription, FeatureType, ModelDescription,
    NamedValueType, Shape, StateFeatureType, ValueType,
};
use super::translate::{Source, shape_of};
use crate::{Carried, Port, Signature};

/// The words of MIL's text form, into which a model is compiled.
const RESERVED: &[&str] = &[
    "any", "bf16", "bool", "dict", "false", "fp16", "fp32", "fp64", "func", "int8", "int16", "int32", "int64", "list",
    "program", "state", "string", "tensor", "true", "tuple", "uint8", "uint16", "uint32", "uint64",
];

/// A name of ASCII letters, digits and underscores that starts with a letter.
pub(super) fn identifier(name: &str) -> String {
    let start = if name.starts_with(|first: char| first.is_ascii_alphabetic()) { "" } else { "x" };
    start.chars().chain(name.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' })).collect()
}

pub(super) struct Feature {
    pub name: String,
    /// frit's name for it.
    pub title: Name,
    pub dtype: DataType,
    shape: Vec<Dim>,
    is_state: bool,
}

pub(super) struct Interface {
    /// One for each input of the function, states among them.
    pub inputs: Vec<Feature>,
    /// One for each output, but for those of the caches.
    pub outputs: Vec<Feature>,
}

impl Interface {
    pub fn new(function: &Function, carried: &[Carried], sizes: &Sizes) -> Self {
        let mut taken: HashSet<String> = RESERVED.iter().map(|&word| word.into()).collect();
        let mut feature = |title: &Name, ty: &Type, is_state| {
            let mut name = identifier(title);
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            let dtype = match ty.dtype {
                _ if is_state => DataType::Float16,
                DType::Bool => DataType::Int32,
                dtype => held_as(dtype),
            };
            Feature { name, title: title.clone(), dtype, shape: sizes.settle_all(&shape_of(ty)), is_state }
        };
        let caches = || carried.iter().filter(|state| state.kind != StateKind::Recurrent);
        let declared = function.inputs();
        let inputs = declared.iter().map(|(name, ty)| feature(name, ty, caches().any(|cache| cache.input == *name)));
        let inputs = inputs.collect();
        let outputs = function.outputs.iter().filter(|(name, _)| caches().all(|cache| cache.output != *name));
        Self { inputs, outputs: outputs.map(|(name, id)| feature(name, function.ty(*id), false)).collect() }
    }

    pub fn declare<'b>(&self, builder: &'b Builder) -> Vec<Source<'b>> {
        let declare = |input: &Feature| {
            let var = builder.input(&input.name, input.dtype, &input.shape);
            if input.is_state { Source::Cache(var) } else { Source::Tensor(var) }
        };
        self.inputs.iter().map(declare).collect()
    }

    pub fn has_input(&self) -> bool {
        self.inputs.iter().any(|input| !input.is_state)
    }

    /// The inputs of the MIL function.
    pub fn parameters(&self) -> Vec<NamedValueType> {
        let parameter = |input: &Feature| {
            let ty = ValueType::tensor(input.dtype, input.shape.iter().map(Dim::as_size));
            if input.is_state { ty.into_state() } else { ty }.named(&input.name)
        };
        self.inputs.iter().map(parameter).collect()
    }

    /// The inputs that vary list their shapes in step, and the first is the default.
    pub fn describe(&self, sizes: &Sizes) -> ModelDescription {
        let mut seen = HashSet::new();
        let shapes = |case| Vec::from_iter(self.inputs.iter().map(|input| input.shape_in(sizes, case)));
        let cases = Vec::from_iter((0..sizes.0.len()).filter(|&case| seen.insert(shapes(case))));
        let input = |input: &Feature| {
            let shapes = cases.iter().map(|&case| Shape { sizes: input.shape_in(sizes, case) }).collect();
            input.describe(input.shape_in(sizes, 0), input.varies().then_some(EnumeratedShapes { shapes }))
        };
        let output = |it: &Feature| it.describe(if it.varies() { Vec::new() } else { it.shape_in(sizes, 0) }, None);
        let [states, inputs] =
            [true, false].map(|is| self.inputs.iter().filter(|it| it.is_state == is).map(input).collect());
        ModelDescription { inputs, states, outputs: self.outputs.iter().map(output).collect(), ..Default::default() }
    }

    /// frit's signature of a case, as a caller of Core ML meets it.
    pub fn restate(&self, signature: Signature, sizes: &Sizes, case: usize) -> Signature {
        let port = |feature: &Feature| Port {
            name: feature.name.clone(),
            dtype: feature.types().0.name().into(),
            shape: feature.shape_in(sizes, case).into_iter().map(|size| size as usize).collect(),
            feeds: None,
        };
        let feeds = |output: &Feature| {
            let title = signature.outputs.iter().find(|port| port.name == *output.title)?.feeds.as_deref()?;
            self.inputs.iter().find(|input| *input.title == *title).map(|input| input.name.clone())
        };
        let outputs = self.outputs.iter().map(|output| Port { feeds: feeds(output), ..port(output) }).collect();
        let [states, inputs] =
            [true, false].map(|is| self.inputs.iter().filter(|it| it.is_state == is).map(port).collect());
        Signature { inputs, outputs, states, ..signature }
    }
}

impl Feature {
    fn varies(&self) -> bool {
        self.shape.iter().any(|dim| dim.as_number().is_none())
    }

    fn shape_in(&self, sizes: &Sizes, case: usize) -> Vec<i64> {
        self.shape.iter().map(|dim| sizes.values(dim)[case]).collect()
    }

    const fn types(&self) -> (DType, ArrayDataType) {
        match self.dtype {
            DataType::Float16 => (DType::F16, ArrayDataType::Float16),
            DataType::Float32 => (DType::F32, ArrayDataType::Float32),
            _ => (DType::I32, ArrayDataType::Int32),
        }
    }

    fn describe(&self, shape: Vec<i64>, enumerated: Option<EnumeratedShapes>) -> FeatureDescription {
        let array = ArrayFeatureType { shape, data_type: self.types().1.into(), enumerated };
        let ty = match self.is_state {
            true => FeatureType { array: None, state: Some(StateFeatureType { array }) },
            false => FeatureType { array: Some(array), state: None },
        };
        FeatureDescription { name: self.name.clone(), description: self.title.to_string(), ty }
    }
}
