//! From the activations that some weights meet, the basis in which to round them.

use frit_base::{Bytes, Result, ensure, parallel};
use frit_cpu::Cpu;
use frit_cpu::algebra::hadamard;
use frit_ir::Tensor;
use frit_opt::Rotation;
use frit_quant::{GROUP, Packed, Row};
use half::f16;
use half::slice::HalfFloatSliceExt;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::symmetric::Symmetric;
use crate::Study;

/// The most columns that a rotation mixes. More gain nothing that can be measured.
const MIXED: usize = 64;
/// A row counts for at most this many typical ones. The first token of a sequence can be a million times larger.
const LOUDEST: f32 = 8.0;
/// The factor of a typical column, which leaves an `i8` room on both sides.
const TYPICAL_FACTOR: f32 = 40.0;
/// Rows of a weight that tell how large its columns are.
const SAMPLED_ROWS: usize = 1024;

/// The sum of `xᵀx` over rows of activations.
pub(crate) struct Moments {
    width: usize,
    rows: usize,
    sums: Symmetric,
}

impl Moments {
    pub fn new(width: usize) -> Result<Self> {
        Ok(Self { width, rows: 0, sums: Symmetric::zeros(width.next_multiple_of(GROUP))? })
    }

    pub fn add(&mut self, cpu: &Cpu, x: &[f32]) -> Result<()> {
        for x in x.chunks(512 * self.width) {
            let energy = |row: &[f32]| {
                row.chunks(8).map(|part| part.iter().map(|value| value * value).sum::<f32>()).sum::<f32>()
            };
            let mut rows: Vec<(&[f32], f32)> = x.chunks(self.width).map(|row| (row, energy(row))).collect();
            ensure!(rows.iter().all(|row| row.1.is_finite()), Numeric, "an activation is not finite");
            rows.retain(|row| row.1 > f32::MIN_POSITIVE);
            if let Some(typical) = median(rows.iter().map(|row| row.1)) {
                rows.iter_mut().for_each(|(_, weight)| *weight = (LOUDEST * typical / *weight).min(1.0));
                self.sums.add_products(cpu, 0, &rows)?;
                self.rows += rows.len();
            }
        }
        Ok(())
    }
}

fn median(values: impl Iterator<Item = f32>) -> Option<f32> {
    let mut values: Vec<f32> = values.collect();
    values.sort_unstable_by(f32::total_cmp);
    values.get(values.len() / 2).copied()
}

/// A rotation, and how the columns make up for each other's errors after it.
pub(crate) struct Basis {
    pub rotation: Rotation,
    /// The group of 32 columns at each place. Places are rounded from the last to the first, and all below goes by them.
    pub(super) order: Vec<usize>,
    /// What each column's squared error costs, once later columns have made up for it.
    pub(super) costs: Vec<f32>,
    /// For each column, as `f16`, the share that it takes of the error of each column from its own group on.
    feedback: Bytes,
}

impl Basis {
    /// Moments of no rows give a basis for a table that is only looked up.
    pub fn new(study: &Study, mut moments: Moments, weights: &[&Packed]) -> Result<Self> {
        let (size, block) = (moments.sums.size, block_for(moments.width));
        let energies: Vec<f32> = moments.sums.values().iter().step_by(size + 1).take(moments.width).copied().collect();
        let factors = factors(&energies, &column_energies(weights)?);

        // The rotation keeps the sum of the diagonal in each block. The loudest are rounded first.
        let loudness: Vec<f64> = energies
            .iter()
            .zip(&factors)
            .map(|(&energy, &factor)| f64::from(energy) * f64::from(factor).powi(2))
            .collect();
        let mean = loudness.iter().sum::<f64>() / loudness.len() as f64;
        let unit = block.max(GROUP);
        let mut units: Vec<(f64, usize)> = loudness.chunks(unit).map(|part| part.iter().sum()).zip(0..).collect();
        units.sort_by(|a, b| a.0.total_cmp(&b.0));
        let units: Vec<usize> = units.into_iter().map(|(_, index)| index).collect();

        let normalize = if mean > 0.0 { mean.sqrt().recip() } else { 0.0 };
        let scales: Vec<f32> = factors.iter().map(|&factor| (f64::from(factor) * normalize) as f32).collect();
        moments.sums.mirror();
        let mut h = rotated(&study.cpu, &moments.sums, &scales, block, &units)?;
        // Moments from a sample are off by about this share of their mean, and finer detail in them is noise.
        let damping = (moments.width as f32 / moments.rows.max(1) as f32).sqrt().clamp(0.02, 4.0);
        drop(moments);
        h.values_mut().iter_mut().step_by(size + 1).for_each(|value| *value += damping);
        h.factor(&study.cpu)?;

        let rows = || h.values().chunks(size).enumerate();
        let feedback = study.hold(2 * offset(size, size / GROUP), |out| {
            rows().try_for_each(|(column, row)| {
                let share = |other: usize| if other > column { row[other] / row[column] } else { 0.0 };
                let shares: Vec<f32> = (column / GROUP * GROUP..size).map(share).collect();
                let mut narrow = vec![f16::ZERO; shares.len()];
                narrow.convert_from_f32_slice(&shares);
                Ok(out.write_all(bytemuck::cast_slice(&narrow))?)
            })
        })?;
        Ok(Self {
            rotation: Rotation { factors: Tensor::vector(factors), block },
            order: units.iter().flat_map(|index| index * unit / GROUP..(index + 1) * unit / GROUP).collect(),
            costs: rows().map(|(column, row)| row[column] * row[column]).collect(),
            feedback,
        })
    }

