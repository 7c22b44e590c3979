use std::collections::BTreeMap;

use frit_ir::{Attention, DType, Graph, Interpreter, Segments, Tensor, Value, dims};
use frit_testing::{Noise, random_graph};

type Tensors = BTreeMap<String, Tensor>;

fn run_on(interpreter: &mut Interpreter, graph: &Graph, given: &Tensors) -> Tensors {
    let weights = given.iter().map(|(name, tensor)| (name.clone(), tensor.clone().into())).collect();
    let function = graph.finish().unwrap().bind(&weights).unwrap();
    let inputs: Vec<Tensor> = function.inputs().iter().map(|(name, _)| given[&**name].clone()).collect();
    function
        .outputs
        .iter()
        .map(|(name, _)| name.to_string())
        .zip(interpreter.run(&function, &inputs).unwrap())
        .collect()
}

fn run(graph: &Graph, given: &Tensors) -> Tensors {
    run_on(&mut Interpreter::default(), graph, given)
}

fn tensors<const N: usize>(named: [(&str, Tensor); N]) -> Tensors {
    named.map(|(name, tensor)| (name.to_owned(), tensor)).into()
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::vector(values.to_vec())
}

fn input_names(graph: &Graph) -> Vec<String> {
    graph.finish().unwrap().inputs().iter().map(|(name, _)| name.to_string()).collect()
}

/// Runs the parts one after another, and also merged, and compares both with the whole at each step.
fn check_parts<K>(whole: &Graph, parts: &[(K, Graph)], steps: &[Tensors]) {
    let merged = Graph::merge(parts.iter().map(|(_, part)| part)).unwrap();
    assert_eq!(merged.finish().unwrap().inputs(), whole.finish().unwrap().inputs());
    let mut interpreters: Vec<Interpreter> = (0..parts.len() + 2).map(|_| Interpreter::default()).collect();
    for given in steps {
        let (wanted, mut known) = (run_on(&mut interpreters[0], whole, given), given.clone());
        assert_eq!(run_on(&mut interpreters[1], &merged, given), wanted);
        for ((_, part), interpreter) in parts.iter().zip(&mut interpreters[2..]) {
            known.extend(run_on(interpreter, part, &known));
        }
        wanted.iter().for_each(|(name, tensor)| assert_eq!(&known[name], tensor));
    }
}

#[test]
fn random_graphs_survive_splicing_partitioning_and_text() {
    for seed in 0..60 {
        let (function, runs) = random_graph(seed);
        let (inputs, last) = (function.inputs(), function.outputs.last().unwrap().0.to_string());
        let name = |run: Vec<Tensor>| inputs.iter().map(|(name, _)| name.to_string()).zip(run).collect();
        let (whole, steps) = (Graph::from(function), runs.into_iter().map(name).collect::<Vec<Tensors>>());
        let mut noise = Noise::new(seed);
        check_parts(&whole, &whole.partition(|_, _| noise.below(3)).unwrap(), &steps);

        let outer = Graph::new();
        outer.input("spare", DType::F32, dims!["n"]);
        let declare =
            |name, width: usize| (name, outer.input(name, DType::F32, dims![frit_ir::Dim::from("n") * 2 + 1, width]));
        let [y] = outer.splice(&whole, &[declare("x40", 40), declare("x4", 4), declare("x20", 20)], [&last]);
        outer.output(&last, y);
        let mut given = steps[0].clone();
        given.insert("spare".into(), floats(&[0.0]));
        let wanted = &run(&whole, &given)[&last];
        for graph in [&outer, &outer.extract(&[], &[&last]).unwrap()] {
            assert_eq!(&run(graph, &given)[&last], wanted);
        }
        check_parts(&outer, &outer.partition(|_, _| noise.below(3)).unwrap(), &[given]);

        let (text, constants) = whole.to_text().unwrap();
        assert_eq!(run(&Graph::from_text(&text, &constants).unwrap(), &steps[0]), run(&whole, &steps[0]));
    }
}

fn segment_inputs(graph: &Graph) -> [(&'static str, Value<'_>); 3] {
    ["slots", "past", "lengths"].map(|name| (name, graph.input(name, DType::I64, dims!["sequences"])))
}

