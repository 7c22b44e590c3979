use frit_cpu::Cpu;
use frit_ir::{Attention, Backend, DType, Graph, Op, Reference, Segments, Tensor, dims};
use frit_quant::Format;
use frit_testing::Noise;

/// The message that both the CPU and the interpreter must give.
fn assert_fails(graph: &Graph, inputs: &[Tensor], message: &str) {
    for backend in [&Cpu::new(Some(2)).unwrap() as &dyn Backend, &Reference] {
        let mut executor = backend.compile(&graph.finish().unwrap()).unwrap();
        let error = executor.run(&inputs.iter().map(Tensor::view).collect::<Vec<_>>()).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn an_index_out_of_range_names_its_node() {
    for table in
        [Noise::new(0).packed(&[5, 32], Format::Q4_0).into(), frit_ir::Weight::from(Noise::new(0).floats(&[5, 2]))]
    {
        let graph = Graph::new();
        graph.output("y", graph.constant(table).gather(0, graph.input("ids", DType::I64, ["n"])).named("embedding"));
        assert_fails(
            &graph,
            &[Tensor::vector(vec![0i64, 5])],
            "gather 'embedding': index 5 is out of range for an axis of 5",
        );
        assert_fails(&graph, &[Tensor::vector(vec![-1i64])], "index -1 is out of range");
    }
}

#[test]
fn sizes_that_only_a_run_shows_are_checked() {
    let graph = Graph::new();
    let (a, b) = (graph.input("a", DType::F32, ["n"]), graph.input("b", DType::F32, ["n"]));
    graph.output("y", (a + b).slice(0, 1, 2));
    let [two, three] = [2, 3].map(|len| Tensor::vector(vec![0.0f32; len]));
    assert_fails(&graph, &[two.clone(), three], "input 'b' must be f32[n] with n = 2, but it is f32[3]");
    assert_fails(&graph, &[two.clone(), two], "2 entries from 1 do not lie within an axis of 2");
}

#[test]
fn segments_that_do_not_fit_the_cache_are_refused() {
    let graph = Graph::new();
    let x = graph.input("x", DType::F32, dims!["tokens", 1, 4]);
    let [slots, past, lengths] = ["slots", "past", "lengths"].map(|name| graph.input(name, DType::I64, ["segments"]));
    graph.output(
        "y",
        graph.cache("cache", 1, 4, 4).attend(x, x, x, Segments { slots, past, lengths }, Attention::causal(1.0)),
    );
    let step = |lists: [[i64; 2]; 3]| {
        [&[Noise::new(0).floats(&[3, 1, 4])][..], &lists.map(|list| Tensor::vector(list.to_vec()))].concat()
    };
    assert_fails(&graph, &step([[0, 1], [0, 4], [1, 2]]), "slot 1 holds 0 tokens, not 4");
    assert_fails(&graph, &step([[1, 1], [0, 0], [1, 2]]), "slot 1 is given twice");
    assert_fails(&graph, &step([[0, -1], [0, 0], [1, 2]]), "slot -1 is not between");
    assert_fails(&graph, &step([[0, 1], [0, 0], [4, -1]]), "do not add up to 3 tokens");
}

#[test]
fn rounding_to_int8_does_not_hide_a_nan() {
    let graph = Graph::new();
    let inputs = [graph.input("x", DType::F32, [1, 64]), graph.constant(Noise::new(0).packed(&[3, 64], Format::Q4_0))];
    graph.output("y", graph.apply(Op::MatMul { transposed: true, int8: true }, &inputs));
    let mut x = vec![1.0f32; 64];
    x[40] = f32::NAN;
    for cpu in crate::backends() {
        let mut executor = cpu.compile(&graph.finish().unwrap()).unwrap();
        executor.run(&[Tensor::new(&[1, 64], x.clone()).unwrap().view()]).unwrap();
        assert!(executor.output(0).values::<f32>().unwrap().iter().all(|value| value.is_nan()));
    }
}

#[test]
fn a_value_too_large_for_the_cache_is_refused() {
    let graph = Graph::new();
    let x = graph.input("x", DType::F32, [1, 1, 2]);
    let [slots, past, lengths] = [0i64, 0, 1].map(|value| graph.constant(Tensor::vector(vec![value])));
    graph.output(
        "y",
        graph.cache("cache", 1, 2, 2).attend(x, x, x, Segments { slots, past, lengths }, Attention::causal(1.0)),
    );
    assert_fails(&graph, &[Tensor::new(&[1, 1, 2], vec![1.0f32, -1e5]).unwrap()], "is 1e5, which needs a cache of f32");
}

#[test]
fn segment_lengths_are_checked_in_any_type() {
    let graph = Graph::new();
    let (x, lengths) = (graph.input("x", DType::F64, [3, 1, 1]), graph.constant(Tensor::vector(vec![5i64])));
    graph.output("y", x.attention(x, x, lengths, lengths, None, Attention::full(1.0)));
    assert_fails(&graph, &[Tensor::new(&[3, 1, 1], vec![0.0f64; 3]).unwrap()], "do not add up to 3 tokens");
}

#[test]
fn measured_sizes_are_checked() {
    let graph = Graph::new();
    let (x, n) = (graph.input("x", DType::F32, ["len"]), graph.input("n", DType::I64, dims![]));
    let size = n.measure("count");
    graph.output("y", x.stretch([&size]));
    graph.output("z", x.conform([&size]));
    let inputs = |len: usize, n: i64| [Tensor::vector(vec![0.0f32; len]), Tensor::scalar(n)];
    assert_fails(&graph, &inputs(1, -2), "the size count comes to -2");
    assert_fails(&graph, &inputs(2, 3), "the shape [2] does not broadcast to [3]");
    assert_fails(&graph, &inputs(1, 3), "1 elements cannot take the shape [3]");
}

#[test]
fn a_loop_reports_what_goes_wrong_within_it() {
    let graph = Graph::new();
    let n = graph.input("n", DType::I64, dims![]);
    graph.output("y", graph.repeat(n.less(5), &[n], |v| vec![(v[0] / v[0]).equal(1), v[0] - 1])[0]);
    assert_fails(&graph, &[Tensor::scalar(1i64)], "while: div: an integer is divided by zero");

    let graph = Graph::new();
    let n = graph.input("n", DType::I64, dims![]);
    let rows = graph
        .scan(n.less(5), &[n], "trips", 1, |v| vec![v[0].less(2), v[0] + 1, v[0].graph().iota(v[0].measure("len"))]);
    graph.output("y", rows[1]);
    assert_fails(&graph, &[Tensor::scalar(1i64)], "a stacked result changes its shape between trips");
}

#[test]
fn a_bias_of_four_axes_needs_equally_long_segments() {
    let graph = Graph::new();
    let (x, lengths) = (graph.constant(Noise::new(0).floats(&[4, 1, 1])), graph.input("lengths", DType::I64, [2]));
    let bias = graph.constant(Noise::new(0).floats(&[2, 1, 1, 2]));
    graph.output("y", x.attention(x, x, lengths, lengths, Some(bias), Attention::full(1.0)));
    assert_fails(&graph, &[Tensor::vector(vec![1i64, 3])], " [1, 3]");
}

#[test]
fn gradients_check_their_segments_and_experts_themselves() {
    let cases: [(_, &[&[usize]], &[usize], _); 3] = [
        (Op::CausalConv, &[&[3, 2], &[2, 2], &[1, 1, 2]], &[1], "do not add up to 3 tokens"),
        (
            Op::DeltaRule { tiled: false },
            &[&[3, 1, 2], &[3, 1, 2], &[3, 1, 2], &[3, 1], &[3, 1], &[1, 1, 2, 2]],
            &[1],
            "do not add up to 3 tokens",
        ),
        (Op::RoutedMatMul { int8: false }, &[&[1, 1, 2], &[3, 2, 2]], &[1, 1], "index 4 is out of range"),
    ];
    for (op, shapes, list, message) in cases {
        let mut inputs = Vec::from_iter(shapes.iter().map(|shape| Noise::new(0).floats(shape)));
        inputs.push(Tensor::new(list, vec![4i64]).unwrap());
        let graph = Graph::new();
        let declare = |(at, it): (usize, &Tensor)| graph.input(&format!("x{at}"), it.dtype(), it.shape().to_vec());
        let x = Vec::from_iter(inputs.iter().enumerate().map(declare));
        // The gradient of a sum does not read the result, so the op itself never runs.
        graph.output("y", graph.apply(op, &x).reshape([-1]).sum(0).grad(&x[..1])[0]);
        let mut executor = Cpu::new(Some(2)).unwrap().compile(&graph.finish().unwrap()).unwrap();
        let error = executor.run(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap_err().to_string();
        assert!(error.starts_with("gradient") && error.contains(message), "{error}");
    }
}
