use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use frit::{Cut, EmbedOptions, EmbeddedFile, Model, RerankOptions, Result};
use frit_base::ensure;
use serde_json::json;

use crate::arguments::{Global, Input, Source};
use crate::{output, progress};

/// Turn texts into vectors
///
/// Each vector is shown as one line of numbers. With -i and -o, those of a file's lines are written to a .npy file.
#[derive(clap::Args)]
pub struct Embed {
    #[command(flatten)]
    source: Source,
    /// The texts
    #[arg(value_name = "TEXT", required_unless_present = "input", conflicts_with_all = ["input", "output", "field"])]
    texts: Vec<String>,
    /// A file with a text on each line, or JSON Lines if it is named .jsonl; blank lines are skipped
    #[arg(short, long, value_name = "FILE", requires = "output")]
    input: Option<PathBuf>,
    /// The .npy file to write, with a row for each text
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Read the file as JSON Lines, whose objects have their text in this field [default: text]
    #[arg(long, value_name = "NAME")]
    field: Option<String>,
    #[command(flatten)]
    reading: Reading,
}

/// Score texts as answers to a query
///
/// The texts are shown with their scores, the best first. --json gives the scores in the order of the texts.
#[derive(clap::Args)]
pub struct Rerank {
    #[command(flatten)]
    source: Source,
    /// What is asked
    query: String,
    /// The texts
    #[arg(value_name = "TEXT", required = true)]
    texts: Vec<String>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reading (defaults come from the model)")]
struct Reading {
    /// Put this in front of each text to embed, or of the query
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Put the model's prompt of this name there, such as query
    #[arg(long, value_name = "NAME", conflicts_with = "prompt")]
    prompt_name: Option<String>,
    /// Cut what is longer than N tokens
    #[arg(long, value_name = "N")]
    max_length: Option<usize>,
    /// The most tokens to compute at once [default: 2048]
    #[arg(long, value_name = "N")]
    batch_tokens: Option<NonZeroUsize>,
}

impl Embed {
    pub fn run(self, global: &Global) -> Result<()> {
        let is_npy = |path: &PathBuf| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
        ensure!(self.output.iter().all(is_npy), Input, "vectors are written to a file whose name ends in .npy");
        let model = self.source.open(global, Input::Text)?;
        let Reading { prompt, prompt_name, max_length, batch_tokens } = self.reading;
        let mut options = EmbedOptions::default().progress(progress::bars());
        (options.prompt, options.prompt_name, options.field) = (prompt, prompt_name, self.field);
        (options.max_length, options.batch_tokens) = (max_length, batch_tokens.map(usize::from));
        if let Some((texts, out)) = self.input.zip(self.output) {
            return embed_file(&model, &texts, &out, &options, global.json);
        }
        let embeddings = model.embed(&self.texts, &options)?;
        warn_of(&embeddings.cut, "");
        if global.json {
            return output::line(serde_json::to_string(&embeddings.vectors).map_err(std::io::Error::from)?);
        }
        let spelled = |vector: &[f32]| vector.iter().map(f32::to_string).collect::<Vec<_>>().join(" ");
        embeddings.vectors.iter().try_for_each(|vector| output::line(spelled(vector)))
    }
}

fn embed_file(model: &Model, texts: &Path, out: &Path, options: &EmbedOptions, json: bool) -> Result<()> {
    output::clean_up_on_interrupt()?;
    let EmbeddedFile { rows, dimensions, blank_lines, cut, first_cut, .. } = model.embed_file(texts, out, options)?;
    if let Some(Cut { at, tokens, kept, .. }) = first_cut {
        output::note(format_args!(
            "warning: texts cut to {kept} tokens: {cut} of {rows}; the first is line {at}, which has {tokens}"
        ));
    }
    if blank_lines > 0 {
        output::note(format_args!("warning: blank lines, which have no row: {blank_lines}"));
    }
    if json {
        return output::line(json!({"rows": rows, "dimensions": dimensions, "blank_lines": blank_lines, "cut": cut}));
    }
    output::line(format_args!("{}: f32[{rows}, {dimensions}]", out.display()))
}

impl Rerank {
    pub fn run(self, global: &Global) -> Result<()> {
        let model = self.source.open(global, Input::Text)?;
        let Reading { prompt, prompt_name, max_length, batch_tokens } = self.reading;
        let mut options = RerankOptions::default().progress(progress::bars());
        (options.prompt, options.prompt_name) = (prompt, prompt_name);
        (options.max_length, options.batch_tokens) = (max_length, batch_tokens.map(usize::from));
        let result = model.rerank(&self.query, &self.texts, &options)?;
        warn_of(&result.cut, " with the query");
        if global.json {
            return output::line(serde_json::to_string(&result.scores).map_err(std::io::Error::from)?);
        }
        let show = |index: usize| output::line(format_args!("{:>9.4}  {}", result.scores[index], self.texts[index]));
        result.ranking().into_iter().try_for_each(show)
    }
}

fn warn_of(cut: &[Cut], beside: &str) {
    for Cut { at, tokens, kept, .. } in cut {
        output::note(format_args!("warning: text {} has {tokens} tokens{beside}, and is cut to {kept}", at + 1));
    }
}
