//! ONNX models, opened as they are and baked.

use frit::DType::{Bool, F32, I64};
use frit::{BakeOptions, ErrorKind, Model, ModelOptions, Quant, Result, Tensor, Tensors};
use frit_testing::models::onnx::Onnx;
use tempfile::TempDir;

use crate::assert_fails;

/// A model, as it is and baked.
struct Both {
    models: [Model; 2],
    /// Whether it is specialized as it runs.
    specializes: bool,
    folder: TempDir,
}

impl Both {
    fn of(model: Onnx) -> Self {
        let (folder, options) = (TempDir::new().unwrap(), ModelOptions::default().threads(1));
        let paths = ["m.onnx", "m.frit"].map(|name| folder.path().join(name));
        std::fs::write(&paths[0], model.to_bytes(19)).unwrap();
        std::fs::write(folder.path().join("data"), floats(&[10.0, 20.0]).bytes()).unwrap();
        frit::bake(&paths[0], &paths[1], &BakeOptions::default()).unwrap();
        let specializes = frit::inspect(&paths[1], &options).unwrap().entries.iter().all(|entry| entry.name != "run");
        Self { models: paths.map(|path| Model::open(path, &options).unwrap()), specializes, folder }
    }

    fn run<const N: usize>(&self, inputs: [(&str, Tensor); N]) -> Result<Tensors> {
        let [plain, baked] = self.models.each_ref().map(|model| model.run(inputs.clone()));
        assert_eq!(plain.as_ref().ok(), baked.as_ref().ok());
        plain
    }

    fn y<const N: usize>(&self, inputs: [(&str, Tensor); N]) -> Tensor {
        self.run(inputs).unwrap()["y"].clone()
    }
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::vector(values.to_vec())
}

fn matrix(rows: usize, columns: usize, values: &[f32]) -> Tensor {
    Tensor::new(&[rows, columns], values.to_vec()).unwrap()
}

fn ints(values: &[i64]) -> Tensor {
    Tensor::vector(values.to_vec())
}

fn vector_input() -> Onnx {
    Onnx::new().input("x", F32, "n")
}

#[test]
fn a_pad_may_crop_and_may_reflect_further_than_its_axis() {
    for (mode, x, pads, expected) in [
        ("constant", &[1.0, 2.0, 3.0, 4.0][..], [-1, 2], &[2.0, 3.0, 4.0, 0.0, 0.0][..]),
        ("constant", &[1.0, 2.0], [-3, 2], &[0.0]),
        ("reflect", &[5.0, 7.0], [2, 0], &[5.0, 7.0, 5.0, 7.0]),
        ("wrap", &[1.0, 2.0, 3.0], [-1, 3], &[2.0, 3.0, 2.0, 3.0, 2.0]),
    ] {
        let pad = |model: Onnx| Both::of(model.nodes("y = Pad x pads").text("mode", mode).outputs("y"));
        assert_eq!(pad(vector_input().list("pads", &pads)).y([("x", floats(x))]), floats(expected));
        assert_eq!(
            pad(vector_input().input("pads", I64, "2")).y([("x", floats(x)), ("pads", ints(&pads))]),
            floats(expected)
        );
    }
}

#[test]
fn a_resize_uses_the_given_scale() {
    let model = vector_input().weight("by", floats(&[2.5])).nodes("y = Resize x _ by").text("mode", "linear");
    let y = Both::of(model.outputs("y")).y([("x", floats(&[0.0, 1.0, 2.0]))]).to_f64();
    let expected = [0.0, 0.1, 0.5, 0.9, 1.3, 1.7, 2.0];
    assert!(y.len() == 7 && y.iter().zip(expected).all(|(y, expected)| (y - expected).abs() < 1e-6), "{y:?}");
}

