//! Adding an adapter's pairs into the weights that they adapt.

use std::collections::{BTreeSet, HashMap};

use frit_base::Result;
use frit_ir::{DType, Function, Graph, Id, Interpreter, Op, Tensor, Weight, Weights};
use frit_package::{Package, named_floats};
use frit_quant::ggml::Encoding;
use frit_quant::{Format, Packed};

use crate::products::{self, Matrix, Rotation};
use crate::rebuild::rebuild;

/// Which weights take their pairs in. The sums are `f32`, so nothing is rounded again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    /// None.
    Nothing,
    /// Those that are plain floats.
    Floats,
    /// The quantized ones too.
    All,
}

/// Tells what a model's weights become.
pub(crate) struct Merger<'a> {
    merge: Merge,
    function: &'a Function,
    weights: &'a Weights,
    /// For each param or constant, how many readers it has through casts and transposes.
    readers: Vec<usize>,
    /// The names of the weights that other functions read.
    foreign: BTreeSet<&'a str>,
}

impl Merge {
    pub(crate) fn of<'a>(self, model: &'a Package, main: &str) -> Result<Merger<'a>> {
        let function = model.function(main)?;
        let nodes = function.nodes().iter().enumerate();
        let reading = nodes.filter(|&(index, _)| products::stored(function, Id::of(index)).0.node == index);
        let mut readers = vec![0; function.nodes().len()];
        for &id in reading.flat_map(|(_, node)| &node.inputs).chain(function.outputs.iter().map(|(_, id)| id)) {
            readers[products::stored(function, id).0.node] += 1;
        }
        let others = model.functions.iter().filter(|(name, _)| *name != main);
        let foreign = others.flat_map(|(_, other)| named_floats(other).into_keys()).collect();
        Ok(Merger { merge: self, function, weights: &model.weights, readers, foreign })
    }
}

impl Merger<'_> {
    /// The matrix plus `scale * up @ down`, a row at a time as it is read. One that has other readers, as a head that
    /// is tied to the embedding does, would have to be stored twice, and is not merged.
    pub fn merged(&self, matrix: &Matrix, down: &Tensor, up: &Tensor, scale: f32) -> Result<Option<Packed>> {
        let (function, leaf) = (self.function, &self.function.nodes()[matrix.leaf]);
        let weight = match products::value(function, self.weights, matrix.leaf)? {
            _ if self.merge == Merge::Nothing || leaf.types[0].dtype != DType::F32 => return Ok(None),
            Weight::Dense(tensor) => Encoding::F32.weight(tensor.shape(), tensor.shared_bytes().clone())?,
            Weight::Packed(packed) => packed.clone(),
        };
        let rotations = |&place: &usize| products::unrotated(function, function.nodes()[place].inputs[0]).1;
        let basis = rotations(&matrix.products[0]);
        let is_private = self.readers[matrix.leaf] == matrix.products.len()
            && leaf.title().is_some_and(|name| !self.foreign.contains(&**name))
            && matrix.products.iter().all(|place| rotations(place) == basis);
        if !is_private || self.merge == Merge::Floats && weight.format().plain().is_none() {
            return Ok(None);
        }

        let graph = Graph::new();
        let rotate = |down, &Rotation { factors, block }| {
            frit_ir::Value::hadamard(down / graph.constant(Tensor::clone(factors)).cast(DType::F32), block)
        };
        let (down, up) = (basis.iter().fold(graph.constant(down.clone()), rotate) * scale, graph.constant(up.clone()));
        let [left, right] = if matrix.flipped { [down, up].map(|it| it.transpose([1, 0])) } else { [up, down] };
        graph.output("left", left);
        graph.output("right", right);
        let factors = Interpreter::default().run(&graph.finish()?, &[])?;
        plus_product(weight, factors[0].clone(), factors[1].clone()).map(Some)
    }
}

fn plus_product(weight: Packed, left: Tensor, right: Tensor) -> Result<Packed> {
    let (rank, columns) = (left.shape()[1], weight.columns());
    Packed::derived(&[weight.rows(), columns], Format::F32, move |index, row| {
        let (mut values, mut change) = (vec![0.0f32; columns], vec![0.0f32; columns]);
        weight.decode_row(index, row, &mut values)?;
        for (factor, terms) in left.values::<f32>()?[index * rank..].iter().zip(right.values::<f32>()?.chunks(columns))
        {
            change.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
        }
        row.prepare(&Format::F32, columns);
        let sums = values.iter().zip(&change).map(|(value, change)| (value + change).to_le_bytes());
        row.codes.as_chunks_mut().0.iter_mut().zip(sums).for_each(|(code, sum)| *code = sum);
        Ok(())
    })
}

/// `function` with the `merged` weights at their places, node for node, and the new values of its params.
pub(crate) fn replace(function: &Function, merged: HashMap<usize, Packed>) -> Result<(Function, Weights)> {
    let mut values = Weights::new();
    let replaced = rebuild(function, |new, _, index, mut node| {
        match (&mut node.op, merged.get(&index)) {
            (Op::Param { name, .. }, Some(weight)) => _ = values.insert(name.to_string(), weight.clone().into()),
            (Op::Constant { value }, Some(weight)) => *value = weight.clone().into(),
            (Op::MatMul { int8, .. }, _) => {
                *int8 &= !merged.contains_key(&products::stored(function, node.inputs[1]).0.node);
            }
            _ => {}
        }
        new.push(node)
    })?;
    Ok((replaced, values))
}
