use frit::{Audio, SpeakOptions, TranscribeOptions};

use crate::*;

const TRANSCRIPTIONS: &str = "/v1/audio/transcriptions";
const SPEECH: &str = "/v1/audio/speech";
const PHONEMES: &str = "[[haɪ]]";

fn siren(seconds: usize) -> Vec<u8> {
    let times = (0..seconds * 16000).map(|at| at as f32 / 16000.0);
    let samples = times.map(|time| 0.3 * (4000.0 * time + 900.0 * (3.0 * time).sin()).sin());
    frit_media::wav(&Vec::from_iter(samples), 16000).unwrap()
}

/// Sends a form. `fields` are like `a=1 b=2`.
fn start_upload(server: &Running, path: &str, fields: &str, file: &[u8]) -> TcpStream {
    let fields = fields.split_whitespace().filter_map(|field| field.split_once('='));
    let mut body = Vec::new();
    for (name, value) in fields.map(|(name, value)| (name, value.as_bytes())).chain([("file", file)]) {
        let head = format!("--cut\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n");
        body.extend([head.as_bytes(), value, b"\r\n"].concat());
    }
    body.extend(b"--cut--\r\n");
    let kind = "Content-Type: multipart/form-data; boundary=cut";
    let mut stream =
        server.connect(&format!("POST {path} HTTP/1.0\r\n{kind}\r\nContent-Length: {}\r\n\r\n", body.len()));
    stream.write_all(&body).unwrap();
    stream
}

fn upload(server: &Running, fields: &str, file: &[u8]) -> Reply {
    Reply::read(start_upload(server, TRANSCRIPTIONS, fields, file))
}

#[test]
fn each_format_has_the_librarys_transcript() {
    let (server, file) = (Running::serving(&["tiny", "hearing"], ServerOptions::default()), siren(4));
    let hear =
        |options| server.model("hearing").transcribe(Audio::from_bytes(file.clone()).unwrap(), &options).unwrap();
    let wanted = hear(TranscribeOptions::default());
    assert!(!wanted.segments.is_empty());
    assert_eq!(upload(&server, "language= temperature=0.0 stream=false", &file).json()["text"], wanted.text);
    for (format, body) in [("text", format!("{}\n", wanted.text)), ("srt", wanted.to_srt()), ("vtt", wanted.to_vtt())] {
        assert_eq!(upload(&server, &format!("response_format={format}"), &file).body, body);
    }

    let wanted = hear(TranscribeOptions::default().translate(true).language("de").prompt("a").beams(2));
    let fields = "model=hearing language=de prompt=a beams=2 response_format=verbose_json";
    let found = Reply::read(start_upload(&server, "/v1/audio/translations", fields, &file)).json();
    assert_eq!(json!([found["task"], found["duration"], found["text"]]), json!(["translate", 4.0, wanted.text]));
    assert_eq!(found["segments"][0]["tokens"], json!(wanted.segments[0].ids));
}

#[test]
fn bad_uploads_are_refused() {
    let options = ServerOptions { max_body: 1000, max_upload: 40_000, ..ServerOptions::default() };
    let (server, file) = (Running::serving(&["tiny", "hearing"], options), siren(1));
    for (fields, cause) in [
        ("model=tiny", "tiny cannot transcribe"),
        ("response_format=diarized_json", "'response_format'"),
        ("temperature=0.5", "'temperature'"),
        ("beams=many", "'beams'"),
        ("timestamp_granularities[]=word", "'timestamp_granularities'"),
        ("chunking_strategy=auto", "'chunking_strategy'"),
        ("language=en language=de", "given twice"),
        ("file=another", "given twice"),
        (&"a[]=1 ".repeat(64), "64 parts"),
    ] {
        upload(&server, fields, &file).refuses(400, cause);
    }
    upload(&server, "", b"these are only some words, and no sound").refuses(400, "'file': not audio");
    upload(&server, "", &file[..9000]).refuses(400, "cut short");
    upload(&server, "", &siren(2)).refuses(413, "40000 bytes (--max-upload)");
    server.post(TRANSCRIPTIONS, &json!({})).refuses(415, "multipart/form-data");
    let form = |body| {
        Reply::read(server.send(
            &format!("POST {TRANSCRIPTIONS}"),
            &["Content-Type: multipart/form-data; boundary=cut"],
            body,
        ))
    };
    form("--cut--\r\n").refuses(400, "'file': it is required");
    form("--cut\r\nContent-Dis").refuses(400, "not a valid form");
}

#[test]
fn a_client_that_leaves_frees_its_place() {
    let server = Running::serving(&["hearing"], ServerOptions { max_queue: 1, ..ServerOptions::default() });
    // Its header says a thousand samples a second, which makes it hours long.
    let second = siren(1);
    let mut file = [&second[..44], &second[44..].repeat(900)].concat();
    file[24..28].copy_from_slice(&1000u32.to_le_bytes());
    file[40..44].fill(0xFF);
    let client = start_upload(&server, TRANSCRIPTIONS, "beams=4", &file);
    server.wait_for("frit_queued_replies{model=\"hearing\"}", 1.0);
    upload(&server, "", &second).refuses(429, "queue");
    drop(client);
    server.wait_for("frit_queued_replies{model=\"hearing\"}", 0.0);
    server.wait_for(&format!("frit_requests_total{{route=\"{TRANSCRIPTIONS}\",status=\"499\"}}"), 1.0);
}

#[test]
fn speech_is_the_librarys() {
    let server = Running::serving(&["voice.onnx"], ServerOptions::default());
    let say = |changes| {
        let mut reply = Vec::new();
        server.start(SPEECH, &with(json!({"input": PHONEMES, "seed": 1}), changes)).read_to_end(&mut reply).unwrap();
        reply.split_off(reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4)
    };
    let wanted =
        |options: SpeakOptions| server.model("voice.onnx").speak(PHONEMES, &options.seed(1)).unwrap().to_wav().unwrap();
    let usual = wanted(SpeakOptions::default());
    assert_eq!(say(json!({"voice": "alloy"})), usual);
    assert_eq!(say(json!({"voice": "high", "speed": 0.5})), wanted(SpeakOptions::default().speaker("high").speed(0.5)));
    assert_eq!(say(json!({"response_format": "pcm"})).len(), (usual.len() - 44) * 24 / 16);

    for (changes, cause) in [
        (json!({"response_format": "mp3"}), "only wav and pcm, not mp3"),
        (json!({"voice": "nobody"}), "nobody"),
        (json!({"speed": 5}), "'speed'"),
        (json!({"input": " "}), "nothing to say"),
        (json!({"input": "a".repeat(4097)}), "4096"),
    ] {
        server.post(SPEECH, &with(json!({"input": PHONEMES}), changes)).refuses(400, cause);
    }
}
