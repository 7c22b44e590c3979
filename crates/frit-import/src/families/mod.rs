//! The families of language models. Each says how it differs from the settings that all share.

mod llama;

use frit_base::{Result, error, unknown};

use crate::decoder::Config;
use crate::settings::Settings;
use crate::store::Store;

const ALL: &[Family] = &[llama::LLAMA, llama::MISTRAL];

type Adjust = fn(&mut Config, &Settings) -> Result<()>;

pub struct Family {
    /// Its `model_type` in `config.json`, and what is particular to its checkpoints.
    checkpoint: (&'static str, Adjust),
    /// Its `general.architecture`, and what is particular to its GGUF files, unless they pass as another family's.
    gguf: Option<(&'static str, Adjust)>,
}

/// The decoder that a `config.json` describes.
pub fn checkpoint_config(settings: &Settings) -> Result<Config> {
    let adjust = find(&settings.require::<String>("model_type")?, ALL.iter().map(|family| family.checkpoint))?;
    let mut config = Config::from_checkpoint(settings)?;
    adjust(&mut config, settings).map(|()| config)
}

/// The decoder that a GGUF file's metadata and tensors describe.
pub fn gguf_config(metadata: &Settings, store: &Store) -> Result<Config> {
    let architecture: String = metadata.require("general.architecture")?;
    let adjust = find(&architecture, ALL.iter().filter_map(|family| family.gguf))?;
    let settings = metadata.under(&format!("{architecture}."));
    let mut config = Config::from_gguf(&settings, store)?;
    adjust(&mut config, &settings).map(|()| config)
}

fn find(name: &str, known: impl Iterator<Item = (&'static str, Adjust)> + Clone) -> Result<Adjust> {
    let found = known.clone().find_map(|(other, adjust)| (other == name).then_some(adjust));
    found.ok_or_else(|| error!(Unsupported, "{}", unknown("architecture", name, known.map(|(name, _)| name))))
}
