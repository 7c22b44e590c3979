//! Averaging a batch's gradients over the ranks, each of which has seen a part of it.

use frit_base::{Result, ensure};
use frit_cluster::Cluster;
use frit_engine::Tensors;
use frit_ir::{Executor, Function, Tensor, View};

use crate::update::Controls;
use crate::{LOSS, WEIGHT};

/// The gradients in one all-reduce: enough to hide a link's latency, and few enough for MPI's buffers.
const BUCKET: usize = 4 << 20;

pub(crate) struct Peers {
    pub cluster: Cluster,
    /// The first of a step's [halves](crate::update::halves).
    pub backward: Box<dyn Executor>,
    /// The place of its first gradient among its outputs, and the shape of each.
    first: usize,
    shapes: Vec<Vec<usize>>,
    /// The averaged gradients end to end, and then the loss and its weight.
    averages: Vec<f32>,
}

impl Peers {
    /// The `backward` function has so many outputs before its gradients.
    pub fn new(cluster: Cluster, backward: &Function, executor: Box<dyn Executor>, first: usize) -> Self {
        let shapes = backward.outputs[first..].iter().map(|&(_, id)| backward.ty(id).sizes().unwrap_or_default());
        Self { cluster, backward: executor, first, shapes: shapes.collect(), averages: Vec::new() }
    }

    /// Averages the gradients that came with this rank's `outputs`, whose loss and weight become those of all ranks.
    /// Without an output `weight`, the rank counts by its number of `examples`.
    pub fn average(&mut self, outputs: Result<Tensors>, examples: usize, controls: Controls) -> Result<Tensors> {
        let number = |outputs: &Tensors, name| outputs.get(name).map(|tensor| tensor.to_f64()[0]);
        // As bits, since a loss may be NaN.
        let own = outputs.as_ref().map_err(Clone::clone).map(|outputs| {
            [number(outputs, LOSS).unwrap_or(0.0), number(outputs, WEIGHT).unwrap_or(examples as f64)].map(f64::to_bits)
        });
        let doing = format!("batch {} of update {}", controls.pending + 1, controls.done + 1);
        let all = Vec::from_iter(self.cluster.gather(&doing, own)?.into_iter().map(|bits| bits.map(f64::from_bits)));
        let total: f64 = all.iter().map(|[_, weight]| weight).sum();
        ensure!(all.iter().all(|&[_, weight]| weight >= 0.0) && total.is_finite(), Numeric, "{doing} weighs {total}");
        let share = |weight: f64| if total > 0.0 { weight / total } else { 1.0 / all.len() as f64 };
        // The mean of nothing is NaN, so a part without weight is left out and not multiplied by zero.
        let weighed = |value: f64, share: f64| if share > 0.0 { value * share } else { 0.0 };

        let own = share(all[self.cluster.rank()][1]);
        self.averages.clear();
        for place in self.first..self.first + self.shapes.len() {
            let gradient = self.backward.output(place).values::<f32>()?;
            self.averages.extend(gradient.iter().map(|&value| weighed(value.into(), own) as f32));
        }
        self.averages.chunks_mut(BUCKET).try_for_each(|bucket| self.cluster.sum(bucket))?;

        let (mut outputs, loss) =
            (outputs?, all.iter().map(|&[loss, weight]| weighed(loss, share(weight))).sum::<f64>());
        self.averages.extend([loss as f32, if outputs.contains_key(WEIGHT) { total as f32 } else { 1.0 }]);
        for (name, value) in [(LOSS, loss), (WEIGHT, total)] {
            outputs.entry(name.into()).and_modify(|own| *own = Tensor::from_f64(own.dtype(), own.shape(), [value]));
        }
        Ok(outputs)
    }

    /// What the second half of a step takes between the state and the controls.
    pub fn averages(&self) -> impl Iterator<Item = View<'_>> {
        let (shapes, mut rest) = (self.shapes.iter().map(Vec::as_slice).chain([&[][..]; 2]), &self.averages[..]);
        shapes.filter_map(move |shape| Some(View::new(shape, rest.split_off(..shape.iter().product())?)))
    }
}
