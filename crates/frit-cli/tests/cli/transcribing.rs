use std::fs;

use frit::{Audio, Model, ModelOptions, TranscribeOptions, Transcript};
use frit_testing::models::Whisper;

use crate::{Folder, json, stdout};

/// A folder with `whisper/` and `a.wav`, and what the library hears in that.
fn recording() -> (Folder, Transcript) {
    let folder = Folder::new();
    Whisper::default().write_checkpoint(&folder.path("whisper"));
    let times = (0..64_000).map(|at| at as f32 / 16000.0);
    let siren = Vec::from_iter(times.map(|time| 0.3 * (4000.0 * time + 900.0 * (3.0 * time).sin()).sin()));
    fs::write(folder.path("a.wav"), frit_media::wav(&siren, 16000).unwrap()).unwrap();
    let model = Model::open(folder.path("whisper"), &ModelOptions::default()).unwrap();
    let transcript = model.transcribe(Audio::open(folder.path("a.wav")).unwrap(), &TranscribeOptions::default());
    (folder, transcript.unwrap())
}

#[test]
fn a_transcript_is_written_in_each_format() {
    let (folder, wanted) = recording();
    let transcribe = |arguments: &str| folder.frit(&format!("transcribe whisper {arguments}"));
    assert_eq!(stdout(&mut transcribe("a.wav")), format!("{}\n", wanted.text));
    assert_eq!(stdout(transcribe("- --format vtt").pipe_stdin(folder.path("a.wav")).unwrap()), wanted.to_vtt());
    assert!(wanted.to_vtt().starts_with("WEBVTT\n\n00:00:0") && wanted.to_srt().starts_with("1\n00:00:0"));

    let found = json(&mut transcribe("a.wav -o a.SRT"));
    assert_eq!(
        (&found["text"], &found["segments"][0]["end"]),
        (&wanted.text[..].into(), &wanted.segments[0].end.into())
    );
    assert_eq!(fs::read_to_string(folder.path("a.SRT")).unwrap(), wanted.to_srt());
}

#[test]
fn mistakes_are_named() {
    let (folder, _) = recording();
    for (arguments, cause) in [
        ("whisper b.wav", "b.wav"),
        ("whisper -", "standard input: the audio is empty"),
        ("whisper whisper/config.json", "not audio"),
        ("whisper a.wav -o ./a.wav", "the recording itself"),
        ("whisper a.wav -o nowhere/a.txt", "no folder nowhere"),
        ("whisper a.wav --json --format srt", "--json and --format"),
        ("tiny a.wav", "generate"),
    ] {
        let failed = folder.frit(&format!("transcribe {arguments}")).write_stdin("").assert().code(1);
        let message = String::from_utf8_lossy(&failed.get_output().stderr);
        assert!(message.contains(cause), "{message}");
    }
}
