//! Replies in OpenAI's shapes: of a chat or a completion, whole or in chunks.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use axum::http::StatusCode;
use frit::{Finish, Generation, Logprobs, Piece, Tokenizer, ToolCall};
use serde::Serialize;
use serde_json::{Value, json};

use super::logprobs::Report;
use super::request::{Job, Prompt};
use super::{News, Update};
use crate::failure::{Failure, Outcome, broken_off};
use crate::models::{Served, now};

#[derive(Serialize)]
struct Reply<'a> {
    #[serde(flatten)]
    head: &'a Value,
    choices: Vec<Entry>,
    usage: Value,
}

/// What a reply or a chunk says of one choice.
#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    head: Value,
    logprobs: Option<Report>,
}

#[derive(Clone, Default)]
struct Choice {
    /// What the text of a completion opens with.
    echo: Arc<str>,
    /// Characters in the prompt, and in the tokens whose logprobs were sent.
    offset: usize,
    has_begun: bool,
    tool_calls: usize,
    finish_reason: Option<&'static str>,
    prompt_tokens: usize,
    cached_tokens: usize,
    tokens: usize,
}

/// Writes one reply.
pub struct Wire {
    /// What the reply and each of its chunks open with.
    head: Value,
    choices: Vec<Choice>,
    tokenizer: Tokenizer,
    n: usize,
    is_chat: bool,
    has_logprobs: bool,
    streams_usage: bool,
}

impl Wire {
    pub fn new(served: &Served, job: &Job, generations: &[Generation]) -> Outcome<Self> {
        let (tokenizer, is_chat) = (served.model.tokenizer().clone(), matches!(job.prompts[..], [Prompt::Chat(_)]));
        let mut choices = Vec::new();
        for (prompt, generation) in job.prompts.iter().zip(generations.iter().step_by(job.n)) {
            let text = match prompt {
                Prompt::Chat(_) => String::new(),
                Prompt::Text(text) => text.clone(),
                Prompt::Ids(ids) => tokenizer.decode(ids)?,
            };
            let (offset, prompt_tokens) = (text.chars().count(), generation.prompt_ids().len());
            let echo = if job.echoes { text.into() } else { Arc::default() };
            choices.extend(std::iter::repeat_n(Choice { echo, offset, prompt_tokens, ..Choice::default() }, job.n));
        }
        let (prefix, object) = match (is_chat, job.streams) {
            (true, true) => ("chatcmpl", "chat.completion.chunk"),
            (true, false) => ("chatcmpl", "chat.completion"),
            (false, _) => ("cmpl", "text_completion"),
        };
        let id = format!("{prefix}-{:016x}", RandomState::new().hash_one(()));
        let head = json!({"id": id, "object": object, "created": now(), "model": served.name});
        let (has_logprobs, streams_usage) = (job.options.logprobs.is_some(), job.streams_usage);
        Ok(Self { head, choices, tokenizer, n: job.n, is_chat, has_logprobs, streams_usage })
    }

    /// The reply that is not streamed.
    pub fn whole(mut self, updates: Vec<Update>) -> Outcome<String> {
        let mut parts = vec![(String::new(), String::new(), Vec::new(), Vec::new()); self.choices.len()];
        for Update { choice, logprobs, news } in updates {
            let (text, thinking, calls, all_logprobs) = &mut parts[choice];
            all_logprobs.extend(logprobs);
            match self.choices[choice].hear(news) {
                Some(Piece::Text(piece)) => *text += &piece,
                Some(Piece::Thinking(piece)) => *thinking += &piece,
                Some(Piece::ToolCall(call)) => calls.push(tool_call(&call)),
                _ => {}
            }
        }
        let choices = parts.into_iter().enumerate().map(|(index, (text, thinking, calls, logprobs))| {
            if !self.is_chat {
                let text = self.choices[index].after_echo(&text);
                return self.choice(index, "text", text.into(), logprobs);
            }
            let content = (calls.is_empty() || !text.is_empty()).then_some(text);
            let mut message = json!({"role": "assistant", "content": content, "refusal": null});
            if !thinking.is_empty() {
                message["reasoning_content"] = thinking.into();
            }
            if !calls.is_empty() {
                message["tool_calls"] = calls.into();
            }
            self.choice(index, "message", message, logprobs)
        });
        let choices = choices.collect::<Outcome<_>>()?;
        self.reply(choices, self.usage()?)
    }

