//! Gemma 3: most layers have a window and a RoPE of their own, and there are norms on heads and after blocks.

use frit_base::Result;
use serde_json::json;

use super::{llama, shared};
use crate::decoder::{Activation, Config, Mixer, Norm, Parts, Rope};
use crate::settings::Settings;
use crate::store::Store;

const PATTERN: usize = 6;
const WINDOW_BASE: f64 = 10_000.0;
/// GGUF does not record the scale of attention, which is special in the model with this many layers.
const LAYERS_OF_27B: usize = 62;

pub fn checkpoint(settings: Settings) -> Result<Config> {
    settings.refuse("attn_logit_softcapping")?;
    settings.only("use_bidirectional_attention", false)?;
    // The multimodal checkpoints leave out all that is as here.
    let settings = settings.with_defaults(json!({
        "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
        "max_position_embeddings": 131_072, "sliding_window": 4096, "rope_theta": 1e6,
        "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
    }));
    let ropes = settings.object("rope_parameters")?;
    let rope = |kind| ropes.0.get(kind).cloned().unwrap_or_default();
    let mut global = settings.clone();
    global.0.insert("rope_parameters".into(), rope("full_attention"));
    let base = settings.positive("rope_local_base_freq")?.unwrap_or(WINDOW_BASE);
    let local =
        Settings::default().with_defaults(json!({"rope_theta": base, "rope_parameters": rope("sliding_attention")}));
    ["rope_type", "rope_theta"].into_iter().try_for_each(|key| ropes.refuse(key))?;

    let mut config = llama::checkpoint(global)?;
    let windows = ("sliding_attention", Mixer::Window(settings.require_size("sliding_window")?));
    let usual = shared::all_but_every(settings.size("sliding_window_pattern")?.unwrap_or(PATTERN));
    shared::typed_layers(&mut config, &settings, windows, usual)?;
    let parts = Parts {
        mixer_post_norm: "post_attention_layernorm",
        mlp_norm: "pre_feedforward_layernorm",
        mlp_post_norm: "post_feedforward_layernorm",
        ..Parts::CHECKPOINT
    };
    Ok(Config {
        window_rope: Some(Rope::from_checkpoint(&local, config.head_dim)?),
        attention_scale: settings.require_positive("query_pre_attn_scalar")?.sqrt().recip() as f32,
        activation: shared::activation(&settings, "hidden_activation")?,
        norm: Norm::RmsPlusOne,
        logit_cap: settings.positive("final_logit_softcapping")?.map(|cap| cap as f32),
        parts,
        ..gemma(config)
    })
}

/// The converter adds the one to the gains.
pub fn gguf(settings: Settings, store: &Store) -> Result<Config> {
    let mut config = shared::gguf(&settings, store)?;
    let window = settings.get("attention.sliding_window")?.filter(|&window| window > 0);
    let pattern = settings.size("attention.sliding_window_pattern")?.unwrap_or(PATTERN);
    config.set_mixer(window.map_or(Mixer::Attention, Mixer::Window), shared::all_but_every(pattern));
    if config.layers.len() == LAYERS_OF_27B {
        config.attention_scale = ((config.width / config.heads) as f32).sqrt().recip();
    }
    let base = settings.positive("rope.freq_base_swa")?.unwrap_or(WINDOW_BASE);
    Ok(Config {
        window_rope: Some(Rope::new(base, config.head_dim)),
        activation: Activation::GeluTanh,
        logit_cap: settings.get("final_logit_softcapping")?.filter(|&cap| cap != 0.0),
        ..gemma(config)
    })
}

fn gemma(config: Config) -> Config {
    Config { embedding_scale: (config.width as f32).sqrt(), head_norms: true, post_norms: true, ..config }
}
