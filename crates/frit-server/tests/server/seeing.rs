use base64::Engine;
use frit::{GenerateOptions, Image, Message};

use crate::*;

fn part(url: &str, detail: &str) -> Value {
    json!({"type": "image_url", "image_url": {"url": url, "detail": detail}})
}

fn inline() -> String {
    format!("data:image/png;base64,{}", base64::engine::general_purpose::STANDARD.encode(SmolVlm::PNG))
}

fn ask(server: &Running, model: &str, parts: Vec<Value>) -> Reply {
    server.post(CHAT, &chat(json!({"model": model, "messages": [{"role": "user", "content": parts}]})))
}

#[test]
fn an_inline_image_gets_the_librarys_reply() {
    let server = Running::serving(&["seeing"], ServerOptions::default());
    let turn = [Message::user("See").image(Image::from_bytes(SmolVlm::PNG).unwrap())];
    let options = GenerateOptions::default().max_tokens(12);
    for (detail, options) in [("auto", options.clone()), ("low", options.image_size(1))] {
        let reply = server.model("seeing").chat(turn.clone(), &options).unwrap().reply().unwrap();
        let got = ask(&server, "seeing", vec![json!({"type": "text", "text": "See"}), part(&inline(), detail)]).json();
        assert_eq!(got["choices"][0]["message"]["content"], reply.text);
        assert_eq!(got["usage"]["prompt_tokens"], reply.prompt_ids.len());
    }
}

#[test]
fn any_other_image_is_refused_and_none_is_fetched() {
    let server = Running::serving(&["seeing", "tiny"], ServerOptions::default());
    let host = TcpListener::bind("127.0.0.1:0").unwrap();
    host.set_nonblocking(true).unwrap();
    for (url, cause) in [
        (&*format!("http://{}/a.png", host.local_addr().unwrap()), "nothing is fetched"),
        ("a.png", "nothing is fetched"),
        ("data:image/png;base64,?!", "not base64"),
        ("data:image/png;base64,AAAA", "image 1"),
    ] {
        ask(&server, "seeing", vec![part(url, "auto")]).refuses(400, cause);
    }
    assert!(host.accept().is_err());
    ask(&server, "seeing", vec![part(&inline(), "auto"); 33]).refuses(400, "at most 32 images");
    ask(&server, "tiny", vec![part(&inline(), "auto")]).refuses(400, "cannot see images");
}