fn attend<'g>(x: Value<'g>, cache: &str, [slots, past, lengths]: [(&str, Value<'g>); 3]) -> Value<'g> {
    let (graph, segments) = (x.graph(), Segments { slots: slots.1, past: past.1, lengths: lengths.1 });
    x + graph.cache(cache, 1, 4, 4).attend(x, x.tanh(), x * 2.0, segments, Attention::causal(0.5))
}

#[test]
fn each_copy_of_a_layer_keeps_its_own_cache() {
    let [layer, spliced, direct] = [(); 3].map(|()| Graph::new());
    let input = |graph| (Graph::input(graph, "x", DType::F32, dims!["tokens", 1, 4]), segment_inputs(graph));
    let (x, segments) = input(&layer);
    layer.output("x", attend(x, "cache", segments));
    let ((mut x, segments), (mut y, others)) = (input(&spliced), input(&direct));
    for name in ["first", "second"] {
        [x] = spliced.scope(name, || spliced.splice(&layer, &[&[("x", x)], &segments[..]].concat(), ["x"]));
        y = direct.scope(name, || attend(y, name, others).named("hidden"));
    }
    spliced.output("x", x);
    direct.output("x", y);

    let noise = &mut Noise::new(0);
    let steps = [(0, 3), (3, 1), (2, 2)].map(|(past, length): (i64, i64)| {
        let [slots, past, lengths] = [0, past, length].map(|number| Tensor::vector(vec![number]));
        tensors([("x", noise.floats(&[length as usize, 1, 4])), ("slots", slots), ("past", past), ("lengths", lengths)])
    });
    let outputs = |graph: &Graph| {
        let mut interpreter = Interpreter::default();
        steps.iter().flat_map(|given| run_on(&mut interpreter, graph, given).into_values()).collect::<Vec<_>>()
    };
    assert_eq!(outputs(&spliced), outputs(&direct));
    assert_eq!(outputs(&layer.chain(&layer).unwrap()), outputs(&direct));
    assert_eq!(outputs(&direct.extract(&[], &["first/hidden"]).unwrap()), outputs(&layer));

    let parts = spliced.partition_by_scope(1).unwrap();
    let states = parts.iter().map(|(key, part)| (key.as_str(), part.finish().unwrap().states.len()));
    assert_eq!(states.collect::<Vec<_>>(), [("first", 2), ("second", 2)]);
    check_parts(&spliced, &parts, &steps);
    let message = direct.partition(|_, _| noise.below(100)).unwrap_err().to_string();
    assert_eq!(message, "two parts would share the state 'first.keys'");
    assert!(direct.extract(&[], &["hidden"]).unwrap_err().to_string().starts_with("2 values are called 'hidden'"));
}

/// `y = x * w + 1`.
fn affine() -> Graph {
    let graph = Graph::new();
    let scaled = graph.input("x", DType::F32, dims!["n"]) * graph.param("w", DType::F32, [1]);
    graph.output("y", scaled.named("scaled") + 1.0);
    graph
}

#[test]
fn params_of_one_name_are_shared_and_symbols_are_not() {
    let other = affine().renamed(|name| format!("other.{name}")).unwrap();
    let [x, w, other_x, other_w] = [&[1.0, 2.0][..], &[3.0], &[5.0], &[10.0]].map(floats);
    let given = tensors([("x", x), ("w", w), ("other.x", other_x), ("other.w", other_w)]);
    assert_eq!(run(&affine().chain(&affine()).unwrap(), &given), tensors([("y", floats(&[13.0, 22.0]))]));
    assert_eq!(run(&affine().chain(&other).unwrap(), &given), tensors([("other.y", floats(&[41.0, 71.0]))]));
    let both = tensors([("y", floats(&[4.0, 7.0])), ("other.y", floats(&[51.0]))]);
    assert_eq!(run(&affine().beside(&other).unwrap(), &given), both);
    assert_eq!(affine().beside(&affine()).unwrap_err().to_string(), "the output 'y' is declared twice");
    let unlinked = affine().beside(&other).unwrap().chain(&affine()).unwrap_err().to_string();
    assert!(unlinked.starts_with(r#"none of the outputs ["y", "other.y"]"#), "{unlinked}");
}

#[test]
fn an_extract_keeps_only_what_it_needs() {
    let tail = affine().extract(&["scaled"], &["y"]).unwrap();
    assert_eq!(run(&tail, &tensors([("scaled", floats(&[2.0]))])), tensors([("y", floats(&[3.0]))]));
    assert_eq!(
        affine().extract(&["scale"], &["y"]).unwrap_err().to_string(),
        "unknown value 'scale'; did you mean 'scaled'?"
    );

    let graph = Graph::new();
    let x = graph.input("x", DType::F32, dims!["n"]);
    graph.output("y", x.concat(&[x], 0).named("twice").relu());
    assert_eq!(input_names(&graph.extract(&["twice"], &["y"]).unwrap()), ["twice", "x"]);
}

#[test]
fn a_bad_splice_is_reported_with_its_line() {
    type Build = for<'g> fn(&'g Graph, Value<'g>) -> [Value<'g>; 1];
    let cases: [(Build, &str); 6] = [
        (|g, x| g.splice(&affine(), &[("X", x)], ["y"]), "unknown input 'X'; did you mean 'x'?"),
        (|g, _| g.splice(&affine(), &[], ["y"]), "input 'x' is missing"),
        (|g, x| g.splice(&affine(), &[("x", x)], ["out"]), "unknown output 'out'"),
        (|g, x| g.splice(&affine(), &[("x", x.unsqueeze(0))], ["y"]), "input 'x' must be f32[n], but it is f32[1, 3]"),
        (|g, _| g.splice(&affine(), &[("x", g.iota(3))], ["y"]), "input 'x' must be f32[3], but it is i64[3]"),
        (|g, _| g.splice(&affine(), &[("x", g.param("w", DType::F32, [2]))], ["y"]), "param 'w' must be f32[1]"),
    ];
    for (build, wanted) in cases {
        let graph = Graph::new();
        graph.output("y", build(&graph, graph.input("x", DType::F32, [3]))[0]);
        let message = graph.check().unwrap_err().to_string();
        assert!(message.contains(wanted) && message.contains(file!()), "{message}");
    }
}
