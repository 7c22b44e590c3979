//! From the text of calls to their names and arguments.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Map, Value};

use super::{Parameter, Syntax, Tags, Tool};
use crate::ToolCall;
use crate::marker::strip;

impl Syntax {
    /// The whole calls at the start of `text`, and what is left of one that was cut short.
    pub fn parse<'a>(&self, mut text: &'a str, tools: &[Tool]) -> (Vec<ToolCall>, &'a str) {
        let (mut calls, mut opening) = (Vec::new(), Some(&self.open));
        while let Some((call, rest)) = opening.and_then(|opening| self.call(strip(text, opening)?, tools)) {
            calls.push(call);
            (text, opening) = (rest, self.between.as_ref());
        }
        if !calls.is_empty() {
            // What closes the last whole call is no part of the text, however much of it came.
            let mut ends = self.close.char_indices().map(|(at, _)| at).chain([self.close.len()]).rev();
            text = ends.find_map(|end| strip(text, &self.close[..end])).unwrap_or(text).trim_start();
        }
        (calls, text)
    }

    fn call<'a>(&self, text: &'a str, tools: &[Tool]) -> Option<(ToolCall, &'a str)> {
        let (tool, text) = longest(text, tools, |tool| &tool.name)?;
        let text = strip(text, &self.after_name)?;
        let (arguments, rest) = match &self.tags {
            Some(tags) => tags.arguments(text, tool, self)?,
            None => json(text).filter(|(arguments, _)| arguments.is_object())?,
        };
        Some((ToolCall::new(fresh_id(), &tool.name, arguments), rest))
    }
}

impl Tags {
    fn arguments<'a>(&self, mut text: &'a str, tool: &Tool, syntax: &Syntax) -> Option<(Value, &'a str)> {
        let parameters = tool.parameters().ok()?;
        let (mut arguments, mut opening, mut closing) = (Map::new(), &self.first, &self.empty);
        while let Some((parameter, rest)) =
            strip(text, opening).and_then(|text| longest(text, &parameters, |parameter| &parameter.name))
        {
            let (value, rest) = self.value(rest, parameter)?;
            arguments.insert(parameter.name.clone(), value);
            (text, opening, closing) = (rest, &self.next, &self.last);
        }
        // Only what follows shows that no argument was cut off.
        let rest = strip(text, closing)?;
        let mut endings = syntax.between.iter().chain([&syntax.close]);
        endings.any(|ending| strip(rest, ending).is_some()).then_some((arguments.into(), rest))
    }

    fn value<'a>(&self, text: &'a str, parameter: &Parameter) -> Option<(Value, &'a str)> {
        if let Some(text) = strip(text, &self.text[0]).filter(|_| parameter.takes_text()) {
            let (raw, rest) = text.split_once(&self.text[1])?;
            let typed = pythonic(raw).filter(|(value, rest)| {
                self.text == self.json && rest.trim().is_empty() && parameter.prefers(value, raw)
            });
            return Some((typed.map_or_else(|| raw.into(), |(value, _)| value), rest));
        }
        let (value, rest) = pythonic(strip(text, &self.json[0])?)?;
        Some((value, strip(rest, &self.json[1]).or_else(|| strip(rest.trim_start(), &self.json[1]))?))
    }
}

/// The item with the longest name that starts `text`, and what follows that name.
fn longest<'a, 'b, T>(text: &'a str, items: &'b [T], name: impl Fn(&T) -> &String) -> Option<(&'b T, &'a str)> {
    items.iter().filter_map(|item| Some((item, text.strip_prefix(name(item))?))).min_by_key(|(_, rest)| rest.len())
}

/// The JSON value at the start of `text`, and what follows it.
pub(super) fn json(text: &str) -> Option<(Value, &str)> {
    let text = text.trim_start();
    // The parser wants JSON's own punctuation after a number or a word, and would not take a tag.
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "+-.".contains(character);
    let end = if text.starts_with(is_plain) { text.find(|character| !is_plain(character)) } else { None };
    let mut values = serde_json::Deserializer::from_str(&text[..end.unwrap_or(text.len())]).into_iter();
    Some((values.next()?.ok()?, &text[values.byte_offset()..]))
}

/// Like [`json`], but also with the words that a template prints for Python's constants.
fn pythonic(text: &str) -> Option<(Value, &str)> {
    let words = [("True", true.into()), ("False", false.into()), ("None", Value::Null)];
    words.into_iter().find_map(|(word, value)| Some((value, text.strip_prefix(word)?))).or_else(|| json(text))
}

/// Nine letters and digits, which is the strictest form that a template asks for.
fn fresh_id() -> String {
    const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let bits = RandomState::new().hash_one(CALLS.fetch_add(1, Ordering::Relaxed));
    (0..9).map(|place| char::from(DIGITS[(bits / 62u64.pow(place) % 62) as usize])).collect()
}
