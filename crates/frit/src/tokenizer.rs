use std::path::Path;
use std::sync::Arc;

use frit_base::{Files, Result};
use frit_engine::Text;
use frit_text::Tokenizing;

use crate::{Conversation, ModelOptions, source};

/// A model's tokenizer and chat template. Cloning shares them.
#[derive(Clone)]
pub struct Tokenizer(pub(crate) Arc<Text>);

impl Tokenizer {
    /// Opens the tokenizer of anything that [`Model::open`](crate::Model::open) takes, and fetches no weights.
    pub fn open(source: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        let tokenizer = Self::lazy(source::text_files(source.as_ref(), options)?);
        tokenizer.0.tokenizer()?;
        Ok(tokenizer)
    }

    pub(crate) fn lazy(files: Files) -> Self {
        Self(Arc::new(Text::new(files)))
    }

    /// The ids of `text`, in which control tokens count, with the BOS or EOS that the tokenizer adds.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.0.tokenizer()?.encode(text, Tokenizing::Whole)
    }

    /// The ids of `text` alone. The spelling of a control token is read as text.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>> {
        self.0.tokenizer()?.encode(text, Tokenizing::Plain)
    }

    /// What every sequence starts with, such as BOS.
    pub(crate) fn opening(&self) -> Result<Vec<u32>> {
        self.0.tokenizer()?.encode("", Tokenizing::Prompt)
    }

    /// The text of `ids`, without their control tokens.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        Ok(self.0.tokenizer()?.spellings()?.decode(ids))
    }

    /// The bytes that a token stands for, which need not be whole characters. A control token has none.
    pub fn token_bytes(&self, id: u32) -> Result<Vec<u8>> {
        Ok(self.0.tokenizer()?.spellings()?.get(id).to_vec())
    }

    /// The prompt that the chat template makes of a conversation.
    pub fn render(&self, conversation: impl Into<Conversation>) -> Result<String> {
        self.0.template()?.render(&conversation.into())
    }
}

impl std::fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tokenizer").finish_non_exhaustive()
    }
}
