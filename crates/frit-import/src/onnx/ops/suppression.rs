//! Non-maximum suppression: keeping the best of the boxes that overlap.

use frit_base::Result;
use frit_ir::{DType, Value, dims};

use super::Rule::{self, One};
use super::common::{flatten_from, index_along};
use super::reduce::position;
use crate::onnx::node::{Node, scalar};

pub const OPS: &[(&str, Rule)] = &[("NonMaxSuppression", One(suppress))];

const NEVER: i64 = i64::MAX;

/// Each trip keeps the best box that is left in every class of every image, and drops those that it covers.
fn suppress<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [boxes, scores] = n.inputs()?;
    let [batch, classes, count] = n.shape(scores)?;
    let boxes = n.conform(boxes, &dims![&batch, &count, 4]).unsqueeze(1);
    let (first, second) = (boxes.slice(3, 0, 2), boxes.slice(3, 2, 2));
    let (low, high) = match n.get("center_point_box", false)? {
        true => (first - second / 2.0, first + second / 2.0),
        false => (first.minimum(second), first.maximum(second)),
    };
    let setting = |index| n.optional(index).filter(|value| value.ty().count() != 0.into()).map(scalar);
    let limit = setting(2).unwrap_or_else(|| n.graph.size(0)).minimum(count.clone());
    let tolerated = setting(3).unwrap_or_else(|| n.graph.scalar(boxes.dtype(), 0.0));
    let left = setting(4).map_or_else(|| scores.equal(scores), |least| scores.greater(least));

    let (trip, kept_at) = (n.graph.size(0), n.graph.size(NEVER).broadcast(scores.shape()));
    let arguments = [trip, left, kept_at, scores, low, high, limit, tolerated];
    let kept_at = n.graph.repeat(trip.less(limit), &arguments, |arguments| {
        let [trip, left, kept_at, scores, low, high, limit, tolerated] = std::array::from_fn(|index| arguments[index]);
        let rivals = left.select(scores, f32::NEG_INFINITY);
        let best = (left & rivals.equal(rivals.max(2))).cast(DType::U8);
        let is_best = left & position(best, best.max(2), 2, false).equal(index_along(scores, 2));
        let [best_low, best_high] = [low, high].map(|corner| is_best.unsqueeze(3).select(corner, 0).sum(2));
        let shared = area(low.maximum(best_low), high.minimum(best_high));
        let covered = (shared / (area(low, high) + area(best_low, best_high) - shared)).greater(tolerated);
        let left = left & !is_best & !(covered & shared.greater(0));
        let goes_on = flatten_from(left.cast(DType::U8), 0).max(0).squeeze(0).equal(1) & (trip + 1).less(limit);
        vec![goes_on, trip + 1, left, is_best.select(trip, kept_at)]
    })[2];

    let is_kept = kept_at.less(NEVER);
    let list = index_along(scores, 0) * classes.clone() + index_along(scores, 1);
    let order = flatten_from(is_kept.select(list * count.clone() + kept_at, NEVER), 0).argsort(false);
    let kept = order.slice(0, 0, n.measure(flatten_from(is_kept.cast(DType::I64), 0).sum(0))).unsqueeze(1);
    Ok((kept / (&classes * &count)).concat(&[kept / count.clone() % classes, kept % count], 1))
}

fn area<'g>(low: Value<'g>, high: Value<'g>) -> Value<'g> {
    (high - low).relu().product(3).squeeze(3)
}
