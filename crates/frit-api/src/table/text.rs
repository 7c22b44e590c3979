//! The tasks of a language model.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use frit::{Cancel, Conversation, Generation, Image, Logprobs, Model, Piece, Reply, ReplyFormat, ToolCall, ToolChoice};
use frit_base::{Context as _, Result, bail, ensure, error, options};
use serde_json::{Value as Json, json};

use crate::building::lock;
use crate::convert::{Described, Take};
use crate::macros::{classes, offered, records, rows};
use crate::method::Context;
use crate::{Caller, Item, Kind};

classes! {
    Generation: Stream;
}

rows! { cx:
    /// Replies to one question, or to a list of messages.
    Slow Model.chat(model: &Model, conversation: Turns, options: Chatting) -> String =
        options.start(model, conversation)?.text(cx.caller)?;
    /// Starts a reply, to be read as it is written.
    Slow Model.stream_chat(model: &Model, conversation: Turns, options: Chatting) -> Stream = options.start(model, conversation)?;
    /// Continues a prompt, with no chat template.
    Slow Model.generate(model: &Model, prompt: &str, options: Generating) -> String =
        Stream::new(model.generate(prompt, &options.resolved()?)?).text(cx.caller)?;
    /// Starts to continue a prompt, to be read as it is written.
    Slow Model.stream_generate(model: &Model, prompt: &str, options: Generating) -> Stream =
        Stream::new(model.generate(prompt, &options.resolved()?)?);

    /// The next piece of text, or nothing after the last. Thinking and calls of tools are only in the reply.
    Slow Generation.next(generation: &Stream) -> Option<String> = generation.next(cx.caller)?;
    /// Runs to the end, and gives all of it, with what has been read already.
    Slow Generation.reply(generation: &Stream) -> Reply = generation.reply(cx.caller)?;
    /// Ends it after the step that is under way. Any thread may call this.
    Quick Generation.cancel(generation: &Stream) -> () = generation.cancel.cancel();
}

/// A generation, which another thread can cancel while one reads it.
struct Stream {
    state: Mutex<Generation>,
    cancel: Cancel,
}

impl Stream {
    fn new(generation: Generation) -> Self {
        Self { cancel: generation.canceller(), state: generation.into() }
    }

    fn next(&self, caller: &Caller<'_>) -> Result<Option<String>> {
        let generation = &mut *lock(&self.state);
        let heed = || caller.check().unwrap_or_else(|_| self.cancel.cancel());
        while let Some(piece) = generation.next_piece_heeding(&heed).transpose()? {
            if let Piece::Text(text) = piece {
                return Ok(Some(text));
            }
        }
        caller.has_not_cancelled().map(|()| None)
    }

    fn reply(&self, caller: &Caller<'_>) -> Result<Reply> {
        while self.next(caller)?.is_some() {}
        lock(&self.state).reply()
    }

    fn text(&self, caller: &Caller<'_>) -> Result<String> {
        let Reply { text, tool_calls, .. } = self.reply(caller)?;
        let Some(ToolCall { name, .. }) = tool_calls.first() else { return Ok(text) };
        bail!(Input, "the model calls the tool '{name}', which is no text; take the reply of a stream instead")
    }
}

/// One question, or messages.
struct Turns(Vec<Message>);

impl Described for Turns {
    fn kind() -> Kind {
        Kind::Union("Conversation", vec![Vec::<Message>::kind(), Kind::Text])
    }
}

impl<'a> Take<'a> for Turns {
    fn take(item: &'a Item, cx: &Context<'a>) -> Result<Self> {
        match item {
            Item::Text(question) => Ok(Self(vec![Message::default().content(question.clone())])),
            Item::List(_) => Vec::take(item, cx).map(Self),
            _ => Err(item.is_not("text or a list of messages")),
        }
    }
}

options! {
    /// One turn, as in OpenAI's API.
    Message {
        /// Who speaks: `system`, `user`, `assistant` or `tool`. The default is `user`.
        role: Option<String>,
        /// What is said.
        content: String,
        /// Image files, which are shown before the text.
        images: Vec<PathBuf>,
        /// The tools that an assistant has called, in OpenAI's form.
        tool_calls: Option<Json>,
        /// The call that a tool answers.
        tool_call_id: Option<String>,
        /// The name of the speaker or the tool.
        name: Option<String>,
        /// What an assistant has thought.
        reasoning_content: Option<String>,
    }
}

type OwnGenerating = frit::GenerateOptions;
type Biases = BTreeMap<String, f32>;

options! {
    /// frit's options for generating, with its enums as fields.
    Generating {
        /// The rest.
        own: OwnGenerating,
        /// Added to the logits of the tokens with these ids.
        logit_bias: Biases,
        /// The text must be a JSON object.
        json: bool,
        /// The text must be JSON that is valid under this schema.
        json_schema: Option<Json>,
        /// The text must match this regular expression.
        regex: Option<String>,
        /// The text must be a sentence of this grammar, in Lark's notation or in GBNF.
        grammar: Option<String>,
    }
}

