//! The one encoder, of which BERT and its relatives are configurations.

mod head;
pub mod pipeline;
mod tokenizer;

use frit_base::Result;
use frit_ir::{Attention, DType, Graph, Value, dims};
use frit_package::encoder::{SEQUENCE_INPUTS, TOKEN_INPUTS};
use frit_package::{Entry, Package};

pub use self::head::unit_length;
use self::pipeline::{Head, Pipeline};
use crate::decoder::Activation;
use crate::params::Params;
use crate::store::Store;

const FUNCTION: &str = "encode";

/// All that decides an encoder's arithmetic, up to its last hidden state.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub vocab: usize,
    pub token_types: usize,
    /// The rows of the table of positions.
    pub positions: usize,
    /// The padding token, if positions count on from its id and pass it over.
    pub padding: Option<usize>,
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub mlp_width: usize,
    pub activation: Activation,
    /// What norms add to the variance.
    pub epsilon: f32,
    pub names: Names,
}

/// What the families call the tensors that they do not name alike.
#[derive(Clone, Copy, Debug)]
pub struct Names {
    /// What the encoder's own names start with in a checkpoint that also has a head.
    pub trunk: &'static str,
    /// The two projections of a classifier.
    pub classifier: [&'static str; 2],
    /// What the names in the head of pretraining start with.
    pub pretraining: &'static str,
}

impl Config {
    /// The most tokens in a sequence.
    pub fn context(&self) -> usize {
        self.positions.saturating_sub(self.padding.map_or(0, |padding| padding.saturating_add(1)))
    }
}

/// The package of an encoder, which must use every tensor in `store` but those of the heads that it does not run.
pub fn build(config: &Config, pipeline: Pipeline, mut store: Store) -> Result<Package> {
    let (Pipeline { head, reading }, names) = (pipeline, config.names);
    store.rename(|name| {
        // The first checkpoints kept TensorFlow's names for the parts of a norm.
        let name = name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias");
        name.strip_prefix(names.trunk).unwrap_or(&name).into()
    })?;
    let classifies = matches!(head, Head::Classifier { .. });
    store.retain(|name| {
        let is_spare = ["pooler.", names.pretraining].iter().any(|start| name.starts_with(start))
            || ["embeddings.position_ids", "embeddings.token_type_ids"].contains(&name);
        !is_spare || classifies && name.starts_with(names.classifier[0])
    });

    let graph = Graph::new();
    let [tokens, types, positions, owners] = TOKEN_INPUTS.map(|name| graph.input(name, DType::I64, ["tokens"]));
    let [lengths, skipped] = SEQUENCE_INPUTS.map(|name| graph.input(name, DType::I64, ["sequences"]));
    let batch = Batch { tokens, types, positions, owners, lengths, skipped };
    let encoder = Encoder { config, graph: &graph, batch, params: Params::new(&graph, store, None) };
    let mut x = graph.scope("embedding", || encoder.embedding())?;
    for layer in 0..config.layers {
        x = graph.scope(&format!("layer{layer}"), || encoder.layer(x, &format!("encoder.layer.{layer}")))?;
    }
    graph.scope("head", || encoder.head(x, &head, reading.pools_prompt))?;

    let function = FUNCTION.into();
    let entry = if classifies { Entry::Rerank { function, reading } } else { Entry::Embed { function, reading } };
    Ok(Package {
        weights: encoder.params.finish()?,
        functions: [(FUNCTION.into(), graph.finish()?)].into(),
        entries: [(entry.task().into(), entry)].into(),
        ..Package::default()
    })
}

/// The [inputs](frit_package::encoder).
#[derive(Clone, Copy)]
struct Batch<'g> {
    tokens: Value<'g>,
    types: Value<'g>,
    positions: Value<'g>,
    owners: Value<'g>,
    lengths: Value<'g>,
    skipped: Value<'g>,
}

impl<'g> Batch<'g> {
    /// Where each sequence's first token is.
    fn starts(self) -> Value<'g> {
        self.lengths.cumsum(0) - self.lengths
    }

    /// Positions from `padding + 1`, which a padding token within the text does not advance.
    fn positions_after(self, padding: i64) -> Value<'g> {
        let counts = (!self.tokens.equal(padding)).cast(DType::I64);
        let so_far = counts.cumsum(0);
        let in_earlier_sequences = (so_far - counts).gather(0, self.starts()).gather(0, self.owners);
        (so_far - in_earlier_sequences) * counts + padding
    }
}

struct Encoder<'g> {
    config: &'g Config,
    graph: &'g Graph,
    batch: Batch<'g>,
    params: Params<'g>,
}

impl<'g> Encoder<'g> {
    fn embedding(&self) -> Result<Value<'g>> {
        let (Config { vocab, token_types, positions, padding, width, .. }, batch) = (*self.config, self.batch);
        let look_up = |table: &str, rows, indices| {
            let name = format!("embeddings.{table}_embeddings");
            self.params.get(&format!("{name}.weight"), &[rows, width]).map(|it| it.gather(0, indices).named(&name))
        };
        let places = padding.map_or(batch.positions, |padding| batch.positions_after(padding as i64));
        let x = look_up("word", vocab, batch.tokens)? + look_up("token_type", token_types, batch.types)?;
        self.norm(x + look_up("position", positions, places)?, "embeddings")
    }

    fn layer(&self, x: Value<'g>, layer: &str) -> Result<Value<'g>> {
        let Config { width, heads, mlp_width, activation, .. } = *self.config;
        let project = |x, part: &str, size| self.params.linear(x, &format!("{layer}.{part}"), size, true);
        let add_and_norm = |y, residual: Value<'g>, part: &str| {
            self.norm(project(y, &format!("{part}.dense"), width)? + residual, &format!("{layer}.{part}"))
        };
        let x = self.graph.scope("attention", || {
            let (lengths, head_dim) = (self.batch.lengths, width / heads);
            let own = |part| project(x, &format!("attention.self.{part}"), width);
            let [q, k, v] = [own("query")?, own("key")?, own("value")?];
            let [q, k, v] = [q, k, v].map(|it| it.reshape(dims![x.dim(0), heads, head_dim]));
            let mixed = q.attention(k, v, lengths, lengths, None, Attention::full((head_dim as f32).sqrt().recip()));
            add_and_norm(mixed.reshape(x.shape()), x, "attention.output")
        })?;
        self.graph
            .scope("mlp", || add_and_norm(activation.apply(project(x, "intermediate.dense", mlp_width)?), x, "output"))
    }

    fn norm(&self, x: Value<'g>, owner: &str) -> Result<Value<'g>> {
        self.params.layer_norm(x, &format!("{owner}.LayerNorm"), self.config.width, self.config.epsilon)
    }
}
