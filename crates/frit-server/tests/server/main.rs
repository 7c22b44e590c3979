//! The server on tiny models, through a socket.

mod encoders;
mod guards;
mod load;
mod seeing;
mod sound;
mod text;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use frit::{Model, ModelOptions};
use frit_server::{Server, ServerOptions, Stopper};
use frit_testing::models::{Bert, Llama, SmolVlm, Whisper, piper};
use serde_json::{Value, json};
use tempfile::TempDir;

const CHAT: &str = "/v1/chat/completions";
const COMPLETIONS: &str = "/v1/completions";
const JSON: &str = "Content-Type: application/json";
const PATIENCE: Duration = Duration::from_secs(60);

/// A server of the models `tiny`, `long`, `embedder` and `reranker`.
struct Running {
    address: SocketAddr,
    stopper: Stopper,
    thread: Option<JoinHandle<frit::Result<()>>>,
    folder: TempDir,
}

impl Running {
    fn new(options: ServerOptions) -> Self {
        Self::serving(&["tiny", "long", "embedder", "reranker"], options)
    }

    fn serving(names: &[&'static str], options: ServerOptions) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        Llama::default().write_checkpoint(&path("tiny"));
        Llama { context: 1 << 18, ..Llama::default() }.write_checkpoint(&path("long"));
        Bert::Embedder.write_checkpoint(&path("embedder"));
        Bert::Reranker.write_checkpoint(&path("reranker"));
        SmolVlm::write_checkpoint(&path("seeing"));
        Whisper::default().write_checkpoint(&path("hearing"));
        piper::write(folder.path(), &json!({}));
        if names.contains(&"all") {
            let others = frit::BakeOptions::default().with(vec![path("embedder"), path("reranker")]);
            frit::bake(path("tiny"), path("all"), &others).unwrap();
        }
        let open = |name| Model::open(path(name), &ModelOptions::default().threads(1)).unwrap();
        let models = names.iter().map(|&name| (name.into(), open(name)));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = Server::new(listener, models.collect(), options).unwrap();
        Self { address, stopper: server.stopper(), thread: Some(std::thread::spawn(|| server.run())), folder }
    }

    fn usual() -> Self {
        Self::new(ServerOptions::default())
    }

    /// The same model, to ask the library what the answer is.
    fn model(&self, name: &str) -> Model {
        Model::open(self.folder.path().join(name), &ModelOptions::default().threads(1)).unwrap()
    }

    fn connect(&self, bytes: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(bytes.as_bytes()).unwrap();
        stream
    }

    /// Speaks HTTP/1.0, in which a reply is all that comes until the connection closes.
    fn send(&self, route: &str, headers: &[&str], body: &str) -> TcpStream {
        let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
        self.connect(&format!("{route} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len()))
    }

    fn start(&self, path: &str, body: &Value) -> TcpStream {
        self.send(&format!("POST {path}"), &[JSON], &body.to_string())
    }

    fn post(&self, path: &str, body: &Value) -> Reply {
        Reply::read(self.start(path, body))
    }

    fn get(&self, path: &str, headers: &[&str]) -> Reply {
        Reply::read(self.send(&format!("GET {path}"), headers, ""))
    }

    fn metric(&self, series: &str) -> f64 {
        let report = self.get("/metrics", &[]).body;
        report.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).unwrap_or(f64::NAN)
    }

    #[track_caller]
    fn wait_for(&self, series: &str, value: f64) {
        wait_until(|| self.metric(series) == value);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stopper.stop();
    }
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[derive(Debug)]
struct Reply {
    status: u16,
    head: String,
    body: String,
}

impl Reply {
    fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Self { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.into(), body: body.into() }
    }

    #[track_caller]
    fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    fn chunks(&self) -> Vec<Value> {
        let events = self.body.strip_suffix("data: [DONE]\n\n").expect(&self.body);
        events.lines().filter_map(|line| line.strip_prefix("data: ")).map(|data| data.parse().unwrap()).collect()
    }

    /// Checks that this is an error in OpenAI's shape which mentions `cause`.
    #[track_caller]
    fn refuses(&self, status: u16, cause: &str) -> Value {
        assert_eq!(self.status, status, "{cause}: {}", self.body);
        let error = self.body.parse::<Value>().unwrap()["error"].take();
        assert!(error.as_object().unwrap().keys().eq(["message", "type", "param", "code"]));
        assert!(error["message"].as_str().unwrap().contains(cause), "{cause}: {error}");
        error
    }
}

fn with(mut request: Value, changes: Value) -> Value {
    request.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    request
}

fn chat(changes: Value) -> Value {
    with(json!({"model": "tiny", "messages": [{"role": "user", "content": "hello"}], "max_tokens": 12}), changes)
}

fn completion(changes: Value) -> Value {
    with(json!({"model": "tiny", "prompt": "hello"}), changes)
}
