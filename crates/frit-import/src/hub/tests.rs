//! Against a Hub that serves a folder on a loopback port.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use frit_testing::models::Llama;
use tempfile::TempDir;

use super::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Default)]
struct Server {
    /// The files that were asked for.
    asked: Vec<String>,
    /// A file whose download breaks off halfway.
    cut: Option<&'static str>,
    /// Whether connections are closed unanswered.
    down: bool,
}

struct Fixture {
    served: TempDir,
    _cache: TempDir,
    server: Arc<Mutex<Server>>,
    hub: Hub,
}

impl Fixture {
    fn new() -> Self {
        let (served, cache) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        Llama::default().write_checkpoint(served.path());
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Server>>::default());
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let (folder, shared) = (served.path().to_owned(), server.clone());
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| answer(stream, &folder, &shared)));
        let hub = Hub { endpoint, cache: cache.path().into(), offline: false, timeouts: [Duration::from_secs(60); 2] };
        Self { served, _cache: cache, server, hub }
    }

    fn fetch(&self, id: &str, need: Need) -> Result<Location> {
        self.hub.fetch(HubId::parse(id).unwrap(), need, &Progress::default())
    }

    /// The files that were asked for since the last call.
    fn asked(&self) -> Vec<String> {
        std::mem::take(&mut self.server.lock().unwrap().asked)
    }
}

