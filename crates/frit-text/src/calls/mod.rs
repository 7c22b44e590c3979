//! The notation of tool calls: learned from a template, and read from a reply.

mod learn;
mod parse;
mod tool;

pub(crate) use learn::{PROBE_NAMES, probe_tools};
pub(crate) use tool::{Parameter, Tool};

use crate::marker::{LABEL, is_control};

/// A reply's calls are `open name after_name arguments (between name after_name arguments)* close`.
///
/// Every string is a [marker](crate::marker).
#[derive(Clone, Debug)]
pub(crate) struct Syntax {
    pub open: String,
    pub after_name: String,
    /// The arguments are one JSON object, unless they have these.
    pub tags: Option<Tags>,
    /// None if a turn holds only one call.
    pub between: Option<String>,
    pub close: String,
}

/// Tagged arguments are `empty`, or `first key value (next key value)* last`.
#[derive(Clone, Debug)]
pub(crate) struct Tags {
    pub empty: String,
    pub first: String,
    pub next: String,
    pub last: String,
    /// What stands before and after a string, which has no quotes or escapes.
    pub text: [String; 2],
    /// The same for any other value, which is JSON.
    pub json: [String; 2],
}

impl Syntax {
    /// The start of `open`, up to the end of its first tag. After it, a reply is bound to call.
    pub fn trigger(&self) -> &str {
        let fixed = self.open.split(LABEL).next().unwrap_or_default();
        fixed.split_inclusive(|character| character == '>' || is_control(character)).next().unwrap_or_default()
    }

    /// Whether a call is bare JSON, which is a call only at the start of a reply.
    pub fn is_bare(&self) -> bool {
        self.open.trim_start_matches(['[', ' ', '\n']).starts_with('{')
    }

    pub fn markers(&self) -> impl Iterator<Item = &String> {
        let tags = self.tags.iter().flat_map(|Tags { empty, first, next, last, text, json }| {
            [empty, first, next, last].into_iter().chain(text).chain(json)
        });
        [&self.open, &self.after_name, &self.close].into_iter().chain(&self.between).chain(tags)
    }
}
