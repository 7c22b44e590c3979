use std::num::NonZeroUsize;
use std::path::PathBuf;

use frit::{ModelOptions, Result, tensors};
use frit_base::ensure;
use serde_json::{Value, json};

use crate::arguments::{Global, Source};
use crate::output;

/// Run a model on named tensors
///
/// A language model takes input_ids (i64 of the shape batch, tokens) and gives logits. An encoder also
/// takes attention_mask and token_type_ids, and gives sentence_embedding and last_hidden_state, or logits and scores.
/// A pipeline, baked or as its .json file, takes and gives what it declares.
#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    source: Source,
    /// A safetensors file, or NAME=FILE.npy; may be repeated
    #[arg(short, long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// The safetensors file to write. Without it, only the outputs' types are shown
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Feed a language model N tokens of each sequence a step
    #[arg(long, value_name = "N")]
    chunk: Option<NonZeroUsize>,
    /// Leave the model as it is, and give the features of --sae as one more output
    #[arg(long, requires = "sae")]
    sae_output: bool,
}

impl Run {
    fn options(&self, global: &Global) -> Result<ModelOptions> {
        Ok(self.source.options(global)?.lazy_tokenizer(true).sae_output(self.sae_output))
    }

    pub fn follow(&self, global: &Global) -> Result<()> {
        global.share(&self.source.origin.model, &self.options(global)?).map(drop)
    }

    pub fn run(self, global: &Global) -> Result<()> {
        ensure!(
            !self.output.as_deref().is_some_and(output::is_npy),
            Input,
            "outputs are written as safetensors, not as .npy"
        );
        let inputs = tensors::read_inputs(&self.input)?;
        let model = global.open(&self.source.origin.model, &self.options(global)?)?;
        let outputs = match self.chunk {
            Some(chunk) => model.run_in_chunks(inputs, chunk.get())?,
            None => model.run(inputs)?,
        };
        if let Some(path) = &self.output {
            tensors::write_safetensors(path, &outputs)?;
        }
        let mut outputs = outputs.iter().map(|(name, tensor)| (name, tensor.dtype().name(), tensor.shape()));
        if global.json {
            let rows = outputs.map(|(name, dtype, shape)| json!({"name": name, "dtype": dtype, "shape": shape}));
            return output::line(rows.collect::<Value>());
        }
        outputs.try_for_each(|(name, dtype, shape)| output::line(format_args!("{name}: {dtype}{shape:?}")))
    }
}
