//! How each ONNX op is built from those of the IR.

mod arithmetic;
mod attention;
mod common;
mod convolution;
mod custom;
mod einsum;
mod elementwise;
mod indexing;
mod linear;
mod loss;
mod ngrams;
mod normalize;
mod packed;
mod pooling;
mod quantized;
pub mod random;
mod rearrange;
mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod selection;
mod sequence;
mod shape;
mod signal;
mod slicing;
mod suppression;
mod window;

use std::collections::HashMap;
use std::sync::LazyLock;

use frit_base::Result;
use frit_ir::{Custom, Value};

use super::node::Node;
use super::scope::Item;

/// Builds the outputs of a node. It may leave out the last ones if the node does not want them.
#[derive(Clone, Copy)]
pub enum Rule {
    One(for<'g> fn(&Node<'g>) -> Result<Value<'g>>),
    Many(for<'g> fn(&Node<'g>) -> Result<Vec<Value<'g>>>),
    /// For ops whose outputs need not be tensors.
    Items(fn(&Node<'_>) -> Result<Vec<Item>>),
}

const TABLES: &[&[(&str, Rule)]] = &[
    arithmetic::OPS,
    attention::OPS,
    convolution::OPS,
    einsum::OPS,
    elementwise::OPS,
    indexing::OPS,
    linear::OPS,
    loss::OPS,
    ngrams::OPS,
    normalize::OPS,
    packed::OPS,
    pooling::OPS,
    quantized::OPS,
    random::OPS,
    rearrange::OPS,
    recurrent::OPS,
    reduce::OPS,
    resize::OPS,
    sampling::OPS,
    selection::OPS,
    sequence::OPS,
    shape::OPS,
    signal::OPS,
    slicing::OPS,
    super::control::OPS,
    suppression::OPS,
];

/// The rule for an op, whose name starts with its domain unless that is the standard one.
pub fn find(op: &str) -> Option<Rule> {
    static RULES: LazyLock<HashMap<&str, Rule>> = LazyLock::new(|| TABLES.concat().into_iter().collect());
    // A custom op's name has a domain, so it never hides a standard one.
    let is_custom = op.contains('.') && Custom::find(op).is_ok();
    if is_custom { Some(Rule::Many(custom::apply)) } else { RULES.get(op).copied() }
}
