use std::sync::OnceLock;

use frit_base::{Files, Result};

use crate::{ChatTemplate, Defaults, Tokenizer};

/// A model's tokenizer, chat template and generation defaults, each read at its first use.
pub struct Text {
    files: Files,
    tokenizer: OnceLock<Result<Tokenizer>>,
    template: OnceLock<Result<ChatTemplate>>,
    defaults: OnceLock<Result<Defaults>>,
}

impl Text {
    /// Reads nothing yet.
    pub fn new(files: Files) -> Self {
        Self { files, tokenizer: OnceLock::new(), template: OnceLock::new(), defaults: OnceLock::new() }
    }

    /// Reads everything now. What fails is reported to its first user.
    pub fn preload(&self) {
        let _ = (self.tokenizer(), self.template(), self.defaults());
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

    fn get<'a, T>(&self, cell: &'a OnceLock<Result<T>>, load: fn(&Files) -> Result<T>) -> Result<&'a T> {
        cell.get_or_init(|| load(&self.files)).as_ref().map_err(Clone::clone)
    }
}
