use std::collections::VecDeque;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use frit::{Cancel, Conversation, GenerateOptions, Image, Message, Model, Result, Tokenizer, ToolCall, ToolChoice};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use serde_json::{Value, json};

use crate::arguments::{Engine, Global, Source, read_text};
use crate::generating::{Generating, tool_choice};
use crate::{output, reply};

/// Get one reply, or hold a conversation
#[derive(clap::Args)]
pub struct Chat {
    #[command(flatten)]
    pub source: Source,
    /// What to ask. Without it or a conversation that awaits a reply, each line of standard input is a turn
    prompt: Option<String>,
    /// A picture to show before the next question; may be repeated
    #[arg(long = "image", value_name = "FILE")]
    images: Vec<PathBuf>,
    /// The most pixels along a picture's longer edge. Fewer make fewer tiles, down to one, and save time
    #[arg(long, value_name = "PIXELS")]
    image_size: Option<usize>,
    #[command(flatten)]
    opening: Opening,
    /// Whether a reply calls a tool: auto, none, required, or the name of the one to call
    #[arg(long, value_name = "CHOICE", default_value = "auto", value_parser = tool_choice)]
    tool_choice: ToolChoice,
    /// Allow a reply at most one call
    #[arg(long)]
    single_tool_call: bool,
    /// Print what the chat template makes of the conversation, and load no weights
    #[arg(long)]
    pub show_prompt: bool,
    #[command(flatten)]
    generating: Generating,
    #[command(flatten)]
    engine: Engine,
}

/// What comes before the user's next turn.
#[derive(clap::Args)]
pub struct Opening {
    /// Instructions that govern the conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "system")]
    system_file: Option<PathBuf>,
    /// A JSON file with the turns so far: a list of messages, or an object with "messages" and "tools"
    #[arg(long, value_name = "FILE")]
    conversation: Option<PathBuf>,
    /// A JSON file with the tools that the model may call
    #[arg(long, value_name = "FILE")]
    tools: Option<PathBuf>,
    /// Whether the model reasons before it replies, if its template has such a switch
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    thinking: Option<bool>,
    /// A variable for the chat template, as JSON or else as text; may be repeated
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    variables: Vec<(String, Value)>,
}

fn variable(argument: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = argument.split_once('=').ok_or("give it as NAME=VALUE")?;
    // Templates are written in Python's terms, and `False` as text would be true.
    let json = match value {
        "True" => "true",
        "False" => "false",
        "None" => "null",
        other => other,
    };
    Ok((name.trim().into(), serde_json::from_str(json).unwrap_or_else(|_| value.into())))
}

impl Chat {
    pub fn run(self, global: &Global) -> Result<()> {
        let mut conversation = self.opening.conversation()?;
        let mut images = self.images.iter().map(Image::open).collect::<Result<Vec<_>>>()?;
        let converses = self.prompt.is_none() && !self.show_prompt && !awaits_reply(&conversation);
        if self.prompt.is_some() || !converses && !images.is_empty() {
            conversation.messages.push(question(&mut images, &self.prompt.unwrap_or_default()));
        }
        if self.show_prompt {
            let origin = &self.source.origin;
            let tokenizer = Tokenizer::open(&origin.model, &origin.options()?)?;
            let prompt = tokenizer.render(&conversation)?;
            let has_tools = !std::mem::take(&mut conversation.tools).is_empty();
            if has_tools && tokenizer.render(conversation).is_ok_and(|without| without == prompt) {
                output::note("warning: the model's chat template has no place for tools, so `chat` refuses them");
            }
            return if global.json { output::line(json!(prompt)) } else { output::write(prompt) };
        }
        let mut options =
            self.generating.options()?.tool_choice(self.tool_choice).single_tool_call(self.single_tool_call);
        options.image_size = self.image_size;
        let model = self.source.open_to_generate(global, &self.engine)?;
        let json = global.json || options.logprobs.is_some();
        // A model that cannot chat or see says so before anything is typed.
        if converses && model.tasks().contains(&"chat") && (images.is_empty() || model.tasks().contains(&"see")) {
            return converse(&model, conversation, images, &options, json);
        }
        conversation.messages.extend(converses.then(|| question(&mut images, "")));
        reply::show(model.chat(conversation, &options)?, &options, json).map(drop)
    }
}