#[test]
fn names_of_sizes_are_hints() {
    let model = Onnx::new().input("a", F32, "past").input("b", F32, "past").input("c", F32, "past+1");
    let model = model.input("d", F32, "a.b").nodes("j = Concat a b").int("axis", 0).nodes("k = Add j c; y = Mul k d");
    let model = Both::of(model.outputs("y"));
    let run = |c: &[f32], d: &[f32]| {
        model.run([("a", floats(&[1.0])), ("b", floats(&[2.0, 3.0])), ("c", floats(c)), ("d", floats(d))])
    };
    assert_eq!(run(&[1.0, 0.0, 1.0], &[2.0]).unwrap()["y"], floats(&[4.0, 4.0, 8.0]));
    assert_eq!(run(&[1.0], &[1.0, 2.0, 3.0]).unwrap()["y"], floats(&[2.0, 6.0, 12.0]));
    assert!(run(&[1.0, 2.0], &[1.0]).is_err());
}

#[test]
fn what_is_learned_of_one_slice_is_not_applied_to_another() {
    let model = vector_input().input("table", F32, "m").list("zero", &[0]);
    let model =
        model.nodes("n = Shape x; m = Shape table; head = Slice table zero n; sum = Add x head; y = Slice x zero m");
    let model = Both::of(model.outputs("y sum"));
    assert_eq!(model.y([("x", floats(&[1.0, 2.0])), ("table", floats(&[0.0; 5]))]), floats(&[1.0, 2.0]));
}

#[test]
fn axes_of_one_name_may_broadcast_unless_the_model_is_baked() {
    let model = vector_input().input("z", F32, "n").external("w", 1, "data", 0).nodes("s = Add x z; y = Add s w");
    let model = Both::of(model.outputs("y"));
    let [plain, baked] = &model.models;
    let inputs = |z: &[f32]| [("x", floats(&[1.0, 2.0])), ("z", floats(z))];
    assert_eq!(plain.run(inputs(&[1.0])).unwrap()["y"], floats(&[12.0, 13.0]));
    assert_fails(baked.run(inputs(&[1.0])), ErrorKind::Input, "input 'z' must be f32[n] with n = 2");
    assert!(model.run(inputs(&[1.0; 3])).is_err());
    assert_eq!(model.y(inputs(&[1.0, 2.0])), floats(&[12.0, 14.0]));
}

#[test]
fn a_nested_if_reads_outer_values_and_its_branches_may_differ_in_size_or_rank() {
    for (last, rank_differs) in [("z = Concat x minus", false), ("z = Unsqueeze minus zero", true)] {
        let inner = Onnx::new().nodes("minus = Neg x; w = If b");
        let inner = inner.graph("then_branch", Onnx::new().nodes(last).int("axis", 0).outputs("z"));
        let inner = inner.graph("else_branch", Onnx::new().outputs("minus")).outputs("w");
        let model = vector_input().input("a", Bool, "").input("b", Bool, "").list("zero", &[0]).nodes("y = If a");
        let model =
            model.graph("then_branch", inner).graph("else_branch", Onnx::new().nodes("z = Add x x").outputs("z"));
        let model = Both::of(model.outputs("y"));
        let y = |a, b| model.y([("x", floats(&[1.0, 2.0])), ("a", Tensor::scalar(a)), ("b", Tensor::scalar(b))]);
        assert_eq!(model.specializes, rank_differs);
        assert_eq!(
            y(true, true),
            if rank_differs { matrix(1, 2, &[-1.0, -2.0]) } else { floats(&[1.0, 2.0, -1.0, -2.0]) }
        );
        assert_eq!((y(true, false), y(false, true)), (floats(&[-1.0, -2.0]), floats(&[2.0, 4.0])));
    }
}

#[test]
fn a_fused_pattern_keeps_an_inner_value_that_is_an_output() {
    let model = Onnx::new().input("x", F32, "n 2").weight("w", matrix(2, 2, &[1.0, 2.0, 3.0, -4.0]));
    let model =
        model.weight("b", floats(&[1.0, 1.0])).nodes("p = MatMul x w; s = Add p b; y = Relu s").outputs("p s y");
    let outputs = Both::of(model).run([("x", matrix(1, 2, &[1.0, 1.0]))]).unwrap();
    assert_eq!(["p", "s", "y"].map(|name| outputs[name].to_f64()), [[4.0, -2.0], [5.0, -1.0], [5.0, 0.0]]);
}

