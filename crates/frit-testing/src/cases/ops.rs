//! Ops that use neither weights nor state.

use frit_ir::{Binary, DType, Op, Reduction, Tensor, Unary, dims};

use super::Case;
use crate::Noise;

pub(super) fn cases() -> Vec<Case> {
    let noise = &mut Noise::new(1);
    [elementwise, along_axes, movement, composites].iter().flat_map(|cases| cases(noise)).collect()
}

fn elementwise(noise: &mut Noise) -> Vec<Case> {
    let mut cases = Vec::new();
    for &kind in Unary::ALL.iter().filter(|&&kind| kind != Unary::Not) {
        let edges = Tensor::vector(vec![0.0f32, -0.0, 1e-20, 0.5, 2.5, -90.0, 100.0, f32::NAN, f32::INFINITY]);
        let inputs =
            vec![noise.between(DType::F32, &[3, 1500], -6.0, 6.0), edges, noise.between(DType::F16, &[5], 0.0, 2.0)];
        cases.push(Case::new(kind.name(), inputs, |g, x| {
            x.iter().map(|&x| g.apply(Op::Unary { kind }, &[x])).collect()
        }));
    }
    for &kind in Binary::ALL {
        let dtypes: &[DType] = match kind {
            Binary::And | Binary::Or | Binary::Xor => &[DType::Bool, DType::I8, DType::U64],
            Binary::ShiftLeft | Binary::ShiftRight => &[DType::I8, DType::I64, DType::U64],
            _ => &[DType::F32, DType::I8, DType::U64],
        };
        for &dtype in dtypes {
            let (low, high) =
                if dtype == DType::Bool { (0.0, 2.0) } else { (1.0, if kind == Binary::Pow { 3.0 } else { 100.0 }) };
            let inputs = [&[3, 5, 37][..], &[37], &[5, 1], &[]].map(|shape| noise.between(dtype, shape, low, high));
            cases.push(Case::new(format!("{} {dtype}", kind.name()), inputs.to_vec(), |g, x| {
                [(0, 0), (0, 1), (2, 0), (1, 2), (3, 0), (3, 3)]
                    .map(|(a, b)| g.apply(Op::Binary { kind }, &[x[a], x[b]]))
                    .to_vec()
            }));
        }
    }
    for &from in DType::ALL {
        let input = noise.between(from, &[19], -300.0, 300.0);
        cases.push(Case::new(format!("cast {from}"), vec![input], |_, x| {
            DType::ALL.iter().map(|&to| x[0].cast(to)).collect()
        }));
    }
    cases.push(Case::new("across tasks", vec![noise.floats(&[70, 3, 333]), noise.floats(&[70, 1, 333])], |_, x| {
        vec![x[0] - x[1]]
    }));
    cases.push(Case::new("select", vec![noise.floats(&[4, 1]), noise.floats(&[3])], |_, x| {
        vec![(!x[0].less(0.0)).select(x[1], 2.0)]
    }));
    cases
}

fn along_axes(noise: &mut Noise) -> Vec<Case> {
    let mut cases = Vec::new();
    for &kind in Reduction::ALL {
        let inputs =
            vec![noise.floats(&[4, 3, 21]), noise.between(DType::I16, &[2, 3, 4], -9.0, 9.0), noise.floats(&[2, 2, 0])];
        cases.push(Case::new(kind.name(), inputs, |g, x| {
            x.iter().flat_map(|&x| (0..3).map(move |axis| g.apply(Op::Reduce { kind, axis }, &[x]))).collect()
        }));
    }
    cases.push(Case::new("cumsum", vec![noise.floats(&[3, 9]), noise.indices(&[6], 9)], |_, x| {
        vec![x[0].cumsum(0), x[1].cumsum(0)]
    }));
    let ties = Tensor::vector(vec![1.0f32, f32::NAN, 1.0, -0.0, 0.0, 3.0]);
    cases.push(Case::new("argsort", vec![noise.floats(&[5, 40]), ties], |_, x| {
        vec![x[0].pick(x[0].argsort(true).slice(1, 0, 3)), x[1].argsort(false), x[1].argsort(true)]
    }));
    cases
}

fn movement(noise: &mut Noise) -> Vec<Case> {
    let mut case = |dtype: DType| {
        let runs =
            [60, 1, 0].map(|rows| vec![noise.between(dtype, &[rows, 5, 70], 0.0, 99.0), noise.indices(&[2, 3], 5)]);
        Case::with_runs(format!("movement {dtype}"), runs.to_vec(), |g, v| {
            let (x, rows) = (v[0], v[0].dim(0));
            vec![
                x.transpose([2, 0, 1]),
                x.transpose([1, 0, 2]).reshape(dims![5, -1]),
                x.slice(1, 1, 1).broadcast(dims![2, &rows, 3, 70]),
                x.slice(0, &rows / 2, &rows - &rows / 2).slice(2, 3, 20),
                x.concat(&[x.slice(1, 2, 2), x], 1),
                x.gather(1, v[1]),
                x.gather(2, v[1].cast(DType::U8)),
                g.iota(&rows * 2 + 1) * g.size(rows.at_most(7) % 4),
                x.reshape([-1]),
            ]
        })
    };
    vec![case(DType::F32), case(DType::U8), case(DType::I64), case(DType::Bf16)]
}

fn composites(noise: &mut Noise) -> Vec<Case> {
    let mut cases = Vec::new();
    for (width, dtype) in [(1, DType::F32), (37, DType::F32), (576, DType::F32), (8, DType::F64)] {
        let inputs = [&[40, width][..], &[width], &[width]].map(|shape| noise.between(dtype, shape, -1.0, 2.0));
        cases.push(Case::new(format!("norms of {width}"), inputs.to_vec(), |_, x| {
            vec![(x[0] * 8e5).rms_norm(x[1], 1e-6), x[0].layer_norm(x[1], x[2], 1e-5), (x[0] * 30.0).softmax()]
        }));
    }
    for (width, pairs) in [(64, 32), (22, 5)] {
        let inputs = vec![noise.floats(&[7, 3, width]), noise.floats(&[7, pairs])];
        cases.push(Case::new(format!("rope of {width}"), inputs, |_, x| {
            [false, true].map(|adjacent| x[0].rope(x[1].cos(), x[1].sin(), adjacent)).to_vec()
        }));
    }
    for (dtype, shape) in [(DType::I8, &[][..]), (DType::U8, &[3]), (DType::I32, &[3])] {
        let inputs = vec![
            noise.floats(&[2, 3, 9]),
            noise.between(DType::F32, shape, 0.004, 0.02),
            noise.between(dtype, shape, 0.0, 99.0),
        ];
        cases.push(Case::new(format!("quantize to {dtype}"), inputs, |_, x| {
            let codes = x[0].quantize(x[1], x[2], 1);
            vec![codes, codes.dequantize(x[1], x[2], 1), x[0].fake_quantize(x[1], x[2], 1)]
        }));
    }
    cases
}
