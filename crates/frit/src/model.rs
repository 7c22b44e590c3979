use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use frit_base::{Bytes, Error, ErrorKind, Result, bail, ensure, error, parallel};
use frit_engine::{Encoder, LanguageModel, lock, median_time, named};
use frit_import::onnx::Source;
use frit_ir::{Backend, Limits, Span};
use frit_package::Package;

use crate::device::Placer;
use crate::entries::{Entries, Opened};
use crate::neighbours::Caller;
use crate::prefix::Provenance;
use crate::runner::Runner;
use crate::specialize::Specializer;
use crate::{Benchmark, ModelOptions, Placement, Tensor, Tensors, Tokenizer, source};

/// A trained model, compiled and ready to run.
///
/// Threads can share one. Generations under way at once share their steps, and each gives what it gives alone. A
/// prompt that starts like an earlier one, as the next turn of a conversation does, computes only its new tokens.
///
/// If it holds several entries, such as a chat model and an embedder, each task goes to the entry of its kind. The main
/// one is compiled at once, and each other at its first use.
pub struct Model {
    pub(crate) entries: Arc<Entries>,
    /// For an ONNX file, what runs inputs whose shapes are at odds with its names for them.
    fallback: Option<Arc<Mutex<Specializer>>>,
    backend: Arc<Placer>,
    tokenizer: Tokenizer,
    pub(crate) provenance: Arc<Provenance>,
    /// In the copy through which a program asks other entries, who is asking.
    pub(crate) caller: Option<Caller>,
}

impl Model {
    /// Opens a `.frit`, GGUF or ONNX file, a checkpoint folder, a graph in text form, or a Hugging Face id, which
    /// is fetched unless it is in the Hub's cache. Anything but a `.frit` file is baked in memory first. An adapter,
    /// frit's or PEFT's, opens as the model that it makes of its base.
    ///
    /// The files are mapped into memory, and must not be written to while the model is open.
    ///
    /// A `.json` file describes a pipeline (`docs/pipelines.md`) or a package (`docs/programs.md`). A
    /// [`Provider`](crate::Provider) may claim any source but a `.frit` file.
    pub fn open(source: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        let (source, backend) = (source.as_ref(), Placer::new(options.device, options.threads, options.host_fallback)?);
        Self::compile(source, source::open(source, options)?, options, backend)
    }

    /// Opens the bytes of a `.frit` file, for where there are no files, as in a browser. They are copied only if they do
    /// not start at a multiple of 64.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let (source, file) = (folder.path(), &folder.path().join("tiny.frit"));
    /// # frit_testing::models::Llama::default().write_checkpoint(source);
    /// frit::bake(source, file, &Default::default())?;
    /// let model = frit::Model::from_bytes(std::fs::read(file)?, &Default::default())?;
    /// assert!(model.tasks().contains(&"chat"));
    /// # Ok::<(), frit::Error>(())
    /// ```
    pub fn from_bytes(file: impl AsRef<[u8]> + Send + Sync + 'static, options: &ModelOptions) -> Result<Self> {
        let name = Path::new("the model in memory");
        let package = frit_package::from_bytes(name, Bytes::new(file), options.password.as_ref())?;
        let has_parts = options.weights.is_some() || options.base.is_some() || !options.adapters.is_empty();
        ensure!(
            package.adapter.is_none() && !has_parts,
            Unsupported,
            "a model in memory must be whole: bake its adapters, base or weights into it first"
        );
        Self::compile(name, package, options, Placer::new(options.device, options.threads, options.host_fallback)?)
    }

    /// The model of a package that was read from `source`.
    pub(crate) fn compile(
        source: &Path,
        package: Package,
        options: &ModelOptions,
        backend: Arc<Placer>,
    ) -> Result<Self> {
        let package = crate::sae::splice(package, options)?;
        let tokenizer = Tokenizer::lazy(package.files.clone());
        // The file itself has no autoencoder in it.
        let fallback = Source::behind(&package).filter(|_| options.sae.is_none());
        let fallback = fallback.map(|source| Arc::new(Specializer::new(source, backend.clone(), options).into()));
        let provenance = Provenance::new(source, &package, options).into();
        let (prefixes, is_as_baked) = (package.prefixes.clone(), package.stored.is_some() && options.quant.is_none());
        let entries = std::thread::scope(|scope| {
            let preload = || tokenizer.0.preload();
            let preload_beside =
                || parallel::ENABLED && std::thread::Builder::new().spawn_scoped(scope, preload).is_ok();
            if !options.lazy_tokenizer && !preload_beside() {
                preload();
            }
            Entries::new(package, &tokenizer, backend.clone(), options)
        });
        let model = Self { entries: entries?.into(), fallback, backend, tokenizer, provenance, caller: None };
        model.restore_baked(&prefixes, is_as_baked)?;
        Ok(model)
    }

    /// The same model, for a program to ask.
    pub(crate) fn called_by(&self, caller: Option<Caller>) -> Self {
        let Self { entries, fallback, backend, tokenizer, provenance, .. } = self;
        let (entries, fallback, backend) = (entries.clone(), fallback.clone(), backend.clone());
        Self { entries, fallback, backend, tokenizer: tokenizer.clone(), provenance: provenance.clone(), caller }
    }

