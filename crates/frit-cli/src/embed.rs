use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use frit::{Cut, EmbedOptions, EmbeddedFile, Model, RerankOptions, Result};
use frit_base::{bail, ensure};
use serde_json::json;

use crate::arguments::{Global, Input, Source};
use crate::{output, progress};

/// Turn texts and images into vectors
///
/// Each vector is shown as one line of numbers: those of the images first, and then those of the texts. With -o, the
/// vectors of a file's lines, or of images and texts, are written to a .npy file.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("files").args(["input", "image"])))]
pub struct Embed {
    #[command(flatten)]
    source: Source,
    /// The texts
    #[arg(value_name = "TEXT", required_unless_present = "files", conflicts_with_all = ["input", "field"])]
    texts: Vec<String>,
    /// The images. What follows them is a text, unless it is a file or is named like one; all after -- is
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "field")]
    image: Vec<PathBuf>,
    /// Show for each image, in place of vectors, the probability that each text describes it
    #[arg(long, requires = "image", conflicts_with = "output")]
    probabilities: bool,
    /// A file with a text on each line, or JSON Lines if it is named .jsonl; blank lines are skipped
    #[arg(short, long, value_name = "FILE", requires = "output")]
    input: Option<PathBuf>,
    /// The .npy file to write, with a row for each vector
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
        ensure!(
            self.output.as_deref().is_none_or(output::is_npy),
            Input,
            "vectors are written to a file whose name ends in .npy"
        );
        let (images, texts) = sort_out(self.image, self.texts)?;
        ensure!(!self.probabilities || !texts.is_empty(), Input, "--probabilities needs texts to compare images with");
        let has_texts = images.is_empty() || !texts.is_empty();
        let model = self.source.open(global, if has_texts { Input::Text } else { Input::Tensors })?;
        let Reading { prompt, prompt_name, max_length, batch_tokens } = self.reading;
        let mut options = EmbedOptions::default().progress(progress::bars());
        (options.prompt, options.prompt_name, options.field) = (prompt, prompt_name, self.field);
        (options.max_length, options.batch_tokens) = (max_length, batch_tokens.map(usize::from));
        if let Some((texts, out)) = self.input.as_ref().zip(self.output.as_ref()) {
            return embed_file(&model, texts, out, &options, global.json);
        }
        let (mut rows, mut of_texts) = (Vec::new(), Vec::new());
        if !images.is_empty() {
            rows = model.embed_image_files(&images, &options)?.vectors;
        }
        if has_texts {
            let embeddings = model.embed(&texts, &options)?;
            warn_of(&embeddings.cut, "");
            of_texts = embeddings.vectors;
        }
        if self.probabilities {
            let matching = model.matching()?;
            for row in &mut rows {
                *row = of_texts.iter().map(|text| matching.probability(row, text)).collect::<Result<_>>()?;
            }
        } else {
            rows.append(&mut of_texts);
        }
        if let Some(out) = self.output {
            return save(&rows, &out, global.json);
        }
        if global.json {
            return output::line(serde_json::to_string(&rows).map_err(std::io::Error::from)?);
        }
        let spelled = |row: &[f32]| row.iter().map(f32::to_string).collect::<Vec<_>>().join(" ");
        rows.iter().try_for_each(|row| output::line(spelled(row)))
    }
}

/// The images and the texts, of which `--image` has taken any that follow it.
fn sort_out(mut images: Vec<PathBuf>, mut texts: Vec<String>) -> Result<(Vec<PathBuf>, Vec<String>)> {
    // A slip in a file's name must be an error, and not a text.
    let is_extension = |it: &str| (3..=4).contains(&it.len()) && it.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let is_file = |path: &Path| {
        path.exists() && !path.is_dir() || path.extension().and_then(|it| it.to_str()).is_some_and(is_extension)
    };
    let taken = Vec::from_iter(images.extract_if(images.len().min(1).., |path| !is_file(path)));
    if let (Some(first), false) = (taken.first(), texts.is_empty()) {
        bail!(Input, "'{}' is no file; if it is a text, give it beside the other texts", first.display());
    }
    texts.extend(taken.iter().map(|text| text.to_string_lossy().into()));
    Ok((images, texts))
}

fn save(vectors: &[Vec<f32>], out: &Path, json: bool) -> Result<()> {
    let (rows, dimensions) = (vectors.len(), vectors.first().map_or(0, Vec::len));
    frit::tensors::write_rows(out, vectors)?;
    if json {
        return output::line(json!({"rows": rows, "dimensions": dimensions}));
    }
    output::line(format_args!("{}: f32[{rows}, {dimensions}]", out.display()))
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
