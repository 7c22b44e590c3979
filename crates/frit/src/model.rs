use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use frit_bake::{Profile, Recipe};
use frit_base::{Error, ErrorKind, Result, bail, ensure, error, parallel};
use frit_engine::{Encoder, LanguageModel, Request, Session, median_time};
use frit_import::onnx::Source;
use frit_ir::{Backend, Limits, Span, StateKind};
use frit_package::{Entry, Package};
use frit_text::Tokenizing;

use crate::session::named;
use crate::specialize::Specializer;
use crate::{Benchmark, Conversation, GenerateOptions, Generation, ModelOptions, Tensor, Tensors, Tokenizer, source};

/// A trained model, compiled and ready to run.
///
/// Threads can share one. Generations under way at once take turns a step at a time, and each gives
/// what it gives alone. A prompt that starts like an earlier one, as the next turn of a conversation
/// does, computes only its new tokens.
pub struct Model {
    runner: Runner,
    /// For an ONNX file, what runs inputs whose shapes are at odds with its names for them.
    fallback: Option<Mutex<Specializer>>,
    backend: Arc<dyn Backend>,
    tokenizer: Tokenizer,
}

enum Runner {
    Language(Arc<LanguageModel>),
    /// With the name of its task.
    Encoder(&'static str, Box<Encoder>),
    Graph(Box<Mutex<Session>>),
    Specializing(Box<Mutex<Specializer>>),
}

impl Runner {
    fn compile(mut package: Package, backend: Arc<dyn Backend>, options: &ModelOptions) -> Result<Self> {
        if let Some(source) = Source::carried_by(&package) {
            let is_plain = options.context.is_none() && options.kv.is_none();
            ensure!(is_plain, Input, "only a language model takes a context or a type for its cache");
            return Ok(Self::Specializing(Mutex::new(Specializer::new(source, backend, options)).into()));
        }
        if package.stored.is_none() || options.quant.is_some() {
            let profile = if package.stored.is_some() { Profile::Fold } else { Profile::Exact };
            Recipe { profile, quant: options.quant.map(|quant| quant.0), ..Recipe::default() }.apply(&mut package)?;
        }
        let entry = package.main_entry()?;
        let mut function = package.function(entry.function())?.bind(&package.weights)?;
        function.set_cache_storage(options.kv.unwrap_or_default().storage());
        if let Entry::Generate { context, .. } = entry {
            let model = LanguageModel::compile(&*backend, &function, options.context.unwrap_or(*context))?;
            return Ok(Self::Language(Arc::new(model)));
        }
        let advice = if entry.reading().is_some() { "; texts are cut to a maximum length instead" } else { "" };
        ensure!(options.context.is_none(), Input, "only a language model takes a context{advice}");
        let has_cache = function.states.iter().any(|state| state.kind != StateKind::Recurrent);
        ensure!(has_cache || options.kv.is_none(), Input, "the model has no cache of keys and values to give a type");
        Ok(match entry.reading() {
            Some(reading) => Self::Encoder(entry.task(), Encoder::compile(backend, function, reading.clone())?.into()),
            None => Self::Graph(Box::new(Mutex::new(Session::new(backend, function)?))),
        })
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Model {
    /// Opens a `.frit`, GGUF or ONNX file, a checkpoint folder, a graph in text form, or a Hugging Face id, which
    /// is fetched unless it is in the Hub's cache. Anything but a `.frit` file is baked in memory first.
    ///
    /// The files are mapped into memory, and must not be written to while the model is open.
    pub fn open(source: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        let backend = options.device.backend(options.threads)?;
        let package = source::open(source.as_ref(), options)?;
        let tokenizer = Tokenizer::lazy(package.files.clone());
        let fallback = Source::behind(&package).map(|source| Specializer::new(source, backend.clone(), options).into());
        let runner = std::thread::scope(|scope| {
            let preload = || tokenizer.0.preload();
            let preload_beside =
                || parallel::ENABLED && std::thread::Builder::new().spawn_scoped(scope, preload).is_ok();
            if !options.lazy_tokenizer && !preload_beside() {
                preload();
            }
            Runner::compile(package, backend.clone(), options)
        });
        Ok(Self { runner: runner?, fallback, backend, tokenizer })
    }

    /// Replies to a [`Conversation`], or to one question. What a message says is never read as a control token.
    pub fn chat(&self, conversation: impl Into<Conversation>, options: &GenerateOptions) -> Result<Generation> {
        self.language()?;
        let text = &self.tokenizer.0;
        let tokenizer = text.tokenizer()?;
        self.start(text.template()?.encode(&conversation.into(), tokenizer)?, false, options)
    }

    /// Continues `prompt`, with no chat template. Control tokens in it count.
    pub fn generate(&self, prompt: &str, options: &GenerateOptions) -> Result<Generation> {
        self.language()?;
        self.start(self.tokenizer.0.tokenizer()?.encode(prompt, Tokenizing::Prompt)?, true, options)
    }

    /// Continues exactly these tokens.
    pub fn generate_from_ids(&self, prompt: &[u32], options: &GenerateOptions) -> Result<Generation> {
        self.start(prompt.to_vec(), true, options)
    }

    fn start(&self, prompt: Vec<u32>, continues_text: bool, options: &GenerateOptions) -> Result<Generation> {
        let text = &self.tokenizer.0;
        let sampling = options.sampling(text.defaults()?.sampling);
        let GenerateOptions { seed, max_tokens, stop, .. } = options.clone();
        Generation::new(
            self.language()?.clone(),
            text,
            Request { prompt, continues_text, sampling, seed, max_tokens, stop },
        )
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
        let tasks = match &self.runner {
            Runner::Language(_) => "chat, generate and run".into(),
            Runner::Encoder(own, _) => format!("{own} and run"),
            Runner::Graph(_) | Runner::Specializing(_) => "only run".into(),
        };
        error!(Unsupported, "the model cannot {task}{kind}; it can {tasks}")
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Model").field("context", &self.context()).finish_non_exhaustive()
    }
}
