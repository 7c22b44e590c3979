use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use frit::{Progress, ProgressReport, ProgressUnit};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

/// Draws a bar for each task under way, if standard error is a terminal.
pub fn bars() -> Progress {
    let (screen, bars) = (MultiProgress::new(), Mutex::new(HashMap::new()));
    Progress::new(move |report| {
        let mut bars = bars.lock().unwrap_or_else(PoisonError::into_inner);
        if report.done >= report.total {
            bars.remove(report.task);
            return;
        }
        let bar = bars.entry(report.task.to_owned()).or_insert_with(|| screen.add(new_bar(report)));
        bar.set_length(report.total);
        bar.set_position(report.done);
    })
}

fn new_bar(report: ProgressReport<'_>) -> ProgressBar {
    let template = match report.unit {
        ProgressUnit::Bytes => "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {decimal_bytes_per_sec} {eta}",
        ProgressUnit::Shares => "{msg} {wide_bar} {percent}% {eta} left",
        _ => "{msg} {wide_bar} {pos}/{len} {eta}",
    };
    let style = ProgressStyle::with_template(template).expect("a valid template");
    ProgressBar::new(report.total)
        .with_style(style)
        .with_message(report.task.to_owned())
        .with_finish(ProgressFinish::AndClear)
}
