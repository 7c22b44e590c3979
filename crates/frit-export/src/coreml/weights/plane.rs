//! The tensors that are stored for a weight, read from it a row at a time.

use std::io::Write;
use std::ops::Range;

use frit_base::{Bytes, Result, bail, ensure};
use frit_ir::{DType, Tensor, Weight};
use frit_quant::{Packed, Row};
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::arrangement::{Arrangement, Transposition};
use super::scheme::Scheme;
use crate::coreml::blob;
use crate::coreml::proto::DataType;

/// Elements of a dense weight that are converted at a time.
const PIECE: usize = 1 << 16;

/// A recipe for a blob. Equal ones give equal bytes.
#[derive(PartialEq)]
pub(super) struct Plane {
    pub data_type: DataType,
    content: Content,
    transposition: Option<Transposition>,
    weight: Weight,
}

#[derive(PartialEq)]
pub(super) enum Content {
    Values,
    /// Of these columns.
    Codes(Range<usize>),
    /// Of these columns, one for each so many.
    Scales(Range<usize>, usize),
    Offsets(Range<usize>, usize),
}

type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

impl Plane {
    pub fn new(weight: Weight, content: Content, data_type: DataType, arrangement: &Arrangement) -> Self {
        Self { data_type, content, transposition: arrangement.transposition.clone(), weight }
    }

    /// Gives the elements in order, each in whole bytes.
    pub fn stream(&self, sink: Sink<'_>) -> Result<()> {
        match &self.transposition {
            Some(transposition) => self.read(&mut transposition.feeding(blob::bits(self.data_type).div_ceil(8), sink)),
            None => self.read(sink),
        }
    }

    /// All the elements of a plane of values.
    pub fn numbers(&self) -> Result<Vec<f64>> {
        let (mut bytes, dtype) = (Vec::new(), dtype(self.data_type)?);
        self.stream(&mut |elements| Ok(bytes.write_all(elements)?))?;
        Ok(Tensor::from_bytes(dtype, &[bytes.len() / dtype.size()], Bytes::new(bytes))?.to_f64())
    }

    fn read(&self, sink: Sink<'_>) -> Result<()> {
        match &self.weight {
            Weight::Dense(tensor) => convert(tensor, dtype(self.data_type)?, sink),
            Weight::Packed(packed) => self.read_rows(packed, sink),
        }
    }

    fn read_rows(&self, weight: &Packed, sink: Sink<'_>) -> Result<()> {
        let (format, mut row, mut floats) = (weight.format(), Row::default(), Vec::new());
        let scheme = Scheme::new(format, self.data_type);
        for index in 0..weight.rows() {
            weight.read(index, &mut row)?;
            match (&self.content, &scheme) {
                (Content::Codes(columns), Some(scheme)) => {
                    scheme.recode(&mut row, weight.columns());
                    sink(&row.codes[columns.clone()])?;
                    continue;
                }
                (Content::Scales(columns, block) | Content::Offsets(columns, block), Some(scheme)) => {
                    let shared = columns.clone().step_by(*block).map(|at| scheme.shared(&row, at / format.sub_len()));
                    let are_scales = matches!(self.content, Content::Scales(..));
                    floats.clear();
                    floats.extend(shared.map(|shared| if are_scales { shared.scale } else { shared.offset }));
                }
                _ => {
                    floats.resize(weight.columns(), 0.0);
                    row.decode(format, &mut floats);
                }
            }
            match self.data_type {
                DataType::Float32 => sink(bytemuck::cast_slice(&floats))?,
                DataType::Float16 => sink(halved(&floats)?.bytes())?,
                other => bail!(Unsupported, "a packed weight cannot be {other:?}"),
            }
        }
        Ok(())
    }
}

fn dtype(data_type: DataType) -> Result<DType> {
    Ok(match data_type {
        DataType::Bool => DType::Bool,
        DataType::Float16 => DType::F16,
        DataType::Float32 => DType::F32,
        DataType::Int8 => DType::I8,
        DataType::Int16 => DType::I16,
        DataType::Int32 => DType::I32,
        DataType::Uint8 => DType::U8,
        DataType::Uint16 => DType::U16,
        other => bail!(Unsupported, "a constant cannot be {other:?}"),
    })
}

fn halved(floats: &[f32]) -> Result<Tensor> {
    let mut halves = vec![f16::ZERO; floats.len()];
    halves.convert_from_f32_slice(floats);
    match halves.iter().zip(floats).find(|(half, float)| half.is_infinite() && float.is_finite()) {
        Some((_, &float)) => out_of_range(float.into(), DType::F16),
        None => Ok(Tensor::vector(halves)),
    }
}

/// Floats are rounded, and integers must fit.
fn convert(tensor: &Tensor, to: DType, sink: Sink<'_>) -> Result<()> {
    let from = tensor.dtype();
    for bytes in tensor.bytes().chunks(PIECE * from.size()) {
        if from == to {
            sink(bytes)?;
            continue;
        }
        let shape = [bytes.len() / from.size()];
        let numbers = Tensor::from_bytes(from, &shape, Bytes::new(bytes.to_vec()))?.to_f64();
        let converted = Tensor::from_f64(to, &shape, numbers.iter().copied());
        for (old, new) in numbers.into_iter().zip(converted.to_f64()) {
            let is_lost = if to.is_float() { old.is_finite() && new.is_infinite() } else { old != new };
            if is_lost {
                return out_of_range(old, to);
            }
        }
        sink(converted.bytes())?;
    }
    Ok(())
}

fn out_of_range<T>(number: f64, dtype: DType) -> Result<T> {
    ensure!(dtype != DType::F16, Numeric, "holds {number}, which is too large for f16; export it in f32");
    bail!(Numeric, "holds {number}, which Core ML's {dtype} cannot")
}
