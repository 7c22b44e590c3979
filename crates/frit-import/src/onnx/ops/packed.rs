//! Codes of any width packed into bytes. Constant matrices of them stay packed.

use frit_base::{Bytes, Result, bail, ensure, error};
use frit_ir::{DType, Dim, Op, Value, dims};
use frit_quant::ggml::Encoding;
use frit_quant::separate::{Order, Separate, Table};
use frit_quant::{Float, Format, GROUP, Min, Packed};

use super::Rule::{self, One};
use super::common::{dims_before, flatten_from, leading, number, plus_input, rank, refuse_flags, widen};
use crate::onnx::node::{Node, axis_of, move_axis};

pub const OPS: &[(&str, Rule)] = &[
    ("Pack", One(pack)),
    ("Unpack", One(unpack)),
    ("DequantizePacked", One(dequantize_packed)),
    ("com.microsoft.MatMulNBits", One(matmul_n_bits)),
    ("com.microsoft.GatherBlockQuantized", One(gather_blocks)),
];

fn powers(x: Value<'_>, base: i64, count: usize) -> Value<'_> {
    x.graph().size(base).pow(x.graph().iota(count))
}

/// Each number of a row as `count` digits, the lowest first.
fn digits(x: Value<'_>, base: i64, count: usize) -> Value<'_> {
    flatten_from(x.cast(DType::I64).unsqueeze(-1) / powers(x, base, count) % base, rank(x).saturating_sub(1))
}

/// Undoes [`digits`]. The last number may lack some.
fn numbers<'g>(n: &Node<'g>, x: Value<'g>, base: i64, count: usize) -> Value<'g> {
    let (last, len) = (rank(x).saturating_sub(1), (x.dim(-1) + count - 1) / count);
    let whole = n.pad(x, last as isize, &0.into(), &(&len * count - x.dim(-1)), number(x, 0.0));
    let groups = whole.cast(DType::I64).reshape([dims_before(x, last), dims![len, count]].concat());
    (groups * powers(x, base, count)).sum(-1).squeeze(-1)
}

/// The base of the codes, how many make a group, and the bits in a group.
fn grouping(n: &Node<'_>) -> Result<(i64, usize, usize)> {
    let (radix, size) = match (n.find::<i64>("bits")?, n.find::<i64>("radix")?, n.find::<i64>("group_size")?) {
        (Some(bits @ 1..=8), None, None) => (1i64 << bits, 1),
        (None, Some(radix @ 2..=256), Some(size @ 1..=63)) => (radix, size as u32),
        _ => bail!(Graph, "it needs 1 to 8 bits, or a radix of 2 to 256 and a group_size"),
    };
    let values = radix.checked_pow(size).ok_or_else(|| error!(Graph, "a group does not fit in 63 bits"))?;
    Ok((radix, size as usize, (values - 1).ilog2() as usize + 1))
}

fn pack<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (x, (radix, size, width), word) = (n.input(0)?, grouping(n)?, n.get("output_type", DType::U8)?);
    ensure!(matches!(word, DType::U8 | DType::U32), Unsupported, "frit does not pack into {word}");
    let (axis, last) = (n.axis(x, -1)? as usize, rank(x) - 1);
    let bits = digits(numbers(n, move_axis(x, axis, last), radix, size), 2, width);
    Ok(move_axis(numbers(n, bits, 2, 8 * word.size()).cast(word), last, axis))
}

fn unpack<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let ([x, count], (radix, size, width)) = (n.inputs()?, grouping(n)?);
    let (axis, last, count) = (n.axis(x, -1)? as usize, rank(x) - 1, n.measure(count));
    let bits =
        digits(move_axis(x, axis, last), 2, 8 * x.dtype().size()).slice(-1, 0, (&count + size - 1) / size * width);
    Ok(move_axis(digits(numbers(n, bits, 2, width), radix, size).slice(-1, 0, count).cast(DType::U8), last, axis))
}

fn dequantize_packed<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (format, shape) = (n.need::<&str>("format")?, n.need::<Vec<usize>>("shape")?);
    let is_named = |encoding: &&Encoding| format == format!("gguf:{}", encoding.name.to_lowercase());
    let Some(encoding) = Encoding::ALL.iter().find(is_named) else {
        bail!(Unsupported, "frit does not implement the format '{format}'");
    };
    let (bytes, to) = (n.constant(n.input(0)?)?.shared_bytes().clone(), n.get("output_dtype", DType::F32)?);
    if shape.contains(&0) {
        return Ok(n.full(to, &Vec::from_iter(shape.into_iter().map(Dim::from)), 0.0));
    }
    let matrix = [vec![1; 2usize.saturating_sub(shape.len())], shape.clone()].concat();
    let values = n.graph.constant(encoding.weight(&matrix, bytes)?);
    Ok(if matrix == shape { values } else { values.reshape(shape) }.cast(to))
}

fn table(bytes: &Bytes, bits: usize, tile: usize) -> Table {
    Table { bytes: bytes.clone(), bits, order: Order::Rows, offset: 0, tile: [1, tile] }
}

