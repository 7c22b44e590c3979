//! Files of chats and of text, to tokens.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use frit_base::{Context, Progress, ProgressUnit, Result, bail, ensure, error, files};
use frit_text::{Conversation, Exchange, Text, Tokenizing};
use serde_json::Value;

use super::sequences::{Limits, Sequence, Sequences};

const JSON_EXTENSIONS: [&str; 3] = ["jsonl", "ndjson", "json"];
const MAX_LINE: usize = 16 << 20;
/// A longer text is tokenized in pieces of about so many bytes, since the tokenizer needs a hundred for each.
const PIECE: usize = 1 << 20;

impl Sequences {
    /// Reads files of JSON Lines, with `messages` or `text` in each line, and files of plain text.
    pub fn read(paths: &[PathBuf], text: &Text, limits: Limits, progress: &Progress) -> Result<Self> {
        text.tokenizer().at(|| "only `input_ids` can be trained on")?;
        let mut sequences = Self::new(limits);
        paths.iter().try_for_each(|path| sequences.add_file(path, text, progress).at(|| path.display()))?;
        Ok(sequences)
    }

    fn add_file(&mut self, path: &Path, text: &Text, progress: &Progress) -> Result<()> {
        // Not mapped, so that it may be a pipe.
        let (bytes, before) = (std::fs::read(path)?, self.count());
        ensure!(!bytes.contains(&0), Format, "not UTF-8 text: it has a zero byte, as UTF-16 and binary files do");
        let end = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
        let decode = |(line, number)| Ok((files::text(line).at(|| format!("line {number}"))?.trim(), number));
        let mut lines: Vec<(&str, u64)> =
            bytes.split(|&byte| byte == end).zip(1..).map(decode).collect::<Result<_>>()?;
        lines.retain(|(line, _)| !line.is_empty());
        let Some(&(first, _)) = lines.first() else { bail!(Format, "the file is empty") };

        let is_named =
            path.extension().is_some_and(|it| JSON_EXTENSIONS.iter().any(|end| it.eq_ignore_ascii_case(end)));
        if is_named || parse(first).is_ok_and(|json| json.is_object()) {
            for (done, &(line, number)) in (1..).zip(&lines) {
                self.add_line(line, text).at(|| format!("line {number}"))?;
                progress.report("reading the data", done, lines.len() as u64, ProgressUnit::Steps);
            }
        } else {
            self.add_text(&files::text(&bytes)?.replace("\r\n", "\n").replace('\r', "\n"), None, text)?;
        }
        ensure!(self.count() > before, Input, "it has no token to predict");
        Ok(())
    }

    fn add_line(&mut self, line: &str, text: &Text) -> Result<()> {
        let json = parse(line)?;
        if json.get("messages").is_some() {
            return self.add_chat(&Conversation::from_json(json)?, text);
        }
        let Some(document) = json["text"].as_str() else {
            bail!(Format, r#"it must be an object with a list of "messages", or with a string as its "text""#);
        };
        ensure!(!document.is_empty(), Input, "its text is empty");
        self.add_text(document, text.tokenizer()?.end_token(), text)
    }

    /// A turn goes on from the one before it if its prompt does.
    fn add_chat(&mut self, chat: &Conversation, text: &Text) -> Result<()> {
        let mut example: Vec<Sequence> = Vec::new();
        for exchange in text.exchanges(chat) {
            let Exchange { prompt, reply } = exchange?;
            self.check_length(prompt.len() + reply.len())?;
            let mut sequence = example.pop_if(|last| prompt.starts_with(&last.tokens)).unwrap_or_default();
            sequence.extend(&prompt[sequence.tokens.len()..], false);
            sequence.extend(&reply, true);
            example.push(sequence);
        }
        let roles = || Vec::from_iter(BTreeSet::from_iter(chat.messages.iter().map(|turn| &*turn.role))).join(", ");
        ensure!(
            !example.is_empty(),
            Input,
            "the chat has no reply of the assistant to learn from; its roles are {}",
            roles()
        );
        self.push(example)
    }

    /// Each window opens as a prompt does, and then repeats the last token of the one before, so all are predicted.
    fn add_text(&mut self, mut document: &str, end: Option<u32>, text: &Text) -> Result<()> {
        let (tokenizer, mut ids) = (text.tokenizer()?, Vec::new());
        let opening = tokenizer.encode("", Tokenizing::Prompt)?;
        while !document.is_empty() {
            let least = document.ceil_char_boundary(PIECE);
            let cut = document[least..].find(char::is_whitespace).map_or(document.len(), |at| least + at);
            ids.extend(tokenizer.encode(&document[..cut], Tokenizing::Prompt)?.into_iter().skip(opening.len()));
            document = &document[cut..];
        }
        ids.extend(end.filter(|end| ids.last() != Some(end)));
        let (window, stride) = (self.limits.window, self.limits.window.saturating_sub(opening.len()));
        ensure!(stride > 0, Input, "a context of {window} tokens leaves no room for text");
        for start in (0..ids.len().saturating_sub(1)).step_by(stride) {
            let mut sequence = Sequence::default();
            sequence.extend(&opening, false);
            sequence.extend(&ids[start..=start], start == 0);
            sequence.extend(&ids[start + 1..ids.len().min(start + 1 + stride)], true);
            self.push(vec![sequence])?;
        }
        Ok(())
    }
}

fn parse(line: &str) -> Result<Value> {
    ensure!(line.len() <= MAX_LINE, Limit, "it is longer than the limit of {MAX_LINE} bytes");
    let describe = |cause: serde_json::Error| cause.to_string().replace("line 1 column", "column");
    serde_json::from_str(line).map_err(|cause| {
        error!(Format, "not one whole value of JSON: {}; each line must be one example", describe(cause))
    })
}
