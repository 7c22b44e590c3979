use std::sync::{Arc, OnceLock};

use frit_base::{Files, Result};

use crate::constraint::Vocabulary;
use crate::dialect::Dialect;
use crate::{ChatTemplate, Defaults, Tokenizer};

/// A model's tokenizer, chat template and generation defaults, each read at its first use.
pub struct Text {
    files: Files,
    tokenizer: OnceLock<Result<Tokenizer>>,
    template: OnceLock<Result<ChatTemplate>>,
    defaults: OnceLock<Result<Defaults>>,
    dialect: OnceLock<Result<Dialect>>,
    vocabulary: OnceLock<Result<Arc<Vocabulary>>>,
}

impl Text {
    /// Reads nothing yet.
    pub fn new(files: Files) -> Self {
        Self {
            files,
            tokenizer: OnceLock::new(),
            template: OnceLock::new(),
            defaults: OnceLock::new(),
            dialect: OnceLock::new(),
            vocabulary: OnceLock::new(),
        }
    }

    /// Reads now what a plain chat needs. What fails is reported to its first user.
    pub fn preload(&self) {
        let _ = (self.tokenizer(), self.template(), self.defaults(), self.dialect());
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        self.get(&self.tokenizer, Tokenizer::load)
    }

    /// The chat template.
    pub fn template(&self) -> Result<&ChatTemplate> {
        self.get(&self.template, ChatTemplate::load)
    }

    /// The generation defaults.
    pub fn defaults(&self) -> Result<&Defaults> {
        self.get(&self.defaults, Defaults::load)
    }

    /// The tokens that end a reply.
    pub fn end_tokens(&self) -> Result<Vec<u32>> {
        Ok(self.defaults()?.end_tokens.iter().copied().chain(self.tokenizer()?.end_token()).collect())
    }

    pub(crate) fn dialect(&self) -> Result<&Dialect> {
        self.get(&self.dialect, |_| Ok(Dialect::learn(self.template()?, self.tokenizer()?, &self.end_tokens()?)))
    }

    pub(crate) fn vocabulary(&self) -> Result<&Arc<Vocabulary>> {
        self.get(&self.vocabulary, |_| Vocabulary::new(self.tokenizer()?, self.end_tokens()?).map(Arc::new))
    }

    fn get<'a, T>(&self, cell: &'a OnceLock<Result<T>>, load: impl FnOnce(&Files) -> Result<T>) -> Result<&'a T> {
        cell.get_or_init(|| load(&self.files)).as_ref().map_err(Clone::clone)
    }
}
