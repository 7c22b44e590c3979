use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use frit_bake::{Profile, Recipe};
use frit_base::{Context, Error, ErrorKind, Result, bail, ensure, error, parallel};
use frit_engine::{Encoder, LanguageModel, Serving, Session, Text, lock, median_time};
use frit_import::onnx::Source;
use frit_ir::{Backend, Function, Limits, Span, StateKind};
use frit_package::{Entry, Package};

use crate::device::Placer;
use crate::prefix::Provenance;
use crate::specialize::Specializer;
use crate::{Benchmark, ModelOptions, Placement, Tensor, Tensors, Tokenizer, source};
use frit_engine::named;

/// A trained model, compiled and ready to run.
///
/// Threads can share one. Generations under way at once share their steps, and each gives what it gives alone. A
/// prompt that starts like an earlier one, as the next turn of a conversation does, computes only its new tokens.
pub struct Model {
    runner: Runner,
    /// For an ONNX file, what runs inputs whose shapes are at odds with its names for them.
    fallback: Option<Mutex<Specializer>>,
    backend: Arc<Placer>,
    tokenizer: Tokenizer,
    pub(crate) provenance: Provenance,
}

enum Runner {
    Language(Arc<LanguageModel>),
    /// With the name of its task.
    Encoder(&'static str, Box<Encoder>),
    Graph(Box<Mutex<Session>>),
    Specializing(Box<Mutex<Specializer>>),
}

impl Runner {
    fn compile(mut package: Package, text: &Text, backend: Arc<dyn Backend>, options: &ModelOptions) -> Result<Self> {
        let ModelOptions { context, cache_memory, max_batch, .. } = *options;
        let entry = package.main_entry().cloned();
        if let Ok(Entry::Generate { context: own, .. }) = entry {
            let open = |draft: &Path| open_draft(draft, text, options).at(|| "the draft model");
            let draft = options.draft.as_deref().map(open).transpose()?;
            let serving = Serving { draft: draft.as_ref(), cache_memory, max_batch };
            let function = prepare(&mut package, options)?;
            let model = LanguageModel::compile(&*backend, &function, context.unwrap_or(own), serving)?;
            return Ok(Self::Language(Arc::new(model)));
        }
        let is_encoder = entry.as_ref().is_ok_and(|entry| entry.reading().is_some());
        let advice = if is_encoder { "; texts are cut to a maximum length instead" } else { "" };
        ensure!(context.is_none(), Input, "only a language model takes a context{advice}");
        let serves = options.draft.is_some() || cache_memory.is_some() || max_batch.is_some();
        ensure!(!serves, Input, "only a language model takes a draft, or a limit on its cache or its batch");
        if let Some(source) = Source::carried_by(&package) {
            ensure!(options.kv.is_none(), Input, "only a language model takes a type for its cache");
            return Ok(Self::Specializing(Mutex::new(Specializer::new(source, backend, options)).into()));
        }
        let (entry, function) = (entry?, prepare(&mut package, options)?);
        let has_cache = function.states.iter().any(|state| state.kind != StateKind::Recurrent);
        ensure!(has_cache || options.kv.is_none(), Input, "the model has no cache of keys and values to give a type");
        Ok(match entry.reading() {
            Some(reading) => Self::Encoder(entry.task(), Encoder::compile(backend, function, reading.clone())?.into()),
            None => Self::Graph(Box::new(Mutex::new(Session::new(backend, function)?))),
        })
    }
}

/// Bakes a package that is not baked yet, or that is to be quantized, and binds its main function.
fn prepare(package: &mut Package, options: &ModelOptions) -> Result<Function> {
    if package.stored.is_none() || options.quant.is_some() {
        let profile = if package.stored.is_some() { Profile::Fold } else { Profile::Exact };
        Recipe { profile, quant: options.quant.map(|quant| quant.0), ..Recipe::default() }.apply(package)?;
    }
    let mut function = package.function(package.main_entry()?.function())?.bind(&package.weights)?;
    function.set_cache_storage(options.kv.unwrap_or_default().storage());
    Ok(function)
}

/// The function of a model that is to guess the tokens of one with this `text`.
fn open_draft(source: &Path, text: &Text, options: &ModelOptions) -> Result<Function> {
    /// Models of one family may differ in their control tokens, which come first or last.
    const SAMPLE: std::ops::Range<u32> = 256..4096;
    let password = options.password.clone().filter(|_| frit_package::is_sealed(source));
    let mut package = source::open(source, &ModelOptions { password, ..options.for_another() })?;
    ensure!(matches!(package.main_entry()?, Entry::Generate { .. }), Input, "it is not a language model");
    let (ours, theirs) = (text.tokenizer()?.spellings()?, Text::new(package.files.clone()).tokenizer()?.spellings()?);
    if let Some(id) = SAMPLE.into_iter().find(|&id| ours.get(id) != theirs.get(id)) {
        bail!(Input, "it has another tokenizer, in which token {id} is other text");
    }
    prepare(&mut package, options)
}

impl Model {
    /// Opens a `.frit`, GGUF or ONNX file, a checkpoint folder, a graph in text form, or a Hugging Face id, which
    /// is fetched unless it is in the Hub's cache. Anything but a `.frit` file is baked in memory first. An adapter,
    /// frit's or PEFT's, opens as the model that it makes of its base.
    ///
    /// The files are mapped into memory, and must not be written to while the model is open.
    pub fn open(source: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        Self::open_on(source.as_ref(), options, Placer::new(options.device, options.threads, options.no_host_fallback)?)
    }

