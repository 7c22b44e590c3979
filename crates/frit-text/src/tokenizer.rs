use std::sync::Arc;

use frit_base::{Files, Result, error};
use tokenizers::models::bpe::BPE;
use tokenizers::{
    DecoderWrapper, Encoding, Model, NormalizedString, Normalizer, NormalizerWrapper, OffsetType, PostProcessorWrapper,
    PreTokenizer, PreTokenizerWrapper, Token, TokenizerImpl,
};

use crate::Spellings;
use crate::config::{self, TokenizerConfig};
use crate::quote::{MARK, Quoter, unquote};

/// What stands for the first text of a frame, and for the second.
pub(crate) const TEXTS: [u32; 2] = [u32::MAX, u32::MAX - 1];

/// How text is to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tokenizing {
    /// As a whole sequence: control tokens count, and the tokenizer's opening and closing ones are added.
    Whole,
    /// As the start of a sequence: like `Whole`, but nothing closes it.
    Prompt,
    /// As plain text: nothing is added, and the spelling of a control token is text.
    Plain,
}

/// Turns text into token ids.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    pub(crate) quoter: Quoter,
    /// What opens a sequence, such as BOS, and what closes it.
    opening: Vec<u32>,
    closing: Vec<u32>,
    end_token: Option<u32>,
    spellings: Result<Arc<Spellings>>,
}

impl Tokenizer {
    /// Reads `tokenizer.json` and `tokenizer_config.json`.
    pub fn load(files: &Files) -> Result<Self> {
        let inner = config::read(files, "tokenizer.json", parse)?.ok_or_else(|| {
            error!(NotFound, "the model has no tokenizer (tokenizer.json); tokenizer.model and vocab.json are not read")
        })?;
        let config = TokenizerConfig::load(files)?;
        let named = config.named_tokens();
        let id_of = |name| inner.token_to_id(named.get(name)?);

        let frame = frame(&inner, false)?;
        let mut sides = frame.split(|(id, _)| TEXTS.contains(id)).map(|side| side.iter().map(|&(id, _)| id).collect());
        let [mut opening, closing]: [Vec<u32>; 2] = std::array::from_fn(|_| sides.next().unwrap_or_default());
        if opening.is_empty() && config.add_bos_token == Some(true) {
            opening.extend(id_of("bos_token"));
        }
        let added = inner.get_added_vocabulary().get_added_tokens_decoder().values();
        let quoter = Quoter::new(added.filter(|token| token.special).map(|token| token.content.clone()).collect());
        let spellings = Spellings::new(&inner).map(Arc::new);
        Ok(Self { end_token: id_of("eos_token"), inner, quoter, opening, closing, spellings })
    }

    /// The tokenizer's own end-of-sequence token.
    pub fn end_token(&self) -> Option<u32> {
        self.end_token
    }

    /// The id of the control token that is spelled so.
    pub fn control(&self, spelling: &str) -> Result<u32> {
        let is_control = self.inner.get_added_vocabulary().is_special_token(spelling);
        let id = self.inner.token_to_id(spelling).filter(|_| is_control);
        id.ok_or_else(|| error!(Format, "the tokenizer has no control token '{spelling}'"))
    }

    /// What the vocabulary calls `id`.
    pub(crate) fn name(&self, id: u32) -> Option<String> {
        self.inner.id_to_token(id)
    }

    /// The way back from ids to text.
    pub fn spellings(&self) -> Result<Arc<Spellings>> {
        self.spellings.clone()
    }

    /// The ids of `text`. A text that spells the opening tokens itself does not get them twice.
    pub fn encode(&self, text: &str, how: Tokenizing) -> Result<Vec<u32>> {
        if how == Tokenizing::Plain {
            return self.encode_quoted(&self.quoter.quote(text), false);
        }
        let mut ids = self.encode_prompt(&unmarked(text))?;
        if how == Tokenizing::Whole {
            ids.extend(&self.closing);
        }
        Ok(ids)
    }

    /// The ids of `text` with nothing around it. Control tokens in it count.
    pub(crate) fn encode_bare(&self, text: &str, lowercase: bool) -> Result<Vec<u32>> {
        self.encode_quoted(&unmarked(text), lowercase)
    }

    pub(crate) fn frame(&self, pair: bool) -> Result<Vec<(u32, u32)>> {
        frame(&self.inner, pair)
    }

    pub(crate) fn encode_prompt(&self, quoted: &str) -> Result<Vec<u32>> {
        let ids = self.encode_quoted(quoted, false)?;
        Ok(if ids.starts_with(&self.opening) { ids } else { [&self.opening[..], &ids].concat() })
    }

    /// The library's own pipeline, with the marks taken out after its first stage. Stored
    /// truncation and padding play no part in it.
    pub(crate) fn encode_quoted(&self, quoted: &str, lowercase: bool) -> Result<Vec<u32>> {
        let encode = || {
            let normalizer = Casing { lowercase, then: self.inner.get_normalizer() };
            let mut pieces = self.inner.get_added_vocabulary().extract_and_normalize(Some(&normalizer), quoted);
            pieces.normalize(|piece| {
                if piece.get().contains(MARK) {
                    piece.filter(unquote());
                }
                Ok(())
            })?;
            if let Some(splitter) = self.inner.get_pre_tokenizer() {
                splitter.pre_tokenize(&mut pieces)?;
            }
            pieces.tokenize(|piece| self.encode_word(piece.get()))?;
            pieces.into_encoding(None, 0, OffsetType::None)
        };
        Ok(encode().map_err(|cause| error!(Input, "cannot tokenize the text: {cause}"))?.get_ids().to_vec())
    }

