//! Attention's two products in 16-bit integers, which AVX2 multiplies in pairs at twice the rate of `f32`.
//!
//! It serves only queries that an int8 matmul gave, whose own rounding is some thirty times coarser. Each query, key
//! and column of a span's values is scaled to a length of [`LENGTH`], and a query's weights to that sum. So no product
//! of two of them overflows, however long they are.

use std::ops::Range;

use frit_ir::{Attention, Function, Node, Op};
use frit_simd::{Dots, Floats, Ints, Isa, LANES, Simd, with_token};

use super::uncached::{AHEAD, Task, weigh_on};
use crate::matmul::float::{Column, Product, TILE};

const LENGTH: f32 = 32_000.0;
/// With fewer keys, rounding them costs more than it saves.
pub const MIN_KEYS: usize = 128;

type Vector = [f32; LANES];

/// Whether an attention node may run this way. All its queries must see all keys.
pub fn suits(function: &Function, node: &Node, options: Attention, isa: Isa) -> bool {
    fn has_pairs<S: Simd>(_: S) -> bool {
        S::DOTS == Dots::Narrow
    }
    let mut source = node.inputs[0];
    while let Op::Reshape { .. } = function.node(source).op {
        source = function.node(source).inputs[0];
    }
    let is_rough = matches!(&function.node(source).op, Op::Project { members, .. } if members.iter().all(|it| it.int8));
    let is_even = function.ty(node.inputs[0]).shape[2].as_size().is_some_and(|width| width > 0 && width % 2 == 0);
    let sees_all = !options.causal && options.window.is_none() && node.inputs.len() == 5;
    is_rough && is_even && sees_all && with_token!(isa, |s| has_pairs(s))
}

/// Two columns of `i16` in one. They, their factors and their `i32` sums travel as the bits of floats.
struct Pairs;

impl Column for Pairs {
    type Stored = Vector;

    #[inline(always)]
    fn load<S: Simd>(s: S, column: &Vector) -> S::F {
        s.load(column)
    }

    #[inline(always)]
    fn mul_add<S: Simd>(s: S, column: S::F, factor: S::F, sum: S::F) -> S::F {
        s.settle(sum.to_bits() + s.widen(column.to_bits(), factor.to_bits())).as_floats()
    }
}

#[inline(always)]
fn pair<S: Simd>(s: S, low: S::F, high: S::F) -> Vector {
    (low.round() & s.splat_int(0xffff) | high.round() << 16).as_floats().to_array()
}

/// Rounds a panel into its first half, pairing each column with the one `apart` after it. Gives each lane's unit.
#[inline(always)]
fn round_panel<S: Simd>(s: S, panel: &mut [Vector], apart: usize) -> Vector {
    let mut squares = s.splat(1e-30);
    for column in &*panel {
        squares = s.load(column).mul_add(s.load(column), squares);
    }
    let factor = s.splat(LENGTH) / squares.sqrt();
    for run in (0..panel.len() / 2).step_by(apart) {
        for at in 0..apart {
            let low = 2 * run + at;
            panel[run + at] = pair(s, s.load(&panel[low]) * factor, s.load(&panel[low + apart]) * factor);
        }
    }
    (squares.sqrt() / s.splat(LENGTH)).to_array()
}

/// What one step of each rounded query, key and column of values is worth, and room for a tile's integer sums.
pub struct Units<'a> {
    pub queries: &'a mut [f32],
    pub keys: &'a mut [Vector],
    pub values: &'a mut [Vector],
    pub sums: &'a mut [f32],
}

