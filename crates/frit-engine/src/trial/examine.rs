//! Finding the first op that a backend gets wrong.

use std::fmt;

use frit_base::{Error, Result};
use frit_ir::{Backend, Function, Id, Tensor, Type};

use super::Sample;
use super::distance::{by_rows, stray_output, tolerance};
use super::recording::Recording;

/// What has gone wrong on a device.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fault {
    /// In what way.
    pub kind: FaultKind,
    /// The op and its place in the model, if one is to blame.
    pub op: Option<String>,
    /// What was seen.
    pub detail: String,
}

/// The ways in which a device goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// A result is further from the reference's than rounding explains.
    Diverges,
    /// A result is infinite or NaN, and the reference's is not.
    NotFinite,
    /// The reference's result is not finite either, so the model or its input is the cause.
    NeverFinite,
    /// The device gives an error.
    Fails,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.kind {
            FaultKind::Diverges => "diverges",
            FaultKind::NotFinite => "is not finite",
            FaultKind::NeverFinite => "is not finite, on the reference too",
            FaultKind::Fails => "fails",
        };
        write!(f, "{} {verb}: {}", self.op.as_deref().unwrap_or("the model"), self.detail)
    }
}

#[doc(hidden)]
impl From<Error> for Fault {
    fn from(cause: Error) -> Self {
        Self { kind: FaultKind::Fails, op: None, detail: cause.to_string() }
    }
}

/// Judges backends by a reference, on one function and one sample.
pub struct Examiner<'a> {
    function: &'a Function,
    sample: &'a Sample,
    reference: &'a dyn Backend,
    fused: Recording,
}

impl<'a> Examiner<'a> {
    /// Runs the reference.
    pub fn new(function: &'a Function, sample: &'a Sample, reference: &'a dyn Backend) -> Result<Self> {
        let fused = Recording::new(frit_opt::fuse(&frit_opt::optimize(function)?)?, sample, reference)?;
        Ok(Self { function, sample, reference, fused })
    }

    /// How many values are compared, over all runs.
    pub fn values(&self) -> usize {
        self.fused.values.iter().map(Vec::len).sum()
    }

    /// Judges each step as backends fuse it, on the reference's inputs, and then the function as a whole.
    pub fn examine(&self, backend: &dyn Backend) -> Option<Fault> {
        let examined = || {
            if let Some(fault) = self.first_fault(&self.fused, backend)? {
                return Ok(Some(fault));
            }
            let found = self.sample.outputs(&mut *backend.compile(self.function)?, self.function)?;
            Result::<_>::Ok(stray_output(self.function, &found, &self.fused.outputs).map(|(name, distance)| {
                let detail = format!("each step agrees alone, but '{name}' is {:.1}% off", 100.0 * distance);
                Fault { kind: FaultKind::Diverges, op: None, detail }
            }))
        };
        examined().unwrap_or_else(|cause| Some(cause.into()))
    }

    /// The op within a fused step that has its `fault`, or else the step, if only the fusion is wrong.
    pub fn pinpoint(&self, backend: &dyn Backend, fault: Fault) -> Fault {
        let unfused = || {
            let recording = Recording::new(frit_opt::optimize(self.function)?, self.sample, self.reference)?;
            self.first_fault(&recording, backend)
        };
        let closer = fault.op.as_ref().and_then(|_| unfused().ok().flatten());
        closer.filter(|closer| closer.op.is_some()).unwrap_or(fault)
    }

    fn first_fault(&self, recording: &Recording, backend: &dyn Backend) -> Result<Option<Fault>> {
        let Recording { steps, watched, values, outputs, failure, .. } = recording;
        // Minus infinity is how masks are written, and any infinity that reaches no output is harmless.
        let is_spoilt = |value: f64| value.is_nan() || value == f64::INFINITY;
        let is_doomed = failure.is_some() || outputs.iter().flatten().flat_map(Tensor::to_f64).any(is_spoilt);
        let judge = |id: Id, found: &Tensor, wanted: &Tensor| {
            if is_doomed && let Some((at, value)) = wanted.to_f64().into_iter().enumerate().find(|it| is_spoilt(it.1)) {
                return Some((FaultKind::NeverFinite, format!("element {at} is {value}")));
            }
            let (distance, tolerance) = (by_rows(found, wanted), tolerance(steps.node(id), wanted.dtype()));
            (distance > tolerance).then(|| difference(found, wanted, distance, tolerance))
        };
        for (run, (found, wanted)) in recording.replay(self.sample, backend)?.iter().zip(values).enumerate() {
            for ((&id, found), wanted) in watched.iter().zip(found).zip(wanted) {
                let Some((kind, detail)) = judge(id, found, wanted) else { continue };
                let ty = Type::new(wanted.dtype(), wanted.shape().iter().copied());
                let detail = format!("in its {ty} of run {}, {detail}", run + 1);
                return Ok(Some(Fault { kind, op: Some(steps.node(id).describe()), detail }));
            }
        }
        Ok(failure.as_ref().map(|cause| Fault { kind: FaultKind::NeverFinite, op: None, detail: cause.to_string() }))
    }
}

fn difference(found: &Tensor, wanted: &Tensor, distance: f64, tolerance: f64) -> (FaultKind, String) {
    let pairs = found.to_f64().into_iter().zip(wanted.to_f64()).enumerate();
    let gap = |&(_, (a, b)): &(usize, (f64, f64))| (a - b).abs();
    let differing = pairs.filter(|&(_, (a, b))| a != b && !(a.is_nan() && b.is_nan()));
    match differing.max_by(|a, b| gap(a).total_cmp(&gap(b))).filter(|_| found.shape() == wanted.shape()) {
        None => (FaultKind::Diverges, format!("the shape is {:?}", found.shape())),
        Some((at, (a, b))) if !a.is_finite() => (FaultKind::NotFinite, format!("element {at} is {a}, not {b:.6}")),
        Some((at, (a, b))) => {
            let [off, allowed] = [distance, tolerance].map(|share| 100.0 * share);
            let row = format!("a row is {off:.2}% off, where rounding explains {allowed}%");
            (FaultKind::Diverges, format!("element {at} is {a:.6}, not {b:.6}; {row}"))
        }
    }
}
