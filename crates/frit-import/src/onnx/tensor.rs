//! ONNX's element types, and the tensors that a file holds.

use frit_base::{Bytes, Result, bail, ensure, error};
use frit_ir::{DType, Dim, Graph, Tensor, Value};

use super::proto::{SparseProto, TensorProto};

/// A type that frit holds in a wider one.
#[derive(Clone, Copy)]
enum Narrow {
    Integer {
        bits: u32,
        signed: bool,
    },
    Float(Minifloat),
    /// A power of two: eight bits of exponent.
    Scale,
}

#[derive(Clone, Copy)]
struct Minifloat {
    bits: u32,
    mantissa: u32,
    bias: i32,
    /// Codes that would be greater are NaN or infinite.
    greatest: f32,
    /// What a greater number rounds to, unless it saturates.
    beyond: f32,
    /// Whether NaN has the code of negative zero.
    one_zero: bool,
}

impl Narrow {
    fn of(code: i32) -> Option<Self> {
        let float = |bits, mantissa, bias, greatest, beyond| {
            Self::Float(Minifloat { bits, mantissa, bias, greatest, beyond, one_zero: matches!(code, 18 | 20) })
        };
        Some(match code {
            17 => float(8, 3, 7, 448.0, f32::NAN),
            18 => float(8, 3, 8, 240.0, f32::NAN),
            19 => float(8, 2, 15, 57344.0, f32::INFINITY),
            20 => float(8, 2, 16, 57344.0, f32::NAN),
            21 | 22 => Self::Integer { bits: 4, signed: code == 22 },
            23 => float(4, 1, 1, 6.0, 6.0),
            24 => Self::Scale,
            25 | 26 => Self::Integer { bits: 2, signed: code == 26 },
            27 => float(6, 3, 1, 7.5, 7.5),
            28 => float(6, 2, 3, 28.0, 28.0),
            _ => return None,
        })
    }

    fn bits(self) -> usize {
        if let Self::Integer { bits, .. } | Self::Float(Minifloat { bits, .. }) = self { bits as usize } else { 8 }
    }

    fn decode(self, code: u8) -> f32 {
        match self {
            Self::Integer { bits, signed: true } => ((code << (8 - bits)) as i8 >> (8 - bits)).into(),
            Self::Integer { .. } => code.into(),
            Self::Scale if code == u8::MAX => f32::NAN,
            Self::Scale => 2f64.powi(i32::from(code) - 127) as f32,
            Self::Float(Minifloat { one_zero: true, .. }) if code == 0x80 => f32::NAN,
            Self::Float(Minifloat { bits, mantissa, bias, greatest, beyond, .. }) => {
                let magnitude = i32::from(code) % (1 << (bits - 1));
                let (exponent, fraction) = (magnitude >> mantissa, magnitude % (1 << mantissa));
                let digits = fraction + (exponent.min(1) << mantissa);
                let value = digits as f32 * 2f32.powi(exponent.max(1) - bias - mantissa as i32);
                let special = if fraction == 0 { beyond } else { f32::NAN };
                (if value <= greatest { value } else { special }) * if code >> (bits - 1) == 0 { 1.0 } else { -1.0 }
            }
        }
    }
}

/// Whether frit holds elements of this type in a wider one.
pub fn is_narrow(code: i32) -> bool {
    Narrow::of(code).is_some()
}

/// The type that holds the elements of an ONNX type.
pub fn dtype(code: i32) -> Result<DType> {
    Ok(match code {
        1 | 17..=20 | 23 | 24 | 27 | 28 => DType::F32,
        2 | 21 | 25 => DType::U8,
        3 | 22 | 26 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        16 => DType::Bf16,
        8 => bail!(Unsupported, "tensors of strings are not supported"),
        14 | 15 => bail!(Unsupported, "tensors of complex numbers are not supported"),
        _ => bail!(Unsupported, "the element type {code} is unknown"),
    })
}

