//! The tasks of an encoder.

use std::io::{Seek, Write};
use std::path::Path;

use frit_base::{Context, Progress, ProgressUnit, Result, ensure, files};
use frit_engine::{Reader, Sequence};
use frit_import::tensors::npy_header;
use frit_package::encoder::{EMBEDDING, SCORES};

use crate::lines::Lines;
use crate::{EmbedOptions, Model, RerankOptions};

/// How errors refer to one of a list of texts.
const TEXT: &str = "the text at index";
/// How many lines of a file a program is given at once.
const LINES: usize = 256;

type TakeLine<'a> = dyn FnMut(usize, &[f32], Option<Cut>) -> Result<()> + 'a;

/// A text that was longer than the model reads, and lost its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cut {
    /// Its index among the texts. In a file it is its line, counted from 1.
    pub at: usize,
    /// How many tokens it has, with the prompt, the query and the control tokens.
    pub tokens: usize,
    /// How many of them the model read.
    pub kept: usize,
}

impl Cut {
    fn of(Sequence { number, passage, .. }: &Sequence) -> Option<Self> {
        let kept = passage.ids.len();
        (passage.lost > 0).then_some(Self { at: *number, tokens: kept + passage.lost, kept })
    }
}

/// The result of [`Model::embed`] and [`Model::embed_images`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Embeddings {
    /// One for each text or image, in order.
    pub vectors: Vec<Vec<f32>>,
    /// The texts that were cut to fit.
    pub cut: Vec<Cut>,
    /// How many tokens or patches the model read in all.
    pub tokens: usize,
}

/// The result of [`Model::embed_file`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct EmbeddedFile {
    /// How many vectors were written.
    pub rows: usize,
    /// The length of each.
    pub dimensions: usize,
    /// How many blank lines came before the last text. They have no row.
    pub blank_lines: usize,
    /// How many texts were cut to fit.
    pub cut: usize,
    /// The first of those.
    pub first_cut: Option<Cut>,
}

/// The result of [`Model::rerank`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Scores {
    /// One for each text, in order. A higher one is a better answer.
    pub scores: Vec<f32>,
    /// The texts that were cut to fit, or beside which the query was.
    pub cut: Vec<Cut>,
    /// How many tokens the model read in all, the query's once for each text.
    pub tokens: usize,
}

impl Scores {
    /// The indices of the texts, the best first. Ties keep their order.
    pub fn ranking(&self) -> Vec<usize> {
        let mut indices = Vec::from_iter(0..self.scores.len());
        indices.sort_by(|&a, &b| self.scores[b].total_cmp(&self.scores[a]));
        indices
    }
}

