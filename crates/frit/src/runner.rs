//! Compiling one entry of a package into what does its task.

use std::path::Path;
use std::sync::{Arc, Mutex};

use frit_bake::{Profile, Recipe};
use frit_base::{Context, Result, bail, ensure};
use frit_engine::{Encoder, ImageEncoder, LanguageModel, Serving, Session, Speaker, Stages, Text, Transcriber, Viewer};
use frit_import::onnx::Source;
use frit_ir::{Backend, Function, StateKind};
use frit_package::{Entry, Package};
use frit_program::{Limits, Program};

use crate::specialize::Specializer;
use crate::{ModelOptions, source};

/// An entry, compiled.
pub(crate) enum Runner {
    Language(Arc<LanguageModel>),
    Viewer(Box<Viewer>),
    Encoder(Box<Encoder>),
    Images(Box<ImageEncoder>),
    Voice(Arc<Speaker>),
    Transcriber(Box<Transcriber>),
    Graph(Box<Mutex<Session>>),
    Pipeline(Box<Mutex<Stages>>),
    Program(Arc<Program>),
    Specializing(Box<Mutex<Specializer>>),
}

impl Runner {
    /// Compiles the main entry of `package`.
    pub fn compile(
        mut package: Package,
        text: &Arc<Text>,
        backend: Arc<dyn Backend>,
        options: &ModelOptions,
    ) -> Result<Self> {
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
        let is_program = entry.as_ref().is_ok_and(|entry| entry.program().is_some());
        ensure!(context.is_none() || is_program, Input, "only a language model takes a context{advice}");
        let serves = options.draft.is_some() || cache_memory.is_some() || max_batch.is_some();
        ensure!(!serves, Input, "only a language model takes a draft, or a limit on its cache or its batch");
        if let Some(source) = Source::carried_by(&package) {
            ensure!(options.kv.is_none(), Input, "only a language model takes a type for its cache");
            return Ok(Self::Specializing(Mutex::new(Specializer::new(source, backend, options)).into()));
        }
        if let Ok(Entry::Transcribe { encoder, decoder, hearing }) = &entry {
            optimize(&mut package, options)?;
            let (encoder, decoder) = (bind(&package, encoder, options)?, bind(&package, decoder, options)?);
            return Ok(Self::Transcriber(Transcriber::compile(&*backend, &encoder, &decoder, hearing.clone())?.into()));
        }
        if let Ok(Entry::Program(mut program)) = entry {
            program.context = context.unwrap_or(program.context);
            let is_apt = options.kv.is_none() || package.functions.values().any(has_cache);
            ensure!(is_apt, Input, "the model has no cache of keys and values to give a type");
            optimize(&mut package, options)?;
            let Limits { fuel, memory } = Limits::default();
            let limits =
                Limits { fuel: options.program_fuel.unwrap_or(fuel), memory: options.program_memory.unwrap_or(memory) };
            let bound = |name: &str| bind(&package, name, options);
            return Ok(Self::Program(Program::new(program, &package, bound, text.clone(), &backend, limits)?.into()));
        }
        if let Ok(Entry::Pipeline(pipeline)) = entry {
            ensure!(options.kv.is_none(), Input, "a pipeline has no cache of keys and values to give a type");
            optimize(&mut package, options)?;
            let bound = |name: &String| Ok((name.clone(), bind(&package, name, options)?));
            let functions = package.functions.keys().map(bound).collect::<Result<_>>()?;
            return Ok(Self::Pipeline(Mutex::new(Stages::compile(&backend, pipeline, functions)?).into()));
        }
        let (entry, function) = (entry?, prepare(&mut package, options)?);
        ensure!(
            options.kv.is_none() || has_cache(&function),
            Input,
            "the model has no cache of keys and values to give a type"
        );
        if let Entry::EmbedImages { sight, .. } = entry {
            return Ok(Self::Images(ImageEncoder::compile(backend, function, sight)?.into()));
        }
        if let Entry::See { tiling, .. } = entry {
            return Ok(Self::Viewer(Viewer::compile(backend, function, tiling)?.into()));
        }
        if let Entry::Speak { voice, .. } = entry {
            return Ok(Self::Voice(Speaker::compile(backend, function, voice)?.into()));
        }
        Ok(match entry.reading() {
            Some(reading) => Self::Encoder(Encoder::compile(backend, function, reading.clone())?.into()),
            None => Self::Graph(Box::new(Mutex::new(Session::new(backend, function)?))),
        })
    }
}

/// Bakes a package that is not baked yet, or that is to be quantized.
pub(crate) fn optimize(package: &mut Package, options: &ModelOptions) -> Result<()> {
    if package.stored.is_none() || options.quant.is_some() {
        let profile = if package.stored.is_some() { Profile::Fold } else { Profile::Exact };
        Recipe { profile, quant: options.quant.map(|quant| quant.0), ..Recipe::default() }.apply(package)?;
    }
    Ok(())
}

/// A function of an [optimized](optimize) package, with its weights and the type of its caches.
pub(crate) fn bind(package: &Package, function: &str, options: &ModelOptions) -> Result<Function> {
    let mut function = package.function(function)?.bind(&package.weights)?;
    function.set_cache_storage(options.kv.unwrap_or_default().storage());
    Ok(function)
}

/// The main function, optimized and bound.
pub(crate) fn prepare(package: &mut Package, options: &ModelOptions) -> Result<Function> {
    optimize(package, options)?;
    bind(package, package.main_entry()?.function(), options)
}

pub(crate) fn has_cache(function: &Function) -> bool {
    function.states.iter().any(|state| state.kind != StateKind::Recurrent)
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
