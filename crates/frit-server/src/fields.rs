//! A request's JSON body. Handlers take the parameters that they know, and what is left is refused.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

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

/// A body's bytes, which count toward the limit of all bodies until this is dropped.
pub type Share = OwnedSemaphorePermit;

/// Limits each body, and all of them together.
pub struct Bodies {
    each: usize,
    all: usize,
    free: Arc<Semaphore>,
}

impl Bodies {
    pub fn new(each: usize, all: usize) -> Self {
        let all = all.max(each).min(Semaphore::MAX_PERMITS);
        Self { each, all, free: Arc::new(Semaphore::new(all)) }
    }

    /// Bytes count as they come, so a length that is only announced takes no room from others.
    async fn read(&self, mut body: Body) -> Outcome<(Vec<u8>, Share)> {
        let Self { each, all, free } = self;
        let full = || Failure::busy(format_args!("the bodies under way fill the --max-bodies of {all} bytes"));
        let claim = |bytes: usize| free.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok();
        let (mut bytes, mut share) = (Vec::new(), claim(0).ok_or_else(full)?);
        loop {
            let announced = body.size_hint().lower();
            if announced.saturating_add(bytes.len() as u64) > *each as u64 {
                let message = format!("the body is over the limit of {each} bytes");
                return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
            }
            if announced > free.available_permits() as u64 {
                return Err(full());
            }
            let Some(frame) = body.frame().await else { return Ok((bytes, share)) };
            let data = frame.map_err(|cause| bad_body("is incomplete", cause))?.into_data().unwrap_or_default();
            bytes.extend_from_slice(&data);
            if bytes.len() <= *each {
                share.merge(claim(data.len()).ok_or_else(full)?);
            }
        }
    }
}

fn bad_body(problem: &str, cause: impl Display) -> Failure {
    Failure::new(StatusCode::BAD_REQUEST, format!("the body {problem}: {cause}"))
}

pub struct Fields(Map<String, Value>, Share);

impl FromRequest<Arc<App>> for Fields {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Outcome<Self> {
        let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
        if !kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
            return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send Content-Type: application/json"));
        }
        let patience = app.options.client_timeout;
        let too_slow = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {patience:?}"));
        let (body, share) =
            tokio::time::timeout(patience, app.bodies.read(request.into_body())).await.map_err(too_slow)??;
        blocking(move || {
            let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
            Ok(Self(serde_json::from_slice(json).map_err(|cause| bad_body("is not a JSON object", cause))?, share))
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
