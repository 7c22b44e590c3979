//! The arguments that several commands share.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use frit::{Device, GenerateOptions, KvCache, Model, ModelOptions, Quant, Result, Tensor, tensors};

use crate::progress;
use crate::secret::Secret;

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// How many threads to use [default: one for each physical core]
    #[arg(short, long, global = true, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Where to run
    #[arg(long, global = true, default_value = "cpu")]
    device: Device,
    /// Give the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// A model, and what it takes to read it.
#[derive(Args)]
pub struct Origin {
    /// A .frit, GGUF or ONNX file, a checkpoint folder, a graph in text form or a Hugging Face id
    pub model: PathBuf,
    /// The weights of a graph in text form: a safetensors file, or the model that it was printed from
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,
    #[command(flatten)]
    pub secret: Secret,
}

impl Origin {
    pub fn options(&self) -> Result<ModelOptions> {
        let mut options = ModelOptions::default().progress(progress::bars());
        options.password = self.secret.to_open(&self.model)?;
        options.weights = self.weights.clone();
        Ok(options)
    }
}

#[derive(Args)]
pub struct Source {
    #[command(flatten)]
    pub origin: Origin,
    #[command(flatten)]
    loading: Loading,
}

/// How any model is compiled.
#[derive(Args)]
pub struct Loading {
    /// Quantize the weights while loading, such as to q8_0 or q4_0
    #[arg(long, value_name = "TYPE")]
    quant: Option<Quant>,
    /// How attention keeps keys and values: f16, f32 or q8 [default: f16]
    #[arg(long, value_name = "TYPE")]
    kv: Option<KvCache>,
    /// The most tokens in a language model's sequence [default: the model's]
    #[arg(long, value_name = "N")]
    context: Option<NonZeroUsize>,
}

impl Loading {
    pub fn apply(&self, mut options: ModelOptions, global: &Global) -> ModelOptions {
        (options.quant, options.kv, options.context) = (self.quant, self.kv, self.context.map(usize::from));
        (options.device, options.threads) = (global.device, global.threads.map(usize::from));
        options
    }
}

/// What a command gives the model.
#[derive(PartialEq)]
pub enum Input {
    Text,
    Tensors,
}

impl Source {
    /// Another model as it is, opened with the same password.
    pub fn other(&self, model: &Path, global: &Global) -> Result<Model> {
        let mut options = ModelOptions::default().progress(progress::bars()).device(global.device);
        (options.password, options.threads) = (self.origin.secret.to_open(model)?, global.threads.map(usize::from));
        Model::open(model, &options)
    }

    pub fn options(&self, global: &Global) -> Result<ModelOptions> {
        Ok(self.loading.apply(self.origin.options()?, global))
    }

    pub fn open(&self, global: &Global, input: Input) -> Result<Model> {
        Model::open(&self.origin.model, &self.options(global)?.lazy_tokenizer(input != Input::Text))
    }
}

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
    /// Makes the draws repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// End before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
}

impl Generating {
    pub fn options(&self) -> GenerateOptions {
        let mut options = GenerateOptions::default().stop(&self.stop);
        options.max_tokens = self.max_tokens;
        options.temperature = self.temperature;
        options.top_k = self.top_k;
        options.top_p = self.top_p;
        options.min_p = self.min_p;
        options.repetition_penalty = self.repetition_penalty;
        options.seed = self.seed;
        options
    }
}

/// Reads safetensors files, and `.npy` files given as `NAME=FILE`.
pub fn read_inputs(files: &[PathBuf]) -> Result<Vec<(String, Tensor)>> {
    let mut inputs = Vec::new();
    for file in files {
        // A path that exists is a path, whatever is in its name.
        match file.to_str().and_then(|text| text.split_once('=')).filter(|_| !file.exists()) {
            Some((name, file)) => inputs.push((name.into(), tensors::read_npy(file.as_ref())?)),
            None if file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) => {
                let advice = format!("{0} holds no name; give it as NAME={0}", file.display());
                return Err(frit::Error::new(frit::ErrorKind::Input, advice));
            }
            None => inputs.extend(tensors::read_safetensors(file)?),
        }
    }
    Ok(inputs)
}
