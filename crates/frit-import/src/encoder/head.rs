//! From the hidden state of each token to one row for each sequence.

use frit_base::Result;
use frit_ir::{DType, Op, Reduction, Value, dims};
use frit_package::encoder::{EMBEDDING, HIDDEN, LOGITS, SCORES};

use super::pipeline::{Head, Pooling, Squash, Stage};
use super::{Batch, Encoder};

/// The shortest length that a vector is divided by.
const MIN_LENGTH: f32 = 1e-12;

/// Each row over its length.
pub fn unit_length(x: Value<'_>) -> Value<'_> {
    x / (x * x).sum(1).sqrt().maximum(MIN_LENGTH)
}

impl<'g> Encoder<'g> {
    /// Declares the outputs.
    pub(super) fn head(&self, x: Value<'g>, head: &Head, pools_prompt: bool) -> Result<()> {
        match head {
            Head::Classifier { labels, squash } => {
                let [inner, outer] = self.config.names.classifier;
                let first = self.params.linear(x.gather(0, self.batch.starts()), inner, self.config.width, true)?;
                let logits = self.params.linear(first.tanh(), outer, *labels, true)?;
                self.graph.output(LOGITS, logits);
                self.graph.output(SCORES, squash.apply(logits));
            }
            Head::Embedding { poolings, stages } => {
                let pooled = poolings.iter().map(|&pooling| self.batch.pool(x, pooling, pools_prompt));
                let joined = pooled.reduce(|joined, next| joined.concat(&[next], 1)).unwrap_or(x);
                self.graph.output(EMBEDDING, stages.iter().try_fold(joined, |y, stage| self.stage(y, stage))?);
                self.graph.output(HIDDEN, x);
            }
        }
        Ok(())
    }

    fn stage(&self, x: Value<'g>, stage: &Stage) -> Result<Value<'g>> {
        Ok(match *stage {
            Stage::Dense { ref folder, outputs, bias, squash } => {
                squash.apply(self.params.linear(x, &format!("{folder}/linear"), outputs, bias)?)
            }
            Stage::Normalize => unit_length(x),
            Stage::Truncate(dimensions) => x.slice(1, 0, dimensions.min(self.params.width(x)?)),
        })
    }
}

impl<'g> Batch<'g> {
    fn pool(self, x: Value<'g>, pooling: Pooling, pools_prompt: bool) -> Value<'g> {
        let column = |numbers: Value<'g>| numbers.cast(DType::F32).unsqueeze(1);
        // A sequence's rows are combined in their order, so those beside it cannot change its bits.
        let combine = |rows: Value<'g>, kind, neutral: f32| {
            let is_text = || self.positions.greater_equal(self.skipped.gather(0, self.owners)).unsqueeze(1);
            let rows = if pools_prompt { rows } else { is_text().select(rows, neutral) };
            let start = x.graph().scalar(DType::F32, neutral.into()).broadcast(dims![self.lengths.dim(0), rows.dim(1)]);
            start.scatter(self.owners, rows, Some(kind))
        };
        let (sum, count) = (|rows| combine(rows, Reduction::Sum, 0.0), || column(self.lengths - self.skipped));
        match pooling {
            Pooling::First => x.gather(0, self.starts() + self.skipped),
            Pooling::Last => x.gather(0, self.lengths.cumsum(0) - 1),
            Pooling::Max => combine(x, Reduction::Max, f32::NEG_INFINITY),
            Pooling::Mean => sum(x) / count(),
            Pooling::OverRoot => sum(x) / count().sqrt(),
            Pooling::Weighted => {
                let weights = column(self.positions + 1);
                sum(x * weights) / sum(weights)
            }
        }
    }
}

impl Squash {
    fn apply(self, x: Value<'_>) -> Value<'_> {
        self.0.map_or(x, |kind| x.graph().apply(Op::Unary { kind }, &[x]))
    }
}
