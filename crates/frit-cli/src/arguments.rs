//! The arguments that several commands share.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use frit::{Cluster, Device, KvType, Model, ModelOptions, Quant, Result, Split};
use frit_base::{Context, ensure, error, files};

use crate::secret::Secret;
use crate::{output, progress};

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// How many threads to use [default: one for each physical core]
    #[arg(short, long, global = true, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Where to run: cpu, wgpu, cuda, one of several such as cuda:1, or auto for the fastest
    #[arg(long, global = true, default_value = "cpu")]
    pub device: Device,
    /// Fail if the GPU has no kernel for an op, rather than run that on the CPU
    #[arg(long, global = true)]
    no_host_fallback: bool,
    /// Give the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Under mpirun, each rank's share of the weights: even, memory, or proportions such as 3,1 [default: even]
    #[arg(long, global = true, value_name = "SHARES")]
    pub split: Option<Split>,
    /// Under mpirun or srun, work apart from the other ranks
    #[arg(long, global = true)]
    pub alone: bool,
    /// Load a shared library that reads more kinds of model; may be repeated
    #[arg(long = "plugin", global = true, value_name = "FILE")]
    pub plugins: Vec<PathBuf>,
    #[arg(skip)]
    pub cluster: Option<Cluster>,
}

impl Global {
    fn apply(&self, mut options: ModelOptions) -> ModelOptions {
        options.threads = self.threads.map(usize::from);
        options.device(self.device).host_fallback(!self.no_host_fallback)
    }

    /// Opens the command's model, with the other ranks if there are any. On those it returns when all is over.
    pub fn share(&self, model: &Path, options: &ModelOptions) -> Result<Option<Model>> {
        match &self.cluster {
            Some(cluster) => Model::open_across(cluster, model, self.split.as_ref().unwrap_or(&Split::Even), options),
            None => Model::open(model, options).map(Some),
        }
    }

    /// [`share`](Self::share) on rank 0.
    pub fn open(&self, model: &Path, options: &ModelOptions) -> Result<Model> {
        self.share(model, options)?.ok_or_else(|| error!(Internal, "only rank 0 has the model"))
    }

    /// Refuses a GPU for a command that has no use for one.
    pub fn require_cpu(&self, command: &str) -> Result<()> {
        let device = self.device;
        ensure!(matches!(device, Device::Cpu | Device::Auto), Input, "{command} runs only on the CPU, not on {device}");
        Ok(())
    }
}

/// A model, and what it takes to read it.
#[derive(Args)]
pub struct Origin {
    /// A .frit, GGUF or ONNX file, a checkpoint folder, a graph in text form, a pipeline's .json or a Hugging Face id
    pub model: PathBuf,
    /// The weights of a graph in text form: a safetensors file, or the model that it was printed from
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,
    #[command(flatten)]
    pub adapting: Adapting,
    #[command(flatten)]
    pub secret: Secret,
}

#[derive(Args)]
pub struct Adapting {
    /// Apply an adapter to this model, whatever base it names: a .frit file, a PEFT folder or a Hub id; may be repeated
    #[arg(long = "adapter", value_name = "FILE")]
    pub adapters: Vec<PathBuf>,
    /// Where an adapter's base is now, if it has moved
    #[arg(long, value_name = "MODEL")]
    pub base: Option<PathBuf>,
}

impl Adapting {
    pub fn apply(&self, mut options: ModelOptions) -> ModelOptions {
        options.base.clone_from(&self.base);
        options.adapters(&self.adapters)
    }
}

impl Origin {
    pub fn options(&self) -> Result<ModelOptions> {
        let mut options = ModelOptions::default().progress(progress::bars());
        options.password = self.secret.to_open(&self.model)?;
        options.weights = self.weights.clone();
        Ok(self.adapting.apply(options))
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
    kv: Option<KvType>,
    /// The most tokens in a language model's sequence [default: the model's]
    #[arg(long, value_name = "N")]
    context: Option<NonZeroUsize>,
    /// Run on the reconstruction of a sparse autoencoder from `frit train --sae`
    #[arg(long, value_name = "FILE")]
    sae: Option<PathBuf>,
    /// The work that a package's program may do without progress, in instructions [default: 4000000000]
    #[arg(long, value_name = "N")]
    program_fuel: Option<u64>,
    /// The most memory that a package's program may hold for one request [default: 1GiB]
    #[arg(long, value_name = "BYTES", value_parser = parse_size)]
    program_memory: Option<u64>,
}

impl Loading {
    pub fn apply(&self, mut options: ModelOptions, global: &Global) -> ModelOptions {
        (options.quant, options.kv, options.context) = (self.quant, self.kv, self.context.map(usize::from));
        options.sae.clone_from(&self.sae);
        (options.program_fuel, options.program_memory) = (self.program_fuel, self.program_memory);
        global.apply(options)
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
        let mut options = global.apply(ModelOptions::default().progress(progress::bars()));
        options.password = self.origin.secret.to_open(model)?;
        Model::open(model, &options)
    }

