//! The families of models. Each says how it differs from the settings that all share.

mod bert;
mod gemma;
mod glm;
mod gpt2;
mod llama;
mod qwen;
mod qwen35;
pub mod shared;

use frit_base::{Result, error};

use self::FromCheckpoint::{Decoder, Encoder};
use crate::decoder::{Config, Names};
use crate::encoder;
use crate::settings::Settings;
use crate::siglip;
use crate::store::Store;
use crate::whisper;

/// What a checkpoint is a configuration of.
pub enum Architecture {
    Decoder(Box<Config>),
    Encoder(encoder::Config),
    Whisper(whisper::Config),
    Siglip(siglip::Config),
}

#[derive(Clone, Copy)]
enum FromCheckpoint {
    Decoder(fn(Settings) -> Result<Config>),
    Encoder(fn(Settings) -> Result<encoder::Config>),
    Whisper,
    Siglip,
}

type FromGguf = fn(Settings, &Store) -> Result<Config>;

/// By the `model_type` in `config.json`, which for a multimodal model is that of its `text_config`.
const CHECKPOINTS: &[(&str, FromCheckpoint)] = &[
    ("bert", Encoder(bert::checkpoint)),
    ("gemma3_text", Decoder(gemma::checkpoint)),
    ("glm4", Decoder(glm::checkpoint)),
    ("glm4v_text", Decoder(glm::vision_checkpoint)),
    ("gpt2", Decoder(gpt2::checkpoint)),
    ("llama", Decoder(llama::checkpoint)),
    ("mistral", Decoder(llama::mistral_checkpoint)),
    ("qwen2", Decoder(qwen::qwen2_checkpoint)),
    ("qwen3", Decoder(qwen::qwen3_checkpoint)),
    ("qwen3_5_text", Decoder(qwen35::checkpoint)),
    ("qwen3_moe", Decoder(qwen::moe_checkpoint)),
    ("roberta", Encoder(bert::roberta_checkpoint)),
    ("siglip", FromCheckpoint::Siglip),
    ("whisper", FromCheckpoint::Whisper),
    ("xlm-roberta", Encoder(bert::roberta_checkpoint)),
];

/// By `general.architecture`.
const GGUFS: &[(&str, FromGguf)] = &[
    ("gemma3", gemma::gguf),
    ("glm4", glm::gguf),
    ("gpt2", gpt2::gguf),
    ("llama", llama::gguf),
    ("qwen2", qwen::qwen2_gguf),
    ("qwen3", qwen::qwen3_gguf),
    ("qwen35", qwen35::gguf),
    ("qwen3moe", qwen::moe_gguf),
];

/// The model that a `config.json` describes.
pub fn checkpoint_config(settings: &Settings) -> Result<Architecture> {
    siglip::refuse_naflex(settings)?;
    Ok(match family(&settings.require::<String>("model_type")?, CHECKPOINTS)? {
        Decoder(read) => Architecture::Decoder(read(settings.clone())?.into()),
        Encoder(read) => Architecture::Encoder(read(settings.clone())?),
        FromCheckpoint::Whisper => Architecture::Whisper(whisper::Config::read(settings.clone())?),
        FromCheckpoint::Siglip => Architecture::Siglip(siglip::Config::read(settings)?),
    })
}

/// The decoder that a GGUF file's metadata and tensors describe. Layers that only draft leave `store`.
pub fn gguf_config(metadata: &Settings, store: &mut Store) -> Result<Config> {
    let architecture: String = metadata.require("general.architecture")?;
    let settings = metadata.under(&format!("{architecture}."));
    let drafts = shared::draft_layers(&settings)?;
    let config = family(&architecture, GGUFS)?(settings, store)?;
    let (names, first) = (Names::gguf(), config.layers.len());
    store.retain(|name| names.layer_of(name).is_none_or(|layer| !(first..first + drafts).contains(&layer)));
    Ok(config)
}

/// It suggests no near name, since a family that is spelt alike computes something else.
fn family<T: Copy>(name: &str, known: &[(&str, T)]) -> Result<T> {
    let found = known.iter().find(|(other, _)| *other == name).map(|&(_, reader)| reader);
    found.ok_or_else(|| {
        let names = Vec::from_iter(known.iter().map(|(name, _)| *name)).join(", ");
        error!(Unsupported, "unknown architecture '{name:.200}'; frit implements {names}")
    })
}
