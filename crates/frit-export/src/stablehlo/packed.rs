//! A packed weight as a few plain tensors, and the ops that decode them: `(codes - zeros) * scales + mins`.

use frit_base::Result;
use frit_ir::DType;
use frit_quant::{Codes, Float, Format, Min, Packed, Row};

use super::syntax::{Code, Type, Value, array, list};
use super::weights::{Data, Weights};

/// One of the tensors. All but the codes have an entry for each sub-block.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Codes,
    Zeros,
    Scales,
    Mins,
}

impl Part {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Codes => "",
            Self::Zeros => ".zeros",
            Self::Scales => ".scales",
            Self::Mins => ".mins",
        }
    }

    /// The type of its elements, unless that is `i8`. Scales and minima are `f32` if they have several factors.
    pub fn float(self, format: &Format) -> Option<Float> {
        let own = format.scale.filter(|&float| matches!(float, Float::F16 | Float::Bf16));
        match (self, format.codes) {
            (Self::Codes, Codes::Float(float)) => Some(float),
            (Self::Codes | Self::Zeros, _) => None,
            _ => own.filter(|_| format.sub.is_none() && format.exponent == 0).or(Some(Float::F32)),
        }
    }

    pub fn shape(self, weight: &Packed) -> Vec<usize> {
        let len = if self == Self::Codes { 1 } else { weight.format().sub_len() };
        [&weight.shape()[..weight.shape().len() - 1], &[weight.columns().div_ceil(len)]].concat()
    }

    /// Gives its bytes, a row at a time.
    pub fn stream(self, weight: &Packed, append: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (format, columns, mut row, mut bytes) = (weight.format(), weight.columns(), Row::default(), Vec::new());
        let (subs, float, shift) = (0..columns.div_ceil(format.sub_len()), self.float(format), shift(format));
        let signed: [u8; 256] = std::array::from_fn(|code| match format.codes {
            Codes::Table { values, .. } => values[code % values.len()].cast_unsigned(),
            _ => (code as u8).wrapping_sub(shift),
        });
        for index in 0..weight.rows() {
            weight.read(index, &mut row)?;
            bytes.clear();
            match (self, float) {
                (Self::Codes, Some(float)) => bytes.extend_from_slice(&row.codes[..columns * float.size()]),
                (Self::Codes, None) => bytes.extend(row.codes[..columns].iter().map(|&code| signed[usize::from(code)])),
                (_, None) => {
                    bytes.extend(
                        subs.clone().map(|sub| signed[row.mins[sub * format.sub_len() / format.block] as usize]),
                    );
                }
                (_, Some(float)) => {
                    for (scale, min) in subs.clone().map(|sub| row.scale_and_min(format, sub)) {
                        let bits = float.encode(if self == Self::Scales { scale } else { min }).unwrap_or_default();
                        bytes.extend_from_slice(&bits.to_le_bytes()[..float.size()]);
                    }
                }
            }
            append(&bytes)?;
        }
        Ok(())
    }
}

/// What is taken from each code to make it an `i8`: the code of zero, if all then fit.
fn shift(format: &Format) -> u8 {
    match format.codes {
        Codes::Int { bits, zero } if zero <= 128 && (1 << bits) - i32::from(zero) <= 128 => zero,
        _ => 128,
    }
}

/// The weight as `f32`, or only the entries of its first axis that `rows` names. The bits are those that frit decodes.
pub(super) fn decode(
    code: &mut Code,
    weights: &mut Weights,
    name: Option<&str>,
    weight: &Packed,
    rows: Option<&Value>,
) -> Value {
    let mut load = |code: &mut Code, part| {
        let whole = weights.load(code, name, Data::Packed(weight.clone(), part));
        if let Some(rows) = rows { code.gather(&whole, 0, rows) } else { whole }
    };
    let (format, mut codes) = (weight.format(), load(code, Part::Codes));
    if format.plain().is_some() {
        return code.convert(codes, DType::F32);
    }

    let (outer, columns, len) =
        (codes.ty.shape[..codes.ty.shape.len() - 1].to_vec(), weight.columns(), format.sub_len());
    let shape = |last: &[usize]| [&outer, last].concat();
    let (subs, none) = (columns.div_ceil(len), vec![0; outer.len() + 1]);
    if subs * len > columns {
        codes = code.convert(codes, DType::F32);
        let zero = code.splat("0.0", Type::new(DType::F32, &[]));
        let high = array("edge_padding_high", none[1..].iter().chain([&(subs * len - columns)]));
        let attributes = list([array("edge_padding_low", &none), high, array("interior_padding", &none)]);
        codes = code.op("pad", &[&codes, &zero], &attributes, codes.ty.with_shape(&shape(&[subs * len])));
    }
    let codes = code.reshape(&codes, &shape(&[subs, len]));
    let mut values = code.convert(codes, DType::F32);
    if let Codes::Int { zero, .. } = format.codes
        && zero != shift(format)
        && format.min != Min::ZeroPoint
    {
        let zero = code.splat(&format!("{}.0", i32::from(zero) - i32::from(shift(format))), values.ty.clone());
        values = code.each("subtract", &[&values, &zero]);
    }
    let steps: &[_] = match format.min {
        Min::None => &[("multiply", Part::Scales)],
        Min::ZeroPoint => &[("subtract", Part::Zeros), ("multiply", Part::Scales)],
        Min::Float | Min::Scaled { .. } => &[("multiply", Part::Scales), ("add", Part::Mins)],
    };
    for &(op, part) in steps {
        let stored = load(code, part);
        let wide = code.convert(stored, DType::F32);
        let spread =
            code.op("broadcast_in_dim", &[&wide], &array("broadcast_dimensions", 0..=outer.len()), values.ty.clone());
        values = code.each(op, &[&values, &spread]);
    }
    let padded = code.reshape(&values, &shape(&[subs * len]));
    code.slice(&padded, outer.len(), 0, columns)
}
