//! Baking to a budget: the most faithful model in so many bytes, or the smallest within so much loss.
//!
//! The model is run on samples for the moments of each matmul's activations ([`matrices`]). Each matrix is then
//! rounded once to see what that costs ([`effects`]), and gets the bits that it is worth ([`allot`]).

mod allot;
mod effects;
mod matrices;

use frit_base::{Result, ensure};
use frit_package::{Fidelity, Package};
use frit_quant::Format;

use self::allot::{Ladder, Steps, Width};
use self::matrices::Matrices;
use crate::judge::{Judge, loss};
use crate::meter::Meter;
use crate::samples::Samples;
use crate::study::{Kept, Subject};
use crate::{Study, weights};

/// Bytes that are left free for the measured figures on the card.
const FIGURES: u64 = 256;
/// How near to the largest allowed divergence is near enough.
const NEAR: f64 = 0.95;

/// What a bake may spend.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Budget {
    /// The most faithful model whose whole file has at most this many bytes.
    Bytes(u64),
    /// The same, with the file's size given in bits for each parameter.
    Bits(f64),
    /// The smallest language model whose mean KL divergence from its source is at most this, on held-out text.
    MaxKl(f64),
}

/// Tells how large a package's file would be.
pub type Sizer<'a> = dyn Fn(&Package) -> Result<u64> + 'a;

impl Study {
    /// Rounds the matrices of a package that has been [prepared](crate::Recipe::budgeted), and notes the loss on its card.
    pub fn fit(&self, source: &Package, budget: Budget, size: &Sizer<'_>) -> Result<Package> {
        let subject = Subject::of(source)?;
        let mut matrices = Matrices::of(&subject.function);
        let ladders: Vec<Ladder> =
            matrices.all.iter().map(|matrix| allot::ladder(&matrix.source)).collect::<Result<_>>()?;
        let lowest: Vec<Width> = ladders.iter().map(|ladder| ladder[0].0).collect();
        let parameters =
            weights(source).iter().map(|weight| weight.shape().iter().product::<usize>()).sum::<usize>() as f64;
        let (whole, smallest) = (size(source)?, size(&matrices.mock_up(source, &lowest)?)? + FIGURES);
        let bytes = match budget {
            Budget::Bytes(bytes) => bytes,
            Budget::Bits(bits) => {
                ensure!(bits > 0.0 && bits.is_finite(), Input, "the bits for a parameter must be above 0, not {bits}");
                (bits * parameters / 8.0) as u64
            }
            Budget::MaxKl(most) => {
                ensure!(most >= 0.0 && most.is_finite(), Input, "the largest divergence must be 0 or more, not {most}");
                ensure!(
                    subject.context.is_some(),
                    Input,
                    "only a language model has a KL divergence; give a size instead"
                );
                if most == 0.0 { whole } else { smallest }
            }
        };
        if bytes >= whole {
            return Ok(source.clone());
        }
        let (least, least_bits) =
            (smallest.min(whole), (800.0 * smallest.min(whole) as f64 / parameters.max(1.0)).ceil() / 100.0);
        ensure!(
            bytes >= least,
            Limit,
            "the model does not fit in {bytes} bytes: its smallest file has {least}, or {least_bits} bits for a parameter"
        );

        let [sampling, calibrating, probing, rounding, judging] =
            self.meter("calibrating").split([25.0, 38.0, 26.0, 4.0, 7.0]);
        // Statistics need no exact weights, and five bits run twice as fast as floats.
        let quick =
            frit_opt::quantize(&subject.function, |format| if format.is_integer() { format } else { Format::Q5_K })?;
        let quick = Subject { function: Kept::default().all(self, &quick)?, entry: subject.entry.clone(), ..subject };
        let samples = Samples::gather(self, &quick, &source.files, sampling)?;
        tracing::debug!("gathered the samples");
        matrices.calibrate(self, &quick.function, samples.calibration, calibrating)?;
        drop(quick);
        tracing::debug!("calibrated");

        // Probing near the final widths saves rounding many matrices again.
        let bits = if let Budget::MaxKl(_) = budget {
            4
        } else {
            (2.5 + 8.0 * (bytes - least) as f64 / parameters).clamp(3.0, 5.0) as u8
        };
        let effects = effects::measure(self, &subject, &mut matrices, bits, &samples.probe, probing)?;
        for (matrix, effect) in matrices.all.iter().zip(&effects) {
            tracing::debug!("{} loses {effect:.2e} at {bits} bits", matrix.name);
        }
        let steps = Steps::new(&ladders, &effects, bits);
        let mut fitting = Fitting { study: self, source, matrices, steps, meter: rounding };
        let judge = || Judge::new(self, &subject, &samples.held_out, judging);
        let package = if let Budget::MaxKl(most) = budget {
            fitting.meter = judging.split([1.0, 0.1, 0.9])[1];
            fitting.smallest_within(most, &mut judge()?)?
        } else {
            let widths = fitting.widths_within(bytes, bytes - smallest, size)?;
            let mut package = fitting.matrices.apply(self, source, &widths, rounding)?;
            assess(&mut package, &mut judge()?)?;
            let found = size(&package)?;
            ensure!(found <= bytes, Limit, "the file came to {found} bytes, which is more than was planned");
            package
        };
        judging.report(1, 1);
        Ok(package)
    }
}

fn assess(package: &mut Package, judge: &mut Judge<'_>) -> Result<Fidelity> {
    let fidelity = judge.assess(&Subject::of(package)?.function)?;
    Ok(package.card.fidelity.insert(fidelity).clone())
}

struct Fitting<'a> {
    study: &'a Study,
    source: &'a Package,
    matrices: Matrices,
    steps: Steps<'a>,
    meter: Meter<'a>,
}

impl Fitting<'_> {
    /// What describes the weights changes a little with their widths, so the size is checked.
    fn widths_within(&self, bytes: u64, mut spare: u64, size: &Sizer<'_>) -> Result<Vec<Width>> {
        for attempt in 0.. {
            let widths = self.steps.within(spare);
            let excess = (size(&self.matrices.mock_up(self.source, &widths)?)? + FIGURES).saturating_sub(bytes);
            if excess == 0 {
                return Ok(widths);
            }
            spare = spare.saturating_sub(excess << attempt.min(24));
        }
        Ok(self.steps.within(0))
    }

    /// Searches the steps. Each measurement corrects the expected losses, which pick the next to try.
    fn smallest_within(&mut self, most: f64, judge: &mut Judge<'_>) -> Result<Package> {
        let (mut best, mut open, mut correction) = (self.source.clone(), 0..self.steps.len(), 1.0);
        for attempt in 0.. {
            if open.is_empty() {
                break;
            }
            let is_enough =
                |&count: &usize| correction * self.steps.loss(&self.steps.after(count)) <= most * NEAR.sqrt();
            // Where the expectation is poor, as near the noise of rounded activations, halving is quicker.
            let count = if attempt < 3 {
                open.clone().find(is_enough).unwrap_or(open.end - 1)
            } else {
                open.start.midpoint(open.end)
            };
            let widths = self.steps.after(count);
            let mut package = self.matrices.apply(self.study, self.source, &widths, self.meter)?;
            let found = loss(assess(&mut package, judge)?);
            tracing::debug!("{count} steps give a divergence of {found:.3e}");
            correction = found / self.steps.loss(&widths);
            if found > most {
                open.start = count + 1;
            } else {
                (best, open.end) = (package, if found >= NEAR * most { open.start } else { count });
            }
        }
        Ok(best)
    }
}
