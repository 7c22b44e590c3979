use std::fs;

use frit_base::ErrorKind::{Format, Limit, NotFound, Unsupported};
use serde_json::json;

use crate::*;

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

#[test]
fn a_tied_table_is_stored_once_however_it_was_saved() {
    let model = Llama { tied: true, ..Llama::default() };
    let mut parameters = model.parameters();
    let expected = logits(&import_checkpoint(&model.config(), &parameters));
    parameters.insert(HEAD.into(), parameters[EMBEDDING].clone());
    let both = import_checkpoint(&model.config(), &parameters);
    parameters.remove(EMBEDDING);
    for package in [both, import_checkpoint(&model.config(), &parameters)] {
        assert_eq!(logits(&package), expected);
        assert_eq!(package.unwrap().weights.len(), model.parameters().len());
    }
}

#[test]
fn the_text_model_of_a_multimodal_checkpoint_is_found() {
    let model = Llama::default();
    let mut parameters: Parameters =
        model.parameters().into_iter().map(|(name, it)| (format!("text.{name}"), it)).collect();
    parameters.insert("vision.norm.weight".into(), parameters["text.model.norm.weight"].clone());
    let package = import_checkpoint(&json!({"model_type": "llava", "text_config": model.config()}), &parameters);
    assert_eq!(logits(&package), logits(&import_checkpoint(&model.config(), &model.parameters())));
}

#[test]
fn only_the_shards_that_the_index_names_are_read() {
    let model = Llama::default();
    let folder = folder_with(&model.config(), &Llama { seed: 2, ..model }.parameters());
    let index = |map: &Value| {
        fs::write(folder.path().join("model.safetensors.index.json"), json!({"weight_map": map}).to_string())
    };
    let (first, second) = model.parameters().into_iter().partition(|(name, _)| name.contains("mlp"));
    let mut places = json!({});
    for (shard, parameters) in [("a.safetensors", &first), ("b.safetensors", &second)] {
        write_safetensors(&folder.path().join(shard), parameters);
        parameters.keys().for_each(|name| places[name] = shard.into());
    }
    index(&places).unwrap();
    assert_eq!(logits(&import(folder.path())), logits(&import_checkpoint(&model.config(), &model.parameters())));

    for (shard, kind, words) in
        [("c.safetensors", NotFound, "c.safetensors"), ("a.safetensors", Format, HEAD), ("../b", Format, "outside")]
    {
        index(&changed(places.clone(), json!({HEAD: shard}))).unwrap();
        assert_refused(import(folder.path()), kind, words);
    }
}

#[test]
fn a_tensor_that_is_missing_misshapen_or_unused_is_named() {
    let model = Llama::default();
    let edited = |edit: &dyn Fn(&mut Parameters)| {
        let mut parameters = model.parameters();
        edit(&mut parameters);
        import_checkpoint(&model.config(), &parameters)
    };
    let up = "model.layers.1.mlp.up_proj.weight";
    assert_refused(edited(&|all| _ = all.remove(HEAD)), Format, "'lm_head.weight' is missing");
    assert_refused(
        edited(&|all| all.get_mut(up).unwrap().shape.reverse()),
        Format,
        "up_proj.weight' has the shape [96, 160]",
    );
    assert_refused(edited(&|all| _ = all.insert("extra.bias".into(), all[up].clone())), Unsupported, "'extra.bias'");
}

#[test]
fn settings_that_are_wrong_or_not_implemented_are_named() {
    let (model, parameters) = (Llama::default(), Llama::default().parameters());
    for (changes, kind, words) in [
        (json!({"model_type": "mamba"}), Unsupported, "unknown architecture 'mamba'"),
        (json!({"model_type": "llama5"}), Unsupported, "'llama5'; frit implements"),
        (json!({"hidden_act": "relu2"}), Unsupported, "hidden_act"),
        (json!({"rope_scaling": {"type": "dynamic", "factor": 2.0}}), Unsupported, "'dynamic'"),
        (json!({"rope_parameters": {"partial_rotary_factor": 0.5}}), Unsupported, "partial_rotary_factor"),
        (json!({"rope_scaling": {"rope_type": "linear"}}), Format, "'factor' is missing"),
        (json!({"num_attention_heads": 0}), Format, "num_attention_heads"),
        (json!({"hidden_size": "wide"}), Format, "hidden_size"),
        (json!({"num_key_value_heads": 4}), Format, "cannot share"),
        (json!({"head_dim": 1 << 20}), Limit, "limit"),
        (json!({"attention_bias": true}), Format, "q_proj.bias' is missing"),
        (json!({"num_hidden_layers": 3}), Format, "model.layers.2."),
        (json!({"num_hidden_layers": 1 << 24}), Limit, "layers"),
    ] {
        assert_refused(import_checkpoint(&changed(model.config(), changes), &parameters), kind, words);
    }
}

#[test]
fn a_pointer_or_half_a_download_is_called_so() {
    let folder = folder_with(&Llama::default().config(), &Llama::default().parameters());
    let weights = folder.path().join("model.safetensors");
    let whole = fs::read(&weights).unwrap();
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";
    for (bytes, words) in
        [(&whole[..whole.len() / 2], "truncated"), (&whole[..20], "truncated"), (pointer, "Git LFS pointer")]
    {
        fs::write(&weights, bytes).unwrap();
        assert_refused(import(folder.path()), Format, words);
    }
    fs::remove_file(weights).unwrap();
    assert_refused(import(folder.path()), NotFound, "model.safetensors");
}

#[test]
fn a_mistyped_path_is_not_taken_for_a_hub_id() {
    let folder = folder_with(&Llama::default().config(), &Parameters::new());
    assert_refused(import(&folder.path().join("confg.json")), NotFound, "did you mean 'config.json'?");
    for path in ["tests/model", "absent/model.gguf", "./absent/model", "absent"] {
        assert_refused(import(path.as_ref()), NotFound, "no such file or folder");
    }
}

#[test]
fn files_saved_on_windows_are_read_and_the_card_is_filled() {
    let model = Llama::default();
    let folder = folder_with(&model.config(), &model.parameters());
    fs::write(folder.path().join("config.json"), format!("\u{feff}{}\r\n", model.config())).unwrap();
    fs::write(folder.path().join("README.md"), "\u{feff}---\r\ntags: []\r\nlicense: 'mit'\r\n---\r\n").unwrap();
    let card = import(folder.path()).unwrap().card;
    assert_eq!((card.license.as_deref(), card.architecture.as_deref()), (Some("mit"), Some("llama")));
}

#[test]
fn a_package_knows_its_source_and_outlives_its_folder() {
    let model = Llama::default();
    let folder = folder_with(&model.config(), &model.parameters());
    fs::write(folder.path().join("generation_config.json"), r#"{"temperature": 0.25}"#).unwrap();
    let package = import(folder.path()).unwrap();
    assert!(
        package
            .sources
            .iter()
            .map(|(path, _)| path)
            .eq(&["config.json", "model.safetensors"].map(|name| folder.path().join(name)))
    );
    drop(folder);
    let defaults: Value = serde_json::from_slice(&package.files["generation_config.json"].get().unwrap()).unwrap();
    assert_eq!(defaults["temperature"], 0.25);
}
