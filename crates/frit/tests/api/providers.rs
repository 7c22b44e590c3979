//! Providers that are linked in. The register is the process's, so each claims what no other test opens.

use frit::{
    BakeOptions, Blueprint, Claim, ClaimedModel, DType, ErrorKind, Graph, Model, ModelOptions, Provider, Result,
    Tensor, Tokenizer, dims, register_provider,
};
use frit_testing::models::Llama;
use serde_json::json;

use crate::{Checkpoint, assert_fails};

struct Stub(&'static str, Vec<Claim>, fn(&ClaimedModel, &mut Blueprint) -> Result<()>);

impl Provider for Stub {
    fn name(&self) -> &str {
        self.0
    }

    fn claims(&self) -> Vec<Claim> {
        self.1.clone()
    }

    fn build(&self, model: &ClaimedModel, blueprint: &mut Blueprint) -> Result<()> {
        self.2(model, blueprint)
    }
}

/// The model `x * w`.
fn scaling(blueprint: &mut Blueprint, param: &str, len: usize) -> Result<()> {
    let graph = Graph::new();
    graph.output("y", graph.input("x", DType::F32, dims![]) * graph.param(param, DType::F32, [len]));
    blueprint.function("main", &graph)?;
    blueprint.entry(json!({"kind": "run", "function": "main"}))
}

fn doubled(source: impl AsRef<std::path::Path>) -> Result<Vec<f64>> {
    Ok(Model::open(source, &ModelOptions::default())?.run([("x", Tensor::scalar(2f32))])?["y"].to_f64())
}

#[test]
fn ids_and_extensions_are_claimed_and_the_baked_file_stands_alone() {
    let claims = vec![Claim::Id("scale:*".into()), Claim::Id("acme/scale".into()), Claim::Extension("scale".into())];
    let build = |model: &ClaimedModel, blueprint: &mut Blueprint| {
        let size = model.source.metadata().map_or(model.source.as_os_str().len(), |file| file.len() as usize);
        blueprint.weight("w", Tensor::vector(vec![size as f32])).and(scaling(blueprint, "w", 1))
    };
    register_provider(Stub("by name", claims, build)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let (file, baked) = (folder.path().join("a.SCALE"), folder.path().join("a.frit"));
    assert_fails(doubled(&file), ErrorKind::NotFound, "no such file");
    std::fs::write(&file, "abc").unwrap();
    assert_eq!(
        [doubled("scale:x"), doubled("acme/scale"), doubled(&file)].map(Result::unwrap),
        [[14.0], [20.0], [6.0]]
    );

    frit::bake(&file, &baked, &BakeOptions::default()).unwrap();
    let card = frit::inspect(&baked, &ModelOptions::default()).unwrap().card;
    assert_eq!((doubled(&baked).unwrap(), &*card.metadata["provider"]), (vec![6.0], "by name"));

    register_provider(Stub("rival", vec![Claim::Id("scale:both".into())], build)).unwrap();
    assert_fails(doubled("scale:both"), ErrorKind::Input, "'by name' and 'rival' both claim it");
    assert_fails(
        register_provider(Stub("rival", vec![Claim::Id("a".into())], build)),
        ErrorKind::Input,
        "registered already",
    );
    assert_fails(
        register_provider(Stub("thief", vec![Claim::Extension("FRIT".into())], build)),
        ErrorKind::Input,
        "cannot claim",
    );
}

#[test]
fn a_checkpoint_lends_its_settings_tensors_and_tokenizer() {
    const NORM: &str = "model.norm.weight";
    let build = |model: &ClaimedModel, blueprint: &mut Blueprint| {
        assert_eq!(Tokenizer::open(&model.source, &ModelOptions::default())?.encode("a")?, [100]);
        let keeps = |name: &&String| *name == NORM || model.settings["keep"] == **name;
        model.tensors.keys().filter(|name| !keeps(name)).for_each(|name| blueprint.discard(name));
        scaling(blueprint, NORM, model.settings["width"].as_u64().map_or(model.tensors[NORM][0], |it| it as usize))
    };
    register_provider(Stub("by type", vec![Claim::ModelType("stub".into())], build)).unwrap();
    let with = |keep: &str, width: Option<usize>| {
        Checkpoint::new().with("config.json", &json!({"model_type": "stub", "keep": keep, "width": width}).to_string())
    };
    let (checkpoint, stored) = (with("", None), frit::inspect(&Checkpoint::new().0, &ModelOptions::default()).unwrap());
    let wanted = Vec::from_iter(stored.tensors().unwrap()[NORM].to_f64().into_iter().map(|it| 2.0 * it));
    assert_eq!((wanted.len(), doubled(&checkpoint.0).unwrap()), (Llama::default().width, wanted));
    assert_eq!(Tokenizer::open(&checkpoint.0, &ModelOptions::default()).unwrap().encode("a").unwrap(), [100]);

    assert_fails(
        doubled(&with("lm_head.weight", None).0),
        ErrorKind::Unsupported,
        "'by type': the model has no use for the tensor 'lm_head.weight'",
    );
    assert_fails(doubled(&with("", Some(5)).0), ErrorKind::Format, "has the shape [96], but the model needs [5]");
}

#[test]
fn parts_that_do_not_fit_together_are_refused() {
    let build = |model: &ClaimedModel, blueprint: &mut Blueprint| {
        let one = Tensor::vector(vec![1f32]);
        match model.source.to_str().unwrap() {
            "unfit:empty" => Ok(()),
            "unfit:bare" => scaling(blueprint, "w", 1),
            "unfit:short" => blueprint.weight("w", one).and(scaling(blueprint, "w", 2)),
            "unfit:spare" => {
                blueprint.weight("w", one.clone()).and(blueprint.weight("v", one)).and(scaling(blueprint, "w", 1))
            }
            _ => blueprint.entry(json!({"kind": "run", "function": "lost"})),
        }
    };
    register_provider(Stub("unfit", vec![Claim::Id("unfit:*".into())], build)).unwrap();
    for (id, kind, cause) in [
        ("unfit:empty", ErrorKind::Input, "no entry"),
        ("unfit:bare", ErrorKind::Format, "the tensor 'w' is missing"),
        ("unfit:short", ErrorKind::Input, "param 'w' must be f32[2]"),
        ("unfit:spare", ErrorKind::Input, "uses the weight 'v'"),
        ("unfit:lost", ErrorKind::Input, "unknown function 'lost'"),
    ] {
        assert_fails(doubled(id), kind, cause);
    }
}
