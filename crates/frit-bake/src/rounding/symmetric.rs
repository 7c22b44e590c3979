//! A symmetric matrix, of which only the upper triangle is kept up.

use frit_base::{Buffer, Result, ensure, parallel};
use frit_cpu::Cpu;
use frit_cpu::algebra::{Rows, add_product};
use frit_simd::LANES;

/// Rows that one thread updates at a time.
const STRIP: usize = 3 * LANES;
/// Rows that are factored before the others hear of them.
const BLOCK: usize = 64;

pub(super) struct Symmetric {
    /// A multiple of 16.
    pub size: usize,
    buffer: Buffer,
}

impl Symmetric {
    pub fn zeros(size: usize) -> Result<Self> {
        Ok(Self { size, buffer: Buffer::zeroed(size.saturating_mul(size).saturating_mul(4))? })
    }

    pub fn values(&self) -> &[f32] {
        bytemuck::cast_slice(&self.buffer)
    }

    pub fn values_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.buffer)
    }

    /// Adds `weight * rowᵀ row` for each row, which starts at column `first` and may end early.
    pub fn add_products(&mut self, cpu: &Cpu, first: usize, rows: &[(&[f32], f32)]) -> Result<()> {
        let (size, depth) = (self.size, rows.len());
        let mut panels = vec![[0.0; LANES]; (size - first) / LANES * depth];
        for (index, (row, _)) in rows.iter().enumerate() {
            for (column, part) in panels[index..].iter_mut().step_by(depth).zip(row.chunks(LANES)) {
                column[..part.len()].copy_from_slice(part);
            }
        }
        let strips = self.values_mut()[first * size..].chunks_mut(STRIP * size).enumerate();
        parallel::for_each(cpu.threads(), strips, |(strip, out)| {
            let (count, panels) = (out.len() / size, &panels[strip * STRIP / LANES * depth..]);
            let mut x = vec![0.0; count * depth];
            for (index, x) in x.chunks_mut(depth).enumerate() {
                for ((x, column), (_, weight)) in x.iter_mut().zip(&panels[index / LANES * depth..]).zip(rows) {
                    *x = column[index % LANES] * weight;
                }
            }
            let (x, panels) = (
                Rows { items: &x, count, stride: depth },
                Rows { items: panels, count: panels.len() / depth, stride: depth },
            );
            add_product(cpu.isa(), x, panels, depth, &mut out[first + strip * STRIP..], size);
            Ok(())
        })
    }

    /// Fills the lower triangle from the upper.
    pub fn mirror(&mut self) {
        let (size, values) = (self.size, self.values_mut());
        for left in (0..size).step_by(LANES) {
            for row in left + 1..size {
                (left..row.min(left + LANES))
                    .for_each(|column| values[row * size + column] = values[column * size + row]);
            }
        }
    }

    /// Replaces the upper triangle of `H` by Cholesky's `R`, for which `RᵀR = H`.
    pub fn factor(&mut self, cpu: &Cpu) -> Result<()> {
        let size = self.size;
        for top in (0..size).step_by(BLOCK) {
            let end = size.min(top + BLOCK);
            for pivot in top..end {
                let (row, below) = self.values_mut()[pivot * size..end * size].split_at_mut(size);
                ensure!(row[pivot] > 0.0, Numeric, "the moments of the activations are not positive definite");
                let factor = row[pivot].sqrt().recip();
                row[pivot..].iter_mut().for_each(|value| *value *= factor);
                for (index, other) in (pivot + 1..).zip(below.chunks_mut(size)) {
                    other[index..]
                        .iter_mut()
                        .zip(&row[index..])
                        .for_each(|(other, value)| *other -= row[index] * value);
                }
            }
            if end < size {
                let done = self.values()[top * size..end * size].to_vec();
                self.add_products(cpu, end, &Vec::from_iter(done.chunks(size).map(|row| (&row[end..], -1.0))))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use frit_testing::Noise;

    use super::*;

    #[test]
    fn the_factor_multiplies_back_to_the_sum_of_products() {
        let (size, cpu, x) = (144, Cpu::new(Some(2)).unwrap(), Noise::new(1).floats(&[300, 144]));
        let rows: Vec<_> = x.values::<f32>().unwrap().chunks(size).map(|row| (row, 0.5)).collect();
        let mut matrix = Symmetric::zeros(size).unwrap();
        matrix.add_products(&cpu, 0, &rows).unwrap();
        matrix.factor(&cpu).unwrap();
        let r = matrix.values();
        for (i, j) in (0..size).flat_map(|i| (i..size).map(move |j| (i, j))) {
            let wanted: f32 = rows.iter().map(|(row, weight)| row[i] * row[j] * weight).sum();
            let found: f32 = (0..=i).map(|k| r[k * size + i] * r[k * size + j]).sum();
            assert!((found - wanted).abs() < 1e-3, "{i}, {j}: {found} and {wanted}");
        }
    }
}
