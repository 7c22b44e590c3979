//! An entry that is a WebAssembly module. `docs/programs.md` has the rules.

use frit_base::{Result, ensure};
use serde::{Deserialize, Serialize};

const DEFAULT_CONTEXT: usize = 4096;
const MAX_CONTEXT: usize = 1 << 24;

/// A module, and what it may use of its package beside the files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    /// What it answers.
    pub task: Task,
    /// The package's file that holds it.
    pub module: String,
    /// The functions that it runs.
    #[serde(default)]
    pub functions: Vec<String>,
    /// The weights that it reads, which a bake keeps as they are.
    #[serde(default)]
    pub weights: Vec<String>,
    /// The options of a request that it heeds. Any other is refused.
    #[serde(default)]
    pub options: Vec<String>,
    /// The samples in a second of the sound that it hears or makes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<u32>,
    /// The most tokens in one of its caches, and in a reply.
    #[serde(default = "default_context")]
    pub context: usize,
}

fn default_context() -> usize {
    DEFAULT_CONTEXT
}

/// What a program can answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Task {
    Run,
    Generate,
    Chat,
    Embed,
    Rerank,
    Transcribe,
    Speak,
}

impl Task {
    /// As in [`Entry::TASKS`](crate::Entry::TASKS).
    pub fn name(self) -> &'static str {
        ["run", "generate", "chat", "embed", "rerank", "transcribe", "speak"][self as usize]
    }

    /// The options that a request for it can have.
    pub fn options(self) -> &'static [&'static str] {
        match self {
            Self::Run => &[],
            Self::Generate | Self::Chat => &["beams", "length_penalty"],
            Self::Embed | Self::Rerank => &["prompt", "prompt_name", "max_length"],
            Self::Transcribe => &["language", "translate", "beams", "prompt", "timestamps"],
            Self::Speak => &["speaker", "speed", "noise", "seed", "phonemes"],
        }
    }
}

impl Program {
    /// Refuses numbers that are out of range, or of no use to its task.
    pub fn check(&self) -> Result<()> {
        let (task, context, has_sound) =
            (self.task.name(), self.context, matches!(self.task, Task::Transcribe | Task::Speak));
        ensure!(has_sound || self.rate.is_none(), Format, "a program for '{task}' takes no rate");
        let has_rate = self.rate.is_some_and(|rate| (1000..=384_000).contains(&rate));
        ensure!(has_rate || !has_sound, Format, "a program for '{task}' needs a rate from 1000 to 384000");
        ensure!(
            (1..=MAX_CONTEXT).contains(&context),
            Format,
            "a program's context is 1 to {MAX_CONTEXT}, not {context}"
        );
        Ok(())
    }
}
