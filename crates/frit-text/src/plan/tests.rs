use std::collections::VecDeque;

use frit_base::ErrorKind;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::*;
use crate::Piece;
use crate::testing::{BOS, END, TOKENIZER_CONFIG, byte_level_json, bytes, files, sentence_piece_json};

const JSON: &str = "<call>{{ call.function | tojson }}</call>";
const BARE: &str = "{{ call.function | tojson }}";
const CONTROL: &str = "<s>{{ call.function.name }}<s>{{ call.function.arguments | tojson }}";
const TAGGED: &str = "<call>{{ call.function.name }}{% for key, value in call.function.arguments | items %}\
    <key>{{ key }}<value>{{ value if value is string else value | tojson }}</value>{% endfor %}</call>";
/// A second end token, and one that only pads the model's vocabulary.
const OTHER_END: u32 = 0;
const PADDING: u32 = 299;

fn model(tokenizer: &str, call: &str) -> Text {
    let template = "{{ tools | tojson }}{% for m in messages %}{{ m.role }}:{{ m.content.split('</think>')[-1] }}\
        {% for call in m.tool_calls or [] %}CALL{% endfor %}<|end|>{% endfor %}\
        {% if add_generation_prompt %}assistant:{{ '<think>' if enable_thinking }}{% endif %}";
    Text::new(files([
        ("tokenizer.json", tokenizer),
        ("tokenizer_config.json", TOKENIZER_CONFIG),
        ("generation_config.json", r#"{"eos_token_id": [0]}"#),
        ("chat_template.jinja", &template.replace("CALL", call)),
    ]))
}

fn with_tools() -> Conversation {
    let properties = json!({"city": {"type": "string", "maxLength": 3}, "days": {"$ref": "#/$defs/days"},
        "unit": {"anyOf": [{"enum": ["C", "none"]}, {"type": "null"}]}});
    let days = json!({"days": {"type": "integer", "minimum": 1, "maximum": 12}});
    let parameters = json!({"properties": properties, "required": ["city"], "$defs": days});
    let tool = |function| json!({"type": "function", "function": function});
    Conversation::from("hi")
        .tool(tool(json!({"name": "get"})))
        .tool(tool(json!({"name": "get_rain", "parameters": parameters})))
}

fn formatted(format: ReplyFormat) -> Shape {
    Shape { format: Some(format), ..Shape::default() }
}

fn choosing(tool_choice: ToolChoice) -> Shape {
    Shape { tool_choice, ..Shape::default() }
}

fn allowed(plan: &mut Plan) -> Vec<u32> {
    let mut logits = [0.0; PADDING as usize + 1];
    plan.constraint.iter_mut().for_each(|constraint| constraint.mask(&mut logits).unwrap());
    (0..=PADDING).filter(|&id| logits[id as usize] == 0.0).collect()
}

/// The thinking, text and calls of the reply that `choose` writes from the allowed tokens, until it gives none.
fn write(mut plan: Plan, mut choose: impl FnMut(&[u32]) -> Option<u32>) -> Value {
    let mut pieces = VecDeque::new();
    while let Some(id) = choose(&allowed(&mut plan)).filter(|id| !plan.end_tokens.contains(id)) {
        plan.constraint.iter_mut().for_each(|constraint| constraint.accept(id).unwrap());
        if plan.reader.push(id, &mut pieces) {
            break;
        }
    }
    plan.reader.finish(&mut pieces);
    let (mut thinking, mut text, mut calls) = (String::new(), String::new(), Vec::new());
    for piece in pieces {
        match piece {
            Piece::Thinking(more) => thinking += &more,
            Piece::Text(more) => text += &more,
            Piece::ToolCall(call) => calls.push(json!([call.name, call.arguments])),
        }
    }
    json!([thinking, text, calls])
}

/// Reads `reply`, in which `^` is a control token and `$` the end. None if the constraint forbids it.
fn replay(plan: Result<Plan>, reply: &str) -> Option<Value> {
    let mut ids =
        bytes(reply).into_iter().map(|id| [(94, BOS), (36, END)].iter().find(|(c, _)| *c == id).map_or(id, |x| x.1));
    let mut fits = true;
    let read = write(plan.unwrap(), |allowed| ids.next().inspect(|id| fits = allowed.contains(id)).filter(|_| fits));
    fits.then_some(read)
}

/// A random reply with no thinking.
fn ramble(plan: Result<Plan>, seed: u64) -> Value {
    let (mut plan, mut random) = (plan.unwrap(), rand_chacha::ChaCha8Rng::seed_from_u64(seed));
    assert!(!allowed(&mut plan).contains(&PADDING));
    write(plan, |allowed| Some(allowed[random.random_range(0..allowed.len())]))
}

#[test]
fn thinking_has_its_own_field_and_no_stop_string() {
    let (text, shape) = (model(&byte_level_json(), JSON), Shape { stop: vec!["b".into()], ..Shape::default() });
    for (opened, reply, expected) in [
        (false, "\n<think>\na b\n</think>\n\nc bd", json!(["a b", "c ", []])),
        (true, "a</think>c", json!(["a", "c", []])),
        (true, "a</thi", json!(["a</thi", "", []])),
        (false, " <thin", json!(["", " <thin", []])),
        (false, "c <think>", json!(["", "c <think>", []])),
    ] {
        assert_eq!(replay(text.plan_chat(&Conversation::from("hi").thinking(opened), &shape), reply), Some(expected));
    }
}

#[test]
fn a_format_applies_after_the_thinking() {
    let (text, shape) = (model(&byte_level_json(), JSON), formatted(ReplyFormat::Regex(r" \d+".into())));
    let run = |opened, reply| replay(text.plan_chat(&Conversation::from("hi").thinking(opened), &shape), reply);
    assert_eq!(run(true, "so</think>\n\n 12$"), Some(json!(["so", " 12", []])));
    assert_eq!(run(false, "<think>so</think>\n\n 1$"), Some(json!(["so", " 1", []])));
    assert_eq!(run(false, " 1$"), Some(json!(["", " 1", []])));
    assert_eq!([run(true, "so$"), run(true, "so</think>x"), run(false, " $")], [None, None, None]);
}

#[test]
fn formats_hold_with_either_tokenizer() {
    let gbnf = "\u{feff}# sums\r\nroot ::=\r\n  Term \"\\x2b\"{1, 2} ( | \"é\")\r\nTerm ::= [^\\x00-`c-\\U0010ffff] | \"(\" Term \")\"";
    let is_sum = |text: &str| ["+", "++", "+é", "++é"].contains(&text.trim_start_matches(['(', 'a', 'b', ')']));
    let schema = json!({"type": "array", "items": {"enum": ["é", 1]}, "minItems": 2, "maxItems": 2});
    let is_pair = |text: &str| serde_json::from_str::<[Value; 2]>(text).unwrap().iter().all(|x| x == "é" || x == 1);
    type Check<'a> = &'a dyn Fn(&str) -> bool;
    let cases: [(ReplyFormat, Check); 4] = [
        (ReplyFormat::Regex("^( hi|hi|  x)$".into()), &|text| [" hi", "hi", "  x"].contains(&text)),
        (ReplyFormat::Grammar(gbnf.into()), &is_sum),
        (ReplyFormat::Grammar("start: \"a\" start? \"b\"".into()), &|text| text.matches('a').count() * 2 == text.len()),
        (ReplyFormat::JsonSchema(schema), &is_pair),
    ];
    for text in [byte_level_json(), sentence_piece_json()].map(|tokenizer| model(&tokenizer, JSON)) {
        for ((format, fits), seed) in cases.iter().cycle().zip(0..48) {
            let reply = ramble(text.plan_completion(vec![BOS], &formatted(format.clone())), seed);
            assert!(fits(reply[1].as_str().unwrap()), "{format:?}: {reply}");
        }
    }
}

#[test]
fn json_has_little_space_and_then_any_end() {
    let text = model(&byte_level_json(), JSON);
    let plan = || text.plan_completion(vec![BOS], &formatted(ReplyFormat::Json));
    assert!(replay(plan(), "{\n  \"a\": [1, 2]\n}$").is_some());
    assert_eq!([replay(plan(), "{\n\n"), replay(plan(), "{  "), replay(plan(), "[")], [None, None, None]);
    let mut plan = plan().unwrap();
    for id in bytes("{}") {
        assert!(plan.constraint.as_mut().is_some_and(|json| !json.is_complete() && json.accept(id).is_ok()));
    }
    assert_eq!(allowed(&mut plan), [OTHER_END, END]);
    assert!(plan.constraint.unwrap().is_complete());
}

#[test]
fn a_number_ends_as_a_double_within_its_bounds() {
    let text = model(&byte_level_json(), JSON);
    let between = |low, high| json!({"type": "number", "exclusiveMinimum": low, "exclusiveMaximum": high});
    for (schema, start) in [
        (json!({"type": "integer"}), "1"),
        (json!({"type": "number"}), "1."),
        (json!({"type": "number"}), "2e"),
        (json!({"type": "number"}), "2e-"),
        (between(0, 1), "0."),
        (between(3, 4), "3."),
    ] {
        for favourite in bytes("019") {
            let shape = formatted(ReplyFormat::JsonSchema(json!({"type": "array", "items": schema, "maxItems": 1})));
            let (mut start, mut steps) = (bytes(&format!("[{start}")).into_iter(), 0..400);
            let reply = write(text.plan_completion(vec![BOS], &shape).unwrap(), |allowed| {
                let mut liking = [favourite].into_iter().chain(bytes("]0123456789"));
                steps.next().and(start.next().or_else(|| liking.find(|id| allowed.contains(id))))
            });
            let [number]: [f64; 1] = serde_json::from_str(reply[1].as_str().unwrap()).expect("a whole reply");
            assert!(schema["exclusiveMinimum"].as_f64().is_none_or(|low| low < number), "{reply}");
            assert!(schema["exclusiveMaximum"].as_f64().is_none_or(|high| number < high), "{reply}");
        }
    }
    let long = format!("0.{}", "1".repeat(30));
    for (format, reply) in [
        (ReplyFormat::Json, format!(r#"{{"a": "{long}"}}$"#)),
        (ReplyFormat::JsonSchema(json!({"type": "string", "pattern": r"^0\.1{30}$"})), format!(r#""{long}"$"#)),
        (
            ReplyFormat::JsonSchema(json!({"type": "string", "format": "uuid"})),
            r#""123e4567-e89b-12d3-a456-426614174000"$"#.into(),
        ),
        (ReplyFormat::Regex(r"0\.1+".into()), format!("{long}$")),
    ] {
        assert!(replay(text.plan_completion(vec![BOS], &formatted(format)), &reply).is_some(), "{reply}");
    }
}

#[test]
fn a_notation_that_does_not_read_back_is_refused() {
    let pythonic = TAGGED.replace("value | tojson", "value");
    for syntax in
        [pythonic, TAGGED.replace("value if", "value | e if"), JSON.replace("tojson", "tojson(ensure_ascii=true)")]
    {
        let error = model(&byte_level_json(), &syntax).plan_chat(&with_tools(), &Shape::default()).err().unwrap();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("notation"), "{error}");
    }
}

#[test]
fn a_part_that_is_not_text_is_refused() {
    let error = Conversation::from_json(json!([{"role": "user", "content": [{"type": "image"}]}])).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("\"image\""), "{error}");
}

#[test]
fn what_cannot_be_enforced_is_named() {
    let text = model(&byte_level_json(), JSON);
    let old = json!({"$schema": "http://json-schema.org/draft-07/schema#", "dependentRequired": {}});
    let deep = (0..70).fold(json!({}), |schema, _| json!({"items": schema}));
    for (format, kind, part) in [
        (ReplyFormat::JsonSchema(json!({"items": {"uniqueItems": true}})), ErrorKind::Input, "uniqueItems"),
        (ReplyFormat::JsonSchema(json!({"minProperties": 2})), ErrorKind::Input, "minProperties"),
        (ReplyFormat::JsonSchema(json!({"format": "colour"})), ErrorKind::Input, "colour"),
        (ReplyFormat::JsonSchema(old), ErrorKind::Input, "dependentRequired"),
        (ReplyFormat::JsonSchema(deep), ErrorKind::Limit, "64 levels"),
        (ReplyFormat::Regex("(".into()), ErrorKind::Input, "regex"),
        (ReplyFormat::Regex("a".repeat(70_000)), ErrorKind::Limit, "65536"),
        (ReplyFormat::Grammar("root ::= other".into()), ErrorKind::Input, "other"),
    ] {
        let error = text.plan_completion(vec![BOS], &formatted(format)).err().unwrap();
        assert!(error.kind() == kind && error.to_string().contains(part), "{error:?}");
    }
    let chain: String = (0..3000).map(|rule| format!("r{rule}: r{}\n", rule + 1)).collect();
    let chain = formatted(ReplyFormat::Grammar(format!("start: r0\n{chain}r3000: \"a\"")));
    assert!(replay(text.plan_completion(vec![BOS], &chain), "a$").is_some());
}

#[test]
fn a_call_once_opened_is_well_formed_and_never_lost() {
    let calls = json!([["get_rain", {"city": "12", "days": 12}], ["get", {}]]);
    for (syntax, first, second) in [
        (
            JSON,
            r#"<call>{"name": "get_rain", "arguments": {"city": "12", "days": 12}}</call>"#,
            r#"<call>{"name": "get", "arguments": {}}</call>"#,
        ),
        (CONTROL, r#"^get_rain^{"city": "12", "days": 12}"#, "^get^{}"),
        (TAGGED, "<call>get_rain<key>city<value>12</value><key>days<value>12</value></call>", "<call>get</call>"),
    ] {
        let text = model(&byte_level_json(), syntax);
        let run = |shape: &Shape, reply: &str| replay(text.plan_chat(&with_tools(), shape), reply);
        let (auto, both) = (Shape::default(), format!("So <c.\n{first}{second}$"));
        assert_eq!(run(&auto, &both), Some(json!(["", "So <c.", calls])));
        assert_eq!(run(&auto, "<think>a</think>\nNo. $"), Some(json!(["a", "No. ", []])));
        let cut = &first[..first.len() - 12];
        assert_eq!(run(&auto, cut), Some(json!(["", cut.replace('^', ""), []])));
        assert_eq!([run(&auto, &format!("{cut}$")), run(&auto, &first.replace("rain", "snow"))], [None, None]);
        assert_eq!(run(&Shape { single_tool_call: true, ..Shape::default() }, &both), None);
        assert_eq!([run(&choosing(ToolChoice::None), &both), run(&choosing(ToolChoice::Required), "No")], [None, None]);
        assert_eq!(run(&formatted(ReplyFormat::Json), first), Some(json!(["", "", [calls[0]]])));
        assert_eq!(run(&formatted(ReplyFormat::Json), r#"{"<call>":1}$"#), Some(json!(["", r#"{"<call>":1}"#, []])));
    }
}

#[test]
fn a_forced_call_fits_its_schema() {
    for tokenizer in [byte_level_json(), sentence_piece_json()] {
        for (syntax, seed) in [JSON, BARE, CONTROL, TAGGED].into_iter().cycle().zip(0..16) {
            let (text, shape) = (model(&tokenizer, syntax), choosing(ToolChoice::Named("get_rain".into())));
            let mut plan = text.plan_chat(&with_tools().thinking(true), &shape).unwrap();
            for id in bytes("</think>") {
                plan.constraint.as_mut().unwrap().accept(id).unwrap();
                plan.reader.push(id, &mut VecDeque::new());
            }
            let reply = ramble(Ok(plan), seed);
            let arguments = &reply[2][0][1];
            assert_eq!(reply, json!(["", "", [["get_rain", arguments]]]), "{syntax}");
            assert!(arguments["city"].as_str().unwrap().chars().count() <= 3, "{reply}");
            assert!(arguments.get("days").is_none_or(|days| (1..=12).contains(&days.as_i64().unwrap())), "{reply}");
            assert!([json!(null), json!("C"), json!("none")].contains(&arguments["unit"]), "{reply}");
        }
    }
}

#[test]
fn a_tool_that_is_not_strict_needs_no_enforceable_schema() {
    let text = model(&byte_level_json(), TAGGED);
    let parameters = json!({"properties": {"a": {"type": "array", "uniqueItems": true}}});
    let plan = |strict| {
        let tool = json!({"function": {"name": "f", "strict": strict, "parameters": parameters}});
        text.plan_chat(&Conversation::from("hi").tool(tool), &Shape::default())
    };
    assert!(plan(true).err().unwrap().to_string().contains("uniqueItems"));
    let reply = replay(plan(false), "<call>f<key>a<value>[1, 1]</value></call>$");
    assert_eq!(reply, Some(json!(["", "", [["f", {"a": [1, 1]}]]])));
}

#[test]
fn openais_form_becomes_the_templates() {
    let call = json!({"id": "7", "function": {"name": "get", "arguments": "{\"a\": 1}"}});
    let conversation = Conversation::from_json(json!([
        {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}], "tool_calls": []},
        {"role": "assistant", "content": null, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "7", "content": "dry"},
    ]));
    let expected = json!([
        {"role": "user", "content": "a\nb"},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "7", "function": {"name": "get", "arguments": {"a": 1}}}]},
        {"role": "tool", "tool_call_id": "7", "content": "dry", "name": "get"},
    ]);
    assert_eq!(conversation.unwrap().to_json(false)["messages"], expected);
}
