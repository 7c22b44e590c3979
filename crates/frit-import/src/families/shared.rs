//! The settings that all families share. What a file leaves out is as in Llama.

use frit_base::{Result, bail, ensure, unknown};

use crate::decoder::{Activation, Biases, Config, Layer, Mixer, Names, Norm, Parts, Rope, check_heads};
use crate::settings::Settings;
use crate::store::Store;

const MAX_LAYERS: usize = 1 << 12;

/// Reads `config.json`.
pub fn checkpoint(settings: &Settings) -> Result<Config> {
    settings.only("is_causal", true)?;
    let (width, heads) = (settings.require_size("hidden_size")?, settings.require_size("num_attention_heads")?);
    let head_dim = settings.size("head_dim")?.unwrap_or(width / heads);
    let biased = settings.flag("attention_bias")?;
    Ok(Config {
        vocab: settings.require_size("vocab_size")?,
        context: settings.size("max_position_embeddings")?.unwrap_or(2048),
        layers: layers(settings.require_size("num_hidden_layers")?)?,
        kv_heads: settings.size("num_key_value_heads")?.unwrap_or(heads),
        rope: Some(Rope::from_checkpoint(settings, head_dim)?),
        mlp_width: settings.require_size("intermediate_size")?,
        activation: activation(settings, "hidden_act")?,
        epsilon: settings.positive("rms_norm_eps")?.unwrap_or(1e-6) as f32,
        biases: Biases { qkv: biased, output: biased, mlp: settings.flag("mlp_bias")? },
        tied: settings.flag("tie_word_embeddings")?,
        ..plain(width, heads, head_dim, Parts::CHECKPOINT)
    })
}

/// Reads the metadata under an architecture's name. For the rest, GGUF lets the tensors speak.
pub fn gguf(settings: &Settings, store: &Store) -> Result<Config> {
    let (width, heads) = (settings.require_size("embedding_length")?, settings.require_size("attention.head_count")?);
    let head_dim = settings.size("attention.key_length")?.unwrap_or(width / heads);
    settings.only("attention.value_length", head_dim)?;
    settings.only("attention.causal", true)?;
    settings.only("expert_count", 0)?;
    for key in ["attention.scale", "attention.clamp_kqv", "attention.max_alibi_bias", "attn_logit_softcapping"] {
        settings.only(key, 0.0)?;
    }
    let (names, parts, count) = (Names::gguf(), Parts::GGUF, settings.require_size("block_count")?);
    let layers = layers(count.saturating_sub(draft_layers(settings)?))?;
    let biased = |part| (0..layers.len()).any(|layer| store.has(&format!("{}.bias", names.in_layer(layer, part))));
    let qkv = biased(parts.query) || biased(parts.qkv);
    Ok(Config {
        vocab: store.get(&format!("{}.weight", names.embedding))?.shape.first().copied().unwrap_or(1),
        context: settings.require_size("context_length")?,
        kv_heads: settings.size("attention.head_count_kv")?.unwrap_or(heads),
        rope: Some(Rope::from_gguf(settings, store, head_dim)?),
        mlp_width: settings.require_size("feed_forward_length")?,
        epsilon: settings.require_positive("attention.layer_norm_rms_epsilon")? as f32,
        biases: Biases { qkv, output: biased(parts.output), mlp: biased(parts.up) },
        layers,
        ..plain(width, heads, head_dim, parts)
    })
}

/// How many of a GGUF file's last layers only guess further tokens.
pub fn draft_layers(settings: &Settings) -> Result<usize> {
    Ok(settings.get("nextn_predict_layers")?.unwrap_or(0))
}

/// Llama's arithmetic, for the caller to give its sizes.
fn plain(width: usize, heads: usize, head_dim: usize, parts: Parts) -> Config {
    Config {
        vocab: 0,
        context: 0,
        layers: Vec::new(),
        width,
        embedding_scale: 1.0,
        splices: false,
        rope: None,
        window_rope: None,
        heads,
        kv_heads: heads,
        head_dim,
        attention_scale: (head_dim as f32).sqrt().recip(),
        head_norms: false,
        gated_attention: false,
        mlp_width: 0,
        activation: Activation::Silu,
        gated_mlp: true,
        norm: Norm::Rms,
        epsilon: 0.0,
        post_norms: false,
        biases: Biases::default(),
        tied: true,
        logit_cap: None,
        parts,
        transposed: false,
        is_spare: |_| false,
    }
}

pub fn layers(count: usize) -> Result<Vec<Layer>> {
    ensure!(count > 0, Format, "the model has no layers");
    ensure!(count <= MAX_LAYERS, Limit, "the model has {count} layers, but the limit is {MAX_LAYERS}");
    Ok(vec![Layer::default(); count])
}

/// Those of an encoder or a tower, whose heads divide its width among them.
pub fn width_and_heads(settings: &Settings) -> Result<(usize, usize)> {
    let (width, heads) = (settings.require_size("hidden_size")?, settings.require_size("num_attention_heads")?);
    check_heads(heads, heads, width / heads)?;
    ensure!(width.is_multiple_of(heads), Format, "a width of {width} does not divide into {heads} heads");
    Ok((width, heads))
}

pub fn activation(settings: &Settings, key: &str) -> Result<Activation> {
    Ok(match settings.get::<String>(key)?.as_deref() {
        None | Some("silu" | "swish") => Activation::Silu,
        Some("gelu") => Activation::Gelu,
        Some("gelu_new" | "gelu_pytorch_tanh") => Activation::GeluTanh,
        Some(other) => {
            bail!(Unsupported, "{}", unknown(key, other, ["silu", "gelu", "gelu_new", "gelu_pytorch_tanh"]))
        }
    })
}

/// Gives `mixer` to the layers that `layer_types` calls `kind`, or without that list to the `usual` ones.
pub fn typed_layers(
    config: &mut Config,
    settings: &Settings,
    (kind, mixer): (&str, Mixer),
    usual: impl Fn(usize) -> bool,
) -> Result<()> {
    let (types, layers) = (settings.get::<Vec<String>>("layer_types")?, config.layers.len());
    let len = types.as_ref().map_or(layers, Vec::len);
    ensure!(len == layers, Format, "setting 'layer_types' has {len} entries for {layers} layers");
    let known = ["full_attention", kind];
    if let Some(other) = types.iter().flatten().find(|name| !known.contains(&name.as_str())) {
        bail!(Unsupported, "{}", unknown("layer type", other, known));
    }
    config.set_mixer(mixer, |layer| types.as_ref().map_or_else(|| usual(layer), |types| types[layer] == kind));
    Ok(())
}

/// All layers but every `period`th.
pub fn all_but_every(period: usize) -> impl Fn(usize) -> bool {
    move |layer| !(layer + 1).is_multiple_of(period)
}
