//! The Python that `transformers` lends to chat templates, where minijinja lacks it or differs.

mod operators;
mod write;

use std::fmt::Write;

use minijinja::value::{Kwargs, StringInput, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value, filters};

pub(crate) use self::operators::render;
use self::write::{str, tojson};

const MAX_INDENT: usize = 256;

pub(crate) fn install(environment: &mut Environment<'_>) {
    operators::install(environment);
    environment.set_formatter(|output, _, value| Ok(output.write_str(&str(value)?)?));
    environment.set_unknown_method_callback(method);
    environment.add_filter("tojson", tojson);
    environment.add_filter("string", string);
    environment.add_filter("safe", |value: &Value| Ok::<_, Error>(Value::from_safe_string(str(value)?.into())));
    environment.add_filter("escape", escape);
    environment.add_filter("e", escape);
    environment.add_filter("join", join);
    environment.add_filter("indent", indent);
    // Templates ask this of `tools`, which may be none, and minijinja would loop over that.
    environment.add_test("iterable", is_iterable);
    // To Jinja, a sequence is whatever has a length and items: strings and dicts too.
    environment.add_test("sequence", is_iterable);
    environment.add_function("strftime_now", strftime_now);
    environment.add_function("raise_exception", |message: String| Err::<Value, _>(invalid(message)));
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

fn is_iterable(value: &Value) -> bool {
    !value.is_none() && value.try_iter().is_ok()
}

fn string(value: &Value) -> Result<Value, Error> {
    Ok(if value.kind() == ValueKind::String { value.clone() } else { str(value)?.as_ref().into() })
}

fn escape(value: &Value) -> Result<Value, Error> {
    if value.is_safe() {
        return Ok(value.clone());
    }
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('\'', "&#39;"), ('"', "&#34;")];
    let escaped = entities.into_iter().fold(str(value)?.into_owned(), |text, (from, to)| text.replace(from, to));
    Ok(Value::from_safe_string(escaped))
}

fn join(state: &mut State, items: &Value, joiner: Option<Value>, options: Kwargs) -> Result<Value, Error> {
    let items = if options.has("attribute") {
        items.clone()
    } else {
        items.try_iter()?.map(|item| string(&item)).collect::<Result<_, _>>()?
    };
    let joiner = joiner.as_ref().map(|joiner| StringInput::new(state, joiner)).transpose()?;
    filters::join(state, &items, joiner, None, options)
}

/// minijinja's filter drops a final newline, and Jinja's keeps it.
fn indent(
    text: &Value,
    width: Option<usize>,
    first: Option<bool>,
    blank: Option<bool>,
    options: Kwargs,
) -> Result<Value, Error> {
    let width = width.or(options.get("width")?).unwrap_or(4);
    let first = first.or(options.get("first")?).unwrap_or(false);
    let blank = blank.or(options.get("blank")?).unwrap_or(false);
    options.assert_all_used()?;
    if width > MAX_INDENT {
        return Err(invalid(format!("cannot indent by {width}")));
    }
    let mut indented = String::new();
    for (index, line) in lines(&format!("{}\n", str(text)?)).enumerate() {
        if index > 0 {
            indented.push('\n');
        }
        let wanted = if index == 0 { first } else { blank || !line.is_empty() };
        if wanted {
            indented += &" ".repeat(width);
        }
        indented += line;
    }
    Ok(if text.is_safe() { Value::from_safe_string(indented) } else { indented.into() })
}

/// `str.splitlines`, which knows more ends of lines than Rust does.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    let is_end = |character| matches!(character, '\x0b'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    text.split_inclusive('\n').flat_map(move |line| match line.strip_suffix('\n') {
        Some(line) => line.strip_suffix('\r').unwrap_or(line).split(is_end),
        None => line.strip_suffix(is_end).unwrap_or(line).split(is_end),
    })
}

fn method(state: &mut State, value: &Value, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    match (value.as_str(), name, arguments) {
        (Some(text), "title", []) => Ok(title(text).into()),
        (Some(text), "splitlines", []) => Ok(lines(text).collect()),
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, name, arguments),
    }
}

/// Unlike Jinja's filter, Python's method starts a word after anything that has no case.
fn title(text: &str) -> String {
    let mut titled = String::new();
    for word in text.split_inclusive(|character: char| !character.is_lowercase() && !character.is_uppercase()) {
        let (first, rest) = word.split_at(word.ceil_char_boundary(1));
        titled.extend([first.to_uppercase(), rest.to_lowercase()]);
    }
    titled
}

fn strftime_now(format: &str) -> Result<String, Error> {
    #[cfg(not(target_family = "wasm"))]
    let now = chrono::Local::now();
    // The host of a module gives it a clock, but no time zone.
    #[cfg(target_family = "wasm")]
    let now = chrono::DateTime::UNIX_EPOCH + instant::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut text = String::new();
    write!(text, "{}", now.format(format)).map_err(|_| invalid(format!("bad time format '{format}'")))?;
    Ok(text)
}
