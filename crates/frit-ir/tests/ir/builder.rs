use frit_ir::{DType, Graph, Tensor, Weights, dims};

fn mistake(build: impl Fn(&Graph)) -> String {
    let graph = Graph::new();
    build(&graph);
    graph.check().unwrap_err().to_string()
}

#[test]
fn the_first_mistake_names_its_op_scope_types_and_line() {
    let line = line!() + 3;
    let message = mistake(|g| {
        let (x, w) = (g.input("x", DType::F32, dims!["n", 8]), g.param("w", DType::F32, [4, 9]));
        let y = g.scope("layers.3", || g.scope("mlp", || x.linear(w)));
        g.output("y", (y.relu() + 1.0).slice(5, 0, 1).squeeze(-1));
    });
    let cause = "matmul in layers.3/mlp of f32[n, 8], f32[4, 9]: the inner sizes differ: 8 and 9";
    assert_eq!(message, format!("{cause} (at {}:{line})", file!()));
}

#[test]
fn mistakes_say_what_is_wrong() {
    fn x(g: &Graph) -> frit_ir::Value<'_> {
        g.input("x", DType::F32, dims!["rows", 6])
    }
    type Build = fn(&Graph);
    let cases: [(Build, &str); 9] = [
        (|g| g.output("y", x(g).sum(2)), "f32[rows, 6] has no axis 2"),
        (|g| g.output("y", x(g).reshape([-1, 4])), "cannot take the shape"),
        (|g| g.output("y", x(g) + g.iota(6)), "the element types differ"),
        (|g| g.output("y", g.iota(6) * 0.5), "the float 0.5 cannot meet a value of i64"),
        (|g| g.output("y", x(g) + x(g)), "'x' is declared twice"),
        (|g| g.output("y", x(g).sum(0) * g.size("row").cast(DType::F32)), "unknown symbol 'row'; did you mean 'rows'?"),
        (|g| g.output("y", g.iota(frit_ir::Dim::from(i64::MAX) + 1)), "overflows"),
        (|g| g.output("y", x(&Graph::new())), "belongs to another graph"),
        (|g| _ = x(g), "no outputs"),
    ];
    for (build, wanted) in cases {
        let message = mistake(build);
        assert!(message.contains(wanted), "{message}");
    }
}

#[test]
fn binding_checks_every_param() {
    let graph = Graph::new();
    graph.output("y", graph.param("w", DType::F32, [2]));
    let bind = |weights: Weights| graph.finish().unwrap().bind(&weights).unwrap_err().to_string();
    assert_eq!(bind(Weights::new()), "param 'w' has no value");
    assert_eq!(
        bind([("w".into(), Tensor::vector(vec![1.0f32]).into())].into()),
        "param 'w' must be f32[2], but it is f32[1]"
    );
}
