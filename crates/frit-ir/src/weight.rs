use std::collections::BTreeMap;

use frit_base::Result;
use frit_quant::Packed;

use crate::{DType, Tensor, Type};

/// The values of params, by name.
pub type Weights = BTreeMap<String, Weight>;

/// A value that is known before a run.
#[derive(Clone, Debug)]
pub enum Weight {
    /// Any tensor.
    Dense(Tensor),
    /// An `f32` matrix in some encoding, which matmuls and look-ups read as it is.
    Packed(Packed),
}

impl Weight {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Dense(tensor) => tensor.dtype(),
            Self::Packed(_) => DType::F32,
        }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Dense(tensor) => tensor.shape(),
            Self::Packed(packed) => packed.shape(),
        }
    }

    /// The element type and shape.
    pub fn ty(&self) -> Type {
        Type::of(self.dtype(), self.shape())
    }

    /// Whether it is held as integer codes.
    pub fn is_quantized(&self) -> bool {
        matches!(self, Self::Packed(packed) if packed.format().is_integer())
    }

    /// Bytes as stored.
    pub fn size(&self) -> usize {
        match self {
            Self::Dense(tensor) => tensor.bytes().len(),
            Self::Packed(packed) => packed.size(),
        }
    }

    /// The values, decoded if need be.
    pub fn to_tensor(&self) -> Result<Tensor> {
        match self {
            Self::Dense(tensor) => Ok(tensor.clone()),
            Self::Packed(packed) => Tensor::new(packed.shape(), packed.to_f32()?),
        }
    }
}

/// Dense weights are equal when their bits are; packed ones when they are clones of each other.
impl PartialEq for Weight {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Dense(a), Self::Dense(b)) => a == b,
            (Self::Packed(a), Self::Packed(b)) => a.identity() == b.identity(),
            _ => false,
        }
    }
}

impl From<Tensor> for Weight {
    fn from(tensor: Tensor) -> Self {
        Self::Dense(tensor)
    }
}

impl From<Packed> for Weight {
    fn from(packed: Packed) -> Self {
        Self::Packed(packed)
    }
}
