//! The routes of language models.

mod logprobs;
mod request;
mod wire;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::header;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use frit::{Batch, Cancel, Finish, Generation, Logprobs, Piece};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::sync::oneshot;

use self::request::Job;
use self::wire::Wire;
use crate::App;
use crate::body::Share;
use crate::failure::{Failure, Outcome, blocking, broken_off};
use crate::fields::Fields;
use crate::models::Served;

/// The most requests that hold decoded images at once.
pub const DECODING: usize = 2;

/// Ends work when its client leaves, which drops the handler or the body that holds this.
pub struct CancelOnDrop(pub Vec<Cancel>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(Cancel::cancel);
    }
}

/// What one choice has added to the reply.
struct Update {
    choice: usize,
    /// Of the tokens since its last update.
    logprobs: Vec<Logprobs>,
    news: News,
}

enum News {
    Piece(Piece),
    End { finish: Option<Finish>, tokens: usize, cached_tokens: usize },
}

pub async fn chat(State(app): State<Arc<App>>, mut fields: Fields) -> Outcome<Response> {
    let served = app.models.choose(&mut fields, "chat")?;
    let sees = served.model.tasks().contains(&"see");
    let turn = if sees { app.decoding.clone().acquire_owned().await.ok() } else { None };
    respond(served, blocking(move || Job::chat(fields, &app.options, turn)).await?).await
}

pub async fn complete(State(app): State<Arc<App>>, mut fields: Fields) -> Outcome<Response> {
    let served = app.models.choose(&mut fields, "generate")?;
    respond(served, blocking(move || Job::completion(fields, &app.options)).await?).await
}

async fn respond(served: Arc<Served>, (job, share): (Job, Share)) -> Outcome<Response> {
    let (place, admitted, streams) = (served.admit(job.choices())?, Instant::now(), job.streams);
    let (client, _is_here) = oneshot::channel::<()>();
    let (served, place, generations, wire) = blocking(move || {
        let _share = share;
        let generations = job.generations(&served, || client.is_closed())?;
        let wire = Wire::new(&served, &job, &generations)?;
        Ok((served, place, generations, wire))
    })
    .await?;

    let guard = CancelOnDrop(generations.iter().map(Generation::canceller).collect());
    // Unbounded, so that the model never waits for a client. The context bounds what there is to send.
    let (sender, mut receiver) = mpsc::unbounded_channel();
    tokio::task::spawn_blocking(move || {
        let mut first = Some(admitted);
        for update in updates(Batch::new(generations)) {
            first.take().inspect(|admitted| served.first_piece.record(admitted.elapsed()));
            let failed = update.is_err();
            if sender.send(update).is_err() || failed {
                break;
            }
        }
        // Before the channel closes, so that a client's next request finds the place free.
        drop(place);
    });

    if streams {
        // The status waits for the first piece, because that may be an error.
        let first = receiver.recv().await.unwrap_or_else(|| Err(broken_off()))?;
        return Ok(stream_events(first, receiver, wire, guard));
    }
    let mut updates = Vec::new();
    while let Some(update) = receiver.recv().await {
        updates.push(update?);
    }
    blocking(move || Ok(([(header::CONTENT_TYPE, "application/json")], wire.whole(updates)?).into_response())).await
}

/// Runs the model as it is read.
fn updates(mut batch: Batch) -> impl Iterator<Item = Outcome<Update>> {
    let mut reported = vec![0; batch.generations().len()];
    std::iter::from_fn(move || {
        let (choice, piece) = batch.next()?;
        let generation = &batch.generations()[choice];
        let logprobs = generation.logprobs()[reported[choice]..].to_vec();
        reported[choice] += logprobs.len();
        let (finish, tokens, cached_tokens) =
            (generation.finished(), generation.ids().len(), generation.cached_tokens());
        let news = |piece: Option<_>| piece.map_or(News::End { finish, tokens, cached_tokens }, News::Piece);
        Some(piece.map(|piece| Update { choice, logprobs, news: news(piece) }).map_err(Failure::from))
    })
}

/// Updates become JSON only as the client reads, so those of a slow one wait in their small form.
fn stream_events(
    first: Update,
    mut rest: UnboundedReceiver<Outcome<Update>>,
    wire: Wire,
    guard: CancelOnDrop,
) -> Response {
    let updates = stream::iter([Ok(first)]).chain(stream::poll_fn(move |context| rest.poll_recv(context)));
    let events = updates.map(Some).chain(stream::iter([None])).scan(Some((wire, guard)), |state, update| {
        let events = state.as_mut().map(|(wire, _)| match update {
            Some(update) => update.and_then(|update| wire.chunks(update)),
            None => wire.last_chunks(),
        });
        let events = events.map(|events| {
            events.unwrap_or_else(|failure| {
                *state = None;
                vec![failure.to_json().to_string()]
            })
        });
        std::future::ready(events.map(stream::iter))
    });
    let events = events.flatten().map(|data| Ok::<_, Infallible>(Event::default().data(data)));
    // The header keeps nginx from holding the stream back.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response()
}
