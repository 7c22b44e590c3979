//! Hugging Face's tokenizer files, made from GGUF metadata.

mod tokenizer;
mod words;

use std::sync::Arc;

use frit_base::{Deferred, Files, Result, ensure};
use serde_json::{Map, Value, json};

use super::header::Header;
use crate::checkpoint::{CHAT_TEMPLATE, GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG};

const TOKENS: &str = "tokenizer.ggml.tokens";
const TEMPLATE: &str = "tokenizer.chat_template";
const TOOL_TEMPLATE: &str = "tokenizer.chat_template.tool_use";

const NORMAL: i64 = 1;
const UNKNOWN: i64 = 2;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;

/// Tokens that end a turn. Many files leave them out of their stop tokens, so llama.cpp knows them by name.
const TURN_ENDS: [&str; 7] =
    ["<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<turn|>", "<|endoftext|>"];

/// The files that the metadata describes. Each is made at its first use.
pub fn files(header: Header) -> Files {
    let header = Arc::new(header);
    let mut files = Files::new();
    let mut add = |name: &str, make: fn(&Header) -> Result<String>| {
        let header = header.clone();
        files.insert(name.into(), Deferred::new(move || Ok(make(&header)?.into())));
    };
    if header.has_array(TOKENS) {
        add(TOKENIZER, |header| Vocabulary::read(header)?.tokenizer());
        add(TOKENIZER_CONFIG, |header| Ok(Vocabulary::read(header)?.tokenizer_config()?.to_string()));
        add(GENERATION_CONFIG, |header| Ok(Vocabulary::read(header)?.generation_config()?.to_string()));
    }
    // Two templates go into the tokenizer's config, where each has a name.
    if header.settings.0.contains_key(TEMPLATE) && !header.settings.0.contains_key(TOOL_TEMPLATE) {
        add(CHAT_TEMPLATE, |header| header.settings.require(TEMPLATE));
    }
    files
}

struct Vocabulary<'a> {
    header: &'a Header,
    /// The kind of tokenizer, under the name of the first model that had it.
    model: String,
    tokens: Vec<&'a str>,
    /// Empty if all tokens are ordinary.
    types: Vec<i64>,
}

impl<'a> Vocabulary<'a> {
    fn read(header: &'a Header) -> Result<Self> {
        let (tokens, types) = (header.strings(TOKENS)?, header.integers("tokenizer.ggml.token_type")?);
        let (count, typed) = (tokens.len(), types.len());
        ensure!(typed == 0 || typed == count, Format, "the vocabulary has {count} tokens but {typed} token types");
        Ok(Self { header, model: header.settings.require("tokenizer.ggml.model")?, tokens, types })
    }

    fn is_sentence_piece(&self) -> bool {
        self.model == "llama"
    }

    fn kind(&self, id: usize) -> i64 {
        self.types.get(id).copied().unwrap_or(NORMAL)
    }

    /// The id and text of the token in a role such as `bos`.
    fn token(&self, role: &str) -> Result<Option<(usize, &'a str)>> {
        let key = format!("tokenizer.ggml.{role}_token_id");
        let usual = ["unknown", "bos", "eos"].iter().position(|&usual| usual == role && self.is_sentence_piece());
        let Some(id) = self.header.settings.get(&key)?.or(usual) else { return Ok(None) };
        ensure!(id < self.tokens.len(), Format, "setting '{key}' is {id}, but there are {} tokens", self.tokens.len());
        Ok(Some((id, self.tokens[id])))
    }

    /// The tokens that are found whole in text: the id, the text and whether it is special.
    fn added(&self) -> impl Iterator<Item = (usize, &'a str, bool)> {
        let added =
            self.types.iter().enumerate().filter(|(_, kind)| matches!(**kind, UNKNOWN | CONTROL | USER_DEFINED));
        added.map(|(id, &kind)| (id, self.tokens[id], kind != USER_DEFINED))
    }

    fn tokenizer_config(&self) -> Result<Value> {
        let mut config = Map::new();
        for (role, key) in
            [("bos", "bos_token"), ("eos", "eos_token"), ("unknown", "unk_token"), ("padding", "pad_token")]
        {
            config.extend(self.token(role)?.map(|(_, token)| (key.into(), token.into())));
        }
        if let Some(for_tools) = self.header.settings.get::<String>(TOOL_TEMPLATE)? {
            let default: String = self.header.settings.require(TEMPLATE)?;
            let named = json!([{"name": "default", "template": default}, {"name": "tool_use", "template": for_tools}]);
            config.insert("chat_template".into(), named);
        }
        Ok(config.into())
    }

    fn generation_config(&self) -> Result<Value> {
        let mut stops: Vec<_> =
            self.added().filter(|(_, token, _)| TURN_ENDS.contains(token)).map(|(id, ..)| id).collect();
        for role in ["eos", "eot", "eom"] {
            stops.extend(self.token(role)?.map(|(id, _)| id));
        }
        stops.sort_unstable();
        stops.dedup();
        let mut config = json!({"eos_token_id": stops});
        let sampling = self.header.settings.under("general.sampling.");
        for (from, to) in [
            ("temp", "temperature"),
            ("top_k", "top_k"),
            ("top_p", "top_p"),
            ("min_p", "min_p"),
            ("penalty_repeat", "repetition_penalty"),
        ] {
            if let Some(value) = sampling.get(from)? {
                config[to] = value;
            }
        }
        if let Some(temperature) = sampling.get::<f64>("temp")? {
            config["do_sample"] = (temperature > 0.0).into();
        }
        Ok(config)
    }
}