impl Task<'_> {
    /// Rounds each of the first `count` queries into the first half of its row.
    #[inline(always)]
    pub fn round_queries<S: Simd>(&mut self, s: S, count: usize, units: &mut Units<'_>) {
        let half = self.width / 2;
        for (query, unit) in self.queries.chunks_mut(self.width).zip(&mut units.queries[..count]) {
            let mut squares = s.splat(1e-30);
            for part in query.chunks(LANES) {
                squares = s.load_part(part, 0.0).mul_add(s.load_part(part, 0.0), squares);
            }
            *unit = squares.sum().sqrt() / LENGTH;
            let (factor, (lows, highs)) = (s.splat(unit.recip()), query.split_at_mut(half));
            for (low, high) in lows.chunks_mut(LANES).zip(highs.chunks(LANES)) {
                s.load(&pair(s, s.load_part(low, 0.0) * factor, s.load_part(high, 0.0) * factor)).store_part(low);
            }
        }
    }

    /// Rounds the panels of a span of `len` keys.
    #[inline(always)]
    pub fn round_span<S: Simd>(&mut self, s: S, len: usize, units: &mut Units<'_>) {
        for (panel, unit) in self.key_panels.chunks_mut(self.width).zip(&mut units.keys[..len.div_ceil(LANES)]) {
            *unit = round_panel(s, panel, self.width / 2);
        }
        for (panel, unit) in self.value_panels.chunks_mut(self.scores.len() / TILE).zip(&mut *units.values) {
            let panel = &mut panel[..len.next_multiple_of(2 * LANES)];
            panel[len..].fill([0.0; LANES]);
            *unit = round_panel(s, panel, LANES);
        }
    }

    /// Takes a few queries through a rounded span of `len` keys.
    pub fn paired_tile<S: Simd>(&mut self, s: S, len: usize, queries: Range<usize>, units: &mut Units<'_>) {
        let (first, span, tokens) = (queries.start - self.first, self.scores.len() / TILE, queries.len());
        let (whole, mut shares) = (len.next_multiple_of(2 * LANES), [0.0; TILE]);
        Product::<Pairs> {
            weights: self.key_panels,
            panel_stride: self.width,
            panels: len.div_ceil(LANES),
            columns: self.width / 2,
            x: &self.queries[first * self.width..],
            x_stride: self.width,
            tokens,
            ahead: AHEAD,
        }
        .write(s, false, self.scores, span);
        s.enter(
            #[inline(always)]
            || {
                for ((row, scores), share) in (first..).zip(self.scores.chunks_mut(span)).zip(&mut shares[..tokens]) {
                    let unit = s.splat(units.queries[row]);
                    for (scores, keys) in scores[..whole].as_chunks_mut().0.iter_mut().zip(&*units.keys) {
                        *scores = (s.load(scores).to_bits().to_floats() * unit * s.load(keys)).to_array();
                    }
                    scores[len..whole].fill(f32::NEG_INFINITY);
                    let weights = scores[..whole].as_chunks_mut().0;
                    let mixed = self.mixed[row * self.padded..][..self.padded].as_chunks_mut().0;
                    *share = weigh_on(s, weights, &mut self.peaks[row], &mut self.totals[row], mixed).sum() / LENGTH;
                    *share = share.max(1e-20);
                    let factor = s.splat(share.recip());
                    for at in 0..weights.len() / 2 {
                        weights[at] = pair(s, s.load(&weights[2 * at]) * factor, s.load(&weights[2 * at + 1]) * factor);
                    }
                }
            },
        );
        Product::<Pairs> {
            weights: self.value_panels,
            panel_stride: span,
            panels: self.padded / LANES,
            columns: whole / 2,
            x: self.scores,
            x_stride: span,
            tokens,
            ahead: AHEAD,
        }
        .write(s, false, units.sums, self.padded);
        s.enter(
            #[inline(always)]
            || {
                let mixed = self.mixed[first * self.padded..].chunks_mut(self.padded);
                for ((mixed, sums), &share) in mixed.zip(units.sums.chunks(self.padded)).zip(&shares[..tokens]) {
                    let parts = mixed.as_chunks_mut().0.iter_mut().zip(sums.as_chunks().0).zip(&*units.values);
                    for ((mixed, sums), unit) in parts {
                        let sums = s.load(sums).to_bits().to_floats();
                        *mixed = sums.mul_add(s.load(unit) * s.splat(share), s.load(mixed)).to_array();
                    }
                }
            },
        );
    }
}
