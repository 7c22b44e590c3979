//! Models for different tasks in one file.

use std::path::{Path, PathBuf};

use frit::{
    BakeOptions, Budget, Container, EmbedOptions, ErrorKind, GenerateOptions, KvType, Model, ModelOptions, Password,
    Prefix, Quant, RerankOptions, Result,
};
use frit_testing::models::{Bert, Llama};
use tempfile::TempDir;

use crate::assert_fails;

/// A folder with the checkpoints `chat`, `embedder` and `reranker`.
struct Sources(TempDir);

impl Sources {
    fn new() -> Self {
        let sources = Self(tempfile::tempdir().unwrap());
        Llama::default().write_checkpoint(&sources.path("chat"));
        Bert::Embedder.write_checkpoint(&sources.path("embedder"));
        Bert::Reranker.write_checkpoint(&sources.path("reranker"));
        sources
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn bake(&self, names: &[&str], out: &str, options: BakeOptions) -> Result<PathBuf> {
        let options = options.with(Vec::from_iter(names[1..].iter().map(|name| self.path(name)))).measure(false);
        frit::bake(self.path(names[0]), self.path(out), &options).map(|_| self.path(out))
    }
}

fn open(path: &Path) -> Model {
    Model::open(path, &ModelOptions::default().threads(1).password(Password::from("sesame"))).unwrap()
}

fn reply(model: &Model) -> String {
    model.chat("Hello", &GenerateOptions::default().max_tokens(6)).unwrap().reply().unwrap().text
}

fn vectors(model: &Model) -> Result<Vec<Vec<f32>>> {
    Ok(model.embed(&["a cat", "dogs"], &EmbedOptions::default())?.vectors)
}

fn scores(model: &Model) -> Vec<f32> {
    model.rerank("cat", &["a cat", "dogs"], &RerankOptions::default()).unwrap().scores
}

#[test]
fn each_task_gives_what_its_model_gives_alone() {
    let (sources, plain) = (Sources::new(), BakeOptions::default);
    let ways = [plain().quant(Quant::Q8_0), plain().link_weights(true), plain().password(Password::from("sesame"))];
    for options in ways {
        let alone = |name| open(&sources.bake(&[name], &format!("{name}.frit"), options.clone()).unwrap());
        let all = open(&sources.bake(&["reranker", "chat", "embedder"], "all.frit", options.clone()).unwrap());
        assert_eq!(all.tasks(), ["chat", "generate", "embed", "rerank", "run"]);
        let wanted = vectors(&alone("embedder")).unwrap();
        std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| assert_eq!(vectors(&all).unwrap(), wanted))));
        assert_eq!((reply(&all), scores(&all)), (reply(&alone("chat")), scores(&alone("reranker"))));
    }
}

#[test]
fn a_file_of_several_models_bakes_again_and_takes_the_language_models_options() {
    let (sources, plain) = (Sources::new(), BakeOptions::default);
    sources.bake(&["embedder", "chat"], "two.frit", plain().prefixes(vec![Prefix::Ids(vec![5, 6, 7])])).unwrap();
    let all = sources.bake(&["reranker", "two.frit"], "all.frit", plain()).unwrap();
    let model = Model::open(&all, &ModelOptions::default().context(48).kv(KvType::F32)).unwrap();
    assert_eq!((model.context(), vectors(&model).unwrap().len()), (Some(48), 2));

    let inspection = frit::inspect(&all, &ModelOptions::default()).unwrap();
    assert_eq!(Vec::from_iter(inspection.entries.iter().map(|it| &it.name)), ["generate", "embed", "rerank"]);
    assert_eq!(inspection.prefixes[0].ids, [5, 6, 7]);
    assert!(inspection.graph(&inspection.entries[2].function).unwrap().contains("output scores"));
    assert!(inspection.files.contains(&"embed:tokenizer.json".into()));
    assert_eq!(inspection.file.unwrap().features, ["companions", "encoders"]);
}

#[test]
fn damage_to_a_companion_fails_only_its_task() {
    let sources = Sources::new();
    let both = sources.bake(&["chat", "embedder"], "both", BakeOptions::default().container(Container::Dir)).unwrap();
    frit::verify(&both, &ModelOptions::default()).unwrap();
    let header: serde_json::Value = std::fs::read_to_string(both.join("frit.json")).unwrap().parse().unwrap();
    let weights = header["companions"][0]["weights"].as_array().unwrap();
    for part in weights.iter().flat_map(|weight| weight["data"].as_object().unwrap().values()) {
        let path = both.join(part["part"].as_str().unwrap());
        std::fs::write(&path, Vec::from_iter(std::fs::read(&path).unwrap().iter().map(|byte| !byte))).unwrap();
    }
    let model = open(&both);
    assert_fails(vectors(&model), ErrorKind::Format, "the entry 'embed'");
    assert_eq!(reply(&model), reply(&open(&sources.path("chat"))));
    assert_fails(frit::verify(&both, &ModelOptions::default()), ErrorKind::Format, "damaged");
}

#[test]
fn what_cannot_be_is_refused_by_name() {
    let (sources, plain) = (Sources::new(), BakeOptions::default);
    let both = sources.bake(&["chat", "embedder"], "both.frit", plain()).unwrap();
    let lacking = open(&both).rerank("a", &["b"], &RerankOptions::default());
    assert_fails(lacking, ErrorKind::Unsupported, "cannot rerank; it can chat, generate, embed and run");
    assert_fails(sources.bake(&["both.frit", "embedder"], "x", plain()), ErrorKind::Input, "an entry for 'embed'");
    let over_source = sources.bake(&["chat", "embedder"], "embedder/model.safetensors", plain());
    assert_fails(over_source, ErrorKind::Input, "will not replace");
    let budgeted = sources.bake(&["both.frit"], "x", plain().budget(Budget::Bits(4.0)));
    assert_fails(budgeted, ErrorKind::Unsupported, "several models (generate, embed) cannot be baked to a budget");
    let trained = frit::train(&both, &both, sources.path("x"), &Default::default());
    assert_fails(trained, ErrorKind::Unsupported, "cannot be trained");
}
