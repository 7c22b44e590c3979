//! Which pixels of an image a window covers.

use std::ops::Range;

use frit_base::Result;
use frit_ir::Window;

use crate::kernels::Call;

/// The most spatial axes that the kernels take. Fewer are filled up with leading axes of one pixel.
pub const AXES: usize = 3;

#[derive(Clone, Copy)]
pub struct Axis {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: isize,
    /// Pixels in the image that the windows lie on.
    pub image: usize,
    /// Positions of the window.
    pub positions: usize,
}

impl Axis {
    /// The pixel under the first tap, and the taps that fall inside the image.
    #[inline(always)]
    fn taps(&self, position: usize) -> (isize, Range<usize>) {
        let start = (position * self.stride) as isize - self.before;
        let count = |pixels: isize| match self.dilation {
            1 => pixels.clamp(0, self.size as isize) as usize,
            dilation => (pixels.max(0) as usize).div_ceil(dilation).min(self.size),
        };
        (start, count(-start)..count(self.image as isize - start))
    }

    /// The pixels from the first tap to the last.
    fn reach(&self) -> usize {
        (self.size - 1) * self.dilation + 1
    }

    /// How many windows start before `pixel`, which may lie outside the image.
    fn starting_before(&self, pixel: isize) -> usize {
        ((pixel + self.before).max(0) as usize).div_ceil(self.stride).min(self.positions)
    }
}

/// Pixels and positions are counted through the whole batch.
#[derive(Clone, Copy)]
pub struct Geometry(pub [Axis; AXES]);

impl Geometry {
    /// Both shapes are `[batch, space.., channels]`.
    pub fn new(call: &Call<'_>, windows: &[Window], image: &[usize], positions: &[usize]) -> Result<Self> {
        let mut axes = [Axis { size: 1, stride: 1, dilation: 1, before: 0, image: 1, positions: 1 }; AXES];
        for (index, (axis, window)) in axes[AXES - windows.len()..].iter_mut().zip(windows).enumerate() {
            let (&Window { size, stride, dilation, .. }, before) =
                (window, call.values.bindings.number(&window.before)?);
            *axis = Axis {
                size,
                stride,
                dilation,
                before: before as isize,
                image: image[index + 1],
                positions: positions[index + 1],
            };
        }
        Ok(Self(axes))
    }

    pub fn taps(&self) -> usize {
        self.0.iter().map(|axis| axis.size).product()
    }

    /// Pixels from one tap of a line to the next.
    pub fn step(&self) -> usize {
        self.0[2].dilation
    }

    /// The lines of a window that lie inside the image: the taps of each, and the pixel under the first.
    #[inline(always)]
    pub fn lines(&self, position: usize) -> impl Iterator<Item = (Range<usize>, usize)> + use<> {
        let [z, y, x] = self.0;
        let (rows, (left, columns)) = (position / x.positions, x.taps(position % x.positions));
        let (planes, (top, heights)) = (rows / y.positions, y.taps(rows % y.positions));
        let (batch, (front, depths)) = (planes / z.positions, z.taps(planes % z.positions));
        let at = |start: isize, tap: usize, axis: Axis| start.wrapping_add_unsigned(tap * axis.dilation) as usize;
        let (height_count, lines) =
            (heights.len().max(1), if columns.is_empty() { 0 } else { depths.len() * heights.len() });
        (0..lines).map(move |line| {
            let (depth, height) =
                if depths.len() == 1 { (0, line) } else { (line / height_count, line % height_count) };
            let (depth, height) = (depths.start + depth, heights.start + height);
            let (tap, row) = (
                (depth * y.size + height) * x.size,
                (batch * z.image + at(front, depth, z)) * y.image + at(top, height, y),
            );
            (tap + columns.start..tap + columns.end, row * x.image + at(left, columns.start, x))
        })
    }

    /// Pixels from one window to its neighbour.
    pub fn stride(&self) -> usize {
        self.0[2].stride
    }

    /// The [`lines`](Self::lines) of many positions. Neighbours that the edge does not cut come as one run, with the
    /// pixel of the first.
    #[inline(always)]
    pub fn each_line(&self, positions: Range<usize>, mut visit: impl FnMut(Range<usize>, Range<usize>, usize)) {
        let (x, mut first) = (self.0[2], positions.start);
        let [uncut, cut] = [0, x.image as isize + 1 - x.reach() as isize].map(|pixel| x.starting_before(pixel));
        while first < positions.end {
            let column = first % x.positions;
            let count = if (uncut..cut).contains(&column) { (cut - column).min(positions.end - first) } else { 1 };
            for (taps, pixel) in self.lines(first) {
                visit(first..first + count, taps, pixel);
            }
            first += count;
        }
    }

    /// Whether any tap lies outside the image.
    pub fn is_padded(&self) -> bool {
        let is_cut = |axis: &Axis, position| axis.taps(position).1.len() < axis.size;
        self.0.iter().any(|axis| is_cut(axis, 0) || is_cut(axis, axis.positions.saturating_sub(1)))
    }

    /// The outermost axis that has a length, and the pixels and the positions in one step along it.
    fn outermost(&self) -> (Axis, usize, usize) {
        let index = self.0.iter().position(|axis| axis.image != 1 || axis.positions != 1).unwrap_or(AXES - 1);
        let count = |len: fn(&Axis) -> usize| self.0[index + 1..].iter().map(len).product();
        (self.0[index], count(|axis| axis.image), count(|axis| axis.positions))
    }

    /// At least so many pixels, as whole images or as a slab so thick that few of its windows reach the next.
    pub fn slab(&self, pixels: usize) -> usize {
        let (axis, step, _) = self.outermost();
        let steps = pixels.div_ceil(step).max(8 * (axis.reach() - 1));
        step * if steps < axis.image { steps } else { steps.next_multiple_of(axis.image) }
    }

    /// A range of positions that has all whose windows reach the pixels of a [`slab`](Self::slab).
    pub fn reaching(&self, pixels: Range<usize>) -> Range<usize> {
        let (axis, step, positions) = self.outermost();
        let bound = |pixel: usize, offset: isize| {
            let (batch, place) = (pixel / step / axis.image, pixel / step % axis.image);
            (batch * axis.positions + axis.starting_before(place as isize + offset)) * positions
        };
        bound(pixels.start, 1 - axis.reach() as isize)..bound(pixels.end - 1, 1)
    }
}
