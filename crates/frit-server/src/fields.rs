//! A request's body, JSON or a form. Handlers take the parameters that they know, and what is left is refused.

use std::convert::Infallible;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use futures_util::stream;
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

const MAX_PARTS: usize = 64;
/// The most bytes in a part of a form that is not its file.
const MAX_PART: u64 = 65_536;

/// A body's bytes, which count toward the limit of all bodies until this is dropped.
pub type Share = OwnedSemaphorePermit;

/// Limits each body, and all of them together.
pub struct Bodies {
    each: usize,
    all: usize,
    /// What errors call `all`.
    room: &'static str,
    free: Arc<Semaphore>,
}

impl Bodies {
    pub fn new(each: usize, all: usize, room: &'static str) -> Self {
        let all = all.max(each).min(Semaphore::MAX_PERMITS);
        Self { each, all, room, free: Arc::new(Semaphore::new(all)) }
    }

    async fn read_within(&self, patience: Duration, body: Body) -> Outcome<(Vec<u8>, Share)> {
        let too_slow = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {patience:?}"));
        tokio::time::timeout(patience, self.read(body)).await.map_err(too_slow)?
    }

    /// Bytes count as they come, so a length that is only announced takes no room from others.
    async fn read(&self, mut body: Body) -> Outcome<(Vec<u8>, Share)> {
        let Self { each, all, room, free } = self;
        let full = || Failure::busy(format_args!("the bodies under way fill {room} of {all} bytes"));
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
        let (body, share) = app.bodies.read_within(app.options.client_timeout, request.into_body()).await?;
        blocking(move || {
            let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
            Ok(Self(serde_json::from_slice(json).map_err(|cause| bad_body("is not a JSON object", cause))?, share))
        })
        .await
    }
}

/// A multipart form with a `file`. Its other fields are strings, or lists of them if their names end in `[]`.
pub struct Upload {
    pub file: Vec<u8>,
    pub fields: Fields,
}

impl FromRequest<Arc<App>> for Upload {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Outcome<Self> {
        let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let Some(boundary) = kind.and_then(|kind| multer::parse_boundary(kind).ok()) else {
            let advice = "send Content-Type: multipart/form-data, with its boundary";
            return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, advice));
        };
        let (body, share) = app.uploads.read_within(app.options.client_timeout, request.into_body()).await?;
        let sizes = multer::SizeLimit::new().per_field(MAX_PART).for_field("file", u64::MAX);
        let limits = multer::Constraints::new().size_limit(sizes);
        let form = multer::Multipart::with_constraints(stream::iter([Ok::<_, Infallible>(body)]), boundary, limits);
        blocking(move || tokio::runtime::Handle::current().block_on(Self::parse(form, share))).await
    }
}

impl Upload {
    async fn parse(mut form: multer::Multipart<'_>, share: Share) -> Outcome<Self> {
        let malformed = |cause| bad_body("is not a valid form", cause);
        let (mut file, mut fields) = (None, Map::new());
        while let Some(part) = form.next_field().await.map_err(malformed)? {
            let name = part.name().unwrap_or_default().to_owned();
            require(part.index() < MAX_PARTS, &name, format_args!("a form may have {MAX_PARTS} parts"))?;
            let bytes = part.bytes().await.map_err(malformed)?;
            let text = || str::from_utf8(&bytes).map_err(|cause| Failure::param(&name, cause));
            let is_new = match name.strip_suffix("[]") {
                Some(name) => {
                    let (list, item) = (fields.entry(name).or_insert(Value::Array(Vec::new())), text()?);
                    list.as_array_mut().map(|list| list.push(item.into())).is_some()
                }
                None if name == "file" => file.replace(bytes.into()).is_none(),
                // An empty field is a form's way to say null.
                None => bytes.is_empty() || fields.insert(name.clone(), text()?.into()).is_none(),
            };
            require(is_new, &name, "it is given twice")?;
        }
        Ok(Self { file: file.ok_or_else(|| missing("file"))?, fields: Fields(fields, share) })
    }
}

fn missing(name: &str) -> Failure {
    Failure::param(name, "it is required").code("missing_required_parameter")
}

impl Fields {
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
