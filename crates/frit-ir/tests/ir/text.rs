use std::collections::BTreeSet;

use frit_base::ErrorKind;
use frit_ir::text::{dot, is_graph, parse, parse_fused, print};
use frit_ir::{DType, Dim, Function, Graph, Op, Tensor, Weights, dims};
use frit_testing::{Noise, cases, random_graph};

/// The examples in the specification, which later versions must go on reading.
fn examples() -> Vec<&'static str> {
    let blocks = include_str!("../../../../docs/graph-text.md").split("```frit").skip(1);
    blocks.filter_map(|block| block.split("```").next()).collect()
}

const FUSED: &str = "frit graph 1
state k: keys f16[1, 4]
state v: values f16[1, 4]
state window: recurrent f32[3, 4]
state memory: recurrent f32[1, 4, 4]
input gate: f32[n, 1]
input x: f32[n, 4]
input list: i64[s]
param gain: f32[4]
param w: f32[4, 4]
p = project(x, gain, w, w, x, norm=1e-5, members=[{int8=true, activation=silu}, {residual=true}])
e = elementwise(x, gain, formula={ input a: f32[] input b: f32[] sum = add(a, b) output y = sum })
image = reshape(x, shape=[1, n, 4])
f = convolve(image, w, image, windows=[{size=1, stride=1, dilation=1, before=0, after=0}], groups=1, member={residual=true, last=relu})
q = reshape(p[1], shape=[n, 1, 4])
y = cached_attention(q, list, list, list, options={scale=0.5, causal=true, window=3}, keys=k, values=v)
c = cached_conv(x, w, list, list, list, state=window)
d = cached_delta_rule(q, q, q, gate, gate, list, list, list, state=memory, tiled=true)
output y = y";

