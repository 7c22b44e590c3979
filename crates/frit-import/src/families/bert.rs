//! BERT, and RoBERTa, whose arithmetic XLM-R shares.

use frit_base::{Result, ensure};
use serde_json::json;

use super::shared;
use crate::encoder::{Config, Names};
use crate::settings::Settings;

pub fn checkpoint(settings: Settings) -> Result<Config> {
    settings.only("position_embedding_type", "absolute".to_owned())?;
    settings.only("is_decoder", false)?;
    settings.only("add_cross_attention", false)?;
    // A config that names code of its own describes another model than its type says.
    settings.refuse("auto_map")?;
    let settings = settings.with_defaults(json!({"hidden_act": "gelu"}));
    let (width, heads) = shared::width_and_heads(&settings)?;
    Ok(Config {
        vocab: settings.require_size("vocab_size")?,
        token_types: settings.size("type_vocab_size")?.unwrap_or(2),
        positions: settings.size("max_position_embeddings")?.unwrap_or(512),
        padding: None,
        layers: shared::layers(settings.require_size("num_hidden_layers")?)?.len(),
        width,
        heads,
        mlp_width: settings.require_size("intermediate_size")?,
        activation: shared::activation(&settings, "hidden_act")?,
        epsilon: settings.positive("layer_norm_eps")?.unwrap_or(1e-12) as f32,
        names: Names { trunk: "bert.", classifier: ["pooler.dense", "classifier"], pretraining: "cls." },
    })
}

pub fn roberta_checkpoint(settings: Settings) -> Result<Config> {
    let config = Config {
        padding: Some(settings.get("pad_token_id")?.unwrap_or(1)),
        names: Names {
            trunk: "roberta.",
            classifier: ["classifier.dense", "classifier.out_proj"],
            pretraining: "lm_head.",
        },
        ..checkpoint(settings)?
    };
    ensure!(config.context() > 0, Format, "setting 'pad_token_id' leaves none of the {} positions", config.positions);
    Ok(config)
}
