//! `tokenizer.json`. Every vocabulary becomes a BPE, also one of SentencePiece.

use std::cmp::Reverse;
use std::collections::HashSet;

use frit_base::{Result, bail, ensure, error};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::words::{SENTENCE_PIECE, Words};
use super::{NORMAL, Vocabulary};

const PREPEND_SCHEME: &str = "tokenizer.ggml.metaspace.prepend_scheme";
/// Far above any real token, and it bounds the search for a token's halves.
const MAX_PIECE: usize = 1 << 10;

/// The large parts are borrowed from the file and written straight out.
#[derive(Serialize)]
struct Tokenizer<'a> {
    #[serde(flatten)]
    stages: Value,
    model: Bpe<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "BPE")]
struct Bpe<'a> {
    ignore_merges: bool,
    byte_fallback: bool,
    unk_token: Option<&'a str>,
    #[serde(serialize_with = "numbered")]
    vocab: &'a [&'a str],
    merges: Vec<(&'a str, &'a str)>,
}

fn numbered<S: Serializer>(tokens: &[&str], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(tokens.iter().zip(0u32..))
}

impl<'a> Vocabulary<'a> {
    pub(super) fn tokenizer(&self) -> Result<String> {
        let settings = &self.header.settings;
        let (words, merges) = match &*self.model {
            "llama" => (SENTENCE_PIECE, self.merges_by_score()?),
            "gemma4" => (Words::named("gemma4")?, self.listed_merges()?),
            "gpt2" => {
                let missing =
                    || error!(Unsupported, "the file has no setting 'tokenizer.ggml.pre'; convert the model again");
                (
                    Words::named(&settings.get::<String>("tokenizer.ggml.pre")?.ok_or_else(missing)?)?,
                    self.listed_merges()?,
                )
            }
            other => bail!(Unsupported, "the GGUF tokenizer is '{other}'; frit reads gpt2, llama and gemma4"),
        };
        let mut stages = if words.byte_level { byte_stages(words) } else { self.character_stages(words)? };
        stages["version"] = "1.0".into();
        stages["added_tokens"] = self.added_tokens()?;
        stages["post_processor"] = self.post_processor(words.bos)?;
        let model = Bpe {
            ignore_merges: words.whole,
            byte_fallback: !words.byte_level,
            unk_token: self.token("unknown")?.filter(|_| !words.byte_level).map(|(_, token)| token),
            vocab: &self.tokens,
            merges,
        };
        serde_json::to_string(&Tokenizer { stages, model }).map_err(|cause| error!(Format, "{cause}"))
    }

    fn listed_merges(&self) -> Result<Vec<(&'a str, &'a str)>> {
        let merges = self.header.strings("tokenizer.ggml.merges")?;
        ensure!(!merges.is_empty(), Format, "the metadata 'tokenizer.ggml.merges' is missing");
        let halves = |merge: &'a str| {
            // The left half is never empty, so a space at the start belongs to it.
            let (space, _) = merge.match_indices(' ').find(|&(at, _)| at > 0)?;
            Some((&merge[..space], &merge[space + 1..]))
        };
        let pair = |merge| halves(merge).ok_or_else(|| error!(Format, "the merge {merge:?} is not a pair"));
        merges.into_iter().map(pair).collect()
    }

    /// SentencePiece joins the two neighbours that make the token of the best score. So each way to cut a
    /// token in two is a merge, and the score ranks it.
    fn merges_by_score(&self) -> Result<Vec<(&'a str, &'a str)>> {
        let scores = self.header.floats("tokenizer.ggml.scores")?;
        let (count, scored) = (self.tokens.len(), scores.len());
        ensure!(scored == count, Format, "the vocabulary has {count} tokens but {scored} scores");
        let known: HashSet<&str> = self.tokens.iter().copied().collect();
        let mut merges = Vec::new();
        for (id, token) in self.tokens.iter().enumerate().filter(|&(id, _)| self.kind(id) == NORMAL) {
            ensure!(token.len() <= MAX_PIECE, Limit, "token {id} is longer than the limit of {MAX_PIECE} bytes");
            let cuts = token.char_indices().skip(1).map(|(at, _)| token.split_at(at));
            let cuts = cuts.filter(|(left, right)| known.contains(left) && known.contains(right));
            merges.extend(cuts.map(|halves| (scores[id], halves)));
        }
        // Of equal scores, as runs of spaces have, the leftmost goes first. Ranks cannot say that, but they
        // can let the piece that has begun to grow go on growing.
        merges.sort_by_key(|(_, (left, right))| Reverse((left.len(), right.len())));
        merges.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        Ok(merges.into_iter().map(|(_, halves)| halves).collect())
    }

    fn character_stages(&self, words: Words) -> Result<Value> {
        let settings = &self.header.settings;
        let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
        let (mut normalizers, mut steps) = (vec![replace(" ", "▁")], splits(words));
        let mut decoders = vec![replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
        let strip = json!({"type": "Strip", "content": " ", "start": 1, "stop": 0});
        if self.is_sentence_piece() {
            if settings.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(true) {
                normalizers.push(json!({"type": "Prepend", "prepend": "▁"}));
                decoders.push(strip);
            }
        } else if let Some(scheme) = settings.get::<String>(PREPEND_SCHEME)?.filter(|scheme| scheme != "never") {
            steps.insert(0, json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false}));
            decoders.push(strip);
        }
        Ok(json!({
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "decoder": {"type": "Sequence", "decoders": decoders},
        }))
    }

    fn added_tokens(&self) -> Result<Value> {
        // Phi-3's markers swallow the space after them, which only the model's name tells.
        let name = self.header.settings.get::<String>("general.name")?.unwrap_or_default().to_lowercase();
        let phi3 = name.contains("phi-3") || name.contains("phi3");
        let added = self.added().map(|(id, content, special)| {
            json!({
                "id": id, "content": content, "special": special, "single_word": false, "normalized": false,
                "lstrip": false, "rstrip": phi3 && !["<unk>", "<s>", "<|endoftext|>"].contains(&content),
            })
        });
        Ok(added.collect())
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
}

fn splits(words: Words) -> Vec<Value> {
    let split =
        |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    words.patterns.iter().map(split).collect()
}

fn byte_stages(words: Words) -> Value {
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let steps = [splits(words), vec![byte_level.clone()]].concat();
    json!({"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}, "decoder": byte_level})
}
