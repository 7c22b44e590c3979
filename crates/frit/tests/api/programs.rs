//! Programs in packages. Each is a script of calls; `oracles/test_programs.py` has those that the guest crate builds.

use std::path::PathBuf;

use frit::{
    Audio, BakeOptions, Batch, Conversation, EmbedOptions, ErrorKind, Finish, GenerateOptions, Message, Model,
    ModelOptions, Quant, ReplyFormat, Result, SpeakOptions, Tensor, Tensors, TranscribeOptions,
};
use frit_testing::models::{Bert, Llama, Variant};
use frit_testing::programs::{floats, module, script};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Checkpoint, assert_fails};

const DOUBLE: &str = "frit graph 1 input x: f32[n] y = add(x, x) output y = y";
/// The calls of a language model's own loop.
const READ_PROMPT: &str = r#"{"cache": "step"}
    "prompt"
    {"step": {"cache": 1, "ids": $, "rows": 1}}"#;
const DECODE: &str = r#"{"sample": {"logits": $, "row": 0}}
    {"give": {"token": $}}
    {"step": {"cache": 1, "ids": [$], "rows": 1}}"#;

/// A folder with a description and all that it names.
struct Parts(TempDir, Value);

impl Parts {
    fn new(task: &str, module: Vec<u8>) -> Self {
        let description = json!({"package": 1, "entries": [], "files": {}});
        Self(tempfile::tempdir().unwrap(), description).and(task, module)
    }

    fn and(mut self, task: &str, module: Vec<u8>) -> Self {
        let (name, rate) = (format!("{task}.wasm"), ["transcribe", "speak"].contains(&task).then_some(1000));
        self.write(&name, module);
        self.1["files"][&name] = json!(name);
        self.1["entries"]
            .as_array_mut()
            .unwrap()
            .push(json!({"kind": "program", "task": task, "module": name, "rate": rate}));
        self
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, contents).map(|()| path).unwrap()
    }

    fn set(mut self, key: &str, value: Value) -> Self {
        self.1[key] = value;
        self
    }

    fn set_in_entry(mut self, key: &str, value: Value) -> Self {
        self.1["entries"][0][key] = value;
        self
    }

    fn with_double(self) -> Self {
        self.write("double.txt", DOUBLE);
        self.set("functions", json!({"double": {"model": "double.txt"}}))
    }

    fn with_step(self, model: &Checkpoint) -> Self {
        self.set("functions", json!({"step": {"model": model.0.path()}})).set("tokenizer", json!(model.0.path()))
    }

    fn path(&self) -> PathBuf {
        self.write("model.json", self.1.to_string())
    }

    fn open_with(&self, options: ModelOptions) -> Result<Model> {
        Model::open(self.path(), &options.threads(1))
    }

    fn open(&self) -> Model {
        self.open_with(ModelOptions::default()).unwrap()
    }
}

fn run(parts: &Parts) -> Result<Tensors> {
    let options = ModelOptions::default().program_fuel(2_000_000).program_memory(4 << 20);
    parts.open_with(options)?.run([("x", Tensor::vector(vec![1.0f32, 2.0]))])
}

fn sampled(max_tokens: usize) -> GenerateOptions {
    GenerateOptions::default()
        .temperature(1.0)
        .seed(3)
        .repetition_penalty(1.3)
        .presence_penalty(0.5)
        .max_tokens(max_tokens)
}

