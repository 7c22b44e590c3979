//! Writes the Lark grammar of a whole reply: its thinking, and then its text or its calls.
//!
//! llguidance's lexer is greedy and never backs up. So a marker is written a character at a time, where no
//! choice is made too early, and free text is one lexeme together with the marker that ends it.

mod calls;
mod gbnf;
pub(crate) mod schema;

use frit_base::{Result, ensure};
use llguidance::regex_to_lark;
use serde_json::json;

use crate::marker::{self, LABEL, is_control};
use crate::plan::{Calling, Layout};
use crate::{ReplyFormat, Spellings};

const MAX_SOURCE_BYTES: usize = 64 << 10;
/// The most rules and groups in a grammar. llguidance recurses on both.
const MAX_PARTS: usize = 8192;
/// The limit on all that is written for one reply, which is mostly the schemas of its tools.
const MAX_BYTES: usize = 4 << 20;

const ANYTHING: &str = "/(?s:.*)/";
const NOTHING: &str = "\"\"";
const ANY_SPACE: &str = r"/\s*/";
const SOME_SPACE: &str = r"/[ \n]{0,4}/";

/// A grammar, and the user's own that it refers to as `@format`.
pub(crate) struct Grammar {
    pub lark: String,
    pub format: Option<String>,
    /// Whether the numbers in a reply are JSON's. A user's own grammar says itself how long they may be.
    pub bounds_numbers: bool,
}

impl Grammar {
    /// The grammar of replies that have `layout`. With `opening_space`, they start with a space that is not read.
    pub fn new(layout: &Layout, spellings: &Spellings, opening_space: bool) -> Result<Self> {
        let mut writer = Writer { spellings, lark: String::new(), rules: 0 };
        let reply = writer.reply(layout)?;
        let lark = format!("start: {} {reply}\n{}", if opening_space { "\" \"" } else { "" }, writer.lark);
        let bounds_numbers = !matches!(layout.format, Some(ReplyFormat::Regex(_) | ReplyFormat::Grammar(_)));
        Ok(Self { lark, format: layout.format.map(format_grammar).transpose()?, bounds_numbers })
    }
}

fn format_grammar(format: &ReplyFormat) -> Result<String> {
    if let ReplyFormat::Regex(source) | ReplyFormat::Grammar(source) = format {
        let bytes = source.len();
        ensure!(bytes <= MAX_SOURCE_BYTES, Limit, "the format has {bytes} bytes, but the limit is {MAX_SOURCE_BYTES}");
        let parts = source.matches(['(', '[', '~', '\n']).count();
        ensure!(parts <= MAX_PARTS, Limit, "the format has over {MAX_PARTS} lines and groups");
    }
    let start = match format {
        ReplyFormat::Json => schema::expression(&json!({"type": "object"}))?,
        ReplyFormat::JsonSchema(schema) => schema::check_size(schema).and_then(|()| schema::expression(schema))?,
        ReplyFormat::Regex(source) => regex(source),
        ReplyFormat::Grammar(source) => {
            let source = source.trim_start_matches('\u{feff}');
            return if gbnf::is_gbnf(source) { gbnf::to_lark(source) } else { Ok(source.into()) };
        }
    };
    Ok(format!("start: {start}"))
}

/// `\d` and `\w` are ASCII, as in JSON Schema.
fn regex(source: &str) -> String {
    if source.is_empty() { NOTHING.into() } else { format!("/{}/", regex_to_lark(source, "dw")) }
}

fn quote(text: &str) -> String {
    json!(text).to_string().replace('\x7f', "\\u007f")
}

/// Any text that does not have `marker` after `lead`.
fn without(lead: &str, marker: &str) -> String {
    // No text spells a control token.
    if marker.contains(is_control) {
        return ANYTHING.into();
    }
    format!("({ANYTHING} & ~({lead} {} {ANYTHING}))", quote(marker))
}

