//! Llama, and Mistral, which is Llama with a sliding window.

use frit_base::Result;
use serde_json::json;

use super::shared;
use crate::decoder::{Config, Mixer, Rope};
use crate::settings::Settings;
use crate::store::Store;

pub fn checkpoint(settings: Settings) -> Result<Config> {
    Rope::settings(&settings)?.only("partial_rotary_factor", 1.0)?;
    shared::checkpoint(&settings)
}

pub fn mistral_checkpoint(settings: Settings) -> Result<Config> {
    settings.refuse("layer_types")?;
    // Null turns the window off, but leaving it out means that of the first Mistral.
    let settings = settings.with_defaults(json!({"sliding_window": 4096, "max_position_embeddings": 131_072}));
    let window = settings.size("sliding_window")?;
    Ok(windowed(checkpoint(settings)?, window))
}

pub fn gguf(settings: Settings, store: &Store) -> Result<Config> {
    let config = shared::gguf(&settings, store)?;
    settings.only("rope.dimension_count", config.head_dim)?;
    let window = settings.get("attention.sliding_window")?.filter(|&window| window > 0);
    // The converter interleaves the two halves of each query and key head.
    Ok(windowed(Config { rope: config.rope.map(Rope::adjacent), ..config }, window))
}

/// The same `window` in every layer.
pub fn windowed(mut config: Config, window: Option<usize>) -> Config {
    config.set_mixer(window.map_or(Mixer::Attention, Mixer::Window), |_| true);
    config
}
