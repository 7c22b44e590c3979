//! Counts and times, in Prometheus's text format. No label comes from a request, so there are only so many series.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use frit::Activity;
use http_body_util::BodyExt;

use crate::App;

/// Upper bounds, in seconds.
const BUCKETS: [f64; 13] = [0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];
/// By convention, the status of a request whose client left before it had one.
const CLIENT_LEFT: u16 = 499;

type Reading = fn(&Activity) -> u64;

const ACTIVITY: [(&str, &str, Reading); 10] = [
    ("sequences_running", "Sequences that take part in steps", |now| now.running as u64),
    ("sequences_waiting", "Sequences that wait for room", |now| now.waiting as u64),
    ("cache_bytes", "Bytes of state, running and cached", |now| now.cache_bytes),
    ("steps_total", "Steps of the model", |now| now.steps),
    ("prompt_tokens_total", "Tokens of prompts", |now| now.prompt_tokens),
    ("cached_tokens_total", "Tokens of prompts that came from the cache", |now| now.cached_tokens),
    ("generated_tokens_total", "Tokens generated", |now| now.generated_tokens),
    ("drafted_tokens_total", "Tokens guessed ahead", |now| now.drafted_tokens),
    ("accepted_tokens_total", "Guesses that were right", |now| now.accepted_tokens),
    ("preemptions_total", "Times that a sequence gave up its state for lack of memory", |now| now.preemptions),
];

#[derive(Default)]
pub struct Histogram {
    counts: [AtomicU64; BUCKETS.len() + 1],
    microseconds: AtomicU64,
}

impl Histogram {
    pub fn record(&self, time: Duration) {
        self.counts[BUCKETS.partition_point(|&bound| bound < time.as_secs_f64())].fetch_add(1, Relaxed);
        self.microseconds.fetch_add(time.as_micros() as u64, Relaxed);
    }
}

#[derive(Default)]
struct Route {
    statuses: BTreeMap<u16, u64>,
    times: Histogram,
}

#[derive(Default)]
pub struct Metrics(Mutex<BTreeMap<String, Route>>);

impl Metrics {
    fn routes(&self) -> MutexGuard<'_, BTreeMap<String, Route>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A request, which is recorded however it ends.
struct Visit {
    app: Arc<App>,
    route: String,
    status: u16,
    began: Instant,
}

impl Drop for Visit {
    fn drop(&mut self) {
        let time = self.began.elapsed();
        tracing::info!("{} {} {time:.1?}", self.route, self.status);
        let mut routes = self.app.metrics.routes();
        let route = routes.entry(std::mem::take(&mut self.route)).or_default();
        *route.statuses.entry(self.status).or_default() += 1;
        route.times.record(time);
    }
}

pub async fn measure(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).into();
    let mut visit = Visit { app, route, status: CLIENT_LEFT, began: Instant::now() };
    let response = next.run(request).await;
    visit.status = response.status().as_u16();
    // The body owns the visit, so that a stream is timed to its end.
    response.map(|body| {
        Body::new(body.map_err(move |error| {
            let _owned = &visit;
            error
        }))
    })
}

#[derive(Default)]
struct Report {
    text: String,
    family: &'static str,
}

impl Report {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ = writeln!(self.text, "# HELP frit_{name} {help}.\n# TYPE frit_{name} {kind}");
    }

    fn sample(&mut self, suffix: &str, labels: &str, value: impl Display) {
        let _ = writeln!(self.text, "frit_{}{suffix}{{{labels}}} {value}", self.family);
    }

    fn histogram(&mut self, labels: &str, histogram: &Histogram) {
        let mut total = 0;
        for (bound, count) in BUCKETS.iter().map(f64::to_string).chain(["+Inf".into()]).zip(&histogram.counts) {
            total += count.load(Relaxed);
            self.sample("_bucket", &format!("{labels},{}", label("le", &bound)), total);
        }
        self.sample("_sum", labels, histogram.microseconds.load(Relaxed) as f64 / 1e6);
        self.sample("_count", labels, total);
    }
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

pub async fn report(State(app): State<Arc<App>>) -> Response {
    let (mut report, routes) = (Report::default(), app.metrics.routes());
    report.family("requests_total", "counter", "Requests that have ended");
    for (name, route) in routes.iter() {
        for (status, count) in &route.statuses {
            report.sample("", &format!("{},status=\"{status}\"", label("route", name)), count);
        }
    }
    report.family("request_seconds", "histogram", "Time from a request's headers to the end of its reply");
    routes.iter().for_each(|(name, route)| report.histogram(&label("route", name), &route.times));

    let models = Vec::from_iter(app.models.iter().map(|served| (label("model", &served.name), served)));
    report.family("queued_replies", "gauge", "Replies that are under way or waiting");
    models.iter().for_each(|(labels, served)| report.sample("", labels, served.queued()));
    let language =
        Vec::from_iter(models.iter().filter_map(|(labels, served)| Some((labels, served, served.model.activity()?))));
    report.family("first_piece_seconds", "histogram", "Time from admitting a request to the first piece of its reply");
    language.iter().for_each(|(labels, served, _)| report.histogram(labels, &served.first_piece));
    for (name, help, read) in ACTIVITY {
        report.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        language.iter().for_each(|(labels, _, activity)| report.sample("", labels, read(activity)));
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], report.text).into_response()
}