    /// The data of the events that stream an update.
    pub fn chunks(&mut self, Update { choice: index, logprobs, news }: Update) -> Outcome<Vec<String>> {
        let mut chunks = Vec::new();
        if self.is_chat && !std::mem::replace(&mut self.choices[index].has_begun, true) {
            chunks.push(self.choice(index, "delta", json!({"role": "assistant", "content": ""}), Vec::new())?);
        }
        let choice = &mut self.choices[index];
        let (key, delta) = match (choice.hear(news), self.is_chat) {
            (Some(Piece::Text(text)), false) => ("text", json!(choice.after_echo(&text))),
            (_, false) => ("text", json!(choice.after_echo(""))),
            (Some(Piece::Text(text)), _) => ("delta", json!({"content": text})),
            (Some(Piece::Thinking(text)), _) => ("delta", json!({"reasoning_content": text})),
            (Some(Piece::ToolCall(call)), _) => {
                let mut call = tool_call(&call);
                call["index"] = (choice.tool_calls - 1).into();
                ("delta", json!({"tool_calls": [call]}))
            }
            _ => ("delta", json!({})),
        };
        chunks.push(self.choice(index, key, delta, logprobs)?);
        chunks.into_iter().map(|choice| self.reply(vec![choice], Value::Null)).collect()
    }

    /// The data of the events that end a stream.
    pub fn last_chunks(&self) -> Outcome<Vec<String>> {
        let usage = self.reply(Vec::new(), self.usage()?)?;
        Ok(self.streams_usage.then_some(usage).into_iter().chain(["[DONE]".into()]).collect())
    }

    fn reply(&self, choices: Vec<Entry>, usage: Value) -> Outcome<String> {
        let reply = serde_json::to_string(&Reply { head: &self.head, choices, usage });
        reply.map_err(|cause| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()))
    }

    fn choice(&mut self, index: usize, key: &str, content: Value, logprobs: Vec<Logprobs>) -> Outcome<Entry> {
        let Choice { finish_reason, offset, .. } = &mut self.choices[index];
        let logprobs = self.has_logprobs.then(|| Report::new(&self.tokenizer, self.is_chat, logprobs, offset));
        let head = json!({"index": index, key: content, "finish_reason": finish_reason});
        Ok(Entry { head, logprobs: logprobs.transpose()? })
    }

    /// A prompt counts once, however many choices it has. Fails unless they have all ended.
    fn usage(&self) -> Outcome<Value> {
        if self.choices.iter().any(|choice| choice.finish_reason.is_none()) {
            return Err(broken_off());
        }
        let per_prompt = |count: fn(&Choice) -> usize| -> usize {
            self.choices.chunks(self.n).filter_map(|choices| choices.iter().map(count).min()).sum()
        };
        let (prompt, cached) = (per_prompt(|choice| choice.prompt_tokens), per_prompt(|choice| choice.cached_tokens));
        let completion: usize = self.choices.iter().map(|choice| choice.tokens).sum();
        Ok(json!({
            "prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": cached},
        }))
    }
}

impl Choice {
    /// Only the first text that is sent opens with the echo.
    fn after_echo(&mut self, text: &str) -> String {
        [&std::mem::take(&mut self.echo), text].concat()
    }

    /// Keeps count, and passes a piece on.
    fn hear(&mut self, news: News) -> Option<Piece> {
        match news {
            News::Piece(piece) => {
                self.tool_calls += usize::from(matches!(piece, Piece::ToolCall(_)));
                Some(piece)
            }
            News::End { finish, tokens, cached_tokens } => {
                (self.tokens, self.cached_tokens) = (tokens, cached_tokens);
                self.finish_reason = Some(match finish {
                    Some(Finish::MaxTokens | Finish::ContextFull) => "length",
                    _ if self.tool_calls > 0 => "tool_calls",
                    _ => "stop",
                });
                None
            }
        }
    }
}

fn tool_call(call: &ToolCall) -> Value {
    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments.to_string()}})
}
