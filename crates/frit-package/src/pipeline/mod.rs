//! An entry made of stages that pass named values. `docs/pipelines.md` has the rules.

mod check;

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;

use frit_base::{Result, ensure, error};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

pub use self::check::{Plan, Table};

/// The most times that a loop runs.
pub const MAX_STEPS: usize = 10_000;
const MAX_STAGES: usize = 256;
const VERSION: u64 = 1;

/// Stages that run in order, between two contracts. A user writes it with [`Draft`]s for stages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pipeline<S = Stage> {
    /// The version of a description, which the format's own replaces in a package.
    #[serde(default, skip_serializing)]
    pipeline: Option<u64>,
    /// The type of each value that a run is given, as a graph's text spells it.
    #[serde(deserialize_with = "unique")]
    pub inputs: BTreeMap<String, String>,
    /// The type of each value that a run gives.
    #[serde(deserialize_with = "unique")]
    pub outputs: BTreeMap<String, String>,
    /// What runs, from first to last.
    pub stages: Vec<S>,
    /// Which of them are repeated.
    #[serde(default, rename = "loop", skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Loop>,
}

/// One call of a function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    /// What the loop and errors call it.
    pub name: String,
    /// The function to call.
    pub function: String,
    /// The value that each of the function's inputs reads.
    pub inputs: BTreeMap<String, String>,
    /// The value that an output of the function becomes. One that is not listed is dropped.
    pub outputs: BTreeMap<String, String>,
}

/// A stage as a user writes it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    /// What the loop and errors call it.
    pub name: String,
    /// The model or graph, from the description's folder.
    pub model: PathBuf,
    /// A graph's safetensors file.
    pub weights: Option<PathBuf>,
    /// The inputs that read a value of another name than their own.
    #[serde(default, deserialize_with = "unique")]
    pub inputs: BTreeMap<String, String>,
    /// The outputs to keep, and as which values. With none listed, all are kept under their own names.
    #[serde(default, deserialize_with = "unique")]
    pub outputs: BTreeMap<String, String>,
}

/// Stages that run again and again. A value that they write is carried to the next step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Loop {
    /// The names of stages that follow one another.
    pub over: Vec<String>,
    /// How many times. The default is the length of the schedules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<Steps>,
    /// The values that are different in each step.
    #[serde(default, deserialize_with = "unique", skip_serializing_if = "BTreeMap::is_empty")]
    pub schedules: BTreeMap<String, Schedule>,
    /// A boolean value that ends the loop after a step in which it is true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
}

/// A loop's count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "the steps must be a whole number above 0, or the name of a value")]
pub enum Steps {
    /// So many.
    Count(usize),
    /// As many as this value says.
    Value(String),
}

/// What a value is in each step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a schedule must be a list of numbers, or the name of a value")]
pub enum Schedule {
    /// One of these.
    Numbers(Vec<f64>),
    /// A slice of this value, along its first axis.
    Value(String),
}

impl Pipeline<Draft> {
    /// Reads a description.
    pub fn parse(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object")]
        struct Version {
            pipeline: Option<u64>,
        }
        let malformed = |cause| error!(Format, "the pipeline is malformed: {cause}");
        let Version { pipeline } = serde_json::from_str(json).map_err(malformed)?;
        let version = pipeline.ok_or_else(|| error!(Format, "not a pipeline, which has `\"pipeline\": {VERSION}`"))?;
        ensure!(version == VERSION, Unsupported, "the pipeline is version {version}; this frit reads {VERSION}");
        let described: Self = serde_json::from_str(json).map_err(malformed)?;
        described.check_count().map(|()| described)
    }

    /// The pipeline whose stages are what `resolve` makes of these.
    pub fn resolve(self, resolve: impl FnMut(Draft) -> Result<Stage>) -> Result<Pipeline> {
        let Self { inputs, outputs, stages, repeat, .. } = self;
        let stages = stages.into_iter().map(resolve).collect::<Result<_>>()?;
        Ok(Pipeline { pipeline: None, inputs, outputs, stages, repeat })
    }
}

impl<S> Pipeline<S> {
    fn check_count(&self) -> Result<()> {
        let count = self.stages.len();
        ensure!(count > 0, Input, "a pipeline needs a stage");
        ensure!(count <= MAX_STAGES, Limit, "the pipeline has {count} stages; the limit is {MAX_STAGES}");
        Ok(())
    }
}

impl fmt::Display for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "over {}", self.over.join(", "))?;
        match &self.steps {
            Some(Steps::Count(count)) => write!(f, "; {count} steps")?,
            Some(Steps::Value(name)) => write!(f, "; as many steps as '{name}' says")?,
            None => {}
        }
        for (name, schedule) in &self.schedules {
            match schedule {
                Schedule::Numbers(numbers) => write!(f, "; '{name}' from {} numbers", numbers.len())?,
                Schedule::Value(whole) => write!(f, "; '{name}' from '{whole}'")?,
            }
        }
        self.until.iter().try_for_each(|name| write!(f, "; until '{name}'"))
    }
}

/// Reads a map. Left to itself, serde would keep the last of two equal keys in silence.
#[doc(hidden)]
pub fn unique<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<BTreeMap<String, T>, D::Error> {
    struct Unique<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Unique<T> {
        type Value = BTreeMap<String, T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
            let mut map = BTreeMap::new();
            while let Some((name, value)) = fields.next_entry::<String, T>()? {
                if map.insert(name.clone(), value).is_some() {
                    return Err(de::Error::custom(format!("'{name}' is given twice")));
                }
            }
            Ok(map)
        }
    }
    from.deserialize_map(Unique(PhantomData))
}
