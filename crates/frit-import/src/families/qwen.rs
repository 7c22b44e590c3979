//! Qwen2 is Llama with biased queries, keys and values. Qwen3 has norms on its heads instead, and may have experts.

use std::collections::BTreeSet;

use frit_base::Result;
use serde_json::json;

use super::{llama, shared};
use crate::decoder::{Biases, Config, Experts, Mixer};
use crate::settings::Settings;
use crate::store::Store;

pub fn qwen2_checkpoint(settings: Settings) -> Result<Config> {
    Ok(Config { biases: Biases { qkv: true, ..Biases::default() }, ..dense(settings)? })
}

pub fn qwen3_checkpoint(settings: Settings) -> Result<Config> {
    Ok(Config { head_norms: true, ..dense(settings.with_defaults(json!({"head_dim": 128})))? })
}

pub fn moe_checkpoint(settings: Settings) -> Result<Config> {
    let settings = with_defaults(settings).with_alias("num_experts", "num_local_experts");
    let mut config = llama::windowed(llama::checkpoint(settings.clone())?, window(&settings)?);
    let experts = Experts {
        count: settings.require_size("num_experts")?,
        chosen: settings.require_size("num_experts_per_tok")?,
        width: settings.require_size("moe_intermediate_size")?,
        normalized: settings.flag("norm_topk_prob")?,
    };
    let step = settings.size("decoder_sparse_step")?.unwrap_or(1);
    let dense: BTreeSet<usize> = settings.get("mlp_only_layers")?.unwrap_or_default();
    for (index, layer) in config.layers.iter_mut().enumerate() {
        layer.experts = ((index + 1).is_multiple_of(step) && !dense.contains(&index)).then_some(experts);
    }
    Ok(Config { head_norms: true, ..config })
}

fn dense(settings: Settings) -> Result<Config> {
    let settings = with_defaults(settings);
    let mut config = llama::checkpoint(settings.clone())?;
    let mixer = window(&settings)?.map_or(Mixer::Attention, Mixer::Window);
    let first: usize = settings.get("max_window_layers")?.unwrap_or(28);
    shared::typed_layers(&mut config, &settings, ("sliding_attention", mixer), |layer| layer >= first)?;
    Ok(config)
}

fn with_defaults(settings: Settings) -> Settings {
    settings.with_defaults(json!({"max_position_embeddings": 32_768, "sliding_window": 4096}))
}

fn window(settings: &Settings) -> Result<Option<usize>> {
    if settings.flag("use_sliding_window")? { settings.size("sliding_window") } else { Ok(None) }
}

pub fn qwen2_gguf(settings: Settings, store: &Store) -> Result<Config> {
    settings.only("attention.sliding_window", 0)?;
    shared::gguf(&settings, store)
}

pub fn qwen3_gguf(settings: Settings, store: &Store) -> Result<Config> {
    Ok(Config { head_norms: true, ..qwen2_gguf(settings, store)? })
}

pub fn moe_gguf(mut settings: Settings, store: &Store) -> Result<Config> {
    settings.only("expert_weights_scale", 1.0)?;
    settings.only("expert_weights_norm", true)?;
    let (count, chosen) = (settings.require_size("expert_count")?, settings.require_size("expert_used_count")?);
    let width = settings.size("expert_feed_forward_length")?;
    settings.0.remove("expert_count");
    let mut config = qwen3_gguf(settings, store)?;
    let experts = Experts { count, chosen, width: width.unwrap_or(config.mlp_width / chosen), normalized: true };
    config.layers.iter_mut().for_each(|layer| layer.experts = Some(experts));
    Ok(config)
}
