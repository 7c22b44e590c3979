//! A request's JSON body. Handlers take the parameters that they know, and what is left is refused.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::App;
use crate::failure::{Failure, Outcome, blocking, require};

/// Parameters of OpenAI's that never change an answer.
const INERT: [&str; 9] = [
    "metadata",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "store",
    "user",
];

pub struct Fields(Map<String, Value>);

impl FromRequest<Arc<App>> for Fields {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Outcome<Self> {
        let (limit, patience) = (app.options.max_body, app.options.client_timeout);
        let too_large =
            || Failure::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {limit} bytes"));
        let bad = |problem| Failure::new(StatusCode::BAD_REQUEST, format!("the body {problem}"));
        if request.body().size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
        if !kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
            return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send Content-Type: application/json"));
        }
        let body = match tokio::time::timeout(patience, Limited::new(request.into_body(), limit).collect()).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(cause)) if cause.is::<LengthLimitError>() => return Err(too_large()),
            Ok(Err(cause)) => return Err(bad(format!("is incomplete: {cause}"))),
            Err(_) => {
                return Err(Failure::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {patience:?}")));
            }
        };
        blocking(move || {
            let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
            serde_json::from_slice(json).map(Self).map_err(|cause| bad(format!("is not a JSON object: {cause}")))
        })
        .await
    }
}

impl Fields {
    /// A parameter that may be absent or null.
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Outcome<Option<T>> {
        let value = self.0.swap_remove(name).unwrap_or_default();
        serde_json::from_value(value).map_err(|cause| Failure::param(name, cause))
    }

    pub fn need<T: DeserializeOwned>(&mut self, name: &str) -> Outcome<T> {
        self.take(name)?.ok_or_else(|| Failure::param(name, "it is required").code("missing_required_parameter"))
    }

    pub fn flag(&mut self, name: &str) -> Outcome<bool> {
        Ok(self.take(name)?.unwrap_or(false))
    }

    pub fn within<T>(&mut self, name: &str, range: RangeInclusive<T>) -> Outcome<Option<T>>
    where
        T: DeserializeOwned + PartialOrd + Display,
    {
        let Some(value) = self.take(name)? else { return Ok(None) };
        let (low, high) = (range.start(), range.end());
        require(range.contains(&value), name, format_args!("{value} is not between {low} and {high}"))?;
        Ok(Some(value))
    }

    /// One string, or a list of them.
    pub fn strings(&mut self, name: &str) -> Outcome<Vec<String>> {
        if let Some(text @ Value::String(_)) = self.0.get_mut(name) {
            *text = vec![text.take()].into();
        }
        Ok(self.take(name)?.unwrap_or_default())
    }

    /// A parameter that is implemented only at the value that does nothing.
    pub fn only(&mut self, name: &str, neutral: Value) -> Outcome<()> {
        let is_neutral = self.take::<Value>(name)?.is_none_or(|value| value == neutral);
        require(is_neutral, name, format_args!("only {neutral} is supported"))
    }

    /// Refuses what was not taken.
    pub fn finish(self) -> Outcome<()> {
        match self.0.iter().find(|(name, value)| !value.is_null() && !INERT.contains(&name.as_str())) {
            Some((name, _)) => {
                Err(Failure::param(name, "this route has no such parameter").code("unsupported_parameter"))
            }
            None => Ok(()),
        }
    }
}
