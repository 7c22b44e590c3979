//! Saved prompts, batches, formats and the other flags of `chat` and `generate`.

use std::fs::write;

use serde_json::{Value, json};

use crate::errors::assert_fails;
use crate::{Folder, json, stdout};

const DRAWS: &str = "--max-tokens 6 --temperature 1 --seed 3";

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_prompt_is_saved_restored_and_baked() {
    let folder = Folder::new();
    let run = |arguments: &str| json(&mut folder.frit(arguments));
    write(folder.path("rules.txt"), "\u{feff}Rhyme.\r\nAlways.\r\n").unwrap();
    let cold = run(&format!("chat tiny hi --system Rhyme.\nAlways. {DRAWS}"));
    let tokens = &run("save-prompt tiny --system-file rules.txt -o rules.prompt")["tokens"];
    assert!(tokens.as_u64() > Some(15) && cold["cached_tokens"] == 0);
    run("bake tiny -o it.frit --prefix-system-file rules.txt --prefix-text abcdef");
    for model in ["tiny --restore rules.prompt", "it.frit"] {
        let warm = run(&format!("chat {model} hi --system-file rules.txt {DRAWS}"));
        assert_eq!((&warm["ids"], &warm["cached_tokens"]), (&cold["ids"], tokens));
    }
    assert_eq!(run("generate it.frit abcdefg --max-tokens 1")["cached_tokens"], 5);
    assert!(stdout(&mut folder.frit("inspect it.frit")).contains(&format!("prefix        {tokens} tokens in")));
    assert_eq!(run("inspect rules.prompt")["prefixes"][0]["kv"], "f16");

    let passed_over = folder.frit("generate it.frit a --kv f32 --max-tokens 1").assert().success();
    assert!(String::from_utf8_lossy(&passed_over.get_output().stderr).contains("passed over"));
    assert!(passed_over.get_output().stderr.starts_with(b"warning: a baked prefix"));
    assert_fails(&mut folder.frit("chat tiny hi --quant q8_0 --restore rules.prompt"), &["rules.prompt", "another"]);

    run("save-prompt tiny --text abcdef -o sealed.prompt --password sesame");
    assert_fails(&mut folder.frit("generate tiny abcdefg --restore sealed.prompt"), &["sealed.prompt", "password"]);
    assert_eq!(
        run("generate tiny abcdefg --max-tokens 1 --restore sealed.prompt --password sesame")["cached_tokens"],
        5
    );
}

#[test]
fn many_prompts_give_in_order_what_each_gives_alone() {
    let folder = Folder::new();
    let essence = |it: &Value| json!([it["text"], it["ids"], it["prompt_ids"], it["finish"]]);
    let long = "x".repeat(700);
    let alone =
        [&long, "b", "c"].map(|prompt| essence(&json(&mut folder.frit(&format!("generate tiny {prompt} {DRAWS}")))));
    write(folder.path("in.txt"), format!("\u{feff}{long}\r\n\r\nb\r\nc")).unwrap();
    write(folder.path("in.jsonl"), format!("{{\"prompt\": \"{long}\"}}\n\"b\"\n{{\"prompt\": \"c\"}}\n")).unwrap();
    for prompts in [&format!("{long} b c"), "-i in.txt --max-batch 2", "-i in.jsonl --field prompt"] {
        let lines = json_lines(&stdout(&mut folder.frit(&format!("generate tiny {prompts} {DRAWS}"))));
        assert_eq!(Vec::from_iter(lines.iter().map(essence)), alone);
    }
    assert_fails(&mut folder.frit("generate tiny -i in.txt --context 50"), &["in.txt: line 1", "700 tokens"]);
}

#[test]
fn each_format_shapes_the_text() {
    let folder = Folder::new();
    write(folder.path("schema.json"), "\u{feff}{\"enum\": [\"red\"]}\r\n").unwrap();
    write(folder.path("grammar.gbnf"), "\u{feff}root ::= word word\r\nword ::= \"la\"\r\n").unwrap();
    for (flag, text) in
        [("--schema schema.json", "\"red\""), ("--grammar grammar.gbnf", "lala"), ("--regex x{3}", "xxx")]
    {
        let reply = json(&mut folder.frit(&format!("chat tiny hi --max-tokens 99 {flag}")));
        assert_eq!((reply["text"].as_str().unwrap().trim(), &reply["finish"]), (text, &json!("end")));
    }
    let start = json(&mut folder.frit("generate tiny hi --format JSON --max-tokens 6"));
    assert!(serde_json::from_str::<Value>(start["text"].as_str().unwrap()).err().is_none_or(|cause| cause.is_eof()));
    let cut = folder.frit("generate tiny hi --regex x{300} --max-tokens 2").assert().success();
    cut.stderr("warning: the text ends here, and may not complete its format\n");
    write(folder.path("empty.txt"), "\r\n").unwrap();
    assert_fails(&mut folder.frit("chat tiny hi --system-file empty.txt"), &["empty.txt", "is empty"]);
    assert_fails(&mut folder.frit("chat tiny hi --schema grammar.gbnf"), &["grammar.gbnf", "not JSON"]);
}

