use frit_base::Files;
use frit_testing::models::tokenizer;
use serde_json::json;
use tokenizers::Tokenizer;

use crate::*;

/// The text files of a GGUF file that holds only a vocabulary.
fn vocabulary(changes: Value) -> Files {
    let (mut gguf, folder) = (gguf_with(changes), TempDir::new().unwrap());
    gguf.tensors.clear();
    gguf.metadata["general.architecture"] = "unheard-of".into();
    gguf.write(&folder.path().join("vocabulary.gguf"));
    frit_import::text_files(&folder.path().join("vocabulary.gguf"), &Progress::default()).unwrap().unwrap()
}

fn tokenizer_of(changes: Value) -> Tokenizer {
    Tokenizer::from_bytes(&*vocabulary(changes)["tokenizer.json"].get().unwrap()).unwrap()
}

fn json_of(files: &Files, name: &str) -> Value {
    serde_json::from_slice(&files[name].get().unwrap()).unwrap()
}

#[test]
fn a_gguf_vocabulary_tokenizes_as_its_checkpoint_does() {
    let (made, original) = (tokenizer_of(json!({})), Tokenizer::from_bytes(tokenizer::json().to_string()).unwrap());
    let text = "<|im_start|>user\nhello  the é🙂 12<think>";
    let ids = made.encode(text, true).unwrap().get_ids().to_vec();
    assert_eq!(ids, original.encode(text, true).unwrap().get_ids());
    assert_eq!((ids[0], ids[ids.len() - 1]), (1, tokenizer::SIZE as u32 - 1));
    assert_eq!(made.decode(&ids, true).unwrap(), "user\nhello  the é🙂 12<think>");
}

#[test]
fn each_pre_tokenizer_cuts_words_its_own_way() {
    for (name, words) in [
        ("gpt-2", "I|'|M| 1234|!|\n"),
        ("smollm", "I|'|M| |1|2|3|4|!|\n"),
        ("llama-bpe", "I|'M| |123|4|!\n"),
        ("qwen2", "I|'M| |1|2|3|4|!\n"),
        ("qwen35", "e\u{301}a| |1|2"),
        ("gpt-4o", "camel|Case's| |123|4|!\n/"),
        ("tiny_aya", "1|234|567| a"),
        ("falcon", "a|+=|123|4"),
        ("deepseek-v3", "f|.call|(|123|4|)|漢字"),
    ] {
        let text = words.replace('|', "");
        let encoding = tokenizer_of(json!({"tokenizer.ggml.pre": name, "tokenizer.ggml.bos_token_id": 0}))
            .encode(&*text, false)
            .unwrap();
        let spans = (0..).map_while(|word| encoding.word_to_chars(word, 0));
        assert_eq!(spans.map(|(start, end)| &text[start..end]).collect::<Vec<_>>().join("|"), words, "{name}");
    }
}

/// `<unk>`, `<s>`, `</s>`, `<think>`, two bytes, and then `pieces` with their scores.
fn sentence_piece(pieces: &[(&str, f64)], changes: Value) -> Tokenizer {
    let fixed = [("<unk>", 2), ("<s>", 3), ("</s>", 3), ("<think>", 4), ("<0xC3>", 6), ("<0xA9>", 6)];
    let all = fixed.map(|(text, kind)| (text, kind, 0.0)).into_iter();
    let all = all.chain(pieces.iter().map(|&(text, score)| (text, 1, score)));
    let (tokens, types, scores): (Vec<_>, Vec<_>, Vec<_>) = all.collect();
    let metadata = json!({
        "tokenizer.ggml.model": "llama", "tokenizer.ggml.merges": [],
        "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types, "tokenizer.ggml.scores": scores,
    });
    tokenizer_of(changed(metadata, changes))
}