#[test]
fn a_program_runs_functions_and_reads_files_and_weights_from_its_description_and_baked() {
    let calls = r#""request"
        {"run": {"function": "double", "inputs": {"x": 1}}}
        {"weight": "table"}
        {"file": "notes"}
        {"give": {"tensors": {"y": 2, "table": 3, "notes": 4}}}"#;
    let mut parts = Parts::new("run", script(calls, "")).with_double().set("weights", json!("weights.safetensors"));
    let table = Tensor::new(&[32, 32], Vec::from_iter((0..1024).map(|it| it as f32 / 7.0))).unwrap();
    frit::tensors::write_safetensors(
        parts.0.path().join("weights.safetensors"),
        &[("table".into(), table.clone())].into(),
    )
    .unwrap();
    parts.1["files"]["notes"] = json!(parts.write("notes.txt", "hi"));
    let (y, notes) = (Tensor::vector(vec![2.0f32, 4.0]), Tensor::vector(b"hi".to_vec()));
    let wanted = Tensors::from([("y".into(), y), ("table".into(), table), ("notes".into(), notes)]);
    assert_eq!(run(&parts).unwrap(), wanted);

    let out = tempfile::tempdir().unwrap();
    let baked = out.path().join("model.frit");
    frit::bake(parts.path(), &baked, &BakeOptions::default().quant(Quant::Q4_0)).unwrap();
    assert_fails(
        frit::bake(parts.path(), parts.0.path().join("run.wasm"), &Default::default()),
        ErrorKind::Input,
        "will not replace",
    );
    drop(parts);
    // The file from the first release pins the calls and the entry.
    let released = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../frit-package/tests/package/format1/program.frit");
    for path in [&baked, &released] {
        let model = Model::open(path, &ModelOptions::default()).unwrap();
        assert_eq!(
            (model.tasks(), model.run([("x", Tensor::vector(vec![1.0f32, 2.0]))]).unwrap()),
            (&["run"][..], wanted.clone())
        );
        let inspection = frit::inspect(path, &ModelOptions::default()).unwrap();
        assert_eq!(inspection.file.unwrap().features, ["programs"]);
        assert_eq!(inspection.entries[0].program.as_ref().unwrap().functions, ["double"]);
    }
}

#[test]
fn a_decoding_loop_of_its_own_gives_what_frit_gives() {
    for checkpoint in [Checkpoint::endless(), Checkpoint::of(Variant::Hybrid)] {
        let parts = Parts::new("generate", script(READ_PROMPT, DECODE)).and("chat", script(READ_PROMPT, DECODE));
        let (program, own) = (parts.with_step(&checkpoint).open(), checkpoint.model());
        assert_eq!(program.tasks(), ["chat", "generate"]);
        let [found, wanted] = [&program, &own].map(|model| {
            let mut running = Batch::new(vec![
                model.generate("hello there", &sampled(24)).unwrap(),
                model.chat("<|im_end|>", &sampled(9)).unwrap(),
                model.generate_from_ids(&[7; 600], &sampled(3)).unwrap(),
                model.generate("a", &sampled(0)).unwrap(),
            ]);
            running.next().unwrap().1.unwrap();
            Vec::from_iter(running.replies().unwrap().into_iter().map(|it| (it.text, it.ids, it.prompt_ids, it.finish)))
        });
        assert_eq!(found, wanted);
    }
}

#[test]
fn forks_and_cuts_of_a_cache_keep_their_logits() {
    let calls = r#"{"cache": "step"}
        {"step": {"cache": 1, "ids": [5, 6, 7], "rows": 2}}
        {"fork": 1}
        {"truncate": {"cache": 1, "len": 1}}
        {"step": {"cache": 1, "ids": [6, 7], "rows": 2}}
        {"step": {"cache": 3, "ids": [8], "rows": 1}}
        {"give": {"tensors": {"first": 2, "again": 4, "forked": 5}}}"#;
    let checkpoint = Checkpoint::new();
    let found = run(&Parts::new("run", script(calls, "")).with_step(&checkpoint)).unwrap();
    let all = checkpoint.model().run([("input_ids", Tensor::new(&[1, 4], vec![5i64, 6, 7, 8]).unwrap())]).unwrap();
    let (middle, last) = all["logits"].values::<f32>().unwrap()[Llama::VOCAB..].split_at(2 * Llama::VOCAB);
    assert_eq!(["first", "again", "forked"].map(|name| found[name].values::<f32>().unwrap()), [middle, middle, last]);
}

