//! Steps that later ones may undo.
//!
//! An operation on a transposed value is done on its source, and the transpose follows. So images stay channels-first
//! from one convolution to the next, and no reduction reads a transpose. What nothing reads is dropped at the end.

use frit_ir::Dim;

use super::{Origin, Var, arguments, ints};
use crate::coreml::proto::DataType;

impl Var<'_> {
    /// A value of no axes has the shape `[1]`.
    pub fn reshape(self, shape: &[Dim]) -> Self {
        let shape = if shape.is_empty() { vec![1.into()] } else { self.builder.sizes.settle_all(shape) };
        match self.entry().origin {
            _ if shape == self.shape() => self,
            Origin::Reshaped(at) => Self { at, ..self }.reshape(&shape),
            Origin::Widened(at) => Self { at, ..self }.reshape(&shape).cast(self.dtype()),
            _ => {
                let (mut wanted, varies) = (shape.clone(), |dim: &&mut Dim| dim.as_number().is_none());
                if let [only] = &mut Vec::from_iter(wanted.iter_mut().filter(varies))[..] {
                    **only = (-1).into();
                }
                let arguments = arguments![x: self, shape: self.builder.dims(&wanted)];
                self.builder.op("reshape", arguments, self.dtype(), &shape).with_origin(Origin::Reshaped(self.at))
            }
        }
    }

    /// With leading axes of size 1.
    pub fn with_rank(self, rank: usize) -> Self {
        self.reshape(&[vec![1.into(); rank - self.rank()], self.shape()].concat())
    }

    pub fn transpose(self, axes: &[usize]) -> Self {
        if let Some((source, first)) = self.source() {
            return source.transpose(&Vec::from_iter(axes.iter().map(|&axis| first[axis])));
        }
        let from = self.shape();
        let shape = Vec::from_iter(axes.iter().map(|&axis| from[axis].clone()));
        let moved = match axes.iter().filter(|&&axis| from[axis] != 1.into()).is_sorted() {
            true if shape == from => return self,
            true => self.reshape(&shape),
            false => self.builder.op("transpose", arguments![x: self, perm: ints(axes.to_vec())], self.dtype(), &shape),
        };
        moved.with_origin(Origin::Transposed(self.at, axes.to_vec()))
    }

    /// Core ML's own cast, which says nothing of fractions and of numbers out of range.
    pub fn cast(self, to: DataType) -> Self {
        let name = match (to, self.entry().origin) {
            _ if to == self.dtype() => return self,
            (DataType::Bool, _) => return self.not_equal(0.0),
            (_, Origin::Transposed(at, axes)) => return Self { at, ..self }.cast(to).transpose(&axes),
            (DataType::Float16, Origin::Widened(at)) => return Self { at, ..self },
            (DataType::Float16, _) => "fp16",
            (DataType::Float32, _) => "fp32",
            _ => "int32",
        };
        let cast = self.builder.op("cast", arguments![x: self, dtype: name], to, &self.shape());
        let widens = (self.dtype(), to) == (DataType::Float16, DataType::Float32);
        if widens { cast.with_origin(Origin::Widened(self.at)) } else { cast }
    }

    /// What this is a transpose of, and the order of its axes.
    pub fn source(self) -> Option<(Self, Vec<usize>)> {
        if let Origin::Transposed(at, axes) = self.entry().origin { Some((Self { at, ..self }, axes)) } else { None }
    }

    /// Applies an operation that keeps the axes, in the layout that the widest operand had before it was transposed.
    /// `operation` is told where each axis then is.
    pub fn beneath(operands: &[Self], operation: impl FnOnce(&[Self], &[usize]) -> Self) -> Self {
        let rank = operands.iter().map(|x| x.rank()).max().unwrap_or(0);
        let width = |x: &Self| x.shape().iter().filter(|&dim| *dim != 1.into()).count();
        let leads = |x: &&Self| x.rank() == rank && operands.iter().all(|other| width(other) <= width(x));
        let Some((_, axes)) = operands.iter().filter(leads).find_map(|x| x.source()) else {
            return operation(operands, &Vec::from_iter(0..rank));
        };
        let mut back = Vec::from_iter(0..rank);
        back.sort_by_key(|&axis| axes[axis]);
        let moved = |&x: &Self| if x.shape() == [1.into()] { x } else { x.with_rank(rank).transpose(&back) };
        operation(&Vec::from_iter(operands.iter().map(moved)), &axes).transpose(&axes)
    }
}
