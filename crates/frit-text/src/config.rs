//! The small JSON files beside a tokenizer.

use std::collections::BTreeMap;

use frit_base::{Context, Files, Result, error, files};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Sampling;

/// Parses the text of the file `name`, if there is one.
pub(crate) fn read<T>(files: &Files, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    files.get(name).map(|file| parse(files::text(&file.get()?)?)).transpose().at(|| name)
}

fn json<T: DeserializeOwned + Default>(files: &Files, name: &str) -> Result<T> {
    let parse = |text: &str| serde_json::from_str(text).map_err(|cause| error!(Format, "{cause}"));
    Ok(read(files, name, parse)?.unwrap_or_default())
}

/// `tokenizer_config.json`.
#[derive(Default, Deserialize)]
pub(crate) struct TokenizerConfig {
    pub add_bos_token: Option<bool>,
    pub chat_template: Option<Templates>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "chat_template must be a string or a list of named templates")]
pub(crate) enum Templates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
pub(crate) struct NamedTemplate {
    pub name: String,
    pub template: String,
}

impl TokenizerConfig {
    pub fn load(files: &Files) -> Result<Self> {
        json(files, "tokenizer_config.json")
    }

    /// The spellings of `bos_token`, `eos_token` and their like.
    pub fn named_tokens(&self) -> BTreeMap<&str, &str> {
        let named = self.rest.iter().filter(|(name, _)| name.ends_with("_token"));
        named.filter_map(|(name, token)| Some((&**name, token.get("content").unwrap_or(token).as_str()?))).collect()
    }
}

#[derive(Default, Deserialize)]
struct GenerationConfig {
    eos_token_id: Option<Ids>,
    do_sample: Option<bool>,
    temperature: Option<f32>,
    top_k: Option<i64>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repetition_penalty: Option<f32>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "eos_token_id must be a token id or a list of them")]
enum Ids {
    One(u32),
    Many(Vec<u32>),
}

/// How a model's makers want it to generate: `generation_config.json`.
#[derive(Clone, Debug, PartialEq)]
pub struct Defaults {
    /// Greedy, unless the file asks for sampling.
    pub sampling: Sampling,
    /// The tokens that end a reply.
    pub end_tokens: Vec<u32>,
}

impl Defaults {
    /// Reads the defaults. A model without the file is greedy.
    pub fn load(files: &Files) -> Result<Self> {
        let config: GenerationConfig = json(files, "generation_config.json")?;
        let plain = Sampling::default();
        let sampling = Sampling {
            temperature: if config.do_sample == Some(true) { config.temperature.unwrap_or(1.0) } else { 0.0 },
            // Files written for other engines say "no limit" with -1.
            top_k: config.top_k.and_then(|k| k.try_into().ok()).unwrap_or(plain.top_k),
            top_p: config.top_p.unwrap_or(plain.top_p),
            min_p: config.min_p.unwrap_or(plain.min_p),
            repetition_penalty: config.repetition_penalty.unwrap_or(plain.repetition_penalty),
        };
        let end_tokens = match config.eos_token_id {
            None => Vec::new(),
            Some(Ids::One(id)) => vec![id],
            Some(Ids::Many(ids)) => ids,
        };
        Ok(Self { sampling, end_tokens })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::files;

    fn load(json: &str) -> Result<Defaults> {
        Defaults::load(&files([("generation_config.json", json)]))
    }

    #[test]
    fn a_model_is_greedy_unless_it_asks_for_sampling() {
        let greedy = load("\u{feff}{\"temperature\": 0.6,\r\n \"top_p\": 0.9, \"eos_token_id\": 2}").unwrap();
        assert_eq!(greedy.sampling, Sampling { top_p: 0.9, ..Sampling::default() });
        assert_eq!(greedy.end_tokens, [2]);

        let sampled = load(r#"{"do_sample": true, "top_k": -1, "min_p": null, "eos_token_id": [2, 7]}"#).unwrap();
        assert_eq!(sampled.sampling, Sampling { temperature: 1.0, ..Sampling::default() });
        assert_eq!(sampled.end_tokens, [2, 7]);
    }

    #[test]
    fn a_bad_value_is_named_with_its_file() {
        let message = load(r#"{"eos_token_id": "2"}"#).unwrap_err().to_string();
        assert!(message.starts_with("generation_config.json: eos_token_id must be"), "{message}");
    }
}
