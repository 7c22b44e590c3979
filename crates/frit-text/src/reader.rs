//! From the tokens of a reply to its text, thinking and tool calls.

use std::collections::VecDeque;

use crate::{Detokenizer, StopStrings, ToolCall};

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

/// Reads a reply a token at a time.
pub struct ReplyReader {
    detokenizer: Detokenizer,
    stop: StopStrings,
}

impl ReplyReader {
    pub(crate) fn new(detokenizer: Detokenizer, stop: StopStrings) -> Self {
        Self { detokenizer, stop }
    }

    /// Adds to `out` what the token `id` releases. Returns whether a stop string was reached.
    pub fn push(&mut self, id: u32, out: &mut VecDeque<Piece>) -> bool {
        let mut text = String::new();
        self.detokenizer.push(id, &mut text);
        let stopped = self.stop.filter(&mut text);
        out.extend((!text.is_empty()).then_some(Piece::Text(text)));
        stopped
    }

    /// Adds to `out` what was held back. Returns whether a stop string was reached.
    pub fn finish(&mut self, out: &mut VecDeque<Piece>) -> bool {
        let mut text = String::new();
        self.detokenizer.finish(&mut text);
        let stopped = self.stop.filter(&mut text);
        self.stop.finish(&mut text);
        out.extend((!text.is_empty()).then_some(Piece::Text(text)));
        stopped
    }
}
