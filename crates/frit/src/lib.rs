//! A machine-learning compiler and runtime.
//!
//! A [`Model`] is a trained model from a [baked](bake) file, a GGUF file, a checkpoint folder or the Hugging Face Hub:
//!
//! ```
//! use frit::{GenerateOptions, Model, ModelOptions, Quant};
//!
//! let source = "HuggingFaceTB/SmolLM2-360M-Instruct";
//! # let source = &tempfile::tempdir()?;
//! # frit_testing::models::Llama::default().write_checkpoint(source.path());
//! let model = Model::open(source, &ModelOptions::default().quant(Quant::Q8_0))?;
//! for piece in model.chat("Why is the sky blue?", &GenerateOptions::default().max_tokens(64))? {
//!     print!("{}", piece?);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It goes through the same compiler as a [`Graph`] of your own, which a [`Session`] runs at any size:
//!
//! ```
//! use frit::{DType, Graph, Session, SessionOptions, Tensor, dims};
//!
//! let graph = Graph::new();
//! let x = graph.input("x", DType::F32, dims!["rows", 2]);
//! let weight = graph.param("weight", DType::F32, [1, 2]);
//! graph.output("y", x.linear(weight) + 1.0);
//!
//! let mut session = Session::new(&graph, &SessionOptions::default())?;
//! session.set_param("weight", Tensor::new(&[1, 2], vec![10.0f32, 100.0])?)?;
//! let outputs = session.run([("x", Tensor::new(&[2, 2], vec![1.0f32, 2.0, 3.0, 4.0])?)])?;
//! assert_eq!(outputs["y"].values::<f32>()?, [211.0, 431.0]);
//! # Ok::<(), frit::Error>(())
//! ```
//!
//! # Features
//!
//! `hub` downloads models by their Hugging Face id, `threads` uses more than one core, and `wgpu`
//! and `cuda` add those [devices](Device). Neither needs a GPU or its toolkit to build. These are on by default.
//!
//! `mpi` lets a [`Cluster`] have several ranks. It needs an MPI library and libclang to build.
//!
//! # Stability
//!
//! Items hidden from the docs, the `frit-*` crates, the wording of messages and of text output, and `Debug` are not
//! stable. Enums, structs, JSON objects and [`tasks`](Model::tasks) may gain members.
#![forbid(unsafe_code)]

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/training.md")]
struct Training;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/cluster.md")]
struct Clusters;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/custom-ops.md")]
struct CustomOps;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/plugins.md")]
struct Plugins;

mod adapter;
mod bake;
mod bundle;
mod choices;
mod cluster;
mod compare;
mod description;
mod device;
mod embed;
mod embed_images;
mod entries;
mod export;
mod generate;
mod inspect;
mod lines;
mod model;
mod neighbours;
mod options;
mod plan;
mod plugins;
mod prefix;
mod program;
mod runner;
mod sae;
mod session;
mod source;
mod speak;
mod specialize;
pub mod tensors;
mod tokenizer;
mod train;
mod transcribe;
mod transcript;

pub use bake::{bake, bake_graph, decrypt, is_sealed, verify};
pub use choices::{Container, KvType, Quant};
pub use device::{Device, DeviceInfo, Diagnosis, Placement, Remedy, debug, devices};
pub use embed::{Cut, EmbeddedFile, Embeddings, Scores};
pub use export::{ExportOptions, Precision, Target, export};
pub use frit_bake::{BakeReport, Budget, Growth, Pass, PassReport, Profile, Totals, WeightsPolicy};
pub use frit_base::{Error, ErrorKind, Progress, ProgressReport, ProgressUnit, Result};
pub use frit_cluster::{Bottleneck, Cluster, Machine, Plan, RankPlan, Split};
pub use frit_engine::trial::{Fault, FaultKind};
pub use frit_engine::{Activity, Batch, Cancel, Finish, Generation, Logprobs, Reply, SpeakOptions, Tensors};
pub use frit_export::{ExportReport, Footprint, Port, Signature};
pub use frit_import::{Blueprint, Claim, ClaimedModel, Provider, register_provider};
pub use frit_ir::{
    Attention, Attributes, Cache, CustomOp, DType, Dim, Element, GradientCall, Graph, KernelCall, Operand, Reduction,
    Segments, Tensor, Type, Value, Window, bf16, dims, f16,
};
pub use frit_media::{Audio, Image};
pub use frit_package::sight::Matching;
pub use frit_package::{Card, Fidelity, Password};
pub use frit_text::{Conversation, Message, Piece, ReplyFormat, ToolCall, ToolChoice};
pub use frit_train::{Loss, Optimizer, Schedule, Step, TrainReport, Trainer, TrainerOptions, Validation, Watcher};
pub use inspect::{
    AdapterInfo, EntryInfo, FileInfo, Inspection, PipelineInfo, PrefixInfo, ProgramInfo, StageInfo, WeightGroup,
    inspect,
};
pub use model::Model;
pub use options::{
    BakeOptions, CompareOptions, DebugOptions, EmbedOptions, GenerateOptions, ModelOptions, RerankOptions,
    SessionOptions,
};
pub use plan::{PlanOptions, plan};
pub use plugins::{load_plugin, plugin_folder};
pub use prefix::Prefix;
pub use serde_json;
pub use session::Session;
pub use speak::Speech;
pub use tokenizer::Tokenizer;
pub use train::{TrainOptions, train};
pub use transcribe::{TranscribeOptions, Transcript, TranscriptSegment};

// For the command line.
#[doc(hidden)]
pub use {
    frit_engine::{Benchmark, Sentence},
    frit_ir::{Limits, Span},
    lines::read_lines,
};
