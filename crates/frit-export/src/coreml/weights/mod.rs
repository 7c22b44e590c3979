//! Constants: the operations that define them, and the file that holds their numbers.

mod arrangement;
mod plane;
mod scheme;

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use frit_base::{Context, ErrorKind, Progress, ProgressUnit, Result, ensure, files};
use frit_ir::Weight;
use frit_quant::{Format, Packed};

pub use self::arrangement::Arrangement;
use self::arrangement::gcd;
use self::plane::{Content, Plane};
use self::scheme::Scheme;
use super::blob::{self, Blob};
use super::proto::{Argument, DataType, Operation, Value, ValueType};

/// A constant with fewer elements is in the program rather than in the weight file.
const FEW: usize = 10;
/// How much larger a weight may become to stay in one piece, when its last block is short.
const WHOLE_AT_MOST: f64 = 1.1;

/// The operations that define a constant. The last has the name that was asked for; others add `_` and a word to it.
pub struct Definition {
    pub operations: Vec<Operation>,
    /// Whether the last is a `const` or a `constexpr_`, as the weight of `linear` and `conv_transpose` must be.
    /// Rarely it is a `concat`, for a short last block of a weight that keeps its shape, or a `cast`, for scales that
    /// `f16` cannot hold.
    pub is_constant: bool,
}

/// All constants of a model. The numbers of one weight are stored once, however often it is defined.
#[derive(Default)]
pub struct Constants {
    /// In the order of the file, each with the name of its first use.
    stored: Vec<(Plane, Blob, String)>,
    /// What [`Scheme::survives_f16`] found, by the weight's identity. Reading a weight again may quantize it again.
    survivors: HashMap<usize, bool>,
}

/// Columns of a packed weight that one operation decodes.
struct Piece {
    columns: Range<usize>,
    codes: Arrangement,
    /// Weights that share a scale.
    block: usize,
    scales: Arrangement,
}

impl Constants {
    /// Defines `name` as a tensor of `data_type`, which for a packed weight is a float. A number that the type cannot
    /// hold is an error, here or when the file is written.
    pub fn define(
        &mut self,
        weight: &Weight,
        name: &str,
        data_type: DataType,
        arrangement: Option<&Arrangement>,
    ) -> Result<Definition> {
        let arrangement = arrangement.cloned().unwrap_or_else(|| Arrangement::reshaped(weight.shape()));
        let (from, to) = (weight.shape(), &arrangement.shape);
        ensure!(arrangement.count() == from.iter().product::<usize>(), Input, "cannot arrange {from:?} as {to:?}");
        if let Weight::Packed(packed) = weight
            && let Some(definition) = self.compressed(packed, name, data_type, &arrangement).at(|| describe(name))?
        {
            return Ok(definition);
        }
        let plane = Plane::new(weight.clone(), Content::Values, data_type, &arrangement);
        let value = if arrangement.count() < FEW || data_type == DataType::Bool {
            Value::numbers(data_type, to, plane.numbers().at(|| describe(name))?)
        } else {
            self.store(plane, to, name)
        };
        Ok(Definition { operations: vec![Operation::constant(name, value)], is_constant: true })
    }

