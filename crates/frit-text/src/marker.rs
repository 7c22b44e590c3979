//! Text in which a control token is one character, so that one search finds a marker of either kind.

use frit_base::Result;

use crate::{Spellings, Tokenizer};

/// Stands for any token that ends a reply.
pub(crate) const END: char = '\u{fdd1}';
/// Stands for a call's id or number, which the model makes up.
pub(crate) const LABEL: char = '\u{fdd2}';
/// The control tokens take the private characters from here on, in the order of their ids.
const FIRST: u32 = 0x10_0000;

pub(crate) fn is_control(character: char) -> bool {
    u32::from(character) >= FIRST
}

/// The character of `id`, if that is a control token.
pub(crate) fn symbol(spellings: &Spellings, id: u32) -> Option<char> {
    char::from_u32(FIRST + spellings.controls.binary_search(&id).ok()? as u32)
}

/// The control token that `symbol` stands for.
pub(crate) fn control(spellings: &Spellings, symbol: char) -> Option<u32> {
    spellings.controls.get(u32::from(symbol).checked_sub(FIRST)? as usize).copied()
}

/// The text of `ids`, control tokens included.
pub(crate) fn spell(spellings: &Spellings, ids: &[u32], end_tokens: &[u32]) -> String {
    let mut bytes = Vec::new();
    for &id in ids {
        match if end_tokens.contains(&id) { Some(END) } else { symbol(spellings, id) } {
            Some(symbol) => bytes.extend(symbol.encode_utf8(&mut [0; 4]).bytes()),
            None => bytes.extend(spellings.get(id)),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A template's `text` as the model sees it.
pub(crate) fn respell(tokenizer: &Tokenizer, text: &str, end_tokens: &[u32]) -> Result<String> {
    Ok(spell(&*tokenizer.spellings()?, &tokenizer.encode_bare(text, false)?, end_tokens))
}

/// The longest start that `a` and `b` share.
pub(crate) fn shared_start<'a>(a: &'a str, b: &str) -> &'a str {
    &a[..a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()]
}

/// How many bytes `a` and `b` share at their ends.
pub(crate) fn shared_end(a: &str, b: &str) -> usize {
    a.chars().rev().zip(b.chars().rev()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
}

/// What follows `marker` at the start of `text`.
pub(crate) fn strip<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    marker.chars().try_fold(text, |text, character| match character {
        LABEL => Some(text.trim_start_matches(|character: char| character.is_ascii_alphanumeric())),
        _ => text.strip_prefix(character),
    })
}
