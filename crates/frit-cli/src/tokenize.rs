use frit::{Result, Tokenizer};
use frit_base::Context;
use serde_json::json;

use crate::arguments::{Global, Origin};
use crate::output;

/// Show the token ids of a text
#[derive(clap::Args)]
pub struct Tokenize {
    #[command(flatten)]
    origin: Origin,
    /// The text [default: standard input]
    text: Option<String>,
    /// Add no BOS or EOS, and read special tokens as plain text
    #[arg(long)]
    no_special: bool,
}

impl Tokenize {
    pub fn run(self, global: &Global) -> Result<()> {
        let tokenizer = Tokenizer::open(&self.origin.model, &self.origin.options()?)?;
        let text = self.text.map_or_else(standard_input, Ok).at(|| "standard input")?;
        let ids = if self.no_special { tokenizer.encode_plain(&text)? } else { tokenizer.encode(&text)? };
        if global.json {
            return output::line(json!(ids));
        }
        output::line(ids.iter().map(u32::to_string).collect::<Vec<_>>().join(" "))
    }
}

fn standard_input() -> std::io::Result<String> {
    let text = std::io::read_to_string(std::io::stdin())?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).into())
}
