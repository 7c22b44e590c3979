use frit_ir::{Attention, DType, Graph, Interpreter, Reduction, Tensor, Value, Window, dims};

fn values(build: impl for<'g> Fn(&'g Graph) -> Value<'g>) -> Vec<f64> {
    let graph = Graph::new();
    graph.output("y", build(&graph));
    Interpreter::default().run(&graph.finish().unwrap(), &[]).unwrap()[0].to_f64()
}

fn floats<'g>(graph: &'g Graph, shape: &[usize], values: &[f32]) -> Value<'g> {
    graph.constant(Tensor::new(shape, values.to_vec()).unwrap())
}

#[test]
fn integers_stay_exact_and_wrap() {
    assert_eq!(values(|g| g.constant(Tensor::scalar((1i64 << 60) + 1)) - (1i64 << 60)), [1.0]);
    assert_eq!(values(|g| g.constant(Tensor::vector(vec![127i8, -7])) + 1), [-128.0, -6.0]);
    assert_eq!(values(|g| g.constant(Tensor::vector(vec![7i32, -7])) / 2), [3.0, -3.0]);
    assert_eq!(values(|g| floats(g, &[4], &[-1.9, 300.0, f32::NAN, 2.9]).cast(DType::I8)), [-1.0, 127.0, 0.0, 2.0]);
}

#[test]
fn movement_and_products() {
    fn x(g: &Graph) -> Value<'_> {
        g.iota(6).reshape([2, 3])
    }
    assert_eq!(values(|g| x(g).transpose([1, 0])), [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    assert_eq!(values(|g| x(g).slice(1, 1, 2).concat(&[x(g).sum(1)], 1)), [1.0, 2.0, 3.0, 4.0, 5.0, 12.0]);
    assert_eq!(values(|g| x(g).gather(1, g.constant(Tensor::vector(vec![2u8, 0]))).cumsum(0)), [2.0, 0.0, 7.0, 3.0]);
    assert_eq!(values(|g| x(g).linear(x(g))), [5.0, 14.0, 14.0, 50.0]);
}

#[test]
fn rope_pairs_neighbours_or_halves() {
    let quarter_turn = |adjacent| {
        values(|g| {
            floats(g, &[1, 1, 5], &[1.0, 2.0, 3.0, 4.0, 5.0]).rope(
                floats(g, &[1, 2], &[0.0, 1.0]),
                floats(g, &[1, 2], &[1.0, 0.0]),
                adjacent,
            )
        })
    };
    assert_eq!(quarter_turn(true), [-2.0, 1.0, 3.0, 4.0, 5.0]);
    assert_eq!(quarter_turn(false), [-3.0, 2.0, 1.0, 4.0, 5.0]);
}

#[test]
fn attention_with_equal_scores_averages_the_visible_values() {
    let attend = |options| {
        values(|g| {
            let (q, v) = (floats(g, &[3, 1, 1], &[0.0; 3]), floats(g, &[6, 1, 1], &[1.0, 3.0, 5.0, 7.0, 10.0, 20.0]));
            let [queries, keys] = [[2i64, 1], [4, 2]].map(|lengths| g.constant(Tensor::vector(lengths.to_vec())));
            (q.attention(v, v, queries, keys, None, options) * 100.0).round() / 100.0
        })
    };
    assert_eq!(attend(Attention::full(1.0)), [4.0, 4.0, 15.0]);
    assert_eq!(attend(Attention::causal(1.0)), [3.0, 4.0, 15.0]);
    assert_eq!(attend(Attention::causal(1.0).window(Some(2))), [4.0, 6.0, 15.0]);
}

#[test]
fn quantizing_rounds_ties_to_even_and_saturates_in_each_channel() {
    fn parts(g: &Graph) -> [Value<'_>; 3] {
        let x = floats(g, &[2, 3], &[0.25, 0.75, 900.0, -3.0, 5.0, -900.0]);
        [x, floats(g, &[2], &[0.5, 2.0]), g.constant(Tensor::vector(vec![1u8, 100]))]
    }
    let codes = values(|g| parts(g)[0].quantize(parts(g)[1], parts(g)[2], 0));
    assert_eq!(codes, [1.0, 3.0, 255.0, 98.0, 102.0, 0.0]);
    let left = values(|g| parts(g)[0].fake_quantize(parts(g)[1], parts(g)[2], 0));
    assert_eq!(left, [0.0, 1.0, 127.0, -4.0, 4.0, -200.0]);
}

#[test]
fn integer_powers_and_shifts_are_exact() {
    fn integers<'g>(g: &'g Graph, values: &[i64]) -> Value<'g> {
        g.constant(Tensor::vector(values.to_vec()))
    }
    assert_eq!(values(|g| integers(g, &[3]).pow(39) - 3i64.pow(39)), [0.0]);
    assert_eq!(values(|g| integers(g, &[-1, 2, 0, -2]).pow(integers(g, &[-3, -1, 0, 3]))), [-1.0, 0.0, 1.0, -8.0]);
    assert_eq!(values(|g| integers(g, &[-8]).shift_right(integers(g, &[1, 64, -1]))), [-4.0, -1.0, -1.0]);
    assert_eq!(values(|g| integers(g, &[3]).cast(DType::U8).shift_left(7) ^ 1), [129.0]);
    assert_eq!(values(|g| !integers(g, &[5]) & 15), [10.0]);
}