#[test]
fn a_value_that_decides_an_axis_specializes_the_graph() {
    let model = Onnx::new().input("x", F32, "n 2").input("axes", I64, "k").external("w", 2, "data", 0);
    let model = Both::of(model.nodes("s = Add x w; y = ReduceSum s axes").int("keepdims", 0).outputs("y"));
    let sum = |axes: &[i64]| model.run([("x", matrix(2, 2, &[1.0, 2.0, 3.0, 4.0])), ("axes", ints(axes))]);
    let [source, out] = ["m.onnx", "small.frit"].map(|name| model.folder.path().join(name));
    assert_fails(
        frit::bake(source, out, &BakeOptions::default().quant(Quant::Q8_0)),
        ErrorKind::Unsupported,
        "rounded",
    );
    for _ in 0..2 {
        assert_eq!(sum(&[0]).unwrap()["y"], floats(&[24.0, 46.0]));
        assert_eq!(sum(&[-1]).unwrap()["y"], floats(&[33.0, 37.0]));
        assert_eq!(sum(&[0, 1]).unwrap()["y"], Tensor::scalar(70f32));
        assert_fails(sum(&[2]), ErrorKind::Graph, "no axis 2");
    }
}

#[test]
fn an_input_without_a_shape_takes_any_rank() {
    let model = Both::of(Onnx::new().open_inputs("x").nodes("y = Shape x").outputs("y"));
    assert_eq!(model.y([("x", floats(&[1.0]))]), ints(&[1]));
    assert_eq!(model.y([("x", matrix(0, 3, &[]))]), ints(&[0, 3]));
    assert_fails(model.run([]), ErrorKind::Input, "input 'x'");
}

#[test]
fn a_loop_runs_as_long_as_its_inputs_say_and_may_grow_what_it_carries() {
    let body = Onnx::new().open_inputs("i go all").nodes("more = Concat all x").int("axis", 0);
    let body = body.nodes("size = Size more; on = Less size limit").outputs("on more i");
    let model = vector_input().input("trips", I64, "").weight("limit", Tensor::scalar(6i64));
    let model = Both::of(model.nodes("y steps = Loop trips _ x").graph("body", body).outputs("y steps"));
    assert!(!model.specializes);
    for (trips, made) in [(0i64, 0), (1, 1), (9, 2)] {
        let outputs = model.run([("x", floats(&[1.0, 2.0])), ("trips", Tensor::scalar(trips))]).unwrap();
        assert_eq!(outputs["y"], floats(&[1.0, 2.0].repeat(made + 1)));
        assert_eq!(outputs["steps"], ints(&[0, 1][..made]));
    }
}

#[test]
fn a_loop_that_fills_a_sequence_is_written_out() {
    let body = Onnx::new().open_inputs("i go list").nodes("v = Gather x i; more = SequenceInsert list v zero");
    let model = vector_input().weight("zero", Tensor::scalar(0i64)).nodes("n = Size x; none = SequenceEmpty");
    let model = model.nodes("list = Loop n _ none").graph("body", body.outputs("go more"));
    let model = Both::of(model.nodes("y = ConcatFromSequence list").int("axis", 0).int("new_axis", 1).outputs("y"));
    assert_eq!(model.y([("x", floats(&[1.0, 2.0, 3.0]))]), floats(&[3.0, 2.0, 1.0]));
    assert_eq!(model.y([("x", floats(&[4.0]))]), floats(&[4.0]));
}

#[test]
fn a_scan_follows_its_axes_and_directions() {
    let body = Onnx::new().open_inputs("sum column").nodes("next = local.Join sum").int("along", 0);
    let body = body.nodes("total = Add next column").outputs("total total");
    let model = Onnx::new().input("x", F32, "2 n").weight("zeros", floats(&[0.0, 0.0]));
    let model = model.function("Join", Onnx::new().nodes("y = Concat x").passed("axis", "along"));
    let model = model.nodes("last y = Scan zeros x").graph("body", body).int("num_scan_inputs", 1);
    let settings = ["scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"];
    let model = Both::of(settings.iter().fold(model, |model, name| model.ints(name, &[1])).outputs("y"));
    assert!(!model.specializes);
    assert_eq!(
        model.y([("x", matrix(2, 3, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]))]),
        matrix(2, 3, &[6.0, 5.0, 3.0, 15.0, 11.0, 6.0])
    );
}
