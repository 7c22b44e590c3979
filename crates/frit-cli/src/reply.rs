//! Showing what a model generates.

use std::io::IsTerminal;

use frit::{Finish, Generation, Logprobs, Message, Piece, Result, ToolCall};
use serde_json::{Value, json};

use crate::output;

/// The pieces of a generation so far.
#[derive(Default)]
pub struct Reply {
    text: String,
    thinking: String,
    tool_calls: Vec<ToolCall>,
}

impl Reply {
    /// Shows a generation as it comes, or as JSON at its end.
    pub fn show(mut generation: Generation, json: bool) -> Result<Self> {
        let (mut reply, mut screen) = (Self::default(), Screen::default());
        while let Some(piece) = generation.next_piece().transpose()? {
            if !json {
                screen.show(&piece)?;
            }
            reply.add(piece);
        }
        screen.end_thought();
        if json {
            output::line(reply.to_json(&generation))?;
        } else if screen.is_in_text || reply.tool_calls.is_empty() {
            output::line("")?;
        }
        if generation.finished() == Some(Finish::ContextFull) {
            output::note("warning: the text ends here because the context is full");
        }
        Ok(reply)
    }

    pub fn add(&mut self, piece: Piece) {
        match piece {
            Piece::Text(text) => self.text += &text,
            Piece::Thinking(thought) => self.thinking += &thought,
            Piece::ToolCall(call) => self.tool_calls.push(call),
            _ => {}
        }
    }

    pub fn to_json(&self, generation: &Generation) -> Value {
        let mut json = json!({
            "text": self.text,
            "thinking": self.thinking,
            "tool_calls": self.tool_calls.iter().map(call_json).collect::<Value>(),
            "finish": generation.finished().map(finish_name),
            "ids": generation.ids(),
            "prompt_ids": generation.prompt_ids(),
            "cached_tokens": generation.cached_tokens(),
        });
        if !generation.logprobs().is_empty() {
            json["logprobs"] = generation.logprobs().iter().map(logprobs_json).collect();
        }
        json
    }

    /// The assistant's turn, for the rest of the conversation.
    pub fn into_message(self) -> Message {
        let message = self.tool_calls.into_iter().fold(Message::assistant(self.text), Message::tool_call);
        if self.thinking.is_empty() { message } else { message.field("reasoning_content", self.thinking) }
    }
}

/// Which of the two streams has a line that is not ended.
#[derive(Default)]
struct Screen {
    is_in_text: bool,
    is_in_thought: bool,
}

impl Screen {
    fn show(&mut self, piece: &Piece) -> Result<()> {
        if let Piece::Thinking(thought) = piece {
            let is_styled = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            let (dim, normal) = if is_styled { ("\x1b[2m", "\x1b[22m") } else { ("", "") };
            output::aside(format_args!("{dim}{thought}{normal}"));
            self.is_in_thought = true;
            return Ok(());
        }
        self.end_thought();
        let was_in_text = std::mem::replace(&mut self.is_in_text, matches!(piece, Piece::Text(_)));
        match piece {
            Piece::Text(text) => output::write(text),
            Piece::ToolCall(call) if was_in_text => output::line(format_args!("\n{}", call_json(call))),
            Piece::ToolCall(call) => output::line(call_json(call)),
            _ => Ok(()),
        }
    }

    fn end_thought(&mut self) {
        if std::mem::take(&mut self.is_in_thought) {
            output::note("");
        }
    }
}

fn call_json(call: &ToolCall) -> Value {
    json!({"id": call.id, "name": call.name, "arguments": call.arguments})
}

fn logprobs_json(token: &Logprobs) -> Value {
    let top = token.top.iter().map(|(id, logprob)| json!({"id": id, "logprob": logprob}));
    json!({"id": token.id, "logprob": token.logprob, "top": top.collect::<Value>()})
}

fn finish_name(finish: Finish) -> &'static str {
    match finish {
        Finish::Stop => "stop",
        Finish::ToolCalls => "tool_calls",
        Finish::MaxTokens => "max_tokens",
        Finish::ContextFull => "context_full",
        Finish::Cancelled => "cancelled",
        _ => "end",
    }
}
