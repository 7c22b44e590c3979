//! Packages that hold only a change to another model.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hasher as _;
use std::path::{Path, PathBuf};

use frit_base::checksum::Hasher;
use frit_base::{Result, ensure, error, files};
use frit_ir::{DType, Tensor, Weight};
use serde::{Deserialize, Serialize};

use crate::{Package, Stored, all_threads, link};

/// Low-rank additions to the matmuls of a base.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Adapter {
    /// The model that it was trained on.
    pub base: Base,
    /// What is added to each product, by the name of the base's weight.
    pub pairs: BTreeMap<String, Pair>,
}

/// Where an adapter's base is, and how to know it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Base {
    /// Where it is, if that is known.
    pub at: Option<Place>,
    /// Its [hash](Package::hash). Only an adapter that is imported has none.
    pub hash: Option<String>,
}

/// Where a model is. It displays as a source that can be opened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Place {
    /// A path from the folder that holds the adapter.
    Path(String),
    /// A model on the Hugging Face Hub.
    Hub {
        /// `owner/name`, and the file if it is not a checkpoint.
        id: String,
        /// The commit.
        revision: String,
    },
}

/// `scale * (x @ down^T) @ up^T`, which joins the product of `x` and a weight.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pair {
    /// The name of the `f32[rank, inputs]` among the adapter's weights.
    pub down: String,
    /// The name of the `f32[outputs, rank]`.
    pub up: String,
    /// The factor.
    pub scale: f32,
    /// Whether a bake had altered the base's weight, so that the pair suits no other copy of the model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bound: bool,
}

/// An adapter that has become part of a model.
#[derive(Clone, Debug)]
pub struct Applied {
    /// What it was opened from.
    pub source: PathBuf,
    /// What its base was opened from, unless it was applied to a model of the user's choice.
    pub base: Option<PathBuf>,
    /// How it is stored, unless it was imported.
    pub stored: Option<Stored>,
    /// How many weights it adapts.
    pub pairs: usize,
}

impl Place {
    /// The way to the file or folder `model`, for an adapter that will be written to `output`.
    pub fn between(output: &Path, model: &Path) -> Result<Self> {
        let model = if model.is_dir() { link::resolved(model)? } else { link::in_resolved_folder(model)? };
        link::relative(&link::resolved(files::folder_of(output))?, &model).map(Self::Path)
    }

    /// What to open, for the adapter at `adapter`.
    pub fn source(&self, adapter: &Path) -> Result<PathBuf> {
        let Self::Path(path) = self else { return Ok(self.to_string().into()) };
        Ok(files::folder_of(&adapter.canonicalize()?).join(path))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => f.write_str(path),
            Self::Hub { id, revision } => write!(f, "{id}@{revision}"),
        }
    }
}

impl Pair {
    /// Its `down` and `up` in the package of its `adapter`.
    pub fn matrices(&self, adapter: &Package) -> Result<[Tensor; 2]> {
        let [down, up] = [&self.down, &self.up].map(|name| match adapter.weights.get(name) {
            Some(Weight::Dense(it)) if it.dtype() == DType::F32 && matches!(it.shape(), [(1..), (1..)]) => {
                Ok(it.clone())
            }
            _ => Err(error!(Format, "the adapter has no f32 matrix '{name}'")),
        });
        let (down, up) = (down?, up?);
        ensure!(down.shape()[0] == up.shape()[1], Format, "'{}' and '{}' differ in rank", self.down, self.up);
        ensure!(self.scale.is_finite(), Format, "the scale of '{}' is {}", self.up, self.scale);
        Ok([down, up])
    }
}

impl Package {
    /// What an adapter knows this model by. A `.frit` file's header vouches for all its bytes, so only other files
    /// are read.
    pub fn hash(&self) -> Result<String> {
        let header = match self.applied.last() {
            Some(last) => last.stored.as_ref(),
            None => self.stored.as_ref(),
        };
        if let Some(stored) = header {
            return Ok(format!("{:016x}", stored.checksum));
        }
        let mut hasher = Hasher::default();
        let headers = self.applied.iter().map(|it| &it.stored);
        [&self.stored].into_iter().chain(headers).flatten().for_each(|it| hasher.write(&it.checksum.to_le_bytes()));
        for (_, bytes) in &self.sources {
            link::sums(bytes, all_threads())?.iter().for_each(|sum| hasher.write(&sum.to_le_bytes()));
        }
        Ok(format!("{:016x}", hasher.finish()))
    }
}
