//! The table, as a binding calls it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use frit::{Cancel, ErrorKind, Result, Tensor};
use frit_api::{CLASSES, Caller, Item, method, methods};
use frit_ir::{Binary, Unary};
use frit_testing::models::{Bert, Llama};

fn try_call(path: &str, arguments: &[&Item]) -> Result<Item> {
    method(path)?.call(&Vec::from_iter(arguments.iter().copied().cloned()), &Caller::default())
}

#[track_caller]
fn call(path: &str, arguments: &[&Item]) -> Item {
    try_call(path, arguments).unwrap()
}

#[track_caller]
fn refusal(path: &str, arguments: &[&Item]) -> String {
    try_call(path, arguments).err().expect("an error").to_string()
}

fn map(entries: &[(&str, Item)]) -> Item {
    Item::Map(entries.iter().map(|(name, item)| (name.to_string(), item.clone())).collect())
}

fn list(items: &[&Item]) -> Item {
    Item::List(items.iter().copied().cloned().collect())
}

fn first(item: &Item) -> &Item {
    match item {
        Item::List(items) => &items[0],
        Item::Map(entries) => &entries[0].1,
        _ => panic!("neither a list nor a map"),
    }
}

fn text(item: &Item) -> &str {
    let Item::Text(text) = item else { panic!("not text") };
    text
}

fn input(graph: &Item, shape: &str) -> Item {
    call("Graph.input", &[graph, &"x".into(), &"f32".into(), &shape.into()])
}

fn open(write: impl FnOnce(&Path)) -> (tempfile::TempDir, Item) {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path());
    let model = call("Model.new", &[&folder.path().to_str().unwrap().into()]);
    (folder, model)
}

#[test]
fn every_op_of_the_builder_has_a_row() {
    // These take closures or give borrowed handles, and the rows named beside them stand in.
    let stand_ins = [
        ("cache", "attend"),
        ("scope", "set_scope"),
        ("partition", "partition_by_scope"),
        ("ty", "shape"),
        ("not", "bit_not"),
    ];
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../frit-ir/src");
    let files = fs::read_dir(source.join("builder")).unwrap().map(|entry| entry.unwrap().path());
    let mut ops = BTreeSet::from_iter(Unary::ALL.iter().map(|kind| kind.name().to_owned()));
    ops.extend(Binary::ALL.iter().map(|kind| match kind {
        Binary::And | Binary::Or | Binary::Xor => format!("bit_{}", kind.name()),
        _ => kind.name().into(),
    }));
    for file in files.chain([source.join("transform/mod.rs")]) {
        let mut is_hidden = false;
        for line in fs::read_to_string(file).unwrap().lines().map(str::trim) {
            let word = |text: &str| text.split(|it: char| !it.is_alphanumeric() && it != '_').next().map(str::to_owned);
            // The rows of a macro end with their description.
            let rows = line.split_inclusive("\";").filter(|row| row.ends_with("\";"));
            let listed = rows.filter_map(|row| word(row.rsplit("! {").next()?.trim()));
            ops.extend(line.strip_prefix("pub fn ").filter(|_| !is_hidden).and_then(word).into_iter().chain(listed));
            is_hidden = line == "#[doc(hidden)]" || is_hidden && line.starts_with("#[");
        }
    }
    assert!(["matmul", "sum", "greater", "vmap"].iter().all(|&op| ops.contains(op)), "the scan found only {ops:?}");
    let has = |op: &str| methods().iter().any(|row| matches!(row.owner, "Graph" | "Value") && row.name == op);
    ops.retain(|op| !op.is_empty() && !has(stand_ins.iter().find(|(own, _)| own == op).map_or(op, |(_, row)| row)));
    assert!(ops.is_empty(), "the table lacks {ops:?}");
}

#[test]
fn rows_are_distinct_and_of_known_classes() {
    assert_eq!(BTreeSet::from_iter(methods().iter().map(|row| row.path())).len(), methods().len());
    assert!(methods().iter().all(|row| row.owner == "frit" || CLASSES.iter().any(|(class, _)| *class == row.owner)));
}

#[test]
fn no_row_panics_on_arguments_of_the_wrong_kind() {
    let graph = call("Graph.new", &[]);
    let (x, tensor) = (input(&graph, "2, 2"), Item::from(Tensor::scalar(1.0f32)));
    let strays =
        [Item::None, Item::Int(-7), Item::Int(0), Item::Int(i64::MAX), Item::Float(f64::NAN), list(&[]), tensor];
    for row in methods().iter().filter(|row| row.params.len() > 1) {
        let object = [&graph, &x][usize::from(row.owner == "Value")];
        for stray in strays.iter().chain([&x, &list(&[&x]), &graph]) {
            for object in [object, stray] {
                let arguments = [vec![object], vec![stray; row.params.len() - 1]].concat();
                let cause = try_call(&row.path(), &arguments).err();
                assert!(cause.as_ref().is_none_or(|cause| cause.kind() != ErrorKind::Internal), "{cause:?}");
            }
        }
    }
}

