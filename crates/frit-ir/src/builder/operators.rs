//! Elementwise arithmetic on values.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Sub};

use frit_base::error;

use crate::{Binary, DType, Dim, Graph, Op, Tensor, Unary, Value};

/// A [`Value`], or a number or [`Dim`] that takes the element type of the value beside it. Only frit implements it.
pub trait Operand<'g>: Sized {
    #[doc(hidden)]
    fn own_dtype(&self) -> Option<DType> {
        None
    }

    #[doc(hidden)]
    #[track_caller]
    fn into_value(self, graph: &'g Graph, dtype: DType) -> Value<'g>;
}

impl<'g> Operand<'g> for Value<'g> {
    fn own_dtype(&self) -> Option<DType> {
        Some(self.dtype())
    }

    fn into_value(self, _: &'g Graph, _: DType) -> Self {
        self
    }
}

impl<'g> Operand<'g> for f32 {
    fn into_value(self, graph: &'g Graph, dtype: DType) -> Value<'g> {
        if !dtype.is_float() {
            return graph.fail(error!(Graph, "the float {self:?} cannot meet a value of {dtype}; cast the value"));
        }
        graph.scalar(dtype, self.into())
    }
}

impl<'g> Operand<'g> for i64 {
    fn into_value(self, graph: &'g Graph, dtype: DType) -> Value<'g> {
        let (least, most) = dtype.range();
        if !dtype.is_float() && !(least..=most).contains(&self.into()) {
            return graph.fail(error!(Graph, "{self} does not fit in {dtype}"));
        }
        graph.constant(Tensor::from_i128(dtype, &[], vec![self.into()]))
    }
}

impl<'g> Operand<'g> for Dim {
    fn into_value(self, graph: &'g Graph, dtype: DType) -> Value<'g> {
        graph.size(self).cast(dtype)
    }
}

macro_rules! unary {
    ($($method:ident $kind:ident $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $method(self) -> Self {
            self.then(Op::Unary { kind: Unary::$kind }, &[])
        }
    )*};
}

macro_rules! binary {
    ($($method:ident $kind:ident $swapped:literal $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $method(self, other: impl Operand<'g>) -> Self {
            self.binary(Binary::$kind, other, $swapped)
        }
    )*};
}

impl<'g> Value<'g> {
    unary! {
        abs Abs "The magnitude of each element.";
        relu Relu "Each element, or zero if it is negative.";
        floor Floor "Rounds down.";
        ceil Ceil "Rounds up.";
        round Round "Rounds to nearest, ties to even.";
        sqrt Sqrt "The square root of each element.";
        exp Exp "`e` to the power of each element.";
        log Log "The natural logarithm of each element.";
        sin Sin "The sine of each element.";
        cos Cos "The cosine of each element.";
        atan Atan "The inverse tangent of each element.";
        tanh Tanh "The hyperbolic tangent of each element.";
        erf Erf "The error function of each element.";
        sigmoid Sigmoid "`1 / (1 + e^-x)`.";
        silu Silu "`x * sigmoid(x)`.";
        gelu Gelu "The exact GELU.";
        gelu_tanh GeluTanh "GELU's approximation by `tanh`.";
        softplus Softplus "`log(1 + e^x)`.";
    }

    binary! {
        pow Pow false "Each element to the power of `other`.";
        minimum Min false "The smaller of each pair of elements.";
        maximum Max false "The larger of each pair of elements.";
        shift_left ShiftLeft false "The bits of each integer, moved up by `other`.";
        shift_right ShiftRight false "The bits of each integer, moved down by `other`. The sign stays.";
        equal Equal false "Where `self == other`.";
        less Less false "Where `self < other`.";
        less_equal LessEqual false "Where `self <= other`.";
        greater Less true "Where `self > other`.";
        greater_equal LessEqual true "Where `self >= other`.";
    }

    #[track_caller]
    fn binary(self, kind: Binary, other: impl Operand<'g>, swapped: bool) -> Self {
        let other = other.into_value(self.graph, self.dtype());
        self.graph.apply(Op::Binary { kind }, &if swapped { [other, self] } else { [self, other] })
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $kind:ident;)*) => {$(
        impl<'g, T: Operand<'g>> $trait<T> for Value<'g> {
            type Output = Self;
            #[track_caller]
            fn $method(self, other: T) -> Self { self.binary(Binary::$kind, other, false) }
        }
        impl<'g> $trait<Value<'g>> for f32 {
            type Output = Value<'g>;
            #[track_caller]
            fn $method(self, other: Value<'g>) -> Value<'g> { other.binary(Binary::$kind, self, true) }
        }
    )*};
}

operators! {
    Add add Add; Sub sub Sub; Mul mul Mul; Div div Div; Rem rem Rem;
    BitAnd bitand And; BitOr bitor Or; BitXor bitxor Xor;
}

impl Neg for Value<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.then(Op::Unary { kind: Unary::Neg }, &[])
    }
}

impl Not for Value<'_> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        self.then(Op::Unary { kind: Unary::Not }, &[])
    }
}
