//! Cutting a convolution into launches whose operands each fit a binding.

use std::ops::Range;

use super::convolution::Direction;

/// A window along one axis, as the kernel takes it.
#[derive(Clone, Copy)]
pub struct Axis {
    /// Its length in the image, and in the result.
    pub len: i64,
    pub places: i64,
    pub size: i64,
    pub stride: i64,
    pub dilation: i64,
    pub before: i64,
}

/// Some of the result's lines along an axis, and the image's lines that they read.
pub struct Band {
    pub places: Range<usize>,
    pub lines: Range<usize>,
    /// The axis of a convolution that has only these.
    pub axis: Axis,
}

impl Axis {
    pub fn params(self) -> [usize; 6] {
        [self.len, self.places, self.size, self.stride, self.dilation, self.before].map(|number| number as usize)
    }

    /// Bands of at most so many `lines` of the image and `places` of the result, or else of one place.
    pub fn bands(self, direction: Direction, lines: usize, places: usize) -> impl Iterator<Item = Band> {
        let Self { len, stride, before, .. } = self;
        let (reach, is_forward) = ((self.size - 1) * self.dilation, direction == Direction::Forward);
        let fitting = match lines as i64 {
            lines if lines >= len => self.places,
            lines if is_forward => (lines - reach - 1) / stride + 1,
            lines => lines * stride - reach,
        };
        let step = fitting.min(places as i64).max(1);
        (0..self.places).step_by(step as usize).map(move |first| {
            let last = self.places.min(first + step) - 1;
            let ends = if is_forward {
                [first * stride - before, last * stride + reach - before + 1]
            } else {
                [first + before - reach - 1, last + before].map(|spread| spread.div_euclid(stride) + 1)
            };
            let [start, end] = ends.map(|line| line.clamp(0, len));
            let before = before + if is_forward { start - first * stride } else { first - start * stride };
            let axis = Self { len: end - start, places: last + 1 - first, before, ..self };
            Band { places: first as usize..last as usize + 1, lines: start as usize..end as usize, axis }
        })
    }
}

/// A box in a weight whose rows are `[taps, groups, rows of a group]`.
pub struct Piece {
    /// Its first row in the shard.
    pub offset: usize,
    pub first: [usize; 3],
    pub sizes: [usize; 3],
}

/// The few boxes that make up a shard's rows, in order.
pub fn pieces(shard: Range<usize>, groups: usize, rows: usize) -> impl Iterator<Item = Piece> {
    let (mut at, outputs) = (shard.start, groups * rows);
    std::iter::from_fn(move || {
        let left = Some(shard.end - at).filter(|&left| left > 0)?;
        let (offset, first @ [_, group, row]) = (at - shard.start, [at / outputs, at / rows % groups, at % rows]);
        let sizes = if row > 0 || left < rows {
            [1, 1, left.min(rows - row)]
        } else if group > 0 || left < outputs {
            [1, (left / rows).min(groups - group), rows]
        } else {
            [left / outputs, groups, rows]
        };
        at += sizes.iter().product::<usize>();
        Some(Piece { offset, first, sizes })
    })
}
