use std::fs::write;

use crate::*;

const TEMPLATE: &str = "{{ messages | tojson }} {{ tools }} {{ enable_thinking }} {{ effort }} {{ strict is false }}";
const CALL: &str = r#"{"role": "assistant", "content": "", "tool_calls": [{"name": "f"}]}"#;

#[test]
fn the_template_sees_the_files_and_flags_and_needs_no_weights() {
    let folder = Folder::new();
    std::fs::remove_file(folder.path("tiny/model.safetensors")).unwrap();
    write(folder.path("tiny/chat_template.jinja"), TEMPLATE).unwrap();
    let turns = format!(r#"[{{"role": "system", "content": "old"}}, {CALL}]"#);
    write(folder.path("chat.json"), format!("\u{feff}{{\"messages\": {turns},\r\n\"effort\": 1}}")).unwrap();
    write(folder.path("tools.json"), r#"{"name": "f"}"#).unwrap();
    let flags = "--conversation chat.json --tools tools.json --thinking off --var effort=low --var strict=False";
    let turns = format!(r#"[{{"role": "system", "content": "new"}}, {CALL}, {{"role": "user", "content": "hi"}}]"#);
    assert_eq!(
        stdout(&mut folder.frit(&format!("chat tiny hi --system new --show-prompt {flags}"))),
        format!("{turns} [{{'name': 'f'}}] False low True")
    );
}

#[test]
fn a_conversation_that_awaits_a_reply_gets_one() {
    let folder = Folder::new();
    write(folder.path("chat.json"), r#"[{"role": "User", "content": "hi"}]"#).unwrap();
    let reply = |arguments| json(folder.frit(arguments).args(["--max-tokens", "2", "--temperature", "0"]));
    assert_eq!(reply("chat tiny --conversation chat.json"), reply("chat tiny hi"));
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let folder = Folder::new();
    for (flag, text, fault) in [
        ("conversation", r#"{"turns": []}"#, "has no list of messages"),
        ("conversation", r#"[{"from": "human"}]"#, "message 1: has no \"role\""),
        ("conversation", r#"[{"role": "user", "text": "hi"}]"#, "message 1: has no \"content\""),
        ("tools", "[{\"name\": \"f\"}, 3]", "tool 2 is not"),
        ("tools", "[", "line 1"),
    ] {
        write(folder.path("bad.json"), text).unwrap();
        let output = folder.frit(&format!("chat tiny hi --{flag} bad.json")).assert().code(1).get_output().clone();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.contains("bad.json") && message.contains(fault), "{message}");
    }
}

#[test]
fn a_shown_prompt_warns_of_the_tools_that_it_lacks() {
    let folder = Folder::new();
    write(folder.path("tiny/chat_template.jinja"), "{{ messages[0].content }}").unwrap();
    write(folder.path("tools.json"), r#"{"name": "f"}"#).unwrap();
    let shown = folder.frit("chat tiny hi --tools tools.json --show-prompt").assert().success().stdout("hi");
    assert!(String::from_utf8_lossy(&shown.get_output().stderr).contains("no place for tools"));
}