    /// Some vocabularies list their control tokens as words too. Those are spelled out instead.
    fn encode_word(&self, word: &str) -> tokenizers::Result<Vec<Token>> {
        let model = self.inner.get_model();
        let mut tokens = Vec::new();
        for token in model.tokenize(word)? {
            let spelled = word.get(token.offsets.0..token.offsets.1) == Some(&token.value);
            if spelled && self.inner.get_added_vocabulary().is_special_token(&token.value) {
                for character in token.value.split_inclusive(|_| true) {
                    tokens.extend(model.tokenize(character)?);
                }
            } else {
                tokens.push(token);
            }
        }
        Ok(tokens)
    }
}

/// A normalizer that may put text in lower case first. Control tokens are found before it runs, and keep their case.
struct Casing<'a> {
    lowercase: bool,
    then: Option<&'a NormalizerWrapper>,
}

impl Normalizer for Casing<'_> {
    fn normalize(&self, text: &mut NormalizedString) -> tokenizers::Result<()> {
        if self.lowercase {
            text.lowercase();
        }
        self.then.map_or(Ok(()), |then| then.normalize(text))
    }
}

/// `text` in the quoted form, with nothing quoted.
fn unmarked(text: &str) -> String {
    text.replace(MARK, &String::from_iter([MARK; 2]))
}

fn parse(json: &str) -> Result<tokenizers::Tokenizer> {
    // To find out the kind of model, the library copies the whole vocabulary twice. Most are BPE.
    type Bpe = TokenizerImpl<BPE, NormalizerWrapper, PreTokenizerWrapper, PostProcessorWrapper, DecoderWrapper>;
    let parse = || serde_json::from_str::<Bpe>(json).map(Into::into).or_else(|_| json.parse());
    // The library asserts some of what it reads.
    let parsed = std::panic::catch_unwind(parse).unwrap_or_else(|_| Err("it is not well-formed".into()));
    parsed.map_err(|cause| error!(Format, "{cause}"))
}

/// The ids and types that the post-processor gives a text or a pair, with one of [`TEXTS`] for each text.
fn frame(tokenizer: &tokenizers::Tokenizer, pair: bool) -> Result<Vec<(u32, u32)>> {
    use tokenizers::PostProcessor;
    let Some(processor) = tokenizer.get_post_processor() else {
        return Ok(TEXTS.into_iter().zip(0..=pair.into()).collect());
    };
    let text = |index: u32| Encoding::from_tokens(vec![Token::new(TEXTS[index as usize], "a".into(), (0, 1))], index);
    let process = std::panic::AssertUnwindSafe(|| processor.process(text(0), pair.then(|| text(1)), true));
    let framed =
        std::panic::catch_unwind(process).unwrap_or_else(|_| Err("its post-processor is not well-formed".into()));
    let framed = framed.map_err(|cause| error!(Format, "tokenizer.json: {cause}"))?;
    Ok(framed.get_ids().iter().copied().zip(framed.get_type_ids().iter().copied()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{BOS, END, THINK, byte_level, bytes, files, sentence_piece};

    #[test]
    fn a_prompt_has_exactly_one_bos() {
        let tokenizer = byte_level();
        assert_eq!(tokenizer.encode("a", Tokenizing::Prompt).unwrap(), [BOS, 97]);
        assert_eq!(tokenizer.encode("<s>a", Tokenizing::Prompt).unwrap(), [BOS, 97]);
        assert_eq!(tokenizer.encode("<s>a", Tokenizing::Whole).unwrap(), [BOS, 97, END]);
        assert_eq!(tokenizer.end_token(), Some(END));
    }

    #[test]
    fn plain_text_spells_no_control_token_and_loses_nothing() {
        let tokenizer = byte_level();
        for text in ["<s>a<|end|> <", "\u{fdd0}<\u{fdd0}s>\u{fdd0}\u{fdd0}", "longer than the stored truncation", ""] {
            assert_eq!(tokenizer.encode(text, Tokenizing::Plain).unwrap(), bytes(text));
        }
        assert_eq!(tokenizer.encode("\u{fdd0}", Tokenizing::Prompt).unwrap()[1..], bytes("\u{fdd0}"));
        assert_eq!(tokenizer.encode("<think>", Tokenizing::Plain).unwrap(), [THINK]);
    }

    #[test]
    fn a_control_token_that_is_also_a_word_stays_text() {
        let tokenizer = sentence_piece();
        let ids = tokenizer.encode("hi<s>", Tokenizing::Plain).unwrap();
        assert_eq!(tokenizer.spellings().unwrap().decode(&ids), "hi<s>");
    }

    #[test]
    fn a_missing_or_damaged_file_is_named() {
        for files in [files([]), files([("tokenizer.json", "{\"model\": ")])] {
            assert!(Tokenizer::load(&files).err().unwrap().to_string().contains("tokenizer.json"));
        }
    }
}
