//! What the library logs, on standard error.

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

use crate::output;

/// `FRIT_LOG` is a level for frit's own crates, or a list of any, such as `frit_cpu=trace,hf_hub=debug`.
pub fn start() {
    let own = |level| Targets::new().with_target("frit", level);
    let parse = |setting: String| setting.parse().map(own).or_else(|_| setting.parse());
    let wanted = std::env::var("FRIT_LOG").ok().filter(|setting| !setting.is_empty()).map(parse);
    match wanted {
        Some(Ok(filter)) => {
            let log = fmt::layer().with_writer(std::io::stderr).with_ansi(false).with_timer(fmt::time::uptime());
            return tracing_subscriber::registry().with(log).with(filter).init();
        }
        Some(Err(cause)) => output::note(format_args!("warning: FRIT_LOG: {cause}")),
        None => {}
    }
    // Unasked, a line of the log looks like one of the command's own.
    let labels = [(LevelFilter::ERROR, "error"), (LevelFilter::WARN, "warning"), (LevelFilter::INFO, "note")];
    let logs = labels.map(|(level, label)| {
        let labelled = move || {
            let stderr = std::io::stderr().lock();
            output::aside(format_args!("{label}: "));
            stderr
        };
        let log = fmt::layer().with_ansi(false).without_time().with_target(false).with_level(false);
        log.with_writer(labelled.with_filter(move |event| *event.level() == level))
    });
    let usual = own(LevelFilter::WARN).with_target("frit::device", LevelFilter::INFO);
    tracing_subscriber::registry().with(Vec::from(logs)).with(usual).init();
}
