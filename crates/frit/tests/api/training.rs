use std::path::{Path, PathBuf};

use frit::ErrorKind::{Format, Input, Limit, Numeric, Password};
use frit::{
    BakeOptions, Conversation, DType, GenerateOptions, Graph, Loss, Message, Model, ModelOptions, Prefix, Profile,
    Quant, Result, Tensor, TrainOptions, TrainReport, TrainerOptions, Value, Watcher, dims,
};
use frit_testing::models::{Bert, Llama, Variant};
use frit_testing::{Noise, on_ranks};
use serde_json::json;

use crate::{Checkpoint, assert_fails, tokens};

impl Checkpoint {
    fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn with_tensors<const N: usize>(self, tensors: [(&str, Tensor); N]) -> Self {
        std::fs::create_dir_all(self.at("data")).unwrap();
        let tensors = tensors.map(|(name, tensor)| (name.to_owned(), tensor)).into();
        frit::tensors::write_safetensors(self.at(TENSORS), &tensors).unwrap();
        self
    }

    /// Adds `graph.frit`: a linear map of four numbers to `width`, which `finish` gives its outputs.
    fn with_graph(self, width: usize, finish: impl for<'g> Fn(&'g Graph, Value<'g>)) -> Self {
        let graph = Graph::new();
        let (x, weight) = (graph.input("x", DType::F32, dims!["rows", 4]), graph.param("w", DType::F32, [width, 4]));
        finish(&graph, x.linear(weight));
        let (params, merged) =
            ([("w", Noise::new(1).floats(&[width, 4]))], BakeOptions::default().profile(Profile::Merge));
        frit::bake_graph(&graph, params, self.at("graph.frit"), &merged).unwrap();
        self
    }

    /// Trains `model`, or with an empty name the folder itself, into `out.frit`.
    fn train(&self, model: &str, data: &str, options: &TrainOptions) -> Result<TrainReport> {
        frit::train(self.at(model), self.at(data), self.at("out.frit"), options)
    }
}

const TENSORS: &str = "data/all.safetensors";

fn steps(steps: u64, rate: f64) -> TrainOptions {
    TrainOptions::default().steps(steps).trainer(TrainerOptions::default().learning_rate(rate).threads(1))
}

fn chat(turns: &[&str]) -> String {
    let turn = |(text, role)| json!({"role": role, "content": text});
    json!({"messages": Vec::from_iter(turns.iter().zip(["user", "assistant"].iter().cycle()).map(turn))}).to_string()
}

fn open(path: impl AsRef<Path>) -> Model {
    Model::open(path, &ModelOptions::default().threads(1).kv("f32".parse().unwrap())).unwrap()
}

/// The cross-entropy of each token but the first, by the path of a chat.
fn surprises(model: &Model, ids: &[u32]) -> Vec<f64> {
    let input = Tensor::new(&[1, ids.len()], ids.iter().map(|&id| i64::from(id)).collect()).unwrap();
    let logits = model.run([("input_ids", input)]).unwrap()["logits"].to_f64();
    let surprise =
        |(row, &id): (&[f64], &u32)| row.iter().map(|logit| logit.exp()).sum::<f64>().ln() - row[id as usize];
    logits.chunks(Llama::VOCAB).zip(&ids[1..]).map(surprise).collect()
}

#[track_caller]
fn assert_mean(loss: f32, terms: &[f64]) {
    let mean = terms.iter().sum::<f64>() / terms.len() as f64;
    assert!((f64::from(loss) - mean).abs() < 1e-4 * mean, "{loss} is not {mean}");
}

/// Points in four dimensions, and which of the first three coordinates is the greatest.
fn points(count: usize) -> (Tensor, Vec<i64>) {
    let x = Noise::new(2).floats(&[count, 4]);
    let greatest = |row: &[f64]| (0..3).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as i64;
    let labels = x.to_f64().chunks(4).map(greatest).collect();
    (x, labels)
}

fn classifier() -> Checkpoint {
    let (x, labels) = points(300);
    let folder = Checkpoint::new().with_graph(3, |graph, y| graph.output("y", y.softmax()));
    folder.with_tensors([("x", x), ("labels", Tensor::vector(labels))])
}

