//! GPT-2: a table of positions, layer norms, biases everywhere, and an MLP without a gate.

use frit_base::Result;
use serde_json::json;

use super::shared;
use crate::decoder::{Activation, Biases, Config, Norm, Parts};
use crate::settings::Settings;
use crate::store::Store;

const PARTS: Parts = Parts {
    mixer_norm: "ln_1",
    qkv: "attn.c_attn",
    query: "attn.query",
    key: "attn.key",
    value: "attn.value",
    output: "attn.c_proj",
    mlp_norm: "ln_2",
    up: "mlp.c_fc",
    down: "mlp.c_proj",
    ..Parts::CHECKPOINT
};

pub fn checkpoint(settings: Settings) -> Result<Config> {
    settings.only("scale_attn_weights", true)?;
    settings.only("scale_attn_by_inverse_layer_idx", false)?;
    settings.only("add_cross_attention", false)?;
    let settings = settings.with_defaults(json!({"activation_function": "gelu_new", "tie_word_embeddings": true}));
    let width = settings.require_size("n_embd")?;
    let settings = settings.clone().with_defaults(json!({
        "hidden_size": width,
        "intermediate_size": settings.size("n_inner")?.unwrap_or(4 * width),
        "num_hidden_layers": settings.require_size("n_layer")?,
        "num_attention_heads": settings.require_size("n_head")?,
        "max_position_embeddings": settings.size("n_positions")?.unwrap_or(1024),
        "rms_norm_eps": settings.positive("layer_norm_epsilon")?.unwrap_or(1e-5),
    }));
    Ok(Config {
        activation: shared::activation(&settings, "activation_function")?,
        parts: PARTS,
        transposed: true,
        // Old checkpoints saved the causal mask.
        is_spare: |name| name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias"),
        ..gpt2(shared::checkpoint(&settings)?)
    })
}

pub fn gguf(settings: Settings, store: &Store) -> Result<Config> {
    let settings = settings.with_alias("attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon");
    Ok(Config { activation: Activation::GeluTanh, ..gpt2(shared::gguf(&settings, store)?) })
}

fn gpt2(config: Config) -> Config {
    let biases = Biases { qkv: true, output: true, mlp: true };
    Config { rope: None, norm: Norm::Layer, gated_mlp: false, biases, ..config }
}
