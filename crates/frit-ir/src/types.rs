use std::fmt;

use frit_base::{Result, ensure};

use crate::{DType, Dim, Name};

/// What is known of a value before a run: its element type and the size of each axis.
#[derive(Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Type {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<Dim>,
}

impl Type {
    /// The most axes that a value may have.
    #[doc(hidden)]
    pub const MAX_RANK: usize = 16;

    /// A type whose sizes may be symbolic.
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        Self { dtype, shape: shape.into_iter().map(Into::into).collect() }
    }

    pub(crate) fn of(dtype: DType, shape: &[usize]) -> Self {
        Self::new(dtype, shape.iter().copied())
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn count(&self) -> Dim {
        Dim::product(&self.shape)
    }

    /// The shape, if every size is a number.
    pub fn sizes(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Dim::as_size).collect()
    }

    /// The symbols that are whole axes, so that a value of this type gives their sizes.
    pub(crate) fn symbols(&self) -> impl Iterator<Item = &Name> {
        self.shape.iter().filter_map(Dim::as_symbol)
    }

    /// Several types, as a message shows them.
    pub(crate) fn list<'a>(types: impl IntoIterator<Item = &'a Self>) -> String {
        types.into_iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, shape: self.shape.clone() }
    }

    pub(crate) fn with_shape(&self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        Self::new(self.dtype, shape)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let (rank, most) = (self.rank(), Self::MAX_RANK);
        ensure!(rank <= most, Limit, "a value has {rank} axes, but the limit is {most}");
        let numbers = self.shape.iter().filter_map(Dim::as_number);
        ensure!(numbers.clone().all(|number| number >= 0), Graph, "{self} has a negative size");
        let fits = numbers.clone().try_fold(8i64, |bytes, number| bytes.checked_mul(number.max(1))).is_some();
        ensure!(fits && self.shape.iter().all(Dim::is_valid), Limit, "a size in {self} overflows or divides by zero");
        Ok(())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
