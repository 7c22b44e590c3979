use crate::Dim;

/// How a convolution or a pool moves along one spatial axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Window {
    /// The number of taps.
    pub size: usize,
    /// The distance between one place of the window and the next.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The padding at the start of the axis.
    pub before: Dim,
    /// The padding at its end.
    pub after: Dim,
}

impl Window {
    /// `size` neighbouring taps that move one entry at a time, with no padding.
    pub fn new(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, before: 0.into(), after: 0.into() }
    }

    /// Sets the distance between places.
    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// Sets the distance between taps.
    pub fn dilation(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    /// Sets the padding.
    pub fn padding(self, before: impl Into<Dim>, after: impl Into<Dim>) -> Self {
        Self { before: before.into(), after: after.into(), ..self }
    }

    /// The number of places that the window takes along an axis of `len`.
    #[doc(hidden)]
    pub fn places(&self, len: &Dim) -> Dim {
        (len - self.reach()) / self.stride + 1
    }

    /// The length that a transposed convolution makes of an axis of `len`.
    #[doc(hidden)]
    pub fn spread(&self, len: &Dim) -> Dim {
        (len - 1) * self.stride + self.reach()
    }

    /// The entries from the first tap to the last, less the padding.
    fn reach(&self) -> Dim {
        (Dim::from(self.size) - 1) * self.dilation + 1 - &self.before - &self.after
    }
}
