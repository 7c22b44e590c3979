//! Sharing bytes among matrices, by the loss that each byte saves.

use frit_base::Result;
use frit_quant::{Format, Packed};

/// The squared error that each width from 2 to 8 bits leaves in bell-shaped values of variance 1. The two lowest are
/// raised, because feedback then clips.
const DISTORTION: [f64; 7] = [0.13, 0.028, 0.0064, 0.0019, 0.00049, 0.00013, 0.000_033];

/// How a matrix is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Width {
    Bits(u8),
    /// As it came.
    Source,
}

impl Width {
    fn distortion(self) -> f64 {
        if let Self::Bits(bits) = self { DISTORTION[usize::from(bits) - 2] } else { 0.0 }
    }
}

/// A matrix's widths and their bytes, the fewest first.
pub(super) type Ladder = Vec<(Width, u64)>;

pub(super) fn ladder(source: &Packed) -> Result<Ladder> {
    let size = |bits| {
        Packed::derived(source.shape(), Format::rung(bits), |_, _| Ok(()))
            .map(|it| (Width::Bits(bits), it.size() as u64))
    };
    let mut ladder: Ladder = (2..=8).map(size).collect::<Result<_>>()?;
    ladder.retain(|&(_, size)| size < source.size() as u64);
    ladder.push((Width::Source, source.size() as u64));
    Ok(ladder)
}

/// Every step up a ladder, the most worthwhile first.
pub(super) struct Steps<'a> {
    ladders: &'a [Ladder],
    /// Each matrix's loss for a unit of distortion.
    sensitivities: Vec<f64>,
    /// A matrix, and the rung that it climbs to.
    steps: Vec<(usize, usize)>,
}

impl<'a> Steps<'a> {
    /// `effects` are the losses that were measured at `bits` bits.
    pub fn new(ladders: &'a [Ladder], effects: &[f64], bits: u8) -> Self {
        // What a short probe did not reach, such as a rare expert, may still matter.
        let floor = effects.iter().sum::<f64>() / ladders.iter().map(|ladder| ladder[0].1).sum::<u64>() as f64 / 64.0;
        let sensitivity =
            |(effect, ladder): (&f64, &Ladder)| effect.max(floor * ladder[0].1 as f64) / Width::Bits(bits).distortion();
        let sensitivities: Vec<f64> = effects.iter().zip(ladders).map(sensitivity).collect();
        let mut steps = Vec::new();
        for (matrix, ladder) in ladders.iter().enumerate() {
            let mut rung = 0;
            // The best next rung may lie several up, as when the source is little larger than a lossy width.
            while let Some((worth, next)) = (rung + 1..ladder.len())
                .map(|next| {
                    (
                        (ladder[rung].0.distortion() - ladder[next].0.distortion())
                            / (ladder[next].1 - ladder[rung].1) as f64,
                        next,
                    )
                })
                .max_by(|a, b| a.0.total_cmp(&b.0))
            {
                steps.push((worth * sensitivities[matrix], matrix, next));
                rung = next;
            }
        }
        steps.sort_by(|a, b| b.0.total_cmp(&a.0));
        Self { ladders, sensitivities, steps: steps.into_iter().map(|(_, matrix, rung)| (matrix, rung)).collect() }
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// The widths after each step that still fits in `spare` bytes beyond the lowest rungs.
    pub fn within(&self, mut spare: u64) -> Vec<Width> {
        let mut rungs = vec![0; self.ladders.len()];
        for &(matrix, rung) in &self.steps {
            let ladder = &self.ladders[matrix];
            if let Some(left) = spare.checked_sub(ladder[rung].1 - ladder[rungs[matrix]].1) {
                (spare, rungs[matrix]) = (left, rung);
            }
        }
        self.widths(&rungs)
    }

    /// The widths after the first `count` steps.
    pub fn after(&self, count: usize) -> Vec<Width> {
        let mut rungs = vec![0; self.ladders.len()];
        self.steps[..count].iter().for_each(|&(matrix, rung)| rungs[matrix] = rung);
        self.widths(&rungs)
    }

    /// The loss to expect of some widths.
    pub fn loss(&self, widths: &[Width]) -> f64 {
        widths.iter().zip(&self.sensitivities).map(|(width, sensitivity)| width.distortion() * sensitivity).sum()
    }

    fn widths(&self, rungs: &[usize]) -> Vec<Width> {
        self.ladders.iter().zip(rungs).map(|(ladder, &rung)| ladder[rung].0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matrix_that_matters_four_times_as_much_gets_one_more_bit() {
        let weight = Packed::from_f32(&[16, 256], &[0.0; 4096]).unwrap();
        let ladders = vec![ladder(&weight).unwrap(); 3];
        let steps = Steps::new(&ladders, &[1.0, 4.0, 16.0], 4);
        assert_eq!(steps.within(9 * 4096 / 8), [4, 5, 6].map(Width::Bits));
        assert_eq!(steps.within(0), [Width::Bits(2); 3]);
        assert_eq!(steps.after(steps.len()), [Width::Source; 3]);
    }
}