#[test]
fn the_first_loss_is_what_inference_gives_in_every_family() {
    let rows = [tokens(1, 9), tokens(2, 9)];
    let ids = Tensor::new(&[2, 9], rows.concat().into_iter().map(i64::from).collect()).unwrap();
    for folder in Variant::ALL.map(Checkpoint::of).into_iter().chain([Checkpoint::new()]) {
        let (model, folder) = (open(&folder.0), folder.with_tensors([("input_ids", ids.clone())]));
        let report = folder.train("", TENSORS, &steps(2, 1e-4)).unwrap();
        assert_mean(report.losses[0], &rows.each_ref().map(|row| surprises(&model, row)).concat());
        assert!(report.losses[1] < report.losses[0]);
    }
}

#[test]
fn a_chats_loss_is_on_the_replies_and_their_ends() {
    let folder =
        Checkpoint::new().with("chats.jsonl", &[chat(&["a", "bc", "<|im_end|>", "d"]), chat(&["e", "f"])].join("\n"));
    let (model, mut terms) = (open(&folder.0), Vec::new());
    let later = [Message::user("a"), Message::assistant("bc"), Message::user("<|im_end|>")].into();
    for (prompt, reply) in [(Conversation::from("a"), "bc"), (later, "d"), ("e".into(), "f")] {
        let prompt =
            model.chat(&prompt, &GenerateOptions::default().max_tokens(1)).unwrap().reply().unwrap().prompt_ids;
        let ids = [prompt.clone(), model.tokenize(&format!("{reply}<|im_end|>")).unwrap()].concat();
        terms.extend(&surprises(&model, &ids)[prompt.len() - 1..]);
    }
    assert_mean(folder.train("", "chats.jsonl", &steps(1, 1e-3)).unwrap().losses[0], &terms);
    let mut singly = steps(1, 1e-3).batch(1);
    singly.trainer.accumulate = Some(2);
    assert_mean(folder.train("", "chats.jsonl", &singly).unwrap().losses[0], &terms);
}

#[test]
fn windows_predict_every_token_of_a_text_once() {
    let (text, folder) = ("abcdefg\n\nxyz", Checkpoint::new().with("notes.txt", "\u{feff}abcdefg\r\n\r\nxyz"));
    let model = open(&folder.0);
    let ids = model.tokenize(text).unwrap();
    let terms = [&ids[..6], &ids[5..11], &ids[10..]].map(|window| surprises(&model, window)).concat();
    assert_mean(folder.train("", "notes.txt", &steps(1, 1e-3).context(5)).unwrap().losses[0], &terms);

    let folder = folder.with("notes.jsonl", &json!({"text": text}).to_string());
    let ended = model.tokenize(&format!("{text}<|im_end|>")).unwrap();
    assert_mean(folder.train("", "notes.jsonl", &steps(1, 1e-3)).unwrap().losses[0], &surprises(&model, &ended));
}

#[test]
fn a_model_says_what_it_was_taught_and_keeps_nothing_stale() {
    let folder = Checkpoint::new().with("chats.jsonl", &chat(&["Who?", "Frit."]));
    let baking = BakeOptions::default().profile(Profile::Merge).quant(Quant::Q8_0);
    frit::bake(&folder.0, folder.at("base.frit"), &baking.prefixes([Prefix::Ids(vec![1, 5])])).unwrap();
    let says = |name| {
        open(folder.at(name)).chat("Who?", &GenerateOptions::default().max_tokens(9)).unwrap().reply().unwrap().text
    };
    let stale = |name| {
        let found = frit::inspect(folder.at(name), &ModelOptions::default()).unwrap();
        (found.prefixes.len(), found.card.fidelity.is_some())
    };
    assert_eq!(stale("base.frit"), (1, true));

    folder.train("base.frit", "chats.jsonl", &steps(30, 1e-2).lora(8)).unwrap();
    assert_eq!(says("out.frit"), "Frit.");
    folder.train("base.frit", "chats.jsonl", &steps(20, 3e-3)).unwrap();
    assert_eq!((says("out.frit"), stale("out.frit")), ("Frit.".into(), (0, false)));
    frit::bake(folder.at("out.frit"), folder.at("baked.frit"), &BakeOptions::default()).unwrap();
    assert_eq!(says("baked.frit"), "Frit.");
    let again = frit::train(folder.at("out.frit"), folder.at("chats.jsonl"), folder.at("again.frit"), &steps(1, 1e-4));
    assert!(again.unwrap().losses[0] < 0.5);
}

