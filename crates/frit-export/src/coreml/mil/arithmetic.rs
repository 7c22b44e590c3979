//! Core ML's own arithmetic.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Sub};

use frit_ir::{Dim, Reduction};

use super::{Arguments, Var, arguments, ints};
use crate::coreml::proto::DataType;

/// A [`Var`], or a number that takes the type of the one beside it.
pub trait Operand<'b> {
    fn beside(self, other: Var<'b>) -> Var<'b>;
}

impl<'b> Operand<'b> for Var<'b> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'b> Operand<'b> for f64 {
    fn beside(self, other: Var<'b>) -> Var<'b> {
        other.builder.numbers(other.dtype(), &[self])
    }
}

macro_rules! comparisons {
    ($($kind:ident)*) => {$(
        pub fn $kind(self, other: impl Operand<'b>) -> Self {
            self.pairs(stringify!($kind), other.beside(self), DataType::Bool)
        }
    )*};
}

impl<'b> Var<'b> {
    comparisons! { equal not_equal less less_equal greater }

    pub fn unary(self, kind: &str) -> Self {
        self.map(kind, |_| Vec::new())
    }

    /// An operation that keeps the type. `parameters` is told where each axis is.
    pub fn map(self, kind: &str, parameters: impl FnOnce(&[usize]) -> Arguments) -> Self {
        Self::beneath(&[self], |x, places| {
            let arguments = arguments![x: x[0]].into_iter().chain(parameters(places)).collect();
            self.builder.op(kind, arguments, self.dtype(), &x[0].shape())
        })
    }

    pub fn binary(self, kind: &str, other: impl Operand<'b>) -> Self {
        self.pairs(kind, other.beside(self), self.dtype())
    }

    pub fn select(self, a: Self, b: impl Operand<'b>) -> Self {
        Self::beneath(&[self, a, b.beside(a)], |x, _| {
            // The result's shape is inferred from the two choices alone.
            let shape = broadcast(x);
            let b = if broadcast(&x[1..]) == shape { x[2] } else { x[2].broadcast(&shape) };
            self.builder.op("select", arguments![cond: x[0], a: x[1], b: b], a.dtype(), &shape)
        })
    }

    /// The axis is kept with size 1.
    pub fn reduce(self, kind: Reduction, axis: usize) -> Self {
        let kind = match kind {
            Reduction::Sum => "reduce_sum",
            Reduction::Product => "reduce_prod",
            Reduction::Min => "reduce_min",
            Reduction::Max => "reduce_max",
        };
        Self::beneath(&[self], |x, places| {
            let mut shape = x[0].shape();
            shape[places[axis]] = 1.into();
            self.builder.op(
                kind,
                arguments![x: x[0], axes: ints([places[axis]]), keep_dims: true],
                self.dtype(),
                &shape,
            )
        })
    }

    pub fn cumsum(self, axis: usize) -> Self {
        self.map("cumsum", |places| arguments![axis: places[axis] as i32, exclusive: false, reverse: false])
    }

    fn pairs(self, kind: &str, other: Self, result: DataType) -> Self {
        Self::beneath(&[self, other], |x, _| self.builder.op(kind, arguments![x: x[0], y: x[1]], result, &broadcast(x)))
    }
}

fn broadcast(operands: &[Var<'_>]) -> Vec<Dim> {
    let mut shape = vec![Dim::from(1); operands.iter().map(|x| x.rank()).max().unwrap_or(0)];
    for operand in operands {
        let axes = shape.iter_mut().rev().zip(operand.shape().into_iter().rev());
        axes.filter(|(_, own)| *own != 1.into()).for_each(|(dim, own)| *dim = own);
    }
    shape
}

macro_rules! operators {
    ($($trait:ident $method:ident $kind:literal;)*) => {$(
        impl<'b, T: Operand<'b>> $trait<T> for Var<'b> {
            type Output = Self;
            fn $method(self, other: T) -> Self { self.binary($kind, other) }
        }
    )*};
}

operators! { Add add "add"; Sub sub "sub"; Mul mul "mul"; Div div "real_div"; }
operators! { BitAnd bitand "logical_and"; BitOr bitor "logical_or"; }
