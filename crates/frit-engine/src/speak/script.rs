//! Cutting text into sentences and clauses where espeak-ng does.
//!
//! Its command prints no punctuation, though a voice was trained with it. So the marks are found here, and each clause
//! gets the one that Piper gives it.

/// Bytes after which a clause ends at the next word's end. espeak-ng cuts a longer one itself.
const MAX_CLAUSE: usize = 700;
/// Bytes after which a sentence ends with its next clause.
const MAX_SENTENCE: usize = 2000;

/// A part of a sentence.
#[derive(Debug, PartialEq)]
pub enum Part<'a> {
    /// Words with their punctuation, and the phonemes that stand for that.
    Clause(&'a str, &'static str),
    Phonemes(&'a str),
}

/// A text, and how far it has been read.
pub struct Script {
    text: String,
    read: usize,
    /// Where the last `]]` is.
    last_close: usize,
    is_phonemes: bool,
}

/// What a punctuation mark ends.
struct Mark {
    phonemes: &'static str,
    ends_sentence: bool,
    needs_space: bool,
}

const fn spaced(phonemes: &'static str, ends_sentence: bool) -> Mark {
    Mark { phonemes, ends_sentence, needs_space: true }
}

fn mark(c: char) -> Option<Mark> {
    Some(match c {
        '.' | '۔' | '።' => spaced(".", true),
        '?' | '؟' | '\u{37e}' | '፧' | '⁇' => spaced("?", true),
        '!' | '‼' => spaced("!", true),
        ',' | '،' | '՝' | '፣' => spaced(", ", false),
        ':' | '፥' | '፦' => spaced(": ", false),
        ';' | '–' | '—' | '؛' | '\u{387}' | '፤' => spaced("; ", false),
        '。' | '．' | '！' | '？' | '।' | '։' => Mark { needs_space: false, ..spaced("", true) },
        '…' | '、' | '，' | '：' | '；' | '¡' | '¿' => Mark { needs_space: false, ..spaced("", false) },
        _ => return None,
    })
}

pub fn is_mark(c: char) -> bool {
    mark(c).is_some()
}

fn is_bracket(c: char) -> bool {
    "()[]{}<>\"'`«»《》".contains(c) || ('\u{2014}'..='\u{201f}').contains(&c)
}

/// The first character of `text`, and what follows. A run of spaces or of marks counts as its first.
fn first(text: &str) -> (char, &str) {
    let mut rest = text.chars();
    match rest.next().unwrap_or(' ') {
        c if c.is_whitespace() => (c, text.trim_start()),
        c if !is_mark(c) => (c, rest.as_str()),
        c => (if text.starts_with("...") { '…' } else { c }, text.trim_start_matches(is_mark)),
    }
}

/// A clause as Piper's espeak-ng sees it. Earlier releases would read each mark of a run, as the comma of `e.g.,`.
pub fn plain(mut clause: &str) -> String {
    let mut plain = String::new();
    while !clause.is_empty() {
        let (c, after) = first(clause);
        plain.push(if c.is_whitespace() { ' ' } else { c });
        clause = after;
    }
    plain
}

/// The first clause of `text`: its length, its closing phonemes, and whether it ends a sentence.
fn clause(text: &str, opens_phonemes: impl Fn(usize) -> bool) -> (usize, &'static str, bool) {
    let (mut end, mut has_word) = (0, false);
    while end < text.len() {
        if opens_phonemes(end) {
            return (end, if text[..end].ends_with(' ') { " " } else { "" }, false);
        }
        let rest = &text[end..];
        let (c, after) = first(rest);
        let breaks = |space: &str| space.matches('\n').count();
        (end, has_word) = (text.len() - after.len(), has_word || c.is_alphanumeric());
        if c.is_whitespace() && has_word && breaks(&rest[..rest.len() - after.len()]) > 1 {
            return (end, "", true);
        }
        let stands_free = |c: char| c.is_whitespace() || is_bracket(c);
        if let Some(mark) = mark(c).filter(|mark| !mark.needs_space || after.chars().next().is_none_or(stands_free)) {
            let next = after.trim_start();
            let is_abbreviation = mark.phonemes == "." && next.starts_with(char::is_lowercase);
            match breaks(&after[..after.len() - next.len()]) {
                0 if !has_word || is_abbreviation => {}
                0 | 1 => return (text.len() - next.len(), mark.phonemes, mark.ends_sentence),
                _ => return (text.len() - next.len(), "", true),
            }
        }
        if end > MAX_CLAUSE && (c.is_whitespace() || end > MAX_CLAUSE + 64) {
            return (end, " ", false);
        }
    }
    (end, "", true)
}

