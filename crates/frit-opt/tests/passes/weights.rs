use frit_base::Result;
use frit_ir::{DType, Function, Graph, Op, Tensor, Value, Weight, dims};
use frit_opt::weights::{
    Equals, drop_dead_units, fold_scales, fold_weights, lay_out, pack_codes, pack_few_valued, skip_zero_matmuls, widen,
};
use frit_opt::{multiply_adds, prune, simplify};
use frit_testing::{Noise, random_graph};

use crate::{SEEDS, assert_same_results};

fn prepared(function: &Function) -> Function {
    lay_out(&fold_weights(&simplify(function).unwrap(), true).unwrap()).unwrap()
}

/// The encoding and shape of each packed weight.
fn weights(function: &Function) -> Vec<String> {
    let packed = |op: &Op| {
        if let Op::Constant { value: Weight::Packed(packed) } = op { Some(format!("{packed:?}")) } else { None }
    };
    prune(function).unwrap().nodes().iter().filter_map(|node| packed(&node.op)).collect()
}

/// Builds a function of `x[rows, width]`, and checks that `pass` keeps its results.
fn after(
    pass: fn(&Function) -> Result<Function>,
    width: usize,
    build: impl for<'g> Fn(&'g Graph, Value<'g>) -> Value<'g>,
) -> Function {
    let graph = Graph::new();
    graph.output("y", build(&graph, graph.input("x", DType::F32, dims!["rows", width])));
    let before = graph.finish().unwrap();
    let after = prune(&pass(&prepared(&before)).unwrap()).unwrap();
    assert_same_results(&before, &after, &[vec![Noise::new(9).floats(&[3, width])]], "the pass");
    after
}

fn matrix(dtype: DType, rows: usize, columns: usize, value: impl Fn(usize, usize) -> f64) -> Tensor {
    Tensor::from_f64(dtype, &[rows, columns], (0..rows * columns).map(|at| value(at / columns, at % columns)))
}

fn wavy(row: usize, column: usize) -> f64 {
    (1.0 + 3.0 * row as f64 + 0.7 * column as f64).sin()
}

#[test]
fn each_weight_pass_keeps_the_results_of_random_graphs() {
    let share = |function: &Function| Equals::default().share(function);
    for pass in [skip_zero_matmuls, drop_dead_units, pack_few_valued, fold_scales, widen, share] {
        let mut changed = 0;
        for seed in 0..SEEDS {
            let (source, runs) = random_graph(seed);
            let before = prepared(&source);
            let after = pass(&before).unwrap();
            changed += u64::from(after != before);
            assert_same_results(&source, &after, &runs[..2], &format!("seed {seed}"));
        }
        assert!(changed > SEEDS / 10, "the pass changed only {changed} graphs");
    }
}

#[test]
fn a_dead_hidden_unit_leaves_all_three_matrices_of_a_gated_layer() {
    let function = after(drop_dead_units, 8, |g, x| {
        let gate = g.constant(matrix(DType::F32, 20, 8, |row, column| if row == 3 { 0.0 } else { wavy(row, column) }));
        let up = g.constant(matrix(DType::F32, 20, 8, wavy));
        let down =
            g.constant(matrix(DType::F32, 8, 20, |row, column| if column == 11 { 0.0 } else { wavy(row, column) }));
        (x.linear(gate).silu() * (x.linear(up) + g.constant(Noise::new(1).floats(&[20])))).linear(down)
    });
    assert_eq!(weights(&function), ["f32[18, 8]", "f32[18, 8]", "f32[8, 18]"]);
    assert_eq!(multiply_adds(&function), 3 * 18 * 8);
}

#[test]
fn a_zero_row_is_not_dead_behind_a_sigmoid() {
    let function = after(drop_dead_units, 8, |g, x| {
        let first = g.constant(matrix(DType::F32, 20, 8, |row, column| if row == 3 { 0.0 } else { wavy(row, column) }));
        x.linear(first).sigmoid().linear(g.constant(matrix(DType::F32, 8, 20, wavy)))
    });
    assert_eq!(weights(&function), ["f32[20, 8]", "f32[8, 20]"]);
}

