//! Which entry of a model does each task, and opening it at its first use.

use std::sync::{Arc, LazyLock};

use frit_base::{Context, Error, Result};
use frit_import::onnx::Source;
use frit_ir::Backend;
use frit_package::{Entry, Package};

use crate::runner::{Runner, has_cache};
use crate::{Matching, ModelOptions, Tokenizer};

/// The entries of a model by task, the main one first.
pub(crate) struct Entries {
    slots: Vec<(&'static str, Slot)>,
    tasks: Vec<&'static str>,
    /// The tasks that programs answer.
    programs: Vec<&'static str>,
    /// How the vectors of images and texts compare, if it embeds both.
    pub matching: Option<Matching>,
}

type Slot = LazyLock<Result<Opened>, Box<dyn FnOnce() -> Result<Opened> + Send>>;

pub(crate) struct Opened {
    pub runner: Runner,
    pub tokenizer: Tokenizer,
}

impl Entries {
    /// Compiles the main entry, whose files `tokenizer` reads.
    pub fn new(
        package: Package,
        tokenizer: &Tokenizer,
        backend: Arc<dyn Backend>,
        options: &ModelOptions,
    ) -> Result<Self> {
        let main = if Source::carried_by(&package).is_some() { "run" } else { package.main_entry()?.task() };
        let programs = Vec::from_iter(package.all_entries().filter(|it| it.program().is_some()).map(Entry::task));
        let (matching, mut others) = (package.all_entries().find_map(Entry::matching), Vec::new());
        for task in package.entries.values().map(Entry::task).filter(|&task| task != main) {
            let (package, tokenizer) = (package.clone().only(task), tokenizer.clone());
            others.push((task, later(task, move || Ok((package, tokenizer)), backend.clone(), options)));
        }
        for companion in &package.companions {
            for task in companion.entries.values().map(Entry::task) {
                let companion = companion.clone();
                let read =
                    move || companion.package().map(|it| (it.clone().only(task), Tokenizer::lazy(it.files.clone())));
                others.push((task, later(task, read, backend.clone(), options)));
            }
        }
        let (package, options) = match others.is_empty() {
            true => (package, options.clone()),
            false => fitted(package.only(main), options.clone()),
        };
        // Of two towers neither comes first: who embeds images should not pay for the table of tokens. Options that are
        // for a language model must still be refused now.
        let ModelOptions { context, cache_memory, max_batch, .. } = options;
        let is_plain = context.is_none() && cache_memory.is_none() && max_batch.is_none() && options.draft.is_none();
        let (waits, tokenizer) = (main == "embed" && matching.is_some() && is_plain, tokenizer.clone());
        let first = Slot::new(Box::new(move || {
            Ok(Opened { runner: Runner::compile(package, &tokenizer.0, backend, &options)?, tokenizer })
        }));
        if !waits {
            first.as_ref().map_err(Error::clone)?;
        }
        let slots = Vec::from_iter([(main, first)].into_iter().chain(others));

        let has = |task: &str| slots.iter().any(|(own, _)| *own == task);
        let can = |task: &&str| match *task {
            "chat" => has("chat") || has("generate") && !programs.contains(&"generate"),
            "run" => has("run") || takes_tensors(main) && !programs.contains(&main),
            task => has(task),
        };
        let tasks =
            ["chat"].into_iter().chain(Entry::TASKS.into_iter().filter(|&task| task != "chat")).filter(can).collect();
        Ok(Self { slots, matching, tasks, programs })
    }

    pub fn is_program(&self, task: &str) -> bool {
        self.programs.contains(&task)
    }

    pub fn tasks(&self) -> &[&'static str] {
        &self.tasks
    }

    /// The entry for `task`, if there is one. Threads that ask at once wait for one compilation.
    pub fn open(&self, task: &str) -> Option<Result<&Opened>> {
        let stand_in =
            || self.slots.first().filter(|(main, _)| task == "run" && takes_tensors(main) && !self.is_program(main));
        let (_, slot) = self.slots.iter().find(|(own, _)| *own == task).or_else(stand_in)?;
        Some(slot.as_ref().map_err(Error::clone))
    }
}

/// Whether the entry for this task can also `run`.
fn takes_tensors(task: &str) -> bool {
    matches!(task, "generate" | "embed" | "rerank" | "speak")
}

/// An entry beside the main one. That is the language model if there is one, so it keeps those options to itself.
fn later(
    task: &'static str,
    read: impl FnOnce() -> Result<(Package, Tokenizer)> + Send + 'static,
    backend: Arc<dyn Backend>,
    options: &ModelOptions,
) -> Slot {
    // Only a program has an entry for `chat`, and it shares the language model's context.
    let context = options.context.filter(|_| task == "chat");
    let options = ModelOptions { context, draft: None, cache_memory: None, max_batch: None, ..options.clone() };
    let open = move || {
        let (package, tokenizer) = read()?;
        let (package, options) = fitted(package, options);
        Result::<_>::Ok(Opened { runner: Runner::compile(package, &tokenizer.0, backend, &options)?, tokenizer })
    };
    Slot::new(Box::new(move || open().at(|| format!("the entry '{task}'"))))
}

/// Among several entries, a type of cache is for those that have one.
fn fitted(package: Package, options: ModelOptions) -> (Package, ModelOptions) {
    let kv = options.kv.filter(|_| package.functions.values().any(has_cache));
    (package, ModelOptions { kv, ..options })
}
