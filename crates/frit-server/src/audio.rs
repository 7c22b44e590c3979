//! The routes of sound: transcribing, translating and speaking.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use frit::{Audio, Cancel, SpeakOptions, TranscribeOptions, Transcript};
use frit_media::Pcm;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::App;
use crate::failure::{Failure, Outcome, blocking, broken_off, require};
use crate::fields::Fields;
use crate::generate::CancelOnDrop;
use crate::upload::Upload;

const MAX_CHARACTERS: usize = 4096;
/// Bare samples cannot state their rate, and clients assume this one.
const PCM_RATE: u32 = 24_000;
/// Clients must name a voice, and know only OpenAI's. Each of these is the model's usual speaker.
const USUAL_VOICES: [&str; 14] = [
    "default", "alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage", "shimmer",
    "verse",
];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Writing {
    Json,
    Text,
    Srt,
    Vtt,
    VerboseJson,
}

#[derive(Clone, Copy, PartialEq)]
enum Sound {
    Wav,
    Pcm,
}

pub async fn transcribe(State(app): State<Arc<App>>, upload: Upload) -> Outcome<Response> {
    listen(&app, upload, false).await
}

pub async fn translate(State(app): State<Arc<App>>, upload: Upload) -> Outcome<Response> {
    listen(&app, upload, true).await
}

async fn listen(app: &App, Upload { file, mut fields }: Upload, translates: bool) -> Outcome<Response> {
    let served = app.models.choose(&mut fields, "transcribe")?;
    let cancel = Cancel::default();
    let mut options = TranscribeOptions::default().translate(translates).cancel(cancel.clone());
    (options.language, options.prompt) = (fields.take("language")?, fields.take("prompt")?);
    options.beams = fields.parse("beams")?;
    let writing = fields.take("response_format")?.unwrap_or(Writing::Json);
    require(fields.parse("temperature")?.is_none_or(|it: f64| it == 0.0), "temperature", "only 0 is supported")?;
    require(fields.parse("stream")? != Some(true), "stream", "only false is supported")?;
    fields.only("timestamp_granularities", json!(["segment"]))?;
    let held = (fields.finish()?, served.admit(1)?);

    let _guard = CancelOnDrop(vec![cancel]);
    blocking(move || {
        let _held = held;
        let audio = Audio::from_bytes(file).map_err(|cause| Failure::param("file", cause))?;
        let transcript = served.model.transcribe(audio, &options)?;
        Ok(match writing {
            Writing::Json => Json(json!({"text": transcript.text, "usage": usage(&transcript)})).into_response(),
            Writing::Text => format!("{}\n", transcript.text).into_response(),
            Writing::Srt => transcript.to_srt().into_response(),
            Writing::Vtt => ([(CONTENT_TYPE, "text/vtt; charset=utf-8")], transcript.to_vtt()).into_response(),
            Writing::VerboseJson => Json(verbose(&transcript, translates)).into_response(),
        })
    })
    .await
}

fn usage(transcript: &Transcript) -> Value {
    json!({"type": "duration", "seconds": transcript.seconds.ceil() as u64})
}

fn verbose(transcript: &Transcript, translates: bool) -> Value {
    let segments = transcript.segments.iter().enumerate();
    let segments =
        segments.map(|(id, it)| json!({"id": id, "start": it.start, "end": it.end, "text": it.text, "tokens": it.ids}));
    json!({
        "task": if translates { "translate" } else { "transcribe" }, "language": transcript.language,
        "duration": transcript.seconds, "text": transcript.text, "segments": Value::from_iter(segments),
        "usage": usage(transcript),
    })
}

pub async fn speak(State(app): State<Arc<App>>, mut fields: Fields) -> Outcome<Response> {
    let served = app.models.choose(&mut fields, "speak")?;
    let text: String = fields.need("input")?;
    let length = text.chars().count();
    require(
        length <= MAX_CHARACTERS,
        "input",
        format_args!("{length} characters are over the limit of {MAX_CHARACTERS}"),
    )?;
    require(!text.trim().is_empty(), "input", "there is nothing to say")?;
    let mut options = SpeakOptions::default();
    options.speaker = fields.take::<String>("voice")?.filter(|voice| !USUAL_VOICES.contains(&voice.as_str()));
    (options.speed, options.noise) = (fields.within("speed", 0.25..=4.0)?, fields.take("noise")?);
    options.seed = fields.take("seed")?;
    let sound = match fields.take::<String>("response_format")?.as_deref() {
        None | Some("wav") => Sound::Wav,
        Some("pcm") => Sound::Pcm,
        Some(other) => {
            return Err(Failure::param("response_format", format_args!("frit writes only wav and pcm, not {other}")));
        }
    };
    fields.only("stream_format", json!("audio"))?;
    let (held, guard) = ((fields.finish()?, served.admit(1)?), CancelOnDrop(vec![options.cancel.clone()]));

    // Unbounded, so that the model never waits for a client. The length of the text bounds what there is to send.
    let (sender, mut receiver) = mpsc::unbounded_channel();
    tokio::task::spawn_blocking(move || {
        let say = || {
            let _held = held;
            let mut speech = served.model.speak(&text, &options)?;
            if sound == Sound::Wav {
                return speech.to_wav();
            }
            let mut bare = Pcm::new(speech.rate(), PCM_RATE)?;
            speech.try_for_each(|samples| bare.push(&samples?).map(|bytes| drop(sender.send(Ok(bytes)))))?;
            bare.finish()
        };
        let _ = sender.send(say());
    });
    // The status waits for the first bytes, because those may be an error.
    let first = receiver.recv().await.ok_or_else(broken_off)??;
    if sound == Sound::Wav {
        return Ok(([(CONTENT_TYPE, "audio/wav")], first).into_response());
    }
    let all = stream::iter([Ok(first)]).chain(stream::poll_fn(move |context| {
        let _held = &guard;
        receiver.poll_recv(context)
    }));
    Ok(([("content-type", "audio/pcm"), ("x-accel-buffering", "no")], Body::from_stream(all)).into_response())
}
