//! Rounding floats to a format, by least squares over a few candidate scales.

use frit_base::{Result, ensure};

use crate::{Codes, Float, Format, Min, Row, SubScale};

/// How far, in codes, candidate scales put a sub-block's extreme from the last code.
const STRETCHES: [f32; 9] = [0.0, -0.8, -0.6, -0.4, -0.2, 0.2, 0.4, 0.6, 0.8];

impl Format {
    /// Whether frit can round floats to this format.
    pub fn is_writable(&self) -> bool {
        let writable = |float: Float| float.encode(0.0).is_some();
        let Codes::Int { bits, zero } = self.codes else { return self.plain().is_some_and(writable) };
        let shape = match (self.sub.map(|sub| sub.kind), self.min) {
            (None, Min::None) | (Some(SubScale::Int { step: 1, offset: ..0 }), Min::None) => {
                zero.checked_ilog2() == bits.checked_sub(1).map(u32::from)
            }
            (None, Min::Float) | (Some(SubScale::Int { step: 1, offset: 0 }), Min::Scaled { .. }) => zero == 0,
            _ => false,
        };
        shape && self.exponent == 0 && self.scale.is_some_and(writable)
    }
}

/// Fills a prepared `row` with `values` in a writable `format`.
pub(crate) fn encode(format: &Format, values: &[f32], row: &mut Row) -> Result<()> {
    ensure!(
        values.iter().fold(true, |all, value| all & value.is_finite()),
        Numeric,
        "holds a value that is not finite"
    );
    let (Codes::Int { bits, zero }, Some(float)) = (format.codes, format.scale) else {
        let float = format.plain().unwrap_or(Float::F32);
        for (bytes, &value) in row.codes.chunks_mut(float.size()).zip(values) {
            bytes.copy_from_slice(&store(float, value)?.to_le_bytes()[..float.size()]);
        }
        return Ok(());
    };
    let grid = Grid { low: -f32::from(zero), high: ((1 << bits) - 1 - i32::from(zero)) as f32 };
    let (len, subs) = (format.sub_len(), format.block / format.sub_len());
    for (index, block) in values.chunks(format.block).enumerate() {
        let (mut scales, mut mins) = ([0.0; 16], [0.0; 16]);
        for (sub, values) in block.chunks(len).enumerate() {
            (scales[sub], mins[sub]) = match format.min {
                Min::None => (grid.fit_scale(values), 0.0),
                min => grid.fit_scale_and_min(values, min != Min::Float),
            };
        }
        let first = index * subs;
        row.scales[index] = match format.sub {
            None => store(float, scales[0])?,
            Some(sub) => share(float, &scales[..subs], sub.bits, sub.kind.decode(0), &mut row.sub_scales[first..])?,
        };
        row.mins[index] = match format.min {
            Min::Scaled { bits } => share(float, &mins.map(|min| -min)[..subs], bits, 0.0, &mut row.sub_mins[first..])?,
            Min::Float => store(float, mins[0])?,
            Min::None | Min::ZeroPoint => 0,
        };
        // The codes are chosen last, for the scales as they were rounded.
        for (sub, values) in (first..).zip(block.chunks(len)) {
            let (scale, min) = row.scale_and_min(format, sub);
            let factor = reciprocal(scale);
            for (code, value) in row.codes[sub * len..].iter_mut().zip(values) {
                *code = (grid.nearest((value - min) * factor) - grid.low + ROUNDER).to_bits() as u8;
            }
        }
    }
    Ok(())
}

fn store(float: Float, value: f32) -> Result<u32> {
    let bits = float.encode(value).unwrap_or_default();
    ensure!(float.decode(bits).is_finite(), Numeric, "holds a value that is too large for the format");
    Ok(bits)
}

