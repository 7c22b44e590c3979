//! OpenAI's HTTP API over frit's models. The routes are public and stay compatible; this crate is internal.
//!
//! One thread serves every connection. A request that needs a model gets a thread of its own, which never waits for
//! the client.
#![forbid(unsafe_code)]

mod audio;
mod body;
mod connections;
mod encode;
mod failure;
mod fields;
mod generate;
mod guard;
mod metrics;
mod models;
mod page;
mod upload;

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use axum::{Json, Router};
use frit::{Model, Result};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::body::Bodies;
pub use crate::connections::Stopper;
use crate::failure::Failure;
use crate::guard::Guard;
use crate::metrics::Metrics;
use crate::models::Models;
pub use crate::models::Shortened;

/// Whom a [`Server`] answers, and how much it takes on.
#[derive(Clone)]
pub struct ServerOptions {
    /// What clients must send as their bearer token.
    pub api_key: Option<String>,
    /// Other sites whose pages may call the API, such as `https://example.com`, or `*`.
    pub origins: Vec<String>,
    /// Further names by which the server may be reached, such as `example.com`, or `*`.
    pub hosts: Vec<String>,
    /// The most bytes in a request's body.
    pub max_body: usize,
    /// The most bytes in all the bodies that are being read or used. One body always fits.
    pub max_body_memory: usize,
    /// The most bytes in an upload of a recording. All uploads together may have four times as many.
    pub max_upload: usize,
    /// The most replies that are under way or waiting, for each model.
    pub max_queue: u16,
    /// How long a client may take to send its headers, to send its body, and to go on reading.
    pub client_timeout: Duration,
    /// Whether to speculate for requests that do not say.
    pub speculate: bool,
    /// The models whose context was cut to fit their cache, by name.
    pub shortened: BTreeMap<String, Shortened>,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            api_key: None,
            origins: Vec::new(),
            hosts: Vec::new(),
            max_body: 8_000_000,
            max_body_memory: 32_000_000,
            max_upload: 32_000_000,
            max_queue: 256,
            client_timeout: Duration::from_secs(30),
            speculate: true,
            shortened: BTreeMap::new(),
        }
    }
}

/// What all requests share.
struct App {
    models: Models,
    guard: Guard,
    bodies: Bodies,
    /// Apart from the other bodies, which a recording would crowd out for as long as it is heard.
    uploads: Bodies,
    /// Turns at holding decoded images, which may be a thousand times the size of their request.
    decoding: Arc<tokio::sync::Semaphore>,
    metrics: Metrics,
    options: ServerOptions,
}

/// Models behind a socket.
pub struct Server {
    runtime: Runtime,
    listener: TcpListener,
    app: Arc<App>,
    stopper: Stopper,
}

impl Server {
    /// Serves each model under its name.
    pub fn new(listener: TcpListener, models: Vec<(String, Model)>, options: ServerOptions) -> Result<Self> {
        let guard = Guard::new(&options, listener.local_addr()?.ip())?;
        let models = Models::new(models, &options)?;
        let bodies = Bodies::new(options.max_body, "--max-body", options.max_body_memory, "the --max-body-memory");
        let uploads = Bodies::new(
            options.max_upload,
            "--max-upload",
            options.max_upload.saturating_mul(4),
            "the room for uploads",
        );
        let decoding = Arc::new(tokio::sync::Semaphore::new(generate::DECODING));
        let app = Arc::new(App { models, guard, bodies, uploads, decoding, metrics: Metrics::default(), options });
        let threads = connections::limit(&app);
        let runtime =
            tokio::runtime::Builder::new_current_thread().max_blocking_threads(threads).enable_all().build()?;
        Ok(Self { runtime, listener, app, stopper: Stopper::new() })
    }

    /// A handle that ends [`run`](Self::run).
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// From now on, SIGTERM and Ctrl-C [stop](Stopper::stop) the server.
    pub fn stop_on_signals(&self) -> Result<()> {
        let _inside = self.runtime.enter();
        Ok(self.stopper.on_signals()?)
    }

    /// Serves until it is stopped.
    pub fn run(self) -> Result<()> {
        let served = self.runtime.block_on(connections::serve(self.listener, self.app, self.stopper));
        self.runtime.shutdown_background();
        Ok(served?)
    }
}

fn routes(app: &Arc<App>) -> Router {
    let no_route = async |request: Request| {
        let (method, path) = (request.method(), request.uri().path());
        let hint = if path.starts_with("/v1/") { "" } else { "; the base URL ends in /v1" };
        Failure::new(StatusCode::NOT_FOUND, format!("no route for {method} {path}{hint}"))
    };
    let wrong_method = async |request: Request| {
        let (method, path) = (request.method(), request.uri().path());
        Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("the route {path} does not take {method}"))
    };
    let open = page::routes().route("/health", get(async || Json(json!({"status": "ok"}))));
    Router::new()
        .route("/v1/chat/completions", post(generate::chat))
        .route("/v1/completions", post(generate::complete))
        .route("/v1/embeddings", post(encode::embed))
        .route("/v1/rerank", post(encode::rerank))
        .route("/v1/audio/transcriptions", post(audio::transcribe))
        .route("/v1/audio/translations", post(audio::translate))
        .route("/v1/audio/speech", post(audio::speak))
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*name}", get(models::describe))
        .route("/metrics", get(metrics::report))
        .route_layer(from_fn_with_state(app.clone(), guard::require_key))
        .merge(open)
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(app.clone(), guard::refuse_other_sites))
        .layer(from_fn_with_state(app.clone(), metrics::measure))
        .with_state(app.clone())
}
