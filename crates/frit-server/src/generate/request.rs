//! From OpenAI's parameters to the library's.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use frit::{Conversation, GenerateOptions, Generation, Model, ReplyFormat, ToolChoice};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::ServerOptions;
use crate::body::Share;
use crate::failure::{Failure, Outcome, require};
use crate::fields::Fields;
use crate::models::Served;

/// The most choices in a reply, of all its prompts together.
const MAX_CHOICES: usize = 128;
const MAX_RIVALS: usize = 20;
/// OpenAI's default for the length of a completion. A chat has none.
const COMPLETION_TOKENS: usize = 16;
const EFFORT: &str = "reasoning_effort";

pub enum Prompt {
    Chat(Conversation),
    Text(String),
    Ids(Vec<u32>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, a list of token ids, or a list of either")]
enum Prompts {
    Text(String),
    Texts(Vec<String>),
    Ids(Vec<u32>),
    Lists(Vec<Vec<u32>>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponseFormat {
    Text,
    JsonObject { schema: Option<Value> },
    JsonSchema { json_schema: NamedSchema },
}

#[derive(Deserialize)]
struct NamedSchema {
    schema: Value,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number of 64 bits")]
enum Seed {
    Unsigned(u64),
    Signed(i64),
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

/// A request for text.
pub struct Job {
    pub prompts: Vec<Prompt>,
    /// Choices for each prompt.
    pub n: usize,
    pub options: GenerateOptions,
    pub streams: bool,
    pub streams_usage: bool,
    pub echoes: bool,
    /// Its turn at holding decoded images.
    _turn: Option<Share>,
}

impl Job {
    /// It may have images only if it has a `turn` for them.
    pub fn chat(mut fields: Fields, server: &ServerOptions, turn: Option<Share>) -> Outcome<(Self, Share)> {
        let messages: Vec<Value> = fields.need("messages")?;
        let parts = messages.iter().filter_map(|message| message["content"].as_array()).flatten();
        let details = Vec::from_iter(parts.filter_map(|part| Some(&part.get("image_url")?["detail"])));
        require(details.is_empty() || turn.is_some(), "messages", "the model cannot see images; it reads only text")?;
        let image_size = fields.take("image_size")?.or(details.iter().all(|&it| it == "low").then_some(1));
        let (conversation, tool_choice) = conversation(messages, &mut fields)?;
        let mut job = Self { _turn: turn, ..Self::new(vec![Prompt::Chat(conversation)], &mut fields, server)? };
        let options = &mut job.options;
        options.tool_choice = tool_choice;
        options.image_size = image_size;
        options.single_tool_call = fields.take("parallel_tool_calls")? == Some(false);
        options.max_tokens = fields.take("max_completion_tokens")?.or(options.max_tokens);
        let rivals = fields.within("top_logprobs", 0..=MAX_RIVALS)?.unwrap_or(0);
        options.logprobs = fields.flag("logprobs")?.then_some(rivals);
        require(rivals == 0 || options.logprobs.is_some(), "top_logprobs", "it needs 'logprobs' to be true")?;
        fields.only("modalities", json!(["text"]))?;
        fields.only("verbosity", json!("medium"))?;
        job.finish(fields, server)
    }

    pub fn completion(mut fields: Fields, server: &ServerOptions) -> Outcome<(Self, Share)> {
        let prompts = match fields.need("prompt")? {
            Prompts::Text(text) => vec![Prompt::Text(text)],
            Prompts::Texts(texts) => texts.into_iter().take(MAX_CHOICES + 1).map(Prompt::Text).collect(),
            Prompts::Ids(ids) => vec![Prompt::Ids(ids)],
            Prompts::Lists(lists) => lists.into_iter().take(MAX_CHOICES + 1).map(Prompt::Ids).collect(),
        };
        let mut job = Self::new(prompts, &mut fields, server)?;
        let is_some = (1..=MAX_CHOICES).contains(&job.choices());
        require(is_some, "prompt", format_args!("the prompts times 'n' must be between 1 and {MAX_CHOICES}"))?;
        job.options.max_tokens.get_or_insert(COMPLETION_TOKENS);
        job.options.logprobs = fields.within("logprobs", 0..=MAX_RIVALS)?;
        job.echoes = fields.flag("echo")?;
        require(!job.echoes || job.options.logprobs.is_none(), "echo", "a prompt's tokens have no 'logprobs'")?;
        let best_of = fields.take("best_of")?.unwrap_or(1);
        require(best_of == 1 || best_of == job.n, "best_of", "it is not supported; 'beams' finds a likely text")?;
        fields.only("suffix", json!(""))?;
        job.finish(fields, server)
    }

    /// A prompt is prepared once for each of its choices, so the body counts that many times.
    fn finish(self, fields: Fields, server: &ServerOptions) -> Outcome<(Self, Share)> {
        let share = fields.finish()?;
        let (n, bytes, limit) = (self.n, share.num_permits(), server.max_body);
        if n.saturating_mul(bytes) > limit {
            let message = format!("'n' of {n} times the body's {bytes} bytes is over the limit of {limit} bytes");
            return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Ok((self, share))
    }

    /// Takes the parameters that both routes have. The library checks the ranges that are not given here.
    fn new(prompts: Vec<Prompt>, fields: &mut Fields, server: &ServerOptions) -> Outcome<Self> {
        let mut options = GenerateOptions::default();
        options.max_tokens = fields.take("max_tokens")?;
        options.temperature = fields.take("temperature")?;
        options.top_p = fields.take("top_p")?;
        options.min_p = fields.take("min_p")?;
        // Other servers allow all tokens at -1.
        options.top_k = fields.within("top_k", -1..=isize::MAX)?.map(|count| count.max(0) as usize);
        options.repetition_penalty = fields.within("repetition_penalty", 0.01..=100.0)?;
        options.presence_penalty = fields.within("presence_penalty", -2.0..=2.0)?;
        options.frequency_penalty = fields.within("frequency_penalty", -2.0..=2.0)?;
        options.logit_bias = Vec::from_iter(fields.take::<BTreeMap<u32, f32>>("logit_bias")?.unwrap_or_default());
        let is_moderate = options.logit_bias.iter().all(|(_, bias)| bias.abs() <= 100.0);
        require(is_moderate, "logit_bias", "each bias must be between -100 and 100")?;
        options.seed = fields.take("seed")?.map(|seed| match seed {
            Seed::Unsigned(seed) => seed,
            Seed::Signed(seed) => seed.cast_unsigned(),
        });
        options.stop = fields.strings("stop")?;
        options.format = format(fields)?;
        options.beams = fields.take("beams")?;
        options.length_penalty = fields.take("length_penalty")?;
        options.truncate = fields.flag("truncate")?;
        options.speculate = Some(fields.take("speculate")?.unwrap_or(server.speculate));
        let n = fields.within("n", 1..=MAX_CHOICES)?.unwrap_or(1);
        require(n == 1 || options.beams.is_none_or(|beams| beams < 2), "n", "a search with 'beams' has one result")?;
        let streams_usage =
            fields.take("stream_options")?.is_some_and(|it: StreamOptions| it.include_usage == Some(true));
        Ok(Self { prompts, n, options, streams: fields.flag("stream")?, streams_usage, echoes: false, _turn: None })
    }

    pub fn choices(&self) -> usize {
        self.prompts.len() * self.n
    }

    /// One for each choice: those of the first prompt, then those of the second.
    pub fn generations(&self, served: &Served, has_left: impl Fn() -> bool) -> Outcome<Vec<Generation>> {
        let (model, mut generations, mut options) = (&served.model, Vec::new(), self.options.clone());
        for prompt in &self.prompts {
            if let Prompt::Chat(conversation) = prompt {
                check_effort(conversation, model)?;
            }
            for choice in 0..self.n {
                if has_left() {
                    return Err(Failure::new(StatusCode::BAD_REQUEST, "the client has left"));
                }
                options.seed = self.options.seed.map(|seed| seed.wrapping_add(choice as u64));
                let generation = match prompt {
                    Prompt::Chat(conversation) => model.chat(conversation, &options),
                    Prompt::Text(text) => model.generate(text, &options),
                    Prompt::Ids(ids) => model.generate_from_ids(ids, &options),
                };
                generations.push(generation.map_err(|error| served.refusal(error))?);
            }
        }
        Ok(generations)
    }
}

fn format(fields: &mut Fields) -> Outcome<Option<ReplyFormat>> {
    let json = fields.take("response_format")?.and_then(|format| match format {
        ResponseFormat::Text => None,
        ResponseFormat::JsonObject { schema } => Some(schema.map_or(ReplyFormat::Json, ReplyFormat::JsonSchema)),
        ResponseFormat::JsonSchema { json_schema } => Some(ReplyFormat::JsonSchema(json_schema.schema)),
    });
    let formats =
        [json, fields.take("regex")?.map(ReplyFormat::Regex), fields.take("grammar")?.map(ReplyFormat::Grammar)];
    require(formats.iter().flatten().count() < 2, "response_format", "give only one of it, 'regex' and 'grammar'")?;
    Ok(formats.into_iter().flatten().next())
}

fn conversation(messages: Vec<Value>, fields: &mut Fields) -> Outcome<(Conversation, ToolChoice)> {
    require(!messages.is_empty(), "messages", "there must be at least one")?;
    let mut tools: Vec<Value> = fields.take("tools")?.unwrap_or_default();
    let are_functions = tools.iter().all(|tool| tool["type"] == "function" && tool_name(tool).is_some());
    require(are_functions, "tools", r#"each must be {"type": "function", "function": {"name": ...}}"#)?;
    let choice = tool_choice(&fields.take("tool_choice")?.unwrap_or(json!("auto")), &mut tools)?;

    let mut json: Map<String, Value> = fields.take("chat_template_kwargs")?.unwrap_or_default();
    for (name, list) in [("messages", messages), ("tools", tools)] {
        require(
            json.insert(name.into(), list.into()).is_none(),
            "chat_template_kwargs",
            format_args!("it may not set '{name}'"),
        )?;
    }
    let conversation = Conversation::from_json(json.into()).map_err(|cause| Failure::param("messages", cause))?;
    let conversation = match fields.take::<String>(EFFORT)?.as_deref() {
        None => conversation,
        Some("none") => conversation.thinking(false),
        Some(effort) => conversation.variable(EFFORT, effort),
    };
    Ok((conversation, choice))
}

fn tool_name(tool: &Value) -> Option<&str> {
    tool["function"]["name"].as_str()
}

/// A choice among some of the tools takes the others away.
fn tool_choice(choice: &Value, tools: &mut Vec<Value>) -> Outcome<ToolChoice> {
    let mut mode = choice;
    if let Some(allowed) = choice["allowed_tools"]["tools"].as_array() {
        let allowed = std::collections::BTreeSet::from_iter(allowed.iter().map(tool_name));
        tools.retain(|tool| allowed.contains(&tool_name(tool)));
        require(tools.len() >= allowed.len(), "tool_choice", "it allows a tool that is not in 'tools'")?;
        mode = &choice["allowed_tools"]["mode"];
    }
    match (mode.as_str(), tool_name(choice)) {
        (Some("auto"), _) => Ok(ToolChoice::Auto),
        (Some("none"), _) => Ok(ToolChoice::None),
        (Some("required"), _) => Ok(ToolChoice::Required),
        (_, Some(name)) => Ok(ToolChoice::Named(name.into())),
        _ => Err(Failure::param("tool_choice", r#"expected "auto", "none", "required", a function or allowed tools"#)),
    }
}

/// An effort reaches the model only through its template, and most templates have no place for it.
fn check_effort(conversation: &Conversation, model: &Model) -> Outcome<()> {
    let render = |effort| model.tokenizer().render(conversation.clone().variable(EFFORT, effort));
    let is_heard = !conversation.variables.contains_key(EFFORT) || render("low")? != render("high")?;
    require(is_heard, EFFORT, r#"the model's template has no levels of effort, so only "none" is supported"#)
}
