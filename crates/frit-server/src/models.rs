//! The models on offer, and their queues.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use frit::{Error, ErrorKind, Model, Result};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::failure::{Failure, Outcome, require};
use crate::fields::Fields;
use crate::metrics::Histogram;
use crate::{App, ServerOptions};

/// Seconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

/// Why a model's context is shorter than it could be.
#[derive(Clone, Copy)]
pub struct Shortened {
    /// The tokens that it would hold with enough memory.
    pub context: usize,
    /// The limit of its cache, in bytes.
    pub cache_memory: u64,
}

pub struct Served {
    pub name: String,
    pub model: Model,
    pub first_piece: Histogram,
    opened: u64,
    shortened: Option<Shortened>,
    queue: Arc<Semaphore>,
    max_queue: usize,
}

impl Served {
    /// Takes places in the queue, until the result is dropped.
    pub fn admit(&self, replies: usize) -> Outcome<OwnedSemaphorePermit> {
        let limit = self.max_queue;
        require(replies <= limit, "n", format_args!("{replies} replies do not fit the queue of {limit}"))?;
        let full = |_| Failure::busy(format_args!("the queue of {limit} replies is full"));
        self.queue.clone().try_acquire_many_owned(replies as u32).map_err(full)
    }

    /// Blames the cache's limit for a prompt that only it keeps out.
    pub fn refusal(&self, error: Error) -> Failure {
        let message = error.to_string();
        let tokens =
            message.split_once(" tokens, but the context holds").filter(|_| error.kind() == ErrorKind::ContextFull);
        match (tokens.and_then(|(start, _)| start.rsplit(' ').next()?.parse::<usize>().ok()), self.shortened) {
            (Some(tokens), Some(Shortened { context, cache_memory })) => {
                let status = if tokens <= context { StatusCode::PAYLOAD_TOO_LARGE } else { StatusCode::BAD_REQUEST };
                let message = format!("{message}, not {context}, to fit a --cache-memory of {cache_memory} bytes");
                Failure::new(status, message).code("context_length_exceeded")
            }
            _ => error.into(),
        }
    }

    /// How many replies are under way or waiting.
    pub fn queued(&self) -> usize {
        self.max_queue - self.queue.available_permits()
    }

    fn to_json(&self) -> Value {
        json!({
            "id": self.name, "object": "model", "created": self.opened, "owned_by": "frit",
            "tasks": self.model.tasks(), "context_length": self.model.context(),
        })
    }
}

pub struct Models(Vec<Arc<Served>>);

impl Models {
    pub fn new(models: Vec<(String, Model)>, options: &ServerOptions) -> Result<Self> {
        let (mut all, max_queue) = (Self(Vec::new()), usize::from(options.max_queue));
        for (name, model) in models {
            if all.named(&name).is_ok() {
                return Err(Error::new(ErrorKind::Input, format!("{name} is given twice")));
            }
            if model.tasks() == ["run"] {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    format!("{name} takes only tensors, so the server has no route for it"),
                ));
            }
            let queue = Arc::new(Semaphore::new(max_queue));
            all.0.push(Arc::new(Served {
                shortened: options.shortened.get(&name).copied(),
                name,
                model,
                first_piece: Histogram::default(),
                opened: now(),
                queue,
                max_queue,
            }));
        }
        Ok(all)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Arc<Served>> {
        self.0.iter()
    }

    pub fn are_busy(&self) -> bool {
        self.iter().any(|served| served.queued() > 0)
    }

    /// A name is only ever compared with these, and never opened.
    fn named(&self, name: &str) -> Outcome<&Arc<Served>> {
        self.iter().find(|served| served.name == name).ok_or_else(|| {
            let names = Vec::from_iter(self.iter().map(|served| &*served.name)).join(", ");
            Failure::new(StatusCode::NOT_FOUND, format!("no model is called '{name}'; the server has {names}"))
                .code("model_not_found")
        })
    }

    /// The model that a request names, which it need not do if only one can do the task.
    pub fn choose(&self, fields: &mut Fields, task: &str) -> Outcome<Arc<Served>> {
        let is_able = |served: &&Arc<Served>| served.model.tasks().contains(&task);
        let served = match Vec::from_iter(self.iter().filter(is_able))[..] {
            [] => {
                let none = || Failure::param("model", format_args!("none of the server's models can {task}"));
                self.named(&fields.take::<String>("model")?.ok_or_else(none)?)?
            }
            [only] => fields.take::<String>("model")?.map_or(Ok(only), |name| self.named(&name))?,
            _ => self.named(&fields.need::<String>("model")?)?,
        };
        require(is_able(&served), "model", format_args!("{} cannot {task}", served.name))?;
        Ok(served.clone())
    }
}

pub async fn list(State(app): State<Arc<App>>) -> Json<Value> {
    Json(json!({"object": "list", "data": Value::from_iter(app.models.iter().map(|served| served.to_json()))}))
}

pub async fn describe(State(app): State<Arc<App>>, name: Result<Path<String>, PathRejection>) -> Outcome<Json<Value>> {
    let name = name.map_err(|cause| Failure::param("model", cause))?;
    Ok(Json(app.models.named(&name)?.to_json()))
}
