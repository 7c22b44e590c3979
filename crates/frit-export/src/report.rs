use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

/// What an export wrote.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ExportReport {
    /// Each file, with its size in bytes.
    pub files: BTreeMap<PathBuf, u64>,
    /// How it is called, for each combination of sizes.
    pub signatures: Vec<Signature>,
    /// What C code needs, and what it has lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub footprint: Option<Footprint>,
}

/// One way to call an exported model.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Signature {
    /// The name of the function.
    pub function: String,
    /// The size of each symbol that has several.
    pub sizes: BTreeMap<String, usize>,
    /// Its arguments, in order.
    pub inputs: Vec<Port>,
    /// Its results, in order.
    pub outputs: Vec<Port>,
    /// What the runtime keeps between calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub states: Vec<Port>,
}

/// An argument, a result or a state, as the target has it.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// The type of its elements, by frit's name for it.
    pub dtype: String,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The input that takes this result in the next call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feeds: Option<String>,
}

/// The cost of an int8 model in C.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Footprint {
    /// Bytes of constants. The code comes on top.
    pub flash: usize,
    /// Bytes in the arena. The caller's buffers and the stack come on top.
    pub ram: usize,
    /// How many samples it was measured on.
    pub samples: usize,
    /// The length of the outputs' error over that of the float model's outputs.
    pub relative_error: f64,
    /// The share of samples for which both models choose the same class, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top1_agreement: Option<f64>,
    /// The share of samples that it labels correctly, if they came with labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// The float model's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_accuracy: Option<f64>,
}
