//! A byte-level BPE vocabulary: three control tokens, the 256 bytes, a few merges and `<think>`.

use serde_json::{Map, Value, json};

/// The control tokens, whose ids count from zero.
pub const CONTROL: [&str; 3] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
/// The id of the token that ends a turn.
pub const EOS: u32 = 2;
/// The last token: added, but not special.
pub const USER_DEFINED: &str = "<think>";
/// Tokens in all.
pub const SIZE: usize = CONTROL.len() + 256 + MERGES.len() + 1;
/// ChatML, with no default system turn.
pub const TEMPLATE: &str = "{% for message in messages %}\
    {{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}{% endfor %}\
    {% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

/// `Ġ` spells a space.
pub(super) const MERGES: [&str; 13] =
    ["h e", "Ġ t", "Ġt he", "i n", "e r", "l l", "he ll", "hell o", "Ġ a", "o r", "u s", "us er", "i s"];

/// Every token as a vocabulary spells it, in the order of their ids.
pub fn tokens() -> Vec<String> {
    let mut stand_ins = '\u{100}'..;
    let spell = |byte: u8| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => char::from(byte),
        _ => stand_ins.next().expect("an endless range"),
    };
    let bytes = (0..=255).map(spell).map(String::from);
    let merged = MERGES.map(|merge| merge.replace(' ', ""));
    CONTROL.map(String::from).into_iter().chain(bytes).chain(merged).chain([USER_DEFINED.into()]).collect()
}

/// The contents of `tokenizer.json`.
pub fn json() -> Value {
    let vocab: Map<String, Value> = tokens().into_iter().zip((0..).map(|id: u32| id.into())).collect();
    let added = CONTROL.iter().chain([&USER_DEFINED]).map(|&token| {
        json!({
            "id": vocab[token], "content": token, "special": token != USER_DEFINED,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true});
    json!({
        "version": "1.0",
        "added_tokens": added.collect::<Value>(),
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": MERGES},
    })
}
