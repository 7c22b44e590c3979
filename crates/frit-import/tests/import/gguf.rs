use frit_base::ErrorKind::{Format, Input, Limit, NotFound, Unsupported};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::*;

#[test]
fn the_other_parts_of_a_split_file_are_found() {
    let (whole, folder) = (Llama::default().gguf(), TempDir::new().unwrap());
    let path = |part| folder.path().join(format!("tiny-0000{part}-of-00002.gguf"));
    let mut first = gguf_with(json!({"split.no": 0, "split.count": 2}));
    let mut second = gguf_with(json!({"split.no": 1, "split.count": 2}));
    second.metadata.retain(|key, _| key.starts_with("split."));
    second.tensors = first.tensors.split_off("blk.1");
    first.write(&path(1));
    assert_refused(import(&path(1)), NotFound, "tiny-00002-of-00002.gguf");
    second.write(&path(2));
    assert_eq!(logits(&import(&path(1))), logits(&import_bytes(&whole.to_bytes())));
    assert!(import(&path(1)).unwrap().sources.into_iter().map(|(path, _)| path).eq([1, 2].map(path)));
    assert_refused(import(&path(2)), Input, "first part");
    assert_refused(import_bytes(&first.to_bytes()), Format, "-00001-of-00002.gguf");
}

#[test]
fn metadata_that_is_wrong_or_not_implemented_is_named() {
    let nested = (0..20).fold(json!(1), |inner, _| json!([inner]));
    for (changes, kind, words) in [
        (json!({"general.architecture": "mamba"}), Unsupported, "unknown architecture 'mamba'"),
        (json!({"llama.rope.scaling.type": "longrope"}), Unsupported, "'longrope'"),
        (json!({"llama.rope.dimension_count": 16}), Unsupported, "rope.dimension_count"),
        (json!({"llama.expert_count": 8}), Unsupported, "expert_count"),
        (json!({"llama.attention.head_count_kv": [2, 1]}), Format, "head_count_kv"),
        (json!({"llama.rope.freq_base": 1e300}), Format, "freq_base"),
        (json!({"llama.block_count": 1}), Unsupported, "'blk.1."),
        (json!({"general.alignment": 0}), Format, "general.alignment"),
        (json!({"deep": nested}), Limit, "'deep'"),
    ] {
        assert_refused(import_bytes(&gguf_with(changes).to_bytes()), kind, words);
    }
}

#[test]
fn a_damaged_file_is_refused_with_the_cause() {
    let whole = Llama::default().gguf().to_bytes();
    let patched = |at: usize, bytes: &[u8]| import_bytes(&[&whole[..at], bytes, &whole[at + bytes.len()..]].concat());
    assert_refused(import_bytes(&[]), Format, "empty");
    assert_refused(import_bytes(&whole[..1000]), Format, "truncated");
    assert_refused(import_bytes(&whole[..whole.len() - 1]), Format, "tensor 'token_embd.weight'");
    assert_refused(patched(0, b"PK"), Format, "not a GGUF file");
    assert_refused(patched(4, &3u32.to_be_bytes()), Unsupported, "big-endian");
    assert_refused(patched(8, &[0xff; 8]), Limit, "tensors");
    assert_refused(patched(16, &[0xff; 8]), Limit, "metadata keys");
    assert_refused(patched(24, &[0xff; 8]), Limit, "string");
}

#[test]
fn the_card_comes_from_the_metadata() {
    let card = import_bytes(&gguf_with(json!({"general.author": "A", "general.url": "u"})).to_bytes()).unwrap().card;
    assert_eq!((card.name.as_deref(), card.license.as_deref()), (Some("Tiny Llama"), Some("cc0-1.0")));
    assert_eq!((card.authors, card.metadata), (vec!["A".into()], [("url".into(), "u".into())].into()));
}

/// A file that is nearly all header, so that damage lands where it is parsed.
fn small_file() -> Vec<u8> {
    let model =
        Llama { layers: 1, width: 2, mlp_width: 2, heads: 2, kv_heads: 1, head_dim: 2, tied: true, ..Llama::default() };
    let mut gguf = model.gguf();
    for key in ["tokenizer.ggml.tokens", "tokenizer.ggml.token_type"] {
        gguf.metadata[key].as_array_mut().unwrap().truncate(8);
    }
    let table = gguf.tensors.get_mut("token_embd.weight").unwrap();
    table.shape[0] = 8;
    table.values.truncate(16);
    gguf.to_bytes()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_truncated_file_is_an_error(len: Index) {
        let bytes = small_file();
        prop_assert!(import_bytes(&bytes[..len.index(bytes.len())]).is_err());
    }

    #[test]
    fn a_mutated_file_is_an_error_or_a_sound_package(
        edits in prop::collection::vec((any::<Index>(), prop_oneof![Just(0), Just(0xff), 0..16u8, any::<u8>()], 1..9usize), 1..3),
    ) {
        let mut bytes = small_file();
        for (at, byte, run) in edits {
            let at = at.index(bytes.len());
            bytes[at..].iter_mut().take(if byte == 0xff { run } else { 1 }).for_each(|place| *place = byte);
        }
        if let Ok(package) = import_bytes(&bytes) {
            prop_assert!(package.function("step").unwrap().bind(&package.weights).is_ok());
            prop_assert!(package.weights.values().all(|weight| weight.to_tensor().is_ok()));
            package.files.values().for_each(|file| _ = file.get());
        }
    }
}
