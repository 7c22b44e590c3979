//! The elements of tensors, exact to the bit.

use std::fmt;

use frit_base::{Bytes, Result, error};
use half::{bf16, f16};

use super::scan::Scanner;
use crate::{DType, Tensor};

/// A tensor's elements, with commas between them.
pub(super) struct Elements<'a>(pub &'a Tensor);

impl fmt::Display for Elements<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tensor, dtype) = (self.0, self.0.dtype());
        // The integers of a float tensor are its bits.
        for (index, (number, float)) in tensor.to_i128().into_iter().zip(tensor.to_f64()).enumerate() {
            f.write_str(if index > 0 { ", " } else { "" })?;
            match dtype {
                DType::Bool => write!(f, "{}", number != 0),
                _ if dtype.is_integer() => write!(f, "{number}"),
                _ if float.is_nan() => write!(f, "nan:{number:#x}"),
                DType::F64 => write!(f, "{float:?}"),
                _ => write!(f, "{:?}", float as f32),
            }?;
        }
        Ok(())
    }
}

/// Takes `{a, b, ...}`.
pub(super) fn tensor(scanner: &mut Scanner<'_>, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let (start, mut bytes) = (*scanner, Vec::new());
    scanner.expect(b'{')?;
    while scanner.more(bytes.is_empty(), b'}')? {
        bytes.extend_from_slice(&element(scanner, dtype)?.to_le_bytes()[..dtype.size()]);
    }
    let (found, wanted) = (bytes.len() / dtype.size(), shape.iter().fold(1, |count, &size| size.saturating_mul(count)));
    if found != wanted {
        return Err(start.locate(error!(Format, "{dtype}{shape:?} needs {wanted} values, not {found}")));
    }
    Tensor::from_bytes(dtype, shape, Bytes::new(bytes)).map_err(|error| start.locate(error))
}

/// Takes one element, and gives its bits.
pub(super) fn element(scanner: &mut Scanner<'_>, dtype: DType) -> Result<u64> {
    let start = *scanner;
    let text = scanner.take(|byte| byte.is_ascii_alphanumeric() || b"+-.:".contains(&byte));
    let (least, most) = dtype.range();
    let bits = match dtype {
        DType::Bool => text.parse::<bool>().ok().map(u64::from),
        _ if dtype.is_float() => float(text, dtype),
        _ => text.parse().ok().filter(|number| (least..=most).contains(number)).map(|number: i128| number as u64),
    };
    bits.ok_or_else(|| match text {
        "" => start.expected(format_args!("a value of {dtype}")),
        _ => start.locate(error!(Format, "'{text:.40}' is not a value of {dtype}")),
    })
}

fn float(text: &str, dtype: DType) -> Option<u64> {
    let widen = |bits: u64| match dtype {
        DType::F16 => f16::from_bits(bits as u16).to_f64(),
        DType::Bf16 => bf16::from_bits(bits as u16).to_f64(),
        DType::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    };
    if let Some(hex) = text.strip_prefix("nan:0x") {
        let bits = u64::from_str_radix(hex, 16).ok()?;
        return (i128::from(bits) <= dtype.range().1 && widen(bits).is_nan()).then_some(bits);
    }
    let bits = match dtype {
        DType::F16 => f16::from_f64(text.parse().ok()?).to_bits().into(),
        DType::Bf16 => bf16::from_f64(text.parse().ok()?).to_bits().into(),
        DType::F32 => text.parse::<f32>().ok()?.to_bits().into(),
        _ => text.parse::<f64>().ok()?.to_bits(),
    };
    let overflows = widen(bits).is_infinite() && text.contains(|letter: char| letter.is_ascii_digit());
    (!overflows).then_some(bits)
}
