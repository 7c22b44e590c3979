//! From the tokens of a reply to its text, thinking and tool calls.

use std::collections::VecDeque;

use crate::dialect::Thinking;
use crate::plan::{Calling, Layout};
use crate::{Detokenizer, Spellings, StopStrings, ToolCall};

/// A part of a reply. No string is empty.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Piece {
    /// More of the text.
    Text(String),
    /// More of the reasoning that comes before the text.
    Thinking(String),
    /// A whole call of a tool.
    ToolCall(ToolCall),
}

/// Where a reader is in a reply. Stages come in this order.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Thinking may yet open.
    Start,
    BeforeThought,
    Thought,
    AfterThought,
    /// A call may yet open in place of the text.
    BeforeText,
    Text,
    /// Calls take up the rest of a reply, and are parsed at its end.
    Calls,
    Stopped,
}

/// Reads a reply a token at a time.
pub struct ReplyReader {
    detokenizer: Detokenizer,
    stop: StopStrings,
    thinking: Option<Thinking>,
    calling: Option<Calling>,
    /// The control tokens in markers, with their characters.
    controls: Vec<(u32, char)>,
    /// Whether the text has a format, so that no space or marker may be taken out of it.
    is_exact: bool,
    stage: Stage,
    /// What has come and is not yet sent.
    held: String,
}

impl ReplyReader {
    pub(crate) fn new(layout: Layout, spellings: &Spellings, detokenizer: Detokenizer, stop: StopStrings) -> Self {
        let (controls, is_exact) = (layout.controls(spellings), layout.format.is_some());
        let stage = if layout.is_thinking { Stage::BeforeThought } else { Stage::Start };
        let Layout { thinking, calling, .. } = layout;
        Self { detokenizer, stop, thinking, calling, controls, is_exact, stage, held: String::new() }
    }

    /// Adds to `out` what the token `id` releases. Returns whether a stop string was reached.
    pub fn push(&mut self, id: u32, out: &mut VecDeque<Piece>) -> bool {
        if let Some(&(_, symbol)) = self.controls.iter().find(|(control, _)| *control == id) {
            self.detokenizer.finish(&mut self.held);
            self.held.push(symbol);
        } else {
            let start = self.held.len();
            self.detokenizer.push(id, &mut self.held);
            // Text must not pass for a control token.
            if self.held[start..].contains(|character| self.is_marker(character)) {
                let text = self.held[start..].replace(|character| self.is_marker(character), "\u{fffd}");
                self.held.replace_range(start.., &text);
            }
        }
        self.advance(false, out);
        self.stage == Stage::Stopped
    }

    /// Adds to `out` what was held back. Returns whether a stop string was reached.
    pub fn finish(&mut self, out: &mut VecDeque<Piece>) -> bool {
        self.detokenizer.finish(&mut self.held);
        self.advance(true, out);
        if let (Stage::Calls, Some(Calling { syntax, tools, .. })) = (self.stage, &self.calling) {
            let (calls, rest) = syntax.parse(self.held.trim_start(), tools);
            if !calls.is_empty() {
                self.held.drain(..self.held.len() - rest.len());
                self.flush(out);
                out.extend(calls.into_iter().map(Piece::ToolCall));
            }
            self.send_text(self.held.len(), out);
        }
        self.flush(out);
        self.stage == Stage::Stopped
    }

    fn advance(&mut self, is_over: bool, out: &mut VecDeque<Piece>) {
        while let Some(stage) = self.next_stage(is_over, out) {
            self.stage = stage;
        }
    }

    /// Sends what belongs to this stage. Returns the next, once it has begun.
    fn next_stage(&mut self, is_over: bool, out: &mut VecDeque<Piece>) -> Option<Stage> {
        let space = self.held.len() - self.held.trim_start().len();
        let start = &self.held[if self.is_exact { 0 } else { space }..];
        // Whether `marker` comes first, once that is known.
        let opens = |marker: &str| match start.starts_with(marker) {
            false if marker.starts_with(start) && !is_over => None,
            opens => Some(opens),
        };
        match (self.stage, &self.thinking, &self.calling) {
            (Stage::Start, Some(thinking), _) if opens(&thinking.open)? => {
                self.held.drain(..space + thinking.open.len());
                Some(Stage::BeforeThought)
            }
            (Stage::Start, ..) => Some(Stage::BeforeText),
            (Stage::BeforeThought, ..) => {
                self.held.drain(..space);
                (!self.held.is_empty()).then_some(Stage::Thought)
            }
            (Stage::Thought, Some(Thinking { close, .. }), _) => {
                let (end, found) = before(&self.held, close, is_over);
                let closed = found.map(|at| at - end + close.len());
                let thought = self.take(end);
                out.extend((!thought.is_empty()).then_some(Piece::Thinking(thought)));
                self.held.drain(..closed?);
                Some(Stage::AfterThought)
            }
            (Stage::AfterThought, Some(Thinking { gap, .. }), _) if self.is_exact => {
                let skipped = if opens(gap)? { gap.len() } else { space };
                self.held.drain(..skipped);
                Some(Stage::BeforeText)
            }
            (Stage::AfterThought, ..) => {
                self.held.drain(..space);
                (!self.held.is_empty()).then_some(Stage::BeforeText)
            }
            (Stage::BeforeText, _, Some(calling)) if opens(calling.syntax.trigger())? => Some(Stage::Calls),
            (Stage::BeforeText, ..) => Some(Stage::Text),
            (Stage::Text, _, calling) => {
                let syntax = calling.as_ref().map(|calling| &calling.syntax);
                let (end, found) = match syntax.filter(|syntax| !self.is_exact && !syntax.is_bare()) {
                    Some(syntax) => before(&self.held, syntax.trigger(), is_over),
                    None => (self.held.len(), None),
                };
                self.send_text(end, out);
                found.filter(|_| self.stage != Stage::Stopped).map(|_| Stage::Calls)
            }
            _ => None,
        }
    }

    fn is_marker(&self, character: char) -> bool {
        self.controls.iter().any(|&(_, symbol)| symbol == character)
    }

    /// Takes out the first `end` bytes that are held. Control tokens have no spelling.
    fn take(&mut self, end: usize) -> String {
        let mut text = self.held[..end].to_owned();
        self.held.drain(..end);
        text.retain(|character| !self.is_marker(character));
        text
    }

    fn send_text(&mut self, end: usize, out: &mut VecDeque<Piece>) {
        let mut text = self.take(end);
        if self.stop.filter(&mut text) {
            self.stage = Stage::Stopped;
        }
        out.extend((!text.is_empty()).then_some(Piece::Text(text)));
    }

    /// Sends the start of a stop string that never came.
    fn flush(&mut self, out: &mut VecDeque<Piece>) {
        let mut text = String::new();
        self.stop.finish(&mut text);
        out.extend((!text.is_empty()).then_some(Piece::Text(text)));
    }
}

/// How much of `text` is sure to come before `marker` and the space that leads to it, and where `marker` is.
fn before(text: &str, marker: &str, is_over: bool) -> (usize, Option<usize>) {
    let found = text.find(marker);
    if found.is_none() && is_over {
        return (text.len(), None);
    }
    let begun = || text.char_indices().map(|(at, _)| at).find(|&at| marker.starts_with(&text[at..]));
    (text[..found.or_else(begun).unwrap_or(text.len())].trim_end().len(), found)
}