#[test]
fn few_valued_weights_pack_with_their_own_type_of_scale() {
    type Pattern = fn(usize, usize) -> f64;
    let patterns: [(DType, Pattern, &str); 5] = [
        (DType::F32, |row, column| wavy(row, column).round(), "int2_block256"),
        (DType::Bf16, |row, column| wavy(row, column).round() * (0.3 + row as f64), "int2_block256"),
        (DType::F16, |row, column| wavy(row, column).signum() * 0.01, "table1_block256"),
        (DType::F32, |row, column| wavy(row, column).round().abs() * 7.1, "int1_block256"),
        (DType::F32, |row, column| if (row, column) == (31, 299) { 0.5 } else { wavy(row, column).round() }, "f32"),
    ];
    for (dtype, pattern, encoding) in patterns {
        let function =
            after(pack_few_valued, 300, |g, x| x.linear(g.constant(matrix(dtype, 32, 300, pattern)).cast(DType::F32)));
        assert_eq!(weights(&function), [format!("{encoding}[32, 300]")]);
        assert!(function.nodes().iter().any(|node| node.op == Op::MatMul { transposed: true, int8: false }));
    }
}

#[test]
fn dequantized_weights_keep_their_codes() {
    // The codes' type and range, whether outputs come first, and the axis of the scales.
    let cases = [
        (DType::I8, -128.0, 128.0, true, Some(0), &["int8_block256[5, 300]"][..]),
        (DType::U8, 0.0, 256.0, false, Some(1), &["int8_block256[5, 300]"]),
        (DType::I8, -8.0, 8.0, false, None, &["int4_block256[5, 300]"]),
        (DType::I8, -8.0, 8.0, false, Some(0), &[]),
    ];
    for (dtype, low, high, transposed, axis, wanted) in cases {
        let function = after(pack_codes, 300, |g, x| {
            let (shape, noise) = (if transposed { [5, 300] } else { [300, 5] }, &mut Noise::new(1));
            let each = Vec::from_iter(axis.map(|axis: usize| shape[axis]));
            let [codes, zeros] = [&shape[..], &each].map(|shape| g.constant(noise.between(dtype, shape, low, high)));
            let weight = codes.dequantize(g.constant(noise.floats(&each)), zeros, axis.unwrap_or(0) as isize);
            if transposed { x.linear(weight) } else { x.matmul(weight) }
        });
        assert_eq!(weights(&function), wanted);
    }
}

#[test]
fn scales_fold_only_into_f32_weights_with_one_user() {
    let multiplies = |dtype: DType, shared: bool| {
        let function = after(fold_scales, 8, |g, x| {
            let weight = g.constant(matrix(dtype, 8, 8, wavy)).cast(DType::F32);
            let y = (x * 3.0).linear(weight) * g.constant(Noise::new(1).floats(&[8]));
            if shared { y + x.linear(weight) } else { y }
        });
        assert_eq!(weights(&function), [format!("{dtype}[8, 8]")]);
        function.nodes().iter().filter(|node| node.op.label() == "mul").count()
    };
    assert_eq!(
        [multiplies(DType::F32, false), multiplies(DType::F32, true), multiplies(DType::Bf16, false)],
        [0, 2, 2]
    );
}

#[test]
fn weights_are_shared_only_if_every_row_is_equal() {
    let function = after(
        |function| Equals::default().share(function),
        8,
        |g, x| {
            let weight = |bump| {
                g.constant(matrix(DType::F32, 40, 8, |row, column| {
                    wavy(row, column) + if row == 7 { bump } else { 0.0 }
                }))
            };
            x.linear(weight(0.0)) + (-x).linear(weight(0.0)).tanh() + x.linear(weight(1.0))
        },
    );
    assert_eq!(weights(&function).len(), 2);
}

#[test]
fn folding_neither_widens_codes_nor_stores_a_mask() {
    let function = after(prune, 300, |g, x| {
        let codes = g.constant(matrix(DType::I8, 300, 300, |row, column| 99.0 * wavy(row, column)));
        let weight = codes.dequantize(g.scalar(DType::F32, 0.01), g.scalar(DType::I8, 0.0), 0);
        x.linear(g.iota(300).unsqueeze(1).less(g.iota(300)).select(weight, 0.0))
    });
    let stored = |op: &Op| if let Op::Constant { value } = op { value.size() } else { 0 };
    assert!(function.nodes().iter().map(|node| stored(&node.op)).sum::<usize>() < 100_000);
}
