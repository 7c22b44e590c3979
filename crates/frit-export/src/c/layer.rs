//! The network in floats, as layers that the kernels can compute.

use frit_ir::{DType, Id, Name};

use super::geometry::{Axis, Filter, Grid, Lanes, Strides};

/// `x * factor + offset`.
#[derive(Clone, Copy, PartialEq)]
pub struct Affine {
    pub factor: f64,
    pub offset: f64,
}

impl Affine {
    pub const NONE: Self = Self::times(1.0);

    pub const fn times(factor: f64) -> Self {
        Self { factor, offset: 0.0 }
    }

    pub const fn plus(offset: f64) -> Self {
        Self { factor: 1.0, offset }
    }

    pub fn of(self, x: f64) -> f64 {
        x * self.factor + self.offset
    }

    pub fn then(self, next: Self) -> Self {
        Self { factor: self.factor * next.factor, offset: next.of(self.offset) }
    }
}

pub enum Kind {
    Input(DType),
    Conv {
        filter: Filter,
        weights: Vec<f64>,
        biases: Vec<f64>,
    },
    /// It has one gain, or one for each place.
    Pool {
        grid: Grid,
        channels: usize,
        is_max: bool,
        gains: Vec<f64>,
    },
    Add {
        gains: [f64; 2],
    },
    Copy(Strides),
}

pub const UNBOUNDED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

pub struct Layer {
    pub kind: Kind,
    /// Earlier layers.
    pub inputs: Vec<usize>,
    /// The elements in its result.
    pub size: usize,
    /// Where its result is clipped.
    pub bounds: [f64; 2],
    /// The value of the graph that has the elements of its result, in some order.
    pub value: Id,
    /// The node that it began with.
    pub title: String,
}

/// Each of these takes over the op that follows the layer, and says whether it could.
impl Layer {
    /// `affine` repeats along the result.
    pub fn absorb_affine(&mut self, affine: &[Affine]) -> bool {
        let at = |place: usize| affine[place % affine.len()];
        match &mut self.kind {
            _ if self.bounds != UNBOUNDED => return false,
            Kind::Conv { filter, weights, biases } if filter.outputs.is_multiple_of(affine.len()) => {
                if !filter.pool.is_plain() && affine.iter().any(|step| step.factor < 0.0) {
                    return false;
                }
                for (output, (row, bias)) in weights.chunks_mut(filter.row()).zip(biases).enumerate() {
                    row.iter_mut().for_each(|weight| *weight *= at(output).factor);
                    *bias = at(output).of(*bias);
                }
            }
            &mut Kind::Pool { grid, channels, is_max: false, ref mut gains } => {
                if !(0..self.size).all(|place| at(place) == Affine::times(at(place - place % channels).factor)) {
                    return false;
                }
                let count = if affine.len() == 1 { gains.len() } else { grid.places() };
                *gains = (0..count).map(|place| gains[place % gains.len()] * at(place * channels).factor).collect();
            }
            _ => return false,
        }
        true
    }

    pub fn absorb_clip(&mut self, [low, high]: [f64; 2]) -> bool {
        let can_clip = !matches!(self.kind, Kind::Input(_) | Kind::Copy(_));
        if can_clip {
            self.bounds = self.bounds.map(|bound| bound.max(low).min(high));
        }
        can_clip
    }

    /// Only if that computes nothing twice.
    pub fn absorb_max_pool(&mut self, pool: Grid, channels: usize) -> bool {
        let Kind::Conv { filter, .. } = &mut self.kind else { return false };
        let grid = if filter.grid.is_plain() { pool.over_pixels() } else { filter.grid };
        let fits = filter.outputs == channels && grid.over_places() == pool.over_pixels();
        let can_pool = fits && filter.pool.is_plain() && !pool.overlaps();
        if can_pool {
            (filter.grid, filter.pool, self.size) = (grid, pool, pool.places() * channels);
        }
        can_pool
    }

    /// Two reductions along neighbouring axes are one.
    pub fn absorb_reduction(&mut self, lanes: Lanes, wants_max: bool) -> bool {
        let Kind::Pool { grid, channels, is_max, gains } = &mut self.kind else { return false };
        let is_reduction = *grid == Grid { y: Axis::plain(grid.y.length), x: Axis::whole(grid.x.length) };
        let is_alike = *is_max == wants_max && *channels == lanes.inner && gains.len() == 1;
        let can_reduce = is_reduction && is_alike && self.bounds == UNBOUNDED;
        if can_reduce {
            *grid = Grid { y: Axis::plain(lanes.outer), x: Axis::whole(lanes.length * grid.x.length) };
            self.size = lanes.outer * lanes.inner;
        }
        can_reduce
    }
}

/// What an output of the graph is to the layer that it comes from.
#[derive(Clone, Copy)]
pub enum Ending {
    Itself,
    /// A function that is left to the caller, such as `softmax`.
    Omitted(&'static str),
    ArgMax(Lanes),
}

pub struct Input {
    pub name: Name,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub layer: usize,
}

pub struct Output {
    pub name: Name,
    pub shape: Vec<usize>,
    pub layer: usize,
    /// The value of the graph that the layer's result is, element for element.
    pub value: Id,
    pub ending: Ending,
}

pub struct Network {
    /// In the order in which they run.
    pub layers: Vec<Layer>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
}