    /// Named tensors in, named tensors out.
    ///
    /// A language model takes `input_ids` (`i64[batch, tokens]`) and gives `logits`
    /// (`f32[batch, tokens, vocabulary]`), by the same kernels and caches as [`chat`](Self::chat).
    ///
    /// An encoder takes `input_ids` too, and may take `attention_mask` and `token_type_ids` of the same shape. It
    /// gives `sentence_embedding` and `last_hidden_state`, or if it reranks, `logits` and `scores`.
    ///
    /// A pipeline takes and gives what it declares. A model with an entry for `run` among others runs that one.
    pub fn run(&self, inputs: impl IntoIterator<Item = (impl Into<String>, Tensor)>) -> Result<Tensors> {
        let inputs = named(inputs)?;
        if let Some(program) = self.program("run")? {
            return program.run(inputs);
        }
        match self.runner("run")? {
            Runner::Language(model) => model.run(&inputs, None),
            Runner::Encoder(encoder) => encoder.run(&inputs),
            Runner::Graph(session) => match (lock(session).run(&inputs), &self.fallback) {
                (Err(cause), Some(fallback)) if cause.kind() == ErrorKind::Input => {
                    lock(fallback).retry(&inputs, cause)
                }
                (outputs, _) => outputs,
            },
            Runner::Pipeline(stages) => lock(stages).run(&inputs),
            Runner::Specializing(model) => lock(model).run(&inputs),
            Runner::Images(_) | Runner::Transcriber(_) | Runner::Viewer(_) | Runner::Program(_) => {
                Err(self.lacks("run"))
            }
            Runner::Voice(speaker) => lock(&speaker.session).run(&inputs),
        }
    }

    /// [`run`](Self::run) on a language model, feeding each sequence `chunk` tokens a step. The bits are the same.
    #[doc(hidden)]
    pub fn run_in_chunks(
        &self,
        inputs: impl IntoIterator<Item = (impl Into<String>, Tensor)>,
        chunk: usize,
    ) -> Result<Tensors> {
        self.language()?.run(&named(inputs)?, Some(chunk))
    }

    /// The ids of `text`: short for [`Tokenizer::encode`].
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenizer.encode(text)
    }

    /// The tokenizer of the main entry. If the model has none, using it says so.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The most tokens in one sequence, if this is a language model.
    pub fn context(&self) -> Option<usize> {
        self.language().ok().map(|model| model.context())
    }

    /// Where it runs, and which of its ops a GPU leaves to the CPU.
    pub fn placement(&self) -> Placement {
        self.backend.placement()
    }

    /// What it can do, of `chat`, `generate`, `see`, `embed`, `embed_images`, `rerank`, `transcribe`, `speak` and `run`.
    pub fn tasks(&self) -> &[&'static str] {
        self.entries.tasks()
    }

    /// A language model's median speed, in tokens a second.
    #[doc(hidden)]
    pub fn bench(&self, test: Benchmark) -> Result<f64> {
        self.language()?.bench(test)
    }

    /// Runs a benchmark once more, and times each of its steps.
    #[doc(hidden)]
    pub fn profile(&self, test: Benchmark) -> Result<Vec<Span>> {
        self.language()?.profile(test)
    }

    /// Measures what the model's device and threads can do at best, if the device can tell.
    #[doc(hidden)]
    pub fn device_limits(&self) -> Result<Option<Limits>> {
        self.backend.limits()
    }

    /// The median time of `repeats` [runs](Self::run), after one to warm up.
    #[doc(hidden)]
    pub fn bench_run(
        &self,
        inputs: impl IntoIterator<Item = (impl Into<String>, Tensor)>,
        repeats: usize,
    ) -> Result<Duration> {
        let inputs = named(inputs)?;
        median_time(repeats, || self.run(inputs.clone()).map(drop))
    }

    /// Times each step of one [run](Self::run) of a graph.
    #[doc(hidden)]
    pub fn profile_run(&self, inputs: impl IntoIterator<Item = (impl Into<String>, Tensor)>) -> Result<Vec<Span>> {
        let session = match self.runner("run")? {
            Runner::Graph(session) => session,
            Runner::Voice(speaker) => &speaker.session,
            _ => bail!(Unsupported, "only the run of a plain graph, which no input's value changes, can be profiled"),
        };
        lock(session).profile(&named(inputs)?)
    }

    /// What does `task`, which is compiled if this is its first use.
    pub(crate) fn runner(&self, task: &str) -> Result<&Runner> {
        Ok(&self.opened(task)?.runner)
    }

    /// The tokenizer and the other files of the entry that does `task`.
    pub(crate) fn tokenizer_for(&self, task: &str) -> Result<&Tokenizer> {
        Ok(&self.opened(task)?.tokenizer)
    }

    fn opened(&self, task: &str) -> Result<&Opened> {
        self.entries.open(task).ok_or_else(|| self.lacks(task))?
    }

    pub(crate) fn language(&self) -> Result<&Arc<LanguageModel>> {
        let is_own = !self.entries.is_program("generate");
        ensure!(is_own, Unsupported, "this needs a language model that frit runs itself, and here a program generates");
        let Runner::Language(model) = self.runner("generate")? else { return Err(self.lacks("generate")) };
        Ok(model)
    }

    pub(crate) fn encoder(&self, task: &str) -> Result<&Encoder> {
        let Runner::Encoder(encoder) = self.runner(task)? else { return Err(self.lacks(task)) };
        Ok(encoder)
    }

    pub(crate) fn lacks(&self, task: &str) -> Error {
        let kind = if task == "generate" { ", as it is not a language model" } else { "" };
        let tasks = match self.tasks() {
            [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
            ["run"] => "only run, on tensors; for other tasks name its checkpoint".into(),
            only => format!("only {}", only.concat()),
        };
        error!(Unsupported, "the model cannot {task}{kind}; it can {tasks}")
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Model").field("context", &self.context()).finish_non_exhaustive()
    }
}
