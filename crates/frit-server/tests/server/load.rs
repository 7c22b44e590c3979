//! Clients that crowd in, leave or stall.

use std::io::Read;
use std::time::Duration;

use frit_server::ServerOptions;
use serde_json::{Value, json};

use crate::{CHAT, COMPLETIONS, JSON, Reply, Running, chat, completion, wait_until, with};

const QUEUED: &str = r#"frit_queued_replies{model="long"}"#;
const RUNNING: &str = r#"frit_sequences_running{model="long"}"#;

/// A request that would take far longer than any test waits.
fn endless(changes: Value) -> Value {
    with(completion(json!({"model": "long", "max_tokens": 250_000, "logit_bias": {"70": 100}})), changes)
}

fn impatient() -> Running {
    Running::new(ServerOptions { client_timeout: Duration::from_millis(500), ..ServerOptions::default() })
}

#[test]
fn clients_together_get_what_they_get_alone() {
    let server = Running::usual();
    let requests = Vec::from_iter(
        (0..16).map(|seed| completion(json!({"prompt": vec![50; 1 + 9 * seed], "temperature": 1, "seed": seed}))),
    );
    let together = Vec::from_iter(requests.iter().map(|request| server.start(COMPLETIONS, request)));
    let together = Vec::from_iter(together.into_iter().map(Reply::read));
    for (request, reply) in requests.iter().zip(together) {
        assert_eq!(reply.json()["choices"], server.post(COMPLETIONS, request).json()["choices"]);
    }
}

#[test]
fn a_client_that_leaves_frees_its_place() {
    let server = Running::usual();
    let long_prompt = json!({"prompt": vec![40; 200_000], "stream": true});
    // A step holds 32 sequences, so some of the 40 wait.
    for (changes, running) in
        [(json!({}), 1.0), (json!({"stream": true}), 1.0), (long_prompt, 1.0), (json!({"n": 40}), 32.0)]
    {
        let client = server.start(COMPLETIONS, &endless(changes));
        server.wait_for(RUNNING, running);
        drop(client);
        server.wait_for(QUEUED, 0.0);
        server.wait_for(RUNNING, 0.0);
    }
}

#[test]
fn a_full_queue_says_when_to_try_again() {
    let server = Running::new(ServerOptions { max_queue: 2, ..ServerOptions::default() });
    let short = chat(json!({"model": "long"}));
    server.post(COMPLETIONS, &endless(json!({"n": 3}))).refuses(400, "queue of 2");
    let client = server.start(COMPLETIONS, &endless(json!({"n": 2})));
    server.wait_for(QUEUED, 2.0);
    let reply = server.post(CHAT, &short);
    assert_eq!(reply.refuses(429, "queue of 2")["type"], "rate_limit_error");
    assert!(reply.head.contains("retry-after: 1"));
    server.post(CHAT, &chat(json!({}))).json();
    drop(client);
    server.wait_for(QUEUED, 0.0);
    server.post(CHAT, &short).json();
}

#[test]
fn bodies_share_a_limit_until_they_are_used() {
    let server = Running::new(ServerOptions { max_body: 1000, max_body_memory: 1000, ..ServerOptions::default() });
    let padding = || json!({"user": " ".repeat(600)});
    let _running = server.start(COMPLETIONS, &endless(padding()));
    server.wait_for(RUNNING, 1.0);
    server.post(CHAT, &chat(padding())).json();

    let head = |length| format!("POST {CHAT} HTTP/1.0\r\n{JSON}\r\nContent-Length: {length}\r\n\r\n");
    let unfinished = server.connect(&format!("{}{:600}", head(1000), ""));
    wait_until(|| {
        // It sends nothing, and so takes no room from the body above.
        let probe = server.connect(&head(500));
        probe.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        probe.peek(&mut [0]).is_ok()
    });
    server.post(CHAT, &chat(padding())).refuses(429, "--max-body-memory of 1000");
    server.post(CHAT, &chat(json!({}))).json();
    drop(unfinished);
    wait_until(|| server.post(CHAT, &chat(padding())).status == 200);
}

#[test]
fn a_body_counts_once_for_each_choice() {
    let server = Running::new(ServerOptions { max_body: 1000, ..ServerOptions::default() });
    let request = |n| completion(json!({"prompt": "a".repeat(400), "n": n, "max_tokens": 1}));
    server.post(COMPLETIONS, &request(2)).json();
    server.post(COMPLETIONS, &request(3)).refuses(413, "'n' of 3 times");
}

#[test]
fn a_client_that_stops_reading_holds_up_nobody_and_is_dropped() {
    let server = impatient();
    let _deaf = server.start(COMPLETIONS, &endless(json!({"stream": true, "n": 16, "logprobs": 20})));
    server.wait_for(QUEUED, 16.0);
    server.post(CHAT, &chat(json!({"model": "long"}))).json();
    server.wait_for(QUEUED, 0.0);
}

#[test]
fn a_client_that_stops_sending_is_dropped() {
    let server = impatient();
    let half_a_body = server.connect(&format!("POST {CHAT} HTTP/1.1\r\n{JSON}\r\nContent-Length: 9\r\n\r\n{{"));
    for mut stalled in ["", "GET /hea", "GET /health HTTP/1.1\r\n\r\n"].map(|sent| server.connect(sent)) {
        stalled.read_to_end(&mut Vec::new()).unwrap();
    }
    Reply::read(half_a_body).refuses(408, "500ms");
}

#[test]
fn stopping_finishes_the_replies_under_way() {
    let mut server = Running::usual();
    let _idle = server.connect("");
    let client = server.start(COMPLETIONS, &endless(json!({"stream": true, "max_tokens": 1500, "speculate": false})));
    client.peek(&mut [0]).unwrap();
    server.stopper.stop();
    assert_eq!(Reply::read(client).chunks().len(), 1501);
    server.thread.take().unwrap().join().unwrap().unwrap();
}

#[test]
fn stopping_twice_abandons_them() {
    let mut server = Running::usual();
    let client = server.start(COMPLETIONS, &endless(json!({"stream": true})));
    client.peek(&mut [0]).unwrap();
    server.stopper.stop();
    server.stopper.stop();
    let thread = server.thread.take().unwrap();
    wait_until(|| thread.is_finished());
    assert!(thread.join().unwrap().unwrap_err().to_string().contains("under way"));
}
