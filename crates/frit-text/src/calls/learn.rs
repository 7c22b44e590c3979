//! Finds the markers of a call as what a template writes around known names and values.

use serde_json::{Value, json};

use super::{Syntax, Tags, Tool, parse};
use crate::ToolCall;
use crate::marker::{LABEL, is_control, shared_end, shared_start};

pub(crate) const PROBE_NAMES: [&str; 2] = ["probe_one", "probe_two"];
/// Mistral's templates insist on nine letters and digits.
const ID: &str = "probeid00";
/// Keys and values, in sorted order because some templates sort them.
const WORDS: [&str; 6] = ["probe_a", "70001", "probe_b", "probetext", "probe_c", "70002"];
/// The grammar has no `\u` escape for a letter, so a template must write this as it is.
const ACCENTED: &str = "probé";

fn arguments() -> Value {
    json!({"probe_a": 70001, "probe_b": "probetext", "probe_c": 70002})
}

/// Values of every other type, which a template may write in a notation of its own.
fn hard_arguments() -> Value {
    let nested = json!({"list": ["word", 0.5, true, null, {"inner": []}]});
    json!({"probe_b": format!("{ACCENTED} <a> & \"b\""), "probe_d": ["word", nested], "probe_e": nested, "probe_f": true})
}

pub(crate) fn probe_tools() -> Vec<Value> {
    let [number, text, list, object, flag] =
        ["integer", "string", "array", "object", "boolean"].map(|kind| json!({"type": kind, "description": "A value"}));
    let properties = json!({"probe_a": number, "probe_b": text, "probe_c": number, "probe_d": list, "probe_e": object, "probe_f": flag});
    let parameters = json!({"type": "object", "properties": properties, "required": []});
    let function = |name| json!({"name": name, "description": "A tool", "parameters": parameters});
    PROBE_NAMES.map(|name| json!({"type": "function", "function": function(name)})).into()
}

impl Syntax {
    /// `render` gives the text of a turn that holds the given calls and nothing else.
    pub fn learn(render: impl Fn(Vec<ToolCall>) -> Option<String>) -> Option<Self> {
        let call = |index: usize, arguments| ToolCall::new(ID, PROBE_NAMES[index], arguments);
        let one = render(vec![call(0, arguments())])?;
        let labelled = with_labels(&one);
        let (open, rest) = labelled.split_once(PROBE_NAMES[0])?;
        let (after_name, tags, close) = match json_arguments(rest) {
            Some((before, after)) => (before, None, after),
            None => {
                let empty = with_labels(&render(vec![call(0, json!({}))])?);
                let (tags, close) = tagged_arguments(rest, empty.split_once(PROBE_NAMES[0])?.1)?;
                ("", Some(tags), close)
            }
        };
        let two = render(vec![call(0, arguments()), call(1, arguments())]).unwrap_or_default();
        let between = with_labels(&two)
            .split_once(PROBE_NAMES[1])
            .and_then(|(first, _)| first.strip_prefix(labelled.strip_suffix(close)?).map(str::to_owned));
        let syntax = Self { open: open.into(), after_name: after_name.into(), tags, between, close: close.into() };

        // A name or key that the template writes twice ends up in a marker.
        let is_fixed = !syntax.trigger().is_empty() && syntax.markers().all(|marker| !marker.contains("probe"));
        let tools = Tool::read_all(&probe_tools()).ok()?;
        let reads_back = |values: &[Value]| {
            let calls = values.iter().enumerate().map(|(index, value)| call(index, value.clone()));
            let text = render(calls.collect())?;
            let (calls, rest) = syntax.parse(&text, &tools);
            (rest.is_empty() && calls.iter().map(|call| &call.arguments).eq(values)).then_some(text)
        };
        reads_back(&[arguments()])?;
        let count = if syntax.between.is_some() { 2 } else { 1 };
        let hard = reads_back(&[hard_arguments(), arguments()][..count])?;
        (is_fixed && hard.contains(ACCENTED)).then_some(syntax)
    }
}

/// Puts [`LABEL`] in place of the id, and of a digit that counts the calls.
fn with_labels(text: &str) -> String {
    let is_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let mut labelled = String::new();
    for piece in text.split_inclusive(|character| !is_word(character)) {
        let (word, rest) = piece.split_at(piece.trim_end_matches(|character| !is_word(character)).len());
        if [ID, "0", "1", "2"].contains(&word) {
            labelled.push(LABEL);
        } else {
            labelled.push_str(word);
        }
        labelled.push_str(rest);
    }
    labelled
}

/// What stands before and after the arguments in `text`, if they are a JSON object.
fn json_arguments(text: &str) -> Option<(&str, &str)> {
    let (before, object) = text.split_at(text[..text.find(WORDS[0])?].rfind('{')?);
    let (value, after) = parse::json(object)?;
    (value == arguments()).then_some((before, after))
}

/// The tags in `text`, which follows a call's name, and what closes the call. `empty` is that text without arguments.
fn tagged_arguments<'a>(mut text: &'a str, empty: &str) -> Option<(Tags, &'a str)> {
    let mut gaps = [""; WORDS.len()];
    for (gap, word) in gaps.iter_mut().zip(WORDS) {
        (*gap, text) = text.split_once(word)?;
    }
    let [first, before_json, next, before_text, after_text, _] = gaps;
    let (last, close) = text.split_at(text.len() - shared_end(text, empty));
    let after_json = shared_start(next, last);
    let after_text = after_text.strip_suffix(next)?.to_owned() + after_json;
    // A mere quote cannot end a string that has no escapes.
    let is_tag = after_text.contains(|character| character == '<' || is_control(character));
    let tags = Tags {
        empty: empty.strip_suffix(close)?.into(),
        first: first.into(),
        next: next[after_json.len()..].into(),
        last: last[after_json.len()..].into(),
        text: [before_text.into(), after_text],
        json: [before_json.into(), after_json.into()],
    };
    is_tag.then_some((tags, close))
}