#[test]
fn a_reply_ends_as_any_other_does() {
    let (words, options) = (script("", r#"{"give": {"text": "ab "}}"#), GenerateOptions::default);
    let model = Parts::new("generate", words).set_in_entry("context", json!(5)).open();
    let reply = |options| model.generate("", &options).unwrap().reply().map(|it| (it.text, it.finish)).unwrap();
    assert_eq!(reply(options().max_tokens(2)), ("ab ab ".into(), Finish::MaxTokens));
    assert_eq!(reply(options().stop(["b a"])), ("a".into(), Finish::Stop));
    assert_eq!(reply(options()), ("ab ".repeat(6), Finish::ContextFull));
    assert_fails(model.chat("hi", &options()), ErrorKind::Unsupported, "cannot chat");

    let (checkpoint, tokens) = (
        Checkpoint::new(),
        r#"{"give": {"token": 100}}
        {"give": {"token": 2}}
        {"fail": "it ran on"}"#,
    );
    let reply = Parts::new("generate", script(tokens, ""))
        .set("tokenizer", json!(checkpoint.0.path()))
        .open()
        .generate("", &options());
    assert_eq!(
        reply.unwrap().reply().map(|it| (it.text, it.ids, it.finish)).unwrap(),
        ("a".into(), vec![100, 2], Finish::End)
    );

    let stuck =
        Parts::new("generate", module("(loop (br 0))", "")).open_with(ModelOptions::default().program_fuel(u64::MAX));
    let mut generation = stuck.unwrap().generate("", &options()).unwrap();
    let cancel = generation.canceller();
    let reader = std::thread::spawn(move || generation.reply().unwrap().finish);
    cancel.cancel();
    assert_eq!(reader.join().unwrap(), Finish::Cancelled);
}

#[test]
fn an_option_is_heeded_or_refused() {
    let calls = r#"{"option": "beams"}
        {"give": {"text": "$"}}"#;
    let parts = Parts::new("chat", script(calls, "")).set_in_entry("options", json!(["beams"]));
    let (model, options) = (parts.open(), GenerateOptions::default);
    assert_eq!([4, 1].map(|beams| model.chat("hi", &options().beams(beams)).unwrap().text().unwrap()), ["4", "1"]);
    for (options, cause) in [
        (options().truncate(true), "no option 'truncate'; it takes beams"),
        (options().format(ReplyFormat::Json), "format"),
        (options().logprobs(1), "logprobs"),
    ] {
        assert_fails(model.chat("hi", &options), ErrorKind::Unsupported, cause);
    }
    assert_fails(model.chat(Conversation::from("hi").tool(json!({})), &options()), ErrorKind::Unsupported, "no tools");
}

#[test]
fn a_program_asks_the_other_entries_but_never_itself() {
    let (checkpoint, encoder) = (Checkpoint::endless(), tempfile::tempdir().unwrap());
    Bert::Embedder.write_checkpoint(encoder.path());
    let chat = r#"{"ask": {"chat": {"messages": [{"role": "system", "content": "be brief"}], "max_tokens": 9}}}
        {"next": 1}
        {"give": $}"#;
    let run = r#"{"ask": {"embed": {"texts": ["hello"]}}}
        {"next": 1}
        {"give": {"tensors": {"vector": 2}}}"#;
    let parts = Parts::new("chat", script(chat, "")).and("run", script(run, ""));
    let model = parts.set("with", json!([checkpoint.0.path(), encoder.path()])).open();
    assert_eq!(model.tasks(), ["chat", "generate", "embed", "run"]);
    let first = checkpoint.model().chat([Message::system("be brief")], &sampled(9)).unwrap().next().unwrap();
    assert_eq!(model.chat("hi", &sampled(1)).unwrap().text().unwrap(), first.unwrap());
    let vector = model.run(Tensors::new()).unwrap()["vector"].values::<f32>().unwrap().to_vec();
    assert_eq!([vector], *model.embed(&["hello"], &EmbedOptions::default()).unwrap().vectors);

    let circle = Parts::new("run", script(r#"{"ask": {"embed": {"texts": ["a"]}}}"#, ""));
    assert_fails(circle.open().run(Tensors::new()), ErrorKind::Program, "no entry for that");
    let circle = circle.and("embed", script(r#"{"ask": {"run": {"inputs": {}}}}"#, ""));
    assert_fails(circle.open().run(Tensors::new()), ErrorKind::Program, "asks for 'run', which leads back");
}

#[test]
fn what_a_program_asks_for_ends_its_reply_and_costs_its_fuel() {
    let checkpoint = Checkpoint::endless();
    let cut = r#"{"ask": {"generate": {"prompt": "a", "max_tokens": 0}}}
        {"next": 1}"#;
    let model = Parts::new("chat", script(cut, "")).set("with", json!([checkpoint.0.path()])).open();
    assert_eq!(model.chat("hi", &sampled(5)).unwrap().reply().unwrap().finish, Finish::MaxTokens);

    let again = r#"{"ask": {"run": {"inputs": {}}}}
        {"free": $}"#;
    let parts = Parts::new("embed", script("", again)).and("run", script(r#"{"give": {"tensors": {}}}"#, ""));
    let (model, options) =
        (parts.open_with(ModelOptions::default().program_fuel(40_000_000)).unwrap(), EmbedOptions::default());
    assert_fails(model.embed(&["a"], &options), ErrorKind::Limit, "fuel");
    options.cancel.cancel();
    assert_fails(model.embed(&["a"], &options), ErrorKind::Cancelled, "cancelled");
}

#[test]
fn vectors_and_scores_must_be_one_a_text() {
    let vector = format!(
        "{} | {}\n{}",
        r#"{"tensor": {"dtype": "f32", "shape": [2]}}"#,
        floats(&[0.5, 2.0]),
        r#"{"give": {"vector": $}}"#
    );
    let parts = Parts::new("embed", script(&format!("{vector}\n{vector}"), ""))
        .and("rerank", script(r#"{"give": {"score": 0.25}}"#, ""));
    let (model, options) = (parts.open(), EmbedOptions::default());
    assert_eq!(model.embed(&["a", "b"], &options).unwrap().vectors, [[0.5, 2.0]; 2]);
    assert_fails(model.embed(&["a"], &options), ErrorKind::Program, "more results than there are texts");
    assert_fails(model.embed(&["a"; 3], &options), ErrorKind::Program, "no result for 1 of the texts");
    assert_eq!(model.rerank("q", &["a"], &Default::default()).unwrap().scores, [0.25]);

    let out = parts.0.path().join("out.npy");
    assert_eq!(model.embed_file(parts.write("texts.txt", "a\r\n\r\nb\r\n"), &out, &options).unwrap().blank_lines, 1);
    assert_eq!(frit::tensors::read_npy(&out).unwrap(), Tensor::new(&[2, 2], vec![0.5f32, 2.0, 0.5, 2.0]).unwrap());
}

#[test]
fn sound_streams_in_and_out() {
    let hear = r#"{"listen": 1500}
        {"give": {"segment": {"start": 0.5, "end": 1.5, "text": " one "}}}
        {"listen": 4294967295}
        {"give": {"segment": {"start": 1.5, "end": 2.0, "text": "two"}}}"#;
    let tensor = format!("{} | {}", r#"{"tensor": {"dtype": "f32", "shape": [500]}}"#, floats(&[0.5; 500]));
    let model = Parts::new("transcribe", script(hear, ""))
        .and("speak", script(&tensor, r#"{"give": {"sound": {"samples": 1, "rate": 1000}}}"#))
        .open();
    let transcribe = |len| model.transcribe(Audio::from_samples(vec![0.0; len], 1000)?, &TranscribeOptions::default());
    let transcript = transcribe(3000).unwrap();
    assert_eq!((&*transcript.text, transcript.seconds, transcript.segments[1].start), ("one two", 3.0, 1.5));
    assert_fails(transcribe(1000), ErrorKind::Program, "a segment from 0.5 to 1.5 s");

    let mut speech = model.speak("hi", &SpeakOptions::default()).unwrap();
    assert_eq!((speech.rate(), speech.next().unwrap().unwrap()), (1000, vec![0.5; 500]));
    assert_fails(speech.to_wav(), ErrorKind::Limit, "more than the 12 seconds");
}

#[test]
fn a_program_that_goes_wrong_is_an_error_each_time() {
    use ErrorKind::{Input, Limit, Program};
    let big = r#"{"tensor": {"dtype": "f32", "shape": [4611686018427387904, 8]}}"#;
    let double = r#"{"run": {"function": "double", "inputs": {"x": 1}}}"#;
    for (module, kind, cause) in [
        (module("(loop (br 0))", ""), Limit, "all its 2000000 fuel"),
        (script(r#""request""#, double), Limit, "fuel"),
        (module("(loop (call $reply (i32.const 0)) (br 0))", ""), Limit, "fuel"),
        (module("(loop (drop (memory.grow (i32.const 1))) (br 0))", ""), Limit, "4194304 bytes of memory"),
        (module("(drop (table.grow (ref.null func) (i32.const 100000000)))", "(table 1 funcref)"), Limit, "memory"),
        (module("unreachable", ""), Program, "it trapped"),
        (module("(call $answer)", ""), Program, "it trapped"),
        (module("(drop (i32.load (i32.const -4)))", ""), Program, "it trapped"),
        (
            module("(drop (call $call (i32.const 65530) (i32.const -1) (i32.const 0) (i32.const 0)))", ""),
            Program,
            "outside its memory",
        ),
        (module("", ""), Program, "without giving its tensors"),
        (script(r#"{"describe": 7}"#, ""), Program, "handle 7 was never made"),
        (script(r#""request""#, r#"{"free": 1}"#), Program, "has been freed"),
        (script(r#""request""#, r#"{"fork": 1}"#), Program, "no cache"),
        (script(r#""request""#, r#"{"read": {"tensor": 1, "start": 4, "size": 5}}"#), Program, "5 bytes at 4 of 8"),
        (script(r#""request""#, r#"{"sample": {"logits": 1, "row": 1}}"#), Program, "no row 1"),
        (script(r#"{"file": "../model.json"}"#, ""), Program, "unknown file '../model.json'"),
        (script(r#"{"run": {"function": "triple", "inputs": {}}}"#, ""), Program, "unknown function 'triple'"),
        (script(r#"{"run": {"function": "double", "inputs": {}}}"#, ""), Input, "input 'x' (f32[n]) is missing"),
        (script(r#"{"ask": {"speak": {"text": "a", "speed": 2}}}"#, ""), Program, "unknown field `speed`"),
        (script(r#"{"open": "/"}"#, ""), Program, "a bad call"),
        (script(r#""prompt""#, ""), Program, "no tokenizer of its own"),
        (script(big, ""), Program, "does not fit in memory"),
        (script(r#"{"listen": 1}"#, ""), Program, "has a recording"),
        (script(r#"{"give": {"score": 1}}"#, ""), Program, "another task"),
        (script(r#"{"fail": "no\u001b[2J"}"#, ""), Input, "the program for 'run': no [2J"),
    ] {
        let model = Parts::new("run", module)
            .with_double()
            .open_with(ModelOptions::default().program_fuel(2_000_000).program_memory(4 << 20))
            .unwrap();
        (0..2).for_each(|_| assert_fails(model.run([("x", Tensor::vector(vec![1.0f32, 2.0]))]), kind, cause));
    }

    let checkpoint = Checkpoint::new();
    let hoard = Parts::new(
        "run",
        script(
            &format!("{}\n{}", r#"{"cache": "step"}"#, r#"{"step": {"cache": 1, "ids": [1], "rows": 0}}"#),
            r#"{"fork": 1}"#,
        ),
    );
    let hoard = hoard.with_step(&checkpoint).open_with(ModelOptions::default().program_memory(4 << 20)).unwrap();
    assert_fails(hoard.run(Tensors::new()), Limit, "bytes of memory");
    let stateful =
        Parts::new("run", script(r#"{"run": {"function": "step", "inputs": {}}}"#, "")).with_step(&checkpoint);
    assert_fails(run(&stateful), Program, "only through a cache");
    let stray = Parts::new("generate", script(r#"{"give": {"token": 9999}}"#, "")).with_step(&checkpoint).open();
    assert_fails(stray.generate("a", &sampled(3)).unwrap().text(), Program, "the token id 9999");
}

#[test]
fn a_package_that_could_never_run_is_refused_before_it_is_baked() {
    use ErrorKind::{Format, Input, Unsupported};
    let parts = || Parts::new("run", script("", ""));
    for (parts, kind, cause) in [
        (Parts::new("run", b"(module)".into()), Format, "run.wasm: not a WebAssembly module"),
        (Parts::new("run", module("", "")[..40].into()), Format, "not a WebAssembly module"),
        (Parts::new("run", b"\0asm\x01\0\0\0".into()), Format, "no function 'answer'"),
        (Parts::new("run", module("", r#"(import "wasi" "open" (func))"#)), Unsupported, "imports wasi.open"),
        (Parts::new("run", module("", "(start $answer)")), Format, "start"),
        (Parts::new("fly", Vec::new()), Format, "unknown variant `fly`"),
        (parts().set_in_entry("module", json!("ran.wasm")), ErrorKind::Program, "did you mean 'run.wasm'"),
        (parts().set_in_entry("functions", json!(["lost"])), Input, "unknown function 'lost'"),
        (parts().set_in_entry("weights", json!(["lost"])), Input, "unknown weight 'lost'"),
        (parts().set_in_entry("task", json!("speak")), Format, "needs a rate"),
        (parts().and("run", script("", "")), Input, "two entries for 'run'"),
        (parts().set("with", json!(["model.json"])), Unsupported, "a description itself"),
        (parts().set_in_entry("options", json!(["beams"])), Format, "unknown option 'beams'"),
        (parts().with_double().set_in_entry("functions", json!([])), Input, "no entry calls the function 'double'"),
        (parts().set("package", json!(2)), Unsupported, "version 2"),
        (parts().set("file", json!({})), Format, "unknown field `file`"),
    ] {
        assert_fails(frit::bake(parts.path(), parts.0.path().join("out.frit"), &Default::default()), kind, cause);
    }
}
