//! Words, names, numbers and punctuation, and errors that say where they are.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::str::FromStr;

use frit_base::{Error, Result, error, unknown};

/// A name as it is written: bare if it is a word, and otherwise in quotes.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.bytes().next().is_some_and(starts_word) && self.0.bytes().all(continues_word) {
            return f.write_str(self.0);
        }
        f.write_char('"')?;
        for letter in self.0.chars() {
            match letter {
                '"' | '\\' => write!(f, "\\{letter}"),
                _ if letter.is_control() => write!(f, "{}", letter.escape_default()),
                _ => f.write_char(letter),
            }?;
        }
        f.write_char('"')
    }
}

fn starts_word(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_'
}

fn continues_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.')
}

/// A place in the text. Between calls it rests on the start of a token, past spaces and comments.
#[derive(Clone, Copy)]
pub(crate) struct Scanner<'t> {
    text: &'t str,
    pub(super) at: usize,
}

impl<'t> Scanner<'t> {
    pub(super) fn new(text: &'t str) -> Self {
        let mut scanner = Self { text: text.trim_start_matches('\u{feff}'), at: 0 };
        scanner.advance(0);
        scanner
    }

    /// Takes the words that come before the version.
    pub(super) fn signature(&mut self) -> bool {
        self.word().eq_ignore_ascii_case("frit") && self.word().eq_ignore_ascii_case("graph")
    }

    pub(super) fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn span(&self, belongs: impl Fn(u8) -> bool) -> usize {
        self.text.as_bytes()[self.at..].iter().take_while(|&&byte| belongs(byte)).count()
    }

    /// The text up to and with the next `mark`, unless quotes or a comment, which might hide one, come first.
    pub(super) fn plain_through(&self, mark: u8) -> Option<&'t str> {
        let end = self.at + self.span(|byte| ![mark, b'"', b'#'].contains(&byte));
        (self.text.as_bytes().get(end) == Some(&mark)).then(|| &self.text[self.at..=end])
    }

    pub(super) fn advance(&mut self, len: usize) {
        self.at += len;
        loop {
            self.at = self.text.len() - self.text[self.at..].trim_start().len();
            if self.peek() != Some(b'#') {
                return;
            }
            self.at += self.span(|byte| !matches!(byte, b'\n' | b'\r'));
        }
    }

    /// Takes a run of bytes, which `belongs` must keep to ASCII.
    pub(super) fn take(&mut self, belongs: impl Fn(u8) -> bool) -> &'t str {
        let taken = &self.text[self.at..self.at + self.span(belongs)];
        self.advance(taken.len());
        taken
    }

    pub(super) fn eat(&mut self, mark: u8) -> bool {
        let found = self.peek() == Some(mark);
        if found {
            self.advance(1);
        }
        found
    }

    pub(super) fn expect(&mut self, mark: u8) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { Err(self.expected(format_args!("'{}'", char::from(mark)))) }
    }

    /// Whether a list has another item. Takes the `close` if not, and the comma before any item but the `first`.
    pub(super) fn more(&mut self, first: bool, close: u8) -> Result<bool> {
        if !first && !self.eat(b',') && self.peek() != Some(close) {
            return Err(self.expected(format_args!("',' or '{}'", char::from(close))));
        }
        Ok(!self.eat(close))
    }

    /// Takes a word, which is empty if there is none.
    pub(super) fn word(&mut self) -> &'t str {
        self.take(continues_word)
    }

    /// Takes `%tag`, if it comes next. After a space it would be the start of another label.
    pub(super) fn tag(&mut self, attached: bool) -> Result<Option<&'t str>> {
        let spaced = || self.text[..self.at].ends_with(char::is_whitespace);
        if self.peek() != Some(b'%') || attached && spaced() {
            return Ok(None);
        }
        self.at += 1;
        if self.peek().is_some_and(continues_word) { Ok(Some(self.word())) } else { Err(self.expected("a tag")) }
    }

    /// Takes the name of one of `all`.
    pub(super) fn choice<T: Copy>(&mut self, what: &str, all: &[T], name: fn(T) -> &'static str) -> Result<T> {
        let (start, word) = (*self, self.word());
        all.iter().copied().find(|&one| name(one) == word).ok_or_else(|| match word {
            "" => start.expected(format_args!("the {what}")),
            _ => start.locate(error!(Format, "{}", unknown(what, word, all.iter().copied().map(name)))),
        })
    }

    /// Takes the digits of a number that fits `T`.
    pub(super) fn number<T: FromStr>(&mut self) -> Result<T> {
        let start = *self;
        match self.take(|byte| byte.is_ascii_digit()) {
            "" => Err(start.expected("a whole number")),
            digits => digits.parse().map_err(|_| start.locate(error!(Limit, "the number is too large"))),
        }
    }

    pub(super) fn at_name(&self) -> bool {
        self.peek().is_some_and(|byte| starts_word(byte) || byte == b'"')
    }

    pub(super) fn name(&mut self) -> Result<Cow<'t, str>> {
        match self.peek() {
            Some(b'"') => self.string().map(Cow::Owned),
            _ if self.at_name() => Ok(self.word().into()),
            _ => Err(self.expected("a name")),
        }
    }

    fn string(&mut self) -> Result<String> {
        let (mut letters, mut string) = (self.text[self.at + 1..].chars(), String::new());
        loop {
            string.push(match letters.next() {
                Some('"') => break,
                None | Some('\n' | '\r') => return Err(self.locate(error!(Format, "the quotes are not closed"))),
                Some('\\') => unescape(&mut letters).ok_or_else(|| {
                    self.locate(error!(Format, r#"a backslash must start \\, \", \n, \r, \t or \u{{hex}}"#))
                })?,
                Some(letter) => letter,
            });
        }
        self.advance(self.text.len() - letters.as_str().len() - self.at);
        Ok(string)
    }

    /// The complaint that something else should come next.
    pub(super) fn expected(&self, what: impl fmt::Display) -> Error {
        let rest = &self.text[self.at..];
        let word = rest.ceil_char_boundary(self.span(continues_word).clamp(1, 40));
        self.locate(match rest {
            "" => error!(Format, "expected {what}, but the text ends"),
            _ => error!(Format, "expected {what}, not '{}'", rest[..word].escape_debug()),
        })
    }

    /// Puts this place in front of the message.
    #[cold]
    pub(super) fn locate(&self, error: Error) -> Error {
        let before = &self.text[..self.at];
        let line = before.matches('\n').count().max(before.matches('\r').count()) + 1;
        let column = before.chars().rev().take_while(|letter| !matches!(letter, '\n' | '\r')).count() + 1;
        Error::new(error.kind(), format!("line {line}, column {column}: {error}"))
    }
}

fn unescape(letters: &mut std::str::Chars<'_>) -> Option<char> {
    Some(match letters.next()? {
        letter @ ('"' | '\\') => letter,
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'u' => {
            let (hex, rest) = letters.as_str().strip_prefix('{')?.split_once('}')?;
            *letters = rest.chars();
            char::from_u32(u32::from_str_radix(hex, 16).ok()?)?
        }
        _ => return None,
    })
}
