//! Tensors, and their files.

use std::path::PathBuf;

use frit::{DType, Tensor, Tensors, tensors};
use frit_base::{Bytes, Error, ErrorKind, Result, ensure};

use crate::Item;
use crate::building::EXACT_FLOATS;
use crate::convert::Take;
use crate::macros::{classes, rows};
use crate::method::Context;

classes! {
    Tensor: Tensor;
}

impl Take<'_> for Tensor {
    fn take(item: &Item, _: &Context<'_>) -> Result<Self> {
        item.object().cloned().ok_or_else(|| item.is_not("a tensor"))
    }
}

rows! { _cx:
    /// A tensor over little-endian bytes. The type is `bool`, `i8` to `i64`, `u8` to `u64`, `f16`, `bf16`, `f32` or `f64`.
    Quick Tensor.new(dtype: DType, shape: Vec<usize>, data: Bytes) -> Tensor = Tensor::from_bytes(dtype, &shape, data)
        .map_err(|cause| Error::new(ErrorKind::Input, format!("the data: {cause}")))?;
    /// A tensor of any type that holds these numbers. Floats are rounded, and a whole number must fit, and be below 2^53.
    Quick Tensor.from_numbers(dtype: DType, shape: Vec<usize>, numbers: Vec<f64>) -> Tensor = from_numbers(dtype, &shape, numbers)?;
    /// The type of the elements.
    Property Tensor.dtype(tensor: &Tensor) -> &str = tensor.dtype().name();
    /// The size of each axis.
    Property Tensor.shape(tensor: &Tensor) -> Vec<usize> = tensor.shape().to_vec();
    /// The elements as little-endian bytes.
    Quick Tensor.to_bytes(tensor: &Tensor) -> Bytes = tensor.shared_bytes().clone();
    /// The elements as floats of 64 bits.
    Quick Tensor.to_numbers(tensor: &Tensor) -> Vec<f64> = tensor.to_f64();

    /// The tensors of a safetensors file, which must not be written to while they are in use.
    Slow frit.read_safetensors(path: PathBuf) -> Tensors = tensors::read_safetensors(&path)?;
    /// Writes a safetensors file.
    Slow frit.write_safetensors(path: PathBuf, tensors: Tensors) -> () = tensors::write_safetensors(&path, &tensors)?;
}

fn from_numbers(dtype: DType, shape: &[usize], numbers: Vec<f64>) -> Result<Tensor> {
    let given = Tensor::new(shape, numbers)?.to_f64();
    let tensor = Tensor::from_f64(dtype, shape, given.iter().copied());
    for (given, held) in given.iter().zip(tensor.to_f64()) {
        ensure!(dtype.is_float() || *given == held, Input, "{given} is not a value of {dtype}");
        ensure!(
            dtype.is_float() || given.abs() < EXACT_FLOATS,
            Input,
            "{given} may have been rounded; give it as bytes"
        );
    }
    Ok(tensor)
}