    /// Whether no finite value of the weight is too large for `f16`. It may read the whole weight.
    pub fn fits_f16(&mut self, weight: &Weight) -> Result<bool> {
        if let Weight::Packed(packed) = weight {
            let scheme = Scheme::new(packed.format(), DataType::Float16);
            if scheme.map_or(Ok(*packed.format() == Format::F16), |scheme| self.survives_f16(packed, &scheme))? {
                return Ok(true);
            }
        }
        match check_f16(weight) {
            Err(error) if error.kind() == ErrorKind::Numeric => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Writes the weight file, and gives its size.
    pub fn write(&self, path: &Path, progress: &Progress) -> Result<u64> {
        let total = blob::file_size(self.last()) as u64;
        files::replace(path, |out| {
            blob::write_header(out, self.stored.len())?;
            for (plane, blob, name) in &self.stored {
                blob.write(out, |sink| plane.stream(sink)).at(|| describe(name))?;
                progress.report("writing weights", blob::file_size(Some(blob)) as u64, total, ProgressUnit::Bytes);
            }
            Ok(total)
        })
    }

    /// `None` if plain floats are no larger.
    fn compressed(
        &mut self,
        weight: &Packed,
        name: &str,
        float: DataType,
        arrangement: &Arrangement,
    ) -> Result<Option<Definition>> {
        let Some(scheme) = Scheme::new(weight.format(), float) else { return Ok(None) };
        let (pieces, shape) = (pieces(weight, &scheme, float, arrangement), &arrangement.shape);
        if size(&pieces, &scheme, float) >= arrangement.count() * blob::bits(float) {
            return Ok(None);
        }
        let output = |name: &str, shape: &[usize]| vec![ValueType::fixed(float, shape).named(name)];

        if float == DataType::Float16 && !self.survives_f16(weight, &scheme)? {
            let (weight, wide) = (weight.clone().into(), format!("{name}_wide"));
            check_f16(&weight)?;
            let mut operations = self.define(&weight, &wide, DataType::Float32, Some(arrangement))?.operations;
            let inputs = [("x", Argument::names([wide])), ("dtype", Value::from("fp16").into())];
            operations.push(Operation::new("cast", inputs, output(name, shape)));
            return Ok(Some(Definition { operations, is_constant: false }));
        }

        let is_whole = pieces.len() == 1;
        let names = if is_whole { vec![name.into()] } else { vec![format!("{name}_head"), format!("{name}_tail")] };
        let mut operations = Vec::new();
        for (Piece { columns, codes, block, scales }, name) in pieces.into_iter().zip(&names) {
            let mut store = |content, data_type, arrangement: &Arrangement| {
                let plane = Plane::new(weight.clone().into(), content, data_type, arrangement);
                Argument::from(self.store(plane, &arrangement.shape, name))
            };
            let mut data = store(Content::Codes(columns.clone()), scheme.code_type, &codes);
            if scheme.has_table {
                let levels = if scheme.has_scales() { format!("{name}_levels") } else { name.clone() };
                let shape = [vec![1; codes.shape.len()], vec![scheme.levels.len(), 1]].concat();
                let table = Value::numbers(float, &shape, scheme.levels.iter().map(|&level| level.into()));
                let inputs = [("indices", data), ("lut", table.into())];
                operations.push(Operation::new("constexpr_lut_to_dense", inputs, output(&levels, &codes.shape)));
                data = Argument::names([levels]);
            }
            if scheme.has_scales() {
                let scale = store(Content::Scales(columns.clone(), block), float, &scales);
                let offset = scheme.has_offsets().then(|| store(Content::Offsets(columns, block), float, &scales));
                let inputs = [("data", data), ("scale", scale)].into_iter().chain(offset.map(|it| ("offset", it)));
                operations.push(Operation::new("constexpr_blockwise_shift_scale", inputs, output(name, &codes.shape)));
            }
        }
        if !is_whole {
            let (axis, interleave) = (Value::from(shape.len() as i32 - 1), Value::from(false));
            let inputs = [("values", Argument::names(names)), ("axis", axis.into()), ("interleave", interleave.into())];
            operations.push(Operation::new("concat", inputs, output(name, shape)));
        }
        Ok(Some(Definition { operations, is_constant: is_whole }))
    }

    fn survives_f16(&mut self, weight: &Packed, scheme: &Scheme) -> Result<bool> {
        if let Some(&known) = self.survivors.get(&weight.identity()) {
            return Ok(known);
        }
        let survives = scheme.survives_f16(weight)?;
        self.survivors.insert(weight.identity(), survives);
        Ok(survives)
    }

    fn store(&mut self, plane: Plane, shape: &[usize], name: &str) -> Value {
        if let Some((_, blob, _)) = self.stored.iter().find(|(known, ..)| *known == plane) {
            return blob.value(shape);
        }
        let blob = Blob::after(self.last(), plane.data_type, shape.iter().product());
        self.stored.push((plane, blob, name.into()));
        blob.value(shape)
    }

    fn last(&self) -> Option<&Blob> {
        self.stored.last().map(|(_, blob, _)| blob)
    }
}

/// Core ML's blocks are all alike. So a short last block either shortens the others to a common divisor, which
/// repeats their scales, or is a piece of its own.
fn pieces(weight: &Packed, scheme: &Scheme, float: DataType, arrangement: &Arrangement) -> Vec<Piece> {
    let (all, len) = (weight.columns(), weight.format().sub_len());
    let piece = |columns: Range<usize>, codes: Arrangement| {
        let (block, scales) = codes.blocks(gcd(columns.len(), len.min(columns.len())));
        Piece { columns, codes, block, scales }
    };
    let (whole, cut) = (vec![piece(0..all, arrangement.clone())], all - all % len);
    let keeps_rows = arrangement.transposition.is_none() && arrangement.shape.last() == Some(&all);
    if !keeps_rows || cut == 0 || cut == all {
        return whole;
    }
    let rows = &arrangement.shape[..arrangement.shape.len() - 1];
    let parts =
        [0..cut, cut..all].map(|part| piece(part.clone(), Arrangement::reshaped(&[rows, &[part.len()]].concat())));
    let [together, apart] = [&whole[..], &parts].map(|pieces| size(pieces, scheme, float) as f64);
    if together <= WHOLE_AT_MOST * apart { whole } else { parts.into() }
}

/// Bits in the codes, scales and offsets.
fn size(pieces: &[Piece], scheme: &Scheme, float: DataType) -> usize {
    let shared = (usize::from(scheme.has_scales()) + usize::from(scheme.has_offsets())) * blob::bits(float);
    pieces.iter().map(|piece| piece.codes.count() * blob::bits(scheme.code_type) + piece.scales.count() * shared).sum()
}

fn describe(name: &str) -> String {
    format!("the constant '{name}'")
}

fn check_f16(weight: &Weight) -> Result<()> {
    let arrangement = Arrangement::reshaped(weight.shape());
    Plane::new(weight.clone(), Content::Values, DataType::Float16, &arrangement).stream(&mut |_| Ok(()))
}
