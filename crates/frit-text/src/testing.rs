//! Two tiny tokenizers. In both, the ids below 256 are the bytes.

use frit_base::{Bytes, Files};
use serde_json::{Map, Value, json};

use crate::Tokenizer;
use crate::detokenize::printed_byte;

pub const BOS: u32 = 256;
pub const END: u32 = 257;
pub const THINK: u32 = 258;
pub const TOKENIZER_CONFIG: &str = r#"{"bos_token": {"content": "<s>"}, "eos_token": "<|end|>", "pad_token": null}"#;

pub fn files<const N: usize>(files: [(&str, &str); N]) -> Files {
    files.into_iter().map(|(name, text)| (name.into(), Bytes::from(text.to_owned()).into())).collect()
}

pub fn bytes(text: &str) -> Vec<u32> {
    text.bytes().map(u32::from).collect()
}

fn with_added_tokens(mut tokenizer: Value) -> String {
    let added = [(BOS, "<s>"), (END, "<|end|>"), (THINK, "<think>")].map(|(id, content)| {
        json!({"id": id, "content": content, "special": id != THINK,
               "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    });
    tokenizer["added_tokens"] = json!(added);
    tokenizer["truncation"] = json!({"max_length": 4, "strategy": "LongestFirst", "stride": 0});
    tokenizer["post_processor"] = json!({"type": "BertProcessing", "cls": ["<s>", BOS], "sep": ["<|end|>", END]});
    tokenizer.to_string()
}

fn load(tokenizer: &str) -> Tokenizer {
    Tokenizer::load(&files([("tokenizer.json", tokenizer), ("tokenizer_config.json", TOKENIZER_CONFIG)])).unwrap()
}

pub fn byte_level() -> Tokenizer {
    load(&byte_level_json())
}

pub fn sentence_piece() -> Tokenizer {
    load(&sentence_piece_json())
}

pub fn byte_level_json() -> String {
    let vocab: Map<_, _> = ('!'..'\u{200}').filter_map(|c| Some((c.into(), printed_byte(c)?.into()))).collect();
    let stage = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
    with_added_tokens(
        json!({"model": {"type": "BPE", "vocab": vocab, "merges": []}, "pre_tokenizer": stage, "decoder": stage}),
    )
}

pub fn sentence_piece_json() -> String {
    let words = ["<s>", "<|end|>", "<think>", "<unk>", "▁", "▁hi"].map(String::from);
    let vocab: Vec<_> = (0..256).map(|byte| format!("<0x{byte:02X}>")).chain(words).map(|word| (word, -1.0)).collect();
    with_added_tokens(json!({
        "model": {"type": "Unigram", "vocab": vocab, "unk_id": 259, "byte_fallback": true},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]},
    }))
}
