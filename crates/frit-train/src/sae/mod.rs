//! Sparse autoencoders on one value of a model: the top-k kind of Gao and others (2024).

mod probe;
mod splice;
mod values;

use frit_base::{Context, Result, ensure, error};
use frit_engine::Tensors;
use frit_ir::{DType, Dim, Function, Graph, Id, Tensor, Value, Weights, dims};
use frit_package::{Entry, Package};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub use self::splice::{Use, splice};
pub use self::values::values;
use crate::{LOSS, WEIGHT};

/// The input of an autoencoder's package, and its outputs.
const ACTIVATIONS: &str = "activations";
const FEATURES: &str = "features";
const RECONSTRUCTION: &str = "reconstruction";

/// The keys under which its card names the value and the model.
const VALUE: &str = "sae.value";
const MODEL: &str = "sae.model";

const PARAMS: [&str; 4] = ["sae.encoder", "sae.threshold", "sae.decoder", "sae.center"];

/// The defaults: features for each element of the value, and how many are active.
const EXPANSION: usize = 8;
const ACTIVE: usize = 32;
/// The most numbers in the encoder.
const MAX_SIZE: usize = 1 << 30;
/// Keeps a row of zeros from dividing by zero.
const TINY: f32 = 1e-12;

/// What autoencoder to train.
#[derive(Clone, Debug, Default)]
pub struct Sae {
    /// One of the names of [`values`].
    pub value: String,
    /// How many features it has.
    pub features: Option<usize>,
    /// How many of them a row may use.
    pub active: Option<usize>,
    /// Draws the first weights.
    pub seed: u64,
}

/// A loss with the inputs of `model`, and the first values of its new params, which alone are to be trained.
pub fn objective(model: &Function, sae: &Sae) -> Result<(Function, Weights)> {
    let (value, sizes) = sae.locate(model)?;
    let graph = Graph::from(values::up_to(model, value)?);
    graph.scope("sae", || {
        let (x, _) = normalized(rows(graph.value(value)));
        let (_, rebuilt) = sizes.autoencode(x);
        let [left, variance, all] = [rebuilt - x, x - x.mean(0), x].map(|x| (x * x).sum(1).sum(0).reshape(dims![]));
        // Rows that are all alike, as one alone is, have no variance to measure against.
        graph.output(LOSS, left / variance.greater(all * 1e-6).select(variance, all + 1.0));
        graph.output(WEIGHT, graph.size(x.dim(0)).cast(DType::F32));
    });

    let Sizes { width, features, .. } = sizes;
    let random = &mut ChaCha8Rng::seed_from_u64(sae.seed);
    let directions = (0..features * width).map(|_| random.random_range(-1.0..1.0)).collect();
    let directions = Tensor::new(&[features, width], unit_rows(directions, width))?;
    let zeros = |len| Tensor::vector(vec![0.0f32; len]);
    let first = [directions.clone(), zeros(features), directions, zeros(width)];
    Ok((frit_opt::prune(&graph.finish()?)?, PARAMS.into_iter().map(String::from).zip(first.map(Into::into)).collect()))
}

/// The autoencoder with the `trained` params of its [`objective`], as a package that runs by itself.
pub fn package(model: &Package, sae: &Sae, mut trained: Tensors) -> Result<Package> {
    let function = model.function(model.main_entry()?.function())?;
    let (value, sizes) = sae.locate(function)?;
    let graph = Graph::new();
    let (x, scale) = normalized(graph.input(ACTIVATIONS, DType::F32, dims!["rows", sizes.width]));
    let (features, rebuilt) = sizes.autoencode(x);
    graph.output(FEATURES, features);
    graph.output(RECONSTRUCTION, rebuilt * scale);

    let mut package = Package::default();
    for name in PARAMS {
        let tensor = trained.remove(name).ok_or_else(|| error!(Input, "param '{name}' was not trained"))?;
        let unit = || Tensor::new(tensor.shape(), unit_rows(tensor.values()?.to_vec(), sizes.width));
        package.weights.insert(name.into(), if name == PARAMS[2] { unit()? } else { tensor }.into());
    }
    package.functions.insert("run".into(), graph.finish()?);
    package.entries.insert("run".into(), Entry::Run { function: "run".into() });
    package.card.architecture = Some("sparse-autoencoder".into());
    package.card.metadata.insert(VALUE.into(), sae.value.clone());
    package.card.metadata.insert("sae.active".into(), sizes.active.to_string());
    package.card.metadata.extend(model.card.name.clone().map(|name| (MODEL.into(), name)));
    probe::record(&mut package, model, value).at(|| format!("the value '{}'", sae.value))?;
    Ok(package)
}

impl Sae {
    fn locate(&self, model: &Function) -> Result<(Id, Sizes)> {
        let (value, width) = values::find(model, &self.value)?;
        let features = self.features.unwrap_or(width.saturating_mul(EXPANSION));
        let active = self.active.unwrap_or(ACTIVE.min(width.div_ceil(2)).min(features));
        ensure!(features > 0, Input, "an autoencoder needs at least one feature");
        ensure!((1..=features).contains(&active), Input, "1 to {features} features can be active, not {active}");
        ensure!(
            features.saturating_mul(width) <= MAX_SIZE,
            Limit,
            "a value of {width} elements can have {} features, not {features}",
            MAX_SIZE / width
        );
        Ok((value, Sizes { width, features, active }))
    }
}

#[derive(Clone, Copy)]
struct Sizes {
    width: usize,
    features: usize,
    active: usize,
}

impl Sizes {
    /// The features of some normalized rows, and the rows that they decode to.
    fn autoencode(self, x: Value<'_>) -> (Value<'_>, Value<'_>) {
        let Self { width, features, active } = self;
        let shapes: [&[usize]; 4] = [&[features, width], &[features], &[features, width], &[width]];
        let [encoder, threshold, decoder, center] =
            std::array::from_fn(|at| x.graph().param(PARAMS[at], DType::F32, shapes[at].iter().copied()));
        let scores = ((x - center).linear(encoder) - threshold).relu();
        let least = scores.pick(scores.argsort(true).slice(1, active - 1, 1));
        let features = scores.less(least).select(0.0, scores);
        // Dividing here keeps the rows of unit length under any optimizer.
        (features, features.matmul(decoder / ((decoder * decoder).sum(1) + TINY).sqrt()) + center)
    }
}

/// All axes but the last as one.
fn rows(x: Value<'_>) -> Value<'_> {
    let mut outer = x.shape();
    outer.pop();
    x.reshape([Dim::product(&outer), x.dim(-1)])
}

/// Each row over its root mean square, and that. A first token's can be a hundred times the others', and would
/// otherwise be all that is learnt.
fn normalized(x: Value<'_>) -> (Value<'_>, Value<'_>) {
    let scale = ((x * x).mean(1) + TINY).sqrt();
    (x / scale, scale)
}

fn unit_rows(mut values: Vec<f32>, width: usize) -> Vec<f32> {
    for row in values.chunks_mut(width) {
        let length = (row.iter().map(|value| value * value).sum::<f32>() + TINY).sqrt();
        row.iter_mut().for_each(|value| *value /= length);
    }
    values
}
