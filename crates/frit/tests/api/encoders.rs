//! Embedding and reranking. `oracles/test_encoders.py` checks the numbers themselves.

use std::fs;

use frit::ErrorKind::{Format, Input, Limit, Numeric, Unsupported};
use frit::{
    BakeOptions, Budget, EmbedOptions, Fidelity, GenerateOptions, KvType, Model, ModelOptions, Password, Profile,
    RerankOptions, Tensor, tensors,
};
use frit_testing::models::Bert;

use crate::{Checkpoint, assert_fails};

const TEXTS: [&str; 5] = ["a cat", "", "the quick brown fox jumps over the lazy dog", "b", "dogs bark"];

fn checkpoint(bert: Bert) -> Checkpoint {
    let folder = tempfile::tempdir().unwrap();
    bert.write_checkpoint(folder.path());
    Checkpoint(folder)
}

fn vectors(model: &Model, texts: &[&str]) -> Vec<Vec<f32>> {
    model.embed(texts, &EmbedOptions::default()).unwrap().vectors
}

fn scores(model: &Model, texts: &[&str]) -> Vec<f32> {
    model.rerank("who barks", texts, &RerankOptions::default()).unwrap().scores
}

#[test]
fn a_text_gives_the_same_bits_alone_and_in_any_batch() {
    let pooling = r#"{"pooling_mode": ["cls", "max", "mean", "weightedmean", "lasttoken"]}"#;
    let embedder = checkpoint(Bert::Embedder).with("1_Pooling/config.json", pooling);
    let (model, threaded) = (embedder.model(), embedder.open(ModelOptions::default().threads(3)));
    let alone = TEXTS.map(|text| vectors(&model, &[text]).remove(0));
    assert!(alone[0] != alone[1] && alone[0].len() == 5 * Bert::WIDTH);
    for limit in [1, 9, 40, 1000] {
        assert_eq!(threaded.embed(&TEXTS, &EmbedOptions::default().batch_tokens(limit)).unwrap().vectors, alone);
    }
    assert!(vectors(&model, &[]).is_empty());

    let model = checkpoint(Bert::Reranker).model();
    assert_eq!(scores(&model, &TEXTS), TEXTS.map(|text| scores(&model, &[text])[0]));
}

#[test]
fn a_cut_is_reported_and_reads_like_the_start() {
    let model = checkpoint(Bert::Embedder).model();
    let embeddings = model.embed(&["abc", "abcdef"], &EmbedOptions::default().max_length(5)).unwrap();
    assert_eq!(embeddings.vectors[0], embeddings.vectors[1]);
    assert_eq!(embeddings.cut.iter().map(|cut| (cut.at, cut.tokens, cut.kept)).collect::<Vec<_>>(), [(1, 8, 5)]);
    assert_fails(model.embed(&["a"], &EmbedOptions::default().max_length(2)), Input, "no room for text");
    assert_fails(model.embed(&["a"], &EmbedOptions::default().max_length(33)), Limit, "32 positions");

    let model = checkpoint(Bert::Reranker).model();
    let result = model.rerank("ab", &["cdef", "cdefgh", "x"], &RerankOptions::default().max_length(9)).unwrap();
    assert_eq!((result.scores[0], result.cut.len(), result.cut[0].at), (result.scores[1], 1, 1));
    assert_eq!(result.ranking(), if result.scores[2] > result.scores[0] { [2, 0, 1] } else { [0, 1, 2] });
}

#[test]
fn a_prompt_goes_in_front() {
    let prompts = r#"{"prompts": {"query": "q ", "document": "d "}, "default_prompt_name": "document"}"#;
    let model = checkpoint(Bert::Embedder).with("config_sentence_transformers.json", prompts).model();
    let embed = |text, options: EmbedOptions| model.embed(&[text], &options);
    let bare = |text| embed(text, EmbedOptions::default().prompt(String::new())).unwrap();
    assert_eq!(embed("cat", EmbedOptions::default()).unwrap(), bare("d cat"));
    assert_eq!(embed("cat", EmbedOptions::default().prompt_name("query")).unwrap(), bare("q cat"));
    assert_fails(embed("cat", EmbedOptions::default().prompt_name("quary")), Input, "did you mean 'query'");
}

