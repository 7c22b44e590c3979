use std::path::PathBuf;

use frit::{Batch, GenerateOptions, Model, Result};
use frit_base::Context;

use crate::arguments::{Engine, Global, Source};
use crate::generating::Generating;
use crate::{output, reply};

/// The most prompts that are held at once, so that a file of any length takes the same memory.
const PROMPTS_AT_ONCE: usize = 1024;

/// Continue a text, or many in a batch, with no chat template
#[derive(clap::Args)]
pub struct Generate {
    #[command(flatten)]
    pub source: Source,
    /// The text to continue. Several give a line of JSON each, in order
    #[arg(value_name = "PROMPT", required_unless_present = "input")]
    prompts: Vec<String>,
    /// A file with a prompt on each line, or JSON Lines. Each gives a line of JSON, in order
    #[arg(short, long, value_name = "FILE", conflicts_with = "prompts")]
    input: Option<PathBuf>,
    /// Read the file as JSON Lines with the prompts in this field [default for .jsonl: text]
    #[arg(long, value_name = "NAME", requires = "input", conflicts_with = "prompts")]
    field: Option<String>,
    #[command(flatten)]
    generating: Generating,
    #[command(flatten)]
    engine: Engine,
}

impl Generate {
    pub fn run(self, global: &Global) -> Result<()> {
        let options = self.generating.options()?;
        let open = || self.source.open_to_generate(global, &self.engine);
        match (&self.input, &self.prompts[..]) {
            (Some(path), _) => {
                let lines = frit::read_lines(path, self.field.as_deref())?;
                continue_all(&open()?, lines, &options, |number| format!("{}: line {number}", path.display()))
            }
            (None, [prompt]) => {
                let json = global.json || options.logprobs.is_some();
                reply::show(open()?.generate(prompt, &options)?, &options, json).map(drop)
            }
            (None, prompts) => {
                let numbered = (1..).zip(prompts.iter().cloned()).map(Ok);
                continue_all(&open()?, numbered, &options, |number| format!("prompt {number}"))
            }
        }
    }
}

/// Prints each result as soon as those before it are printed. Errors have the `place` of their prompt's number.
fn continue_all(
    model: &Model,
    mut prompts: impl Iterator<Item = Result<(usize, String)>>,
    options: &GenerateOptions,
    place: impl Fn(usize) -> String,
) -> Result<()> {
    loop {
        let group: Vec<_> = prompts.by_ref().take(PROMPTS_AT_ONCE).collect::<Result<_>>()?;
        if group.is_empty() {
            return Ok(());
        }
        let start = |(number, prompt): &(usize, String)| model.generate(prompt, options).at(|| place(*number));
        let mut batch = Batch::new(group.iter().map(start).collect::<Result<_>>()?);
        let (mut is_done, mut printed) = (vec![false; group.len()], 0);
        while let Some((index, piece)) = batch.next() {
            is_done[index] = piece.at(|| place(group[index].0))?.is_none();
            while is_done.get(printed) == Some(&true) {
                output::line(reply::to_json(&batch.reply(printed)?))?;
                printed += 1;
            }
        }
    }
}
