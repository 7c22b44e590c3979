use std::fmt;

use frit_base::{Buffer, Bytes, Result, ensure, error};
use half::{bf16, f16};

use crate::{DType, Element};

/// An immutable array of numbers in row-major order. Cloning copies no data.
#[derive(Clone, PartialEq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
}

/// A borrowed tensor.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: &'a [usize],
    /// The elements, aligned for their type.
    pub bytes: &'a [u8],
}

/// Bytes in a tensor. Empty axes count as one in the check, so that no stride can overflow either.
pub(crate) fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize> {
    let size = shape.iter().try_fold(dtype.size(), |size, &dim| size.checked_mul(dim.max(1)));
    let size = size.filter(|&size| isize::try_from(size).is_ok());
    let size = size.ok_or_else(|| error!(Limit, "a tensor of the shape {shape:?} does not fit in memory"))?;
    Ok(if shape.contains(&0) { 0 } else { size })
}

impl Tensor {
    /// A tensor of the given shape that holds `values`.
    pub fn new<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self> {
        let count = byte_size(DType::U8, shape)?;
        ensure!(values.len() == count, Input, "the shape {shape:?} needs {count} values, not {}", values.len());
        Ok(Self::vector(values).reshaped(shape))
    }

    /// A tensor with one axis.
    pub fn vector<T: Element>(values: Vec<T>) -> Self {
        Self { dtype: T::DTYPE, shape: vec![values.len()], bytes: Bytes::from_values(values) }
    }

    /// A tensor with no axes.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::vector(vec![value]).reshaped(&[])
    }

    /// A tensor over little-endian `bytes`, which are copied only if they are not aligned.
    #[doc(hidden)]
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Self> {
        let size = byte_size(dtype, shape)?;
        ensure!(bytes.len() == size, Format, "has {} bytes, but {dtype}{shape:?} needs {size}", bytes.len());
        ensure!(dtype != DType::Bool || bytes.iter().all(|&byte| byte < 2), Format, "holds a bool that is not 0 or 1");
        Ok(Self { dtype, shape: shape.to_vec(), bytes: bytes.aligned(dtype.size())? })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The bytes, to share without copying.
    #[doc(hidden)]
    pub fn shared_bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The elements, which must be of type `T`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        self.view().values()
    }

    /// This tensor, borrowed.
    #[doc(hidden)]
    pub fn view(&self) -> View<'_> {
        View { dtype: self.dtype, shape: &self.shape, bytes: &self.bytes }
    }

    /// The elements of any type, widened.
    pub fn to_f64(&self) -> Vec<f64> {
        match self.dtype {
            DType::F16 => self.each(|bits| f16::from_le_bytes(bits).to_f64()),
            DType::Bf16 => self.each(|bits| bf16::from_le_bytes(bits).to_f64()),
            DType::F32 => self.each(|bits| f32::from_le_bytes(bits).into()),
            DType::F64 => self.each(f64::from_le_bytes),
            DType::Bool | DType::U8 => self.each(|[byte]| byte.into()),
            DType::U16 => self.each(|bits| u16::from_le_bytes(bits).into()),
            DType::U32 => self.each(|bits| u32::from_le_bytes(bits).into()),
            DType::U64 => self.each(|bits| u64::from_le_bytes(bits) as f64),
            DType::I8 => self.each(|bits| i8::from_le_bytes(bits).into()),
            DType::I16 => self.each(|bits| i16::from_le_bytes(bits).into()),
            DType::I32 => self.each(|bits| i32::from_le_bytes(bits).into()),
            DType::I64 => self.each(|bits| i64::from_le_bytes(bits) as f64),
        }
    }

    /// The elements of an integer or `bool` tensor, or the bits of floats.
    pub(crate) fn to_i128(&self) -> Vec<i128> {
        match self.dtype {
            DType::I64 => self.each(|bits| i64::from_le_bytes(bits).into()),
            DType::U64 | DType::F64 => self.each(|bits| u64::from_le_bytes(bits).into()),
            DType::F32 => self.each(|bits| u32::from_le_bytes(bits).into()),
            DType::F16 | DType::Bf16 => self.each(|bits| u16::from_le_bytes(bits).into()),
            _ => self.to_f64().into_iter().map(|value| (value as i64).into()).collect(),
        }
    }

    /// Floats round to nearest. Integers drop the fraction and saturate, and NaN becomes zero.
    #[doc(hidden)]
    pub fn from_f64(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Self {
        let (values, (least, most)) = (values.into_iter(), dtype.range());
        let flat = match dtype {
            DType::F16 => Self::vector(values.map(f16::from_f64).collect()),
            DType::Bf16 => Self::vector(values.map(bf16::from_f64).collect()),
            DType::F32 => Self::vector(values.map(|value| value as f32).collect()),
            DType::F64 => Self::vector(values.collect()),
            DType::Bool => Self::vector(values.map(|value| value != 0.0).collect()),
            _ => Self::from_i128(dtype, shape, values.map(|value| (value as i128).clamp(least, most)).collect()),
        };
        flat.reshaped(shape)
    }

    /// Integers wrap around.
    pub(crate) fn from_i128(dtype: DType, shape: &[usize], values: Vec<i128>) -> Self {
        let values = values.into_iter();
        let flat = match dtype.size() {
            // By way of `f64` it would round twice.
            _ if dtype == DType::F32 => Self::vector(values.map(|value| value as f32).collect()),
            _ if !dtype.is_integer() => Self::from_f64(dtype, shape, values.map(|value| value as f64)),
            1 => Self::vector(values.map(|value| value as u8).collect()),
            2 => Self::vector(values.map(|value| value as u16).collect()),
            4 => Self::vector(values.map(|value| value as u32).collect()),
            _ => Self::vector(values.map(|value| value as u64).collect()),
        };
        Self { dtype, ..flat.reshaped(shape) }
    }

    /// The same elements in a shape that holds as many.
    pub(crate) fn reshaped(self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self }
    }

    fn each<const N: usize, T>(&self, widen: impl Fn([u8; N]) -> T) -> Vec<T> {
        self.bytes.as_chunks().0.iter().map(|&bits| widen(bits)).collect()
    }
}

impl<'a> View<'a> {
    /// A view of `values`.
    pub fn new<T: Element>(shape: &'a [usize], values: &'a [T]) -> Self {
        Self { dtype: T::DTYPE, shape, bytes: bytemuck::cast_slice(values) }
    }

    /// The elements, which must be of type `T`.
    #[inline]
    pub fn values<T: Element>(&self) -> Result<&'a [T]> {
        ensure!(self.dtype == T::DTYPE, Input, "the tensor holds {}, not {}", self.dtype, T::DTYPE);
        if self.bytes.is_empty() {
            return Ok(&[]);
        }
        bytemuck::checked::try_cast_slice(self.bytes).map_err(|cause| error!(Input, "not {} data: {cause}", T::DTYPE))
    }

    /// An owned copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        Tensor::from_bytes(self.dtype, self.shape, Bytes::new(Buffer::copy_of(self.bytes)?))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)?;
        if self.bytes.len() <= 32 * self.dtype.size() { write!(f, " {:?}", self.to_f64()) } else { Ok(()) }
    }
}
