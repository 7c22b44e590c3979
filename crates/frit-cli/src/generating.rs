//! The flags of the commands that generate text.

use std::path::PathBuf;

use clap::Args;
use frit::{GenerateOptions, ReplyFormat, Result, ToolChoice};
use frit_base::{Context, error};

use crate::arguments::read_text;

#[derive(Args)]
#[command(next_help_heading = "Generation (defaults come from the model)", allow_negative_numbers = true)]
pub struct Generating {
    /// The most tokens to generate
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Divides the logits; 0 always takes the likeliest token
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
    /// Draw from the K likeliest tokens; 0 allows all
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw from the likeliest tokens that together have the probability P
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Draw from the tokens with at least P times the best one's probability
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,
    /// Above 1, makes tokens that have appeared less likely
    #[arg(long, value_name = "X")]
    repetition_penalty: Option<f32>,
    /// Subtract X from the logit of each token that the reply has
    #[arg(long, value_name = "X")]
    presence_penalty: Option<f32>,
    /// Subtract X from a token's logit for each time that the reply has it
    #[arg(long, value_name = "X")]
    frequency_penalty: Option<f32>,
    /// Add X to the logit of a token; may be repeated
    #[arg(long, value_name = "ID=X", value_parser = bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Makes the draws repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// End before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Search N continuations at once for the likeliest, and draw nothing
    #[arg(long, value_name = "N")]
    beams: Option<usize>,
    /// Divide a beam's score by its length to the power X
    #[arg(long, value_name = "X", requires = "beams")]
    length_penalty: Option<f32>,
    /// Give each token's log-probability, with its N likeliest rivals. Implies --json
    #[arg(long, value_name = "N")]
    logprobs: Option<usize>,
    /// Drop the oldest turns or tokens of a prompt that the context cannot hold
    #[arg(long)]
    truncate: bool,
    /// Do not guess tokens ahead. The text is the same either way
    #[arg(long, conflicts_with = "draft")]
    no_speculate: bool,
    #[command(flatten)]
    shape: Shape,
}

#[derive(Args)]
#[group(multiple = false)]
#[command(next_help_heading = "Structured output")]
struct Shape {
    /// Make the text JSON
    #[arg(long, value_name = "json", value_parser = ["json"], ignore_case = true, hide_possible_values = true)]
    format: Option<String>,
    /// Make it JSON that follows the JSON Schema in this file
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Make all of it match a regular expression
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    regex: Option<String>,
    /// Make it follow the Lark or GBNF grammar in this file
    #[arg(long, value_name = "FILE")]
    grammar: Option<PathBuf>,
}

fn bias(argument: &str) -> Result<(u32, f32), &'static str> {
    let parse = |(id, bias): (&str, &str)| id.trim().parse().ok().zip(bias.trim().parse().ok());
    argument.split_once('=').and_then(parse).ok_or("give a token's id and a number, such as 42=-5")
}

/// Any word but the three is the name of a tool.
pub fn tool_choice(argument: &str) -> Result<ToolChoice> {
    Ok(match &*argument.to_lowercase() {
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "required" => ToolChoice::Required,
        _ => ToolChoice::Named(argument.into()),
    })
}

impl Shape {
    fn format(&self) -> Result<Option<ReplyFormat>> {
        Ok(if let Some(path) = &self.schema {
            let schema = serde_json::from_str(&read_text(path)?).map_err(|cause| error!(Format, "not JSON: {cause}"));
            Some(ReplyFormat::JsonSchema(schema.at(|| path.display())?))
        } else if let Some(path) = &self.grammar {
            Some(ReplyFormat::Grammar(read_text(path)?))
        } else {
            self.regex.clone().map(ReplyFormat::Regex).or(self.format.as_ref().map(|_| ReplyFormat::Json))
        })
    }
}

impl Generating {
    pub fn options(&self) -> Result<GenerateOptions> {
        let mut options = GenerateOptions::default().stop(&self.stop).truncate(self.truncate);
        options.max_tokens = self.max_tokens;
        options.temperature = self.temperature;
        options.top_k = self.top_k;
        options.top_p = self.top_p;
        options.min_p = self.min_p;
        options.repetition_penalty = self.repetition_penalty;
        options.presence_penalty = self.presence_penalty;
        options.frequency_penalty = self.frequency_penalty;
        options.logit_bias.clone_from(&self.logit_bias);
        options.seed = self.seed;
        options.beams = self.beams;
        options.length_penalty = self.length_penalty;
        options.logprobs = self.logprobs;
        options.speculate = self.no_speculate.then_some(false);
        options.format = self.shape.format()?;
        Ok(options)
    }
}
