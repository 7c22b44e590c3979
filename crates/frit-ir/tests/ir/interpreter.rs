use frit_ir::{Attention, DType, Graph, Interpreter, Tensor, Value};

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