/// `x` rounded to the nearest number of a narrow type, in the type that holds that one.
pub fn round_to(x: Value<'_>, code: i32, saturate: bool) -> Value<'_> {
    let x = x.cast(DType::F32);
    match Narrow::of(code) {
        Some(Narrow::Integer { bits, signed }) => {
            let least = if signed { -(1i64 << (bits - 1)) } else { 0 };
            x.round().maximum(least).minimum(least + (1 << bits) - 1).cast(if signed { DType::I8 } else { DType::U8 })
        }
        Some(Narrow::Float(Minifloat { mantissa, bias, greatest, beyond, .. })) => {
            let least = 1 - bias;
            let steps = Vec::from_iter((least..least + 32).map(|exponent| 2f32.powi(exponent - mantissa as i32)));
            // The logarithm may err only beside a power of two, which both steps round to.
            let binade = (x.abs().log() * std::f32::consts::LOG2_E - least as f32).maximum(0.0).minimum(31.0);
            let step = x.graph().constant(Tensor::vector(steps)).gather(0, binade.cast(DType::I64));
            let (rounded, beyond) = ((x / step).round() * step, if saturate { greatest } else { beyond });
            rounded.greater(greatest).select(beyond, rounded.less(-greatest).select(-beyond, rounded))
        }
        Some(Narrow::Scale) | None => x,
    }
}

/// Moves elements that are listed one by one into `raw`, and aligns that, so that reading copies nothing.
pub fn gather_bytes(tensor: &mut TensorProto) -> Result<()> {
    use std::mem::take;
    let Ok(dtype) = dtype(tensor.code) else { return Ok(()) };
    let bits = Narrow::of(tensor.code).map_or(8 * dtype.size(), Narrow::bits);
    let size = bits.div_ceil(8);
    let low_bytes = |number: u64| number.to_le_bytes().into_iter().take(size);
    let mut listed = Vec::from_iter(take(&mut tensor.floats).into_iter().flat_map(f32::to_le_bytes));
    listed.extend(take(&mut tensor.doubles).into_iter().flat_map(f64::to_le_bytes));
    listed.extend(take(&mut tensor.longs).into_iter().flat_map(i64::to_le_bytes));
    listed.extend(take(&mut tensor.unsigned).into_iter().flat_map(low_bytes));
    listed.extend(take(&mut tensor.ints).into_iter().flat_map(|number| low_bytes(number as u64)));
    if bits == 6 {
        // Of the narrow types, only these are listed without packing.
        let packed = |four: &[u8]| four.iter().rev().fold(0u32, |word, &code| word << 6 | u32::from(code & 63));
        let len = (6 * listed.len()).div_ceil(8);
        listed = listed.chunks(4).flat_map(|four| packed(four).to_le_bytes().into_iter().take(3)).take(len).collect();
    }
    let bytes = if tensor.raw.is_empty() { Bytes::new(listed) } else { Bytes::new(take(&mut tensor.raw)) };
    tensor.raw = share(bytes.aligned(size)?);
    Ok(())
}

/// The same bytes, as the protocol buffers hold them.
pub fn share(bytes: Bytes) -> prost::bytes::Bytes {
    struct Owner(Bytes);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    prost::bytes::Bytes::from_owner(Owner(bytes))
}

/// The elements of a tensor whose bytes have been [gathered](gather_bytes).
pub fn read(tensor: &TensorProto) -> Result<Tensor> {
    let size = |&size: &i64| usize::try_from(size).map_err(|_| error!(Format, "has the size {size}"));
    let (dtype, shape) = (dtype(tensor.code)?, tensor.shape.iter().map(size).collect::<Result<Vec<_>>>()?);
    let raw = &tensor.raw;
    let Some(narrow) = Narrow::of(tensor.code) else {
        return Tensor::from_bytes(dtype, &shape, Bytes::new(raw.clone()));
    };
    let bits = narrow.bits();
    let total = shape.iter().try_fold(bits, |total, &size| total.checked_mul(size));
    let total = total.filter(|total| total.div_ceil(8) == raw.len());
    let total =
        total.ok_or_else(|| error!(Format, "has {} bytes, which do not suit the shape {shape:?}", raw.len()))?;
    let values = (0..total).step_by(bits).map(|at| {
        let window = u16::from_le_bytes([raw[at / 8], raw.get(at / 8 + 1).copied().unwrap_or(0)]);
        narrow.decode(((window >> (at % 8)) % (1 << bits)) as u8)
    });
    let bytes = match dtype {
        DType::F32 => Bytes::from_values(values.collect()),
        _ => Bytes::from_values(values.map(|value| value as i8).collect()),
    };
    Tensor::from_bytes(dtype, &shape, bytes)
}

/// A sparse tensor, with zeros in the places that it leaves out.
pub fn dense<'g>(graph: &'g Graph, sparse: &SparseProto) -> Result<Value<'g>> {
    let (values, mut places) = (graph.constant(read(&sparse.values)?), graph.constant(read(&sparse.indices)?));
    let shape = Vec::from_iter(sparse.shape.iter().map(|&size| Dim::from(size)));
    let zeros = graph.scalar(values.dtype(), 0.0).broadcast(&shape);
    graph.draft()?;
    ensure!(matches!(places.ty().rank(), 1 | 2), Format, "its indices must have one or two axes");
    if places.ty().rank() == 2 {
        let strides = (1..=shape.len()).filter_map(|axis| Dim::product(&shape[axis..]).as_number());
        places = (places * graph.constant(Tensor::vector(strides.collect()))).sum(1).squeeze(1);
    }
    Ok(zeros.reshape([-1]).scatter(places, values, None).reshape(shape))
}
