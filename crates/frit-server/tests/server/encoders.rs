use base64::prelude::{BASE64_STANDARD, Engine};
use frit::{EmbedOptions, RerankOptions};
use serde_json::json;

use crate::Running;

const EMBEDDINGS: &str = "/v1/embeddings";

#[test]
fn embeddings_are_the_librarys_as_floats_and_as_base64() {
    let server = Running::usual();
    let texts = Vec::from_iter((0..70).map(|index| ["ab", "cat", "d"][index % 3]));
    let wanted = server.model("embedder").embed(&texts, &EmbedOptions::default()).unwrap();
    let floats = server.post(EMBEDDINGS, &json!({"input": texts})).json();
    let packed = server.post(EMBEDDINGS, &json!({"input": texts, "encoding_format": "base64"})).json();
    for (index, vector) in wanted.vectors.iter().enumerate() {
        assert_eq!(floats["data"][index], json!({"object": "embedding", "index": index, "embedding": vector}));
        let bytes = BASE64_STANDARD.decode(packed["data"][index]["embedding"].as_str().unwrap()).unwrap();
        assert_eq!(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes)), vector);
    }
    assert_eq!(floats["usage"]["prompt_tokens"], texts.iter().map(|text| text.len() + 2).sum::<usize>());

    let short = server.post(EMBEDDINGS, &json!({"input": "ab", "dimensions": 2})).json();
    let [x, y] = [0, 1].map(|at| short["data"][0]["embedding"][at].as_f64().unwrap() as f32);
    let norm = wanted.vectors[0][0].hypot(wanted.vectors[0][1]);
    assert!((x - wanted.vectors[0][0] / norm).hypot(y - wanted.vectors[0][1] / norm) < 1e-5);
    server.post(EMBEDDINGS, &json!({"input": "ab", "dimensions": 65})).refuses(400, "64");
    server.post(EMBEDDINGS, &json!({"input": [1, 2]})).refuses(400, "token ids");
    server.post(EMBEDDINGS, &json!({"input": []})).refuses(400, "0 texts");
}

#[test]
fn a_long_text_is_cut_only_on_request() {
    let (server, long) = (Running::usual(), "a ".repeat(50));
    let texts = [vec!["b"; 66], vec![&long]].concat();
    server.post(EMBEDDINGS, &json!({"input": texts})).refuses(400, "index 66 makes 52 tokens");
    server.post(EMBEDDINGS, &json!({"input": texts, "truncate": true})).json();
    server.post("/v1/rerank", &json!({"query": "a", "documents": [long]})).refuses(400, "index 0");
}

#[test]
fn reranking_gives_the_best_first() {
    let (server, texts) = (Running::usual(), ["ab", "cat", "d"]);
    let scores = server.model("reranker").rerank("q", &texts, &RerankOptions::default()).unwrap();
    let request =
        json!({"query": "q", "documents": ["ab", {"text": "cat"}, "d"], "top_n": 2, "return_documents": true});
    let result =
        |at: usize| json!({"index": at, "relevance_score": scores.scores[at], "document": {"text": texts[at]}});
    let reply = server.post("/v1/rerank", &request).json();
    assert_eq!(reply["results"], json!([result(scores.ranking()[0]), result(scores.ranking()[1])]));
    assert_eq!(reply["usage"]["total_tokens"], 18);
}

#[test]
fn one_file_serves_the_tasks_of_all_its_models() {
    let (usual, server) = (Running::usual(), Running::serving(&["all"], Default::default()));
    let requests = [
        (EMBEDDINGS, json!({"input": "ab"}), "data"),
        ("/v1/rerank", json!({"query": "a", "documents": ["b"]}), "results"),
    ];
    for (route, body, field) in requests {
        assert_eq!(server.post(route, &body).json().get(field).unwrap(), &usual.post(route, &body).json()[field]);
    }
    let chat = json!({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1});
    assert_eq!(server.post(crate::CHAT, &chat).json()["model"], "all");
}
