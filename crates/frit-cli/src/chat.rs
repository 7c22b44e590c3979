use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use frit::{Cancel, Conversation, GenerateOptions, Message, Model, Result, Tokenizer};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use serde_json::{Value, json};

use crate::arguments::{Generating, Global, Input, Source};
use crate::output;

/// Get one reply, or hold a conversation
#[derive(clap::Args)]
pub struct Chat {
    #[command(flatten)]
    source: Source,
    /// What to ask. Without it or a conversation that awaits a reply, each line of standard input is a turn
    prompt: Option<String>,
    /// Instructions that govern the conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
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
    /// Print what the chat template makes of the conversation, and load no weights
    #[arg(long)]
    show_prompt: bool,
    #[command(flatten)]
    generating: Generating,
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
        let conversation = self.conversation()?;
        if self.show_prompt {
            let origin = &self.source.origin;
            let prompt = Tokenizer::open(&origin.model, &origin.options()?)?.render(conversation)?;
            return if global.json { output::line(json!(prompt)) } else { output::write(prompt) };
        }
        let (model, options) = (self.source.open(global, Input::Text)?, self.generating.options());
        match conversation.messages.last().map(|message| &*message.role) {
            // A model that cannot chat says so before anything is typed.
            None | Some("system" | "developer" | "assistant") if model.context().is_some() => {
                converse(&model, conversation, &options, global.json)
            }
            _ => output::generation(model.chat(conversation, &options)?, global.json).map(drop),
        }
    }

    fn conversation(&self) -> Result<Conversation> {
        let mut conversation = self.conversation.as_ref().map(Conversation::read).transpose()?.unwrap_or_default();
        if let Some(path) = &self.tools {
            conversation = conversation.read_tools(path)?;
        }
        if let Some(system) = &self.system {
            let replaced = conversation.messages.iter().take_while(|message| message.role == "system").count();
            conversation.messages.splice(..replaced, [Message::system(system)]);
        }
        conversation.messages.extend(self.prompt.as_ref().map(Message::user));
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

fn converse(model: &Model, mut conversation: Conversation, options: &GenerateOptions, json: bool) -> Result<()> {
    let interactive = std::io::stdin().is_terminal();
    let mut editor = DefaultEditor::new().map_err(std::io::Error::other)?;
    if interactive {
        // A second Ctrl-C finds no reply, and so ends a step that takes too long.
        let interrupt =
            || under_way().take().map_or_else(|| std::process::exit(output::INTERRUPTED), |reply| reply.cancel());
        ctrlc::set_handler(interrupt).map_err(std::io::Error::other)?;
        output::note("Ctrl-C ends a reply, and Ctrl-D the conversation.");
    }
    loop {
        let line = match editor.readline(if interactive { "> " } else { "" }) {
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
        conversation.messages.push(Message::user(line));
        let reply = model.chat(&conversation, options).and_then(|generation| {
            *under_way() = Some(generation.canceller());
            output::generation(generation, json)
        });
        *under_way() = None;
        match reply {
            Ok(text) => conversation.messages.push(Message::assistant(text)),
            // A turn that fails, such as one too long for the context, does not cost the conversation.
            Err(error) if interactive => {
                output::note(format_args!("error: {error}"));
                if error.kind() == frit::ErrorKind::Limit {
                    output::note(
                        "Try a shorter message, or leave with Ctrl-D and start again with a larger --context.",
                    );
                }
                conversation.messages.pop();
            }
            Err(error) => return Err(error),
        }
    }
}