#[test]
fn a_mistake_is_told_at_once_and_spoils_nothing() {
    let graph = call("Graph.new", &[]);
    let x = input(&graph, "rows, 2");
    assert!(refusal("Value.sum", &[&x, &Item::Int(2)]).ends_with("has no axis 2"));
    assert!(refusal("Value.add", &[&x, &input(&call("Graph.new", &[]), "2")]).contains("another graph"));
    assert!(refusal("Value.cast", &[&x, &"f33".into()]).starts_with("argument 'dtype': unknown type 'f33'"));
    assert!(refusal("Graph.scalar", &[&graph, &"u8".into(), &Item::Float(300.0)]).contains("does not fit"));
    // Its state is declared before the slots are found to be floats.
    let taps = call("Graph.constant", &[&graph, &Tensor::new(&[2, 2], vec![1.0f32; 4]).unwrap().into()]);
    for _ in 0..2 {
        assert!(refusal("Value.causal_conv", &[&x, &"window".into(), &taps, &x, &x, &x]).contains("load"));
    }

    let body = call("Graph.new", &[]);
    let row = input(&body, "2");
    let squares = call("Value.sum", &[&call("Value.mul", &[&row, &row]), &Item::Int(0)]);
    call("Graph.output", &[&body, &"slope".into(), first(&call("Value.grad", &[&squares, &list(&[&row])]))]);
    let slopes = call("Graph.vmap", &[&graph, &list(&[&x]), &list(&[]), &body]);
    call("Graph.output", &[&graph, &"y".into(), &call("Value.add", &[first(&slopes), &Item::Float(0.5)])]);

    let (session, given) =
        (call("Session.new", &[&graph]), Item::from(Tensor::new(&[1, 2], vec![3.0f32, 4.0]).unwrap()));
    assert!(refusal("Session.run", &[&session, &map(&[("xx", given.clone())])]).contains("'xx'"));
    let outputs = call("Session.run", &[&session, &map(&[("x", given)])]);
    assert_eq!(first(&outputs).object::<Tensor>().unwrap().to_f64(), [6.5, 8.5]);
}

#[test]
fn a_stream_joins_to_the_reply_and_can_be_cancelled() {
    let (_folder, model) = open(|folder| Llama::default().write_checkpoint(folder));
    let (question, options) =
        (Item::from("Hello"), map(&[("max_tokens", Item::Int(12)), ("temperature", Item::Int(0))]));
    let stream = call("Model.stream_chat", &[&model, &list(&[&map(&[("content", question.clone())])]), &options]);
    let pieces = std::iter::repeat_with(|| call("Generation.next", &[&stream]));
    let joined: String =
        pieces.take_while(|piece| !matches!(piece, Item::None)).map(|piece| text(&piece).to_owned()).collect();
    assert!(!joined.is_empty());
    assert_eq!(joined, text(&call("Model.chat", &[&model, &question, &options])));
    assert_eq!(joined, text(first(&call("Generation.reply", &[&stream]))));
    assert!(
        refusal("Model.chat", &[&model, &question, &map(&[("temprature", Item::None)])]).contains("'temperature'?")
    );

    let cancel = Cancel::default();
    let caller = Caller { cancel: Some(&cancel), heed: Some(&|| cancel.cancel()) };
    let cause = method("Model.chat").unwrap().call(&[model, question, options], &caller).err().unwrap();
    assert_eq!(cause.kind(), ErrorKind::Cancelled);
}

#[test]
fn a_text_is_cut_only_if_that_is_asked_for() {
    let (_folder, model) = open(|folder| Bert::Embedder.write_checkpoint(folder));
    let texts = Item::List([vec!["a".into(); 129], vec!["a b ".repeat(40).as_str().into()]].concat());
    assert!(refusal("Model.embed", &[&model, &texts]).starts_with("counting from index 128: the text at index 1 has"));
    let vectors = call("Model.embed", &[&model, &texts, &map(&[("truncate", Item::Bool(true))])]);
    assert_eq!(vectors.object::<Tensor>().unwrap().shape(), [130, Bert::WIDTH]);
}
