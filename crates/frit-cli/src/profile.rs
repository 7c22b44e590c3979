//! Showing where a benchmark's time went.

use std::collections::BTreeMap;

use frit::{Limits, Result, Span};
use serde_json::{Value, json};

use crate::output;

/// The steps of one kind.
#[derive(Default)]
pub struct Share {
    kind: String,
    seconds: f64,
    multiply_adds: f64,
    bytes: f64,
}

/// The time of each kind of step, the longest first.
pub fn shares(spans: &[Span]) -> Vec<Share> {
    let mut shares = BTreeMap::<&str, Share>::new();
    for span in spans {
        let share = shares.entry(&span.kind).or_insert_with(|| Share { kind: span.kind.clone(), ..Share::default() });
        share.seconds += span.time.as_secs_f64();
        share.multiply_adds += span.multiply_adds as f64;
        share.bytes += span.bytes as f64;
    }
    let mut shares: Vec<Share> = shares.into_values().filter(|share| share.seconds > 0.0).collect();
    shares.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    shares
}

pub fn show(shares: &[Share], limits: Option<Limits>) -> Result<()> {
    let total: f64 = shares.iter().map(|share| share.seconds).sum();
    output::line(format_args!("  {:<28}{:>10}{:>8}{:>9}{:>8}", "step", "ms", "share", "GMAC/s", "GB/s"))?;
    for Share { kind, seconds, multiply_adds, bytes } in shares.iter().filter(|share| share.seconds >= total / 2000.0) {
        let [multiply_adds, bytes] = [multiply_adds, bytes]
            .map(|&work| if work > 0.0 { format!("{:.1}", work / seconds / 1e9) } else { String::new() });
        output::line(format_args!(
            "  {kind:<28}{:>10.2}{:>7.1}%{multiply_adds:>9}{bytes:>8}",
            seconds * 1e3,
            100.0 * seconds / total
        ))?;
    }
    let Some(limits) = limits else { return Ok(()) };
    let [int8, float, bytes] =
        [limits.int8_multiply_adds, limits.float_multiply_adds, limits.bytes].map(|rate| rate / 1e9);
    output::line(format_args!("  {:<46}{int8:>9.1}\n  {:<46}{float:>9.1}", "limit: int8", "limit: f32"))?;
    output::line(format_args!("  {:<55}{bytes:>8.1}", "limit: reading memory"))
}

pub fn as_json(shares: &[Share], limits: Option<Limits>) -> Value {
    let share = |it: &Share| json!({"kind": it.kind, "seconds": it.seconds, "multiply_adds": it.multiply_adds, "bytes": it.bytes});
    let limits = limits.map(|it| {
        json!({
            "bytes_per_second": it.bytes,
            "f32_multiply_adds_per_second": it.float_multiply_adds,
            "int8_multiply_adds_per_second": it.int8_multiply_adds,
        })
    });
    json!({"steps": shares.iter().map(share).collect::<Value>(), "limits": limits})
}

/// The steps of some tests in the trace-event format, which Perfetto opens: a track for each test.
pub fn trace(tests: &[(String, Vec<Span>)]) -> Value {
    let mut events = Vec::new();
    for (track, (test, spans)) in (1..).zip(tests) {
        events.push(json!({"name": "thread_name", "ph": "M", "pid": 1, "tid": track, "args": {"name": test}}));
        events.extend(spans.iter().map(|span| {
            let [start, time] = [span.start, span.time].map(|time| time.as_nanos() as f64 / 1e3);
            let details = json!({"node": span.name, "multiply_adds": span.multiply_adds, "bytes": span.bytes});
            json!({"name": span.kind, "ph": "X", "pid": 1, "tid": track, "ts": start, "dur": time, "args": details})
        }));
    }
    json!({"traceEvents": events})
}
