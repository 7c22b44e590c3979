//! Matmuls of every shape of tile, by every kind of panel.

use frit_ir::{DType, Op, Tensor};
use frit_quant::{Codes, Float, Format, Min, SubScale, SubScales};

use super::Case;
use crate::Noise;

/// Formats that between them use every feature of the panel family.
pub fn formats() -> Vec<Format> {
    let table = |bits: u8, step: i8| Codes::Table {
        bits,
        values: std::array::from_fn(|code| (code as i8 % (1 << bits) - (1 << bits) / 2) * step),
    };
    let sub = |len: usize, bits: u8, kind: SubScale| Some(SubScales { len, bits, kind });
    let mut formats =
        vec![Format::F32, Format::F16, Format::BF16, Format::Q8_0, Format::Q5_0, Format::Q4_0, Format::Q5_1];
    formats.extend([Format::Q2_K, Format::Q3_K, Format::Q4_K, Format::Q5_K, Format::Q6_K]);
    formats.extend([
        Format::int(1, 0, 128),
        Format { codes: table(4, 15), sub: sub(32, 6, SubScale::Int { step: 1, offset: -32 }), ..Format::Q6_K },
        Format { scale: Some(Float::Bf16), min: Min::Float, ..Format::int(7, 0, 64) },
        Format { scale: Some(Float::F32), min: Min::ZeroPoint, ..Format::int(8, 0, 128) },
        Format { scale: None, ..Format::int(2, 1, 256) },
        Format { codes: table(4, 15), ..Format::Q4_0 },
        Format { codes: table(4, 1), scale: Some(Float::E8m0), exponent: -1, ..Format::Q4_0 },
        Format {
            codes: table(3, 11),
            exponent: -3,
            sub: sub(16, 4, SubScale::Int { step: 2, offset: 1 }),
            ..Format::int(3, 0, 256)
        },
        Format { codes: table(4, 2), scale: None, sub: sub(16, 8, SubScale::E4m3), ..Format::int(4, 0, 64) },
        Format { codes: table(2, 3), scale: Some(Float::E4m3), ..Format::Q4_0 },
        Format::rung(2),
        Format::rung(4),
        Format::rung(5),
        Format { scale: Some(Float::F32), block: 128, ..Format::float(Float::E4m3) },
    ]);
    formats
}

pub(super) fn cases() -> Vec<Case> {
    let (noise, mut cases) = (&mut Noise::new(2), Vec::new());
    for format in formats() {
        // The rows leave a short strip and a short panel; the columns a short chunk and a short group.
        let weight = noise.packed(&[85, 300], format);
        let runs = [1, 2, 3, 11, 0].map(|tokens| vec![noise.floats(&[tokens, 300]), noise.indices(&[tokens], 85)]);
        cases.push(Case::with_runs(format!("matmul by {format}"), runs.to_vec(), |g, x| {
            let weight = g.constant(weight);
            let [exact, rounded] =
                [false, true].map(|int8| g.apply(Op::MatMul { transposed: true, int8 }, &[x[0], weight]));
            vec![exact, rounded, weight.gather(0, x[1]), x[0].slice(1, 0, 85).matmul(weight)]
        }));
    }

    // The largest codes meet the largest activations, which overflows any sum that is widened too late.
    for bits in 4..=8 {
        let full = frit_quant::Packed::from_rows(
            &[16, 64],
            Format { scale: None, ..Format::int(bits, 0, 32) },
            move |_, row| {
                row.codes.fill(u8::MAX >> (8 - bits));
            },
        );
        let runs = [(1, 1.0), (5, -1.0)]
            .map(|(tokens, sign)| vec![Tensor::from_f64(DType::F32, &[tokens, 64], vec![sign; tokens * 64])]);
        cases.push(Case::with_runs(format!("extremes of {bits} bits"), runs.to_vec(), |g, x| {
            vec![g.apply(Op::MatMul { transposed: true, int8: true }, &[x[0], g.constant(full.expect("a weight"))])]
        }));
    }

    let runs = [1, 150].map(|tokens| vec![noise.floats(&[2, tokens, 64]), noise.floats(&[2, tokens, 70])]);
    cases.push(Case::with_runs("fused projections", runs.to_vec(), |g, x| {
        let normed = [0, 1].map(|_| x[0].rms_norm(g.constant(noise.floats(&[64])), 1e-5));
        let bias = g.constant(noise.floats(&[70]));
        let mut linear = |x, format, int8| {
            g.apply(Op::MatMul { transposed: true, int8 }, &[x, g.constant(noise.packed(&[70, 64], format))])
        };
        vec![
            linear(normed[0], Format::F16, false) + bias,
            linear(normed[0], Format::Q4_0, false).gelu_tanh(),
            linear(normed[1], Format::BF16, false).silu() * (linear(normed[1], Format::F32, false) + bias),
            linear(x[0], Format::Q8_0, true) + bias + x[1],
            linear(x[0], Format::Q8_0, true).relu() * linear(x[0], Format::Q4_K, true),
        ]
    }));

    let runs = [1, 9].map(|tokens| vec![noise.floats(&[tokens, 192])]);
    cases.push(Case::with_runs("rotated projections", runs.to_vec(), |g, x| {
        let (normed, factors) =
            (x[0].rms_norm(g.constant(noise.floats(&[192])), 1e-5), g.constant(noise.floats(&[192])));
        let weight = g.constant(noise.packed(&[20, 192], Format::F16));
        let rotated =
            [(normed, 64), (x[0], 16), (x[0], 4)].map(|(x, block)| (x * factors).hadamard(block).linear(weight));
        [rotated, [1, 2, 32].map(|block| x[0].hadamard(block))].concat()
    }));

    for (format, int8) in [(Format::Q4_K, true), (Format::Q8_0, true), (Format::BF16, false)] {
        let runs = [1, 210, 0].map(|tokens| vec![noise.floats(&[tokens, 2, 40]), noise.indices(&[tokens, 2], 3)]);
        cases.push(Case::with_runs(format!("experts in {format}"), runs.to_vec(), |g, x| {
            let weights = g.constant(noise.packed(&[4, 70, 40], format));
            [x[0], x[0].slice(1, 1, 1)].map(|rows| g.apply(Op::RoutedMatMul { int8 }, &[rows, weights, x[1]])).to_vec()
        }));
    }

    let inputs = [&[2, 1, 7, 270][..], &[3, 270, 70], &[19, 270], &[140, 3], &[3, 0]].map(|shape| noise.floats(shape));
    cases.push(Case::new("products of computed values", inputs.to_vec(), |_, x| {
        let whole = (x[3] * 9.0).cast(DType::I32);
        vec![x[0].matmul(x[1]), x[0].linear(x[2]), x[3].linear(x[3]), x[4].linear(x[4]), whole.linear(whole)]
    }));
    cases
}
