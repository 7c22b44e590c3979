//! A header and some named tensors, as the bytes of one message.

use std::collections::BTreeMap;

use frit_base::{Bytes, Error, ErrorKind, Result, error};
use frit_ir::{DType, Tensor};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Tensors by name.
pub(crate) type Cargo = BTreeMap<String, Tensor>;

/// Each tensor starts at a multiple of this, so that it is read where it lies.
const ALIGNMENT: usize = 8;

/// The name, type, shape and bytes of each tensor.
type Manifest = Vec<(String, usize, Vec<usize>, usize)>;

/// The length of some JSON, that JSON, and then the tensors.
pub(crate) fn encode(header: &impl Serialize, cargo: &Cargo) -> Result<Vec<u8>> {
    let code = |dtype| DType::ALL.iter().position(|&known| known == dtype).unwrap_or(usize::MAX);
    let manifest: Manifest =
        cargo.iter().map(|(name, it)| (name.clone(), code(it.dtype()), it.shape().into(), it.bytes().len())).collect();
    let json = serde_json::to_vec(&(header, manifest)).map_err(std::io::Error::from)?;
    let mut bytes = [&(json.len() as u64).to_le_bytes()[..], &json].concat();
    for tensor in cargo.values() {
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        bytes.extend_from_slice(tensor.bytes());
    }
    Ok(bytes)
}

pub(crate) fn decode<H: DeserializeOwned>(bytes: Vec<u8>) -> Result<(H, Cargo)> {
    let (bytes, foreign) = (Bytes::new(bytes), || error!(Format, "a message is not from this version of frit"));
    let len = u64::from_le_bytes(*bytes.first_chunk().ok_or_else(foreign)?) as usize;
    let (header, manifest): (H, Manifest) = serde_json::from_slice(&bytes.part(8, len)?).map_err(|_| foreign())?;
    let (mut cargo, mut end) = (Cargo::new(), 8 + len);
    for (name, code, shape, size) in manifest {
        let (dtype, start) = (*DType::ALL.get(code).ok_or_else(foreign)?, end.next_multiple_of(ALIGNMENT));
        cargo.insert(name, Tensor::from_bytes(dtype, &shape, bytes.part(start, size)?)?);
        end = start + size;
    }
    Ok((header, cargo))
}

/// A message of one tensor.
pub(crate) fn pack(tensor: &Tensor) -> Result<Vec<u8>> {
    encode(&(), &[(String::new(), tensor.clone())].into())
}

pub(crate) fn unpack(bytes: Vec<u8>) -> Result<Tensor> {
    decode::<()>(bytes)?.1.remove("").ok_or_else(|| error!(Format, "a message has no tensor"))
}

/// An error on its way to another rank.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Failure {
    kind: String,
    message: String,
}

impl Failure {
    pub fn of(rank: usize, cause: &Error) -> Self {
        Self { kind: format!("{:?}", cause.kind()), message: format!("rank {rank}: {cause}") }
    }
}

impl From<Failure> for Error {
    fn from(Failure { kind, message }: Failure) -> Self {
        use ErrorKind::*;
        let kinds = [
            Graph,
            Input,
            Format,
            Unsupported,
            NotFound,
            Io,
            Network,
            Limit,
            Numeric,
            Password,
            Cancelled,
            OutOfMemory,
            ContextFull,
            Program,
        ];
        Self::new(kinds.into_iter().find(|known| format!("{known:?}") == kind).unwrap_or(Internal), message)
    }
}
