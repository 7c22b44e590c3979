//! Hugging Face's tokenizer files, made from GGUF metadata.

use std::sync::Arc;

use frit_base::{Deferred, Files, Result, ensure, error, unknown};
use serde_json::{Map, Value, json};

use super::header::Header;
use crate::checkpoint::{CHAT_TEMPLATE, GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG};

const TOKENS: &str = "tokenizer.ggml.tokens";
const TEMPLATE: &str = "tokenizer.chat_template";

const UNKNOWN: i64 = 2;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;

/// Tokens that end a turn. Many files leave them out of their stop tokens, so llama.cpp knows them by name.
const TURN_ENDS: [&str; 6] = ["<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>"];

/// How a byte-level BPE cuts text into words. A file holds only the name.
struct PreTokenizer {
    names: &'static [&'static str],
    /// Each cuts the pieces that the one before it left.
    patterns: &'static [&'static str],
    /// Whether a word that is in the vocabulary is one token, whatever the merges would make of it.
    whole_words: bool,
    /// Whether text starts with BOS, if the file does not say.
    bos: bool,
}

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const PRE_TOKENIZERS: &[PreTokenizer] = &[
    PreTokenizer { names: &["gpt-2"], patterns: &[GPT2], whole_words: false, bos: false },
    PreTokenizer { names: &["smollm"], patterns: &[r"\p{N}", GPT2], whole_words: false, bos: false },
    PreTokenizer { names: &["llama-bpe", "llama3", "llama-v3"], patterns: &[LLAMA3], whole_words: true, bos: true },
    PreTokenizer { names: &["qwen2"], patterns: &[QWEN2], whole_words: false, bos: false },
];

/// The files that the metadata describes. Each is made at its first use.
pub fn files(header: Header) -> Files {
    let header = Arc::new(header);
    let mut files = Files::new();
    let mut add = |name: &str, make: fn(&Header) -> Result<String>| {
        let header = header.clone();
        files.insert(name.into(), Deferred::new(move || Ok(make(&header)?.into())));
    };
    if header.has_array(TOKENS) {
        add(TOKENIZER, |header| Ok(Vocabulary::read(header)?.tokenizer()?.to_string()));
        add(TOKENIZER_CONFIG, |header| Ok(Vocabulary::read(header)?.tokenizer_config()?.to_string()));
        add(GENERATION_CONFIG, |header| Ok(Vocabulary::read(header)?.generation_config()?.to_string()));
    }
    if header.settings.0.contains_key(TEMPLATE) {
        add(CHAT_TEMPLATE, |header| header.settings.require(TEMPLATE));
    }
    files
}

struct Vocabulary<'a> {
    header: &'a Header,
    tokens: Vec<&'a str>,
    /// Empty if all tokens are ordinary.
    types: Vec<i64>,
}

impl<'a> Vocabulary<'a> {
    fn read(header: &'a Header) -> Result<Self> {
        let (tokens, types) = (header.strings(TOKENS)?, header.integers("tokenizer.ggml.token_type")?);
        let (count, typed) = (tokens.len(), types.len());
        ensure!(typed == 0 || typed == count, Format, "the vocabulary has {count} tokens but {typed} token types");
        Ok(Self { header, tokens, types })
    }

    /// The id and text of the token in a role such as `bos`.
    fn token(&self, role: &str) -> Result<Option<(usize, &'a str)>> {
        let key = format!("tokenizer.ggml.{role}_token_id");
        let Some(id) = self.header.settings.get::<usize>(&key)? else { return Ok(None) };
        ensure!(id < self.tokens.len(), Format, "setting '{key}' is {id}, but there are {} tokens", self.tokens.len());
        Ok(Some((id, self.tokens[id])))
    }

    /// The tokens that are found whole in text: the id, the text and whether it is special.
    fn added(&self) -> impl Iterator<Item = (usize, &'a str, bool)> {
        let added =
            self.types.iter().enumerate().filter(|(_, kind)| matches!(**kind, UNKNOWN | CONTROL | USER_DEFINED));
        added.map(|(id, &kind)| (id, self.tokens[id], kind != USER_DEFINED))
    }

    fn pre_tokenizer(&self) -> Result<&'static PreTokenizer> {
        self.header.settings.only("tokenizer.ggml.model", "gpt2".to_owned())?;
        let name: Option<String> = self.header.settings.get("tokenizer.ggml.pre")?;
        let name = name.ok_or_else(|| error!(Unsupported, "the file has no setting 'tokenizer.ggml.pre'"))?;
        let known = PRE_TOKENIZERS.iter().flat_map(|pre| pre.names);
        let found = PRE_TOKENIZERS.iter().find(|pre| pre.names.contains(&name.as_str()));
        found.ok_or_else(|| error!(Unsupported, "{}", unknown("GGUF pre-tokenizer", &name, known)))
    }

    fn tokenizer(&self) -> Result<Value> {
        let pre = self.pre_tokenizer()?;
        let added = self.added().map(|(id, content, special)| {
            json!({
                "id": id, "content": content, "special": special,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            })
        });
        let byte_level =
            json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
        let split =
            |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
        let steps: Value = pre.patterns.iter().map(split).chain([byte_level.clone()]).collect();
        let mut tokenizer = json!({
            "version": "1.0",
            "added_tokens": added.collect::<Value>(),
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "post_processor": self.post_processor(pre.bos)?,
            "decoder": byte_level,
            "model": {"type": "BPE", "ignore_merges": pre.whole_words},
        });
        let merges = self.header.strings("tokenizer.ggml.merges")?;
        ensure!(!merges.is_empty(), Format, "the metadata 'tokenizer.ggml.merges' is missing");
        // Moved in, because `json!` would copy them.
        tokenizer["model"]["vocab"] = self.tokens.iter().enumerate().map(|(id, &token)| (token, id)).collect();
        tokenizer["model"]["merges"] = merges.into();
        Ok(tokenizer)
    }

    /// Puts BOS before a text and EOS after it, where the file asks for them.
    fn post_processor(&self, bos_by_default: bool) -> Result<Value> {
        let mut special_tokens = Map::new();
        let mut mark = |role: &str, by_default: bool| {
            if !self.header.settings.get(&format!("tokenizer.ggml.add_{role}_token"))?.unwrap_or(by_default) {
                return Ok(None);
            }
            let missing = || error!(Format, "the setting 'tokenizer.ggml.{role}_token_id' is missing");
            let (id, token) = self.token(role)?.ok_or_else(missing)?;
            special_tokens.insert(token.into(), json!({"id": token, "ids": [id], "tokens": [token]}));
            Result::<_>::Ok(Some(json!({"SpecialToken": {"id": token, "type_id": 0}})))
        };
        let (bos, eos) = (mark("bos", bos_by_default)?, mark("eos", false)?);
        let marked = |id: &str| [bos.clone(), Some(json!({"Sequence": {"id": id, "type_id": 0}})), eos.clone()];
        let [single, pair] =
            [&["A"][..], &["A", "B"]].map(|ids| ids.iter().copied().flat_map(marked).flatten().collect::<Value>());
        Ok(json!({"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": special_tokens}))
    }

    fn tokenizer_config(&self) -> Result<Value> {
        let mut config = Map::new();
        for (role, key) in
            [("bos", "bos_token"), ("eos", "eos_token"), ("unknown", "unk_token"), ("padding", "pad_token")]
        {
            config.extend(self.token(role)?.map(|(_, token)| (key.into(), token.into())));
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
