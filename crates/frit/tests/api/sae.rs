//! Sparse autoencoders: training one, running it, and splicing it in.

use std::path::{Path, PathBuf};

use frit::{
    BakeOptions, DType, ErrorKind, GenerateOptions, Graph, Model, ModelOptions, Prefix, Profile, Quant, Result, Tensor,
    Tensors, TrainOptions, dims,
};
use frit_testing::Noise;
use frit_testing::models::{Bert, Llama, Variant};

use crate::{Checkpoint, assert_fails, tokens};

const SHAPE: [usize; 2] = [4, 12];

fn ids() -> Tensors {
    let ids = tokens(1, SHAPE[0] * SHAPE[1]).into_iter().map(|id| i64::from(id % 50)).collect();
    [("input_ids".into(), Tensor::new(&SHAPE, ids).unwrap())].into()
}

fn on(value: &str) -> TrainOptions {
    TrainOptions::default().sae(value.to_owned()).sae_features(64).sae_active(5).steps(2)
}

/// Trains on `data`, and gives the autoencoder's file and the losses.
fn train(model: &Path, data: &Tensors, options: &TrainOptions) -> Result<(PathBuf, Vec<f32>)> {
    let folder = if model.is_dir() { model } else { model.parent().unwrap() };
    let apart = tempfile::tempdir().unwrap();
    let (file, out) = (apart.path().join("data.safetensors"), folder.join("sae.frit"));
    frit::tensors::write_safetensors(&file, data)?;
    frit::train(model, file, &out, options).map(|report| (out, report.losses))
}

fn open(model: impl AsRef<Path>, sae: &Path, features: bool) -> Result<Model> {
    Model::open(model, &ModelOptions::default().threads(1).sae(sae.to_owned()).sae_output(features))
}

fn floats<'a>(outputs: &'a Tensors, name: &str) -> &'a [f32] {
    outputs[name].values().unwrap()
}

#[track_caller]
fn assert_near(found: &[f32], wanted: &[f32]) {
    assert_eq!(found.len(), wanted.len());
    assert!(found.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-4), "{found:?} is not {wanted:?}");
}

/// `y` is the sum of each row of `hidden`, which is `x` through a matmul and then doubled.
fn write_graph(path: &Path, profile: Profile) {
    let graph = Graph::new();
    let x = graph.input("x", DType::F32, dims!["batch", "places", 3]);
    let hidden = (x.linear(graph.param("weight", DType::F32, [8, 3])).named("product") * 2.0).tanh();
    graph.output("y", hidden.named("hidden").sum(2));
    graph.output("copy", hidden.stop_gradient());
    let weights = [("weight", Noise::new(1).floats(&[8, 3]))];
    frit::bake_graph(&graph, weights, path, &BakeOptions::default().profile(profile)).unwrap();
}

#[test]
fn it_learns_and_a_splice_computes_what_it_does_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (model, x) = (folder.path().join("model.frit"), Noise::new(2).floats(&[32, 5, 3]));
    write_graph(&model, Profile::Merge);
    let data: Tensors = [("x".into(), x)].into();
    let mut options = on("hidden").sae_active(3).steps(200);
    options.trainer.learning_rate = Some(0.01);
    let (sae, losses) = train(&model, &data, &options).unwrap();
    assert!(losses[199] < losses[0] / 10.0, "{losses:?}");

    let plain = Model::open(&model, &ModelOptions::default()).unwrap().run(data.clone()).unwrap();
    let hidden = Tensor::new(&[160, 8], floats(&plain, "copy").to_vec()).unwrap();
    let alone = Model::open(&sae, &ModelOptions::default()).unwrap().run([("activations", hidden)]).unwrap();
    let active = |row: &[f32]| row.iter().filter(|&&feature| feature != 0.0).count();
    assert_eq!(floats(&alone, "features").chunks(64).map(active).max(), Some(3));
    let (rebuilt, hidden) = (floats(&alone, "reconstruction"), floats(&plain, "copy"));
    let left: f32 = rebuilt.iter().zip(hidden).map(|(a, b)| (a - b) * (a - b)).sum();
    assert!(left < 2.0 * losses[199] * hidden.iter().map(|value| value * value).sum::<f32>());
    let weights = frit::inspect(&sae, &ModelOptions::default()).unwrap().tensors().unwrap();
    let lengths = floats(&weights, "sae.decoder").chunks(8).map(|row| row.iter().map(|it| it * it).sum());
    assert_near(&Vec::from_iter(lengths), &[1.0; 64]);

    let beside = open(&model, &sae, true).unwrap().run(data.clone()).unwrap();
    assert_eq!((beside["features"].shape(), &beside["y"]), (&[32, 5, 64][..], &plain["y"]));
    assert_near(floats(&beside, "features"), floats(&alone, "features"));
    let through = open(&model, &sae, false).unwrap().run(data).unwrap();
    assert_near(floats(&through, "y"), &Vec::from_iter(rebuilt.chunks(8).map(|row| row.iter().sum())));
}

