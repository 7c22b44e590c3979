use frit::{Benchmark, ErrorKind, Finish, GenerateOptions, Generation, Message, ModelOptions, Tensor};

use crate::{Checkpoint, assert_fails, tokens};

fn sampled(max_tokens: usize) -> GenerateOptions {
    GenerateOptions::default().max_tokens(max_tokens).temperature(1.0).seed(5)
}

fn finished(mut generation: Generation) -> (String, Generation) {
    (generation.text().unwrap(), generation)
}

#[test]
fn the_stream_joins_to_the_text_of_its_ids() {
    let model = Checkpoint::endless().model();
    let (text, reply) = finished(model.chat("hello <|im_end|>", &sampled(60)).unwrap());
    assert_eq!((reply.ids().len(), reply.finished()), (60, Some(Finish::MaxTokens)));
    assert_eq!(text, model.tokenizer().decode(reply.ids()).unwrap());
    assert_eq!(model.tokenizer().decode(reply.prompt_ids()).unwrap(), "user\nhello <|im_end|>\nassistant\n");
}

#[test]
fn each_way_to_end_is_told() {
    let checkpoint = Checkpoint::endless();
    let model = checkpoint.open(ModelOptions::default().threads(1).context(40));
    let (text, full) = finished(model.generate("hello", &sampled(99)).unwrap());
    assert_eq!((full.prompt_ids().len() + full.ids().len(), full.finished()), (41, Some(Finish::ContextFull)));

    let stop: String = text.chars().skip(9).take(3).collect();
    let (before, stopped) = finished(model.generate("hello", &sampled(99).stop([&stop])).unwrap());
    assert_eq!((&*before, stopped.finished()), (text.split(&stop).next().unwrap(), Some(Finish::Stop)));
    let last = text.chars().next_back().unwrap();
    assert_eq!(model.generate("hello", &sampled(99).stop([format!("{last} never")])).unwrap().text().unwrap(), text);

    let mut cancelled = model.generate("hello", &sampled(99)).unwrap();
    cancelled.next().unwrap().unwrap();
    let count = cancelled.ids().len();
    cancelled.canceller().cancel();
    cancelled.text().unwrap();
    assert_eq!((cancelled.ids().len(), cancelled.finished()), (count, Some(Finish::Cancelled)));

    let end = full.ids()[6];
    let model = checkpoint.with("generation_config.json", &format!(r#"{{"eos_token_id": {end}}}"#)).model();
    let (text, ended) = finished(model.generate("hello", &sampled(99)).unwrap());
    let ids = full.ids().split_inclusive(|&id| id == end).next().unwrap();
    assert_eq!((ended.ids(), ended.finished()), (ids, Some(Finish::End)));
    assert_eq!(text, model.tokenizer().decode(&ids[..ids.len() - 1]).unwrap());
}

#[test]
fn defaults_come_from_the_model_and_options_override_them() {
    let plain = Checkpoint::endless().model();
    let eager =
        Checkpoint::endless().with("generation_config.json", r#"{"do_sample": true, "temperature": 2.0}"#).model();
    let options = GenerateOptions::default().max_tokens(8).seed(1);
    let [greedy, hot] = [&plain, &eager].map(|model| model.generate("a", &options).unwrap().text().unwrap());
    assert_ne!(greedy, hot);
    assert_eq!(plain.generate("a", &options.clone().temperature(2.0)).unwrap().text().unwrap(), hot);
    assert_eq!(eager.generate("a", &options.temperature(0.0)).unwrap().text().unwrap(), greedy);
}

#[test]
fn the_next_turn_reuses_the_cache() {
    let model = Checkpoint::endless().model();
    let (text, first) = finished(model.chat("hello", &sampled(5)).unwrap());
    let turns = [Message::user("hello"), Message::assistant(text), Message::user("more")];
    let (_, second) = finished(model.chat(turns, &sampled(5)).unwrap());
    assert!(second.cached_tokens() >= first.prompt_ids().len());
}

#[test]
fn generations_at_once_give_what_they_give_alone() {
    let model = Checkpoint::endless().model();
    let start = |seed| model.generate_from_ids(&[tokens(0, 20), tokens(seed, 9)].concat(), &sampled(25)).unwrap();
    let alone = [1, 2, 3].map(|seed| start(seed).text().unwrap());

    let mut interleaved = [1, 2, 3].map(|seed| (start(seed), String::new()));
    for _ in 0..30 {
        interleaved.iter_mut().for_each(|(generation, text)| text.extend(generation.next().map(Result::unwrap)));
        model.run([("input_ids", Tensor::new(&[1, 2], vec![5i64, 6]).unwrap())]).unwrap();
    }
    assert_eq!(interleaved.map(|(_, text)| text), alone);

    let threaded = std::thread::scope(|scope| {
        [1, 2, 3].map(|seed| scope.spawn(move || start(seed).text().unwrap())).map(|thread| thread.join().unwrap())
    });
    assert_eq!(threaded, alone);
}

#[test]
fn bad_requests_are_refused_before_any_step() {
    let (model, options) = (Checkpoint::new().model(), GenerateOptions::default());
    assert_fails(model.generate("", &options), ErrorKind::Input, "no tokens");
    assert_fails(model.generate_from_ids(&[999_999], &options), ErrorKind::Input, "999999");
    assert_fails(
        model.generate_from_ids(&[5; 1025], &options),
        ErrorKind::ContextFull,
        "1025 tokens, but the context holds 1024",
    );
    assert_fails(model.chat(Vec::new(), &options), ErrorKind::Input, "no messages");
    assert_fails(model.chat("hi", &options.top_p(2.0)), ErrorKind::Input, "top-p");
    assert_fails(model.bench(Benchmark::prompt(9).depth(1020)), ErrorKind::ContextFull, "1029 tokens");
}

#[test]
fn a_model_runs_without_a_tokenizer() {
    let checkpoint = Checkpoint::new();
    std::fs::remove_file(checkpoint.0.path().join("tokenizer.json")).unwrap();
    let model = checkpoint.model();
    for shape in [[1, 0], [0, 3], [2, 1]] {
        let outputs =
            model.run([("input_ids", Tensor::new(&shape, vec![1i64; shape[0] * shape[1]]).unwrap())]).unwrap();
        assert_eq!(outputs["logits"].shape()[..2], shape);
    }
    assert_fails(model.chat("hi", &GenerateOptions::default()), ErrorKind::NotFound, "no tokenizer");
}