fn answer(mut stream: TcpStream, folder: &Path, server: &Mutex<Server>) {
    let lines: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some((method, rest)) = lines.first().and_then(|line| line.split_once(' ')) else { return };
    let file = rest.split(' ').next().unwrap().splitn(6, '/').last().unwrap();
    let mut server = server.lock().unwrap();
    server.asked.push(file.into());
    if server.down {
        return;
    }
    let Ok(body) = fs::read(folder.join(file)) else {
        return write!(stream, "HTTP/1.1 404 Not Found\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").unwrap();
    };
    let (len, etag) = (body.len(), file.replace('/', "-"));
    let headers = format!("connection: close\r\ncontent-length: {len}\r\netag: \"{etag}\"\r\nx-repo-commit: {COMMIT}");
    write!(stream, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n").unwrap();
    if method == "GET" {
        stream.write_all(&body[..if server.cut == Some(file) { len / 2 } else { len }]).unwrap();
    }
}

#[test]
fn a_model_is_downloaded_with_progress_and_then_needs_no_network() {
    let fixture = Fixture::new();
    let reports = Arc::<Mutex<Vec<_>>>::default();
    let heard = reports.clone();
    let progress =
        Progress::new(move |report| heard.lock().unwrap().push((report.task.to_owned(), report.done, report.total)));
    let location = fixture.hub.fetch(HubId::parse("tiny/llama").unwrap(), Need::Model, &progress).unwrap();
    let size = fs::metadata(fixture.served.path().join(WEIGHTS)).unwrap().len();
    assert_eq!(reports.lock().unwrap().last(), Some(&("downloading model.safetensors".into(), size, size)));

    let mut card = checkpoint::import(&location.path).unwrap().card;
    location.describe(&mut card);
    assert_eq!((card.name.as_deref(), card.metadata["hub_revision"].as_str()), (Some("llama"), COMMIT));

    fixture.asked();
    for id in ["tiny/llama".into(), format!("tiny/llama@{COMMIT}")] {
        assert_eq!(fixture.fetch(&id, Need::Model).unwrap().path, location.path);
    }
    assert_eq!(fixture.asked(), [""; 0]);
}

#[test]
fn a_model_that_has_no_tokenizer_is_whole_too() {
    let fixture = Fixture::new();
    fs::remove_file(fixture.served.path().join(TOKENIZER)).unwrap();
    fixture.fetch("tiny/llama", Need::Model).unwrap();
    fixture.asked();
    fixture.fetch("tiny/llama", Need::Model).unwrap();
    assert_eq!(fixture.asked(), [""; 0]);
}

#[test]
fn an_encoder_is_whole_only_with_its_modules() {
    let fixture = Fixture::new();
    frit_testing::models::Bert::Embedder.write_checkpoint(fixture.served.path());
    let folder = fixture.fetch("tiny/llama", Need::Model).unwrap().path;
    assert!(checkpoint::import(&folder).unwrap().entries.contains_key("embed"));
    fixture.asked();
    fixture.fetch("tiny/llama", Need::Model).unwrap();
    assert_eq!(fixture.asked(), [""; 0]);

    // Other clients fetch the encoder alone.
    fs::remove_file(folder.join("modules.json")).unwrap();
    fs::remove_dir_all(folder.join("1_Pooling")).unwrap();
    fixture.fetch("tiny/llama", Need::Model).unwrap();
    assert!(folder.join("1_Pooling/config.json").exists());
}

#[test]
fn a_model_of_images_comes_with_its_preprocessor() {
    let fixture = Fixture::new();
    frit_testing::models::Siglip::write_checkpoint(fixture.served.path());
    let folder = fixture.fetch("tiny/llama", Need::Model).unwrap().path;
    assert!(checkpoint::import(&folder).unwrap().entries.contains_key("embed_images"));
    fixture.asked();
    fixture.fetch("tiny/llama", Need::Model).unwrap();
    assert_eq!(fixture.asked(), [""; 0]);
}

#[test]
fn half_a_download_is_completed() {
    for file in [TOKENIZER, WEIGHTS] {
        let fixture = Fixture::new();
        fixture.server.lock().unwrap().cut = Some(file);
        assert_eq!(fixture.fetch("tiny/llama", Need::Model).unwrap_err().kind(), ErrorKind::Network);
        fixture.server.lock().unwrap().cut = None;
        let folder = fixture.fetch("tiny/llama", Need::Model).unwrap().path;
        assert!(fs::read(folder.join(file)).unwrap() == fs::read(fixture.served.path().join(file)).unwrap());
    }
}

#[test]
fn only_what_is_needed_is_downloaded() {
    let fixture = Fixture::new();
    let served = |file: &str| fixture.served.path().join(file);
    let folder = fixture.fetch("tiny/llama", Need::Text).unwrap().path;
    assert!(folder.join(TOKENIZER_CONFIG).exists() && !fixture.asked().contains(&WEIGHTS.into()));

    fs::copy(served(WEIGHTS), served("shard.safetensors")).unwrap();
    fs::write(served(INDEX), r#"{"weight_map": {"model.norm.weight": "shard.safetensors"}}"#).unwrap();
    fixture.fetch("tiny/llama", Need::Model).unwrap();
    assert!(folder.join("shard.safetensors").exists() && !fixture.asked().contains(&WEIGHTS.into()));

    fs::write(served(CONFIG), r#"{"model_type": "mamba"}"#).unwrap();
    assert_eq!(fixture.fetch("tiny/mamba", Need::Model).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(fixture.asked(), [CONFIG; 2]);
}

#[test]
fn all_parts_of_a_gguf_file_are_downloaded() {
    let fixture = Fixture::new();
    let parts = ["q/m-00001-of-00002.gguf", "q/m-00002-of-00002.gguf"];
    parts.iter().for_each(|part| Llama::default().write_gguf(&fixture.served.path().join(part)));
    let path = fixture.fetch(&format!("tiny/llama/{}", parts[0]), Need::Model).unwrap().path;
    assert!(path.ends_with(format!("{COMMIT}/{}", parts[0])) && path.with_file_name(&parts[1][2..]).exists());
    let error = fixture.fetch("tiny/llama/other.gguf", Need::Model).unwrap_err();
    assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains("other.gguf"), "{error}");
}

#[test]
fn a_hub_that_is_down_silent_or_turned_off_is_one_error() {
    let mut fixture = Fixture::new();
    let complaint = |fixture: &Fixture| {
        let error = fixture.fetch("tiny/llama", Need::Model).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Network);
        error.to_string()
    };
    fixture.hub.offline = true;
    assert!(complaint(&fixture).contains("HF_HUB_OFFLINE") && fixture.asked().is_empty());

    fixture.hub.offline = false;
    fixture.server.lock().unwrap().down = true;
    assert!(complaint(&fixture).contains("cannot reach the Hugging Face Hub"));
    assert!(fixture.asked().len() <= 3);

    fixture.hub.timeouts[0] = Duration::from_millis(50);
    let _stalled = fixture.server.lock().unwrap();
    assert!(complaint(&fixture).contains("sent nothing"));
}

#[test]
fn an_onnx_file_comes_with_its_external_data() {
    let fixture = Fixture::new();
    let (folder, model) = (fixture.served.path().join("onnx"), frit_testing::models::onnx::Onnx::new());
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("m.onnx"), model.external("w", 1, "m.onnx_data", 0).outputs("w").to_bytes(18)).unwrap();
    fs::write(folder.join("m.onnx_data"), [0; 4]).unwrap();
    let path = fixture.fetch("tiny/llama/onnx/m.onnx", Need::Model).unwrap().path;
    assert_eq!(onnx::import(&path).unwrap().sources.len(), 2);
    fixture.asked();
    fixture.fetch("tiny/llama/onnx/m.onnx", Need::Model).unwrap();
    assert_eq!(fixture.asked(), [""; 0]);
}

#[test]
fn an_adapter_is_downloaded_once() {
    let fixture = Fixture::new();
    for (model, adapter) in [(CONFIG, peft::CONFIG), (WEIGHTS, peft::WEIGHTS)] {
        fs::rename(fixture.served.path().join(model), fixture.served.path().join(adapter)).unwrap();
    }
    let folder = fixture.fetch("tiny/adapter", Need::Model).unwrap().path;
    assert!(peft::is_adapter(&folder) && folder.join(peft::WEIGHTS).exists());
    fixture.asked();
    assert_eq!(fixture.fetch("tiny/adapter", Need::Text).unwrap().path, folder);
    assert_eq!(fixture.asked(), [""; 0]);
}