    /// For each place, a row for each of its columns.
    pub(super) fn feedback(&self) -> Vec<Vec<f32>> {
        let (size, all) = (self.costs.len(), bytemuck::cast_slice::<u8, f16>(&self.feedback));
        (0..self.order.len()).map(|place| all[offset(size, place)..offset(size, place + 1)].to_f32_vec()).collect()
    }
}

/// How many numbers of feedback come before a place's.
fn offset(size: usize, place: usize) -> usize {
    GROUP * (place * size - GROUP * (place * place - place) / 2)
}

fn block_for(width: usize) -> usize {
    MIXED.min(1 << width.trailing_zeros())
}

/// A rotation that takes as much room in a file as any for rows of this width. Equal ones would be stored once, so
/// each `seed` gives another.
pub(crate) fn blank_rotation(width: usize, seed: usize) -> Rotation {
    let mut random = ChaCha8Rng::seed_from_u64(seed as u64);
    let factors = (0..width).map(|_| random.random_range(-127i8..=-100)).collect();
    Rotation { factors: Tensor::vector(factors), block: block_for(width) }
}

/// What to multiply each activation by. Small weights grow, since all columns will share one grid, and loud
/// activations shrink. Random signs keep a steady activation from gathering in one column of the rotation.
fn factors(activations: &[f32], weights: &[f32]) -> Vec<i8> {
    let relative = |energies: &[f32]| {
        let typical = median(energies.iter().copied().filter(|&energy| energy > 0.0)).unwrap_or(1.0);
        energies.iter().map(|energy| (energy / typical).max(1e-2)).collect::<Vec<_>>()
    };
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let factor = |(activation, weight): (f32, f32)| {
        let magnitude =
            (TYPICAL_FACTOR * libm::powf(weight, 0.35) / libm::powf(activation, 0.15)).round().clamp(1.0, 127.0) as i8;
        if random.random() { magnitude } else { -magnitude }
    };
    relative(activations).into_iter().zip(relative(weights)).map(factor).collect()
}

/// Each column's share of the rows' squared lengths.
fn column_energies(weights: &[&Packed]) -> Result<Vec<f32>> {
    let width = weights[0].columns();
    let (mut energies, mut values, mut row) = (vec![0.0; width], vec![0.0; width], Row::default());
    let step = weights.iter().map(|weight| weight.rows()).sum::<usize>().div_ceil(SAMPLED_ROWS);
    for (weight, index) in
        weights.iter().flat_map(|weight| (0..weight.rows()).step_by(step).map(move |index| (weight, index)))
    {
        weight.decode_row(index, &mut row, &mut values)?;
        let total: f32 = values.iter().map(|value| value * value).sum();
        if total.is_normal() {
            energies.iter_mut().zip(&values).for_each(|(energy, value)| *energy += value * value / total);
        }
    }
    Ok(energies)
}

/// The moments of the scaled and rotated activations, with `units` of columns in their new order.
fn rotated(cpu: &Cpu, moments: &Symmetric, scales: &[f32], block: usize, units: &[usize]) -> Result<Symmetric> {
    let (size, unit) = (moments.size, moments.size / units.len());
    let mut h = Symmetric::zeros(size)?;
    parallel::for_each(cpu.threads(), h.values_mut().chunks_mut(unit * size).zip(units), |(out, &source)| {
        let rows = moments.values().chunks(size).zip(scales).skip(source * unit);
        for (out, (row, own)) in out.chunks_mut(size).zip(rows) {
            for (out, &index) in out.chunks_mut(unit).zip(units) {
                let scaled =
                    row[index * unit..].iter().zip(&scales[index * unit..]).map(|(value, scale)| value * scale * own);
                out.iter_mut().zip(scaled).for_each(|(out, value)| *out = value);
            }
            hadamard(cpu.isa(), out, block);
        }
        for rows_apart in (0..block.ilog2()).map(|stage| 1 << stage) {
            for (upper, lower) in out.chunks_mut(2 * rows_apart * size).map(|pair| pair.split_at_mut(rows_apart * size))
            {
                for (a, b) in upper.iter_mut().zip(lower) {
                    (*a, *b) =
                        ((*a + *b) * std::f32::consts::FRAC_1_SQRT_2, (*a - *b) * std::f32::consts::FRAC_1_SQRT_2);
                }
            }
        }
        Ok(())
    })?;
    Ok(h)
}
