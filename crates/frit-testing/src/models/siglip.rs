//! A SigLIP of two layers a tower, whose tokens are the small letters and the space.

use std::path::Path;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};

use super::{Parameter, Parameters, write, write_safetensors};

const CONTROL: [&str; 3] = ["<pad>", "<eos>", "<unk>"];
const MLP_WIDTH: usize = 96;
const PATCH: usize = 8;

/// A model that embeds texts and images.
pub struct Siglip;

impl Siglip {
    /// The length of a vector.
    pub const WIDTH: usize = 64;
    /// The tokens that every text is padded to.
    pub const POSITIONS: usize = 16;
    /// The side that every image is stretched to.
    pub const SIDE: usize = 24;
    /// The patches of an image.
    pub const PATCHES: usize = (Self::SIDE / PATCH).pow(2);

    /// Writes the model as `transformers` saves it. Its logits have a scale of e squared and a bias of -1.
    pub fn write_checkpoint(folder: &Path) {
        let tokens = CONTROL.map(String::from).into_iter().chain(('a'..='z').chain([' ']).map(String::from));
        let vocab: Map<String, Value> = tokens.zip((0..).map(|id: u32| id.into())).collect();
        let mut tower = json!({
            "hidden_size": Self::WIDTH, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": MLP_WIDTH,
        });
        let mut text = tower.clone();
        (text["vocab_size"], text["max_position_embeddings"]) = (vocab.len().into(), Self::POSITIONS.into());
        (tower["image_size"], tower["patch_size"]) = (Self::SIDE.into(), PATCH.into());
        let added = |(id, content)| {
            json!({
                "id": id, "content": content, "special": true, "normalized": false, "single_word": false,
                "lstrip": false, "rstrip": false,
            })
        };
        let frame = json!([{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "<eos>", "type_id": 0}}]);
        let tokenizer = json!({
            "version": "1.0",
            "added_tokens": Value::from_iter(CONTROL.into_iter().enumerate().map(added)),
            "post_processor": {
                "type": "TemplateProcessing", "single": frame,
                "pair": [frame[0], frame[1], {"Sequence": {"id": "B", "type_id": 1}}],
                "special_tokens": {"<eos>": {"id": "<eos>", "ids": [1], "tokens": ["<eos>"]}},
            },
            "model": {"type": "BPE", "vocab": vocab, "merges": [], "unk_token": "<unk>"},
        });
        let files = [
            ("config.json", json!({"model_type": "siglip", "text_config": text, "vision_config": tower})),
            ("preprocessor_config.json", json!({"size": {"height": Self::SIDE, "width": Self::SIDE}, "resample": 2})),
            ("tokenizer_config.json", json!({"pad_token": "<pad>", "eos_token": "<eos>"})),
            ("tokenizer.json", tokenizer),
        ];
        files.into_iter().for_each(|(name, contents)| write(&folder.join(name), contents.to_string()));
        write_safetensors(&folder.join("model.safetensors"), &Self::parameters(vocab.len()));
    }

    fn parameters(vocab: usize) -> Parameters {
        let width = Self::WIDTH;
        let mut shapes = vec![
            ("text_model.embeddings.token_embedding.weight".to_owned(), vec![vocab, width]),
            ("text_model.embeddings.position_embedding.weight".into(), vec![Self::POSITIONS, width]),
            ("vision_model.embeddings.position_embedding.weight".into(), vec![Self::PATCHES, width]),
            ("vision_model.head.probe".into(), vec![1, 1, width]),
        ];
        let mut biased = |start: &str, shape: &[usize]| {
            shapes.extend([(format!("{start}weight"), shape.to_vec()), (format!("{start}bias"), vec![shape[0]])]);
        };
        biased("text_model.final_layer_norm.", &[width]);
        biased("text_model.head.", &[width, width]);
        biased("vision_model.embeddings.patch_embedding.", &[width, 3, PATCH, PATCH]);
        biased("vision_model.post_layernorm.", &[width]);
        biased("vision_model.head.attention.in_proj_", &[3 * width, width]);
        biased("vision_model.head.attention.out_proj.", &[width, width]);
        biased("vision_model.head.layernorm.", &[width]);
        biased("vision_model.head.mlp.fc1.", &[MLP_WIDTH, width]);
        biased("vision_model.head.mlp.fc2.", &[width, MLP_WIDTH]);
        for (tower, index) in [("text", 0), ("text", 1), ("vision", 0), ("vision", 1)] {
            let layer = format!("{tower}_model.encoder.layers.{index}");
            for part in ["q", "k", "v", "out"] {
                biased(&format!("{layer}.self_attn.{part}_proj."), &[width, width]);
            }
            biased(&format!("{layer}.layer_norm1."), &[width]);
            biased(&format!("{layer}.layer_norm2."), &[width]);
            biased(&format!("{layer}.mlp.fc1."), &[MLP_WIDTH, width]);
            biased(&format!("{layer}.mlp.fc2."), &[width, MLP_WIDTH]);
        }
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let random = shapes.into_iter().map(|(name, shape)| {
            let mean = f32::from(name.contains("norm") && name.ends_with("weight"));
            (name, Parameter::random(&mut rng, &shape, mean, 0.2))
        });
        let number = |(name, value): (&str, f32)| (name.into(), Parameter { shape: vec![1], values: vec![value] });
        random.chain([("logit_scale", 2.0), ("logit_bias", -1.0)].map(number)).collect()
    }
}
