//! Finding the matmuls of a function by the names of their weights.

use std::collections::{BTreeMap, BTreeSet};

use frit_base::{Result, error};
use frit_ir::{Binary, DType, Function, Id, Node, Op, Tensor, Weight, Weights};

/// A named matrix that `f32` activations are multiplied by.
pub(crate) struct Matrix {
    /// The place of its param or constant.
    pub leaf: usize,
    /// Whether it is stored as `[inputs, outputs]`.
    pub flipped: bool,
    pub outputs: usize,
    pub inputs: usize,
    /// The places of the matmuls.
    pub products: Vec<usize>,
}

/// What a bake to a budget puts before a matmul: `hadamard(x * factors)`.
#[derive(PartialEq)]
pub(crate) struct Rotation<'a> {
    pub factors: &'a Tensor,
    pub block: usize,
}

/// Every matrix of a function. One that is read both ways round counts only as its first matmul reads it.
pub(crate) fn matrices(function: &Function) -> BTreeMap<&str, Matrix> {
    let mut found = BTreeMap::new();
    for (index, node) in function.nodes().iter().enumerate() {
        let Op::MatMul { transposed, .. } = node.op else { continue };
        let (id, turned) = stored(function, node.inputs[1]);
        let (leaf, flipped) = (function.node(id), turned == transposed);
        if let (Op::Param { .. } | Op::Constant { .. }, Some(name)) = (&leaf.op, leaf.title())
            && let Some(&[rows @ (1..), columns @ (1..)]) = leaf.types[0].sizes().as_deref()
            && leaf.types[0].dtype.is_float()
            && node.types[0].dtype == DType::F32
        {
            let (outputs, inputs) = if flipped { (columns, rows) } else { (rows, columns) };
            let first = Matrix { leaf: id.node, flipped, outputs, inputs, products: Vec::new() };
            let matrix: &mut Matrix = found.entry(&**name).or_insert(first);
            matrix.products.extend(((matrix.leaf, matrix.flipped) == (id.node, flipped)).then_some(index));
        }
    }
    found
}

/// The value that `id` is a cast or a transpose of, and whether that has its two axes the other way round.
pub(crate) fn stored(function: &Function, mut id: Id) -> (Id, bool) {
    let mut turned = false;
    loop {
        match &function.node(id).op {
            Op::Transpose { axes } if axes == &[1, 0] => turned = !turned,
            Op::Cast { .. } => {}
            _ => return (id, turned),
        }
        id = function.node(id).inputs[0];
    }
}

/// The value of the param or constant at `place`.
pub(crate) fn value<'a>(function: &'a Function, weights: &'a Weights, place: usize) -> Result<&'a Weight> {
    let node = &function.nodes()[place];
    let value = function.constant(Id::of(place)).or_else(|| weights.get(&**node.title()?));
    value.filter(|value| value.ty() == node.types[0]).ok_or_else(|| error!(Input, "{} has no value", node.describe()))
}

/// If `id` is a value times a rotation's factors, those two.
fn scaled(function: &Function, id: Id) -> Option<(Id, &Tensor)> {
    let Node { op: Op::Binary { kind: Binary::Mul }, inputs, .. } = function.node(id) else { return None };
    let Node { op: Op::Cast { .. }, inputs: cast, .. } = function.node(inputs[1]) else { return None };
    let Weight::Dense(factors) = function.constant(cast[0])? else { return None };
    (factors.dtype() == DType::I8 && factors.shape().len() == 1).then_some((inputs[0], factors))
}

/// The activations that `x` was rotated from, and the rotations in the order in which they apply.
pub(crate) fn unrotated(function: &Function, mut x: Id) -> (Id, Vec<Rotation<'_>>) {
    let mut rotations = Vec::new();
    while let Node { op: Op::Hadamard { block }, inputs, .. } = function.node(x)
        && let Some((before, factors)) = scaled(function, inputs[0])
        && function.ty(before) == function.ty(x)
    {
        rotations.insert(0, Rotation { factors, block: *block });
        x = before;
    }
    (x, rotations)
}

/// The names of the weights that are stored in a rotated basis.
pub(crate) fn rotated(function: &Function) -> BTreeSet<&str> {
    let weight = |(index, node): (usize, &Node)| match node.op {
        Op::MatMul { .. } | Op::RoutedMatMul { .. } => {
            (!unrotated(function, node.inputs[0]).1.is_empty()).then_some(node.inputs[1])
        }
        // The rows of a table are rotated back.
        _ => {
            let turned = function.node(scaled(function, Id::of(index))?.0);
            let rows = function.node(*turned.inputs.first()?);
            matches!((&turned.op, &rows.op), (Op::Hadamard { .. }, Op::Gather { .. })).then(|| rows.inputs[0])
        }
    };
    function
        .nodes()
        .iter()
        .enumerate()
        .filter_map(weight)
        .filter_map(|id| Some(&**function.node(id).title()?))
        .collect()
}
