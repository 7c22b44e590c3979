//! Random numbers, as a hash of the run's seed, the node and the element's place. So a graph stays a pure function.

use frit_base::{Result, checksum, error};
use frit_ir::{DType, Dim, Value};
use frit_package::voice::SEED;

use super::Rule::{self, One};
use crate::onnx::node::Node;
use crate::onnx::proto::ModelProto;

pub const OPS: &[(&str, Rule)] = &[
    ("RandomNormal", One(|n| shaped(n, normal))),
    ("RandomUniform", One(|n| shaped(n, uniform))),
    ("RandomNormalLike", One(|n| like(n, normal))),
    ("RandomUniformLike", One(|n| like(n, uniform))),
];

/// Makes `f32` numbers of random `u32` ones.
type Distribution = for<'g> fn(&Node<'g>, Value<'g>) -> Result<Value<'g>>;

/// Whether the model's graph or one of its functions draws random numbers.
pub fn needs_seed(model: &ModelProto) -> bool {
    let own = model.graph.iter().flat_map(|graph| &graph.nodes);
    let mut nodes = own.chain(model.functions.iter().flat_map(|function| &function.nodes));
    nodes.any(|node| OPS.iter().any(|(op, _)| node.op == *op))
}

fn shaped<'g>(n: &Node<'g>, distribution: Distribution) -> Result<Value<'g>> {
    let shape = n.need::<Vec<usize>>("shape")?.into_iter().map(Dim::from).collect();
    draw(n, distribution, shape, DType::F32)
}

fn like<'g>(n: &Node<'g>, distribution: Distribution) -> Result<Value<'g>> {
    n.input(0).and_then(|x| draw(n, distribution, x.shape(), x.dtype()))
}

fn draw<'g>(n: &Node<'g>, distribution: Distribution, shape: Vec<Dim>, dtype: DType) -> Result<Value<'g>> {
    let site = n.scope.site;
    let seed = site.translation.seed.get().filter(|_| site.every_run).map(|id| n.graph.value(id));
    let seed = seed.ok_or_else(|| error!(Unsupported, "'{SEED}' does not reach into a branch or a loop"))?;
    let stream = checksum::sum(format!("{} {}", n.place, n.get("seed", 0f32)?).as_bytes()) as u32;
    let offset = mix(seed.cast(DType::U32) ^ word(seed, stream));
    let key = mix(seed.shift_right(32).cast(DType::U32) + offset);
    let bits = mix(mix(n.graph.iota(Dim::product(&shape)).cast(DType::U32) + offset) ^ key);
    Ok(distribution(n, bits)?.reshape(shape).cast(n.get("dtype", dtype)?))
}

fn word(beside: Value<'_>, value: u32) -> Value<'_> {
    beside.graph().scalar(DType::U32, value.into())
}

/// A permutation of the words in which each bit changes all, with MurmurHash3's factors.
fn mix(x: Value<'_>) -> Value<'_> {
    let x = (x ^ x.shift_right(16)) * word(x, 0x85eb_ca6b);
    let x = (x ^ x.shift_right(13)) * word(x, 0xc2b2_ae35);
    x ^ x.shift_right(16)
}

/// From 0 to just below 1.
fn fraction(bits: Value<'_>) -> Value<'_> {
    bits.shift_right(8).cast(DType::F32) * 0.5f32.powi(24)
}

fn uniform<'g>(n: &Node<'g>, bits: Value<'g>) -> Result<Value<'g>> {
    let (low, high) = (n.get("low", 0f32)?, n.get("high", 1f32)?);
    Ok(fraction(bits) * (high - low) + low)
}

/// By Box and Muller's transform.
fn normal<'g>(n: &Node<'g>, bits: Value<'g>) -> Result<Value<'g>> {
    let (radius, turns) = (((-fraction(bits) + 1.0).log() * -2.0).sqrt(), fraction(mix(bits)));
    Ok(radius * (turns * std::f32::consts::TAU).cos() * n.get("scale", 1f32)? + n.get("mean", 0f32)?)
}
