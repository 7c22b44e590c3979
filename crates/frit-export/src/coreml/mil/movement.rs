//! Operations that choose and repeat elements. Only slices and broadcasts take `bool`s.

use frit_ir::Dim;

use super::{Var, arguments, ints};
use crate::coreml::proto::Value;

impl Var<'_> {
    /// The element of a vector of one, for the few parameters that must have no axes.
    pub fn scalar(self) -> Self {
        self.builder.op("squeeze", arguments![x: self, axes: ints([0])], self.dtype(), &[])
    }

    pub fn broadcast(self, shape: &[Dim]) -> Self {
        let (x, shape) = (self.with_rank(shape.len().max(1)), self.builder.sizes.settle_all(shape));
        if shape.is_empty() || x.shape() == shape {
            return x;
        }
        let repeats = Vec::from_iter(shape.iter().zip(x.shape()).map(|(to, from)| to / from));
        self.builder.op("tile", arguments![x: x, reps: self.builder.dims(&repeats)], x.dtype(), &shape)
    }

    pub fn slice(self, axis: usize, start: &Dim, len: &Dim) -> Self {
        if self.builder.sizes.settle(len) == self.shape()[axis] {
            return self;
        }
        Self::beneath(&[self], |x, places| {
            let with = |mut dims: Vec<Dim>, dim: &Dim| {
                dims[places[axis]] = dim.clone();
                dims
            };
            let vector = |others: i32, dim| self.builder.dims(&with(vec![others.into(); self.rank()], dim));
            let arguments = arguments![x: x[0], begin: vector(0, start), size: vector(-1, len)];
            self.builder.op("slice_by_size", arguments, self.dtype(), &with(x[0].shape(), len))
        })
    }

    pub fn concat(parts: &[Self], axis: usize) -> Self {
        Self::beneath(parts, |parts, places| {
            let (axis, mut shape) = (places[axis], parts[0].shape());
            shape[axis] = parts.iter().fold(0.into(), |sum: Dim, part| sum + &part.shape()[axis]);
            let arguments = arguments![values: parts, axis: axis as i32, interleave: false];
            parts[0].builder.op("concat", arguments, parts[0].dtype(), &shape)
        })
    }

    /// With so many entries of `value` before and after each axis. A negative number cuts entries off.
    pub fn pad(self, amounts: &[[Dim; 2]], value: f64) -> Self {
        let added =
            self.builder.sizes.settle_all(&Vec::from_iter(amounts.as_flattened().iter().map(|it| it.at_least(0))));
        let shape =
            Vec::from_iter(self.shape().iter().zip(added.chunks(2)).map(|(len, ends)| len + &ends[0] + &ends[1]));
        let mut padded = self;
        if added.iter().any(|amount| *amount != 0.into()) {
            let (pad, value) = (self.builder.dims(&added), Value::numbers(self.dtype(), &[], [value]));
            let arguments = arguments![x: self, pad: pad, mode: "constant", constant_val: value];
            padded = self.builder.op("pad", arguments, self.dtype(), &shape);
        }
        amounts.iter().zip(self.shape()).enumerate().fold(padded, |x, (axis, ([before, after], len))| {
            x.slice(axis, &(before * -1).at_least(0), &(len + before + after))
        })
    }

    /// Unless Core ML is told to `validate` the indices, one that is out of range gives any value.
    pub fn gather(self, axis: usize, indices: Self, validate: bool) -> Self {
        let gather = |x: Self, axis: usize| {
            let mut shape = x.shape();
            shape.splice(axis..=axis, indices.shape());
            let arguments =
                arguments![x: x, indices: indices, axis: axis as i32, batch_dims: 0, validate_indices: validate];
            self.builder.op("gather", arguments, x.dtype(), &shape)
        };
        if indices.rank() > 1 {
            gather(self, axis)
        } else {
            Self::beneath(&[self], |x, places| gather(x[0], places[axis]))
        }
    }

    /// From each row, what the same row of `indices` names.
    pub fn pick(self, indices: Self, validate: bool) -> Self {
        let arguments = arguments![x: self, indices: indices, axis: self.rank() as i32 - 1, validate_indices: validate];
        self.builder.op("gather_along_axis", arguments, self.dtype(), &indices.shape())
    }

    /// Along the first axis, in no certain order.
    pub fn scatter(self, indices: Self, updates: Self, mode: &str, validate: bool) -> Self {
        let arguments =
            arguments![data: self, indices: indices, updates: updates, axis: 0, mode: mode, validate_indices: validate];
        self.builder.op("scatter", arguments, self.dtype(), &self.shape())
    }
}
