use frit_testing::models::Bert;

use crate::{Folder, json, stdout};

fn folder() -> Folder {
    let folder = Folder(tempfile::tempdir().unwrap());
    Bert::Embedder.write_checkpoint(&folder.path("embedder"));
    Bert::Reranker.write_checkpoint(&folder.path("reranker"));
    folder
}

#[test]
fn embed_gives_the_same_vectors_as_text_as_json_and_in_a_file() {
    let folder = folder();
    let vectors: Vec<Vec<f32>> = serde_json::from_value(json(&mut folder.frit("embed embedder cat dogs"))).unwrap();
    let shown = stdout(&mut folder.frit("embed embedder cat dogs"));
    let numbers = |line: &str| line.split(' ').map(|number| number.parse().unwrap()).collect();
    assert_eq!(shown.lines().map(numbers).collect::<Vec<Vec<f32>>>(), vectors);

    std::fs::write(folder.path("in.txt"), "{\"body\": \"cat\"}\n{\"body\": \"dogs\"}\n").unwrap();
    assert_eq!(stdout(&mut folder.frit("embed embedder -i in.txt --field body -o out.npy")), "out.npy: f32[2, 64]\n");
    assert_eq!(frit::tensors::read_npy(folder.path("out.npy")).unwrap().values::<f32>().unwrap(), vectors.concat());
    assert_eq!(stdout(&mut folder.frit("embed embedder cat -o one.npy")), "one.npy: f32[1, 64]\n");
    for wrong in ["embed embedder", "embed embedder -i in.txt", "rerank reranker cat"] {
        folder.frit(wrong).assert().code(2);
    }
}

#[test]
fn rerank_shows_the_best_first_and_keeps_the_order_in_json() {
    let (folder, texts) = (folder(), ["cat", "dogs", "x"]);
    let scores: Vec<f32> = serde_json::from_value(json(&mut folder.frit("rerank reranker who cat dogs x"))).unwrap();
    let mut ranked = Vec::from_iter(scores.into_iter().zip(texts));
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let wanted: String = ranked.iter().map(|(score, text)| format!("{score:>9.4}  {text}\n")).collect();
    assert_eq!(stdout(&mut folder.frit("rerank reranker who cat dogs x")), wanted);
}

#[test]
fn chat_names_an_encoders_tasks_before_anything_is_typed() {
    let error = "error: the model cannot generate, as it is not a language model; it can rerank and run\n";
    folder().frit("chat reranker").assert().code(1).stderr(error);
}

#[test]
fn what_is_cut_or_skipped_gets_a_warning() {
    let folder = folder();
    std::fs::write(folder.path("in.txt"), "a\n\nabcdefg\nabcdef\n").unwrap();
    for (command, warning) in [
        ("embed embedder a abcdefg", "warning: text 2 has 9 tokens, and is cut to 6\n"),
        ("rerank reranker a abcdefg", "warning: text 1 has 11 tokens with the query, and is cut to 6\n"),
        (
            "embed embedder -i in.txt -o out.npy",
            "warning: texts cut to 6 tokens: 2 of 3; the first is line 3, which has 9\n\
             warning: blank lines, which have no row: 1\n",
        ),
    ] {
        folder.frit(&format!("{command} --max-length 6")).assert().success().stderr(warning);
    }
}
