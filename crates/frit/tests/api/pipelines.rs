//! Pipelines, starting from the example in their page of the docs.

use std::path::PathBuf;

use frit::{BakeOptions, Budget, DebugOptions, ErrorKind, Model, ModelOptions, Result, Tensor, TrainOptions};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Checkpoint, assert_fails};

const PAGE: &str = include_str!("../../../../docs/pipelines.md");

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    PAGE.split("```").filter_map(move |block| block.strip_prefix(language))
}

struct Example(TempDir);

impl Example {
    fn new() -> Self {
        let example = Self(tempfile::tempdir().unwrap());
        for (name, text) in ["text.txt", "denoise.txt", "decode.txt"].into_iter().zip(blocks("frit")) {
            example.write(name, text.trim_start());
        }
        example
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    /// Writes the description, with a new value at each path.
    fn with(&self, changes: Value) -> PathBuf {
        let mut description: Value = blocks("json").next().unwrap().parse().unwrap();
        for (path, value) in changes.as_object().unwrap() {
            let (parent, key) = path.rsplit_once('/').unwrap();
            description.pointer_mut(parent).unwrap()[key] = value.clone();
        }
        self.write("sampler.json", &description.to_string())
    }

    fn open(&self, changes: Value) -> Result<Model> {
        Model::open(self.with(changes), &ModelOptions::default().threads(1))
    }
}

/// The first pixel of an image that starts from zeros, and whose target is twice (8, 16).
fn sample(model: &Model, more: &[(&str, Tensor)]) -> Result<Vec<f32>> {
    let inputs = [("prompt", Tensor::vector(vec![1i64, 2])), ("latents", Tensor::new(&[3, 2], vec![0f32; 6])?)];
    let outputs = model.run(inputs.into_iter().chain(more.iter().cloned()))?;
    assert_eq!((outputs.len(), outputs["image"].shape()), (1, &[3, 2][..]));
    Ok(outputs["image"].values()?[..2].to_vec())
}

#[test]
fn the_example_runs_from_its_description_and_baked() {
    let (example, out) = (Example::new(), tempfile::tempdir().unwrap());
    let (source, baked) = (example.with(json!({})), out.path().join("sampler.frit"));
    assert_eq!(sample(&example.open(json!({})).unwrap(), &[]).unwrap(), [13.0, 26.0]);
    frit::bake(&source, &baked, &BakeOptions::default()).unwrap();
    for needed in [&source, &example.0.path().join("text.txt")] {
        assert_fails(frit::bake(&source, needed, &BakeOptions::default()), ErrorKind::Input, "will not replace");
    }
    drop(example);

    let model = Model::open(&baked, &ModelOptions::default()).unwrap();
    assert_eq!((model.tasks(), sample(&model, &[]).unwrap()), (&["run"][..], vec![13.0, 26.0]));
    let inspection = frit::inspect(&baked, &ModelOptions::default()).unwrap();
    let entry = &inspection.entries[0];
    assert_eq!(format!("{:?}", entry.outputs), r#"[("image", f32[pixels, 2])]"#);
    assert_eq!(entry.pipeline.as_ref().unwrap().stages[1].reads, ["sigma", "target", "latents"]);
    assert_eq!(inspection.file.unwrap().features, ["pipelines"]);

    let wide = [("prompt", Tensor::vector(vec![1i64])), ("latents", Tensor::new(&[1, 3], vec![0f32; 3]).unwrap())];
    assert_fails(model.run(wide), ErrorKind::Input, "input 'latents' must be f32[pixels, 2]");
    assert_fails(sample(&model, &[("sigma", Tensor::scalar(1f32))]), ErrorKind::Input, "'sigma'");
}

#[test]
fn a_run_can_choose_the_steps_and_stop_early() {
    let example = Example::new();
    let model = example.open(json!({"/inputs/sigmas": "f32[n]", "/loop/schedules/sigma": "sigmas"})).unwrap();
    let run = |sigmas: &[f32]| sample(&model, &[("sigmas", Tensor::vector(sigmas.to_vec()))]);
    assert_eq!(run(&[0.5, 0.5]).unwrap(), [12.0, 24.0]);
    assert_eq!(run(&[0.5, 0.0625, 1.0]).unwrap(), [8.5, 17.0]);
    assert_fails(run(&[]), ErrorKind::Limit, "0 steps");

    let counted = json!({"/inputs/sigma": "f32[]", "/inputs/n": "i64[]", "/loop": {"over": ["denoise"], "steps": "n"}});
    let model = example.open(counted).unwrap();
    let run = |n: i64| sample(&model, &[("sigma", Tensor::scalar(0.5f32)), ("n", Tensor::scalar(n))]);
    assert_eq!(run(3).unwrap(), [14.0, 28.0]);
    [-1, 10_001, i64::MAX].into_iter().for_each(|n| assert_fails(run(n), ErrorKind::Limit, "1 to 10000"));

    let model = example.open(json!({"/inputs/n": "i64[]", "/loop/steps": "n"})).unwrap();
    assert_fails(sample(&model, &[("n", Tensor::scalar(2i64))]), ErrorKind::Input, "'sigma' has 3 steps, not 2");
}

#[test]
fn stages_keep_equally_named_weights_apart() {
    let example = Example::new();
    example.write("scale.txt", "frit graph 1 input x: f32[n] param w: f32[] y = mul(x, w) output x = y");
    for (name, factor) in [("two", 2f32), ("five", 5.0)] {
        let weights = [("w".to_owned(), Tensor::scalar(factor))].into();
        frit::tensors::write_safetensors(example.0.path().join(name), &weights).unwrap();
    }
    let stage = |name, weights| json!({"name": name, "model": "scale.txt", "weights": weights});
    let source = example.with(json!({
        "/inputs": {"x": "f32[n]"}, "/outputs": {"x": "f32[any]"}, "/loop": null,
        "/stages": [stage("a", "two"), stage("b", "five"), stage("c", "two")],
    }));
    let baked = source.with_extension("frit");
    frit::bake(&source, &baked, &BakeOptions::default()).unwrap();
    let outputs = Model::open(&baked, &ModelOptions::default()).unwrap().run([("x", Tensor::vector(vec![1f32]))]);
    assert_eq!(outputs.unwrap()["x"].values::<f32>().unwrap(), [20.0]);
    let inspection = frit::inspect(&source, &ModelOptions::default()).unwrap();
    assert_eq!(Vec::from_iter(inspection.tensors().unwrap().into_keys()), ["a:w", "b:w"]);
}

#[test]
fn a_size_from_data_is_held_to_the_contract_in_each_run() {
    let example = Example::new();
    example.write("count.txt", "frit graph 1 input k: i64[] m = measure(k, size=m) y = iota(len=m) output y = y");
    let stages = json!([{"name": "count", "model": "count.txt"}]);
    let changes = json!({"/inputs": {"k": "i64[]"}, "/outputs": {"y": "i64[2]"}, "/stages": stages, "/loop": null});
    let model = example.open(changes).unwrap();
    assert_eq!(model.run([("k", Tensor::scalar(2i64))]).unwrap()["y"].values::<i64>().unwrap(), [0, 1]);
    assert_fails(model.run([("k", Tensor::scalar(3i64))]), ErrorKind::Input, "output 'y': should give i64[2]");
}

#[test]
fn a_faulty_description_is_refused_by_name() {
    let (example, language) = (Example::new(), Checkpoint::new());
    let documented = PAGE.lines().find(|line| line.starts_with("sampler.json: ")).unwrap();
    let cases = [
        (json!({"/inputs/latents": "f32[pixels, 3]"}), documented),
        (json!({"/inputs/prompt": "i32[tokens]"}), "stage 'text': input 'ids' must be i64[tokens]"),
        (json!({"/inputs/prompt": "i64[2*tokens]"}), "no input's whole axis"),
        (json!({"/inputs/prompt": "i64[n] input b: f32[]"}), "is not a type"),
        (json!({"/outputs/image": "f32[2*pixels, 2]"}), "output 'image' is declared as"),
        (json!({"/outputs/imgae": "f32[]"}), "did you mean 'image'"),
        (json!({"/stages/0/inputs/ids": "promt"}), "did you mean 'prompt'"),
        (json!({"/stages/0/inputs/idz": "prompt"}), "did you mean 'ids'"),
        (json!({"/stages/0/model": "sampler.json"}), "is a description itself"),
        (json!({"/stages/0/model": language.0.path()}), "keeps state"),
        (json!({"/stages/0/model": "no/such"}), "no such file"),
        (json!({"/stages/1/outputs/done": "latents"}), "two outputs"),
        (json!({"/stages/1/outputs/y": "prompt"}), "'prompt' enters a step as i64[tokens]"),
        (json!({"/stages/2/name": "text"}), "another stage has its name"),
        (json!({"/stages": []}), "needs a stage"),
        (json!({"/loop/over": ["text", "decode"]}), "follow one another"),
        (json!({"/loop/steps": 4}), "'sigma' has 3 steps, not 4"),
        (json!({"/loop/steps": -1}), "a whole number"),
        (json!({"/loop/schedules/sigma": vec![0.5; 10_001]}), "1 to 10000"),
        (json!({"/loop/schedules/sigma": [1e60]}), "cannot hold 1e60"),
        (json!({"/loop/schedules/target": [1, 2, 3]}), "the name of another value"),
        (json!({"/loop/until": "latents"}), "must be one bool"),
        (json!({"/loop/step": 3}), "unknown field `step`"),
        (json!({"/pipeline": 2}), "version 2"),
    ];
    for (changes, part) in cases {
        let error = example.open(changes).unwrap_err().to_string();
        assert!(error.contains(part), "{error} lacks {part}");
    }
    let twice = example.write("twice.json", r#"{"pipeline": 1, "inputs": {"a": "f32[]", "a": "i64[]"}}"#);
    assert_fails(Model::open(twice, &ModelOptions::default()), ErrorKind::Format, "'a' is given twice");
}

#[test]
fn what_needs_one_function_refuses_a_pipeline() {
    let example = Example::new();
    let (source, out) = (example.with(json!({})), example.0.path().join("out.frit"));
    let refuses = |result: Result<()>| assert_fails(result, ErrorKind::Unsupported, "a pipeline cannot");
    refuses(frit::bake(&source, &out, &BakeOptions::default().budget(Budget::Bits(4.0))).map(drop));
    refuses(frit::train(&source, &source, &out, &TrainOptions::default()).map(drop));
    refuses(
        frit::debug(&source, &ModelOptions::default().device(frit::Device::Cpu), &DebugOptions::default()).map(drop),
    );
}