impl Model {
    /// The vector of each text. It does not depend on the texts beside it.
    ///
    /// ```
    /// use frit::{EmbedOptions, Model, ModelOptions};
    ///
    /// let source = "sentence-transformers/all-MiniLM-L6-v2";
    /// # let source = &tempfile::tempdir()?;
    /// # frit_testing::models::Bert::Embedder.write_checkpoint(source.path());
    /// let model = Model::open(source, &ModelOptions::default())?;
    /// let embeddings = model.embed(&["A cat sleeps.", "A kitten naps."], &EmbedOptions::default())?;
    /// assert_eq!(embeddings.vectors.len(), 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn embed(&self, texts: &[impl AsRef<str>], options: &EmbedOptions) -> Result<Embeddings> {
        if let Some(program) = self.program("embed")? {
            return program.embed(owned(texts), options);
        }
        let (encoder, mut result) = (self.encoder("embed")?, Embeddings::default());
        encoder.width(EMBEDDING)?;
        let reader = Reader::new(self.tokenizer_for("embed")?.0.tokenizer()?, encoder.reading(), options.overrides())?;
        let sequences = numbered(texts, |index, text| options.cancel.check().and_then(|()| reader.read(index, text)));
        encoder.encode(sequences, TEXT, options.batch_tokens, &mut |sequence, output, vector| {
            if output == EMBEDDING {
                result.vectors.push(vector.to_vec());
                result.tokens += sequence.passage.ids.len();
                result.cut.extend(Cut::of(sequence));
                options.progress.report(
                    "embedding",
                    result.vectors.len() as u64,
                    texts.len() as u64,
                    ProgressUnit::Steps,
                );
            }
            Ok(())
        })?;
        Ok(result)
    }

    /// Embeds each line of a file, and writes the vectors to `out` as the rows of a `.npy` file. It holds one batch
    /// in memory, and replaces `out` only when the new file is whole.
    ///
    /// Lines are trimmed, and blank ones skipped. A file named `.jsonl`, `.ndjson` or `.json`, and any file if the options name a
    /// [`field`](EmbedOptions::field), is JSON Lines: each line is a string, or an object with the text in a field.
    pub fn embed_file(
        &self,
        texts: impl AsRef<Path>,
        out: impl AsRef<Path>,
        options: &EmbedOptions,
    ) -> Result<EmbeddedFile> {
        let (path, out) = (texts.as_ref(), out.as_ref());
        self.runner("embed")?;
        let is_source = out.canonicalize().is_ok_and(|out| path.canonicalize().is_ok_and(|path| path == out));
        ensure!(!is_source, Input, "will not replace {}, which the texts are read from", out.display());
        let lines = || Lines::open(path, options.field.as_deref());
        // A bad line shows now, and not after hours. A pipe can be read only once.
        let total = if path.is_file() { lines()?.try_fold(0, |count, line| line.map(|_| count + 1))? } else { 0 };

        let (lines, mut result) = (lines()?, EmbeddedFile::default());
        files::replace(out, |file| {
            file.write_all(&npy_header(0, 0))?;
            self.embed_lines(lines, options, &mut |number, vector, cut| {
                options.cancel.check()?;
                let (found, first) = (vector.len(), result.dimensions);
                ensure!(
                    result.rows == 0 || found == first,
                    Format,
                    "line {number} has {found} dimensions, not {first}"
                );
                vector.iter().try_for_each(|value| file.write_all(&value.to_le_bytes()))?;
                (result.cut, result.first_cut) = (result.cut + cut.iter().count(), result.first_cut.or(cut));
                (result.rows, result.dimensions) = (result.rows + 1, found);
                result.blank_lines = number - result.rows;
                options.progress.report(
                    "embedding",
                    result.rows as u64,
                    total.max(result.rows as u64),
                    ProgressUnit::Steps,
                );
                Ok(())
            })?;
            ensure!(result.rows > 0, Input, "{} has no texts", path.display());
            file.rewind()?;
            Ok(file.write_all(&npy_header(result.rows, result.dimensions))?)
        })?;
        Ok(result)
    }

    /// Gives `take` the number and the vector of each line, and says if it was cut.
    fn embed_lines(&self, mut lines: Lines<'_>, options: &EmbedOptions, take: &mut TakeLine<'_>) -> Result<()> {
        if let Some(program) = self.program("embed")? {
            let quiet = options.clone().progress(Progress::default());
            loop {
                let (numbers, texts): (Vec<_>, _) = lines.by_ref().take(LINES).collect::<Result<_>>()?;
                let Some(first) = numbers.first() else { return Ok(()) };
                let vectors = program.embed(texts, &quiet).at(|| format!("from line {first}"))?.vectors;
                numbers.iter().zip(vectors).try_for_each(|(&number, vector)| take(number, &vector, None))?;
            }
        }
        let encoder = self.encoder("embed")?;
        encoder.width(EMBEDDING)?;
        let reader = Reader::new(self.tokenizer_for("embed")?.0.tokenizer()?, encoder.reading(), options.overrides())?;
        let read = |(number, text): (usize, String)| reader.read(number, &text).at(|| format!("line {number}"));
        encoder.encode(
            lines.map(|line| line.and_then(read)),
            "line",
            options.batch_tokens,
            &mut |sequence, output, vector| {
                if output == EMBEDDING { take(sequence.number, vector, Cut::of(sequence)) } else { Ok(()) }
            },
        )
    }

    /// Scores how well each text answers `query`, with a cross-encoder.
    pub fn rerank(&self, query: &str, texts: &[impl AsRef<str>], options: &RerankOptions) -> Result<Scores> {
        if let Some(program) = self.program("rerank")? {
            return program.rerank(query, owned(texts), options);
        }
        let (encoder, mut result) = (self.encoder("rerank")?, Scores::default());
        let labels = encoder.width(SCORES)?;
        ensure!(labels == 1, Unsupported, "the model has {labels} labels, not one score; `run` gives their logits");
        let reader = Reader::new(self.tokenizer_for("rerank")?.0.tokenizer()?, encoder.reading(), options.overrides())?;
        let read = reader.asking(query)?;
        let sequences = numbered(texts, |index, text| options.cancel.check().and_then(|()| read(index, text)));
        encoder.encode(sequences, TEXT, options.batch_tokens, &mut |sequence, output, score| {
            if output == SCORES {
                result.scores.extend(score);
                result.tokens += sequence.passage.ids.len();
                result.cut.extend(Cut::of(sequence));
                options.progress.report(
                    "reranking",
                    result.scores.len() as u64,
                    texts.len() as u64,
                    ProgressUnit::Steps,
                );
            }
            Ok(())
        })?;
        Ok(result)
    }
}

fn numbered(
    texts: &[impl AsRef<str>],
    read: impl Fn(usize, &str) -> Result<Sequence>,
) -> impl Iterator<Item = Result<Sequence>> {
    texts.iter().enumerate().map(move |(index, text)| read(index, text.as_ref()).at(|| format!("{TEXT} {index}")))
}

fn owned(texts: &[impl AsRef<str>]) -> Vec<String> {
    texts.iter().map(|text| text.as_ref().into()).collect()
}
