use std::path::Path;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::{Llama, Parameter, Parameters, tokenizer, write};

/// Like SmolVLM's own, it reads only lists of parts.
const TEMPLATE: &str = "{% for message in messages %}<|im_start|>{% for part in message.content %}\
    {{ part.text if part.type == 'text' }}{{ '<image>' if part.type == 'image' }}{% endfor %}<|im_end|>{% endfor %}";
const WIDTH: usize = 32;
const PATCH: usize = 2;

/// A [`Llama`] behind a vision tower. It has no end token, and splits an image into at most 2 by 2 tiles.
#[derive(Clone, Copy, Debug)]
pub struct SmolVlm;

impl SmolVlm {
    /// The pixels along a tile's edge.
    pub const SIDE: usize = 24;
    /// The rows that a tile gives.
    pub const ROWS: usize = 36;
    /// The id of `<image>`.
    pub const PLACEHOLDER: u32 = 0;
    /// A file to show it: a red pixel, and a blue one to its right.
    pub const PNG: &[u8] = b"\x89PNG\x0d\x0a\x1a\x0a\0\0\0\x0dIHDR\0\0\0\x02\0\0\0\x01\x08\x02\0\0\0\x7b\x40\xe8\xdd\
        \0\0\0\x0dIDATx\xdac\xf8\xcf\0\x04\xff\x01\x07\0\x01\xff\x3d\x7d\x8cI\0\0\0\0IEND\xaeB\x60\x82";

    /// Writes the model and its processor into `folder`.
    pub fn write_checkpoint(folder: &Path) {
        let vision = json!({
            "hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2,
            "image_size": Self::SIDE, "patch_size": PATCH,
        });
        let config =
            json!({"model_type": "smolvlm", "text_config": Llama::default().config(), "vision_config": vision});
        super::write_checkpoint(folder, &config, &Self::parameters());
        let tokenizer = tokenizer::json().to_string().replace(tokenizer::CONTROL[0], "<image>");
        let sizes = json!({"size": {"longest_edge": 2 * Self::SIDE}, "max_image_size": {"longest_edge": Self::SIDE}});
        write(&folder.join("tokenizer.json"), tokenizer.replace(tokenizer::USER_DEFINED, "<fake_token_around_image>"));
        write(&folder.join("tokenizer_config.json"), "{}");
        write(&folder.join("generation_config.json"), r#"{"eos_token_id": []}"#);
        write(&folder.join("chat_template.json"), json!({"chat_template": TEMPLATE}).to_string());
        write(&folder.join("preprocessor_config.json"), sizes.to_string());
    }

    fn parameters() -> Parameters {
        let (text, mut rng) = (Llama::default(), ChaCha8Rng::seed_from_u64(2));
        let nested = |(name, values): (String, _)| (name.replace("model.", "model.text_model."), values);
        let mut parameters = Parameters::from_iter(text.parameters().into_iter().map(nested));
        let mut add = |name: &str, shape: &[usize], mean: f32| {
            parameters.insert(format!("model.{name}"), Parameter::random(&mut rng, shape, mean, 0.2));
        };
        add("connector.modality_projection.proj.weight", &[text.width, 4 * WIDTH], 0.0);
        add("vision_model.embeddings.position_embedding.weight", &[4 * Self::ROWS, WIDTH], 0.0);
        let mut biased = |name: &str, shape: &[usize], mean| {
            add(&format!("vision_model.{name}.weight"), shape, mean);
            add(&format!("vision_model.{name}.bias"), &[WIDTH], 0.0);
        };
        biased("embeddings.patch_embedding", &[WIDTH, 3, PATCH, PATCH], 0.0);
        for norm in ["encoder.layers.0.layer_norm1", "encoder.layers.0.layer_norm2", "post_layernorm"] {
            biased(norm, &[WIDTH], 1.0);
        }
        let attention = ["q", "k", "v", "out"].map(|part| format!("self_attn.{part}_proj"));
        for part in attention.iter().map(String::as_str).chain(["mlp.fc1", "mlp.fc2"]) {
            biased(&format!("encoder.layers.0.{part}"), &[WIDTH, WIDTH], 0.0);
        }
        parameters
    }
}
