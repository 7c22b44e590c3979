//! The paths of the matmul kernels that the op cases are too small to reach.

use frit_gpu::Gpu;
use frit_ir::{DType, Graph, Op, Tensor, dims};
use frit_quant::{Format, Packed};
use frit_testing::{Noise, assert_agree};

use crate::suites::{Open, strict};

/// A gate of two formats, and a projection with a bias and a residual.
fn check_projections(gpu: &Gpu, (rows, columns): (usize, usize), tokens: &[usize]) {
    let (graph, mut noise) = (Graph::new(), Noise::new(1));
    let [x, residual] =
        [("x", columns), ("residual", rows)].map(|(name, width)| graph.input(name, DType::F32, dims!["n", width]));
    let bias = graph.constant(noise.floats(&[rows]));
    let mut linear = |format: Format| {
        let weight = graph.constant(noise.packed(&[rows, columns], format));
        graph.apply(Op::MatMul { transposed: true, int8: format.is_integer() }, &[x, weight])
    };
    graph.output("gated", linear(Format::Q4_K).silu() * linear(Format::Q6_K));
    graph.output("joined", linear(Format::F16) + bias + residual);
    let runs = tokens.iter().map(|&tokens| vec![noise.floats(&[tokens, columns]), noise.floats(&[tokens, rows])]);
    assert_agree(gpu, &graph.finish().unwrap(), &Vec::from_iter(runs), 2e-5, "projections");
}

pub fn long_rows_are_split_to_fill_a_large_card(open: Open) {
    check_projections(&strict(open, |target| target.multiprocessors = 170).0, (20, 2090), &[1, 7, 9]);
}

pub fn projections_span_tiles_shards_and_bindings(open: Open) {
    check_projections(&strict(open, |target| target.multiprocessors = 1).0, (140, 170), &[70]);
    let (gpu, _) = strict(open, |target| (target.binding_words, target.shared_words) = (3000, 4096));
    check_projections(&gpu, (140, 170), &[2, 30]);
}

pub fn experts_span_shards(open: Open) {
    let (graph, mut noise) = (Graph::new(), Noise::new(2));
    let (x, chosen) = (graph.input("x", DType::F32, dims!["n", 1, 64]), graph.input("e", DType::I64, dims!["n", 2]));
    let weights = graph.constant(noise.packed(&[5, 40, 64], Format::Q8_0));
    graph.output("y", graph.apply(Op::RoutedMatMul { int8: true }, &[x, weights, chosen]));
    let runs = [3, 40].map(|tokens| vec![noise.floats(&[tokens, 1, 64]), noise.indices(&[tokens, 2], 5)]);
    assert_agree(
        &strict(open, |target| target.binding_words = 2000).0,
        &graph.finish().unwrap(),
        &runs,
        2e-5,
        "experts",
    );
}

/// Through an identity matrix, the result is the rounded activations themselves.
pub fn activations_are_rounded_to_the_bit(open: Open) {
    let (graph, identity) = (Graph::new(), Vec::from_iter((0..32 * 32).map(|at| f32::from(at % 33 == 0))));
    let inputs =
        [graph.input("x", DType::F32, dims![200, 32]), graph.constant(Packed::from_f32(&[32, 32], &identity).unwrap())];
    graph.output("y", graph.apply(Op::MatMul { transposed: true, int8: true }, &inputs));
    let mut x = Noise::new(3).floats(&[200, 32]).to_f64();
    // Half the scales lie halfway between two that have 11 bits.
    (0..100).for_each(|row| x[32 * row] = 127.0 * (2049.0 + 2.0 * row as f64) / 2048.0);
    let runs = [vec![Tensor::from_f64(DType::F32, &[200, 32], x)]];
    assert_agree(&strict(open, |_| {}).0, &graph.finish().unwrap(), &runs, 0.0, "rounding");
}
