//! A file of texts, one to a line, as they are or in JSON.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use frit_base::{Context, Result, bail, ensure, error, files, unknown};
use serde_json::{Map, Value};

const MAX_LINE: usize = 4 << 20;
const JSON_EXTENSIONS: [&str; 3] = ["jsonl", "ndjson", "json"];

/// Reads a file of texts as [`Model::embed_file`](crate::Model::embed_file) does, and gives each with its line's number.
///
/// Blank lines are skipped. With a `field`, or a name that ends in `.jsonl`, each line is a JSON string or object.
pub fn read_lines<'a>(path: &'a Path, field: Option<&'a str>) -> Result<impl Iterator<Item = Result<(usize, String)>>> {
    Lines::open(path, field)
}

/// The texts, each with the number of its line.
pub(crate) struct Lines<'a> {
    path: &'a Path,
    file: BufReader<File>,
    /// Where a JSON object has its text, if the lines are JSON.
    field: Option<&'a str>,
    number: usize,
    /// Whether lines end in CR alone, once one has ended.
    ends_in_cr: Option<bool>,
    has_text: bool,
}

impl<'a> Lines<'a> {
    pub fn open(path: &'a Path, field: Option<&'a str>) -> Result<Self> {
        let is_json =
            path.extension().is_some_and(|it| JSON_EXTENSIONS.iter().any(|json| it.eq_ignore_ascii_case(json)));
        let file = BufReader::new(File::open(path).at(|| path.display())?);
        Ok(Self {
            path,
            file,
            field: field.or(is_json.then_some("text")),
            number: 0,
            ends_in_cr: None,
            has_text: false,
        })
    }

    /// The next line, which LF, CRLF or CR ends.
    fn line(&mut self) -> Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        loop {
            let buffer = self.file.fill_buf()?;
            if buffer.is_empty() {
                return Ok(Some(line).filter(|line| !line.is_empty()));
            }
            let len = buffer.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(buffer.len());
            let end = buffer.get(len).copied();
            line.extend(&buffer[..len]);
            ensure!(line.len() <= MAX_LINE, Limit, "it is longer than the limit of {MAX_LINE} bytes");
            self.file.consume(len + usize::from(end.is_some()));
            if let Some(end) = end {
                let is_crlf = end == b'\r' && self.file.fill_buf()?.starts_with(b"\n");
                self.file.consume(is_crlf.into());
                let is_cr = end == b'\r' && !is_crlf;
                let is_alike = *self.ends_in_cr.get_or_insert(is_cr) == is_cr;
                ensure!(is_alike, Format, "the file has both LF and a lone CR, so it is unclear where its lines end");
                return Ok(Some(line));
            }
        }
    }

    fn text(&mut self) -> Result<Option<(usize, String)>> {
        loop {
            self.number += 1;
            let Some(line) = self.line()? else { return Ok(None) };
            ensure!(!line.contains(&0), Format, "not UTF-8 text: it has a zero byte, as UTF-16 does");
            let line = files::text(&line)?;
            if !line.trim().is_empty() {
                let is_first = !std::mem::replace(&mut self.has_text, true);
                let is_json = || serde_json::from_str::<Map<_, _>>(line).is_ok();
                ensure!(
                    !(is_first && self.field.is_none() && is_json()),
                    Input,
                    "it is a JSON object; name the field that has the text"
                );
                let text = self.field.map_or_else(|| Ok(line.trim().into()), |field| json_text(line, field))?;
                return Ok(Some((self.number, text)));
            }
        }
    }
}

impl Iterator for Lines<'_> {
    type Item = Result<(usize, String)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.text().at(|| format!("{}: line {}", self.path.display(), self.number)).transpose()
    }
}

fn json_text(line: &str, field: &str) -> Result<String> {
    let malformed = |cause: serde_json::Error| {
        error!(
            Format,
            "not one JSON value, as each line must be: {}",
            cause.to_string().replace("at line 1 column", "at column")
        )
    };
    match serde_json::from_str(line).map_err(malformed)? {
        Value::String(text) => Ok(text),
        Value::Object(mut object) => match object.get_mut(field).map(Value::take) {
            Some(Value::String(text)) => Ok(text),
            Some(_) => bail!(Format, "the field '{field}' is not a string"),
            None => bail!(Format, "{}", unknown("field", field, object.keys())),
        },
        _ => bail!(Format, "it is neither a string nor an object"),
    }
}
