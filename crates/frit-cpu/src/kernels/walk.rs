//! Visiting the elements of a result along with those of strided inputs.

const MAX_RANK: usize = 16;

/// The step that an input takes along each axis of a result.
pub type Strides = [usize; MAX_RANK];

/// The strides of a row-major `shape`, as broadcast to `rank` axes.
pub fn strides(shape: &[usize], rank: usize) -> Strides {
    let (mut strides, mut stride) = ([0; MAX_RANK], 1);
    for (slot, &size) in strides[..rank].iter_mut().rev().zip(shape.iter().rev()) {
        *slot = if size == 1 { 0 } else { stride };
        stride *= size;
    }
    strides
}

/// A result's axes with the strides of `N` inputs, the last axis first. Axes that every input
/// crosses as one are merged, so that runs are as long as they can be.
pub struct Walk<const N: usize> {
    axes: [(usize, [usize; N]); MAX_RANK],
    rank: usize,
}

/// Elements along the last axis.
pub struct Run<const N: usize> {
    pub len: usize,
    /// Where each input starts.
    pub starts: [usize; N],
}

impl<const N: usize> Walk<N> {
    pub fn new(shape: &[usize], strides: [Strides; N]) -> Self {
        let mut walk = Self { axes: [(1, [0; N]); MAX_RANK], rank: 0 };
        for (axis, &size) in shape.iter().enumerate().rev().filter(|&(_, &size)| size != 1) {
            let steps = strides.map(|strides| strides[axis]);
            match walk.axes[..walk.rank].last_mut() {
                Some((len, inner)) if inner.map(|step| step * *len) == steps => *len *= size,
                _ => (walk.axes[walk.rank], walk.rank) = ((size, steps), walk.rank + 1),
            }
        }
        walk
    }

    /// Each input's step within a run.
    pub fn steps(&self) -> [usize; N] {
        self.axes[0].1
    }

    /// The run from element `index` of the result, of at most `limit` elements.
    #[inline]
    pub fn run(&self, index: usize, limit: usize) -> Run<N> {
        let (mut starts, mut rest) = ([0; N], index);
        for (size, steps) in &self.axes[..self.rank] {
            starts.iter_mut().zip(steps).for_each(|(start, step)| *start += rest % size * step);
            rest /= size;
        }
        Run { len: limit.min(self.axes[0].0 - index % self.axes[0].0), starts }
    }
}
