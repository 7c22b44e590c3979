//! Showing what a model generates.

use std::io::IsTerminal;

use frit::{Finish, GenerateOptions, Generation, Logprobs, Message, Piece, Reply, Result, ToolCall};
use serde_json::{Value, json};

use crate::output;

/// Shows a generation as it comes, or as JSON at its end.
pub fn show(mut generation: Generation, options: &GenerateOptions, json: bool) -> Result<Reply> {
    let mut screen = Screen::default();
    while !json && let Some(piece) = generation.next_piece().transpose()? {
        screen.show(&piece)?;
    }
    screen.end_thought();
    let reply = generation.reply()?;
    if json {
        output::line(to_json(&reply))?;
    } else if screen.is_in_text || reply.tool_calls.is_empty() {
        output::line("")?;
    }
    match reply.finish {
        Finish::ContextFull => output::note("warning: the text ends here because the context is full"),
        Finish::MaxTokens | Finish::Stop if options.format.is_some() && !json => {
            output::note("warning: the text ends here, and may not complete its format");
        }
        _ => {}
    }
    Ok(reply)
}

pub fn to_json(reply: &Reply) -> Value {
    let mut json = json!({
        "text": reply.text,
        "thinking": reply.thinking,
        "tool_calls": reply.tool_calls.iter().map(call_json).collect::<Value>(),
        "finish": reply.finish.name(),
        "ids": reply.ids,
        "prompt_ids": reply.prompt_ids,
        "cached_tokens": reply.cached_tokens,
    });
    if !reply.logprobs.is_empty() {
        json["logprobs"] = reply.logprobs.iter().map(logprobs_json).collect();
    }
    json
}

/// The assistant's turn, for the rest of the conversation.
pub fn into_message(reply: Reply) -> Message {
    let message = reply.tool_calls.into_iter().fold(Message::assistant(reply.text), Message::tool_call);
    if reply.thinking.is_empty() { message } else { message.field("reasoning_content", reply.thinking) }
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
