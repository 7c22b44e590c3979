//! A model's tensors, handed out by name and shape.

use std::collections::BTreeMap;

use frit_base::{Bytes, Context, Result, bail, ensure};
use frit_ir::{DType, Tensor, Weight};
use frit_quant::Float;
use frit_quant::ggml::Encoding;

/// A tensor as its file holds it.
pub struct Stored {
    pub encoding: Encoding,
    pub shape: Vec<usize>,
    pub bytes: Bytes,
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

    pub fn get(&self, name: &str) -> Result<&Stored> {
        let Some(stored) = self.0.get(name) else { bail!(Format, "the tensor '{name}' is missing") };
        stored.as_ref().map_err(Clone::clone).at(|| format!("tensor '{name}'"))
    }

    /// Whether two tensors are there and are the same, bit for bit.
    pub fn same(&self, a: &str, b: &str) -> bool {
        let (Ok(a), Ok(b)) = (self.get(a), self.get(b)) else { return false };
        a.encoding.id == b.encoding.id && a.shape == b.shape && a.bytes == b.bytes
    }

    /// Takes a tensor out: a matrix stays in its encoding, and a vector in its type.
    pub fn take(&mut self, name: &str, expected: &[usize]) -> Result<Weight> {
        let Stored { encoding, shape, bytes } = self.get(name)?;
        ensure!(
            shape == expected,
            Format,
            "the tensor '{name}' has the shape {shape:?}, but the model needs {expected:?}"
        );
        let dense = |dtype| Tensor::from_bytes(dtype, shape, bytes.clone()).map(Weight::from);
        let weight = match encoding.format.plain() {
            _ if shape.len() > 1 => encoding.weight(shape, bytes.clone()).map(Weight::from),
            Some(Float::F32) => dense(DType::F32),
            Some(Float::F16) => dense(DType::F16),
            Some(Float::Bf16) => dense(DType::Bf16),
            _ => encoding
                .weight(&[1, shape.iter().product()], bytes.clone())
                .and_then(|row| Ok(Tensor::new(shape, row.to_f32()?)?.into())),
        };
        self.0.remove(name);
        weight.at(|| format!("tensor '{name}'"))
    }

    /// Refuses tensors that are left, since a model that ignores one is probably not the model that was trained.
    pub fn finish(self) -> Result<()> {
        let Some(name) = self.names().next() else { return Ok(()) };
        let others = if self.0.len() > 1 { format!(", nor for {} more", self.0.len() - 1) } else { String::new() };
        bail!(Unsupported, "the model has no use for the tensor '{name}'{others}")
    }
}
