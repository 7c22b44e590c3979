use std::path::Path;

use frit_base::{Bytes, Context, Result, bail, ensure, error, files};
use frit_ir::{DType, Tensor};

const MAX_HEADER: usize = 1 << 16;
const MAX_RANK: usize = 64;

/// The array in a `.npy` file, in either byte order and either axis order.
pub fn read_npy(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    parse(&files::map(path)?).at(|| path.display())
}

/// What comes before the rows of an `f32` matrix. Its length is fixed, so it can be rewritten once they are counted.
pub fn npy_header(rows: usize, columns: usize) -> Vec<u8> {
    let fields = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    let text = format!("{fields:<117}\n");
    [&b"\x93NUMPY\x01\x00"[..], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}

fn parse(bytes: &Bytes) -> Result<Tensor> {
    let (start, len) = match bytes.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, ..]) => (10, u16::from_le_bytes([a, b]).into()),
        Some(&[2 | 3, _, a, b, c, d, ..]) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => bail!(Format, "not a .npy file"),
    };
    ensure!(len <= MAX_HEADER, Limit, "claims a header of {len} bytes, but the limit is {MAX_HEADER}");
    // The header is a Python dict of three known keys.
    let header = files::text(&bytes.part(start, len)?)?.replace(' ', "").replace('"', "'");
    let malformed = |key: &str| error!(Format, "the header has no '{key}' of a plain array");
    let field = |key: &str, open: &str, close: &[char]| {
        let value = header.split_once(&format!("'{key}':{open}")).and_then(|(_, rest)| rest.split_once(close));
        value.map(|(value, _)| value).ok_or_else(|| malformed(key))
    };
    let (descr, fortran) = (field("descr", "'", &['\''])?, field("fortran_order", "", &[',', '}'])? == "True");
    let sizes = field("shape", "(", &[')'])?.split_terminator(',');
    let shape: Vec<usize> = sizes.map(|size| size.parse().map_err(|_| malformed("shape"))).collect::<Result<_>>()?;
    ensure!(shape.len() <= MAX_RANK, Limit, "claims {} axes, but the limit is {MAX_RANK}", shape.len());

    let dtype = dtype(descr)?;
    let size = shape.iter().fold(dtype.size(), |size, &dim| size.saturating_mul(dim));
    let (data, swapped) = (bytes.part(start + len, size)?, descr.starts_with('>'));
    if !fortran && !swapped {
        return Tensor::from_bytes(dtype, &shape, data);
    }
    let mut ordered = data.to_vec();
    for (index, element) in ordered.chunks_mut(dtype.size()).enumerate() {
        let from = if fortran { column_major(index, &shape) } else { index };
        element.copy_from_slice(&data[from * dtype.size()..][..dtype.size()]);
        if swapped {
            element.reverse();
        }
    }
    Tensor::from_bytes(dtype, &shape, Bytes::new(ordered))
}

/// Where the element at a row-major `index` is when the first axis varies fastest.
fn column_major(index: usize, shape: &[usize]) -> usize {
    shape.iter().rev().fold((0, index), |(place, rest), &dim| (place * dim + rest % dim, rest / dim)).0
}

fn dtype(descr: &str) -> Result<DType> {
    Ok(match descr.trim_start_matches(['<', '>', '|', '=']) {
        "b1" => DType::Bool,
        "i1" => DType::I8,
        "i2" => DType::I16,
        "i4" => DType::I32,
        "i8" => DType::I64,
        "u1" => DType::U8,
        "u2" => DType::U16,
        "u4" => DType::U32,
        "u8" => DType::U64,
        "f2" => DType::F16,
        "f4" => DType::F32,
        "f8" => DType::F64,
        _ => bail!(Unsupported, "has the NumPy type '{descr}', which frit does not read"),
    })
}
