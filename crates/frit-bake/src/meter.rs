//! Sharing one progress bar among the parts of a task.

use frit_base::{Progress, ProgressUnit};

/// One stretch of a progress bar.
#[derive(Clone, Copy)]
pub(crate) struct Meter<'a> {
    progress: &'a Progress,
    task: &'static str,
    start: f64,
    end: f64,
}

impl<'a> Meter<'a> {
    /// The whole bar of a `task`.
    pub fn new(progress: &'a Progress, task: &'static str) -> Self {
        Self { progress, task, start: 0.0, end: 1.0 }
    }

    /// Stretches one after another, in proportion to their expected `times`.
    pub fn split<const N: usize>(self, times: [f64; N]) -> [Self; N] {
        let (total, mut left) = (times.iter().sum::<f64>(), times.iter().sum::<f64>());
        let at = |left: f64| self.end - (self.end - self.start) * left / total;
        times.map(|time| {
            left -= time;
            Self { start: at(left + time), end: at(left), ..self }
        })
    }

    pub fn report(self, done: usize, total: usize) {
        let share = self.start + (self.end - self.start) * done as f64 / total.max(1) as f64;
        self.progress.report(self.task, (share * 1000.0).round() as u64, 1000, ProgressUnit::Shares);
    }
}
