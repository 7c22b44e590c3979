use std::process::Stdio;

use frit_testing::models::Llama;
use serde_json::{Value, json};

use crate::{FRIT, Folder, json, stdout};

#[test]
fn generate_streams_the_text_that_json_gives() {
    let folder = Folder::new();
    let arguments = "generate tiny hello --max-tokens 12 --temperature 0.9 --seed 4 -t 2";
    let result = json(&mut folder.frit(arguments));
    assert_eq!(stdout(&mut folder.frit(arguments)), format!("{}\n", result["text"].as_str().unwrap()));
    assert_eq!(result["prompt_ids"], json(&mut folder.frit("tokenize tiny hello")));
    assert_eq!(result["ids"].as_array().unwrap().len(), 12);
    assert_eq!(json(&mut folder.frit(&arguments.replace("tiny", "tiny.gguf"))), result);
}

#[test]
fn a_conversation_keeps_its_turns() {
    let folder = Folder::new();
    let arguments = "chat tiny --system brief --max-tokens 4 --quant Q8_0";
    let lines = stdout(folder.frit(arguments).arg("--json").write_stdin("\u{feff}hello\r\n\r\nmore\r\n"));
    let turns: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [first, second] = &turns[..] else { panic!("two replies, not {lines}") };
    assert_eq!(*first, json(folder.frit(arguments).arg("hello")));
    let prompt = format!(
        "<|im_start|>system\nbrief<|im_end|>\n<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n{}<|im_end|>\n\
         <|im_start|>user\nmore<|im_end|>\n<|im_start|>assistant\n",
        first["text"].as_str().unwrap()
    );
    assert_eq!(second["prompt_ids"], json(folder.frit("tokenize tiny").write_stdin(prompt)));
}

#[test]
fn tokenize_needs_no_weights() {
    let folder = Folder::new();
    let mut vocabulary = Llama::default().gguf();
    vocabulary.tensors.clear();
    vocabulary.write(&folder.path("vocabulary.gguf"));
    assert_eq!(stdout(&mut folder.frit("tokenize vocabulary.gguf <|im_end|>a")), "2 100\n");
    let plain = json(folder.frit("tokenize vocabulary.gguf --no-special").write_stdin("<|im_end|>"));
    assert_eq!(plain, json!("<|im_end|>".bytes().map(|byte| byte + 3).collect::<Vec<_>>()));
    assert_eq!(json(folder.frit("tokenize vocabulary.gguf").write_stdin("")), json!([]));
}

#[test]
fn run_reads_safetensors_and_npy() {
    let (folder, ids) = (Folder::new(), [5i64, 6, 7, 8, 9, 10]);
    folder.input("input_ids", &[2, 3], &ids);
    let header = format!("{:<117}\n", "{'descr': '<i8', 'fortran_order': False, 'shape': (2, 3), }");
    let npy = [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), ids.map(i64::to_le_bytes).as_flattened()].concat();
    std::fs::write(folder.path("ids.npy"), npy).unwrap();

    stdout(&mut folder.frit("run tiny -i in.safetensors -o a.safetensors"));
    stdout(&mut folder.frit("run tiny -i input_ids=ids.npy -o b.safetensors --chunk 2"));
    let [a, b] =
        ["a", "b"].map(|name| frit::tensors::read_safetensors(folder.path(&format!("{name}.safetensors"))).unwrap());
    assert_eq!(a["logits"].shape(), [2, 3, Llama::VOCAB]);
    assert_eq!(a, b);
}

#[test]
fn bench_names_its_tests() {
    let folder = Folder::new();
    folder.input("input_ids", &[1, 2], &[5, 6]);
    for (arguments, names, unit) in [
        ("-p 8,16 -n 4 -d 5 -r 2", &["pp8", "pp16", "tg4"][..], "tokens_per_second"),
        ("-p 0 -n 2", &["tg2"], "tokens_per_second"),
        ("-i in.safetensors -r 2", &["run"], "milliseconds"),
    ] {
        let rows = json(&mut folder.frit(&format!("bench tiny.gguf {arguments}")));
        let rows = rows.as_array().unwrap();
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row["test"].as_str().unwrap())), names);
        assert!(rows.iter().all(|row| row[unit].as_f64().unwrap() > 0.0));
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let (folder, (reader, writer)) = (Folder::new(), std::io::pipe().unwrap());
    drop(reader);
    let mut command = std::process::Command::new(FRIT);
    command.args(["generate", "tiny", "hello"]).current_dir(&folder.0).env_remove("FRIT_LOG");
    let output = command.stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr)), (Some(0), "".into()));
}

#[test]
fn a_profile_counts_the_work_of_every_sequence_and_writes_a_trace() {
    let folder = Folder::new();
    let steps = |batch: usize| {
        let rows =
            json(&mut folder.frit(&format!("bench tiny -p 0 -n 2 -r 1 --kv q8 --batch {batch} --trace trace.json")));
        assert_eq!(rows[0]["test"], "tg2");
        let trace: serde_json::Value =
            serde_json::from_slice(&std::fs::read(folder.path("trace.json")).unwrap()).unwrap();
        let work =
            trace["traceEvents"].as_array().unwrap().iter().filter_map(|event| event["args"]["multiply_adds"].as_u64());
        work.sum::<u64>()
    };
    assert!(steps(1) > 0 && steps(3) == 3 * steps(1));
    let shown = stdout(&mut folder.frit("bench tiny -p 4 -n 0 -r 1 --profile"));
    assert!(["matmul f32", "GMAC/s", "limit: reading memory"].iter().all(|part| shown.contains(part)), "{shown}");
}

#[test]
fn each_shell_gets_its_completions() {
    let folder = Folder::new();
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = stdout(&mut folder.frit(&format!("completions {shell}")));
        assert!(script.contains("transcribe") && script.contains("program-fuel"), "{shell}");
    }
}

#[cfg(unix)]
#[test]
fn bash_is_offered_commands_and_flags_but_no_paths() {
    let folder = Folder::new();
    let script = stdout(&mut folder.frit("completions bash"));
    let offered = |before: &str, word: &str| {
        let line = format!("COMP_WORDS=({before} '{word}'); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))");
        let call = format!("_frit frit '{word}' \"${{COMP_WORDS[COMP_CWORD - 1]}}\"; echo ${{COMPREPLY[*]}}");
        stdout(assert_cmd::Command::new("bash").current_dir(&folder.0).write_stdin(format!("{script}\n{line}\n{call}")))
    };
    assert_eq!([offered("frit", "cha"), offered("frit chat", "--plu")], ["chat\n", "--plugin\n"]);
    assert_eq!([offered("frit chat", ""), offered("frit bake x -o", "ti")], ["\n", "\n"]);
}
