//! Formats and tool calls hold even for a model that writes at random.

use frit::{Conversation, ErrorKind, Finish, GenerateOptions, Message, ReplyFormat, ToolChoice};
use serde_json::{Value, json};

use crate::{Checkpoint, assert_fails};

const TEMPLATE: &str = "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}\
    {% for call in m.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% endfor %}<|im_end|>{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant:{% endif %}";

fn schema() -> Value {
    let properties = json!({"n": {"type": "integer", "minimum": 3, "maximum": 9}, "s": {"enum": ["é", "hello"]}});
    json!({"type": "object", "properties": properties, "required": ["n", "s"], "additionalProperties": false})
}

fn fits(value: &Value) -> bool {
    (3..=9).any(|n| ["é", "hello"].iter().any(|s| *value == json!({"n": n, "s": s})))
}

fn random(seed: u64) -> GenerateOptions {
    GenerateOptions::default().temperature(1.0).seed(seed)
}

fn with_tool() -> Conversation {
    Conversation::from("hi").tool(json!({"type": "function", "function": {"name": "f", "parameters": schema()}}))
}

#[test]
fn replies_fit_their_schema_with_or_without_an_end_token() {
    for model in [Checkpoint::new().model(), Checkpoint::endless().model()] {
        for seed in 0..5 {
            let reply =
                model.chat("hi", &random(seed).format(ReplyFormat::JsonSchema(schema()))).unwrap().reply().unwrap();
            assert!(reply.finish == Finish::End && fits(&serde_json::from_str(&reply.text).unwrap()), "{reply:?}");
        }
    }
}

#[test]
fn a_forced_call_comes_back_whole_or_as_text() {
    let model = Checkpoint::new().with("chat_template.jinja", TEMPLATE).model();
    let options = random(0).tool_choice(ToolChoice::Named("f".into()));
    let [first, second] = [(); 2].map(|()| model.chat(with_tool(), &options).unwrap().reply().unwrap());
    let call = &first.tool_calls[0];
    assert!(first.finish == Finish::ToolCalls && first.text.is_empty() && fits(&call.arguments), "{first:?}");
    assert!(call.id.len() == 9 && call.id != second.tool_calls[0].id);

    let next = Conversation::from([Message::assistant("").tool_call(call.clone()), Message::new("tool", "ok")]);
    assert_eq!(model.chat(next, &random(0).max_tokens(1)).unwrap().reply().unwrap().ids.len(), 1);
    let cut = model.chat(with_tool(), &options.max_tokens(15)).unwrap().reply().unwrap();
    assert!(cut.tool_calls.is_empty() && cut.text.contains("<call>{"), "{cut:?}");
}

#[test]
fn tools_that_cannot_work_are_refused() {
    let with = |template: &str| Checkpoint::new().with("chat_template.jinja", template).model();
    assert_fails(Checkpoint::new().model().chat(with_tool(), &random(0)), ErrorKind::Unsupported, "no place for tools");
    let nameless = with(&TEMPLATE.replace("call.function | tojson", "call.id"));
    assert_fails(nameless.chat(with_tool(), &random(0)), ErrorKind::Unsupported, "cannot parse");
    let (model, other) = (with(TEMPLATE), random(0).tool_choice(ToolChoice::Named("g".into())));
    assert_fails(model.chat(with_tool(), &other), ErrorKind::Input, "\"g\"");
    assert_fails(model.chat("hi", &other), ErrorKind::Input, "no tool is on offer");
}
