//! ONNX files: what is refused, where their data may lie, and how their sizes come out.

use std::fs;

use frit_base::{ErrorKind, Result};
use frit_ir::DType::{Bool, F32, I64};
use frit_ir::{Function, Interpreter, Tensor};
use frit_package::Package;
use frit_testing::Noise;
use frit_testing::models::onnx::{Message, Onnx, blank_tensor};
use tempfile::TempDir;

use crate::{assert_refused, import};

fn open(bytes: &[u8]) -> Result<Package> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("model.ONNX"), bytes).unwrap();
    import(&folder.path().join("model.ONNX"))
}

fn function(model: &Onnx) -> Function {
    open(&model.to_bytes(18)).unwrap().function("main").unwrap().clone()
}

fn run(function: &Function, inputs: &[Tensor]) -> Vec<Vec<f64>> {
    Interpreter::default().run(function, inputs).unwrap().iter().map(Tensor::to_f64).collect()
}

fn labels(function: &Function) -> Vec<&str> {
    function.nodes().iter().filter(|node| !node.op.is_leaf()).map(|node| node.op.label()).collect()
}

#[test]
fn one_error_lists_every_unsupported_op() {
    let branch = |op| Onnx::new().nodes(&format!("z = {op} x")).outputs("z");
    let model = Onnx::new().input("x", Bool, "").function("F", Onnx::new().nodes("y = InFunction x"));
    let model = model.nodes("a = com.acme.Top x; b = local.F x; c = If x");
    let model = model.graph("then_branch", branch("InBranch")).graph("else_branch", branch("InBranch")).outputs("c");
    assert_refused(open(&model.to_bytes(18)), ErrorKind::Unsupported, ": InBranch, InFunction, com.acme.Top");
}

#[test]
fn a_wrong_model_is_refused_with_the_cause() {
    let with = |nodes| Onnx::new().input("x", F32, "2 3").list("s", &[4]).nodes(nodes).outputs("y");
    let plain = with("y = Neg x");
    for opset in [6, 99] {
        assert_refused(open(&plain.to_bytes(opset)), ErrorKind::Unsupported, &format!("opset {opset}"));
    }
    assert_refused(open(&plain.to_bytes(18)[..20]), ErrorKind::Format, "truncated");
    assert_refused(open(b""), ErrorKind::Format, "not an ONNX model");
    for (model, kind, words) in [
        (with("y = Neg z"), ErrorKind::Format, "Neg 'y': no input, initializer or earlier node gives 'z'"),
        (with("y = Reshape x s"), ErrorKind::Graph, "6 elements cannot take the shape [4]"),
        (with("y = Concat x x").text("axis", "0"), ErrorKind::Format, "attribute 'axis'"),
        (with("y z = Neg x"), ErrorKind::Format, "no output 1"),
        (plain.field(5, blank_tensor("w", 1, &[3]).part(9, [0; 8])), ErrorKind::Format, "'w': has 8 bytes"),
    ] {
        assert_refused(open(&model.to_bytes(18)), kind, words);
    }
}

#[test]
fn nesting_and_size_have_limits() {
    let call = |name: &str| Onnx::new().input("x", F32, "1").nodes(&format!("y = local.{name} x")).outputs("y");
    let endless = call("F").function("F", Onnx::new().nodes("y = local.F x"));
    assert_refused(open(&endless.to_bytes(18)), ErrorKind::Limit, "nested more than 32 deep");

    let doubling = (1..30).fold(call("F29").function("F0", Onnx::new().nodes("y = Neg x")), |model, level| {
        let inner = format!("local.F{}", level - 1);
        model.function(&format!("F{level}"), Onnx::new().nodes(&format!("a = {inner} x; y = {inner} a")))
    });
    assert_refused(open(&doubling.to_bytes(18)), ErrorKind::Limit, "more than 1048576 nodes");

    let nested = |depth| {
        let plain = || Onnx::new().nodes("y = Not c").outputs("y");
        let wrap = |inner, _| {
            Onnx::new().nodes("y = If c").graph("then_branch", inner).graph("else_branch", plain()).outputs("y")
        };
        open(&(0..depth).fold(plain(), wrap).input("c", Bool, "").to_bytes(18))
    };
    assert_eq!(run(nested(30).unwrap().function("main").unwrap(), &[Tensor::scalar(true)]), [[0.0]]);
    assert_refused(nested(200), ErrorKind::Limit, "nested");
}

#[test]
fn external_data_lies_beside_the_model_and_never_outside_its_folder() {
    let root = TempDir::new().unwrap();
    let (folder, values) = (root.path().join("model"), Tensor::vector(vec![9f32, 1.0, 2.0]));
    fs::create_dir_all(folder.join("data")).unwrap();
    for path in [folder.join("data/w.bin"), root.path().join("outside.bin")] {
        fs::write(path, values.bytes()).unwrap();
    }
    let from = |location: &str, offset| {
        fs::write(folder.join("m.onnx"), Onnx::new().external("w", 2, location, offset).outputs("w").to_bytes(18))
            .unwrap();
        import(&folder.join("m.onnx"))
    };
    let package = from("./data/w.bin", 4).unwrap();
    let main = package.function("main").unwrap();
    assert_eq!(run(main, &[]), [[1.0, 2.0]]);
    let weight = main.constant(main.outputs[0].1).unwrap().to_tensor().unwrap();
    assert_eq!(weight.bytes().as_ptr(), package.sources[0].1[4..].as_ptr(), "the weight is a view of its file");

    assert_refused(from("data/w.bin", 8), ErrorKind::Format, "truncated");
    assert_refused(from("absent.bin", 0), ErrorKind::NotFound, "absent.bin");
    for outside in ["../outside.bin", "data/../../outside.bin", root.path().join("outside.bin").to_str().unwrap()] {
        assert_refused(from(outside, 0), ErrorKind::Format, "not inside the model's folder");
    }
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(root.path().join("outside.bin"), folder.join("link.bin")).unwrap();
        assert_refused(from("link.bin", 0), ErrorKind::Format, "link out of the model's folder");
    }
}