/// Writes `numbers` as integer `fields`, counted from `low`, times the float that it returns.
fn share(float: Float, numbers: &[f32], bits: u8, low: f32, fields: &mut [u8]) -> Result<u32> {
    let grid = Grid { low, high: low + ((1 << bits) - 1) as f32 };
    let stored = store(float, extreme(numbers) / if low < 0.0 { low } else { grid.high })?;
    let factor = reciprocal(float.decode(stored));
    for (field, number) in fields.iter_mut().zip(numbers) {
        *field = (grid.nearest(number * factor) - low) as u8;
    }
    Ok(stored)
}

/// Adding this leaves a small number's nearest integer in the low bits, with no call to `round`.
const ROUNDER: f32 = 12_582_912.0;

/// The integers from `low` to `high`.
#[derive(Clone, Copy)]
struct Grid {
    low: f32,
    high: f32,
}

impl Grid {
    #[inline(always)]
    fn nearest(self, value: f32) -> f32 {
        let value = if value > self.low { value } else { self.low };
        (if value < self.high { value } else { self.high }) + ROUNDER - ROUNDER
    }

    /// The scale that leaves the least squared error. Its sign puts the extreme on the longer side.
    fn fit_scale(self, values: &[f32]) -> f32 {
        let peak = extreme(values);
        if self.high >= 127.0 {
            // At eight bits a search gains nothing that can be measured.
            return peak.abs() / self.high;
        }
        let candidates = STRETCHES.iter().map(|stretch| {
            let factor = (self.low + stretch) * reciprocal(peak);
            let [cross, squares] = sums(values, |value| {
                let code = self.nearest(value * factor);
                [value * code, code * code]
            });
            let scale = cross * reciprocal(squares);
            (scale * cross, scale)
        });
        candidates.fold((0.0, 0.0), |best, next| if next.0 > best.0 { next } else { best }).1
    }

    /// The scale and minimum that leave the least squared error.
    fn fit_scale_and_min(self, values: &[f32], never_positive: bool) -> (f32, f32) {
        let least = values.iter().fold(if never_positive { 0.0 } else { f32::MAX }, |least, &value| value.min(least));
        let range = values.iter().fold(least, |most, &value| value.max(most)) - least;
        let (count, [total]) = (values.len() as f32, sums(values, |value| [value]));
        let candidates = STRETCHES.iter().map(|stretch| {
            let factor = (self.high + stretch) * reciprocal(range);
            let [codes, squares, cross] = sums(values, |value| {
                let code = self.nearest((value - least) * factor);
                [code, code * code, value * code]
            });
            let mut scale = (count * cross - codes * total) * reciprocal(count * squares - codes * codes);
            let mut min = (total - scale * codes) / count;
            if never_positive && min > 0.0 {
                (scale, min) = (cross * reciprocal(squares), 0.0);
            }
            // At a least-squares solution, this is the part of the values' energy that it explains.
            (scale * cross + min * total, (scale, min))
        });
        candidates.fold((0.0, (0.0, 0.0)), |best, next| if next.0 > best.0 { next } else { best }).1
    }
}

/// The value of the largest magnitude.
fn extreme(values: &[f32]) -> f32 {
    // With the sign rotated to the bottom, bit patterns order by magnitude.
    f32::from_bits(values.iter().map(|value| value.to_bits().rotate_left(1)).max().unwrap_or(0).rotate_right(1))
}

fn reciprocal(value: f32) -> f32 {
    if value.abs() > 1e-35 { 1.0 / value } else { 0.0 }
}

/// Sums `terms` over `values` in eight lanes, which the compiler turns into vectors.
#[inline(always)]
fn sums<const N: usize>(values: &[f32], terms: impl Fn(f32) -> [f32; N]) -> [f32; N] {
    let mut lanes = [[0.0; 8]; N];
    let mut add =
        |lane: usize, value: f32| lanes.iter_mut().zip(terms(value)).for_each(|(sum, term)| sum[lane] += term);
    let (whole, rest) = values.as_chunks::<8>();
    whole.iter().for_each(|values| (0..8).for_each(|lane| add(lane, values[lane])));
    rest.iter().for_each(|&value| add(0, value));
    lanes.map(|sum| sum.iter().sum())
}
