use frit::{DType, ErrorKind, Graph, Session, SessionOptions, Tensor, dims};

use crate::assert_fails;

fn linear() -> Session {
    let graph = Graph::new();
    let x = graph.input("features", DType::F32, dims!["rows", 2]);
    graph.output("y", x.linear(graph.param("weight", DType::F32, [2, 2])));
    Session::new(&graph, &SessionOptions::default().threads(1)).unwrap()
}

fn matrix(values: &[f32]) -> Tensor {
    Tensor::new(&[values.len() / 2, 2], values.to_vec()).unwrap()
}

#[test]
fn a_param_set_again_changes_the_output_at_any_size() {
    let mut session = linear();
    session.set_param("weight", matrix(&[1.0, 0.0, 0.0, 1.0])).unwrap();
    assert_eq!(session.run([("features", matrix(&[3.0, 4.0]))]).unwrap()["y"], matrix(&[3.0, 4.0]));
    session.set_param("weight", matrix(&[1.0, 0.0, 1.0, 1.0])).unwrap();
    assert_eq!(
        session.run([("features", matrix(&[3.0, 4.0, 5.0, 6.0]))]).unwrap()["y"],
        matrix(&[3.0, 7.0, 5.0, 11.0])
    );
}

#[test]
fn mistakes_are_named_and_leave_the_session_whole() {
    let (mut session, x) = (linear(), matrix(&[3.0, 4.0]));
    assert_fails(session.run([("features", x.clone())]), ErrorKind::Input, "param 'weight' has no value");
    assert_fails(session.set_param("wieght", x.clone()), ErrorKind::Input, "did you mean 'weight'?");
    assert_fails(session.set_param("weight", x.clone()), ErrorKind::Input, "must be f32[2, 2], but it is f32[1, 2]");
    session.set_param("weight", matrix(&[1.0; 4])).unwrap();
    assert_fails(session.run([("feature", x.clone())]), ErrorKind::Input, "did you mean 'features'?");
    assert_fails(session.run(frit::Tensors::new()), ErrorKind::Input, "input 'features' (f32[rows, 2]) is missing");
    assert_fails(session.run([("features", x.clone()), ("features", x.clone())]), ErrorKind::Input, "twice");
    assert_fails(session.run([("features", Tensor::vector(vec![1.0f32]))]), ErrorKind::Input, "but it is f32[1]");
    assert_eq!(session.run([("features", x)]).unwrap()["y"], matrix(&[7.0, 7.0]));
}

#[test]
fn the_public_types_cross_threads() {
    fn is_shared<T: Send + Sync>() {}
    fn is_sent<T: Send>() {}
    is_shared::<(frit::Model, frit::Generation, frit::Tokenizer, Tensor, frit::Error)>();
    is_sent::<(Graph, Session, frit::Trainer)>();
}

#[test]
fn the_least_of_two_sizes_waits_for_the_symbol() {
    let graph = Graph::new();
    let rows = graph.input("x", DType::F32, ["rows"]).dim(0);
    graph.output("min", graph.size(rows.clone().min(2)));
    graph.output("max", graph.size(rows.max(2)));
    let mut session = Session::new(&graph, &SessionOptions::default().threads(1)).unwrap();
    for rows in [1, 3] {
        let outputs = session.run([("x", Tensor::vector(vec![0.0f32; rows]))]).unwrap();
        let sizes = ["min", "max"].map(|name| outputs[name].values::<i64>().unwrap()[0] as usize);
        assert_eq!(sizes, [rows.min(2), rows.max(2)]);
    }
}