#[test]
fn sentence_piece_merges_by_score_with_byte_fallback_and_the_space_prefix() {
    let pieces = [("▁", 0.0), ("a", 0.0), ("b", 0.0), ("▁a", -2.0), ("ab", -1.0), ("▁▁", -9.0), ("▁▁▁", -9.0)];
    let tokenizer = sentence_piece(&pieces, json!({}));
    for (text, tokens) in [("ab a", "<s> ▁ ab ▁a"), ("aé", "<s> ▁a <0xC3> <0xA9>"), ("b     b", "<s> ▁ b ▁▁▁ ▁▁ b")]
    {
        let encoding = tokenizer.encode(text, true).unwrap();
        assert_eq!(encoding.get_tokens().join(" "), tokens);
        assert_eq!(tokenizer.decode(encoding.get_ids(), true).unwrap(), text);
    }
    let gemma = sentence_piece(&pieces, json!({"tokenizer.ggml.add_space_prefix": false}));
    let encoding = gemma.encode(" a<think>a", true).unwrap();
    assert_eq!(encoding.get_tokens().join(" "), "<s> ▁a <think> a");
    assert_eq!(gemma.decode(encoding.get_ids(), true).unwrap(), " a<think>a");
}

#[test]
fn a_template_for_tools_is_kept_beside_the_default() {
    let files = vocabulary(json!({"tokenizer.chat_template.tool_use": "tools"}));
    assert!(!files.contains_key("chat_template.jinja"));
    assert_eq!(
        json_of(&files, "tokenizer_config.json")["chat_template"],
        json!([{"name": "default", "template": tokenizer::TEMPLATE}, {"name": "tool_use", "template": "tools"}])
    );
}

#[test]
fn bos_and_eos_are_added_where_the_file_asks() {
    let ids = |changes| {
        tokenizer_of(changed(json!({"tokenizer.ggml.bos_token_id": 1}), changes))
            .encode("!", true)
            .unwrap()
            .get_ids()
            .to_vec()
    };
    assert_eq!(ids(json!({})), [36]);
    assert_eq!(ids(json!({"tokenizer.ggml.pre": "llama-bpe"})), [1, 36]);
    assert_eq!(ids(json!({"tokenizer.ggml.add_bos_token": true, "tokenizer.ggml.add_eos_token": true})), [1, 36, 2]);
}

#[test]
fn the_template_and_defaults_come_from_the_metadata() {
    let files = vocabulary(json!({"tokenizer.ggml.eom_token_id": 7, "general.sampling.temp": 0.5}));
    assert_eq!(*files["chat_template.jinja"].get().unwrap(), *tokenizer::TEMPLATE.as_bytes());
    assert_eq!(json_of(&files, "tokenizer_config.json"), json!({"eos_token": "<|im_end|>"}));
    assert_eq!(
        json_of(&files, "generation_config.json"),
        json!({"eos_token_id": [0, 2, 7], "temperature": 0.5, "do_sample": true})
    );
}

#[test]
fn an_unknown_tokenizer_is_refused_only_when_it_is_wanted() {
    for (key, name) in [("tokenizer.ggml.pre", "soprano"), ("tokenizer.ggml.model", "rwkv")] {
        let package = import_bytes(&gguf_with(json!({key: name})).to_bytes()).unwrap();
        assert_refused(package.files["tokenizer.json"].get(), ErrorKind::Unsupported, name);
    }
}

#[test]
fn a_checkpoint_takes_its_stop_tokens_from_the_config_if_the_defaults_have_none() {
    let folder = TempDir::new().unwrap();
    Llama::default().write_checkpoint(folder.path());
    for (given, expected) in [
        (json!({"top_k": 4}), json!({"top_k": 4, "eos_token_id": 2})),
        (json!({"eos_token_id": [9]}), json!({"eos_token_id": [9]})),
    ] {
        std::fs::write(folder.path().join("generation_config.json"), given.to_string()).unwrap();
        let files = import(folder.path()).unwrap().files;
        assert_eq!(json_of(&files, "generation_config.json"), expected);
        assert_eq!(json_of(&files, "tokenizer.json"), tokenizer::json());
    }
}