#[test]
fn the_flags_reach_the_engine() {
    let folder = Folder::new();
    let run = |flags: &str| json(&mut folder.frit(&format!("generate tiny hello --max-tokens 6 {flags}")));
    let greedy = run("--no-speculate");
    assert_eq!((&greedy["finish"], &run("--draft tiny.gguf")["ids"]), (&json!("max_tokens"), &greedy["ids"]));
    assert_eq!(run("--logit-bias 77=100")["ids"], json!([77, 77, 77, 77, 77, 77]));
    for penalty in ["presence", "frequency"] {
        let [drawn, spared] = [-2, 2].map(|amount| run(&format!("--{penalty}-penalty {amount}")));
        assert_ne!(drawn["ids"], spared["ids"]);
    }
    assert_eq!(run("--beams 3 --length-penalty 0.5")["ids"].as_array().unwrap().len(), 6);

    let scored = json_lines(&stdout(&mut folder.frit("generate tiny hello --max-tokens 1 --logprobs 2"))).remove(0);
    let first = &scored["logprobs"][0];
    assert_eq!((&first["top"][0]["id"], &first["top"][0]["logprob"]), (&greedy["ids"][0], &first["logprob"]));

    let long = format!("generate tiny {} --max-tokens 1 --cache-memory 200kB", "x".repeat(900));
    let said = String::from_utf8(folder.frit(&long).assert().code(1).get_output().stderr.clone()).unwrap();
    assert!(said.contains("not 1024, to fit a --cache-memory of 200 kB") && said.contains("900 tokens"), "{said}");
    let cut = folder.frit(&long).args(["--truncate", "--json"]).unwrap().stdout;
    assert!(serde_json::from_slice::<Value>(&cut).unwrap()["prompt_ids"].as_array().unwrap().len() < 900);
}

#[test]
fn flags_that_exclude_each_other_are_wrong_usage() {
    let folder = Folder::new();
    for arguments in [
        "chat tiny hi --regex a --format json",
        "chat tiny hi --draft tiny --no-speculate",
        "generate tiny hi -i in.txt",
        "save-prompt tiny -o out",
        "save-prompt tiny -o out --text a --system b",
    ] {
        folder.frit(arguments).assert().code(2).stdout("");
    }
}

const WITH_TOOLS: &str = "{{ tools | tojson }}{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}\
    {% for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}\
    <|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
const WITH_THINKING: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n\
    {% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}{{ message.content }}\
    <|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n<think>{% endif %}";

#[test]
fn a_tool_call_is_printed_and_the_next_line_is_its_result() {
    let folder = Folder::new();
    write(folder.path("tiny/chat_template.jinja"), WITH_TOOLS).unwrap();
    let parameters = json!({"type": "object", "properties": {}, "additionalProperties": false});
    let tool = json!({"type": "function", "function": {"name": "clock", "parameters": parameters}});
    write(folder.path("tools.json"), tool.to_string()).unwrap();
    let arguments = "chat tiny --tools tools.json --tool-choice clock --single-tool-call --max-tokens 200";
    let [call] = &json_lines(&stdout(folder.frit(arguments).arg("when")))[..] else { panic!("one call") };
    assert_eq!((&call["name"], &call["arguments"]), (&json!("clock"), &json!({})));

    let turns = json_lines(&stdout(folder.frit(arguments).arg("--json").write_stdin("when\nnoon\n")));
    assert_eq!((&turns[0]["finish"], &turns[0]["tool_calls"][0]["name"]), (&json!("tool_calls"), &call["name"]));
    let end = "<tool_call>{\"name\": \"clock\", \"arguments\": {}}</tool_call><|im_end|>\
        <|im_start|>tool\nnoon<|im_end|><|im_start|>assistant\n";
    let end = json(folder.frit("tokenize tiny").write_stdin(end));
    assert!(turns[1]["prompt_ids"].as_array().unwrap().ends_with(end.as_array().unwrap()));
}

#[test]
fn thinking_stays_off_standard_output() {
    let folder = Folder::new();
    write(folder.path("tiny/chat_template.jinja"), WITH_THINKING).unwrap();
    let arguments = "chat tiny hi --max-tokens 3 --logit-bias 77=100";
    let reply = json(&mut folder.frit(arguments));
    let thinking = reply["thinking"].as_str().unwrap();
    assert_eq!((thinking.len(), &reply["text"]), (3, &json!("")));
    folder.frit(arguments).assert().success().stdout("\n").stderr(format!("{thinking}\n"));
}
