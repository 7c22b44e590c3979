//! The general kernels at sizes that cross their blocks and tasks, and at the edges of their types.

use frit_ir::{Binary, DType, Op, Reduction, Tensor, Unary};

use super::Case;
use crate::Noise;

pub(super) fn cases() -> Vec<Case> {
    let noise = &mut Noise::new(10);
    let each = [DType::F32, DType::F64, DType::I32, DType::U8, DType::U64].map(|dtype| any_type(noise, dtype));
    let mut cases: Vec<Case> = each.into_iter().flatten().collect();
    cases.extend([integer_edges(), float_edges(), formulas(noise), integer_products(noise)]);
    cases
}

fn any_type(noise: &mut Noise, dtype: DType) -> [Case; 4] {
    let mut values = |shape: &[usize]| noise.between(dtype, shape, 0.0, 9.0);
    let image = vec![values(&[2, 19, 9, 61]), values(&[19, 1, 1]), values(&[61])];
    let rows = vec![values(&[3, 1100]), values(&[700, 3])];
    let tables = vec![values(&[6, 7]), values(&[20, 7]), noise.indices(&[20], 6), noise.indices(&[6, 11], 7)];
    [
        Case::new(format!("transposes of {dtype}"), image[..1].to_vec(), |_, x| {
            [[0, 2, 3, 1], [0, 3, 1, 2], [3, 2, 1, 0], [2, 0, 1, 3]].map(|axes| x[0].transpose(axes)).to_vec()
        }),
        Case::new(format!("selects of {dtype}"), image, |_, x| {
            vec![x[0].less(x[1]).select(x[2], x[0] * x[1]), x[1].less_equal(x[2]).select(x[1], 3)]
        }),
        Case::new(format!("long axes of {dtype}"), rows, |_, x| {
            let along =
                x.iter().flat_map(|x| [0, 1].map(|axis| [x.sum(axis), x.max(axis), x.min(axis), x.cumsum(axis)]));
            along.flatten().chain([x[0].argsort(true)]).collect()
        }),
        Case::new(format!("indexing of {dtype}"), tables, |_, x| {
            let combines = Reduction::ALL.iter().copied().map(Some).chain([None]);
            let narrow = x[3].cast(DType::I16);
            combines
                .map(|combine| x[0].scatter(x[2], x[1], combine))
                .chain([x[0].pick(narrow), x[0].gather(1, narrow)])
                .collect()
        }),
    ]
}

/// Every function of every pair of extreme integers.
fn integer_edges() -> Case {
    let edges = vec![i64::MIN, -(1 << 53) - 1, -129, -3, -1, 1, 2, 7, 63, 65, (1 << 60) + (1 << 36) + 1, i64::MAX];
    Case::new("extreme integers", vec![Tensor::vector(edges)], |g, x| {
        let mut results = Vec::new();
        for x in [DType::I64, DType::U64, DType::I32, DType::U8].map(|dtype| x[0].cast(dtype)) {
            let divisor = x.equal(0).select(1, x);
            results.extend(Binary::ALL.iter().map(|&kind| g.apply(Op::Binary { kind }, &[x.unsqueeze(1), divisor])));
            results.extend([-x, x.abs(), x.relu(), !x, x.cast(DType::F32).cast(DType::I64), x.cast(DType::Bool)]);
        }
        results
    })
}

fn float_edges() -> Case {
    let edges = vec![f32::NEG_INFINITY, -2.5, -0.0, 0.0, 1e-3, 0.49, 0.51, 3.5, f32::INFINITY, f32::NAN];
    Case::new("extreme floats", vec![Tensor::vector(edges)], |_, x| {
        let (x, column) = (x[0], x[0].unsqueeze(1));
        let pairs = [column.minimum(x), column.maximum(x), column.less_equal(x), column.equal(x)];
        let all = column.broadcast([10, 40]).transpose([1, 0]).reshape([20, 20]);
        let others = [x.pow(0.5), x.pow(2.0), x.pow(3.0), x.erf() / x, x.cast(DType::I8), all.max(1), all.min(0)];
        [&pairs[..], &others].concat()
    })
}

/// Chains, trees and diamonds of elementwise ops, some of whose inner values are needed elsewhere.
fn formulas(noise: &mut Noise) -> Case {
    let runs =
        [70, 1, 0].map(|rows| [&[rows, 3, 45][..], &[45], &[rows, 1, 1]].map(|shape| noise.floats(shape)).to_vec());
    Case::with_runs("formulas", runs.to_vec(), |g, x| {
        let shifted = x[0] * x[1].exp() + x[2];
        let swish = shifted * (shifted + 3.0).maximum(0.0).minimum(6.0) / 6.0;
        let shown = (x[0] - x[2]).abs();
        let long = (0..20).fold(shown, |y, step| y * 0.5 + x[step % 3]);
        let every = Unary::ALL.iter().filter(|kind| ![Unary::Not, Unary::Log].contains(kind));
        let sum = every.fold(x[0], |sum, &kind| sum + g.apply(Op::Unary { kind }, &[shown]));
        vec![swish, shown, long, sum, (1.0 - x[2]).sqrt()]
    })
}

fn integer_products(noise: &mut Noise) -> Case {
    let shapes = [&[131, 7][..], &[2, 7, 19], &[2, 1, 6, 300], &[3, 33, 300], &[3, 0]];
    let inputs = shapes.map(|shape| noise.between(DType::I32, shape, -1e5, 1e5));
    Case::new("integer products", inputs.to_vec(), |_, x| vec![x[0].matmul(x[1]), x[2].linear(x[3]), x[4].linear(x[4])])
}
