use std::path::Path;

use frit_quant::ggml::Encoding;
use frit_quant::{Format, Packed, Row};
use serde_json::{Map, Value};

use super::{Parameter, Parameters};

const ALIGNMENT: usize = 32;

/// The contents of a GGUF file, open to changes before it is written.
#[derive(Clone, Debug)]
pub struct Gguf {
    /// Integers are written as `i32` in arrays and as `u32` elsewhere, and other numbers as `f32`.
    pub metadata: Map<String, Value>,
    /// The tensors.
    pub tensors: Parameters,
    /// How matrices are stored: as plain floats or `Q8_0`. Vectors are always `f32`.
    pub format: Format,
}

impl Gguf {
    /// Writes the file.
    pub fn write(&self, path: &Path) {
        super::write(path, self.to_bytes());
    }

    /// The file's bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (mut head, mut data) = (b"GGUF".to_vec(), Vec::new());
        head.extend(3u32.to_le_bytes());
        head.extend([self.tensors.len(), self.metadata.len()].into_iter().flat_map(count));
        for (key, value) in &self.metadata {
            let (kind, bytes) = encode(value, false);
            head.extend([&string(key)[..], &kind.to_le_bytes(), &bytes].concat());
        }
        for (name, tensor) in &self.tensors {
            let format = if tensor.shape.len() == 1 { Format::F32 } else { self.format };
            let encoding = Encoding::ALL.iter().find(|encoding| encoding.format == format).expect("a GGUF type");
            head.extend(string(name));
            head.extend((tensor.shape.len() as u32).to_le_bytes());
            head.extend(tensor.shape.iter().rev().flat_map(|&dim| count(dim)));
            head.extend(encoding.id.to_le_bytes());
            data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
            head.extend(count(data.len()));
            store(tensor, format, &mut data).expect("values that the format can hold");
        }
        head.resize(head.len().next_multiple_of(ALIGNMENT), 0);
        [head, data].concat()
    }
}

fn count(number: usize) -> [u8; 8] {
    (number as u64).to_le_bytes()
}

fn string(text: &str) -> Vec<u8> {
    [&count(text.len()), text.as_bytes()].concat()
}

/// The number of a value's type, and its bytes.
fn encode(value: &Value, in_array: bool) -> (u32, Vec<u8>) {
    match value {
        Value::Number(number) => match number.as_i64() {
            Some(integer) => (if in_array { 5 } else { 4 }, (integer as u32).to_le_bytes().into()),
            None => (6, (number.as_f64().expect("a float") as f32).to_le_bytes().into()),
        },
        Value::Bool(flag) => (7, vec![u8::from(*flag)]),
        Value::String(text) => (8, string(text)),
        Value::Array(items) => {
            let (kinds, items): (Vec<_>, Vec<_>) = items.iter().map(|item| encode(item, true)).unzip();
            (9, [&kinds.first().unwrap_or(&8).to_le_bytes()[..], &count(items.len()), &items.concat()].concat())
        }
        Value::Null | Value::Object(_) => panic!("GGUF has no type for {value}"),
    }
}

fn store(tensor: &Parameter, format: Format, data: &mut Vec<u8>) -> frit_base::Result<()> {
    assert!(format.plain().is_some() || format == Format::Q8_0, "cannot write {format}");
    let columns = tensor.shape[tensor.shape.len() - 1];
    let weight = Packed::from_f32(&[tensor.values.len() / columns, columns], &tensor.values)?.converted(format)?;
    let mut row = Row::default();
    for index in 0..weight.rows() {
        weight.read(index, &mut row)?;
        if format.plain().is_some() {
            data.extend(&row.codes);
            continue;
        }
        for (&scale, codes) in row.scales.iter().zip(row.codes.chunks(format.block)) {
            data.extend((scale as u16).to_le_bytes());
            data.extend(codes.iter().map(|code| code ^ 0x80));
        }
    }
    Ok(())
}
