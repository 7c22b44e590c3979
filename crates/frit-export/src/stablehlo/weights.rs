//! The tensors that all functions share. Each is the result of a private function, which holds it or loads it.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::io::Write;

use frit_base::{Context, Progress, ProgressUnit, Result};
use frit_ir::{DType, Tensor};
use frit_quant::{Float, Packed};
use serde_json::{Map, Value as Json, json};

use super::packed::Part;
use super::syntax::{Code, Type, Value, identifier};

/// What IREE is told that the file of parameters is called.
pub(super) const SCOPE: &str = "model";
/// IREE maps a parameter that is so aligned, and copies any other.
const ALIGNMENT: usize = 64;
/// Bytes of a dense tensor that are written at a time.
const PIECE: usize = 1 << 20;

/// Where a tensor's bytes come from.
pub(super) enum Data {
    Dense(Tensor),
    Packed(Packed, Part),
}

impl Data {
    /// Its type, what safetensors calls its elements, and their size. The elements are never `i1` or unsigned, which not
    /// every reader of MLIR takes in a global.
    fn layout(&self) -> (Type, String, usize) {
        let (dtype, shape) = match self {
            Self::Dense(tensor) => (tensor.dtype(), tensor.shape().to_vec()),
            Self::Packed(weight, part) => match (part.float(weight.format()), part.shape(weight)) {
                (None, shape) => (DType::I8, shape),
                (Some(Float::F32), shape) => (DType::F32, shape),
                (Some(Float::F16), shape) => (DType::F16, shape),
                (Some(Float::Bf16), shape) => (DType::Bf16, shape),
                (Some(Float::E4m3), shape) => return (Type { element: "f8E4M3FN", shape }, "F8_E4M3".into(), 1),
                (Some(Float::E8m0), shape) => return (Type { element: "f8E8M0FNU", shape }, "F8_E8M0".into(), 1),
            },
        };
        let mut ty = Type::new(if dtype == DType::Bool { DType::I8 } else { dtype }, &shape);
        ty.element = ty.element.trim_start_matches('u');
        (ty, dtype.name().to_uppercase(), dtype.size())
    }

    fn size(&self) -> usize {
        let (ty, _, size) = self.layout();
        ty.shape.iter().product::<usize>() * size
    }

    /// Each case folds its own constants, so dense ones are compared by value.
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Dense(a), Self::Dense(b)) => {
                a.dtype() == b.dtype() && (std::ptr::eq(a.bytes(), b.bytes()) || a == b)
            }
            (Self::Packed(a, this), Self::Packed(b, that)) => a.identity() == b.identity() && this == that,
            _ => false,
        }
    }
}

struct Stored {
    name: String,
    ty: Type,
    data: Data,
}

#[derive(Default)]
pub(super) struct Weights {
    stored: Vec<Stored>,
    by_type: HashMap<Type, Vec<usize>>,
    names: HashSet<String>,
}

impl Weights {
    /// The tensor as it is stored. It is added if it is new.
    pub fn load(&mut self, code: &mut Code, name: Option<&str>, data: Data) -> Value {
        let (ty, ..) = data.layout();
        let alike = self.by_type.entry(ty.clone()).or_default();
        let index = alike.iter().copied().find(|&index| self.stored[index].data.is(&data)).unwrap_or_else(|| {
            let (index, suffix) =
                (self.stored.len(), if let Data::Packed(_, part) = data { part.suffix() } else { "" });
            // safetensors keeps `__metadata__` for itself.
            let name = name.map(identifier).filter(|name| !name.is_empty() && name != "__metadata__");
            let mut name = name.unwrap_or_else(|| format!("constant_{index}")) + suffix;
            while !self.names.insert(name.clone()) {
                name += &format!("_{index}");
            }
            alike.push(index);
            self.stored.push(Stored { name, ty: ty.clone(), data });
            index
        });
        code.add("func.call", &[], &[], &format!("callee = @weight.{}", self.stored[index].name), &[ty]).remove(0)
    }

    /// Writes the functions, each with its tensor in hexadecimal.
    pub fn embed(&self, file: &mut dyn Write, progress: &Progress) -> Result<()> {
        let digits: [[u8; 2]; 256] =
            std::array::from_fn(|byte| [byte >> 4, byte & 15].map(|it| b"0123456789ABCDEF"[it]));
        let (mut meter, mut text) = (self.meter(progress), Vec::new());
        self.stored.iter().try_for_each(|stored| {
            stored.function(file, |file| {
                write!(file, "stablehlo.constant dense<\"0x")?;
                stored.stream(&mut meter, &mut |bytes| {
                    text.clear();
                    text.extend(bytes.iter().map(|&byte| digits[usize::from(byte)]));
                    Ok(file.write_all(text.as_flattened())?)
                })?;
                Ok(write!(file, "\">")?)
            })
        })
    }

    /// Writes the functions, each with the name of its parameter.
    pub fn declare(&self, file: &mut dyn Write) -> Result<()> {
        self.stored.iter().try_for_each(|stored @ Stored { name, ty, .. }| {
            writeln!(
                file,
                "util.global private @parameter.{name} = #flow.parameter.named<\"{SCOPE}\"::\"{name}\"> : {ty}"
            )?;
            stored.function(file, |file| Ok(write!(file, "util.global.load immutable @parameter.{name}")?))
        })
    }

    /// Writes a safetensors file.
    pub fn save(&self, file: &mut dyn Write, progress: &Progress) -> Result<()> {
        // The format allows no gaps, but in this order each tensor is aligned as well as its size is.
        let mut order = Vec::from_iter(&self.stored);
        order.sort_by_cached_key(|stored| Reverse((stored.data.size() | ALIGNMENT).trailing_zeros()));
        let (mut header, mut end) = (Map::new(), 0);
        for Stored { name, ty, data } in &order {
            let offsets = [end, end + data.size()];
            header
                .insert(name.clone(), json!({ "dtype": data.layout().1, "shape": ty.shape, "data_offsets": offsets }));
            end = offsets[1];
        }
        let mut header = Json::from(header).to_string().into_bytes();
        header.resize((8 + header.len()).next_multiple_of(ALIGNMENT) - 8, b' ');
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        let mut meter = self.meter(progress);
        order.iter().try_for_each(|stored| stored.stream(&mut meter, &mut |bytes| Ok(file.write_all(bytes)?)))
    }

    /// Reports the bytes that it is told of.
    fn meter(&self, progress: &Progress) -> impl FnMut(usize) {
        let (mut done, total) = (0, self.stored.iter().map(|stored| stored.data.size() as u64).sum());
        move |size| {
            done += size as u64;
            progress.report("writing weights", done, total, ProgressUnit::Bytes);
        }
    }
}

impl Stored {
    /// Writes the function whose one op `define` writes.
    fn function(&self, file: &mut dyn Write, define: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let Self { name, ty, .. } = self;
        write!(file, "func.func private @weight.{name}() -> {ty} {{\n  %0 = ")?;
        define(file)?;
        Ok(writeln!(file, " : {ty}\n  return %0 : {ty}\n}}")?)
    }

    fn stream(&self, meter: &mut impl FnMut(usize), append: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let streamed = match &self.data {
            Data::Dense(tensor) => tensor.bytes().chunks(PIECE).try_for_each(append),
            Data::Packed(weight, part) => part.stream(weight, append),
        };
        streamed.at(|| format!("the weight '{}'", self.name)).map(|()| meter(self.data.size()))
    }
}