/// The weight of a `MatMulNBits`, if it is constant and panels can hold it.
fn packed_blocks(n: &Node<'_>, shape: [usize; 2], bits: usize, block: usize) -> Result<Option<Packed>> {
    let [codes, scales, zeros] = [1, 2, 3].map(|index| n.optional(index).map(|part| n.known(part)));
    let (Some(Some(codes)), Some(Some(scales)), None | Some(Some(_))) = (codes, scales, &zeros) else {
        return Ok(None);
    };
    let floats = [(DType::F32, Float::F32), (DType::F16, Float::F16), (DType::Bf16, Float::Bf16)];
    let (zeros, float) = (zeros.flatten(), floats.into_iter().find(|&(dtype, _)| dtype == scales.dtype()));
    let fits = block.is_multiple_of(GROUP)
        && n.optional(4).is_none()
        && zeros.as_ref().is_none_or(|zeros| zeros.dtype() == DType::U8);
    let Some((dtype, float)) = float.filter(|_| fits) else { return Ok(None) };
    let (zero, min) = if zeros.is_some() { (0, Min::ZeroPoint) } else { (1 << (bits - 1), Min::None) };
    let parts = Separate {
        format: Format { scale: Some(float), min, ..Format::int(bits as u8, zero, GROUP) },
        codes: table(codes.shared_bytes(), bits, 1),
        scales: table(scales.shared_bytes(), 8 * dtype.size(), block),
        mins: zeros.map(|zeros| table(zeros.shared_bytes(), bits, block)),
    };
    parts.weight(&shape).map(Some)
}

fn code_bits(n: &Node<'_>) -> Result<usize> {
    let bits = n.get("bits", 4)?;
    ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "frit implements 2, 4 and 8 bits, not {bits}");
    Ok(bits)
}

/// The codes in each row of bytes.
fn fields(bytes: Value<'_>, bits: usize) -> Value<'_> {
    let shifts = (bytes.graph().iota(8 / bits) * bits as i64).cast(bytes.dtype());
    flatten_from(bytes.unsqueeze(-1).shift_right(shifts) & ((1i64 << bits) - 1), rank(bytes).saturating_sub(1))
}

fn matmul_n_bits<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    refuse_flags(n, &["weight_prepacked"])?;
    let ([x, codes, scales], bits) = (n.inputs()?, code_bits(n)?);
    let (inputs, outputs, block) = (n.need::<usize>("K")?, n.need::<usize>("N")?, n.need::<usize>("block_size")?);
    ensure!(block.is_power_of_two() && block >= 16, Graph, "block_size must be a power of two from 16 up, not {block}");
    let blocks = inputs.div_ceil(block);
    let (padded, int8) = (n.fixed(&(Dim::from(blocks) * block))?, n.get("accuracy_level", 0i64)? == 4);
    let rows = leading(n.conform_axis(widen(x), -1, &inputs.into()), 2);
    let y = if let Some(weight) = packed_blocks(n, [outputs, padded], bits, block)? {
        let rows = n.pad(rows, rank(rows) as isize - 1, &0.into(), &(padded - inputs).into(), number(rows, 0.0));
        n.graph.apply(Op::MatMul { transposed: true, int8 }, &[rows, n.graph.constant(weight)])
    } else {
        let by_output = |part: Value<'g>| n.reshape(part, &dims![outputs, part.ty().count() / outputs]);
        let groups =
            n.optional(4).map_or_else(|| n.graph.iota(inputs) / Dim::from(block), |groups| groups.slice(0, 0, inputs));
        let spread = |part: Value<'g>| part.cast(rows.dtype()).gather(1, groups);
        let zeros = match n.optional(3).map(by_output) {
            Some(zeros) => spread(if zeros.dtype() == DType::U8 { fields(zeros, bits) } else { zeros }),
            None => number(rows, f64::from(1 << (bits - 1))),
        };
        let codes = fields(by_output(codes), bits).slice(1, 0, inputs).cast(rows.dtype());
        rows.linear((codes - zeros) * spread(by_output(scales)))
    };
    Ok(plus_input(n, if rank(x) < 2 { y.squeeze(0) } else { y }, 5).cast(x.dtype()))
}

/// A look-up that decodes only the entries that it takes.
fn gather_blocks<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let ([codes, indices, scales], bits) = (n.inputs()?, code_bits(n)?);
    let axes = [axis_of(n.get("gather_axis", 0)?, rank(codes))?, axis_of(n.get("quantize_axis", 1)?, rank(codes))?];
    let is_table = axes == [0, 1] && rank(codes) == 2 && codes.dtype().is_integer();
    ensure!(is_table, Unsupported, "frit looks up only the rows of a matrix of integers, in blocks along them");
    let (rows, in_bytes) = (n.wrap(indices, &codes.dim(0)), n.narrow(codes).is_none());
    let taken = |part: Value<'g>| if in_bytes { fields(part.gather(0, rows), bits) } else { part.gather(0, rows) };
    let values = taken(codes).cast(DType::F32);
    let blocks = n.graph.iota(values.dim(-1)) / n.get("block_size", 128i64)?;
    let spread = |part: Value<'g>| part.cast(DType::F32).gather(-1, blocks);
    let middle = number(values, if in_bytes { f64::from(1 << (bits - 1)) } else { 0.0 });
    let zeros = n.optional(3).map_or(middle, |zeros| spread(taken(zeros)));
    Ok(((values - zeros) * spread(scales.gather(0, rows))).cast(scales.dtype()))
}
