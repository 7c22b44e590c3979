//! From token ids back to text.

use std::sync::Arc;

use frit_base::{Result, bail, ensure, error};
use serde::Deserialize;

const MAX_IDS: u32 = 1 << 24;

/// One stage of the `decoder` in `tokenizer.json`.
#[derive(Deserialize)]
#[serde(tag = "type")]
enum Stage {
    Sequence { decoders: Vec<Stage> },
    ByteLevel,
    ByteFallback,
    Fuse,
    Metaspace { replacement: String, prepend_scheme: String },
    Replace { pattern: Pattern, content: String },
    Strip { content: char, start: usize, stop: usize },
}

#[derive(Deserialize)]
enum Pattern {
    String(String),
}

/// What the stages do to each token, whatever its neighbours.
#[derive(Default)]
struct Rules {
    replacements: Vec<(String, String)>,
    byte_level: bool,
    byte_fallback: bool,
    fused: bool,
    opening_space: bool,
}

impl Rules {
    fn add(&mut self, stage: Stage) -> Result<()> {
        match stage {
            Stage::Sequence { decoders } => decoders.into_iter().try_for_each(|stage| self.add(stage))?,
            Stage::ByteLevel => (self.byte_level, self.fused) = (true, true),
            Stage::ByteFallback => self.byte_fallback = true,
            Stage::Fuse => self.fused = true,
            Stage::Metaspace { replacement, prepend_scheme } => {
                self.replacements.push((replacement, " ".into()));
                self.opening_space = prepend_scheme != "never";
            }
            Stage::Replace { pattern: Pattern::String(pattern), content } => self.replacements.push((pattern, content)),
            Stage::Strip { content: ' ', start: start @ 0..=1, stop: 0 } if self.fused => {
                self.opening_space = start == 1
            }
            Stage::Strip { .. } => bail!(Unsupported, "the tokenizer's decoder strips more than one opening space"),
        }
        Ok(())
    }

    fn spell(&self, mut token: String, bytes: &mut Vec<u8>) {
        for (pattern, content) in &self.replacements {
            token = token.replace(pattern, content);
        }
        if let Some(byte) = fallback_byte(&token).filter(|_| self.byte_fallback) {
            bytes.push(byte);
        } else if self.byte_level && token.chars().all(|character| printed_byte(character).is_some()) {
            bytes.extend(token.chars().filter_map(printed_byte));
        } else {
            bytes.extend(token.bytes());
        }
    }
}

/// The byte that a token such as `<0x0A>` stands for.
fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Byte-level vocabularies write a printable byte as itself, and number the others from 256 on.
pub(crate) fn printed_byte(character: char) -> Option<u8> {
    match u32::from(character) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7f) as u8),
        0x143 => Some(0xad),
        _ => None,
    }
}

/// The bytes that each token stands for. Control tokens stand for none.
pub struct Spellings {
    bytes: Vec<u8>,
    /// Token `id` is `bytes[bounds[id]..bounds[id + 1]]`.
    bounds: Vec<usize>,
    /// Whether the tokenizer puts a space before a text, which decoding takes off again.
    opening_space: bool,
    /// The ids of the control tokens, in order.
    pub(crate) controls: Vec<u32>,
}

impl Spellings {
    pub(crate) fn new(tokenizer: &tokenizers::Tokenizer) -> Result<Self> {
        let decoder = tokenizer.get_decoder().ok_or_else(|| error!(Unsupported, "the tokenizer has no decoder"))?;
        let stage = serde_json::to_value(decoder).and_then(serde_json::from_value);
        let mut rules = Rules::default();
        rules.add(stage.map_err(|cause| error!(Unsupported, "the tokenizer's decoder: {cause}"))?)?;

        let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        let mut tokens: Vec<_> = tokenizer.get_vocab(true).into_iter().map(|(token, id)| (id, token)).collect();
        tokens.sort_unstable();
        tokens.dedup_by_key(|(id, _)| *id);
        let (mut bytes, mut bounds, mut controls) = (Vec::new(), vec![0], Vec::new());
        for (id, token) in tokens {
            ensure!(id < MAX_IDS, Limit, "the tokenizer has the id {id}, but ids end at {MAX_IDS}");
            bounds.resize(id as usize + 1, bytes.len());
            match added.get(&id) {
                Some(token) if token.special => controls.push(id),
                // An added token is stored as its own text, also in a byte-level vocabulary.
                Some(token) if rules.byte_level => bytes.extend(token.content.bytes()),
                _ => rules.spell(token, &mut bytes),
            }
            bounds.push(bytes.len());
        }
        Ok(Self { bytes, bounds, opening_space: rules.opening_space, controls })
    }