#[test]
fn a_file_is_embedded_however_it_was_saved() {
    let embedder = checkpoint(Bert::Embedder);
    let (model, out) = (embedder.model(), embedder.0.path().join("out.npy"));
    let embed = |name: &str, contents: &[u8]| {
        let path = embedder.0.path().join(name);
        fs::write(&path, contents).unwrap();
        model.embed_file(path, &out, &EmbedOptions::default().batch_tokens(8))
    };
    let wanted = Tensor::new(&[2, Bert::WIDTH], vectors(&model, &["a cat", "dog"]).concat()).unwrap();
    for (name, contents, blank_lines) in [
        ("a.txt", "a cat\ndog", 0),
        ("a.txt", "\u{feff}a cat\r\n \r\ndog\r\n\r\n", 1),
        ("a.txt", "a cat\rdog\r", 0),
        ("a.JSONL", "\u{feff}\n{\"id\": 1, \"text\": \"a cat\"}\r\n\"dog\"\n", 1),
    ] {
        assert_eq!(embed(name, contents.as_bytes()).unwrap().blank_lines, blank_lines);
        assert_eq!(tensors::read_npy(&out).unwrap(), wanted, "{contents:?}");
    }
    assert_fails(embed("a.txt", b"a\r\n\r\ncaf\xe9"), Format, "a.txt: line 3: not UTF-8");
    assert_fails(embed("a.txt", b"a\0\n\0"), Format, "line 1: not UTF-8");
    assert_fails(embed("a.txt", &vec![b'a'; 5 << 20]), Limit, "line 1: it is longer than");
    assert_fails(embed("a.jsonl", b"\"a\"\n{\"text\": "), Format, "line 2: not one JSON value");
    assert_fails(embed("a.jsonl", b"{\"text\": null}"), Format, "line 1: the field 'text' is not a string");
    assert_fails(embed("a.jsonl", b"{\"body\": \"a\"}"), Format, "field 'text'; known: body");
    assert_fails(embed("a.txt", b"\n{\"text\": \"a\"}"), Input, "line 2: it is a JSON object; name the field");
    assert_fails(embed("a.txt", b"a\rb\nc\n"), Format, "both LF and a lone CR");
    assert_fails(embed("a.txt", b"\n"), Input, "has no texts");
    assert_fails(model.embed_file(&out, &out, &EmbedOptions::default()), Input, "will not replace");
    assert_eq!(tensors::read_npy(&out).unwrap(), wanted);
}

