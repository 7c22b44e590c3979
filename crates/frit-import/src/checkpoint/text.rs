//! What a checkpoint holds beside its weights: the tokenizer, the template, the defaults and the card.

use std::path::Path;

use frit_base::{Bytes, Deferred, Files, Result, files};
use frit_package::Card;
use serde_json::Value;

use super::{CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, README, TOKENIZER, TOKENIZER_CONFIG, read_config};
use crate::settings::Settings;
use crate::smolvlm;

/// The files are mapped now, so that nothing depends on the folder later. A bad one is an error only when it is used.
pub fn text_files(folder: &Path) -> Files {
    let present = [TOKENIZER, TOKENIZER_CONFIG, CHAT_TEMPLATE].into_iter().filter(|name| folder.join(name).exists());
    let defaults = generation_config(folder).map(|defaults| defaults.to_string().into());
    let found = present.map(|name| (name, files::map(&folder.join(name)))).chain([(GENERATION_CONFIG, defaults)]);
    let template = smolvlm::template(folder).filter(|_| !folder.join(CHAT_TEMPLATE).exists());
    let found = found.chain(template.map(|template| (CHAT_TEMPLATE, template.map(Bytes::from))));
    found.map(|(name, bytes)| (name.into(), Deferred::new(|| bytes))).collect()
}

/// The generation defaults, with the config's stop tokens if they have none.
fn generation_config(folder: &Path) -> Result<Value> {
    const EOS: &str = "eos_token_id";
    let path = folder.join(GENERATION_CONFIG);
    let mut defaults = if path.exists() { Settings::read(&path)? } else { Settings::default() };
    if defaults.get::<Value>(EOS)?.is_none()
        && folder.join(CONFIG).exists()
        && let Some(eos) = read_config(folder)?.get(EOS)?
    {
        defaults.0.insert(EOS.into(), eos);
    }
    Ok(defaults.0.into())
}

pub fn card(folder: &Path, architecture: String) -> Card {
    let mut card = Card::default();
    card.name = folder.canonicalize().ok().and_then(|folder| Some(folder.file_name()?.to_str()?.into()));
    card.architecture = Some(architecture);
    card.license = files::map(&folder.join(README)).ok().and_then(|readme| license(files::text(&readme).ok()?));
    card
}

/// The licence in a model card's front matter.
fn license(readme: &str) -> Option<String> {
    let mut lines = readme.lines().map(str::trim_end).skip_while(|line| line.is_empty());
    lines.next().filter(|&line| line == "---")?;
    let license = lines.take_while(|&line| line != "---").find_map(|line| line.strip_prefix("license:"))?;
    Some(license.trim_matches([' ', '"', '\'']).to_owned()).filter(|license| !license.is_empty())
}
