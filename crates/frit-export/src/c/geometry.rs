//! Which elements each result of a layer is made from.

use frit_ir::Window;

/// The most elements in a value, and in any measure of a window. Indices and a pool's sums then fit 32 bits.
pub const MAX_ELEMENTS: usize = 1 << 22;

/// How a window moves along one axis of an image.
#[derive(Clone, Copy, PartialEq)]
pub struct Axis {
    pub length: usize,
    pub places: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: isize,
}

impl Axis {
    /// One tap that visits each entry.
    pub fn plain(length: usize) -> Self {
        Self { length, places: length, taps: 1, stride: 1, dilation: 1, before: 0 }
    }

    /// One window over all entries.
    pub fn whole(length: usize) -> Self {
        Self { places: 1, taps: length, ..Self::plain(length) }
    }

    pub fn new(window: &Window, length: usize) -> Option<Self> {
        let &Window { size: taps, stride, dilation, .. } = window;
        let (before, after) = (window.before.as_number()?, window.after.as_number()?);
        let measures = [taps as u64, stride as u64, dilation as u64, before.unsigned_abs(), after.unsigned_abs()];
        let places = window.places(&length.into()).as_size()?;
        let axis = Self { length, places, taps, stride, dilation, before: before as isize };
        measures.iter().all(|&measure| measure <= MAX_ELEMENTS as u64).then_some(axis)
    }

    /// From the first tap to the last.
    fn span(self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    fn is_padded(self) -> bool {
        self.before > 0 || ((self.places - 1) * self.stride + self.span()) as isize - self.before > self.length as isize
    }

    /// Each tap that is not in the padding, and its entry.
    fn meets(self, place: usize) -> impl Iterator<Item = (usize, usize)> {
        let entry = move |tap: usize| (place * self.stride + tap * self.dilation).checked_add_signed(-self.before);
        (0..self.taps).filter_map(move |tap| Some((tap, entry(tap).filter(|&entry| entry < self.length)?)))
    }
}

/// How a window moves over an image. One with a single axis has one row.
#[derive(Clone, Copy, PartialEq)]
pub struct Grid {
    pub y: Axis,
    pub x: Axis,
}

impl Grid {
    pub fn plain(height: usize, width: usize) -> Self {
        Self { y: Axis::plain(height), x: Axis::plain(width) }
    }

    /// One tap that visits each pixel of this grid's image.
    pub fn over_pixels(self) -> Self {
        Self::plain(self.y.length, self.x.length)
    }

    /// One tap that visits each pixel of this grid's result.
    pub fn over_places(self) -> Self {
        Self::plain(self.y.places, self.x.places)
    }

    pub fn is_plain(self) -> bool {
        self == self.over_pixels()
    }

    pub fn is_padded(self) -> bool {
        self.y.is_padded() || self.x.is_padded()
    }

    /// Whether two windows may share a pixel.
    pub fn overlaps(self) -> bool {
        [self.y, self.x].iter().any(|axis| axis.places > 1 && axis.span() > axis.stride)
    }

    pub fn places(self) -> usize {
        self.y.places * self.x.places
    }

    pub fn taps(self) -> usize {
        self.y.taps * self.x.taps
    }

    /// Each tap that is not in the padding, and its pixel.
    pub fn meets(self, place: usize) -> impl Iterator<Item = (usize, usize)> {
        let Self { y, x } = self;
        y.meets(place / x.places).flat_map(move |(i, row)| {
            x.meets(place % x.places).map(move |(j, column)| (i * x.taps + j, row * x.length + column))
        })
    }
}

/// A convolution, and a max pool of its results. Dense layers and per-channel scales are convolutions too.
#[derive(Clone, Copy)]
pub struct Filter {
    pub grid: Grid,
    pub pool: Grid,
    pub groups: usize,
    pub inputs: usize,
    pub outputs: usize,
}

impl Filter {
    pub fn new(grid: Grid, groups: usize, inputs: usize, outputs: usize) -> Self {
        Self { grid, pool: grid.over_places(), groups, inputs, outputs }
    }

    /// The weights of one output.
    pub fn row(self) -> usize {
        self.grid.taps() * self.inputs / self.groups
    }

    /// The input channel that an output's weight meets.
    pub fn channel(self, output: usize, column: usize) -> usize {
        let (inputs, outputs) = (self.inputs / self.groups, self.outputs / self.groups);
        output / outputs * inputs + column % inputs
    }
}

/// A tensor seen as `[outer, length, inner]`, around one of its axes.
#[derive(Clone, Copy)]
pub struct Lanes {
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
}

impl Lanes {
    pub fn along(shape: &[usize], axis: usize) -> Self {
        Self { outer: shape[..axis].iter().product(), length: shape[axis], inner: shape[axis + 1..].iter().product() }
    }

    /// The first place of the greatest score in each lane.
    pub fn argmax<T: PartialOrd>(self, scores: &[T]) -> Vec<usize> {
        let starts = strided([(self.outer, self.length * self.inner), (self.inner, 1)]);
        let best = |start: usize| {
            let score = |place: usize| &scores[start + place * self.inner];
            (1..self.length).fold(0, |best, place| if score(place) > score(best) { place } else { best })
        };
        starts.into_iter().map(best).collect()
    }
}

/// The size and the stride of each axis of a copy.
pub type Strides = [(usize, usize); 3];

/// The copy that moves nothing.
pub fn straight(size: usize) -> Strides {
    [(1, 0), (1, 0), (size, 1)]
}

/// The place of each element, for axes of these sizes and strides.
pub fn strided(axes: impl IntoIterator<Item = (usize, usize)>) -> Vec<usize> {
    axes.into_iter().fold(vec![0], |starts, (size, stride)| {
        starts.into_iter().flat_map(|start| (0..size).map(move |index| start + index * stride)).collect()
    })
}

/// The strides that give these places, if any do.
pub fn strides_of(places: &[usize]) -> Option<Strides> {
    let (mut axes, mut step) = (straight(1), 1);
    for axis in axes.iter_mut().rev() {
        let Some(&stride) = places.get(step) else { break };
        let size = places.iter().step_by(step).zip(0..).take_while(|&(&place, index)| place == index * stride).count();
        (*axis, step) = ((size, stride), step * size);
    }
    (strided(axes) == places).then_some(axes)
}