fn read(text: &str) -> Function {
    parse_fused(text, &Weights::new()).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn complaint(body: &str) -> frit_base::Error {
    parse(&format!("frit graph 1\ninput rows: f32[tokens, 2]\n{body}"), &Weights::new()).unwrap_err()
}

#[track_caller]
fn round_trip(function: &Function) -> String {
    let mut weights = Weights::new();
    let text = print(function, &mut weights);
    assert!(parse_fused(&text, &weights).unwrap_or_else(|error| panic!("{error}\n{text}")) == *function, "{text}");
    let count = weights.len();
    assert_eq!((print(function, &mut weights), weights.len()), (text.clone(), count));
    text
}

#[test]
fn every_op_round_trips() {
    let built = cases::all().into_iter().map(|case| case.function).chain((0..60).map(|seed| random_graph(seed).0));
    // A custom op must be registered, and has its round trip among the tests of the public API.
    let mut missing: BTreeSet<&str> = Op::NAMES.iter().copied().filter(|&name| name != "custom").collect();
    for function in built.chain([read(FUSED)]) {
        round_trip(&function);
        function.nodes().iter().for_each(|node| _ = missing.remove(node.op.name()));
    }
    assert!(missing.is_empty(), "no case has {missing:?}");
}

#[test]
fn the_specification_lists_every_op_and_its_examples_read_however_they_are_saved() {
    let page = include_str!("../../../../docs/graph-text.md");
    Op::NAMES.iter().for_each(|name| assert!(page.contains(&format!("`{name}`")), "{name}"));
    assert_eq!(examples().len(), 3);
    for text in examples() {
        let (function, lines) = (read(text), text.lines().collect::<Vec<_>>());
        round_trip(&function);
        for saved in [format!("\u{feff}{}", lines.join("\r\n")), lines.join("\r"), lines.join(" \t\u{a0}\n\n# é\n")] {
            assert!(is_graph(saved.as_bytes()));
            assert_eq!(read(&saved), function);
        }
    }
    assert!(is_graph(b"frit graph 2") && !is_graph(b"GGUF\xff") && !is_graph(b"frit graphs") && !is_graph(b""));
}

#[test]
fn a_stored_graph_cannot_hold_fused_ops() {
    for error in [read(FUSED).verify().unwrap_err(), parse(FUSED, &Weights::new()).unwrap_err()] {
        assert_eq!(error.to_string(), "project 'p': only the compiler may make this fused op");
    }
}

#[test]
fn every_bit_of_a_literal_survives() {
    let noise = &mut Noise::new(1);
    for &dtype in DType::ALL {
        let most = if dtype == DType::Bool { 2 } else { 256 };
        let mut bytes: Vec<u8> = (0..1 << 14).map(|_| noise.below(most) as u8).collect();
        if dtype.size() == 2 {
            bytes = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
        }
        let edges = [-0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -f64::NAN, 1e-45, 5e-324, f64::MAX];
        let graph = Graph::new();
        graph.output("edges", graph.constant(Tensor::from_f64(dtype, &[2, 4], edges)));
        for bytes in bytes.chunks(32 * dtype.size()) {
            graph.constant(Tensor::from_bytes(dtype, &[32], frit_base::Bytes::new(bytes.to_vec())).unwrap());
        }
        assert!(!round_trip(&graph.finish().unwrap()).contains('@'));
    }
}

#[test]
fn names_may_hold_anything() {
    let names =
        ["", "input", "scope", "f32", "div", "%1", "a b", "a/b", "/", "9", "\"\\\n\r\t\0#{}", "é\u{85}😀", "x+1"];
    for name in names {
        let graph = Graph::new();
        let x = graph.input(name, DType::F32, dims![name, 40]);
        let large = graph.constant(Noise::new(0).floats(&[40])).named(name);
        let y = graph.scope(name, || graph.scope(name, || (x + large).named(name)).relu().named(name));
        graph.output(name, y * graph.param("p", DType::F32, [1]).named(name));
        graph.cache(name, 1, 1, 1);
        let function = graph.finish().unwrap();
        round_trip(&function);
        for line in dot(&function).lines() {
            assert!(line.replace("\\\\", "").replace("\\\"", "").matches('"').count() % 2 == 0, "{line}");
        }
    }
}

#[test]
fn random_dims_round_trip() {
    fn dim(noise: &mut Noise, depth: usize) -> Dim {
        if depth == 0 {
            return dims!["a", "b c", 2, -3, 12, i64::MIN, i64::MAX].swap_remove(noise.below(7));
        }
        let (a, b) = (dim(noise, depth - 1), dim(noise, depth / 2));
        [&a + &b, &a - &b, &a * &b, &a / &b, &a % &b, a.at_most(&b), a.at_least(&b)][noise.below(7)].clone()
    }
    let (graph, noise) = (Graph::new(), &mut Noise::new(2));
    graph.output("x", graph.input("x", DType::U8, dims!["a", "b c"]));
    (0..3000).map(|index| dim(noise, index % 5)).filter(Dim::is_valid).for_each(|dim| _ = graph.size(dim));
    round_trip(&graph.finish().unwrap());
}

#[test]
fn the_table_holds_each_value_once_and_leaves_params_alone() {
    let (graph, noise) = (Graph::new(), &mut Noise::new(3));
    let [a, b, c] = [(); 3].map(|()| noise.floats(&[40]));
    graph.output("w", graph.param("w", DType::F32, [40]));
    [&a, &b, &a, &c].into_iter().for_each(|value| _ = graph.constant(value.clone()).named("w"));
    let mut weights = Weights::from([("old".into(), c.clone().into())]);
    print(&graph.finish().unwrap(), &mut weights);
    assert_eq!(weights, [("old", c), ("w.1", a), ("w.2", b)].map(|(name, value)| (name.into(), value.into())).into());
}

#[test]
fn mistakes_are_placed_and_near_names_suggested() {
    let cases = [
        ("y = rleu(rows)", "line 3, column 5: unknown op 'rleu'; did you mean 'relu'?"),
        ("y = relu(row)", "line 3, column 10: unknown value 'row'; did you mean 'rows'?"),
        ("y = cumsum(rows, axes=1)", "line 3, column 18: unknown attribute 'axes'; did you mean 'axis'?"),
        ("y = cumsum(rows)", "line 3, column 16: the attribute 'axis' is missing"),
        ("y = cumsum(rows, axis=0, axis=1)", "line 3, column 30: the attribute 'axis' is given twice"),
        ("y = relu(rows) : f32[2]", "line 3, column 18: relu 'y' gives f32[tokens, 2], not f32[2]"),
        ("y = matmul(rows, rows)", "line 3, column 1: matmul 'y' of f32[tokens, 2], f32[tokens, 2]: the inner"),
        ("y = iota(len=token)\noutput y = y", "line 3, column 14: iota 'y': no input has this size: unknown symbol"),
        ("rows = relu(rows)", "line 3, column 1: the value 'rows' is defined twice"),
        ("y = u8[2] {1, 256}", "line 3, column 15: '256' is not a value of u8"),
        ("y = f16[] {1e9}", "line 3, column 12: '1e9' is not a value of f16"),
        ("y = f32[] {nan:0x1}", "line 3, column 12: 'nan:0x1' is not a value of f32"),
        ("y = f32[9999999999] {1}", "line 3, column 21: f32[9999999999] needs 9999999999 values, not 1"),
        ("y = @w", "line 3, column 5: unknown weight 'w'"),
        ("ouput y = rows", "did you mean 'output'?"),
        ("scope a {\noutput y = rows", "line 4, column 16: expected '}', but the text ends"),
        ("output y = rows[1]", "line 3, column 12: 'rows' has 1 results"),
        ("", "the graph has no outputs"),
    ];
    for (body, wanted) in cases {
        let message = complaint(body).to_string();
        assert!(message.contains(wanted), "{message}");
    }
    assert_eq!(parse("frit graph 2", &Weights::new()).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let bodies = [
        "y = while(body={".repeat(100_000),
        "scope a {".repeat(100_000),
        format!("y = iota(len={}", "(".repeat(100_000)),
        format!("input y: f32[{}]", "1, ".repeat(17)),
        format!("input y: f32[{}]", "n".repeat(2000)),
        format!("input y: f32[{}1]", "(a + b + c + d)*".repeat(100)),
        "state s: keys f16[99999, 99999]".to_owned(),
    ];
    bodies.iter().for_each(|body| assert_eq!(complaint(body).kind(), ErrorKind::Limit, "{body:.40}"));
}

#[test]
fn damaged_text_is_refused_or_reads_as_a_graph_that_round_trips() {
    let texts = [examples(), vec![FUSED]].concat();
    let tokens = |text: &'static str| text.split_inclusive(|letter: char| !letter.is_alphanumeric());
    let spare: Vec<&str> =
        texts.iter().flat_map(|text| tokens(text)).chain(["-", "\"", "\\", "é", "0", "99999999999"]).collect();
    let (noise, mut accepted) = (&mut Noise::new(4), 0);
    for _ in 0..20_000 {
        let mut damaged: Vec<&str> = tokens(noise.pick(&texts)).collect();
        for _ in 0..=noise.below(2) {
            let at = noise.below(damaged.len() - 1);
            damaged.splice(at..at + noise.below(3), (0..noise.below(2)).map(|_| noise.pick(&spare)));
        }
        if let Ok(function) = parse_fused(&damaged.concat(), &Weights::new()) {
            round_trip(&function);
            accepted += 1;
        }
    }
    assert!((1000..19_000).contains(&accepted), "{accepted}");
}

#[test]
fn a_drawing_has_one_cluster_for_each_scope() {
    let graph = Graph::new();
    let x = graph.input("x", DType::F32, [1]);
    let y = graph.scope("a", || graph.scope("b", || x.relu())).abs();
    graph.output("y", graph.scope("a", || -y));
    let drawing = dot(&graph.finish().unwrap());
    assert_eq!(["subgraph", "{", "}", "->"].map(|mark| drawing.matches(mark).count()), [2, 3, 3, 4], "{drawing}");
}
