//! Classification losses.

use frit_base::Result;
use frit_ir::{DType, Value, dims};

use super::Rule::{self, Many, One};
use super::common::{choice, dims_from, flatten_from, number, pick_along, widen};
use super::normalize::log_softmax;
use crate::onnx::node::Node;

pub const OPS: &[(&str, Rule)] = &[
    ("NegativeLogLikelihoodLoss", One(|n| loss(n, widen(n.input(0)?)))),
    ("SoftmaxCrossEntropyLoss", Many(cross_entropy)),
];

#[derive(Clone, Copy)]
enum Total {
    Mean,
    Sum,
    None,
}

fn cross_entropy<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let scores = n.input(0)?;
    let log_probabilities = log_softmax(widen(scores), 1);
    Ok(vec![loss(n, log_probabilities)?, log_probabilities.cast(scores.dtype())])
}

fn loss<'g>(n: &Node<'g>, log_probabilities: Value<'g>) -> Result<Value<'g>> {
    let [x, labels] = n.inputs()?;
    let labels = n.conform(labels.cast(DType::I64), &[dims![x.dim(0)], dims_from(x, 2)].concat());
    let ignored = match n.find::<i64>("ignore_index")? {
        Some(label) => labels.equal(label),
        None => n.full(DType::Bool, &labels.shape(), 0.0),
    };
    let labels = ignored.select(0, labels);
    let weights = n.optional(2).map_or_else(|| number(log_probabilities, 1.0), |each| widen(each).gather(0, labels));
    let losses = ignored.select(0, -pick_along(log_probabilities, 1, labels.unsqueeze(1)).squeeze(1) * weights);
    let sum = |x| flatten_from(x, 0).sum(0).squeeze(0);
    let total = match choice(n, "reduction", &[("mean", Total::Mean), ("sum", Total::Sum), ("none", Total::None)])? {
        Total::Mean => sum(losses) / sum(ignored.select(0, weights)),
        Total::Sum => sum(losses),
        Total::None => losses,
    };
    Ok(total.cast(x.dtype()))
}
