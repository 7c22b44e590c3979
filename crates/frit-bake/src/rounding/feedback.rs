//! Rounding with error feedback. The 16 rows of a panel are the lanes of a vector.

use frit_base::{Buffer, Bytes, Result, ensure, parallel};
use frit_cpu::Cpu;
use frit_cpu::algebra::{Rows, add_product, hadamard};
use frit_quant::{Codes, Float, Format, GROUP, Layout, PANEL_ROWS, Packed, Row, SubScale};
use frit_simd::{Floats, Ints, LANES, Simd, vectorized};

use super::Basis;

/// Panels that go through the feedback together.
const PANELS: usize = 4;
/// Sub-block scales that are tried side by side.
const TRIED: usize = 4;
const FIELDS: usize = 16;

type Lanes = [f32; LANES];

/// A weight in `basis`, rounded to [`Format::rung`].
pub(crate) fn round(cpu: &Cpu, weight: &Packed, basis: &Basis, bits: u8) -> Result<Packed> {
    let format = Format::rung(bits);
    let (layout, rows) = (Layout::new(&format, weight.columns()), weight.matrix_rows());
    let per_matrix = rows.div_ceil(PANEL_ROWS);
    let mut buffer = Buffer::zeroed(weight.rows() / rows * per_matrix * layout.panel)?;
    let job = Job { cpu, weight, basis, format, grid: Grid::of(&format), feedback: basis.feedback() };
    parallel::for_each(cpu.threads(), buffer.chunks_mut(PANELS * layout.panel).enumerate(), |(strip, out)| {
        let load = |index: usize| {
            let (first, top) = (index / per_matrix * rows, index % per_matrix * PANEL_ROWS);
            job.load(first + top..first + rows.min(top + PANEL_ROWS))
        };
        let mut panels = (strip * PANELS..).take(out.len() / layout.panel).map(load).collect::<Result<Vec<_>>>()?;
        job.round(&mut panels);
        for (panel, out) in panels.iter().zip(out.chunks_mut(layout.panel)) {
            panel.rows.iter().enumerate().for_each(|(lane, row)| layout.write(&format, row, lane, out));
        }
        Ok(())
    })?;
    Packed::from_panels(weight.shape(), format, Bytes::new(buffer))
}

/// The values that a format's codes stand for, and its sub-block scales.
struct Grid {
    /// Rising, so that a level's index is its code.
    levels: Vec<f32>,
    is_even: bool,
    /// The code of each level, counted from -128.
    codes: [u8; 256],
    scales: [f32; FIELDS],
    /// A block's scale for each unit of its largest magnitude.
    reach: f32,
}

impl Grid {
    fn of(format: &Format) -> Self {
        let (bits, is_even) = (format.codes.bits(), matches!(format.codes, Codes::Int { .. }));
        let levels: Vec<f32> = match format.codes {
            Codes::Table { values, .. } => values[..1 << bits].iter().map(|&value| value.into()).collect(),
            _ => (0..1 << bits).map(|code: i16| f32::from(code - (1 << (bits - 1)))).collect(),
        };
        let mut codes = [0; 256];
        levels.iter().enumerate().for_each(|(code, level)| codes[(level + 128.0) as usize] = code as u8);
        let kind = format.sub.map_or(SubScale::E4m3, |sub| sub.kind);
        let scales: [f32; FIELDS] = std::array::from_fn(|field| kind.decode(field as u8));
        // With four levels it pays to clip. Otherwise feedback needs a little room beyond the largest weight.
        let room = if bits == 2 { 0.85 } else { 1.05 };
        Self { reach: room / -levels[0] / scales[FIELDS / 2 - 1], levels, is_even, codes, scales }
    }

    #[inline(always)]
    fn nearest<S: Simd>(&self, s: S, x: S::F) -> S::F {
        let (least, most) = (s.splat(self.levels[0]), s.splat(self.levels[self.levels.len() - 1]));
        if self.is_even {
            return x.at_least(least).at_most(most).round().to_floats();
        }
        let mut nearest = least;
        for pair in self.levels.windows(2) {
            nearest = x.if_less(s.splat((pair[0] + pair[1]) / 2.0), nearest, s.splat(pair[1]));
        }
        nearest
    }
}

struct Job<'a> {
    cpu: &'a Cpu,
    weight: &'a Packed,
    basis: &'a Basis,
    format: Format,
    grid: Grid,
    feedback: Vec<Vec<f32>>,
}

struct Panel {
    /// The rotated weights, a column at a time.
    weights: Vec<Lanes>,
    /// The scale of each block.
    scales: Vec<Lanes>,
    /// What is to be stored.
    rows: Vec<Row>,
}

/// One way to round a group of columns.
#[derive(Clone, Copy)]
struct Rounded {
    cost: Lanes,
    field: Lanes,
    levels: [Lanes; GROUP],
    errors: [Lanes; GROUP],
}