impl Script {
    /// If it `is_phonemes`, each line is a sentence. Otherwise only what is between `[[` and `]]` is phonemes.
    pub fn new(text: &str, is_phonemes: bool) -> Self {
        // To espeak-ng, some control characters are commands.
        let mut text = text.trim_start_matches('\u{feff}').trim().replace(|c: char| c.is_control() && c != '\n', " ");
        let last_close = text.rfind("]]").unwrap_or(0);
        if !is_phonemes {
            // And after brackets that never close, it would read its own names for phonemes.
            let rest = text.split_off(last_close);
            text += &rest.replace("[[", "[(");
        }
        Self { text, read: 0, last_close, is_phonemes }
    }

    /// The next sentence, which has no parts at the end of the text.
    pub fn sentence(&mut self) -> Vec<Part<'_>> {
        let (start, mut parts) = (self.read, Vec::new());
        while self.read < self.text.len() && self.read - start < MAX_SENTENCE {
            let rest = &self.text[self.read..];
            if self.is_phonemes {
                let most = &rest[..rest.floor_char_boundary(MAX_SENTENCE)];
                let last_space = || most.rfind(' ').filter(|_| most.len() < rest.len());
                let len = most.find('\n').or_else(last_space).map_or(most.len(), |at| at + 1);
                self.read += len;
                return vec![Part::Phonemes(rest[..len].trim())];
            }
            if let Some((phonemes, after)) = rest.strip_prefix("[[").and_then(|rest| rest.split_once("]]")) {
                parts.push(Part::Phonemes(phonemes.trim()));
                parts.extend(after.starts_with(' ').then_some(Part::Phonemes(" ")));
                self.read = self.text.len() - after.trim_start_matches(' ').len();
                continue;
            }
            let opens = |at: usize| rest[at..].starts_with("[[") && self.read + at < self.last_close;
            let (len, closing, ends_sentence) = clause(rest, opens);
            parts.push(Part::Clause(rest[..len].trim(), closing));
            self.read += len;
            if ends_sentence {
                break;
            }
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::{Part, Script};

    /// Each sentence, with the phonemes that are known without espeak-ng in braces.
    fn cut(text: &str) -> Vec<String> {
        let mut script = Script::new(text, false);
        let show = |part: &Part<'_>| match part {
            Part::Clause(words, closing) => format!("{words}{{{closing}}}"),
            Part::Phonemes(phonemes) => format!("{{{phonemes}}}"),
        };
        let sentences = std::iter::repeat_with(|| String::from_iter(script.sentence().iter().map(show)));
        sentences.take_while(|sentence| !sentence.is_empty()).collect()
    }

    #[test]
    fn marks_end_clauses_only_where_they_stand_free() {
        assert_eq!(cut("At 3:30, e.g. on $1,000.50?! Yes"), ["At 3:30,{, }e.g. on $1,000.50?!{?}", "Yes{}"]);
        assert_eq!(
            cut("\u{feff}Title\r\n\r\n\"Go.\" So... a — b.\r\n"),
            ["Title{}", "\"Go.{.}", "\" So...{}a —{; }b.{.}"]
        );
    }

    #[test]
    fn brackets_hold_phonemes_if_they_close() {
        assert_eq!(cut("Say [[ hə ]] now [[ \u{1}x"), ["Say{ }{hə}{ }now [(  x{}"]);
    }

    #[test]
    fn text_without_punctuation_is_cut_and_nothing_is_lost() {
        for text in ["word ".repeat(3000), "é".repeat(9000)] {
            let sentences = cut(&text);
            assert!(sentences.iter().all(|sentence| sentence.len() < 3000));
            let letters = |text: &str| text.matches(char::is_alphabetic).count();
            assert_eq!(letters(&sentences.concat()), letters(&text));
        }
    }
}