    pub(crate) fn open_on(source: &Path, options: &ModelOptions, backend: Arc<Placer>) -> Result<Self> {
        let package = crate::sae::splice(source::open(source, options)?, options)?;
        let tokenizer = Tokenizer::lazy(package.files.clone());
        // The file itself has no autoencoder in it.
        let fallback = Source::behind(&package).filter(|_| options.sae.is_none());
        let fallback = fallback.map(|source| Specializer::new(source, backend.clone(), options).into());
        let provenance = Provenance::new(source, &package, options);
        let (prefixes, is_as_baked) = (package.prefixes.clone(), package.stored.is_some() && options.quant.is_none());
        let runner = std::thread::scope(|scope| {
            let preload = || tokenizer.0.preload();
            let preload_beside =
                || parallel::ENABLED && std::thread::Builder::new().spawn_scoped(scope, preload).is_ok();
            if !options.lazy_tokenizer && !preload_beside() {
                preload();
            }
            Runner::compile(package, &tokenizer.0, backend.clone(), options)
        });
        let model = Self { runner: runner?, fallback, backend, tokenizer, provenance };
        model.restore_baked(&prefixes, is_as_baked)?;
        Ok(model)
    }

    /// Named tensors in, named tensors out.
    ///
    /// A language model takes `input_ids` (`i64[batch, tokens]`) and gives `logits`
    /// (`f32[batch, tokens, vocabulary]`), by the same kernels and caches as [`chat`](Self::chat).
    ///
    /// An encoder takes `input_ids` too, and may take `attention_mask` and `token_type_ids` of the same shape. It
    /// gives `sentence_embedding` and `last_hidden_state`, or if it reranks, `logits` and `scores`.
    pub fn run(&self, inputs: impl IntoIterator<Item = (impl Into<String>, Tensor)>) -> Result<Tensors> {
        let inputs = named(inputs)?;
        match &self.runner {
            Runner::Language(model) => model.run(&inputs, None),
            Runner::Encoder(_, encoder) => encoder.run(&inputs),
            Runner::Graph(session) => match (lock(session).run(&inputs), &self.fallback) {
                (Err(cause), Some(fallback)) if cause.kind() == ErrorKind::Input => {
                    lock(fallback).retry(&inputs, cause)
                }
                (outputs, _) => outputs,
            },
            Runner::Specializing(model) => lock(model).run(&inputs),
        }
    }

    /// [`run`](Self::run) on a language model, feeding each sequence `chunk` tokens a step. The bits are the same.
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

    /// The tokenizer. If the model has none, using it says so.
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

    /// What it can do, of `chat`, `generate`, `embed`, `rerank` and `run`.
    pub fn tasks(&self) -> &'static [&'static str] {
        match &self.runner {
            Runner::Language(_) => &["chat", "generate", "run"],
            Runner::Encoder("embed", _) => &["embed", "run"],
            Runner::Encoder(..) => &["rerank", "run"],
            Runner::Graph(_) | Runner::Specializing(_) => &["run"],
        }
    }

    /// A language model's median speed, in tokens a second.
    pub fn bench(&self, test: Benchmark) -> Result<f64> {
        self.language()?.bench(test)
    }

    /// Runs a benchmark once more, and times each of its steps.
    pub fn profile(&self, test: Benchmark) -> Result<Vec<Span>> {
        self.language()?.profile(test)
    }

    /// Measures what the model's device and threads can do at best, if the device can tell.
    pub fn device_limits(&self) -> Result<Option<Limits>> {
        self.backend.limits()
    }

    /// The median time of `repeats` [runs](Self::run), after one to warm up.
    pub fn bench_run(
        &self,
        inputs: impl IntoIterator<Item = (impl Into<String>, Tensor)>,
        repeats: usize,
    ) -> Result<Duration> {
        let inputs = named(inputs)?;
        median_time(repeats, || self.run(inputs.clone()).map(drop))
    }

    /// Times each step of one [run](Self::run) of a graph.
    pub fn profile_run(&self, inputs: impl IntoIterator<Item = (impl Into<String>, Tensor)>) -> Result<Vec<Span>> {
        let Runner::Graph(session) = &self.runner else {
            bail!(Unsupported, "only the run of a plain graph, which no input's value changes, can be profiled");
        };
        lock(session).profile(&named(inputs)?)
    }

    pub(crate) fn language(&self) -> Result<&Arc<LanguageModel>> {
        let Runner::Language(model) = &self.runner else { return Err(self.lacks("generate")) };
        Ok(model)
    }

    pub(crate) fn encoder(&self, task: &str) -> Result<&Encoder> {
        match &self.runner {
            Runner::Encoder(own, encoder) if *own == task => Ok(encoder),
            _ => Err(self.lacks(task)),
        }
    }

    fn lacks(&self, task: &str) -> Error {
        let kind = if task == "generate" { ", as it is not a language model" } else { "" };
        let tasks = match self.tasks() {
            [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
            _ => "only run".into(),
        };
        error!(Unsupported, "the model cannot {task}{kind}; it can {tasks}")
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Model").field("context", &self.context()).finish_non_exhaustive()
    }
}
