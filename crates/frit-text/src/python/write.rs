//! Values as Python writes them: `str` and `json.dumps`.

use std::borrow::Cow;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, Value};

use super::{MAX_INDENT, invalid};
use crate::quote::MARK;

const MAX_DEPTH: usize = 128;

pub(super) fn str(value: &Value) -> Result<Cow<'_, str>, Error> {
    match value.as_str() {
        Some(text) => Ok(text.into()),
        None if value.is_undefined() => Ok("".into()),
        None => {
            let (comma, colon) = (", ".into(), ": ".into());
            Ok(Writer { comma, colon, ..Writer::default() }.write(value)?.into())
        }
    }
}

/// `json.dumps`, with `ensure_ascii` off unless it is asked for.
pub(super) fn tojson(value: &Value, ensure_ascii: Option<bool>, options: Kwargs) -> Result<String, Error> {
    let indent = match options.get::<Option<Value>>("indent")?.filter(|indent| !indent.is_none()) {
        None => None,
        Some(indent) => Some(match (indent.as_str(), indent.as_usize()) {
            (Some(text), _) if text.len() <= MAX_INDENT => text.to_owned(),
            (_, Some(width @ ..=MAX_INDENT)) => " ".repeat(width),
            _ => return Err(invalid(format!("tojson cannot indent by {indent}"))),
        }),
    };
    let [comma, colon] = match options.get::<Option<Vec<String>>>("separators")? {
        Some(pair) => pair.try_into().map_err(|_| invalid("tojson takes two separators".into()))?,
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let ensure_ascii = options.get::<Option<bool>>("ensure_ascii")?.or(ensure_ascii).unwrap_or(false);
    let sort_keys = options.get::<Option<bool>>("sort_keys")?.unwrap_or(false);
    options.assert_all_used()?;
    Writer { text: String::new(), json: true, indent, comma, colon, ensure_ascii, sort_keys }.write(value)
}

#[derive(Default)]
struct Writer {
    text: String,
    /// If not, it writes as `repr` does.
    json: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
    ensure_ascii: bool,
    sort_keys: bool,
}

impl Writer {
    fn write(mut self, value: &Value) -> Result<String, Error> {
        self.value(value, 0)?;
        Ok(self.text)
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::String if self.json => self.string(value.as_str().unwrap_or_default()),
            ValueKind::String => self.text += &quoted(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.collection(value, depth)?,
            _ if self.json => self.text += &json_scalar(value)?,
            _ => self.text += &scalar(value)?,
        }
        Ok(())
    }

    fn collection(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if depth == MAX_DEPTH {
            return Err(invalid(format!("a value nests more than {MAX_DEPTH} deep")));
        }
        let is_map = value.kind() == ValueKind::Map;
        let mut items: Vec<Value> = value.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        let (open, close) = match value.is_tuple() && !self.json {
            true => ("(", if items.len() == 1 { ",)" } else { ")" }),
            false if is_map => ("{", "}"),
            false => ("[", "]"),
        };
        self.text += open;
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.text += &self.comma;
            }
            self.line(depth + 1);
            if is_map {
                match item.as_str() {
                    None if self.json => self.string(&json_scalar(item)?),
                    _ => self.value(item, depth + 1)?,
                }
                self.text += &self.colon;
                self.value(&value.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.line(depth);
        }
        self.text += close;
        Ok(())
    }

    fn line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.text.push('\n');
            self.text.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn string(&mut self, text: &str) {
        for character in serde_json::Value::from(text).to_string().chars() {
            if self.ensure_ascii && character > '~' && character != MARK {
                self.text.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                self.text.push(character);
            }
        }
    }
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    // Rust and Python agree on what is printable, but Rust escapes a combining mark at the start of a string.
    let printable = |character| character == MARK || format!(" {character}").escape_debug().count() == 2;
    let escaped = text.chars().map(|character| match (character, u32::from(character)) {
        ('\'' | '"', _) if character != quote => character.into(),
        ('\'' | '\\' | '\n' | '\r' | '\t', _) => character.escape_default().to_string(),
        (' '..='~', _) => character.into(),
        _ if printable(character) => character.into(),
        (_, code @ ..=0xff) => format!("\\x{code:02x}"),
        (_, code @ ..=0xffff) => format!("\\u{code:04x}"),
        (_, code) => format!("\\U{code:08x}"),
    });
    format!("{quote}{}{quote}", escaped.collect::<String>())
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::Number if !value.is_integer() => Ok(float(value.clone().try_into()?).to_lowercase()),
        ValueKind::None | ValueKind::Bool | ValueKind::Number => Ok(value.to_string()),
        ValueKind::Undefined => Ok("Undefined".into()),
        kind => Err(invalid(format!("cannot write a value that is {kind}"))),
    }
}

fn json_scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".into()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Number => Ok(float(value.clone().try_into()?).replace("inf", "Infinity")),
        kind => Err(invalid(format!("tojson cannot write a value that is {kind}"))),
    }
}

/// Rust's debug form turns to exponents where Python does, but neither signs nor pads them.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}
