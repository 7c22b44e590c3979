use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use frit_base::{Bytes, Files, Result, ensure, error, unknown};
use frit_ir::{Function, Weights};
use serde::{Deserialize, Serialize};

use crate::encoder::Reading;
use crate::hearing::Hearing;
use crate::pipeline::Pipeline;
use crate::program::Program;
use crate::sight::{Matching, Sight};
use crate::splice::Tiling;
use crate::voice::Voice;
use crate::{Adapter, Applied, Companion, Lineage, SavedPrefix};

/// Everything that is needed to run a model.
#[derive(Clone, Debug, Default)]
pub struct Package {
    /// The graphs, by name.
    pub functions: BTreeMap<String, Function>,
    /// The values of the functions' params.
    pub weights: Weights,
    /// The tasks that the model can do, by the names of [`Entry::TASKS`].
    pub entries: BTreeMap<String, Entry>,
    /// The models that do its other tasks.
    pub companions: Vec<Companion>,
    /// The tokenizer, the chat template and the generation defaults, under their Hugging Face names.
    pub files: Files,
    /// Openings of prompts that are already computed. A saved prompt is a package with one and nothing else.
    pub prefixes: Vec<SavedPrefix>,
    /// Where the model comes from.
    pub card: Card,
    /// Which of its named tensors are not the weights of its source.
    pub lineage: Lineage,
    /// What its weights do to another model, if it is an adapter. It then has no functions of its own.
    pub adapter: Option<Adapter>,
    /// The adapters that became part of it as it was opened, in order.
    pub applied: Vec<Applied>,
    /// The mapped files that it was read from, which a written package may link to.
    pub sources: Vec<(PathBuf, Bytes)>,
    /// How the package was stored, if it was opened from a `.frit` file.
    pub stored: Option<Stored>,
}

/// What holds the parts of a stored package.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Container {
    /// One file with the parts end to end.
    #[default]
    Flat,
    /// A zip archive with a member for each part, not compressed.
    Zip,
    /// A folder with a file for each part.
    Dir,
}

impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a `.frit` file says of itself.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stored {
    /// The version of the format.
    pub version: u32,
    /// The program that wrote it, with its version.
    pub writer: String,
    /// What a reader must implement beyond the format's version.
    pub features: Vec<String>,
    /// What holds its parts.
    pub container: Container,
    /// Whether it is encrypted.
    pub sealed: bool,
    /// Whether it refers to other files for weights.
    pub linked: bool,
    /// The checksum of its header, which has those of all its parts.
    pub checksum: u64,
}

/// One way to use a package.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Entry {
    /// Named tensors in, named tensors out.
    Run {
        /// The function to call.
        function: String,
    },
    /// The same, through several functions.
    Pipeline(Pipeline),
    /// Any of several tasks, by a WebAssembly module.
    Program(Program),
    /// A language model, whose function takes one [step](frit_ir::step).
    Generate {
        /// The function to call.
        function: String,
        /// The most tokens that one sequence may hold.
        context: usize,
    },
    /// What turns the tiles of an image into [rows](crate::splice) for the language model beside it.
    See {
        /// The function to call.
        function: String,
        /// How it takes an image.
        tiling: Tiling,
    },
    /// An [encoder](crate::encoder) that gives a vector for each text.
    Embed {
        /// The function to call.
        function: String,
        /// How it reads text.
        reading: Reading,
    },
    /// A [tower](crate::sight) that gives a vector for each image.
    EmbedImages {
        /// The function to call.
        function: String,
        /// How it takes an image.
        sight: Sight,
        /// How its vectors compare with those of texts.
        matching: Matching,
    },
    /// An [encoder](crate::encoder) that gives a score for each pair of a query and a text.
    Rerank {
        /// The function to call.
        function: String,
        /// How it reads text.
        reading: Reading,
    },
    /// A model that [transcribes](crate::hearing) speech.
    Transcribe {
        /// The function that takes a window of sound.
        encoder: String,
        /// The function that takes a step of text.
        decoder: String,
        /// How it takes sound, and its control tokens.
        hearing: Hearing,
    },
    /// A [voice](crate::voice) that gives the sound of a sentence.
    Speak {
        /// The function to call.
        function: String,
        /// How it reads text.
        voice: Voice,
    },
}

/// Who made a model, and on what terms.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Card {
    /// What the model is called.
    pub name: Option<String>,
    /// Its family, such as `llama`.
    pub architecture: Option<String>,
    /// The people or organizations that made it.
    pub authors: Vec<String>,
    /// Its licence.
    pub license: Option<String>,
    /// What else its source says of it, such as its Hub id and revision.
    pub metadata: BTreeMap<String, String>,
    /// What its last lossy bake lost, if that was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fidelity: Option<Fidelity>,
}

/// How close a model is to its source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fidelity {
    /// A language model's predictions of the next token.
    #[non_exhaustive]
    Language {
        /// How many predictions were compared.
        tokens: u64,
        /// Their mean Kullback-Leibler divergence from the source's, in nats.
        mean_kl: f64,
        /// The divergence that 99 in 100 stay within.
        p99_kl: f64,
        /// The share of them that find the same token likeliest as the source does.
        top1_agreement: f64,
        /// The model's perplexity on the text.
        perplexity: f64,
        /// The source's.
        source_perplexity: f64,
    },
    /// The float outputs of any other graph.
    #[non_exhaustive]
    Outputs {
        /// How many runs were compared.
        runs: u64,
        /// The length of an output's error over that of the source's output, as a root mean square.
        relative_error: f64,
    },
}