    /// One more than the highest id.
    pub fn count(&self) -> u32 {
        self.bounds.len() as u32 - 1
    }

    /// The bytes of a token. Models pad their vocabularies, and the ids past the tokenizer's have none.
    pub fn get(&self, id: u32) -> &[u8] {
        match self.bounds.get(id as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start..end],
            _ => &[],
        }
    }

    /// The text of a whole sequence.
    pub fn decode(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.get(id)).copied().collect();
        let skipped = usize::from(self.opening_space && bytes.starts_with(b" "));
        String::from_utf8_lossy(&bytes[skipped..]).into_owned()
    }
}

/// Decodes a token at a time. Its pieces join to what [`Spellings::decode`] gives.
pub struct Detokenizer {
    spellings: Arc<Spellings>,
    /// The start of a character whose other bytes are yet to come.
    pending: Vec<u8>,
    pub(crate) skip_space: bool,
}

impl Detokenizer {
    /// Decodes what follows the text of the tokens `before`, which is none for a text of its own.
    pub fn new(spellings: Arc<Spellings>, before: &[u32]) -> Self {
        let skip_space = spellings.opening_space && before.iter().all(|&id| spellings.get(id).is_empty());
        Self { spellings, pending: Vec::new(), skip_space }
    }

    /// Appends to `text` the characters that `id` completes.
    pub fn push(&mut self, id: u32, text: &mut String) {
        let mut bytes = self.spellings.get(id);
        if !bytes.is_empty() && std::mem::take(&mut self.skip_space) {
            bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
        }
        self.pending.extend_from_slice(bytes);
        let (mut chunks, mut held) = (self.pending.utf8_chunks().peekable(), 0);
        while let Some(chunk) = chunks.next() {
            text.push_str(chunk.valid());
            match str::from_utf8(chunk.invalid()).map_err(|cause| cause.error_len()) {
                Ok(_) => {}
                Err(None) if chunks.peek().is_none() => held = chunk.invalid().len(),
                Err(_) => text.push(char::REPLACEMENT_CHARACTER),
            }
        }
        self.pending.drain(..self.pending.len() - held);
    }

    /// Ends a run of text. Appends a replacement character if its last character is unfinished.
    pub fn finish(&mut self, text: &mut String) {
        text.push_str(&String::from_utf8_lossy(&self.pending));
        self.pending.clear();
        self.skip_space = false;
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::Tokenizing;
    use crate::testing::{BOS, THINK, byte_level, bytes, sentence_piece};

    fn stream(spellings: &Arc<Spellings>, before: &[u32], ids: &[u32]) -> Vec<String> {
        let mut detokenizer = Detokenizer::new(spellings.clone(), before);
        let mut pieces = vec![String::new(); ids.len() + 1];
        ids.iter().zip(&mut pieces).for_each(|(&id, piece)| detokenizer.push(id, piece));
        detokenizer.finish(&mut pieces[ids.len()]);
        pieces
    }

    #[test]
    fn a_character_comes_with_its_last_byte() {
        let spellings = byte_level().spellings().unwrap();
        assert_eq!(stream(&spellings, &[], &bytes("é\n€")), ["", "é", "\n", "", "", "€", ""]);
        assert_eq!(stream(&spellings, &[], &[BOS, THINK, 9999, 0xc3]), ["", "<think>", "", "", "\u{fffd}"]);
    }

    #[test]
    fn any_stream_joins_to_the_unstreamed_text() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        for spellings in [byte_level(), sentence_piece()].map(|tokenizer| tokenizer.spellings().unwrap()) {
            for _ in 0..500 {
                let ids: Vec<u32> = (0..12).map(|_| random.random_range(0..270)).collect();
                assert_eq!(stream(&spellings, &[], &ids).concat(), spellings.decode(&ids));
            }
        }
    }

    #[test]
    fn the_opening_space_is_kept_only_after_other_text() {
        let tokenizer = sentence_piece();
        let (spellings, ids) = (tokenizer.spellings().unwrap(), tokenizer.encode("hi é", Tokenizing::Plain).unwrap());
        assert_eq!(stream(&spellings, &[BOS], &ids).concat(), "hi é");
        assert_eq!(stream(&spellings, &ids, &ids).concat(), " hi é");
    }
}