#[test]
fn lines_are_read_as_users_save_them_and_a_bad_one_is_named() {
    let (folder, good) = (Checkpoint::new(), chat(&["a", "b"]));
    let run = |name, text: &str| {
        std::fs::write(folder.at(name), text).unwrap();
        folder.train("", name, &steps(1, 1e-3).context(40)).map(|report| (report.examples, report.losses))
    };
    let clean = run("a.jsonl", &format!("{good}\n{good}\n")).unwrap();
    assert_eq!(run("B.JSONL", &format!("\u{feff}{good}\r\n \r\n{good}\r\n\r\n")).unwrap(), clean);
    assert_eq!(run("c.txt", &format!("{good}\r{good}")).unwrap(), clean);
    let weighed = |weight: &str| good.replace(r#""b""#, &format!(r#""b","weight":{weight}"#));
    assert_eq!(
        run("c.jsonl", &format!("{}\n{}", weighed("1.0"), good.replace("assistant", "Assistant"))).unwrap(),
        clean
    );
    assert_fails(run("c.txt", r#"{"prompt": "a", "completion": "b"}"#), Format, "line 1: it must be an object with");
    for (line, kind, part) in [
        (good[1..].into(), Format, "not one whole value of JSON"),
        (r#"{"prompt": "a"}"#.into(), Format, "it must be an object with a list"),
        (r#"{"messages": [{"content": "a"}]}"#.into(), Format, "message 1: has no \"role\""),
        (weighed("false"), Input, "message 2: its weight must be the number 0 or 1, not false"),
        (weighed(r#""0""#), Input, "message 2: its weight must be"),
        (weighed("0.1"), Input, "message 2: its weight must be"),
        (weighed("-1"), Input, "message 2: its weight must be"),
        (chat(&["a"]), Input, "the chat has no reply"),
        (chat(&["a", &"b".repeat(40)]), Limit, "it is too long"),
    ] {
        assert_fails(run("d.jsonl", &format!("{good}\n\n{line}")), kind, &format!("d.jsonl: line 3: {part}"));
    }
    assert_fails(run("e.txt", " \n"), Format, "the file is empty");
}

#[test]
fn a_graph_learns_classes_numbers_or_its_own_loss() {
    let report = classifier().train("graph.frit", TENSORS, &steps(400, 0.1).validation(0.3)).unwrap();
    let (first, last) = (report.validation[0], report.validation[10]);
    assert_eq!((report.examples, report.held_out, first.step, last.step), (210, 90, 0, 400));
    assert!(last.loss < 0.3 && last.accuracy > Some(0.9) && first.accuracy < Some(0.7), "{first:?} {last:?}");

    let (x, labels) = points(40);
    let firsts = Tensor::from_f64(DType::F64, &[40], x.to_f64().into_iter().step_by(4));
    let folder = Checkpoint::new()
        .with_graph(1, |graph, y| graph.output("y", y))
        .with_tensors([("x", x.clone()), ("y", firsts)]);
    assert!(folder.train("graph.frit", TENSORS, &steps(100, 0.1)).unwrap().losses[99] < 1e-3);

    let hot = labels.iter().flat_map(|&label| [0, 1, 2].map(|class| f32::from(class == label))).collect();
    let first_loss = |targets| {
        let folder = classifier().with_tensors([("x", x.clone()), ("targets", targets)]);
        folder.train("graph.frit", TENSORS, &steps(1, 0.1).loss(Loss::CrossEntropy)).unwrap().losses[0]
    };
    assert_mean(first_loss(Tensor::new(&[40, 3], hot).unwrap()), &[first_loss(Tensor::vector(labels)).into()]);

    let folder = folder.with_graph(2, |graph, y| graph.output("loss", y * y)).with_tensors([("x", x)]);
    assert!(folder.train("graph.frit", TENSORS, &steps(100, 0.1)).unwrap().losses[99] < 1e-3);
}

#[test]
fn an_encoder_trains_without_its_padding() {
    let folder = Checkpoint(tempfile::tempdir().unwrap());
    Bert::Reranker.write_checkpoint(folder.0.path());
    let pairs = |values: [i64; 6]| Tensor::new(&[2, 3], values.into()).unwrap();
    let inputs = [("input_ids", pairs([5, 6, 7, 8, 9, 0])), ("attention_mask", pairs([1, 1, 1, 1, 1, 0]))];
    let logits =
        Model::open(&folder.0, &ModelOptions::default()).unwrap().run(inputs.clone()).unwrap()["logits"].to_f64();
    let [ids, mask] = inputs;
    let folder = folder.with_tensors([ids, mask, ("labels", Tensor::vector(vec![1i64, 0]))]);
    let losses = folder.train("", TENSORS, &steps(20, 1e-3)).unwrap().losses;
    assert_mean(losses[0], &[(-logits[0]).exp().ln_1p(), logits[1].exp().ln_1p()]);
    assert!(losses[19] < losses[0] / 2.0, "{losses:?}");
}

#[test]
fn tensors_that_do_not_fit_are_named() {
    let (x, labels) = (points(3).0, |values: &[i64]| Tensor::vector(values.to_vec()));
    let flawed = Tensor::from_f64(DType::F32, &[3, 4], (0..12).map(|at| 1.0 / f64::from(at - 9)));
    for (input, targets, part) in [
        (("x", x.clone()), labels(&[0, 3, 1]), "example 1 of 'labels' has the label 3, but the classes are 0 to 2"),
        (("x", x.clone()), labels(&[0, 1]), "'labels' has 2 examples, but 'x' is [3, 4]"),
        (("x", x.clone()), x.clone(), "do not suit the output 'y'"),
        (("xs", x), labels(&[0, 1, 2]), "the data lacks an input"),
        (("x", flawed), labels(&[0, 1, 2]), "example 2 of 'x' has a number that is not finite"),
    ] {
        let folder = classifier().with_tensors([input, ("labels", targets)]);
        assert_fails(folder.train("graph.frit", TENSORS, &steps(1, 0.1)), Input, part);
    }
}

/// `options` for a run that is cancelled after so many updates.
fn until(stop: usize, options: &TrainOptions) -> TrainOptions {
    let cancel = frit::Cancel::default();
    options.clone().cancel(cancel.clone()).watcher(Watcher::new(move |report| {
        if report.losses.len() == stop {
            cancel.cancel();
        }
    }))
}

#[test]
fn a_checkpoint_serves_its_own_run_and_no_other() {
    let (folder, options) = (classifier(), steps(20, 0.1));
    let (train, read) =
        (|options: &_| folder.train("graph.frit", TENSORS, options), |name| std::fs::read(folder.at(name)).ok());
    let (whole, bits) = (train(&options).unwrap(), read("out.frit"));
    std::fs::remove_file(folder.at("out.frit")).unwrap();
    let stopped = train(&until(7, &options)).unwrap();
    let saved = read("out.frit.checkpoint");
    assert_eq!((stopped.examples, stopped.held_out), (285, 15));
    assert!(stopped.losses.len() == 7 && stopped.file_size.is_none() && saved.is_some() && read("out.frit").is_none());

    assert_fails(train(&steps(30, 0.1)), Input, "whose number of steps was 20 and not 30");
    assert_fails(train(&options.clone().seed(1)), Input, "seed");
    let (x, labels) = points(300);
    let other = classifier().with_graph(4, |graph, y| graph.output("y", y));
    let other = other.with_tensors([("x", x), ("labels", Tensor::vector(labels.into_iter().rev().collect()))]);
    assert_fails(
        frit::train(other.at("graph.frit"), folder.at(TENSORS), folder.at("out.frit"), &options),
        Input,
        "the model",
    );
    assert_fails(
        frit::train(folder.at("graph.frit"), other.at(TENSORS), folder.at("out.frit"), &options),
        Input,
        "data's",
    );
    assert_eq!(read("out.frit.checkpoint"), saved);

    let resumed = train(&options).unwrap();
    assert_eq!((resumed.resumed_at, resumed.losses, resumed.validation), (Some(7), whole.losses, whole.validation));
    assert!(read("out.frit") == bits && read("out.frit.checkpoint").is_none());
}

#[test]
fn a_password_seals_the_checkpoint_and_the_result() {
    let (folder, sealed) = (classifier(), steps(4, 0.1).password("kiln"));
    folder.train("graph.frit", TENSORS, &until(2, &sealed)).unwrap();
    assert!(frit::is_sealed(folder.at("out.frit.checkpoint")));
    assert_fails(folder.train("graph.frit", TENSORS, &steps(4, 0.1)), Password, "cannot resume");
    assert_eq!(folder.train("graph.frit", TENSORS, &sealed).unwrap().resumed_at, Some(2));
    assert!(frit::is_sealed(folder.at("out.frit")));
}

#[test]
fn a_run_that_diverges_keeps_its_last_checkpoint() {
    let folder =
        Checkpoint::new().with_graph(2, |graph, y| graph.output("loss", y * y)).with_tensors([("x", points(8).0)]);
    let mut options = steps(100, 1e3).checkpoint_every(1).curve(folder.at("loss.svg"));
    options.trainer.clip = Some(0.0);
    options.trainer.optimizer = frit::Optimizer::Sgd;
    let path = folder.at("out.frit.checkpoint");
    assert_fails(
        folder.train("graph.frit", TENSORS, &options),
        Numeric,
        &format!("good checkpoint is {}", path.display()),
    );
    frit::verify(path, &ModelOptions::default()).unwrap();
    assert!(!folder.at("out.frit").exists());
    assert!(std::fs::read_to_string(folder.at("loss.svg")).unwrap().contains("<polyline"));

    (options.trainer.learning_rate, options.checkpoint_every) = (Some(1e-9), None);
    assert!(folder.train("graph.frit", TENSORS, &options).unwrap().resumed_at > Some(0));
}

#[test]
fn weights_that_an_update_has_ruined_are_not_saved() {
    let folder =
        Checkpoint::new().with_graph(2, |graph, y| graph.output("loss", y * y)).with_tensors([("x", points(8).0)]);
    for count in [1, 5] {
        let mut options = steps(count, 1e30).checkpoint_every(1);
        options.trainer.clip = Some(0.0);
        options.trainer.optimizer = frit::Optimizer::Sgd;
        assert_fails(folder.train("graph.frit", TENSORS, &options), Numeric, "the loss after step 1 is");
        assert!(!folder.at("out.frit").exists() && !folder.at("out.frit.checkpoint").exists());
    }
    // A tanh hides it from the loss, as a norm can.
    let folder = folder.with_graph(2, |graph, y| graph.output("loss", y.tanh()));
    assert_fails(folder.train("graph.frit", TENSORS, &steps(1, 1e30)), Numeric, "'w' has diverged");
}

#[test]
fn a_password_seals_an_open_checkpoint_before_the_next_step() {
    let folder = classifier();
    folder.train("graph.frit", TENSORS, &until(2, &steps(4, 0.1))).unwrap();
    let watcher = Watcher::new(|report| assert!(frit::is_sealed(report.checkpoint.as_ref().unwrap())));
    let sealed = steps(4, 0.1).password("kiln").watcher(watcher);
    assert_eq!(folder.train("graph.frit", TENSORS, &sealed).unwrap().resumed_at, Some(2));
}

#[test]
fn cross_entropy_finds_the_logits_and_checks_the_probabilities() {
    let first_loss = |folder: Checkpoint| {
        folder.train("graph.frit", TENSORS, &steps(1, 0.1).loss(Loss::CrossEntropy)).map(|report| report.losses[0])
    };
    fn dressed(y: Value<'_>) -> Value<'_> {
        y.cast(DType::F64).reshape(dims![y.dim(0), 1, y.dim(1)])
    }
    let deep = Tensor::new(&[300, 1], points(300).1).unwrap();
    let folder = classifier().with_graph(3, |graph, y| graph.output("y", dressed(y.softmax())));
    let loss = first_loss(folder.with_tensors([("x", points(300).0), ("labels", deep)])).unwrap();
    assert_mean(loss, &[first_loss(classifier()).unwrap().into()]);

    let wide = classifier().with_graph(3, |graph, y| graph.output("y", y.sigmoid()));
    assert_fails(first_loss(wide), Input, "3 separate sigmoids");
    for row in [[1.0, 1.0, 0.0], [1.5, -0.5, 0.0]] {
        let targets = Tensor::new(&[2, 3], [[0.5f32, 0.25, 0.25], row].concat()).unwrap();
        let folder = classifier().with_tensors([("x", points(2).0), ("targets", targets)]);
        assert_fails(first_loss(folder), Input, "example 1 of 'targets' must hold probabilities");
    }
}

/// The report of each of so many ranks.
fn on_cluster(
    ranks: usize,
    options: &TrainOptions,
    train: impl Fn(&TrainOptions) -> Result<TrainReport> + Sync,
) -> Vec<TrainReport> {
    on_ranks(ranks, |cluster| {
        train(&options.clone().trainer(options.trainer.clone().cluster(cluster.clone()))).unwrap()
    })
}

#[track_caller]
fn assert_same_losses(got: &TrainReport, wanted: &TrainReport) {
    let all = |it: &TrainReport| {
        Vec::from_iter(it.losses.iter().map(|&loss| loss.into()).chain(it.validation.iter().map(|it| it.loss)))
    };
    let (got, wanted): (Vec<f64>, Vec<f64>) = (all(got), all(wanted));
    assert!(
        got.len() == wanted.len() && got.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-5),
        "{got:?} {wanted:?}"
    );
}

#[test]
fn ranks_that_share_each_batch_learn_as_one_process_does() {
    // Replies of different lengths, so that the ranks' parts differ in weight.
    let chats = Vec::from_iter((1..12).map(|len| chat(&["hello", &"a b ".repeat(len)])));
    let checkpoint = Checkpoint::new().with("chats.jsonl", &chats.join("\n"));
    let mut options = steps(6, 1e-3).batch(5).validation(0.3).lora(4);
    options.trainer.accumulate = Some(2);
    let train = |options: &TrainOptions| checkpoint.train("", "chats.jsonl", options);
    let alone = train(&options).unwrap();
    on_cluster(2, &options, train).iter().for_each(|report| assert_same_losses(report, &alone));

    // A run that one process has begun goes on with three.
    let (mut halted, cancel) = (options.clone(), frit::Cancel::default());
    halted.cancel = cancel.clone();
    train(&halted.watcher(Watcher::new(move |report| _ = (report.losses.len() == 3).then(|| cancel.cancel()))))
        .unwrap();
    for (rank, report) in on_cluster(3, &options, train).iter().enumerate() {
        assert_eq!((report.resumed_at, report.file_size.is_some()), (Some(3), rank == 0));
        assert_same_losses(report, &alone);
    }
}

#[test]
fn without_a_weight_a_rank_counts_by_its_examples() {
    let checkpoint = Checkpoint::new().with_tensors([("x", points(20).0)]);
    let checkpoint = checkpoint.with_graph(3, |graph, y| graph.output("loss", (y * y).sum(1).mean(0)));
    let (options, train) =
        (steps(5, 0.1).batch(3), |options: &TrainOptions| checkpoint.train("graph.frit", TENSORS, options));
    assert_same_losses(&on_cluster(2, &options, train)[1], &train(&options).unwrap());
    on_ranks(2, |cluster| {
        let options = options.clone().trainer(TrainerOptions::default().cluster(cluster.clone()));
        assert_fails(train(&options.clone().batch(1)), Input, "each of 2 ranks");
        assert_fails(train(&options.seed(cluster.rank() as u64)), Input, "the ranks differ in the seed");
    });
}
