use std::io::IsTerminal;
use std::sync::{Mutex, MutexGuard, PoisonError};

use frit::{Cancel, GenerateOptions, Message, Model, Result};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::arguments::{Generating, Global, Input, Source};
use crate::output;

/// The exit status of a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

/// Get one reply, or hold a conversation
#[derive(clap::Args)]
pub struct Chat {
    #[command(flatten)]
    source: Source,
    /// What to ask. Without it, each line of standard input is a turn
    prompt: Option<String>,
    /// Instructions that govern the conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    #[command(flatten)]
    generating: Generating,
}

impl Chat {
    pub fn run(self, global: &Global) -> Result<()> {
        let (model, options) = (self.source.open(global, Input::Text)?, self.generating.options());
        let mut messages = Vec::from_iter(self.system.map(Message::system));
        let Some(prompt) = self.prompt else { return converse(&model, messages, &options, global.json) };
        messages.push(Message::user(prompt));
        output::generation(model.chat(messages, &options)?, global.json).map(drop)
    }
}

/// The reply that Ctrl-C would end.
fn under_way() -> MutexGuard<'static, Option<Cancel>> {
    static REPLY: Mutex<Option<Cancel>> = Mutex::new(None);
    REPLY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn converse(model: &Model, mut messages: Vec<Message>, options: &GenerateOptions, json: bool) -> Result<()> {
    let interactive = std::io::stdin().is_terminal();
    let mut editor = DefaultEditor::new().map_err(std::io::Error::other)?;
    if interactive {
        // A second Ctrl-C finds no reply, and so ends a step that takes too long.
        let interrupt = || under_way().take().map_or_else(|| std::process::exit(INTERRUPTED), |reply| reply.cancel());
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
        messages.push(Message::user(line));
        let reply = model.chat(messages.clone(), options).and_then(|generation| {
            *under_way() = Some(generation.canceller());
            output::generation(generation, json)
        });
        *under_way() = None;
        match reply {
            Ok(text) => messages.push(Message::assistant(text)),
            // A turn that fails, such as one too long for the context, does not cost the conversation.
            Err(error) if interactive => {
                output::note(format_args!("error: {error}"));
                messages.pop();
            }
            Err(error) => return Err(error),
        }
    }
}