#[test]
fn listed_narrow_and_sparse_tensors_are_read() {
    let listed = |name, code, len, ints: &[i64]| {
        ints.iter().fold(blank_tensor(name, code, &[len]), |it, &int| it.number(5, int))
    };
    let sparse = Message::default().part(1, listed("sparse", 6, 2, &[7, 8])).number(3, 2).number(3, 2);
    let sparse = sparse.part(2, blank_tensor("", 7, &[2, 2]).part(9, Tensor::vector(vec![0i64, 1, 1, 0]).bytes()));
    let model = Onnx::new()
        .field(15, sparse)
        .field(5, listed("i16", 5, 2, &[-3, 300]))
        .field(5, listed("f16", 10, 1, &[0xc100]));
    let model = model.field(5, listed("i4", 22, 3, &[0x78, 0x0f])).field(5, listed("f8", 17, 3, &[0x7e, 0x81, 0x38]));
    let model =
        model.field(5, listed("f6", 27, 5, &[1, 8, 31, 63, 9])).weight("x", Tensor::vector(vec![0.3f32, -17.0, 1e3]));
    let model = model.nodes("rounded = Cast x").int("to", 17).outputs("sparse i16 f16 i4 f8 f6 rounded");
    let expected: [&[f64]; 7] = [
        &[0.0, 7.0, 8.0, 0.0],
        &[-3.0, 300.0],
        &[-2.5],
        &[-8.0, 7.0, -1.0],
        &[448.0, -1.0 / 512.0, 1.0],
        &[0.125, 1.0, 7.5, -7.5, 1.125],
        &[0.3125, -16.0, 448.0],
    ];
    assert_eq!(run(&function(&model), &[]), expected);
}

#[test]
fn shape_arithmetic_becomes_dims_and_sizes_that_meet_become_one() {
    let model = Onnx::new().input("x", F32, "batch length 6").input("mask", F32, "batch length 1");
    let model =
        model.weight("table", Noise::new(0).floats(&[9, 6])).list("zero", &[0]).list("one", &[1]).list("two", &[2]);
    let model = model.list("open", &[-1]).nodes("s = Shape x; n = Gather s one; w = Gather s two; half = Div w two");
    let model = model.nodes("rows = Slice table zero n; a = Add x rows; b = Mul a mask; t = Concat open n two half");
    let function = function(&model.int("axis", 0).nodes("y = Reshape b t").outputs("y"));
    assert_eq!(labels(&function), ["slice", "add", "mul", "reshape"]);
    assert_eq!(function.inputs()[1].1.to_string(), "f32[batch, length, 1]");
    assert_eq!(function.ty(function.outputs[0].1).to_string(), "f32[batch, length, 2, 3]");
}

/// Every mix of constant and given bounds, on a fixed axis and an open one, against the rule in ONNX's specification.
#[test]
fn a_slice_is_the_same_however_much_of_it_is_known() {
    let bounds = [i64::MIN, -4, -3, -1, 0, 1, 3, 4, i64::MAX];
    let mut noise = Noise::new(0);
    for _ in 0..600 {
        let (start, end, step) = (noise.pick(&bounds), noise.pick(&bounds), noise.pick(&[1i64, 1, 2, -1, -2]));
        let len = noise.pick(&[0i64, 1, 3, 5]);
        let axis = if noise.below(2) == 0 { len.to_string() } else { "n".into() };
        let (mut model, mut inputs) = (Onnx::new().input("x", I64, &axis), vec![Tensor::vector((0..len).collect())]);
        for (name, bound) in [("start", start), ("end", end)] {
            let is_given = noise.below(3) == 0;
            inputs.extend(is_given.then(|| Tensor::vector(vec![bound])));
            model = if is_given { model.input(name, I64, "1") } else { model.list(name, &[bound]) };
        }
        let model = model.list("step", &[step]).nodes("y = Slice x start end _ step").outputs("y");
        let place =
            |at: i64, least: i64| (if at < 0 { at + len } else { at }).max(least).min(len - i64::from(step < 0));
        let (first, stop) = (place(start, 0), place(end, -i64::from(step < 0)));
        let expected = (0..).map(|index| first + index * step).take_while(|at| (stop - at) * step > 0);
        let expected = Vec::from_iter(expected.map(|at| at as f64));
        assert_eq!(run(&function(&model), &inputs), [expected], "{start}:{end}:{step} of {len} as {axis}");
    }
}

#[test]
fn a_mutated_file_is_an_error_or_a_sound_package() {
    let (samples, mut noise, mut accepted) = (Onnx::samples(), Noise::new(0), 0);
    samples.iter().for_each(|bytes| assert!(open(bytes).unwrap().function("main").is_ok()));
    for _ in 0..1500 {
        let mut bytes = noise.pick(&samples);
        for _ in 0..=noise.below(2) {
            let at = noise.below(bytes.len());
            let choices = [0, 0xff, 0x7f, noise.below(8) as u8, noise.below(256) as u8, noise.pick(&bytes)];
            bytes[at] = noise.pick(&choices);
        }
        if let Ok(package) = open(&bytes) {
            package.functions.values().for_each(|function| function.verify().unwrap());
            accepted += 1;
        }
    }
    assert!(accepted > 50, "only {accepted} mutations got past the parser");
}