#[test]
fn a_language_model_gives_features_for_each_token() {
    for (checkpoint, value) in [(Checkpoint::new(), "layer1"), (Checkpoint::of(Variant::Hybrid), "layer0/attention")] {
        let (sae, _) = train(checkpoint.0.path(), &ids(), &on(value)).unwrap();
        let (plain, beside) = (checkpoint.model().run(ids()).unwrap(), open(&checkpoint.0, &sae, true).unwrap());
        let outputs = beside.run(ids()).unwrap();
        assert_eq!(outputs["features"].shape(), [SHAPE[0], SHAPE[1], 64]);
        assert!(floats(&outputs, "features").chunks(64).all(|row| row.iter().filter(|&&it| it > 0.0).count() == 5));
        assert_near(floats(&outputs, "logits"), floats(&plain, "logits"));
        assert_eq!(beside.run_in_chunks(ids(), 5).unwrap(), outputs);
        assert_ne!(open(&checkpoint.0, &sae, false).unwrap().run(ids()).unwrap(), plain);
    }
}

#[test]
fn so_does_an_encoder() {
    let folder = tempfile::tempdir().unwrap();
    Bert::Embedder.write_checkpoint(folder.path());
    let (sae, _) = train(folder.path(), &ids(), &on("last_hidden_state")).unwrap();
    let outputs = open(&folder, &sae, true).unwrap().run(ids()).unwrap();
    let hidden = Tensor::new(&[48, Bert::WIDTH], floats(&outputs, "last_hidden_state").to_vec()).unwrap();
    let alone = Model::open(&sae, &ModelOptions::default()).unwrap().run([("activations", hidden)]).unwrap();
    assert_eq!(outputs["features"].shape(), [SHAPE[0], SHAPE[1], 64]);
    assert_near(floats(&outputs, "features"), floats(&alone, "features"));
}

#[test]
fn it_fits_other_bakes_of_its_model_and_no_other_model() {
    let (checkpoint, other) = (Checkpoint::new(), tempfile::tempdir().unwrap());
    let (sae, _) = train(checkpoint.0.path(), &ids(), &on("layer0")).unwrap();
    let baked = other.path().join("baked.frit");
    for options in [BakeOptions::default(), BakeOptions::default().quant(Quant::Q4_0).measure(false)] {
        frit::bake(&checkpoint.0, &baked, &options).unwrap();
        open(&baked, &sae, false).unwrap().run(ids()).unwrap();
    }
    assert_fails(open(&checkpoint.0, &baked, false), ErrorKind::Format, "not a sparse autoencoder");
    Llama { seed: 2, ..Llama::default() }.write_checkpoint(other.path());
    assert_fails(open(&other, &sae, false), ErrorKind::Input, "another model: here it differs by");
    Llama { width: 64, ..Llama::default() }.write_checkpoint(other.path());
    assert_fails(open(&other, &sae, true), ErrorKind::Input, "rows of 96 elements, and here it has rows of 64");
}

#[test]
fn a_value_that_a_bake_has_scaled_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let [merged, folded] = ["merged.frit", "folded.frit"].map(|name| folder.path().join(name));
    write_graph(&merged, Profile::Merge);
    write_graph(&folded, Profile::Exact);
    let (sae, _) = train(&merged, &[("x".into(), Noise::new(2).floats(&[1, 1, 3]))].into(), &on("product")).unwrap();
    open(&merged, &sae, false).unwrap();
    assert_fails(open(&folded, &sae, false), ErrorKind::Input, "its bake has folded the value away");
}

#[test]
fn no_prompt_crosses_the_splice() {
    let (checkpoint, folder) = (Checkpoint::endless(), tempfile::tempdir().unwrap());
    let (sae, _) = train(checkpoint.0.path(), &ids(), &on("layer0")).unwrap();
    let (baked, saved) = (folder.path().join("baked.frit"), folder.path().join("saved.prompt"));
    let prefix = Prefix::Text("Frit is glass that has been melted".into());
    frit::bake(&checkpoint.0, &baked, &BakeOptions::default().prefixes([prefix.clone()])).unwrap();
    let cached = |model: &Model| {
        let options = GenerateOptions::default().max_tokens(2);
        model
            .generate("Frit is glass that has been melted and ground", &options)
            .unwrap()
            .reply()
            .unwrap()
            .cached_tokens
    };
    let (plain, spliced) = (Model::open(&baked, &ModelOptions::default()).unwrap(), open(&baked, &sae, false).unwrap());
    assert!(cached(&plain) > 0 && cached(&spliced) == 0);
    plain.save_prefix(prefix.clone(), &saved).unwrap();
    assert_fails(spliced.restore_prefix(&saved), ErrorKind::Input, "saved from another model");
    spliced.save_prefix(prefix, &saved).unwrap();
    assert_fails(plain.restore_prefix(&saved), ErrorKind::Input, "saved from another model");
}

#[test]
fn wrong_requests_are_named() {
    let checkpoint = Checkpoint::new();
    let values = frit::inspect(&checkpoint.0, &ModelOptions::default()).unwrap().values().unwrap();
    for name in ["embedding", "layer0", "layer1/attention", "layer0/mlp/model.layers.0.mlp.up_proj", "logits"] {
        assert!(values.iter().any(|(other, _)| other == name), "{name} is not in {values:?}");
    }
    for (options, message) in [
        (on("layers0"), "did you mean 'layer0'?"),
        (on("model.norm.weight"), "is no activation"),
        (on("layer0").sae_active(65), "1 to 64 features can be active"),
        (on("layer0").sae_features(0), "at least one feature"),
        (on("layer0").lora(4), "takes no LoRA"),
    ] {
        assert_fails(train(checkpoint.0.path(), &ids(), &options), ErrorKind::Input, message);
    }
    assert_fails(
        Model::open(&checkpoint.0, &ModelOptions::default().sae_output(true)),
        ErrorKind::Input,
        "none is given",
    );
}
