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

    /// The position whose `tap` lies on `pixel`.
    #[inline(always)]
    fn position(&self, pixel: usize, tap: usize) -> Option<usize> {
        let distance = pixel.checked_add_signed(self.before)?.checked_sub(tap * self.dilation)?;
        Some(distance / self.stride).filter(|&position| position * self.stride == distance && position < self.positions)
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
                (window, call.values.bindings().number(&window.before)?);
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

    /// Each tap that lies on `pixel`, with the position of its window.
    #[inline(always)]
    pub fn covering(&self, pixel: usize, mut visit: impl FnMut(usize, usize)) {
        let [z, y, x] = &self.0;
        let (row, plane) = (pixel / x.image, pixel / x.image / y.image);
        let hits =
            |axis: Axis, pixel: usize| (0..axis.size).filter_map(move |tap| Some((tap, axis.position(pixel, tap)?)));
        for (depth, front) in hits(*z, plane % z.image) {
            for (height, top) in hits(*y, row % y.image) {
                let (tap, line) =
                    (depth * y.size + height, (plane / z.image * z.positions + front) * y.positions + top);
                hits(*x, pixel % x.image)
                    .for_each(|(width, left)| visit(tap * x.size + width, line * x.positions + left));
            }
        }
    }
}
