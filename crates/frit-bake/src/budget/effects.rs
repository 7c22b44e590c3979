//! Measuring what the rounding of each matrix does to a model's outputs.
//!
//! One run to the end for each matrix would take too long. So there is one for each stage, with all its matrices
//! rounded, and they share the loss by what each does alone to the stage's own outputs.

use frit_base::Result;
use frit_engine::Tensors;
use frit_opt::Substitute;

use super::allot::Width;
use super::matrices::Matrices;
use crate::Study;
use crate::judge::{Comparison, loss, squared_error};
use crate::meter::Meter;
use crate::stages::{Runner, Stage};
use crate::study::Subject;

/// The runs that one stage's rounding has disturbed.
struct Trial {
    runs: Vec<Tensors>,
    /// Each matrix of the stage, and its share of the blame.
    shares: Vec<(usize, f64)>,
}

/// The loss that each matrix causes at `bits` bits.
pub(super) fn measure(
    study: &Study,
    subject: &Subject,
    matrices: &mut Matrices,
    bits: u8,
    probe: &[Tensors],
    meter: Meter<'_>,
) -> Result<Vec<f64>> {
    let stages = Stage::all(&subject.function)?;
    let (mut effects, mut trials, mut clean) = (vec![0.0; matrices.all.len()], Vec::<Trial>::new(), probe.to_vec());
    for (done, stage) in stages.iter().enumerate() {
        // Each stage has one more trial to carry than the one before.
        meter.report(done * (done + 16), stages.len() * (stages.len() + 16));
        let mut members: Vec<usize> =
            frit_opt::readers(&stage.function).iter().filter_map(|it| matrices.find(&it.weight)).collect();
        members.sort_unstable();
        members.dedup();
        // Rounded activations would turn the least disturbance into noise of their own.
        let exact = Exact::new(stage);
        let mut runner = exact.with(study, matrices, &[], bits)?;
        let before = clean.clone();
        runner.advance(&mut clean)?;

        let mut disturb = |members: &[usize]| {
            let mut runs = before.clone();
            exact.with(study, matrices, members, bits)?.advance(&mut runs).map(|()| runs)
        };
        let mut shares = Vec::new();
        for &member in &members {
            let runs = if members.len() > 1 { disturb(&[member])? } else { Vec::new() };
            let errors = clean.iter().zip(&runs).map(|(clean, run)| squared_error(clean, run, true));
            shares.push((member, errors.sum::<Result<f64>>()? + f64::MIN_POSITIVE));
        }
        let own = (!members.is_empty()).then(|| disturb(&members).map(|runs| Trial { runs, shares })).transpose()?;

        let carried =
            std::mem::take(&mut trials).into_iter().map(|mut trial| runner.advance(&mut trial.runs).map(|()| trial));
        for trial in carried.chain(own.map(Ok)) {
            if done + 1 < stages.len() {
                trials.push(trial?);
                continue;
            }
            let (Trial { runs, shares }, mut comparison) = (trial?, Comparison::new(subject));
            probe
                .iter()
                .zip(&clean)
                .zip(&runs)
                .try_for_each(|((inputs, clean), run)| comparison.add(inputs, clean, run))?;
            let (loss, total) = (loss(comparison.fidelity()?), shares.iter().map(|share| share.1).sum::<f64>());
            shares.into_iter().for_each(|(member, share)| effects[member] += loss * (share / total));
        }
    }
    Ok(effects)
}

/// A stage whose own weights meet `f32` activations, and are laid out once.
struct Exact<'a> {
    stage: &'a Stage,
    detached: std::collections::HashMap<usize, Substitute>,
}

impl<'a> Exact<'a> {
    fn new(stage: &'a Stage) -> Self {
        let detach = |reader: frit_opt::Reader| {
            (
                reader.weight.identity(),
                Substitute { weight: reader.weight.detached(), rotation: None, int8: Some(false) },
            )
        };
        Self { stage, detached: frit_opt::readers(&stage.function).into_iter().map(detach).collect() }
    }

    /// Compiles it with some `members` rounded.
    fn with(&self, study: &Study, matrices: &mut Matrices, members: &[usize], bits: u8) -> Result<Runner> {
        let stage =
            self.stage.with(&mut |weight| match matrices.find(weight).filter(|index| members.contains(index)) {
                Some(index) => matrices.rounded(study, index, Width::Bits(bits)),
                None => Ok(self.detached.get(&weight.identity()).cloned()),
            })?;
        stage.compile(&study.cpu)
    }
}
