//! A file's tensors as the params of a graph, however the file joins or divides them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use frit_base::{Context, Result, bail, ensure, error};
use frit_ir::{DType, Graph, Tensor, Value, Weight, Weights};
use frit_quant::Packed;

use crate::store::Store;

/// Declares each tensor once, under its own name.
pub struct Params<'g> {
    graph: &'g Graph,
    store: RefCell<Store>,
    /// How the names start of the matrices that are stored as `[inputs, outputs]`.
    transposed: Option<&'g str>,
    /// Pieces of fused tensors that are not yet declared.
    pieces: RefCell<Weights>,
    declared: RefCell<BTreeMap<String, (Value<'g>, Weight)>>,
}

impl<'g> Params<'g> {
    pub fn new(graph: &'g Graph, store: Store, transposed: Option<&'g str>) -> Self {
        Self { graph, store: store.into(), transposed, pieces: RefCell::default(), declared: RefCell::default() }
    }

    /// The tensor `name` as `f32`.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Value<'g>> {
        Ok(self.declare(name, || self.take(name, shape))?.0.cast(DType::F32))
    }

    /// The same for a tensor that is used whole, and not by its rows.
    pub fn dense(&self, name: &str, shape: &[usize]) -> Result<Value<'g>> {
        Ok(self.declare(name, || Ok(self.take(name, shape)?.to_tensor()?.into()))?.0.cast(DType::F32))
    }

    /// `x` through the projection whose tensors are `name.weight` and, if `biased`, `name.bias`.
    pub fn linear(&self, x: Value<'g>, name: &str, outputs: usize, biased: bool) -> Result<Value<'g>> {
        let (tensor, shape) = (format!("{name}.weight"), [outputs, self.width(x)?]);
        let (param, weight) = self.declare(&tensor, || self.take(&tensor, &shape))?;
        let y = x.linear_as(param, &weight).named(name);
        Ok(if biased { y + self.get(&format!("{name}.bias"), &[outputs])? } else { y })
    }

    /// Rows of `width` elements through the layer norm whose tensors are `name.weight` and `name.bias`.
    pub fn layer_norm(&self, x: Value<'g>, name: &str, width: usize, epsilon: f32) -> Result<Value<'g>> {
        let part = |part| self.get(&format!("{name}.{part}"), &[width]);
        Ok(x.layer_norm(part("weight")?, part("bias")?, epsilon))
    }

    /// `x` through the `chosen` of `count` projections. A checkpoint may hold each as a tensor of its own.
    pub fn routed(
        &self,
        x: Value<'g>,
        name: &str,
        chosen: Value<'g>,
        count: usize,
        outputs: usize,
    ) -> Result<Value<'g>> {
        let (tensor, shape) = (format!("{name}.weight"), [count, outputs, self.width(x)?]);
        let (experts, part) = name.rsplit_once('.').unwrap_or_default();
        let single = |expert| format!("{experts}.{expert}.{part}.weight");
        let (param, weight) = self.declare(&tensor, || {
            if !self.has(&single(0)) {
                return self.take(&tensor, &shape);
            }
            let each = (0..count).map(|expert| self.take_packed(&single(expert), &shape[1..]));
            Ok(Packed::stacked(&each.collect::<Result<Vec<_>>>()?).at(|| format!("tensor '{tensor}'"))?.into())
        })?;
        Ok(x.routed_linear_as(param, chosen, &weight).named(name))
    }

    /// The weights of a depthwise convolution, as `[taps, channels]`. A checkpoint has an axis of size 1 in them.
    pub fn filters(&self, name: &str, channels: usize, taps: usize) -> Result<Value<'g>> {
        let name = format!("{name}.weight");
        let is_matrix = self.store.borrow().get(&name)?.shape.len() == 2;
        let shape: &[usize] = if is_matrix { &[channels, taps] } else { &[channels, 1, taps] };
        let (param, _) = self.declare(&name, || Ok(self.take(&name, shape)?.to_tensor()?.into()))?;
        Ok(param.reshape([channels, taps]).transpose([1, 0]))
    }

    /// If the file has the projection `fused`, puts its `parts` in its place, so that each is a weight that
    /// the compiler can fuse with what follows it. The rows go through all parts `rounds` times.
    pub fn unfuse(
        &self,
        fused: &str,
        parts: &[(String, usize)],
        rounds: usize,
        stack: &[usize],
        inputs: usize,
    ) -> Result<()> {
        let (weight, bias) = (format!("{fused}.weight"), format!("{fused}.bias"));
        if !self.has(&weight) {
            return Ok(());
        }
        let round: usize = parts.iter().map(|(_, rows)| rows).sum();
        let weight = self.take_packed(&weight, &[stack, &[rounds * round, inputs]].concat())?;
        let bias = self.has(&bias).then(|| self.take(&bias, &[rounds * round])?.to_tensor()).transpose()?;
        let (mut pieces, mut start) = (self.pieces.borrow_mut(), 0);
        for (name, len) in parts {
            let rows = (0..rounds).map(|index| index * round + start).map(|first| first..first + len);
            pieces.insert(format!("{name}.weight"), weight.selected(rows.clone())?.into());
            pieces.extend(bias.as_ref().map(|bias| (format!("{name}.bias"), select(bias, rows).into())));
            start += len;
        }
        Ok(())
    }

    /// Makes the weights of a convolution, which have this `shape`, those of a projection.
    pub fn flatten(&self, name: &str, shape: &[usize]) -> Result<()> {
        self.store.borrow_mut().flatten(name, shape)
    }

    /// The size of the last axis.
    pub fn width(&self, x: Value<'g>) -> Result<usize> {
        // After a mistake `x` has no shape, and the graph knows why.
        let unshaped = || self.graph.check().err().unwrap_or_else(|| error!(Graph, "{x:?} has no fixed width"));
        x.ty().shape.last().and_then(|dim| dim.as_size()).ok_or_else(unshaped)
    }

    /// The params' values, or an error if a tensor was not used.
    pub fn finish(self) -> Result<Weights> {
        self.store.into_inner().finish()?;
        if let Some(name) = self.pieces.into_inner().keys().next() {
            bail!(Unsupported, "the model has no use for '{name}', which is part of a fused tensor");
        }
        Ok(self.declared.into_inner().into_iter().map(|(name, (_, weight))| (name, weight)).collect())
    }

    fn declare(&self, name: &str, weight: impl FnOnce() -> Result<Weight>) -> Result<(Value<'g>, Weight)> {
        let mut declared = self.declared.borrow_mut();
        if !declared.contains_key(name) {
            let weight = weight()?;
            let param = self.graph.param(name, weight.dtype(), weight.shape().iter().copied());
            declared.insert(name.into(), (param, weight));
        }
        Ok(declared[name].clone())
    }

    fn has(&self, name: &str) -> bool {
        self.pieces.borrow().contains_key(name) || self.store.borrow().has(&self.stored_name(name))
    }

    /// `transformers` keeps stacks of experts without `.weight`, and MLX keeps them under `switch_mlp`.
    fn stored_name(&self, name: &str) -> String {
        let spellings = [name, name.trim_end_matches(".weight"), &name.replace(".experts.", ".switch_mlp.")];
        spellings.into_iter().find(|name| self.store.borrow().has(name)).unwrap_or(name).into()
    }

    fn take(&self, name: &str, shape: &[usize]) -> Result<Weight> {
        if let Some(piece) = self.pieces.borrow_mut().remove(name) {
            ensure!(piece.shape() == shape, Format, "'{name}' has the shape {:?}, not {shape:?}", piece.shape());
            return Ok(piece);
        }
        let (name, mut store) = (self.stored_name(name), self.store.borrow_mut());
        match *shape {
            [rows, columns] if self.transposed.is_some_and(|start| name.starts_with(start)) => {
                let stored = packed(store.take(&name, &[columns, rows])?, &name)?;
                stored.transposed().map(Weight::from).at(|| format!("tensor '{name}'"))
            }
            _ => store.take(&name, shape),
        }
    }

    fn take_packed(&self, name: &str, shape: &[usize]) -> Result<Packed> {
        packed(self.take(name, shape)?, name)
    }
}

fn packed(weight: Weight, name: &str) -> Result<Packed> {
    let Weight::Packed(packed) = weight else { bail!(Format, "the tensor '{name}' is not a matrix") };
    Ok(packed)
}

fn select(vector: &Tensor, ranges: impl Iterator<Item = Range<usize>>) -> Tensor {
    let all = vector.to_f64();
    let values: Vec<f64> = ranges.flat_map(|range| &all[range]).copied().collect();
    Tensor::from_f64(vector.dtype(), &[values.len()], values)
}
