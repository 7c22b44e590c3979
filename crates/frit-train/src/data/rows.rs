//! Tensors whose first axis is the examples.

use std::hash::{Hash, Hasher};

use frit_base::{Buffer, Bytes, Result, bail, ensure, error, unknown};
use frit_engine::{PADDED_INPUTS, Sequence, Tensors, batch_inputs, unpad};
use frit_ir::{DType, Dim, Function, Tensor};

use super::Batch;

/// A model's inputs, and what it should make of them.
pub struct Rows {
    pub(super) count: usize,
    pub(super) fixed_batch: Option<usize>,
    inputs: Tensors,
    /// For an encoder, which has these in place of inputs.
    sequences: Vec<Sequence>,
    /// The tensors that the model does not take.
    pub(crate) others: Tensors,
}

impl Rows {
    /// The data of a graph, which has a tensor for each of its inputs.
    pub fn new(mut tensors: Tensors, model: &Function) -> Result<Self> {
        let (count, mut inputs, mut fixed_batch) = (count(&tensors)?, Tensors::new(), None);
        for (name, ty) in model.inputs() {
            let lacking = |tensors: &Tensors| unknown("tensor", &name, tensors.keys());
            let tensor = tensors.remove(&*name);
            let tensor =
                tensor.ok_or_else(|| error!(Input, "the data lacks an input ({ty}): {}", lacking(&tensors)))?;
            let (dtype, shape) = (tensor.dtype(), tensor.shape());
            let fits = dtype == ty.dtype && suits(shape, &ty.shape);
            ensure!(fits, Input, "'{name}' must be {ty} with examples as its first axis, but it is {dtype}{shape:?}");
            fixed_batch = fixed_batch.or(ty.shape[0].as_size());
            inputs.insert(name.to_string(), tensor);
        }
        Ok(Self { count, fixed_batch, inputs, sequences: Vec::new(), others: tensors })
    }

    /// The data of an encoder with so many positions, padded as [`unpad`] takes it.
    pub fn for_encoder(tensors: Tensors, context: usize) -> Result<Self> {
        let count = count(&tensors)?;
        let (padded, others) = tensors.into_iter().partition(|(name, _)| PADDED_INPUTS.contains(&name.as_str()));
        Ok(Self { count, fixed_batch: None, inputs: Tensors::new(), sequences: unpad(&padded, context)?, others })
    }

    pub(super) fn hash(&self, hasher: &mut impl Hasher) {
        for (name, tensor) in self.inputs.iter().chain(&self.others) {
            (name, tensor.dtype().name(), tensor.shape(), tensor.bytes()).hash(hasher);
        }
        self.sequences.iter().for_each(|sequence| (&sequence.passage.ids, &sequence.passage.types).hash(hasher));
    }

    pub(super) fn batch(&self, examples: &[usize]) -> Result<Batch> {
        let pick = |(name, tensor): (&String, &Tensor)| Ok((name.clone(), gather(tensor, examples)?));
        let mut inputs = self.inputs.iter().chain(&self.others).map(pick).collect::<Result<Tensors>>()?;
        let sequences: Vec<_> = examples.iter().filter_map(|&example| self.sequences.get(example)).cloned().collect();
        if !sequences.is_empty() {
            inputs.extend(batch_inputs(&sequences));
        }
        Ok(Batch { inputs, tokens: sequences.iter().map(|sequence| sequence.passage.ids.len()).sum() })
    }
}

/// Whether examples of this shape fit a value of the `declared` one.
pub(crate) fn suits(shape: &[usize], declared: &[Dim]) -> bool {
    let fits = |(&size, dim): (&usize, &Dim)| dim.as_size().is_none_or(|wanted| wanted == size);
    shape.len() == declared.len() && shape.iter().zip(declared).skip(1).all(fits)
}

/// The number of examples, which all tensors must agree on. Their numbers must be finite.
fn count(tensors: &Tensors) -> Result<usize> {
    let Some((first, count)) = tensors.iter().find_map(|(name, tensor)| Some((name, *tensor.shape().first()?))) else {
        bail!(Input, "the data has no tensor with an axis of examples");
    };
    for (name, tensor) in tensors {
        let shape = tensor.shape();
        ensure!(!shape.contains(&0), Input, "'{name}' is empty: its shape is {shape:?}");
        ensure!(shape.first() == Some(&count), Input, "'{first}' has {count} examples, but '{name}' is {shape:?}");
        let flaw = match tensor.dtype() {
            DType::F32 => tensor.values::<f32>()?.iter().position(|value| !value.is_finite()),
            dtype if dtype.is_float() => tensor.to_f64().iter().position(|value| !value.is_finite()),
            _ => None,
        };
        if let Some(at) = flaw {
            let example = at / shape[1..].iter().product::<usize>();
            bail!(Input, "example {example} of '{name}' has a number that is not finite");
        }
    }
    Ok(count)
}

fn gather(tensor: &Tensor, examples: &[usize]) -> Result<Tensor> {
    let size = tensor.bytes().len() / tensor.shape()[0];
    let mut bytes = Buffer::zeroed(size * examples.len())?;
    for (row, example) in bytes.chunks_mut(size).zip(examples) {
        row.copy_from_slice(&tensor.bytes()[example * size..][..size]);
    }
    Tensor::from_bytes(tensor.dtype(), &[&[examples.len()], &tensor.shape()[1..]].concat(), Bytes::new(bytes))
}
