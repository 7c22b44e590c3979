//! Keeping a weight as the integers that it arrives in.

use frit_base::Result;
use frit_ir::{DType, Function, Id, Op, Weight};
use frit_quant::{Codes, Float, Format, Min, Packed};

use crate::site::replace;

/// Makes a matmul's dequantized matrix of 8-bit constants a packed weight with the same values, in as few bits as its
/// codes need. It still meets `f32` activations.
pub fn pack_codes(function: &Function) -> Result<Function> {
    replace(function, &|site| {
        let Op::MatMul { transposed, int8 } = site.node.op else { return Ok(None) };
        let Some(weight) = dequantized(site.function, site.node.inputs[1], transposed) else { return Ok(None) };
        let weight = site.constant(weight?)?;
        site.add(Op::MatMul { transposed: true, int8 }, &[site.node.inputs[0], weight]).map(Some)
    })
}

/// The weight of `[outputs, inputs]` that `id` stands for, if it has one scale or one for each output.
fn dequantized(function: &Function, id: Id, transposed: bool) -> Option<Result<Packed>> {
    let (Op::Dequantize { axis }, &[codes, scales, zeros]) = (&function.node(id).op, &function.node(id).inputs[..])
    else {
        return None;
    };
    let dense = |id: Id| if let Weight::Dense(tensor) = function.constant(id)? { Some(tensor) } else { None };
    let (codes, scales, zeros) = (dense(codes)?.clone(), dense(scales)?.values::<f32>().ok()?.to_vec(), dense(zeros)?);
    let (DType::I8 | DType::U8, &[height @ (1..), width @ (1..)]) = (codes.dtype(), codes.shape()) else { return None };
    // Flipping the sign bit makes signed codes unsigned and keeps their differences.
    let flip = if codes.dtype() == DType::I8 { 0x80 } else { 0 };
    let ([rows, columns], strides) =
        if transposed { ([height, width], [width, 1]) } else { ([width, height], [1, width]) };
    if scales.len() > 1 && *axis != usize::from(!transposed) {
        return None;
    }

    let all = codes.bytes().iter().chain(zeros.bytes()).map(|code| code ^ flip);
    let (least, most) = all.fold((u8::MAX, 0), |(least, most), code| (code.min(least), code.max(most)));
    let rebased = move |code: u8| (code ^ flip) - least;
    let zeros: Vec<u8> = zeros.bytes().iter().copied().map(rebased).collect();
    let (zero, min) =
        if zeros.iter().all(|&zero| zero == zeros[0]) { (zeros[0], Min::None) } else { (0, Min::ZeroPoint) };
    let bits = (most - least).max(1).ilog2() as u8 + 1;
    let format = Format { codes: Codes::Int { bits, zero }, scale: Some(Float::F32), min, ..Format::F32 };
    Some(Packed::derived(&[rows, columns], format, move |index, row| {
        row.prepare(&format, columns);
        let stored = codes.bytes()[index * strides[0]..].iter().step_by(strides[1]);
        row.codes[..columns].iter_mut().zip(stored).for_each(|(code, &stored)| *code = rebased(stored));
        row.scales.fill(scales[index % scales.len()].to_bits());
        if min == Min::ZeroPoint {
            row.mins.fill(zeros[index].into());
        }
        Ok(())
    }))
}