options! {
    /// And what a conversation has beside its messages.
    Chatting {
        /// The rest.
        generating: Generating,
        /// Instructions that go before the messages.
        system: Option<String>,
        /// The tools that the model may call, as a list in OpenAI's form.
        tools: Option<Json>,
        /// Whether it calls one: `auto`, `none`, `required` or the name of a tool.
        tool_choice: Option<String>,
        /// Ends the reply after one call.
        single_tool_call: bool,
        /// Whether a model that can think does so first.
        thinking: Option<bool>,
    }
}

impl Generating {
    fn resolved(mut self) -> Result<frit::GenerateOptions> {
        let schemas =
            self.json.then_some(ReplyFormat::Json).into_iter().chain(self.json_schema.map(ReplyFormat::JsonSchema));
        let mut formats =
            schemas.chain(self.regex.map(ReplyFormat::Regex)).chain(self.grammar.map(ReplyFormat::Grammar));
        self.own.format = formats.next();
        let is_alone = formats.next().is_none();
        ensure!(is_alone, Input, "give only one of the options 'json', 'json_schema', 'regex' and 'grammar'");
        for (id, bias) in self.logit_bias {
            let id = id.parse().map_err(|_| error!(Input, "'logit_bias': '{id}' is not the id of a token"))?;
            self.own.logit_bias.push((id, bias));
        }
        Ok(self.own)
    }
}

impl Chatting {
    fn start(self, model: &Model, Turns(mut turns): Turns) -> Result<Stream> {
        turns.splice(..0, self.system.map(|text| Message::default().role("system").content(text)));
        let messages = turns.iter().map(|it| {
            json!({
                "role": it.role.as_deref().unwrap_or("user"), "content": it.content, "tool_calls": it.tool_calls,
                "tool_call_id": it.tool_call_id, "name": it.name, "reasoning_content": it.reasoning_content,
            })
        });
        let mut conversation =
            Conversation::from_json(json!({"messages": Json::from_iter(messages), "tools": self.tools}))
                .at(|| "the conversation")?;
        for (message, turn) in conversation.messages.iter_mut().zip(turns) {
            message.images = turn.images.iter().map(|file| Ok((0, Image::open(file)?))).collect::<Result<_>>()?;
        }
        conversation.thinking = self.thinking;
        let choice = match self.tool_choice.as_deref() {
            None | Some("auto") => ToolChoice::Auto,
            Some("none") => ToolChoice::None,
            Some("required") => ToolChoice::Required,
            Some(name) => ToolChoice::Named(name.into()),
        };
        let options = self.generating.resolved()?.tool_choice(choice).single_tool_call(self.single_tool_call);
        model.chat(conversation, &options).map(Stream::new)
    }
}

offered! {
    /// One turn of a conversation.
    Message: Message { role content images tool_calls tool_call_id name reasoning_content }

    /// How a model replies. What is not set comes from the model.
    ChatOptions: Chatting { system tools tool_choice single_tool_call thinking } within { generating }
    /// How a prompt is continued. What is not set comes from the model.
    GenerateOptions: Generating { logit_bias json json_schema regex grammar } within { own }
    /// Part of those.
    OwnGenerating: OwnGenerating {
        max_tokens temperature top_k top_p min_p repetition_penalty seed stop presence_penalty frequency_penalty logprobs
        truncate beams length_penalty speculate image_size
    } without { logit_bias format tool_choice single_tool_call }
}

records! {
    /// All that a generation gave.
    Reply(it: Reply) {
        /// The text.
        text: String = it.text,
        /// What the model thought first.
        thinking: String = it.thinking,
        /// The tools that it called.
        tool_calls: Vec<ToolCall> = it.tool_calls,
        /// The tokens of the prompt.
        prompt_ids: Vec<u32> = it.prompt_ids,
        /// The tokens that were generated, including the one that ended the text.
        ids: Vec<u32> = it.ids,
        /// How likely each of those was, if that was asked for.
        logprobs: Vec<Logprobs> = it.logprobs,
        /// How many tokens of the prompt came from the cache.
        cached_tokens: usize = it.cached_tokens,
        /// Why it ended: `end`, `tool_calls`, `stop`, `max_tokens`, `context_full` or `cancelled`.
        finish: &str = it.finish.name(),
    }

    /// A model's call of a tool.
    ToolCall(it: ToolCall) {
        /// What the tool's answer refers to the call by.
        id: String = it.id,
        /// The function.
        name: String = it.name,
        /// Its arguments, as the text of a JSON object.
        arguments: String = it.arguments.to_string(),
    }

    /// How likely a token was.
    Logprobs(it: Logprobs) {
        /// The token.
        id: u32 = it.id,
        /// Its log-probability.
        logprob: f32 = it.logprob,
        /// The likeliest tokens in its place, the best first.
        top_ids: Vec<u32> = it.top.iter().map(|&(id, _)| id).collect(),
        /// Their log-probabilities.
        top_logprobs: Vec<f32> = it.top.iter().map(|&(_, logprob)| logprob).collect(),
    }
}
