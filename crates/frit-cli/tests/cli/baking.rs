use std::fs;

use frit::{Tensor, tensors};

use crate::{Folder, json, stdout};

impl Folder {
    /// The bytes of the logits that a model gives.
    fn logits(&self, model: &str) -> Vec<u8> {
        self.input("input_ids", &[1, 5], &[1, 9, 4, 4, 70]);
        stdout(self.frit(&format!("run {model} -i in.safetensors -o out.safetensors")).env("SECRET", "open sesame"));
        fs::read(self.path("out.safetensors")).unwrap()
    }

    fn error(&self, arguments: &str) -> String {
        String::from_utf8(self.frit(arguments).env("SECRET", "wrong").assert().code(1).get_output().stderr.clone())
            .unwrap()
    }
}

#[test]
fn every_container_gives_the_bits_of_its_source_and_converts_to_the_others() {
    let folder = Folder::new();
    let wanted = folder.logits("tiny.gguf --quant q4_0");
    stdout(&mut folder.frit("bake tiny.gguf --quant q4_0 -o flat.frit"));
    for (from, to) in [("flat", "zip"), ("zip", "dir"), ("dir", "flat")] {
        assert!(folder.logits(&format!("{from}.frit")) == wanted, "{from}");
        stdout(&mut folder.frit(&format!("verify {from}.frit")));
        let first = fs::read(folder.path("flat.frit")).unwrap();
        stdout(&mut folder.frit(&format!("bake {from}.frit --container {to} -o {to}.frit")));
        assert!(fs::read(folder.path("flat.frit")).unwrap() == first, "the round trip changed the file");
    }
    let reply = |model: &str| stdout(&mut folder.frit(&format!("chat {model} hello --max-tokens 9 --temperature 0")));
    assert_eq!(reply("flat.frit"), reply("tiny.gguf --quant q4_0"));
    assert_eq!(json(&mut folder.frit("tokenize zip.frit hello")), json(&mut folder.frit("tokenize tiny hello")));
}

