//! Bad input, which a device must refuse as the interpreter does.

use frit_ir::{Attention, Backend, DType, Function, Graph, Op, Reference, Segments, Tensor, Weight, dims};
use frit_quant::Format;
use frit_testing::Noise;

use crate::suites::{Open, check_each, run, strict};

fn function(build: impl FnOnce(&Graph)) -> Function {
    let graph = Graph::new();
    build(&graph);
    graph.finish().unwrap()
}

fn look_up(table: impl Into<Weight>) -> Function {
    function(|g| {
        g.output("y", g.constant(table.into()).gather(0, g.input("ids", DType::I64, ["n"])).named("embedding"))
    })
}

/// Each function, its inputs and a part of its error.
fn refusals() -> Vec<(Function, Vec<Tensor>, &'static str)> {
    let (mut all, noise) = (Vec::new(), &mut Noise::new(0));
    let mut refuse = |function: &Function, inputs: Vec<Tensor>, message| all.push((function.clone(), inputs, message));
    let (list, zeros) = (|list: &[i64]| Tensor::vector(list.to_vec()), |len| Tensor::vector(vec![0.0f32; len]));

    for table in [look_up(noise.packed(&[5, 32], Format::Q4_0)), look_up(noise.floats(&[5, 2]))] {
        refuse(&table, vec![list(&[0, 5])], "gather 'embedding': index 5 is out of range");
        refuse(&table, vec![list(&[-1])], "index -1 is out of range");
        refuse(&table, vec![list(&[1 << 32])], "is out of range");
    }

    let sliced =
        function(|g| g.output("y", (g.input("a", DType::F32, ["n"]) + g.input("b", DType::F32, ["n"])).slice(0, 1, 2)));
    refuse(&sliced, vec![zeros(2), zeros(3)], "input 'b' must be f32[n] with n = 2, but it is f32[3]");
    refuse(&sliced, vec![zeros(2), zeros(2)], "2 entries from 1 do not lie within an axis of 2");

    let cached = function(|g| {
        let x = g.input("x", DType::F32, dims!["tokens", 1, 4]);
        let [slots, past, lengths] = ["slots", "past", "lengths"].map(|name| g.input(name, DType::I64, ["segments"]));
        g.output(
            "y",
            g.cache("cache", 1, 4, 4).attend(x, x, x, Segments { slots, past, lengths }, Attention::causal(1.0)),
        );
    });
    let step = |value: f32, lists: [[i64; 2]; 3]| {
        [Tensor::new(&[3, 1, 4], vec![value; 12]).unwrap()].into_iter().chain(lists.map(|it| list(&it))).collect()
    };
    refuse(&cached, step(1.0, [[0, 1], [0, 4], [1, 2]]), "slot 1 holds 0 tokens, not 4");
    refuse(&cached, step(1.0, [[1, 1], [0, 0], [1, 2]]), "slot 1 is given twice");
    refuse(&cached, step(1.0, [[0, -1], [0, 0], [1, 2]]), "slot -1 is not between");
    refuse(&cached, step(1.0, [[0, 1], [0, 0], [4, -1]]), "do not add up to 3 tokens");
    refuse(&cached, step(-1e5, [[0, 1], [0, 0], [1, 2]]), "is 1e5, which needs a cache of f32");
    refuse(&cached, step(f32::NAN, [[0, 1], [0, 0], [1, 2]]), "which no cache holds");

    let biased = function(|g| {
        let (x, lengths) = (g.constant(noise.floats(&[4, 1, 1])), g.input("lengths", DType::I64, [2]));
        g.output(
            "y",
            x.attention(x, x, lengths, lengths, Some(g.constant(noise.floats(&[2, 1, 1, 2]))), Attention::full(1.0)),
        );
    });
    refuse(&biased, vec![list(&[1, 3])], " [1, 3]");
    refuse(&biased, vec![list(&[3, 3])], "do not add up to 4 tokens");

    let measured = function(|g| {
        let (x, size) = (g.input("x", DType::F32, ["len"]), g.input("n", DType::I64, dims![]).measure("count"));
        g.output("y", x.stretch([&size]));
        g.output("z", x.conform([&size]));
    });
    refuse(&measured, vec![zeros(1), Tensor::scalar(-2i64)], "the size count comes to -2");
    refuse(&measured, vec![zeros(2), Tensor::scalar(3i64)], "the shape [2] does not broadcast to [3]");
    refuse(&measured, vec![zeros(1), Tensor::scalar(3i64)], "1 elements cannot take the shape [3]");

    let dividing = function(|g| {
        let n = g.input("n", DType::I64, dims![]);
        g.output("y", g.repeat(n.less(5), &[n], |v| vec![((v[0] + 1) / v[0]).greater(0), v[0] - 1])[0]);
    });
    refuse(&dividing, vec![Tensor::scalar(1i64)], "while: div: an integer is divided by zero");
    let growing = function(|g| {
        let n = g.input("n", DType::I64, dims![]);
        let rows = g.scan(n.less(5), &[n], "trips", 1, |v| {
            vec![v[0].less(2), v[0] + 1, v[0].graph().iota(v[0].measure("len"))]
        });
        g.output("y", rows[1]);
    });
    refuse(&growing, vec![Tensor::scalar(1i64)], "a stacked result changes its shape between trips");
    all
}

pub fn what_the_interpreter_refuses_is_an_error(open: Open) {
    let (gpu, _) = strict(open, |_| {});
    check_each(refusals().into_iter().map(|case| (case.2.to_owned(), case)), |(function, inputs, message)| {
        let [found, wanted] = [&gpu as &dyn Backend, &Reference]
            .map(|backend| run(&mut *backend.compile(&function).unwrap(), &inputs).expect_err(message));
        assert!([&found, &wanted].iter().all(|error| error.to_string().contains(message)), "{found}; {wanted}");
        assert_eq!(found.kind(), wanted.kind(), "{found}");
    });
}

pub fn a_failure_does_not_outlast_its_run(open: Open) {
    let mut executor = strict(open, |_| {}).0.compile(&look_up(Tensor::vector(vec![4.0f32, 5.0]))).unwrap();
    assert!(run(&mut *executor, &[Tensor::vector(vec![2i64])]).is_err());
    run(&mut *executor, &[Tensor::vector(vec![1i64])]).unwrap();
    assert_eq!(executor.output(0).values::<f32>().unwrap(), [5.0]);
}

pub fn rounding_to_int8_does_not_hide_a_nan(open: Open) {
    let product = function(|g| {
        let inputs = [g.input("x", DType::F32, [1, 64]), g.constant(Noise::new(0).packed(&[3, 64], Format::Q4_0))];
        g.output("y", g.apply(Op::MatMul { transposed: true, int8: true }, &inputs));
    });
    let x = (0..64).map(|index| if index == 40 { f32::NAN } else { 1.0 }).collect();
    let mut executor = strict(open, |_| {}).0.compile(&product).unwrap();
    run(&mut *executor, &[Tensor::new(&[1, 64], x).unwrap()]).unwrap();
    assert!(executor.output(0).values::<f32>().unwrap().iter().all(|value| value.is_nan()));
}
