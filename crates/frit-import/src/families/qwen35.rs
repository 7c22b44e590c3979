//! Qwen3.5: most layers are gated delta nets, and the others gate their attention.
//!
//! Its RoPE has a section for each axis of an image, but in text all axes have the same position.

use frit_base::{Result, ensure};
use serde_json::json;

use super::{qwen, shared};
use crate::decoder::{Config, DeltaNet, Mixer, Names, Norm, Parts};
use crate::settings::Settings;
use crate::store::Store;

pub fn checkpoint(settings: Settings) -> Result<Config> {
    settings.only("hidden_act", "silu".to_owned())?;
    settings.only("attn_output_gate", true)?;
    let defaults = json!({"head_dim": 256, "partial_rotary_factor": 0.25, "max_position_embeddings": 32_768});
    let settings = settings.with_defaults(defaults);
    let net = DeltaNet {
        key_heads: settings.require_size("linear_num_key_heads")?,
        key_dim: settings.require_size("linear_key_head_dim")?,
        value_heads: settings.require_size("linear_num_value_heads")?,
        value_dim: settings.require_size("linear_value_head_dim")?,
        taps: settings.require_size("linear_conv_kernel_dim")?,
        tiled: false,
        log_rates: true,
    };
    let mut config = shared::checkpoint(&settings)?;
    let usual = shared::all_but_every(settings.size("full_attention_interval")?.unwrap_or(4));
    shared::typed_layers(&mut config, &settings, ("linear_attention", Mixer::DeltaNet(net)), usual)?;
    let is_spare = |name: &str| name.starts_with("mtp.");
    Ok(Config { head_norms: true, gated_attention: true, norm: Norm::RmsPlusOne, is_spare, ..config })
}

/// The converter adds the one to the gains, reorders the value heads, and computes the rates of decay.
pub fn gguf(settings: Settings, store: &Store) -> Result<Config> {
    let (values, value_heads) =
        (settings.require_size("ssm.inner_size")?, settings.require_size("ssm.time_step_rank")?);
    ensure!(values.is_multiple_of(value_heads), Format, "setting 'ssm.inner_size' is not a multiple of {value_heads}");
    let net = DeltaNet {
        key_heads: settings.require_size("ssm.group_count")?,
        key_dim: settings.require_size("ssm.state_size")?,
        value_heads,
        value_dim: values / value_heads,
        taps: settings.require_size("ssm.conv_kernel")?,
        tiled: true,
        log_rates: false,
    };
    let mut config = qwen::qwen3_gguf(settings, store)?;
    let (names, rate) = (Names::gguf(), config.parts.delta.rate);
    config.set_mixer(Mixer::DeltaNet(net), |layer| store.has(&names.in_layer(layer, rate)));
    Ok(Config { gated_attention: true, parts: Parts { mlp_norm: "post_attention_norm", ..Parts::GGUF }, ..config })
}
