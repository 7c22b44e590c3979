//! Visiting the elements of a result along with those of strided inputs.

const MAX_RANK: usize = frit_ir::Type::MAX_RANK;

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

    /// Calls `visit` with each run among `len` elements from `index`, and with how many of them came before it.
    #[inline(always)]
    pub fn each_run(&self, index: usize, len: usize, mut visit: impl FnMut(usize, &Run<N>)) {
        let ((whole, _), (size, steps), mut done) = (self.axes[0], self.axes[1], 0);
        while done < len {
            let mut run = self.run(index + done, len - done);
            // Whole runs follow each other along the next axis, which spares their divisions.
            let count =
                if run.len < whole { 1 } else { (size - (index + done) / whole % size).min((len - done) / whole) };
            for _ in 0..count {
                visit(done, &run);
                run.starts.iter_mut().zip(steps).for_each(|(start, step)| *start += step);
                done += run.len;
            }
        }
    }
}

impl Walk<1> {
    /// The walk of an input of the shape `from`, broadcast to `shape`.
    pub fn broadcast(from: &[usize], shape: &[usize]) -> Self {
        Self::new(shape, [strides(from, shape.len())])
    }

    /// Copies from `x` the elements of the result from `index` on.
    pub fn fetch<T: Copy>(&self, x: &[T], index: usize, out: &mut [T]) {
        let [step] = self.steps();
        self.each_run(index, out.len(), |done, run| {
            let (x, out) = (&x[run.starts[0]..], &mut out[done..][..run.len]);
            match step {
                0 => out.fill(x[0]),
                1 => out.copy_from_slice(&x[..run.len]),
                _ => out.iter_mut().zip(x.iter().step_by(step)).for_each(|(out, value)| *out = *value),
            }
        });
    }

    /// If the input is contiguous along an axis other than the last: that axis' size, and the elements after it.
    pub fn crossing(&self) -> Option<(usize, usize)> {
        let axis = self.axes[..self.rank].iter().position(|&(_, steps)| steps == [1]).filter(|&axis| axis > 0)?;
        Some((self.axes[axis].0, self.axes[..axis].iter().map(|&(size, _)| size).product()))
    }
}