#[test]
fn profiles_and_switches_choose_the_passes() {
    let folder = Folder::new();
    let passes = |flags: &str| {
        let report = json(&mut folder.frit(&format!("bake tiny -o out.frit {flags}")));
        folder.logits("out.frit");
        report["passes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|pass| pass["pass"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(passes("--opt merge"), "");
    assert_eq!(passes("--opt fold --no-simplify"), "bind transposes fold dead-code");
    assert_eq!(
        passes("--opt SIZE --no-zeros"),
        "bind transposes fold codes share raise layout affine dead-units ternary quantize simplify dead-code"
    );
    assert_eq!(json(&mut folder.frit("inspect out.frit"))["weights"][0]["encoding"], "q8_0");
    stdout(&mut folder.frit("bake out.frit -o out.frit --weights-policy f32"));
    assert_eq!(json(&mut folder.frit("inspect out.frit"))["weights"][0]["encoding"], "f32");
    assert!(folder.error("bake tiny -o out.frit --quant q4_0 --no-bind").contains("without the pass 'bind'"));
}

#[test]
fn a_sealed_file_needs_its_password_everywhere() {
    let folder = Folder::new();
    let with_secret = |arguments: &str| {
        stdout(folder.frit(&format!("{arguments} --password-env SECRET")).env("SECRET", "open sesame"))
    };
    with_secret("bake tiny -o sealed.frit");
    assert!(folder.logits("sealed.frit --password-env SECRET") == folder.logits("tiny"));
    for command in ["inspect", "verify", "tokenize", "bench", "bake -o other.frit", "decrypt -o other.frit"] {
        assert!(folder.error(&format!("{command} sealed.frit")).contains("a password is needed"), "{command}");
    }
    assert!(folder.error("inspect sealed.frit --password-env SECRET").contains("password"));
    with_secret("decrypt sealed.frit -o open.frit");
    stdout(&mut folder.frit("bake tiny -o plain.frit"));
    assert!(fs::read(folder.path("open.frit")).unwrap() == fs::read(folder.path("plain.frit")).unwrap());
}

#[test]
fn linked_weights_are_not_copied_and_must_not_change() {
    let folder = Folder::new();
    let report = json(&mut folder.frit("bake tiny.gguf -o linked.frit --link-weights"));
    assert!(report["file_size"].as_u64().unwrap() < report["after"]["bytes"].as_u64().unwrap() / 4);
    // Folding gains rounds f32 weights, and a link cannot do it.
    stdout(&mut folder.frit("bake tiny.gguf -o copied.frit --no-scales"));
    assert!(folder.logits("linked.frit") == folder.logits("copied.frit"));
    let mut bytes = fs::read(folder.path("tiny.gguf")).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(folder.path("tiny.gguf"), bytes).unwrap();
    assert!(folder.error("run linked.frit -i in.safetensors").contains("tiny.gguf"));
}

#[test]
fn a_flipped_byte_in_a_weight_is_an_error_that_names_it() {
    let folder = Folder::new();
    stdout(&mut folder.frit("bake tiny -o tiny.frit"));
    folder.logits("tiny.frit");
    let mut bytes = fs::read(folder.path("tiny.frit")).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 4;
    fs::write(folder.path("tiny.frit"), bytes).unwrap();
    for command in ["run tiny.frit -i in.safetensors", "verify tiny.frit", "bake tiny.frit -o again.frit"] {
        let message = folder.error(command);
        assert!(message.contains(".weight") && message.contains("damaged"), "{message}");
    }
}

#[test]
fn a_graph_in_text_form_bakes_with_its_weights() {
    let folder = Folder::new();
    let graph = frit::Graph::new();
    let (x, weight) =
        (graph.input("x", frit::DType::F32, frit::dims!["rows", 2]), graph.param("weight", frit::DType::F32, [2, 1]));
    graph.output("y", x.matmul(weight) * 2.0);
    frit::bake_graph(
        &graph,
        [("weight", Tensor::new(&[2, 1], vec![0.0f32; 2]).unwrap())],
        folder.path("built.frit"),
        &frit::BakeOptions::default().profile(frit::Profile::Merge),
    )
    .unwrap();
    fs::write(folder.path("graph.txt"), stdout(&mut folder.frit("inspect built.frit --graph"))).unwrap();

    let write = |file: &str, name: &str, shape: &[usize], values: [f32; 2]| {
        tensors::write_safetensors(
            folder.path(file),
            &[(name.into(), Tensor::new(shape, values.to_vec()).unwrap())].into(),
        )
        .unwrap();
    };
    write("w.safetensors", "weight", &[2, 1], [10.0, 100.0]);
    write("x.safetensors", "x", &[1, 2], [1.0, 2.0]);
    stdout(&mut folder.frit("bake graph.txt --weights w.safetensors -o graph.frit --author Someone --license MIT"));
    stdout(&mut folder.frit("run graph.frit -i x.safetensors -o y.safetensors"));
    assert_eq!(tensors::read_safetensors(folder.path("y.safetensors")).unwrap()["y"].values::<f32>().unwrap(), [420.0]);

    let shown = stdout(&mut folder.frit("inspect graph.frit"));
    assert!(
        ["Someone", "MIT", "x: f32[rows, 2]", "y: f32[rows, 1]"].iter().all(|part| shown.contains(part)),
        "{shown}"
    );
    assert!(stdout(&mut folder.frit("inspect graph.frit --dot")).starts_with("digraph"));
    assert!(folder.error("bake graph.txt -o graph.frit").contains("param 'weight' has no value"));
    write("w.safetensors", "wieght", &[2, 1], [0.0; 2]);
    assert!(folder.error("bake graph.txt --weights w.safetensors -o graph.frit").contains("did you mean 'weight'?"));
}

#[test]
fn a_printed_graph_can_be_edited_and_run_with_its_models_weights() {
    let folder = Folder::new();
    stdout(&mut folder.frit("bake tiny --quant q4_0 -o tiny.frit"));
    for model in ["tiny", "tiny.gguf", "tiny.frit"] {
        let text = stdout(&mut folder.frit(&format!("inspect {model} --graph")));
        fs::write(folder.path("same.txt"), &text).unwrap();
        fs::write(folder.path("edited.txt"), text.replace("silu", "relu")).unwrap();
        stdout(&mut folder.frit(&format!("bake same.txt --weights {model} -o same.frit")));
        assert!(folder.logits("same.frit") == folder.logits(model), "{model}");
        assert!(folder.logits(&format!("edited.txt --weights {model}")) != folder.logits(model), "{model}");
    }
}

#[test]
fn a_bake_replaces_neither_its_source_nor_what_is_no_file() {
    let folder = Folder::new();
    for source in ["tiny.gguf -o tiny.gguf", "tiny -o tiny/model.safetensors"] {
        assert!(folder.error(&format!("bake {source}")).contains("which the model is read from"));
    }
    folder.logits("tiny.gguf");
    assert!(folder.error("run tiny.gguf -i in.safetensors -o tiny").contains("not a regular file"));
    assert!(folder.error("bake tiny -o out.frit --quant q8_0 --no-quantize").contains("needs the pass 'quantize'"));
}

#[test]
fn a_budget_is_met_measured_and_shown() {
    let folder = Folder::new();
    std::fs::write(folder.path("text.txt"), "It was a dark and stormy night. ".repeat(4)).unwrap();
    let report = json(&mut folder.frit("bake tiny -o small.frit --size 0.2MB --calibration-tokens 256"));
    assert!((190_000..=200_000).contains(&folder.path("small.frit").metadata().unwrap().len()));
    assert_eq!(json(&mut folder.frit("inspect small.frit"))["card"]["fidelity"], report["fidelity"]);
    assert!(stdout(&mut folder.frit("inspect small.frit")).contains("KL divergence mean 0."));

    let divergence = |model: &str| {
        json(&mut folder.frit(&format!("eval {model} --against tiny --text text.txt")))["mean_kl"].as_f64()
    };
    assert!(divergence("small.frit") > Some(0.0) && divergence("tiny") == Some(0.0));
    assert!(json(&mut folder.frit("bake tiny -o q8.frit --quant q8_0 --no-measure"))["fidelity"].is_null());
    for wrong in ["--size big", "--size 1MB --bits 4", "--bits 4 --quant q4_0"] {
        folder.frit(&format!("bake tiny -o small.frit {wrong}")).assert().code(2);
    }
}

#[test]
fn a_pipeline_is_baked_beside_a_language_model_and_inspected() {
    let folder = Folder::new();
    let description = r#"{
        "pipeline": 1, "inputs": {"x": "i64[n]"}, "outputs": {"x": "i64[n]"},
        "stages": [{"name": "double", "model": "double.txt"}], "loop": {"over": ["double"], "steps": 3}
    }"#;
    std::fs::write(folder.path("p.json"), description).unwrap();
    std::fs::write(folder.path("double.txt"), "frit graph 1 input x: i64[k] y = add(x, x) output x = y").unwrap();
    folder.frit("bake tiny --with p.json -o both.frit").assert().success();
    let shown = stdout(&mut folder.frit("inspect both.frit"));
    for line in ["generate: function", "run: pipeline", "x: i64[n]", "double: x -> x", "over double; 3 steps"] {
        assert!(shown.contains(line), "{shown}");
    }
    folder.input("x", &[2], &[1, 2]);
    assert_eq!(stdout(&mut folder.frit("run both.frit -i in.safetensors -o out.safetensors")), "x: i64[2]\n");
    let outputs = frit::tensors::read_inputs(&[folder.path("out.safetensors")]).unwrap();
    assert_eq!(outputs[0].1.values::<i64>().unwrap(), [8, 16]);
}
