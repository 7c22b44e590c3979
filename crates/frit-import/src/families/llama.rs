//! Llama, and Mistral, which is Llama with a sliding window.

use frit_base::Result;

use super::Family;
use crate::decoder::Config;
use crate::settings::Settings;

pub const LLAMA: Family = Family { checkpoint: ("llama", |_, _| Ok(())), gguf: Some(("llama", llama_gguf)) };
pub const MISTRAL: Family = Family { checkpoint: ("mistral", mistral_checkpoint), gguf: None };

/// The converter interleaves the two halves of each query and key head.
fn llama_gguf(config: &mut Config, _: &Settings) -> Result<()> {
    config.rope.adjacent = true;
    Ok(())
}

fn mistral_checkpoint(config: &mut Config, settings: &Settings) -> Result<()> {
    settings.refuse("layer_types")?;
    config.context = settings.size("max_position_embeddings")?.unwrap_or(131_072);
    // Null turns the window off, but leaving it out means that of the first Mistral.
    config.window =
        if settings.0.contains_key("sliding_window") { settings.size("sliding_window")? } else { Some(4096) };
    Ok(())
}
