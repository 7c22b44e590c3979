//! A request's parameters. Handlers take those that they know, and what is left is refused.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::App;
use crate::body::{Share, bad_body};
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

pub struct Fields(Map<String, Value>, Share);

impl FromRequest<Arc<App>> for Fields {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Outcome<Self> {
        let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
        if !kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
            return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send Content-Type: application/json"));
        }
        let (body, share) = app.bodies.read_within(app.options.client_timeout, request.into_body()).await?;
        blocking(move || {
            let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
            Ok(Self(serde_json::from_slice(json).map_err(|cause| bad_body("is not a JSON object", cause))?, share))
        })
        .await
    }
}

pub fn missing(name: &str) -> Failure {
    Failure::param(name, "it is required").code("missing_required_parameter")
}

impl Fields {
    pub fn new(parameters: Map<String, Value>, share: Share) -> Self {
        Self(parameters, share)
    }

    /// A parameter that may be absent or null.
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Outcome<Option<T>> {
        let value = self.0.swap_remove(name).unwrap_or_default();
        serde_json::from_value(value).map_err(|cause| Failure::param(name, cause))
    }

    pub fn need<T: DeserializeOwned>(&mut self, name: &str) -> Outcome<T> {
        self.take(name)?.ok_or_else(|| missing(name))
    }

    /// A number or a flag in a form.
    pub fn parse<T: FromStr<Err: Display>>(&mut self, name: &str) -> Outcome<Option<T>> {
        let parse = |text: String| text.trim().to_lowercase().parse().map_err(|cause| Failure::param(name, cause));
        self.take(name)?.map(parse).transpose()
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

    /// Refuses what was not taken. The share is to be kept for as long as what was.
    pub fn finish(self) -> Outcome<Share> {
        match self.0.iter().find(|(name, value)| !value.is_null() && !INERT.contains(&name.as_str())) {
            Some((name, _)) => {
                Err(Failure::param(name, "this route has no such parameter").code("unsupported_parameter"))
            }
            None => Ok(self.1),
        }
    }
}
