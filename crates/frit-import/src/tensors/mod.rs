//! Files of tensors: safetensors and NumPy's `.npy`.

mod npy;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use frit_base::{Bytes, Context, Result, ensure, error, files};
use frit_ir::{DType, Tensor};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

pub use self::npy::{npy_header, read_npy};

const MAX_HEADER: u64 = 100_000_000;

const DTYPES: [(DType, Dtype); 13] = [
    (DType::Bool, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::F16, Dtype::F16),
    (DType::Bf16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

/// A tensor's type, shape and data.
pub(crate) type Mapped = (Dtype, Vec<usize>, Bytes);

/// The tensors in a safetensors file, mapped.
pub fn read_safetensors(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    let path = path.as_ref();
    tensors_in(path, &files::map(path)?)
}

pub(crate) fn tensors_in(path: &Path, bytes: &Bytes) -> Result<BTreeMap<String, Tensor>> {
    let tensor = |(stored, shape, bytes): Mapped| {
        let found = DTYPES.iter().find(|(_, other)| *other == stored);
        let (dtype, _) = found.ok_or_else(|| error!(Unsupported, "has the type {stored}, which frit does not read"))?;
        Tensor::from_bytes(*dtype, &shape, bytes)
    };
    let named = |(name, mapped): (String, _)| {
        tensor(mapped).at(|| format!("{}: tensor '{name}'", path.display())).map(|tensor| (name, tensor))
    };
    parse_safetensors(path, bytes)?.into_iter().map(named).collect()
}

/// Writes a safetensors file, which is whole or not there at all.
pub fn write_safetensors(path: impl AsRef<Path>, tensors: &BTreeMap<String, Tensor>) -> Result<()> {
    let path = path.as_ref();
    // With the widest elements first, every tensor is aligned.
    let mut tensors: Vec<_> = tensors.iter().collect();
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().size()));
    let (mut header, mut end) = (BTreeMap::new(), 0);
    for &(name, tensor) in &tensors {
        ensure!(name != "__metadata__", Input, "safetensors reserves the name '{name}'");
        let found = DTYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype());
        let &(_, dtype) = found.ok_or_else(|| error!(Unsupported, "safetensors cannot hold {}", tensor.dtype()))?;
        let data_offsets = (end, end + tensor.bytes().len());
        header.insert(name, TensorInfo { dtype, shape: tensor.shape().to_vec(), data_offsets });
        end = data_offsets.1;
    }
    let mut header = serde_json::to_vec(&header).map_err(std::io::Error::from)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    files::replace(path, |file| {
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        Ok(tensors.iter().try_for_each(|(_, tensor)| file.write_all(tensor.bytes()))?)
    })
}

/// Reads the header itself, as the library's reader cannot say which tensor a short file lacks.
pub(crate) fn parse_safetensors(path: &Path, bytes: &Bytes) -> Result<BTreeMap<String, Mapped>> {
    let parsed = || {
        let len = u64::from_le_bytes(bytes.part(0, 8)?.as_chunks().0[0]);
        ensure!(
            len <= MAX_HEADER,
            Format,
            "not a safetensors file: it claims a header of {len} bytes, over {MAX_HEADER}"
        );
        let header: Metadata = serde_json::from_slice(&bytes.part(8, len as usize)?)
            .map_err(|cause| error!(Format, "not a safetensors file: {cause}"))?;
        let (data, mut tensors) = (8 + len as usize, BTreeMap::new());
        for (name, info) in header.tensors().into_iter().collect::<BTreeMap<_, _>>() {
            let (start, end) = info.data_offsets;
            let part =
                bytes.part(data.saturating_add(start), end.saturating_sub(start)).at(|| format!("tensor '{name}'"))?;
            tensors.insert(name, (info.dtype, info.shape.clone(), part));
        }
        Result::<_>::Ok(tensors)
    };
    parsed().at(|| path.display())
}
