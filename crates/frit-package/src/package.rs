use std::collections::BTreeMap;

use frit_base::{Files, Result, error, unknown};
use frit_ir::{Function, Weights};
use serde::{Deserialize, Serialize};

/// Everything that is needed to run a model.
#[derive(Clone, Debug, Default)]
pub struct Package {
    /// The graphs, by name.
    pub functions: BTreeMap<String, Function>,
    /// The values of the functions' params.
    pub weights: Weights,
    /// The tasks that the model can do, by name: `generate` or `run`.
    pub entries: BTreeMap<String, Entry>,
    /// The tokenizer, the chat template and the generation defaults, under their Hugging Face names.
    pub files: Files,
    /// Where the model comes from.
    pub card: Card,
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
    /// A language model, whose function takes one [step](frit_ir::step).
    Generate {
        /// The function to call.
        function: String,
        /// The most tokens that one sequence may hold.
        context: usize,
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
}

impl Package {
    /// The function of this name.
    pub fn function(&self, name: &str) -> Result<&Function> {
        self.functions.get(name).ok_or_else(|| error!(Input, "{}", unknown("function", name, self.functions.keys())))
    }
}
