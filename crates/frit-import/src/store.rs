//! A model's tensors, handed out by name and shape.

use std::collections::BTreeMap;

use frit_base::{Bytes, Context, Result, bail, ensure};
use frit_ir::{DType, Tensor, Weight};
use frit_quant::ggml::Encoding;
use frit_quant::separate::Separate;
use frit_quant::{Float, Format, Packed};

/// A tensor as its file holds it.
pub struct Stored {
    pub shape: Vec<usize>,
    data: Data,
}

enum Data {
    Encoded(Encoding, Bytes),
    /// The tensors of a quantized layer, and the weight that they make.
    Separate(Box<Separate>, Packed),
}

impl Stored {
    pub fn encoded(shape: Vec<usize>, encoding: Encoding, bytes: Bytes) -> Self {
        Self { shape, data: Data::Encoded(encoding, bytes) }
    }

    pub fn separate(shape: Vec<usize>, parts: Separate) -> Result<Self> {
        let weight = parts.clone().weight(&shape)?;
        Ok(Self { shape, data: Data::Separate(parts.into(), weight) })
    }

    /// A matrix stays in its encoding, and a vector in its type.
    fn weight(&self) -> Result<Weight> {
        let (shape, encoding, bytes) = match &self.data {
            Data::Encoded(encoding, bytes) => (&self.shape, encoding, bytes.clone()),
            Data::Separate(_, weight) => return Ok(weight.clone().into()),
        };
        Ok(match encoding.format.plain() {
            _ if shape.len() > 1 => encoding.weight(shape, bytes)?.into(),
            Some(Float::F32) => Tensor::from_bytes(DType::F32, shape, bytes)?.into(),
            Some(Float::F16) => Tensor::from_bytes(DType::F16, shape, bytes)?.into(),
            Some(Float::Bf16) => Tensor::from_bytes(DType::Bf16, shape, bytes)?.into(),
            _ => Tensor::new(shape, encoding.weight(&[1, shape.iter().product()], bytes)?.to_f32()?)?.into(),
        })
    }
}

/// The tensors that the graph has not yet taken. One that frit cannot read is an error only if it is wanted.
#[derive(Default)]
pub struct Store(BTreeMap<String, Result<Stored>>);

impl Store {
    pub fn insert(&mut self, name: String, stored: Result<Stored>) -> Result<()> {
        ensure!(!self.has(&name), Format, "has the tensor '{name}' twice");
        self.0.insert(name, stored);
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| keep(name));
    }

    /// Takes out the tensors whose names start with `prefix`.
    pub fn split_off(&mut self, prefix: &str) -> Self {
        Self(self.0.extract_if(.., |name, _| name.starts_with(prefix)).collect())
    }

    /// Makes a matrix of a tensor, with a row for each index of its first axis.
    pub fn flatten(&mut self, name: &str, expected: &[usize]) -> Result<()> {
        self.shaped(name, expected)?;
        if let (Some(Ok(stored)), [rows, rest @ ..]) = (self.0.get_mut(name), expected) {
            stored.shape = vec![*rows, rest.iter().product()];
        }
        Ok(())
    }

    pub fn rename(&mut self, new_name: impl Fn(&str) -> String) -> Result<()> {
        std::mem::take(&mut self.0).into_iter().try_for_each(|(name, stored)| self.insert(new_name(&name), stored))
    }

    pub fn get(&self, name: &str) -> Result<&Stored> {
        let Some(stored) = self.0.get(name) else { bail!(Format, "the tensor '{name}' is missing") };
        stored.as_ref().map_err(Clone::clone).at(|| format!("tensor '{name}'"))
    }

    /// Whether two tensors are there and are the same, bit for bit.
    pub fn same(&self, a: &str, b: &str) -> bool {
        let scaled = [a, b].iter().any(|name| self.has(&beside(name, "scale")));
        let (Ok(a), Ok(b), false) = (self.get(a), self.get(b), scaled) else { return false };
        a.shape == b.shape
            && match (&a.data, &b.data) {
                (Data::Encoded(a, these), Data::Encoded(b, those)) => a.id == b.id && these == those,
                (Data::Separate(a, _), Data::Separate(b, _)) => a == b,
                _ => false,
            }
    }

    fn shaped(&self, name: &str, expected: &[usize]) -> Result<&Stored> {
        let stored @ Stored { shape, .. } = self.get(name)?;
        ensure!(
            shape == expected,
            Format,
            "the tensor '{name}' has the shape {shape:?}, but the model needs {expected:?}"
        );
        Ok(stored)
    }

    /// Takes a tensor out.
    pub fn take(&mut self, name: &str, expected: &[usize]) -> Result<Weight> {
        let weight = self.shaped(name, expected)?.weight().and_then(|weight| match weight {
            Weight::Packed(packed) if [Format::NVFP4, Format::F8_E4M3].contains(packed.format()) => {
                self.scaled(name, packed).map(Weight::from)
            }
            weight => Ok(weight),
        });
        self.0.remove(name);
        weight.at(|| format!("tensor '{name}'"))
    }

    /// GGUF keeps the factor of each NVFP4 or FP8 matrix beside it, with one for activations that frit does not need.
    fn scaled(&mut self, name: &str, weight: Packed) -> Result<Packed> {
        self.0.remove(&beside(name, "input_scale"));
        let Some(factors) = self.0.remove(&beside(name, "scale")) else { return Ok(weight) };
        let Weight::Dense(factors) = factors?.weight()? else { bail!(Format, "its scale is not a vector") };
        weight.with_factors(factors.to_f64().into_iter().map(|factor| factor as f32).collect())
    }

    /// Refuses tensors that are left, since a model that ignores one is probably not the model that was trained.
    pub fn finish(self) -> Result<()> {
        let Some(name) = self.names().next() else { return Ok(()) };
        let others = if self.0.len() > 1 { format!(", nor for {} more", self.0.len() - 1) } else { String::new() };
        bail!(Unsupported, "the model has no use for the tensor '{name}'{others}")
    }
}

/// The name of another tensor of the layer that `weight` belongs to.
fn beside(weight: &str, part: &str) -> String {
    format!("{}.{part}", weight.trim_end_matches(".weight"))
}
