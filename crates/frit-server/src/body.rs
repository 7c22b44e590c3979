//! Reading the bodies of requests, within limits on their size and their time.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::failure::{Failure, Outcome};

/// A body's bytes, which count toward the limit of all bodies until this is dropped.
pub type Share = OwnedSemaphorePermit;

/// Limits each body, and all of them together.
pub struct Bodies {
    each: usize,
    /// The flag that sets `each`.
    flag: &'static str,
    all: usize,
    /// What errors call `all`.
    room: &'static str,
    free: Arc<Semaphore>,
}

impl Bodies {
    pub fn new(each: usize, flag: &'static str, all: usize, room: &'static str) -> Self {
        let all = all.max(each).min(Semaphore::MAX_PERMITS);
        Self { each, flag, all, room, free: Arc::new(Semaphore::new(all)) }
    }

    pub async fn read_within(&self, patience: Duration, body: Body) -> Outcome<(Vec<u8>, Share)> {
        let too_slow = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {patience:?}"));
        tokio::time::timeout(patience, self.read(body)).await.map_err(too_slow)?
    }

    /// Bytes count as they come, so a length that is only announced takes no room from others.
    async fn read(&self, mut body: Body) -> Outcome<(Vec<u8>, Share)> {
        let Self { each, flag, all, room, free } = self;
        let full = || Failure::busy(format_args!("the bodies under way fill {room} of {all} bytes"));
        let claim = |bytes: usize| free.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok();
        let (mut bytes, mut share) = (Vec::new(), claim(0).ok_or_else(full)?);
        loop {
            let announced = body.size_hint().lower();
            if announced.saturating_add(bytes.len() as u64) > *each as u64 {
                let message = format!("the body is over the limit of {each} bytes ({flag})");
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

pub fn bad_body(problem: &str, cause: impl Display) -> Failure {
    Failure::new(StatusCode::BAD_REQUEST, format!("the body {problem}: {cause}"))
}
