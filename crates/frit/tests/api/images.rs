//! Embedding images beside texts. `oracles/test_siglip.py` checks the numbers themselves.

use std::fs;

use frit::ErrorKind::{Format, Input, NotFound, Unsupported};
use frit::{BakeOptions, EmbedOptions, Image, Model, ModelOptions, Password, Quant, Tensor};
use frit_testing::models::Siglip;

use crate::{Checkpoint, assert_fails};

const TEXTS: [&str; 3] = ["a cat", "", "dogs"];

fn checkpoint() -> Checkpoint {
    let folder = tempfile::tempdir().unwrap();
    Siglip::write_checkpoint(folder.path());
    Checkpoint(folder)
}

fn images() -> [Image; 5] {
    [(24, 24), (1, 1), (50, 7), (30, 100), (9, 9)].map(|(width, height)| {
        let rgb = (0..width * height * 3).map(|at| (at * at / 7 + width * 9) as u8);
        Image::from_rgb(width, height, rgb.collect()).unwrap()
    })
}

/// Those of the images, and then those of the texts.
fn vectors(model: &Model) -> Vec<Vec<f32>> {
    let options = EmbedOptions::default();
    [model.embed_images(&images(), &options).unwrap().vectors, model.embed(&TEXTS, &options).unwrap().vectors].concat()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[test]
fn an_image_has_the_same_bits_in_any_batch_and_on_any_threads() {
    let (checkpoint, images) = (checkpoint(), images());
    let all = checkpoint.model().embed_images(&images, &EmbedOptions::default()).unwrap();
    assert_eq!((all.vectors.len(), all.tokens), (5, 5 * Siglip::PATCHES));
    assert!(all.vectors.iter().all(|it| it.len() == Siglip::WIDTH && (dot(it, it) - 1.0).abs() < 1e-5));
    assert_ne!(all.vectors[0], all.vectors[1]);
    let model = checkpoint.open(ModelOptions::default().threads(3));
    for tokens in [1, 2 * Siglip::PATCHES] {
        assert_eq!(model.embed_images(&images, &EmbedOptions::default().batch_tokens(tokens)).unwrap(), all);
    }
    assert!(model.embed_images(&[], &EmbedOptions::default()).unwrap().vectors.is_empty());
    assert_fails(model.embed_images(&images, &EmbedOptions::default().batch_tokens(0usize)), Input, "at least one");
}

#[test]
fn texts_are_put_in_lower_case_and_padded() {
    let model = checkpoint().model();
    let found = model.embed(&["A Cab", "a cab", "a text of far too many letters"], &EmbedOptions::default()).unwrap();
    assert_eq!((&found.vectors[0], found.tokens), (&found.vectors[1], 3 * Siglip::POSITIONS));
    assert_eq!(Vec::from_iter(found.cut.iter().map(|it| (it.at, it.tokens, it.kept))), [(2, 31, Siglip::POSITIONS)]);
    assert_fails(model.embed(&TEXTS, &EmbedOptions::default().max_length(8usize)), Input, "padded to 16 tokens");

    let padded = |mut row: Vec<i64>| {
        row.resize(Siglip::POSITIONS, 0);
        Tensor::new(&[1, Siglip::POSITIONS], row).unwrap()
    };
    let ids = ("input_ids", padded(vec![3, 29, 5, 3, 4, 1]));
    assert_eq!(model.run([ids.clone()]).unwrap()["sentence_embedding"].values::<f32>().unwrap(), found.vectors[0]);
    assert_fails(model.run([ids, ("attention_mask", padded(vec![1; 6]))]), Input, "must be all ones");
}

#[test]
fn the_first_siglip_reads_no_punctuation() {
    let first = r#"{"tokenizer_class": "SiglipTokenizer", "pad_token": "<pad>"}"#;
    for (checkpoint, drops) in [(checkpoint(), false), (checkpoint().with("tokenizer_config.json", first), true)] {
        let found = checkpoint.model().embed(&["[a]/<b>, c~", "ab c"], &EmbedOptions::default()).unwrap().vectors;
        assert_eq!(found[0] == found[1], drops);
    }
}

#[test]
fn a_probability_comes_of_the_scale_and_the_bias() {
    let matching = checkpoint().model().matching().unwrap();
    assert_eq!((matching.scale, matching.bias), (2f32.exp(), -1.0));
    assert!((matching.probability(&[1.0, 0.0], &[0.0, 1.0]).unwrap() - 0.26894).abs() < 1e-5);
    assert!((matching.probability(&[0.6, 0.8], &[1.0, 0.0]).unwrap() - 0.96873).abs() < 1e-5);
    assert_fails(matching.probability(&[1.0], &[0.0, 1.0]), Input, "has 1 numbers");
    let language = Checkpoint::new().model();
    assert_fails(language.matching(), Unsupported, "cannot embed_images");
    assert_fails(language.embed_images(&images(), &EmbedOptions::default()), Unsupported, "it can chat");
}

#[test]
fn one_baked_file_holds_both_towers() {
    let checkpoint = checkpoint();
    let (source, out, password) = (checkpoint.model(), checkpoint.0.path().join("m.frit"), Password::from("sesame"));
    let wanted = vectors(&source);
    for options in [BakeOptions::default().password(password.clone()), BakeOptions::default().link_weights(true)] {
        frit::bake(&checkpoint.0, &out, &options).unwrap();
        let mut opening = ModelOptions::default();
        opening.password = options.password;
        let baked = Model::open(&out, &opening).unwrap();
        assert_eq!((baked.tasks(), baked.matching().unwrap()), (source.tasks(), source.matching().unwrap()));
        assert!(vectors(&baked).iter().zip(&wanted).all(|(a, b)| dot(a, b) > 0.99999));
    }
    frit::bake(&checkpoint.0, &out, &BakeOptions::default().quant(Quant::Q8_0)).unwrap();
    let file = frit::inspect(&out, &ModelOptions::default()).unwrap().file.unwrap();
    assert_eq!(file.features, ["encoders", "image_embedders"]);
    let rounded = vectors(&Model::open(&out, &ModelOptions::default()).unwrap());
    assert!(rounded.iter().zip(&wanted).all(|(a, b)| a != b && dot(a, b) > 0.999));
    assert_eq!(vectors(&checkpoint.open(ModelOptions::default().quant(Quant::Q8_0))), rounded);
}

#[test]
fn images_never_read_the_table_of_tokens() {
    let (checkpoint, name) = (checkpoint(), "text_model.embeddings.token_embedding.weight");
    let (weights, out) = (checkpoint.0.path().join("model.safetensors"), checkpoint.0.path().join("m.frit"));
    let mut tensors = frit::tensors::read_safetensors(&weights).unwrap();
    let (shape, mark) = (tensors[name].shape().to_vec(), 0.123f32);
    tensors.insert(name.into(), Tensor::new(&shape, vec![mark; shape.iter().product()]).unwrap());
    frit::tensors::write_safetensors(&weights, &tensors).unwrap();
    frit::bake(&checkpoint.0, &out, &BakeOptions::default()).unwrap();

    // Whatever reads the table finds that it fails its checksum.
    let mut bytes = fs::read(&out).unwrap();
    let at = bytes.windows(16).position(|it| it == mark.to_le_bytes().repeat(4)).unwrap();
    bytes[at] ^= 1;
    fs::write(&out, bytes).unwrap();
    let (model, options) = (Model::open(&out, &ModelOptions::default()).unwrap(), EmbedOptions::default());
    assert_eq!(model.embed_images(&images(), &options).unwrap().vectors.len(), 5);
    assert_fails(model.embed(&TEXTS, &options), Format, "damaged");
}

#[test]
fn what_frit_would_get_wrong_is_refused() {
    let cases = [
        ("preprocessor_config.json", r#"{"size": {"height": 24, "width": 32}}"#, "'size'"),
        ("preprocessor_config.json", r#"{"size": {"height": 24, "width": 24}, "resample": 5}"#, "'resample'"),
        ("preprocessor_config.json", r#"{"do_center_crop": true}"#, "'do_center_crop'"),
        ("preprocessor_config.json", r#"{"image_processor_type": "CLIPImageProcessor"}"#, "CLIPImageProcessor"),
        ("tokenizer_config.json", r#"{"padding_side": "left"}"#, "'padding_side'"),
        ("config.json", r#"{"model_type": "siglip", "vision_config": {"num_channels": 1}}"#, "'num_channels'"),
        ("config.json", r#"{"model_type": "siglip2"}"#, "NaFlex"),
    ];
    for (file, contents, part) in cases {
        assert_fails(Model::open(&checkpoint().with(file, contents).0, &ModelOptions::default()), Unsupported, part);
    }
    let checkpoint = checkpoint();
    assert_fails(Model::open(&checkpoint.0, &ModelOptions::default().context(8)), Input, "only a language model");
    fs::remove_file(checkpoint.0.path().join("preprocessor_config.json")).unwrap();
    assert_fails(Model::open(&checkpoint.0, &ModelOptions::default()), NotFound, "preprocessor_config.json");
}
