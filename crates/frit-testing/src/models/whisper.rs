//! A Whisper of two layers on each side, with windows of three seconds.

use std::path::Path;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};

use super::{Parameter, Parameters, tokenizer, write, write_safetensors};

const WIDTH: usize = 64;
const MLP_WIDTH: usize = 96;
const FRAMES: usize = 150;
const CONTEXT: usize = 48;
/// The tokens after the text, which the timestamps follow.
const CONTROL: [&str; 9] =
    ["end", "start", "en", "de", "translate", "transcribe", "previous", "no_speech", "no_timestamps"];
const VOCAB: usize = tokenizer::SIZE + CONTROL.len() + FRAMES + 1;

/// The kind of checkpoint.
#[derive(Clone, Copy, Debug)]
pub struct Whisper {
    /// The bands of its spectrogram.
    pub mel_bins: usize,
    /// Whether it knows German too, and translates.
    pub is_multilingual: bool,
}

impl Default for Whisper {
    fn default() -> Self {
        Self { mel_bins: 80, is_multilingual: true }
    }
}

impl Whisper {
    /// Writes the model as `transformers` saves it.
    pub fn write_checkpoint(self, folder: &Path) {
        let id: Map<String, Value> =
            CONTROL.iter().zip(tokenizer::SIZE..).map(|(&it, id)| (it.into(), id.into())).collect();
        let config = json!({
            "model_type": "whisper", "vocab_size": VOCAB, "d_model": WIDTH, "num_mel_bins": self.mel_bins,
            "max_source_positions": FRAMES, "max_target_positions": CONTEXT,
            "encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": MLP_WIDTH,
            "decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": MLP_WIDTH,
        });
        let generation = json!({
            "decoder_start_token_id": id["start"], "eos_token_id": id["end"], "prev_sot_token_id": id["previous"],
            "no_timestamps_token_id": id["no_timestamps"], "is_multilingual": self.is_multilingual,
            "lang_to_id": {"<|en|>": id["en"], "<|de|>": id["de"]},
            "task_to_id": {"translate": id["translate"], "transcribe": id["transcribe"]},
            "suppress_tokens": Value::from_iter(CONTROL[1..].iter().map(|&name| id[name].clone())),
            "begin_suppress_tokens": [id["end"]], "max_initial_timestamp_index": 5,
        });
        write(&folder.join("config.json"), config.to_string());
        write(&folder.join("generation_config.json"), generation.to_string());
        write(&folder.join("preprocessor_config.json"), json!({"chunk_length": 3}).to_string());
        write(&folder.join("tokenizer.json"), tokenizer::json().to_string());
        write_safetensors(&folder.join("model.safetensors"), &self.parameters());
    }

    fn parameters(self) -> Parameters {
        let (mut rng, mut parameters) = (ChaCha8Rng::seed_from_u64(1), Parameters::new());
        let mut add = |name: &str, shape: &[usize], biased: bool| {
            let mean = if shape.len() == 1 { 1.0 } else { 0.0 };
            for (part, shape, mean) in
                [("weight", shape, mean), ("bias", &shape[..1], 0.0)].into_iter().take(1 + usize::from(biased))
            {
                parameters.insert(format!("model.{name}.{part}"), Parameter::random(&mut rng, shape, mean, 0.4));
            }
        };
        add("encoder.conv1", &[WIDTH, self.mel_bins, 3], true);
        add("encoder.conv2", &[WIDTH, WIDTH, 3], true);
        add("decoder.embed_tokens", &[VOCAB, WIDTH], false);
        for (side, positions, attentions) in [("encoder", FRAMES, 1), ("decoder", CONTEXT, 2)] {
            add(&format!("{side}.embed_positions"), &[positions, WIDTH], false);
            add(&format!("{side}.layer_norm"), &[WIDTH], true);
            for layer in [0, 1].map(|layer| format!("{side}.layers.{layer}")) {
                for attention in &["self_attn", "encoder_attn"][..attentions] {
                    add(&format!("{layer}.{attention}_layer_norm"), &[WIDTH], true);
                    for part in ["q", "k", "v", "out"] {
                        add(&format!("{layer}.{attention}.{part}_proj"), &[WIDTH, WIDTH], part != "k");
                    }
                }
                add(&format!("{layer}.final_layer_norm"), &[WIDTH], true);
                add(&format!("{layer}.fc1"), &[MLP_WIDTH, WIDTH], true);
                add(&format!("{layer}.fc2"), &[WIDTH, MLP_WIDTH], true);
            }
        }
        parameters
    }
}
