use std::fmt;

use frit_base::error;

use crate::{DType, Dim, Graph, Id, Op, Operand, Reduction, Type, Weight};

/// A tensor in a [`Graph`]. Axes may be counted from the end: -1 is the last.
#[derive(Clone, Copy)]
pub struct Value<'g> {
    pub(super) graph: &'g Graph,
    /// `None` after a mistake.
    pub(super) id: Option<Id>,
}

macro_rules! reductions {
    ($($method:ident $kind:ident $what:literal;)*) => {$(
        #[doc = concat!("The ", $what, " along `axis`, which is kept with size 1.")]
        #[track_caller]
        pub fn $method(self, axis: isize) -> Self {
            self.then(Op::Reduce { kind: Reduction::$kind, axis: self.axis(axis, 0) }, &[])
        }
    )*};
}

impl<'g> Value<'g> {
    /// The graph that this value is part of.
    pub fn graph(self) -> &'g Graph {
        self.graph
    }

    /// Its place in the graph, unless it stands in for a mistake.
    #[doc(hidden)]
    pub fn id(self) -> Option<Id> {
        self.id
    }

    /// The element type and shape.
    pub fn ty(self) -> Type {
        self.id.map_or_else(|| Type::of(DType::F32, &[]), |id| self.graph.0.borrow().function.ty(id).clone())
    }

    /// The type of the elements.
    pub fn dtype(self) -> DType {
        self.ty().dtype
    }

    /// The size of each axis.
    pub fn shape(self) -> Vec<Dim> {
        self.ty().shape
    }

    /// The size of one axis.
    #[track_caller]
    pub fn dim(self, axis: isize) -> Dim {
        self.shape().get(self.axis(axis, 0)).cloned().unwrap_or(1.into())
    }

    /// Names this value, for messages and for the text form.
    pub fn named(self, name: &str) -> Self {
        if let Some(id) = self.id {
            self.graph.0.borrow_mut().function.set_name(id.node, Some(name.into()));
        }
        self
    }

    /// The elements in another type. Floats become integers by dropping the fraction and saturating.
    #[track_caller]
    pub fn cast(self, to: DType) -> Self {
        if self.dtype() == to { self } else { self.then(Op::Cast { to }, &[]) }
    }

    /// `a` where this value is true and `b` elsewhere.
    #[track_caller]
    pub fn select(self, a: impl Operand<'g>, b: impl Operand<'g>) -> Self {
        let dtype = a.own_dtype().or(b.own_dtype()).unwrap_or(DType::F32);
        self.then(Op::Select, &[a.into_value(self.graph, dtype), b.into_value(self.graph, dtype)])
    }

    reductions! { sum Sum "sum"; product Product "product"; min Min "least element"; max Max "greatest element"; }

    /// The mean along `axis`, which is kept with size 1.
    #[track_caller]
    pub fn mean(self, axis: isize) -> Self {
        self.sum(axis) / self.dim(axis)
    }

    /// Running sums along `axis`.
    #[track_caller]
    pub fn cumsum(self, axis: isize) -> Self {
        self.then(Op::CumSum { axis: self.axis(axis, 0) }, &[])
    }

    /// The matrix product of `[.., m, k]` and `[.., k, n]`.
    #[track_caller]
    pub fn matmul(self, other: Self) -> Self {
        self.then(Op::MatMul { transposed: false, int8: false }, &[other])
    }

    /// `self @ weight^T`, for a weight of `[outputs, inputs]`.
    #[track_caller]
    pub fn linear(self, weight: Self) -> Self {
        self.then(Op::MatMul { transposed: true, int8: false }, &[weight])
    }

    /// [`linear`](Self::linear) with `value` as the weight: if that arrived as integers, it meets int8 activations.
    #[doc(hidden)]
    #[track_caller]
    pub fn linear_as(self, weight: Self, value: &Weight) -> Self {
        self.then(Op::MatMul { transposed: true, int8: value.is_quantized() }, &[weight])
    }

    /// The same elements in another shape. One size may be -1, which takes what the others leave.
    #[track_caller]
    pub fn reshape(self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        let mut shape: Vec<Dim> = shape.into_iter().map(Into::into).collect();
        if let Some(open) = shape.iter().position(|dim| dim.as_number() == Some(-1)) {
            shape[open] = 1.into();
            shape[open] = self.ty().count() / Dim::product(&shape);
        }
        self.then(Op::Reshape { shape }, &[])
    }

    /// Inserts an axis of size 1.
    #[track_caller]
    pub fn unsqueeze(self, axis: isize) -> Self {
        let mut shape = self.shape();
        shape.insert(self.axis(axis, 1), 1.into());
        self.reshape(shape)
    }

    /// Removes an axis of size 1.
    #[track_caller]
    pub fn squeeze(self, axis: isize) -> Self {
        let axis = self.axis(axis, 0);
        self.reshape(self.shape().into_iter().enumerate().filter(|&(index, _)| index != axis).map(|(_, dim)| dim))
    }

    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this value.
    #[track_caller]
    pub fn transpose(self, axes: impl IntoIterator<Item = usize>) -> Self {
        self.then(Op::Transpose { axes: axes.into_iter().collect() }, &[])
    }

    /// Repeats along new leading axes and along those of size 1.
    #[track_caller]
    pub fn broadcast(self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        self.then(Op::Broadcast { shape: shape.into_iter().map(Into::into).collect() }, &[])
    }

    /// A [`reshape`](Self::reshape) whose number of elements is checked in each run instead.
    #[track_caller]
    pub fn conform(self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        self.then(Op::Conform { shape: shape.into_iter().map(Into::into).collect() }, &[])
    }

    /// A [`broadcast`](Self::broadcast) to as many axes, whose sizes are checked in each run instead.
    #[track_caller]
    pub fn stretch(self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        self.then(Op::Stretch { shape: shape.into_iter().map(Into::into).collect() }, &[])
    }

    /// This `i64` scalar as a size for the ops that follow. It is the new symbol `name`.
    #[track_caller]
    pub fn measure(self, name: &str) -> Dim {
        self.then(Op::Measure { size: name.into() }, &[]);
        name.into()
    }

    /// `len` entries of `axis` from `start`.
    #[track_caller]
    pub fn slice(self, axis: isize, start: impl Into<Dim>, len: impl Into<Dim>) -> Self {
        self.then(Op::Slice { axis: self.axis(axis, 0), start: start.into(), len: len.into() }, &[])
    }

    /// Joins this value and `others` along `axis`.
    #[track_caller]
    pub fn concat(self, others: &[Self], axis: isize) -> Self {
        self.then(Op::Concat { axis: self.axis(axis, 0) }, others)
    }

    /// The entries of `axis` that `indices` name. An index out of range is an error.
    #[track_caller]
    pub fn gather(self, axis: isize, indices: Self) -> Self {
        self.then(Op::Gather { axis: self.axis(axis, 0) }, &[indices])
    }

    /// From each row, the elements that the same row of `indices` names.
    #[track_caller]
    pub fn pick(self, indices: Self) -> Self {
        self.then(Op::Pick, &[indices])
    }

    /// This value with the entries of its first axis that `indices` name replaced by those of `updates`,
    /// or combined with them. They are taken in order.
    #[track_caller]
    pub fn scatter(self, indices: Self, updates: Self, combine: Option<Reduction>) -> Self {
        self.then(Op::Scatter { combine }, &[indices, updates])
    }

    /// The indices that sort each row. Ties keep their order.
    #[track_caller]
    pub fn argsort(self, descending: bool) -> Self {
        self.then(Op::ArgSort { descending }, &[])
    }

    /// Applies `op` to this value and `others`.
    #[track_caller]
    pub(super) fn then(self, op: Op, others: &[Self]) -> Self {
        self.graph.apply(op, &[&[self], others].concat())
    }

    /// An axis counted from the start, of this value with `added` more axes.
    #[track_caller]
    pub(super) fn axis(self, axis: isize, added: usize) -> usize {
        let rank = self.ty().rank() + added;
        let index = if axis < 0 { rank.checked_add_signed(axis) } else { Some(axis as usize) };
        if let Some(index) = index.filter(|&index| index < rank) {
            return index;
        }
        self.graph.fail(error!(Graph, "{} has no axis {axis}", self.ty()));
        0
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ty().fmt(f)
    }
}
