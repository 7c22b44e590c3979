use frit_server::ServerOptions;
use serde_json::json;

use crate::{CHAT, JSON, Reply, Running, chat};

#[test]
fn a_model_is_known_only_by_its_name() {
    let server = Running::usual();
    assert_eq!(server.get("/v1/models", &[]).json()["data"][0], server.get("/v1/models/tiny", &[]).json());
    let reply = server.post(CHAT, &chat(json!({"model": server.folder.path().join("tiny")})));
    assert_eq!(reply.refuses(404, "tiny, long")["code"], "model_not_found");
    server.post("/v1/audio/speech", &json!({"input": "a"})).refuses(400, "none of the server's models can speak");
    server.get("/v1/models/%ff", &[]).refuses(400, "model");
}

#[test]
fn every_refusal_has_openais_shape_and_is_counted() {
    let server = Running::new(ServerOptions { max_body: 1000, ..ServerOptions::default() });
    let post = |kind, body: &str| Reply::read(server.send(&format!("POST {CHAT}"), &[kind], body));
    server.get("/v2/anything", &[]).refuses(404, "/v2/anything; the base URL ends in /v1");
    server.get(CHAT, &[]).refuses(405, "does not take GET");
    post("Content-Type: text/plain", "{}").refuses(415, "application/json");
    post(JSON, &" ".repeat(20_000_000)).refuses(413, "1000");
    for body in ["", "{", "[]", &"[".repeat(900)] {
        post(JSON, body).refuses(400, "JSON");
    }
    post("content-type: Application/JSON; charset=utf-8", &format!("\u{feff}{}\r\n", chat(json!({})))).json();
    let chunked = format!("POST {CHAT} HTTP/1.1\r\n{JSON}\r\nTransfer-Encoding: chunked\r\n\r\n800\r\n{:2000}", "");
    Reply::read(server.connect(&chunked)).refuses(413, "1000");

    server.wait_for(r#"frit_requests_total{route="other",status="404"}"#, 1.0);
    server.wait_for(r#"frit_requests_total{route="/v1/chat/completions",status="400"}"#, 4.0);
    server.wait_for(r#"frit_request_seconds_bucket{route="/v1/chat/completions",le="+Inf"}"#, 9.0);
    server.wait_for(r#"frit_first_piece_seconds_count{model="tiny"}"#, 1.0);
}

#[test]
fn other_sites_are_refused_unless_allowed() {
    let (origins, hosts) = (vec!["https://App.example:443/".into()], vec!["Box.example".into()]);
    let server = Running::new(ServerOptions { origins, hosts, ..ServerOptions::default() });
    for host in ["localhost:80", "LOCALHOST", "127.0.0.1:1", "[::1]:1", "box.example:8"] {
        server.get("/health", &[&format!("Host: {host}"), &format!("Origin: http://{host}")]).json();
    }
    for host in ["other.example", "localhost.other.example", "other.example@localhost", "192.0.2.1", ""] {
        server.get("/", &[&format!("Host: {host}")]).refuses(403, "--allow-host");
    }
    for origin in ["http://other.example", "null", "http://localhost:81", "http://app.example"] {
        server.get("/v1/models", &["Host: localhost:80", &format!("Origin: {origin}")]).refuses(403, "--allow-origin");
    }
    let headers = ["Host: localhost", "Origin: https://app.example", "Access-Control-Request-Headers: authorization"];
    let preflight = Reply::read(server.send(&format!("OPTIONS {CHAT}"), &headers, ""));
    assert!(preflight.status == 204 && preflight.head.contains("access-control-allow-headers: authorization"));
    for reply in [preflight, server.get("/health", &headers), server.get("/missing", &headers)] {
        assert!(reply.head.contains("access-control-allow-origin: https://app.example"));
    }
}

#[test]
fn a_key_guards_all_but_the_page_and_health() {
    let server = Running::new(ServerOptions { api_key: Some("sesame".into()), ..ServerOptions::default() });
    for wrong in ["Accept: */*", "Authorization: Bearer sesam", "Authorization: Bearer sesamE", "Authorization: sesame"]
    {
        server.get("/v1/models", &[wrong]).refuses(401, "API key");
    }
    server.get("/metrics", &[]).refuses(401, "API key");
    server.post(CHAT, &chat(json!({}))).refuses(401, "API key");
    server.get("/v1/models", &["Authorization: bearer sesame"]).json();
    server.get("/health", &[]).json();
    assert!(server.get("/", &[]).head.contains("content-security-policy: default-src 'none'"));
}
