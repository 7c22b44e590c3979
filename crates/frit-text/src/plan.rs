//! From a request to what the engine needs for it: a prompt, a constraint and a reader.

use frit_base::{Result, ensure};
use serde_json::Value;

use crate::{Constraint, Conversation, Detokenizer, ReplyReader, StopStrings, Text};

/// A form that the text of a reply must have.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Format {
    /// Any JSON object.
    Json,
    /// JSON that is valid under this schema.
    JsonSchema(Value),
    /// A match of this regular expression, from the first character to the last.
    Regex(String),
    /// A sentence of this grammar, in Lark's notation or in GBNF.
    Grammar(String),
}

/// Whether a reply calls one of the tools on offer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It calls none.
    None,
    /// It calls at least one.
    Required,
    /// It calls this one, once.
    Named(String),
}

/// What a reply must look like, and where it stops.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// The form of its text.
    pub format: Option<Format>,
    /// Whether it calls a tool.
    pub tool_choice: ToolChoice,
    /// Whether it ends after one call.
    pub single_tool_call: bool,
    /// Texts that end it, and are no part of it.
    pub stop: Vec<String>,
}

/// All that a generation needs to know about text.
pub struct Plan {
    /// The tokens to go on from.
    pub prompt: Vec<u32>,
    /// The tokens that end the reply.
    pub end_tokens: Vec<u32>,
    /// What limits the choice of tokens, if anything does.
    pub constraint: Option<Constraint>,
    /// What turns the chosen tokens into pieces.
    pub reader: ReplyReader,
}

impl Text {
    /// Plans the next reply in `conversation`.
    pub fn plan_chat(&self, conversation: &Conversation, shape: &Shape) -> Result<Plan> {
        self.plan(self.template()?.encode(conversation, self.tokenizer()?)?, false, shape)
    }

    /// Plans a continuation of the text of `prompt`.
    pub fn plan_completion(&self, prompt: Vec<u32>, shape: &Shape) -> Result<Plan> {
        self.plan(prompt, true, shape)
    }

    fn plan(&self, prompt: Vec<u32>, continues: bool, shape: &Shape) -> Result<Plan> {
        let plain = shape.format.is_none() && shape.tool_choice == ToolChoice::Auto;
        ensure!(plain, Unsupported, "formats and tool choices are not implemented");
        let tokenizer = self.tokenizer()?;
        let end_tokens = self.defaults()?.end_tokens.iter().copied().chain(tokenizer.end_token()).collect();
        let detokenizer = Detokenizer::new(tokenizer.spellings()?, if continues { &prompt } else { &[] });
        let reader = ReplyReader::new(detokenizer, StopStrings::new(shape.stop.clone())?);
        Ok(Plan { prompt, end_tokens, constraint: None, reader })
    }
}
