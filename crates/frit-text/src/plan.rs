//! From a request to what the engine needs for it: a prompt, a constraint and a reader.

use frit_base::{Result, ensure};
use serde_json::Value;

use crate::calls::{Syntax, Tool};
use crate::dialect::Thinking;
use crate::grammar::Grammar;
use crate::{Constraint, Conversation, Detokenizer, Expansion, ReplyReader, Spellings, StopStrings, Text, marker};

/// How many tokens at the end of a prompt are searched for a marker of thinking.
const PROMPT_TAIL: usize = 64;

/// A form that the text of a reply must have.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ReplyFormat {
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
    pub format: Option<ReplyFormat>,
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

/// The parts that a reply may have. Its grammar and its reader both follow from this.
#[derive(Default)]
pub(crate) struct Layout<'a> {
    pub thinking: Option<Thinking>,
    /// Whether the prompt has opened the thinking.
    pub is_thinking: bool,
    pub format: Option<&'a ReplyFormat>,
    pub calling: Option<Calling>,
    /// The notation of calls, if the model sees tools that it must not call.
    pub forbidden: Option<&'a Syntax>,
}

/// The calls that a reply may make.
pub(crate) struct Calling {
    pub syntax: Syntax,
    pub tools: Vec<Tool>,
    pub forced: bool,
    pub single: bool,
}

impl Layout<'_> {
    /// The control tokens in the markers, with their characters.
    pub fn controls(&self, spellings: &Spellings) -> Vec<(u32, char)> {
        let thinking = self.thinking.iter().flat_map(|thinking| [&thinking.open, &thinking.close]);
        let markers = thinking.chain(self.calling.iter().flat_map(|calling| calling.syntax.markers()));
        let symbols = markers.flat_map(|marker| marker.chars());
        symbols.filter_map(|symbol| Some((marker::control(spellings, symbol)?, symbol))).collect()
    }
}

impl Shape {
    fn forces_a_call(&self) -> bool {
        matches!(self.tool_choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    fn calling(&self, syntax: Syntax, tools: &[Value]) -> Result<Calling> {
        let (mut tools, forced, mut single) = (Tool::read_all(tools)?, self.forces_a_call(), self.single_tool_call);
        if let ToolChoice::Named(name) = &self.tool_choice {
            tools.retain(|tool| tool.name == *name);
            ensure!(!tools.is_empty(), Input, "the tool choice names {name:?}, which is not on offer");
            single = true;
        }
        ensure!(
            forced || self.format.is_none() || !syntax.is_bare(),
            Unsupported,
            "this model's calls are bare JSON, which a format would hide; choose whether it calls a tool"
        );
        Ok(Calling { syntax, tools, forced, single })
    }
}

impl Text {
    /// Plans the next reply in `conversation`.
    pub fn plan_chat(&self, conversation: &Conversation, shape: &Shape) -> Result<Plan> {
        self.plan_chat_with(conversation, shape, None)
    }

    /// The same, for a conversation that may have images if there is an `expansion`.
    pub fn plan_chat_with(
        &self,
        conversation: &Conversation,
        shape: &Shape,
        expansion: Option<Expansion>,
    ) -> Result<Plan> {
        let (tokenizer, dialect) = (self.tokenizer()?, self.dialect()?);
        let mut layout =
            Layout { format: shape.format.as_ref().filter(|_| !shape.forces_a_call()), ..Layout::default() };
        if !conversation.tools.is_empty() {
            dialect.shows_tools.clone()?;
            match shape.tool_choice {
                ToolChoice::None => layout.forbidden = dialect.calls.as_ref().ok(),
                _ => layout.calling = Some(shape.calling(dialect.calls.clone()?, &conversation.tools)?),
            }
        }
        let prompt = self.template()?.encode_with(conversation, tokenizer, expansion)?;
        let tail = marker::spell(&*tokenizer.spellings()?, &prompt[prompt.len().saturating_sub(PROMPT_TAIL)..], &[]);
        let ends_with = |marker: &String| tail.trim_end().ends_with(marker);
        layout.thinking = dialect.thinking.clone().filter(|thinking| !ends_with(&thinking.close));
        layout.is_thinking = layout.thinking.as_ref().is_some_and(|thinking| ends_with(&thinking.open));
        self.plan(prompt, false, layout, shape)
    }

    /// Plans a continuation of the text of `prompt`. All of it is text.
    pub fn plan_completion(&self, prompt: Vec<u32>, shape: &Shape) -> Result<Plan> {
        self.plan(prompt, true, Layout { format: shape.format.as_ref(), ..Layout::default() }, shape)
    }

    fn plan(&self, prompt: Vec<u32>, continues: bool, layout: Layout, shape: &Shape) -> Result<Plan> {
        let has_tools = layout.calling.is_some();
        ensure!(has_tools || !shape.forces_a_call(), Input, "the tool choice asks for a call, but no tool is on offer");
        let (spellings, stop) = (self.tokenizer()?.spellings()?, StopStrings::new(shape.stop.clone())?);
        let mut detokenizer = Detokenizer::new(spellings.clone(), if continues { &prompt } else { &[] });
        let mut constraint = None;
        if has_tools || layout.format.is_some() || layout.forbidden.is_some() {
            let vocabulary = self.vocabulary()?;
            let space = vocabulary.space().filter(|_| detokenizer.skip_space);
            detokenizer.skip_space = space.is_some();
            let grammar = Grammar::new(&layout, &spellings, space.is_some())?;
            constraint = Some(Constraint::new(vocabulary.clone(), &grammar, space)?);
        }
        let reader = ReplyReader::new(layout, &spellings, detokenizer, stop);
        Ok(Plan { prompt, end_tokens: self.end_tokens()?, constraint, reader })
    }
}

#[cfg(test)]
mod tests;
