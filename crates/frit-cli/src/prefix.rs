//! Saving a prompt's state to a file, and naming those that a bake is to hold.

use std::path::PathBuf;

use frit::{Conversation, Model, Prefix, Result};
use serde_json::json;

use crate::arguments::{Global, Source, read_text};
use crate::chat::Opening;
use crate::output::{self, amount};

/// Compute the start of a prompt once, for --restore
///
/// A password opens the model if that is sealed, and seals the result.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("prefix").required(true).multiple(true)
    .args(["system", "system_file", "conversation", "tools", "text", "text_file"])))]
pub struct SavePrompt {
    #[command(flatten)]
    source: Source,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    opening: Opening,
    /// The start of prompts for `generate`, with no chat template
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["Opening", "text_file"], allow_hyphen_values = true)]
    text: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "Opening")]
    text_file: Option<PathBuf>,
}

impl SavePrompt {
    pub fn run(self, global: &Global) -> Result<()> {
        let prefix = match self.text.or(self.text_file.as_deref().map(read_text).transpose()?) {
            Some(text) => Prefix::Text(text),
            None => self.opening.conversation()?.into(),
        };
        let (origin, mut options) = (&self.source.origin, self.source.options(global)?);
        if options.password.is_none() {
            options.password = origin.secret.to_seal()?;
        }
        let model = Model::open(&origin.model, &options)?;
        output::clean_up_on_interrupt()?;
        let tokens = model.save_prefix(prefix, &self.output)?;
        let size = self.output.metadata()?.len();
        if global.json {
            return output::line(json!({"tokens": tokens, "file_size": size}));
        }
        output::line(format_args!("wrote {}, {tokens} tokens in {}", self.output.display(), amount(size, "B")))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Prompts to compute now and not at each start (each may be repeated)")]
pub struct Prefixes {
    /// A system prompt for `chat`
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prefix_system: Vec<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE")]
    prefix_system_file: Vec<PathBuf>,
    /// The opening of a conversation, with its tools, as `chat --conversation` takes it
    #[arg(long, value_name = "FILE")]
    prefix_conversation: Vec<PathBuf>,
    /// The start of prompts for `generate`
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prefix_text: Vec<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE")]
    prefix_text_file: Vec<PathBuf>,
    /// Leave out those that the source has
    #[arg(long)]
    pub drop_prefixes: bool,
}

impl Prefixes {
    pub fn read(&self) -> Result<Vec<Prefix>> {
        let given =
            self.prefix_system.iter().map(Prefix::system).chain(self.prefix_text.iter().cloned().map(Prefix::Text));
        let systems = self.prefix_system_file.iter().map(|path| read_text(path).map(Prefix::system));
        let conversations = self.prefix_conversation.iter().map(|path| Conversation::read(path).map(Prefix::from));
        let texts = self.prefix_text_file.iter().map(|path| read_text(path).map(Prefix::Text));
        given.map(Ok).chain(systems).chain(conversations).chain(texts).collect()
    }
}
