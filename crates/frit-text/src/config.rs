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
    Ok(read(files, name, parse_json)?.unwrap_or_default())
}

pub(crate) fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    let describe =
        |cause: serde_json::Error| error!(Format, "{}{cause}", if cause.is_data() { "" } else { "not JSON: " });
    serde_json::from_str(text).map_err(describe)
}

/// A setting of `config`. Its error has the setting's name, which those of a derived struct lack.
fn setting<T: DeserializeOwned>(config: &Map<String, Value>, name: &str) -> Result<Option<T>> {
    Option::deserialize(config.get(name).unwrap_or(&Value::Null)).map_err(|cause| error!(Format, "{name}: {cause}"))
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
    name: String,
    template: String,
}

impl Templates {
    pub fn named(&self, name: &str) -> Option<&str> {
        match self {
            Self::One(source) => (name == "default").then_some(source),
            Self::Named(list) => list.iter().find(|named| named.name == name).map(|named| &*named.template),
        }
    }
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

#[derive(Deserialize)]
#[serde(untagged, expecting = "must be a token id or a list of them")]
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
        const NAME: &str = "generation_config.json";
        Self::new(&json(files, NAME)?).at(|| NAME)
    }

    fn new(config: &Map<String, Value>) -> Result<Self> {
        let sampled = setting(config, "do_sample")? == Some(true);
        let plain = Sampling::default();
        let sampling = Sampling {
            temperature: if sampled { setting(config, "temperature")?.unwrap_or(1.0) } else { 0.0 },
            // Files written for other engines say "no limit" with -1.
            top_k: setting::<i64>(config, "top_k")?.and_then(|k| k.try_into().ok()).unwrap_or(plain.top_k),
            top_p: setting(config, "top_p")?.unwrap_or(plain.top_p),
            min_p: setting(config, "min_p")?.unwrap_or(plain.min_p),
            repetition_penalty: setting(config, "repetition_penalty")?.unwrap_or(plain.repetition_penalty),
        };
        let end_tokens = match setting(config, "eos_token_id")? {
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
        assert!(message.starts_with("generation_config.json: eos_token_id: must be"), "{message}");
        assert!(load(r#"{"top_k": "20"}"#).unwrap_err().to_string().contains("top_k: invalid type"));
        assert!(load("{,}").unwrap_err().to_string().contains("not JSON"));
    }
}
