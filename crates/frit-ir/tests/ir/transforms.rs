//! Derivatives against finite differences, and batches against their entries one by one.

use std::collections::BTreeSet;

use frit_ir::{Binary, DType, Function, Graph, Interpreter, Op, Tensor, Unary, Value, dims};
use frit_testing::cases::{Case, differentiable};
use frit_testing::{Noise, assert_close};

const STEP: f64 = 1e-6;

fn run(function: &Function, inputs: &[Tensor]) -> Vec<Tensor> {
    Interpreter::default().run(function, inputs).unwrap()
}

/// Runs a graph of the inputs that `build` makes.
fn evaluate(inputs: &[Tensor], build: impl for<'g> FnOnce(&'g Graph, &[Value<'g>]) -> Vec<Value<'g>>) -> Vec<Tensor> {
    let graph = Graph::new();
    let declare =
        |(index, x): (usize, &Tensor)| graph.input(&format!("x{index}"), x.dtype(), x.shape().iter().copied());
    let outputs = build(&graph, &inputs.iter().enumerate().map(declare).collect::<Vec<_>>());
    outputs.into_iter().enumerate().for_each(|(index, y)| graph.output(&format!("y{index}"), y));
    run(&graph.finish().unwrap(), inputs)
}

fn call<'g>(graph: &'g Graph, function: &Function, x: &[Value<'g>]) -> Vec<Value<'g>> {
    let named: Vec<_> = function.inputs().into_iter().map(|(name, _)| name).collect();
    let given: Vec<_> = named.iter().map(|name| &**name).zip(x.iter().copied()).collect();
    // One output at a time, since a splice takes a fixed number.
    let other = Graph::from(function.clone());
    function.outputs.iter().map(|(name, _)| graph.splice(&other, &given, [name])[0]).collect()
}

fn like(noise: &mut Noise, tensors: &[Tensor]) -> Vec<Tensor> {
    tensors.iter().map(|x| noise.between(DType::F64, x.shape(), -1.0, 1.0)).collect()
}

fn blend(a: &[Tensor], b: &[Tensor], function: impl Fn(f64, f64) -> f64) -> Vec<Tensor> {
    let each = |(a, b): (&Tensor, &Tensor)| {
        Tensor::from_f64(DType::F64, a.shape(), a.to_f64().into_iter().zip(b.to_f64()).map(|(a, b)| function(a, b)))
    };
    a.iter().zip(b).map(each).collect()
}

fn dot(a: &[Tensor], b: &[Tensor]) -> f64 {
    blend(a, b, |a, b| a * b).iter().flat_map(Tensor::to_f64).sum()
}

/// Checks both modes along a random direction.
fn check(case: &Case, noise: &mut Noise) {
    for inputs in &case.runs {
        let (tangents, count) = (like(noise, inputs), inputs.len());
        let [ahead, behind] =
            [STEP, -STEP].map(|step| run(&case.function, &blend(inputs, &tangents, |x, t| x + step * t)));
        let slopes = blend(&ahead, &behind, |a, b| (a - b) / (2.0 * STEP));
        let cotangents = like(noise, &slopes);
        let found = evaluate(&[&inputs[..], &tangents, &cotangents].concat(), |graph, given| {
            let (x, y) = (&given[..count], call(graph, &case.function, &given[..count]));
            [graph.vjp(&y, &given[2 * count..], x), graph.jvp(&y, x, &given[count..2 * count])].concat()
        });
        let [reverse, wanted] = [dot(&found[..count], &tangents), dot(&slopes, &cotangents)].map(Tensor::scalar);
        assert_close(&reverse, &wanted, 1e-6, &format!("vjp of {}", case.name));
        found[count..]
            .iter()
            .zip(&slopes)
            .for_each(|(a, b)| assert_close(a, b, 1e-6, &format!("jvp of {}", case.name)));
    }
}

#[test]
fn first_derivatives_match_finite_differences() {
    let noise = &mut Noise::new(1);
    differentiable(DType::F64).iter().for_each(|case| check(case, noise));
}

#[test]
fn second_derivatives_match_finite_differences() {
    let noise = &mut Noise::new(2);
    differentiable(DType::F64).into_iter().for_each(|case| check(&case.gradient(), noise));
}

#[test]
fn every_op_is_checked_or_known_to_have_no_derivative() {
    let no_floats_in = ["input", "param", "constant", "size", "measure", "iota", "load", "read"];
    let no_floats_out =
        ["argsort", "quantize", "not", "equal", "less", "less_equal", "and", "or", "xor", "shift_left", "shift_right"];
    // These have tests of their own: below, or for `custom` among those of the public API.
    let by_decree = ["stop_gradient", "fake_quantize", "append", "store", "custom"];
    let fused = ["project", "convolve", "elementwise", "cached_attention", "cached_conv", "cached_delta_rule"];

    let kinds = Unary::ALL.iter().map(|kind| kind.name()).chain(Binary::ALL.iter().map(|kind| kind.name()));
    let mut missing: BTreeSet<&str> = Op::NAMES.iter().copied().chain(kinds).collect();
    for case in differentiable(DType::F64).into_iter().map(Case::gradient) {
        case.function
            .nodes()
            .iter()
            .flat_map(|node| [node.op.name(), node.op.label()])
            .for_each(|name| _ = missing.remove(name));
    }
    missing.retain(|name| ![&no_floats_in[..], &no_floats_out, &by_decree, &fused].concat().contains(name));
    assert!(missing.is_empty(), "no case checks the derivative of {missing:?}");
}

#[test]
fn a_mapped_function_gives_what_each_entry_does() {
    let noise = &mut Noise::new(3);
    for case in differentiable(DType::F64).into_iter().map(Case::gradient) {
        let first = &case.runs[0];
        let others = case.runs.iter().skip(1).filter(|run| run.iter().zip(first).all(|(a, b)| a.shape() == b.shape()));
        let nudged = blend(first, &like(noise, first), |x, nudge| x + nudge / 10.0);
        let entries: Vec<&Vec<Tensor>> = [first, &nudged].into_iter().chain(others).collect();
        for mapped in 1..=first.len() {
            let stack = |all: Vec<&Tensor>| {
                Tensor::from_f64(
                    DType::F64,
                    &[&[all.len()], all[0].shape()].concat(),
                    all.iter().flat_map(|x| x.to_f64()),
                )
            };
            let stacks: Vec<_> =
                (0..mapped).map(|input| stack(entries.iter().map(|run| &run[input]).collect())).collect();
            let found = evaluate(&[&stacks, &first[mapped..]].concat(), |graph, x| {
                graph.vmap(&x[..mapped], &x[mapped..], |x| call(x[0].graph(), &case.function, x))
            });
            let each: Vec<_> =
                entries.iter().map(|own| run(&case.function, &[&own[..mapped], &first[mapped..]].concat())).collect();
            for (output, found) in found.iter().enumerate() {
                assert_close(found, &stack(each.iter().map(|run| &run[output]).collect()), 1e-12, &case.name);
            }
        }
    }
}

#[test]
fn a_mapped_index_cannot_reach_the_next_entry() {
    let graph = Graph::new();
    let (x, index) = (graph.input("x", DType::F32, [2, 2]), graph.input("index", DType::I64, [2]));
    graph.output("y", graph.vmap(&[x, index], &[], |x| vec![x[0].gather(0, x[1])])[0]);
    let inputs = [Noise::new(0).floats(&[2, 2]), Tensor::vector(vec![2i64, 0])];
    let error = Interpreter::default().run(&graph.finish().unwrap(), &inputs).unwrap_err();
    assert!(error.to_string().contains("index 2"), "{error}");
}

#[test]
fn transforms_compose_to_any_order() {
    let found = evaluate(&[Tensor::vector(vec![1.0f64, 2.0]), Tensor::vector(vec![10.0f64, 100.0])], |graph, x| {
        let third = graph.vmap(&x[..1], &[], |x| vec![(0..3).fold(x[0].pow(5.0), |y, _| y.grad(x)[0])])[0];
        let sum = third.sum(0);
        vec![third, sum.grad(&x[..1])[0], sum.hvp(&x[..1], &x[1..])[0]]
    });
    assert_eq!(
        found.iter().map(Tensor::to_f64).collect::<Vec<_>>(),
        [[60.0, 240.0], [120.0, 240.0], [1200.0, 12000.0]]
    );
}

#[test]
fn gradients_stop_and_pass_straight_through_where_told() {
    let found = evaluate(&[Tensor::vector(vec![0.75f32, -1.125, 100.0]), Tensor::scalar(0.5f32)], |graph, x| {
        let faked = x[0].fake_quantize(x[1], graph.scalar(DType::I8, 0.0), 0);
        let rounded = x[0].straight_through(x[0].round());
        let of = |y| Value::sum(y, 0).grad(x);
        vec![of(x[0] * x[0].stop_gradient())[0], rounded, of(rounded * 2.0)[0], of(faked)[0], of(faked)[1]]
    });
    let wanted: [&[f64]; 5] =
        [&[0.75, -1.125, 100.0], &[1.0, -1.0, 100.0], &[2.0; 3], &[1.0, 1.0, 0.0], &[0.5 + 0.25 + 127.0]];
    assert_eq!(found.iter().map(Tensor::to_f64).collect::<Vec<_>>(), wanted);
}

#[test]
fn a_mapped_fake_quantize_keeps_its_gradient() {
    for mapped in [1, 2] {
        let found = evaluate(&[Tensor::vector(vec![0.3f32, 100.0]), Tensor::vector(vec![0.5f32; 2])], |graph, x| {
            let given = [x[0], if mapped == 2 { x[1] } else { x[1].gather(0, graph.size(0)) }];
            let faked = graph.vmap(&given[..mapped], &given[mapped..], |x| {
                vec![x[0].fake_quantize(x[1], x[0].graph().scalar(DType::I8, 0.0), 0)]
            });
            faked[0].sum(0).grad(&x[..1])
        });
        assert_eq!(found[0].to_f64(), [1.0, 0.0]);
    }
}

#[test]
fn recomputing_changes_no_bit() {
    for case in differentiable(DType::F64) {
        let [kept, again] = [false, true].map(|recompute| {
            evaluate(&case.runs[0], |graph, x| {
                let sums = call(graph, &case.function, x).into_iter().map(|y| y.sin().reshape([-1]).sum(0));
                sums.reduce(|a, b| a + b).unwrap().gradients(x, recompute).into_iter().flatten().chain([x[0]]).collect()
            })
        });
        assert_eq!(kept, again, "{}", case.name);
    }
}

#[test]
fn what_has_no_derivative_is_refused_by_name() {
    let complaint = |build: &dyn for<'g> Fn(&'g Graph, Value<'g>)| {
        let graph = Graph::new();
        build(&graph, graph.input("x", DType::F32, dims!["tokens", 1, 2]));
        graph.check().unwrap_err().to_string()
    };
    assert!(complaint(&|_, x| _ = x.grad(&[x])).contains("one element"));
    assert!(complaint(&|graph, x| _ = graph.vjp(&[x], &[x.sum(0)], &[x])).contains("the cotangents must be"));
    assert!(complaint(&|graph, x| _ = graph.vjp(&[x], &[x], &[graph.iota(2)])).contains("only floats"));
    assert!(complaint(&|graph, x| _ = graph.vmap(&[x, graph.iota(2)], &[], |x| x.to_vec())).contains("of one size"));
    let stray = complaint(&|graph, x| _ = graph.vmap(&[x], &[], |x| vec![x[0].graph().input("b", DType::F32, [3])]));
    assert!(stray.contains("cannot declare inputs"), "{stray}");
    let cached = complaint(&|graph, x| {
        let list = graph.input("list", DType::I64, [1]);
        let segments = frit_ir::Segments { slots: list, past: list, lengths: list };
        let y = graph.cache("layer", 1, 2, 2).attend(x, x, x, segments, frit_ir::Attention::causal(1.0));
        graph.vjp(&[y], &[x], &[x]);
    });
    assert!(cached.contains("append: no gradient passes through a cache"), "{cached}");
}