#[test]
fn scatters_take_their_updates_in_order() {
    let scatter =
        |combine| values(|g| g.iota(3).scatter(g.constant(Tensor::vector(vec![2i64, 0, 2])), g.iota(3) + 10, combine));
    assert_eq!(scatter(None), [11.0, 1.0, 12.0]);
    assert_eq!(scatter(Some(Reduction::Sum)), [11.0, 1.0, 24.0]);
}

#[test]
fn windows_meet_their_taps_in_row_major_order() {
    let (two, padded) = ([Window::new(2), Window::new(2)], [Window::new(2).stride(2).dilation(2).padding(1, 2)]);
    let digits = [1000.0, 100.0, 10.0, 1.0];
    let conv = |shape: &[usize], weights: [usize; 2], windows: &[Window], groups| {
        values(|g| {
            floats(g, shape, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).conv(floats(g, &weights, &digits), windows, groups)
        })
    };
    assert_eq!(conv(&[1, 2, 3, 1], [1, 4], &two, 1), [1245.0, 2356.0]);
    assert_eq!(conv(&[1, 3, 2], [1, 4], &padded, 1), [34.0, 3400.0]);
    assert_eq!(conv(&[1, 3, 2], [2, 2], &padded, 2), [300.0, 4.0, 3000.0, 40.0]);
    let spread = values(|g| {
        let windows = [Window::new(4).stride(2).padding(1, -1)];
        floats(g, &[1, 2, 1], &[1.0, 2.0]).conv_transpose(floats(g, &[4, 1], &digits), &windows, 1)
    });
    assert_eq!(spread, [100.0, 2010.0, 201.0, 20.0, 2.0, 0.0]);
    let pool = |kind| values(|g| (g.iota(5) - 9).reshape([1, 5, 1]).pool(kind, &padded));
    assert_eq!((pool(Reduction::Max), pool(Reduction::Sum)), (vec![-8.0, -6.0, -6.0], vec![-8.0, -14.0, -6.0]));
}

#[test]
fn a_bias_of_four_axes_has_a_part_for_each_segment() {
    let chosen = values(|g| {
        let (v, lengths) = (floats(g, &[4, 1, 1], &[1.0, 2.0, 3.0, 4.0]), g.constant(Tensor::vector(vec![2i64; 2])));
        let bias = floats(g, &[2, 1, 2, 2], &[0.0, 1.0, 1.0, 0.0, 1.0, 0.0, 1.0, 1.0]) * f32::MIN;
        v.attention(v, v, lengths, lengths, Some(bias), Attention::full(1.0))
    });
    assert_eq!(chosen, [1.0, 2.0, 4.0, 3.5]);
}

#[test]
fn a_loop_stacks_what_each_trip_gives() {
    let squares = values(|g| {
        let start = g.scalar(DType::I64, 1.0);
        g.scan(start.less(2), &[start], "trips", 1, |v| vec![v[0].less(4), v[0] + 1, v[0] * v[0]])[1] + g.iota("trips")
    });
    assert_eq!(squares, [1.0, 5.0, 11.0, 19.0]);
}

#[test]
fn a_symbol_is_measured_once_and_stays_in_its_branch() {
    let graph = Graph::new();
    let n = graph.input("n", DType::I64, ["rows"]).sum(0).squeeze(0);
    graph.output("y", graph.iota(n.measure("rows")));
    assert!(graph.check().unwrap_err().to_string().contains("'rows' already has a value"));

    let graph = Graph::new();
    let n = graph.input("n", DType::I64, [1]).squeeze(0);
    graph.branch(n.less(3), &[n], |v| vec![v[0].graph().size(v[0].measure("inner"))], |v| vec![v[0]]);
    graph.output("y", graph.iota("inner"));
    assert!(graph.check().unwrap_err().to_string().contains("no input has this size"));
}

#[test]
fn a_measured_size_crosses_parts_and_each_copy_has_its_own() {
    let counter = Graph::new();
    let len = counter.scope("first", || counter.input("n", DType::I64, dims![]).measure("len"));
    counter.output("y", counter.scope("second", || counter.iota(len).sum(0).squeeze(0)));
    let parts = counter.partition_by_scope(1).unwrap();
    assert_eq!(parts.len(), 2);
    let merged = Graph::merge(parts.iter().map(|(_, part)| part)).unwrap();
    let twice = values(|g| {
        let [six] = g.splice(&merged, &[("n", g.scalar(DType::I64, 4.0))], ["y"]);
        g.splice(&counter, &[("n", six)], ["y"])[0]
    });
    assert_eq!(twice, [15.0]);
}