impl Job<'_> {
    /// Reads and rotates some rows, and settles their blocks' scales.
    fn load(&self, indices: std::ops::Range<usize>) -> Result<Panel> {
        let (size, width, rotation) = (self.basis.costs.len(), self.weight.columns(), &self.basis.rotation);
        let (mut weights, mut values) = (vec![[0.0; LANES]; size], vec![0.0; width]);
        let (mut scales, mut rows) =
            (vec![[0.0; LANES]; width.div_ceil(self.format.block)], vec![Row::default(); indices.len()]);
        for (lane, (index, row)) in indices.zip(&mut rows).enumerate() {
            self.weight.decode_row(index, row, &mut values)?;
            values
                .iter_mut()
                .zip(rotation.factors.values::<i8>()?)
                .for_each(|(value, &factor)| *value /= f32::from(factor));
            hadamard(self.cpu.isa(), &mut values, rotation.block);
            weights.iter_mut().zip(&values).for_each(|(column, &value)| column[lane] = value);
            row.prepare(&self.format, width);
            for ((block, stored), scale) in values.chunks(self.format.block).zip(&mut row.scales).zip(&mut scales) {
                let peak = frit_quant::activations::peak(block);
                ensure!(peak < 1e30, Numeric, "holds a value that is not finite, or too large");
                *stored =
                    Float::Bf16.encode(if peak > 1e-30 { peak * self.grid.reach } else { 0.0 }).unwrap_or_default();
                scale[lane] = Float::Bf16.decode(*stored);
            }
        }
        Ok(Panel { weights, scales, rows })
    }

    fn round(&self, panels: &mut [Panel]) {
        let (size, isa) = (self.basis.costs.len(), self.cpu.isa());
        let mut errors = vec![[0.0; LANES]; panels.len() * size];
        for (place, &group) in self.basis.order.iter().enumerate().rev() {
            let (start, feedback, mut owed) = (place * GROUP, &self.feedback[place], [[[0.0; LANES]; PANELS]; GROUP]);
            let shares = Rows { items: &feedback[GROUP..], count: GROUP, stride: size - start };
            let earlier = Rows { items: &errors[start + GROUP..], count: panels.len(), stride: size };
            add_product(
                isa,
                shares,
                earlier,
                size - start - GROUP,
                owed.as_flattened_mut().as_flattened_mut(),
                PANELS * LANES,
            );
            for (index, panel) in panels.iter_mut().enumerate() {
                let (weights, scale) =
                    (&panel.weights[group * GROUP..][..GROUP], &panel.scales[group * GROUP / self.format.block]);
                let best =
                    vectorized!(isa, |s| self.search(s, place, weights, &owed.map(|column| column[index]), scale));
                errors[index * size + start..][..GROUP].copy_from_slice(&best.errors);
                for (lane, row) in panel.rows.iter_mut().enumerate() {
                    row.sub_scales[group] = best.field[lane] as u8;
                    for (code, levels) in row.codes[group * GROUP..].iter_mut().zip(&best.levels) {
                        *code = self.grid.codes[(levels[lane] + 128.0) as usize % 256];
                    }
                }
            }
        }
    }

    /// Rounds a group with each sub-block scale, feedback and all, and keeps the best for each row.
    #[inline(always)]
    fn search<S: Simd>(&self, s: S, place: usize, weights: &[Lanes], owed: &[Lanes; GROUP], scale: &Lanes) -> Rounded {
        let (zero, feedback, costs) =
            (s.splat(0.0), &self.feedback[place], &self.basis.costs[place * GROUP..][..GROUP]);
        let blank = [[0.0; LANES]; GROUP];
        let mut best = Rounded { cost: [f32::INFINITY; LANES], field: blank[0], levels: blank, errors: blank };
        // Costs are counted in block scales, so that no square underflows.
        let per_scale = zero.if_less(s.load(scale), s.splat(1.0) / s.load(scale), zero);
        for first in (0..FIELDS).step_by(TRIED) {
            let (mut cost, mut levels, mut errors) = ([zero; TRIED], [[zero; TRIED]; GROUP], [[zero; TRIED]; GROUP]);
            for column in (0..GROUP).rev() {
                let (weight, shares) =
                    (s.load(&weights[column]), &feedback[column * (feedback.len() / GROUP)..][..GROUP]);
                let mut targets = [weight + s.load(&owed[column]); TRIED];
                for other in (column + 1..GROUP).rev() {
                    for t in 0..TRIED {
                        targets[t] = errors[other][t].mul_add(s.splat(shares[other]), targets[t]);
                    }
                }
                for t in 0..TRIED {
                    let (own, target) = (self.grid.scales[first + t], targets[t] * per_scale);
                    levels[column][t] = self.grid.nearest(s, target * s.splat(1.0 / own));
                    let value = levels[column][t] * s.splat(own);
                    cost[t] = ((target - value) * (target - value)).mul_add(s.splat(costs[column]), cost[t]);
                    errors[column][t] = weight - value * s.load(scale);
                }
            }
            for t in 0..TRIED {
                let least = s.load(&best.cost);
                for column in 0..GROUP {
                    best.levels[column] =
                        cost[t].if_less(least, levels[column][t], s.load(&best.levels[column])).to_array();
                    best.errors[column] =
                        cost[t].if_less(least, errors[column][t], s.load(&best.errors[column])).to_array();
                }
                best.field = cost[t].if_less(least, s.splat((first + t) as f32), s.load(&best.field)).to_array();
                best.cost = cost[t].if_less(least, cost[t], least).to_array();
            }
        }
        best
    }
}