/// Its methods return Lark expressions, and write the rules that those refer to.
struct Writer<'a> {
    spellings: &'a Spellings,
    lark: String,
    rules: usize,
}

impl Writer<'_> {
    fn define(&mut self, kind: char, attributes: &str, body: &str) -> String {
        self.rules += 1;
        let name = format!("{kind}{}", self.rules);
        self.lark += &format!("{name}{attributes}: {body}\n");
        name
    }

    fn rule(&mut self, body: &str) -> String {
        self.define('r', "", body)
    }

    fn lexeme(&mut self, body: &str) -> String {
        self.define('L', "", body)
    }

    fn check_size(&self) -> Result<()> {
        ensure!(self.lark.len() <= MAX_BYTES, Limit, "the grammar of the tools has over {MAX_BYTES} bytes");
        Ok(())
    }

    fn marker(&mut self, marker: &str) -> String {
        let atoms = marker.chars().map(|character| match marker::control(self.spellings, character) {
            Some(id) => format!(" <[{id}]>"),
            None if character == LABEL => " /[0-9A-Za-z]{1,16}/".into(),
            None => format!(" {}", quote(character.encode_utf8(&mut [0; 4]))),
        });
        let atoms: String = atoms.collect();
        self.rule(&format!("{NOTHING}{atoms}"))
    }

    /// A match of the regular expression `lead`, which the first `marker` ends.
    fn until(&mut self, lead: &str, marker: &str) -> String {
        let (text, rest) = marker.split_at(marker.find(is_control).unwrap_or(marker.len()));
        let lexeme = format!("({lead}) {}", quote(text));
        if rest.is_empty() {
            return self.define('r', "[lazy]", &lexeme);
        }
        let body = format!("{} {}", self.lexeme(&lexeme), self.marker(rest));
        self.rule(&body)
    }

    /// Any run of text and of the control tokens that mark nothing, up to the last of those.
    fn asides(&mut self, layout: &Layout) -> String {
        let marks = layout.controls(self.spellings);
        let mut ids = self.spellings.controls.clone();
        ids.retain(|id| marks.iter().all(|(mark, _)| mark != id));
        let ranges = ids.chunk_by(|a, b| a + 1 == *b).map(|run| format!("{}-{}", run[0], run[run.len() - 1]));
        let ranges = ranges.collect::<Vec<_>>().join(",");
        if ranges.is_empty() { NOTHING.into() } else { self.rule(&format!("({ANYTHING} <[{ranges}]>)*")) }
    }

    fn reply(&mut self, layout: &Layout) -> Result<String> {
        let space = match (layout.format, &layout.calling) {
            (Some(_), _) => NOTHING,
            (None, Some(Calling { forced: true, .. })) => SOME_SPACE,
            (None, _) => ANY_SPACE,
        };
        let body = match (&layout.calling, layout.format, layout.forbidden) {
            (Some(calling), format, _) => {
                let free = format.is_none() && !calling.forced;
                let calls = self.calls(calling, if free && !calling.syntax.is_bare() { ANYTHING } else { space })?;
                match format {
                    _ if free => format!("{} ({ANYTHING} | {calls})", self.asides(layout)),
                    Some(_) => format!("(@format | {calls})"),
                    None => calls,
                }
            }
            (None, None, Some(syntax)) => {
                self.lexeme(&without(if syntax.is_bare() { ANY_SPACE } else { ANYTHING }, syntax.trigger()))
            }
            (None, ..) => "@format".into(),
        };
        let Some(thinking) = &layout.thinking else { return Ok(body) };
        let gap = self.marker(if layout.format.is_some() { &thinking.gap } else { "" });
        let thought = format!("{} {gap}", self.until(ANYTHING, &thinking.close));
        Ok(match layout.is_thinking {
            true => format!("{thought} {body}"),
            false => format!("({} {thought})? {body}", self.until(space, &thinking.open)),
        })
    }
}