impl Fidelity {
    #[doc(hidden)]
    pub fn language(
        tokens: u64,
        mean_kl: f64,
        p99_kl: f64,
        top1_agreement: f64,
        perplexity: f64,
        source_perplexity: f64,
    ) -> Self {
        Self::Language { tokens, mean_kl, p99_kl, top1_agreement, perplexity, source_perplexity }
    }

    #[doc(hidden)]
    pub fn outputs(runs: u64, relative_error: f64) -> Self {
        Self::Outputs { runs, relative_error }
    }
}

impl Entry {
    /// The tasks that an entry may have. The main entry of a package is the one whose task comes first.
    pub const TASKS: [&str; 9] =
        ["generate", "see", "chat", "embed", "embed_images", "rerank", "transcribe", "speak", "run"];

    /// The names of all functions that it calls.
    pub fn functions(&self) -> Vec<&str> {
        match self {
            Self::Transcribe { encoder, decoder, .. } => vec![encoder, decoder],
            Self::Pipeline(pipeline) => pipeline.stages.iter().map(|stage| &*stage.function).collect(),
            Self::Program(program) => program.functions.iter().map(String::as_str).collect(),
            _ => vec![self.function()],
        }
    }

    /// The name of the function that it calls, or of the foremost of several.
    pub fn function(&self) -> &str {
        match self {
            Self::Run { function }
            | Self::Generate { function, .. }
            | Self::See { function, .. }
            | Self::Embed { function, .. }
            | Self::EmbedImages { function, .. }
            | Self::Transcribe { encoder: function, .. }
            | Self::Speak { function, .. }
            | Self::Rerank { function, .. } => function,
            Self::Pipeline(pipeline) => pipeline.stages.first().map_or("", |stage| &stage.function),
            Self::Program(program) => program.functions.first().map_or("", String::as_str),
        }
    }

    /// The name of its task.
    pub fn task(&self) -> &'static str {
        match self {
            Self::Run { .. } | Self::Pipeline(_) => "run",
            Self::Program(program) => program.task.name(),
            Self::Generate { .. } => "generate",
            Self::See { .. } => "see",
            Self::Embed { .. } => "embed",
            Self::EmbedImages { .. } => "embed_images",
            Self::Rerank { .. } => "rerank",
            Self::Transcribe { .. } => "transcribe",
            Self::Speak { .. } => "speak",
        }
    }

    /// Its program, if it is one.
    pub fn program(&self) -> Option<&Program> {
        if let Self::Program(program) = self { Some(program) } else { None }
    }

    /// How its vectors compare with those of texts, if it embeds images.
    pub fn matching(&self) -> Option<Matching> {
        let Self::EmbedImages { matching, .. } = self else { return None };
        Some(*matching)
    }

    /// How it reads text, if it is an encoder.
    pub fn reading(&self) -> Option<&Reading> {
        let (Self::Embed { reading, .. } | Self::Rerank { reading, .. }) = self else { return None };
        Some(reading)
    }
}

impl Package {
    /// The entry that is compiled when the package is opened.
    pub fn main_entry(&self) -> Result<&Entry> {
        let entry = Entry::TASKS.into_iter().find_map(|task| self.entries.get(task));
        entry.ok_or_else(|| match self.prefixes.is_empty() {
            true => error!(Unsupported, "the model has nothing to run"),
            false => error!(Input, "this is a saved prompt, not a model; open its model and restore it there"),
        })
    }

    /// Its own entries, and then those of its companions.
    pub fn all_entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().chain(self.companions.iter().flat_map(|it| it.entries.values()))
    }

    /// Refuses a pipeline or a program for a `deed` that needs one function.
    pub fn require_graph(&self, deed: &str) -> Result<()> {
        let is_program = matches!(self.main_entry(), Ok(Entry::Program(_)));
        ensure!(!is_program, Unsupported, "a program cannot {deed}; use the model of one of its functions");
        let is_pipeline = matches!(self.main_entry(), Ok(Entry::Pipeline(_)));
        ensure!(!is_pipeline, Unsupported, "a pipeline cannot {deed}; use the model of one of its stages");
        Ok(())
    }

    /// Refuses those, and a package of several models, for a `deed` that needs one model.
    pub fn require_alone(&self, deed: &str) -> Result<()> {
        let tasks = Vec::from_iter(self.all_entries().map(Entry::task)).join(", ");
        let is_alone = self.companions.is_empty();
        ensure!(is_alone, Unsupported, "a package of several models ({tasks}) cannot {deed}; use one of their sources");
        self.require_graph(deed)
    }

    /// Without the entries for other tasks, or the functions that only they call.
    pub fn only(mut self, task: &str) -> Self {
        self.entries.retain(|_, entry| entry.task() == task);
        let called = Vec::from_iter(self.entries.values().flat_map(Entry::functions));
        self.functions.retain(|name, _| called.contains(&name.as_str()));
        self
    }

    /// Drops the values of the params, once those are bound. What a program reads stays.
    pub fn drop_params(&mut self) {
        let read = BTreeSet::from_iter(self.entries.values().filter_map(Entry::program).flat_map(|it| &it.weights));
        self.weights.retain(|name, _| read.contains(name));
    }

    /// Drops what was computed with the weights, which are about to change.
    pub fn forget_results(&mut self) {
        self.prefixes.clear();
        self.card.fidelity = None;
    }

    /// The function of this name.
    pub fn function(&self, name: &str) -> Result<&Function> {
        self.functions.get(name).ok_or_else(|| error!(Input, "{}", unknown("function", name, self.functions.keys())))
    }
}
