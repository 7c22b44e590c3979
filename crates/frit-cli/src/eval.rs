use std::path::PathBuf;

use frit::{CompareOptions, Fidelity, Result};
use frit_base::files;
use serde_json::json;

use crate::arguments::{Global, Input, Source};
use crate::{output, progress};

/// Measure how far a language model is from its source
#[derive(clap::Args)]
pub struct Eval {
    #[command(flatten)]
    source: Source,
    /// The model to compare with
    #[arg(long, value_name = "SOURCE")]
    against: PathBuf,
    /// The text that both predict
    #[arg(long, value_name = "FILE")]
    text: PathBuf,
    /// The tokens in each piece of the text [default: 512]
    #[arg(long, value_name = "N")]
    window: Option<usize>,
    /// Read no more than this many tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
}

impl Eval {
    pub fn run(self, global: &Global) -> Result<()> {
        let text = files::read_text(&self.text)?;
        let (model, against) = (self.source.open(global, Input::Tensors)?, self.source.other(&self.against, global)?);
        let mut options = CompareOptions::default().progress(progress::bars());
        (options.window, options.max_tokens) = (self.window, self.max_tokens);
        let fidelity = model.compare(&against, &text, &options)?;
        if global.json {
            return output::line(json!(fidelity));
        }
        rows(&fidelity).into_iter().try_for_each(|(label, value)| output::line(format_args!("{label:<15}{value}")))
    }
}

/// The figures, each with its label.
pub fn rows(fidelity: &Fidelity) -> Vec<(&'static str, String)> {
    match *fidelity {
        Fidelity::Language { tokens, mean_kl, p99_kl, top1_agreement, perplexity, source_perplexity, .. } => vec![
            ("KL divergence", format!("mean {mean_kl:.5}, 99th percentile {p99_kl:.5}, over {tokens} tokens")),
            ("top-1", format!("{:.1}% agree with the source", 100.0 * top1_agreement)),
            ("perplexity", format!("{perplexity:.3}; the source's is {source_perplexity:.3}")),
        ],
        Fidelity::Outputs { runs, relative_error, .. } => {
            vec![("output error", format!("{:.3}% of the source's outputs, over {runs} runs", 100.0 * relative_error))]
        }
        _ => Vec::new(),
    }
}