    pub fn options(&self, global: &Global) -> Result<ModelOptions> {
        Ok(self.loading.apply(self.origin.options()?, global))
    }

    pub fn open(&self, global: &Global, input: Input) -> Result<Model> {
        global.open(&self.origin.model, &self.options(global)?.lazy_tokenizer(input != Input::Text))
    }

    /// All that a rank other than 0 does for a command.
    pub fn follow(&self, global: &Global) -> Result<()> {
        global.share(&self.origin.model, &self.options(global)?).map(drop)
    }

    pub fn open_to_generate(&self, global: &Global, engine: &Engine) -> Result<Model> {
        let mut options = self.options(global)?;
        let sealed = engine.restore.iter().chain(&engine.draft).find(|path| frit::is_sealed(path));
        if let (None, Some(path)) = (&options.password, sealed) {
            options.password = self.origin.secret.to_open(path)?;
        }
        (options.draft, options.cache_memory) = (engine.draft.clone(), engine.cache_memory);
        options.max_batch = engine.max_batch.map(usize::from);
        let model = global.open(&self.origin.model, &options)?;
        if let Some(memory) = engine.cache_memory
            && let Some(wanted) = wanted_context(&self.origin.model, &options)?
        {
            note_shortening(&self.origin.model, &model, wanted, memory);
        }
        engine.restore.iter().try_for_each(|path| model.restore_prefix(path).map(drop))?;
        Ok(model)
    }
}

/// The context that `source` has with memory to spare, if it is a language model that frit runs itself.
pub fn wanted_context(source: &Path, options: &ModelOptions) -> Result<Option<usize>> {
    let entries = frit::inspect(source, options)?.entries;
    let entry = entries.iter().find(|entry| entry.name == "generate" && entry.program.is_none());
    Ok(entry.and_then(|entry| options.context.or(entry.context)))
}

/// Says so if the cache's limit has left `model` less than the `wanted` context, and returns whether it has.
pub fn note_shortening(source: &Path, model: &Model, wanted: usize, cache_memory: u64) -> bool {
    let Some(fits) = model.context().filter(|&fits| fits < wanted) else { return false };
    let (source, memory) = (source.display(), output::amount(cache_memory, "B"));
    output::note(format_args!(
        "note: {source} has a context of {fits} tokens, not {wanted}, to fit a --cache-memory of {memory}"
    ));
    true
}

/// How a language model runs its sequences.
#[derive(Args)]
#[command(next_help_heading = "Speed and memory")]
pub struct Engine {
    /// A prompt's state from `frit save-prompt`, which spares computing it; may be repeated
    #[arg(long, value_name = "FILE")]
    restore: Vec<PathBuf>,
    /// A smaller model with the same tokenizer, which guesses tokens ahead
    #[arg(long, value_name = "MODEL")]
    draft: Option<PathBuf>,
    /// The most memory for the state of running and cached sequences, such as 2GB
    #[arg(long, value_name = "BYTES", value_parser = parse_size)]
    cache_memory: Option<u64>,
    /// The most sequences in a step [default: 32]
    #[arg(long, value_name = "N")]
    max_batch: Option<NonZeroUsize>,
}

/// Bytes, with a decimal prefix such as MB or a binary one such as MiB.
pub fn parse_size(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text).map_err(|cause| format!("{cause}; write a size such as 300MB, 1.5GiB or 90000000"))
}

/// The text of a file or a pipe, with its lines ended by `\n` alone, and less the white space at its end.
pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let bytes = std::fs::read(path)?;
        ensure!(!bytes.contains(&0), Format, "not UTF-8 text: it has a zero byte, as UTF-16 does");
        let text = files::text(&bytes)?.trim_end();
        ensure!(!text.is_empty(), Format, "the file is empty");
        Result::<_>::Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
    };
    read().at(|| path.display())
}
