//! Errors, in OpenAI's shape.

use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use frit::ErrorKind;
use serde_json::{Value, json};

/// Messages quote the request, which may be megabytes long.
const MAX_MESSAGE: usize = 2000;

pub type Outcome<T> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    message: String,
    param: Option<String>,
    code: Option<&'static str>,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        if status.is_server_error() {
            tracing::error!("{message}");
        }
        Self { status, message, param: None, code: None }
    }

    /// A mistake in one of the request's parameters.
    pub fn param(name: &str, problem: impl Display) -> Self {
        let name = &name[..name.floor_char_boundary(100)];
        Self { param: Some(name.into()), ..Self::new(StatusCode::BAD_REQUEST, format!("'{name}': {problem}")) }
    }

    pub fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// The server has no room for the request now, and will soon.
    pub fn busy(problem: impl Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, format!("{problem}; try again soon")).code("rate_limit_exceeded")
    }

    pub fn to_json(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }
}

pub fn broken_off() -> Failure {
    Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the reply broke off")
}

/// Refuses the parameter `name` unless the condition holds.
pub fn require(holds: bool, name: &str, problem: impl Display) -> Outcome<()> {
    if holds { Ok(()) } else { Err(Failure::param(name, problem)) }
}

impl From<frit::Error> for Failure {
    fn from(error: frit::Error) -> Self {
        let message = error.to_string();
        match error.kind() {
            ErrorKind::OutOfMemory => Self::new(StatusCode::SERVICE_UNAVAILABLE, message),
            // Agents shorten their history when they see this code.
            ErrorKind::ContextFull => Self::new(StatusCode::BAD_REQUEST, message).code("context_length_exceeded"),
            ErrorKind::Input
            | ErrorKind::Format
            | ErrorKind::Unsupported
            | ErrorKind::NotFound
            | ErrorKind::Limit
            | ErrorKind::Cancelled => Self::new(StatusCode::BAD_REQUEST, message),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, message),
        }
    }
}

/// Does `work` on a thread that may block.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Outcome<T> + Send + 'static) -> Outcome<T> {
    let crashed = |cause| Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, format!("the request failed: {cause}")));
    tokio::task::spawn_blocking(work).await.unwrap_or_else(crashed)
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, HeaderValue::from(1))]),
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))]),
            _ => None,
        };
        (self.status, advice, Json(self.to_json())).into_response()
    }
}

#[test]
fn a_lack_of_memory_is_not_the_clients_fault() {
    let status = |kind| Failure::from(frit::Error::new(kind, "too much")).status;
    assert_eq!(status(ErrorKind::OutOfMemory), StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(status(ErrorKind::Limit), StatusCode::BAD_REQUEST);
}
