//! Keeps text that spells a control token from being read as one.
//!
//! A template mixes its own control tokens with the messages, in ways that cannot be traced back.
//! So each spelling in a message is broken by a mark before rendering, and the marks are taken out
//! again once the tokenizer has picked out the control tokens that remain.

use std::cell::Cell;

use serde_json::Value;

/// A noncharacter, which Unicode sets aside for a program's own use. One in the text is doubled.
pub(crate) const MARK: char = '\u{fdd0}';

pub(crate) struct Quoter {
    /// Sorted, and none is the start of another, so that one binary search finds a match.
    spellings: Vec<String>,
}

impl Quoter {
    pub fn new(mut spellings: Vec<String>) -> Self {
        spellings.retain(|spelling| !spelling.is_empty());
        spellings.sort_unstable();
        spellings.dedup_by(|longer, shorter| longer.starts_with(shorter.as_str()));
        Self { spellings }
    }

    /// Whether `text` starts with a spelling, or is the start of one that the next text might finish.
    fn opens(&self, text: &str) -> bool {
        let (before, after) = self.spellings.split_at(self.spellings.partition_point(|spelling| **spelling <= *text));
        before.last().is_some_and(|spelling| text.starts_with(spelling))
            || after.first().is_some_and(|spelling| spelling.starts_with(text))
    }

    pub fn quote(&self, text: &str) -> String {
        let mut quoted = String::with_capacity(text.len());
        // Templates trim messages, so what precedes trailing space counts as the end too.
        let trimmed = text.trim_end();
        for (at, character) in text.char_indices() {
            quoted.push(character);
            if character == MARK || at < trimmed.len() && (self.opens(&trimmed[at..]) || self.opens(&text[at..])) {
                quoted.push(MARK);
            }
        }
        quoted
    }

    pub fn quote_json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.quote(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.quote_json(item)).collect(),
            Value::Object(map) => {
                map.into_iter().map(|(key, item)| (self.quote(&key), self.quote_json(item))).collect()
            }
            other => other,
        }
    }
}

/// A filter that undoes [`Quoter::quote`] when it is shown the characters in order.
pub(crate) fn unquote() -> impl Fn(char) -> bool {
    let after_mark = Cell::new(false);
    move |character| {
        after_mark.set(character == MARK && !after_mark.get());
        !after_mark.get()
    }
}