fn awaits_reply(conversation: &Conversation) -> bool {
    conversation.messages.last().is_some_and(|last| !["system", "developer", "assistant"].contains(&&*last.role))
}

/// A user's turn, which takes the `images` that wait to be shown.
fn question(images: &mut Vec<Image>, text: &str) -> Message {
    images.drain(..).fold(Message::user(""), Message::image).text(text)
}

impl Opening {
    pub fn conversation(&self) -> Result<Conversation> {
        let mut conversation = self.conversation.as_ref().map(Conversation::read).transpose()?.unwrap_or_default();
        if let Some(path) = &self.tools {
            conversation = conversation.read_tools(path)?;
        }
        if let Some(system) = self.system.clone().or(self.system_file.as_deref().map(read_text).transpose()?) {
            let replaced = conversation.messages.iter().take_while(|message| message.role == "system").count();
            conversation.messages.splice(..replaced, [Message::system(system)]);
        }
        conversation.variables.extend(self.variables.iter().cloned());
        conversation.thinking = self.thinking;
        Ok(conversation)
    }
}

/// The reply that Ctrl-C would end.
fn under_way() -> MutexGuard<'static, Option<Cancel>> {
    static REPLY: Mutex<Option<Cancel>> = Mutex::new(None);
    REPLY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn converse(
    model: &Model,
    mut conversation: Conversation,
    mut images: Vec<Image>,
    options: &GenerateOptions,
    json: bool,
) -> Result<()> {
    let interactive = std::io::stdin().is_terminal();
    let mut editor = DefaultEditor::new().map_err(std::io::Error::other)?;
    if interactive {
        // A second Ctrl-C finds no reply, and so ends a step that takes too long.
        let interrupt =
            || under_way().take().map_or_else(|| std::process::exit(output::INTERRUPTED), |reply| reply.cancel());
        ctrlc::set_handler(interrupt).map_err(std::io::Error::other)?;
        output::note("Ctrl-C ends a reply, and Ctrl-D the conversation.");
    }
    // The calls whose results are the next lines.
    let mut calls = VecDeque::<ToolCall>::new();
    loop {
        let cue = format!("{}> ", calls.front().map_or("", |call| &call.name));
        let line = match editor.readline(if interactive { &*cue } else { "" }) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(std::io::Error::other(error).into()),
        };
        let line = line.trim_start_matches('\u{feff}');
        if line.trim().is_empty() {
            continue;
        }
        editor.add_history_entry(line).map_err(std::io::Error::other)?;
        let answered = calls.pop_front();
        conversation.messages.push(match &answered {
            Some(call) => Message::new("tool", line).field("tool_call_id", &*call.id).field("name", &*call.name),
            None => question(&mut images, line),
        });
        if !calls.is_empty() {
            continue;
        }
        let reply = model.chat(&conversation, options).and_then(|generation| {
            *under_way() = Some(generation.canceller());
            reply::show(generation, options, json)
        });
        *under_way() = None;
        match reply.map(reply::into_message) {
            Ok(message) => {
                calls.extend(message.tool_calls.iter().cloned());
                conversation.messages.push(message);
            }
            // A turn that fails, such as one too long for the context, does not cost the conversation.
            Err(error) if interactive => {
                output::note(format_args!("error: {error}"));
                if error.kind() == frit::ErrorKind::ContextFull {
                    output::note(
                        "Try a shorter message, or leave with Ctrl-D and start again with a larger --context or --cache-memory.",
                    );
                }
                images.extend(conversation.messages.pop().into_iter().flat_map(|it| it.images).map(|(_, image)| image));
                calls.extend(answered);
            }
            Err(error) => return Err(error),
        }
    }
}
