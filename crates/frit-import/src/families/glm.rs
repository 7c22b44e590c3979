//! GLM-4 has norms after its blocks as well, and rotates a part of each head in neighbouring pairs.

use frit_base::Result;
use serde_json::json;

use super::shared;
use crate::decoder::{Biases, Config, Parts, Rope};
use crate::settings::Settings;
use crate::store::Store;

pub fn checkpoint(settings: Settings) -> Result<Config> {
    let settings = settings.with_defaults(json!({
        "head_dim": 128, "partial_rotary_factor": 0.5, "attention_bias": true, "rms_norm_eps": 1.5625e-7,
        "max_position_embeddings": 131_072,
    }));
    read(&settings, settings.flag("attention_bias")?)
}

/// The text model of GLM-4.1V and GLM-4.6V-Flash. In text, all sections of its RoPE have the same position.
pub fn vision_checkpoint(settings: Settings) -> Result<Config> {
    read(&settings.with_defaults(json!({"rms_norm_eps": 1e-5, "max_position_embeddings": 32_768})), true)
}

fn read(settings: &Settings, biased: bool) -> Result<Config> {
    let config = shared::checkpoint(settings)?;
    Ok(Config {
        rope: config.rope.map(Rope::adjacent),
        post_norms: true,
        biases: Biases { qkv: biased, ..Biases::default() },
        ..config
    })
}

pub fn gguf(settings: Settings, store: &Store) -> Result<Config> {
    let config = shared::gguf(&settings, store)?;
    // Where RoPE has sections, the converter moves the elements of each pair apart.
    let sections: Vec<i64> = settings.get("rope.dimension_sections")?.unwrap_or_default();
    let is_sectioned = matches!(sections[..], [first, second, ..] if first > 0 && second > 0);
    Ok(Config {
        rope: if is_sectioned { config.rope } else { config.rope.map(Rope::adjacent) },
        post_norms: true,
        parts: Parts { gate_up: "ffn_up", ..Parts::GGUF },
        ..config
    })
}
