//! The decoder's settings, and the keys for them that all families share.

use frit_base::{Result, ensure};

use super::Names;
use super::rope::Rope;
use crate::settings::Settings;
use crate::store::Store;

const MAX_HEADS: usize = 1 << 12;
const MAX_HEAD_DIM: usize = 1 << 12;

/// All that decides a decoder's arithmetic.
#[derive(Clone, Debug)]
pub struct Config {
    pub vocab: usize,
    /// The most tokens in a sequence.
    pub context: usize,
    pub layers: usize,
    /// The width of the residual stream.
    pub width: usize,
    pub mlp_width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// How many tokens attention sees, its own among them.
    pub window: Option<usize>,
    pub rope: Rope,
    /// What norms add to the mean square.
    pub epsilon: f32,
    pub biases: Biases,
    /// Whether the embedding table serves as the head where there is no other.
    pub tied: bool,
}

/// Which projections add a bias.
#[derive(Clone, Copy, Debug)]
pub struct Biases {
    pub qkv: bool,
    pub output: bool,
    pub mlp: bool,
}

impl Config {
    /// Reads `config.json`. What it leaves out is as in `transformers`' Llama.
    pub fn from_checkpoint(settings: &Settings) -> Result<Self> {
        settings.only("hidden_act", "silu".to_owned())?;
        settings.only("is_causal", true)?;
        ["quantization_config", "quantization"].iter().try_for_each(|key| settings.refuse(key))?;
        let (width, heads) = (settings.require_size("hidden_size")?, settings.require_size("num_attention_heads")?);
        let flag = |key| settings.get(key).map(Option::unwrap_or_default);
        Ok(Self {
            vocab: settings.require_size("vocab_size")?,
            context: settings.size("max_position_embeddings")?.unwrap_or(2048),
            layers: settings.require_size("num_hidden_layers")?,
            width,
            mlp_width: settings.require_size("intermediate_size")?,
            heads,
            kv_heads: settings.size("num_key_value_heads")?.unwrap_or(heads),
            head_dim: settings.size("head_dim")?.unwrap_or(width / heads),
            window: None,
            rope: Rope::from_checkpoint(settings)?,
            epsilon: settings.positive("rms_norm_eps")?.unwrap_or(1e-6) as f32,
            biases: Biases { qkv: flag("attention_bias")?, output: flag("attention_bias")?, mlp: flag("mlp_bias")? },
            tied: flag("tie_word_embeddings")?,
        })
    }

    /// Reads the metadata under an architecture's name. For the rest, GGUF lets the tensors speak.
    pub fn from_gguf(settings: &Settings, store: &Store) -> Result<Self> {
        let (width, heads) =
            (settings.require_size("embedding_length")?, settings.require_size("attention.head_count")?);
        let head_dim = settings.size("attention.key_length")?.unwrap_or(width / heads);
        settings.only("attention.value_length", head_dim)?;
        settings.only("rope.dimension_count", head_dim)?;
        settings.only("attention.causal", true)?;
        settings.only("expert_count", 0)?;
        ["attention.scale", "attention.clamp_kqv", "attention.max_alibi_bias"]
            .iter()
            .try_for_each(|key| settings.only(key, 0.0))?;
        let names = Names::gguf();
        let biased = |part| store.has(&format!("{}.bias", names.in_layer(0, part)));
        Ok(Self {
            vocab: store.get(&format!("{}.weight", names.embedding))?.shape.first().copied().unwrap_or(1),
            context: settings.require_size("context_length")?,
            layers: settings.require_size("block_count")?,
            width,
            mlp_width: settings.require_size("feed_forward_length")?,
            heads,
            kv_heads: settings.size("attention.head_count_kv")?.unwrap_or(heads),
            head_dim,
            window: settings.get("attention.sliding_window")?.filter(|&window| window > 0),
            rope: Rope::from_gguf(settings, store)?,
            epsilon: settings.require_positive("attention.layer_norm_rms_epsilon")? as f32,
            biases: Biases {
                qkv: biased(names.parts.query),
                output: biased(names.parts.output),
                mlp: biased(names.parts.up),
            },
            tied: true,
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { heads, kv_heads, head_dim, .. } = *self;
        ensure!(heads <= MAX_HEADS, Limit, "the model has {heads} heads, but the limit is {MAX_HEADS}");
        ensure!(head_dim <= MAX_HEAD_DIM, Limit, "heads are {head_dim} wide, but the limit is {MAX_HEAD_DIM}");
        ensure!(head_dim > 0 && head_dim.is_multiple_of(2), Format, "heads of width {head_dim} cannot rotate in pairs");
        ensure!(heads.is_multiple_of(kv_heads), Format, "{heads} query heads cannot share {kv_heads} key heads evenly");
        Ok(())
    }
}