#[test]
fn the_tokenizer_follows_its_config() {
    let cased = checkpoint(Bert::Embedder).with("tokenizer_config.json", r#"{"do_lower_case": false}"#);
    let uncased = checkpoint(Bert::Embedder).with("tokenizer_config.json", r#"{"do_lower_case": true}"#);
    let ignores_case = |model: Model| vectors(&model, &["A"]) == vectors(&model, &["a"]);
    assert!(ignores_case(uncased.model()) && !ignores_case(cased.model()));

    let short = checkpoint(Bert::Embedder).with("sentence_roberta_config.json", r#"{"max_seq_length": 3}"#).model();
    assert_eq!(vectors(&short, &["a b"]), vectors(&short, &["a"]));
}

#[test]
fn run_takes_padded_tensors() {
    let model = checkpoint(Bert::Embedder).model();
    let matrix = |values: [i64; 8]| Tensor::new(&[2, 4], values.to_vec()).unwrap();
    let run = |ids, mask| model.run([("input_ids", matrix(ids)), ("attention_mask", matrix(mask))]);
    let ids = [2, 4, 3, 0, 2, 4, 6, 3];
    let outputs = run(ids, [1, 1, 1, 0, 1, 1, 1, 1]).unwrap();
    assert_eq!(outputs["sentence_embedding"].values::<f32>().unwrap(), vectors(&model, &["a", "a b"]).concat());
    let rows = outputs["last_hidden_state"].values::<f32>().unwrap().chunks(Bert::WIDTH);
    assert_eq!(rows.map(|row| row[0] != 0.0).collect::<Vec<_>>(), [true, true, true, false, true, true, true, true]);

    assert_fails(run(ids, [1, 1, 1, 1, 0, 1, 1, 1]), Input, "row 1 of input 'attention_mask'");
    assert_fails(run([999; 8], [1; 8]), Input, "999");
    assert_fails(model.run([("input_id", matrix(ids))]), Input, "did you mean 'input_ids'");
}

#[test]
fn a_bake_keeps_the_task_and_its_settings() {
    let settings = r#"{"max_seq_length": 9, "do_lower_case": true}"#;
    for bert in [Bert::Embedder, Bert::Reranker] {
        let source = checkpoint(bert).with("sentence_bert_config.json", settings).with("a.txt", &TEXTS.join("\nz\n"));
        let (out, texts) = (source.0.path().join("a.frit"), ["A CAT", TEXTS[2]]);
        let results =
            |model| if bert == Bert::Embedder { vectors(&model, &texts).concat() } else { scores(&model, &texts) };
        let exact = results(source.model());
        let password = || Password::from("sesame").with_cost(8, 1, 1);
        let bake = |options: BakeOptions, tolerance: f32| {
            let opening = ModelOptions::default();
            let opening = if options.password.is_some() { opening.password(password()) } else { opening };
            let report = frit::bake(&source.0, &out, &options)?;
            assert_eq!(frit::inspect(&out, &opening)?.file.unwrap().features, ["encoders"]);
            let found = results(Model::open(&out, &opening)?);
            assert!(found.iter().zip(&exact).all(|(a, b)| (a - b).abs() <= tolerance), "{found:?} {exact:?}");
            frit::Result::Ok(report)
        };
        bake(BakeOptions::default().password(password()), 0.0).unwrap();
        let report = bake(BakeOptions::default().profile(Profile::Size), 0.02).unwrap();
        assert!(report.after.bytes < report.before.bytes / 3);

        let budget = BakeOptions::default().budget(Budget::Bytes(report.file_size - 1000));
        assert_fails(bake(budget.clone(), 0.0), Input, "give a file of texts to calibrate on");
        let report = bake(budget.calibrate([source.0.path().join("a.txt")]), 0.05).unwrap();
        assert!(matches!(report.fidelity, Some(Fidelity::Outputs { relative_error: 0.0..0.05, .. })), "{report:?}");
    }
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let modules = |class, path| {
        format!(
            r#"[{{"path": "", "type": "sentence_transformers.models.Transformer"}}, {{"path": "{path}", "type": "{class}"}}]"#
        )
    };
    for (file, contents, kind, part) in [
        ("modules.json", &*modules("sentence_transformers.models.LSTM", "1"), Unsupported, "models.LSTM"),
        ("modules.json", &modules("mine.Pooling", "1_Pooling"), Unsupported, "mine.Pooling"),
        ("modules.json", &modules("sentence_transformers.models.Pooling", "../x"), Format, "outside the folder"),
        ("modules.json", &modules("sentence_transformers.models.Pooling", ""), Format, "no folder of its own"),
        ("1_Pooling/config.json", r#"{"pooling_mode": "median"}"#, Unsupported, "median"),
        ("1_Pooling/config.json", r#"{"pooling_mode_min_tokens": true}"#, Unsupported, "pooling_mode_min_tokens"),
        ("sentence_bert_config.json", r#"{"query_length": 8}"#, Unsupported, "query_length"),
        ("tokenizer_config.json", r#"{"truncation_side": "left"}"#, Unsupported, "truncation_side"),
        ("config_sentence_transformers.json", r#"{"model_type": "SparseEncoder"}"#, Unsupported, "SparseEncoder"),
    ] {
        assert_fails(
            Model::open(&checkpoint(Bert::Embedder).with(file, contents).0, &ModelOptions::default()),
            kind,
            part,
        );
    }
}

#[test]
fn a_weight_that_is_not_a_number_is_an_error() {
    let embedder = checkpoint(Bert::Embedder);
    let path = embedder.0.path().join("model.safetensors");
    let mut weights = tensors::read_safetensors(&path).unwrap();
    weights.insert("embeddings.LayerNorm.bias".into(), Tensor::vector(vec![f32::NAN; Bert::WIDTH]));
    tensors::write_safetensors(&path, &weights).unwrap();
    assert_fails(embedder.model().embed(&["a"], &EmbedOptions::default()), Numeric, "index 0");
}

#[test]
fn a_task_or_an_option_that_a_model_lacks_is_an_error() {
    let (embedder, embed) = (checkpoint(Bert::Embedder), EmbedOptions::default());
    let model = embedder.model();
    assert_fails(model.chat("a", &GenerateOptions::default()), Unsupported, "it can embed and run");
    assert_fails(model.rerank("a", &["b"], &RerankOptions::default()), Unsupported, "cannot rerank; it can embed");
    assert_fails(checkpoint(Bert::Reranker).model().embed(&["a"], &embed), Unsupported, "it can rerank");
    assert_fails(Checkpoint::new().model().embed(&["a"], &embed), Unsupported, "it can chat, generate and run");
    assert_fails(Model::open(&embedder.0, &ModelOptions::default().context(8)), Input, "only a language model");
    assert_fails(Model::open(&embedder.0, &ModelOptions::default().kv(KvType::F16)), Input, "no cache");
}
