use frit_base::{Result, ensure};

use crate::decoder::Activation;
use crate::families::shared;
use crate::settings::Settings;

/// All that decides the network's arithmetic.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub vocab: usize,
    pub width: usize,
    pub mel_bins: usize,
    /// The encoder's positions.
    pub frames: usize,
    /// The decoder's.
    pub context: usize,
    pub encoder: Stack,
    pub decoder: Stack,
    pub activation: Activation,
    /// Whether the head is the table of tokens.
    pub tied: bool,
}

/// The layers of the encoder or the decoder.
#[derive(Clone, Copy, Debug)]
pub struct Stack {
    pub layers: usize,
    pub heads: usize,
    pub mlp_width: usize,
}

impl Config {
    pub fn read(settings: Settings) -> Result<Self> {
        let settings = settings.with_defaults(serde_json::json!({"activation_function": "gelu"}));
        settings.only("scale_embedding", false)?;
        let width = settings.require_size("d_model")?;
        let stack = |side: &str| {
            let size = |name: &str| settings.require_size(&format!("{side}_{name}"));
            let heads = size("attention_heads")?;
            ensure!(width % heads == 0, Format, "setting '{side}_attention_heads' does not divide the width, {width}");
            Ok(Stack { layers: shared::layers(size("layers")?)?.len(), heads, mlp_width: size("ffn_dim")? })
        };
        Ok(Self {
            vocab: settings.require_size("vocab_size")?,
            width,
            mel_bins: settings.require_size("num_mel_bins")?,
            frames: settings.require_size("max_source_positions")?,
            context: settings.require_size("max_target_positions")?,
            encoder: stack("encoder")?,
            decoder: stack("decoder")?,
            activation: shared::activation(&settings, "activation_function")?,
            tied: settings.get("tie_word_embeddings")?.unwrap_or(true),
        })
    }
}
