//! The inputs that a model is calibrated and measured on.

use std::path::PathBuf;

use frit_base::{Context, Files, Result, bail, ensure, files};
use frit_engine::{LanguageModel, Overrides, Reader, Tensors, Text, batch_inputs};
use frit_ir::step::INPUTS;
use frit_ir::{DType, Dim, Function, Name, StateKind, Tensor, Type};
use frit_package::encoder::Reading;
use frit_package::{Entry, splice};
use frit_text::Tokenizing;

use crate::meter::Meter;
use crate::study::{Study, Subject};

const DEFAULT_TOKENS: usize = 16_384;
const MAX_TOKENS: usize = 1 << 20;
/// Tokens in a sequence. Many short ones say more about a model than a few long ones.
const SEQUENCE: usize = 256;
/// The most samples that are probes.
const PROBES: usize = 4;
/// Tokens in one run.
const STEP: usize = 512;
/// Bytes of keys and values that the sequences being written may hold together.
const CACHE: usize = 1 << 30;
/// The most runs that one file of tensors is cut into, where its inputs leave that open.
const RUNS: usize = 32;

/// Where samples come from.
#[derive(Clone, Debug, Default)]
pub struct Calibration {
    /// Text for a language model or an encoder, and safetensors files of inputs for any other graph. With none, a
    /// language model writes its own text.
    pub files: Vec<PathBuf>,
    /// How many tokens to calibrate on.
    pub tokens: Option<usize>,
}

impl Calibration {
    fn tokens(&self) -> Result<usize> {
        let tokens = self.tokens.unwrap_or(DEFAULT_TOKENS);
        ensure!(
            (1..=MAX_TOKENS).contains(&tokens),
            Input,
            "calibration takes from 1 to {MAX_TOKENS} tokens, not {tokens}"
        );
        Ok(tokens)
    }

    /// The text of all files, one after another.
    fn text(&self) -> Result<String> {
        Ok(self.files.iter().map(|path| files::read_text(path)).collect::<Result<Vec<_>>>()?.join("\n"))
    }
}

/// The inputs of some runs, in three sets that share nothing.
pub(crate) struct Samples {
    /// For the statistics of activations.
    pub calibration: Vec<Tensors>,
    /// For what each weight's rounding does to the outputs.
    pub probe: Vec<Tensors>,
    /// For the result.
    pub held_out: Vec<Tensors>,
}

impl Samples {
    /// `subject` need only be roughly the model, and had better be quick.
    pub fn gather(study: &Study, subject: &Subject, files: &Files, meter: Meter<'_>) -> Result<Self> {
        if subject.context.is_none() {
            let (calibration, probe, held_out) = deal(given(study, subject, files)?)?;
            return Ok(Self { calibration, probe, held_out });
        }
        let tokens = study.calibration.tokens()?;
        let len = SEQUENCE.min(tokens.div_ceil(4).max(16));
        let count = tokens.div_ceil(len) + PROBES;
        let (calibration, mut probe, held_out) =
            deal(texts(study, subject, files, count + count.div_ceil(8), len, meter)?)?;
        // A probe runs once for each part of the model, so it is kept short.
        probe.iter_mut().for_each(|sequence| sequence.truncate(SEQUENCE / PROBES));
        let [calibration, probe, held_out] = [calibration, probe, held_out].map(|it| steps(&subject.function, &it));
        Ok(Self { calibration, probe, held_out })
    }

    /// A few runs, for a bake that calibrates on nothing.
    pub fn for_measuring(study: &Study, subject: &Subject, files: &Files, meter: Meter<'_>) -> Result<Vec<Tensors>> {
        match subject.context {
            Some(_) => texts(study, subject, files, 8, STEP / 8, meter).map(|it| steps(&subject.function, &it)),
            None => given(study, subject, files),
        }
    }
}

/// Every ninth sample is held out, a few are probes, and the rest calibrate.
fn deal<T>(samples: Vec<T>) -> Result<(Vec<T>, Vec<T>, Vec<T>)> {
    let (count, mut sets) = (samples.len(), (Vec::new(), Vec::new(), Vec::new()));
    ensure!(count >= 3, Input, "calibration needs at least 3 samples, but has {count}");
    for (index, sample) in samples.into_iter().enumerate() {
        match index % 9 {
            2 => sets.2.push(sample),
            1 if sets.1.len() < PROBES => sets.1.push(sample),
            _ => sets.0.push(sample),
        }
    }
    Ok(sets)
}

/// Up to `count` sequences of up to `len` tokens.
fn texts(
    study: &Study,
    subject: &Subject,
    files: &Files,
    count: usize,
    len: usize,
    meter: Meter<'_>,
) -> Result<Vec<Vec<u32>>> {
    let (text, len) = (Text::new(files.clone()), len.min(subject.context.unwrap_or(len)));
    if !study.calibration.files.is_empty() {
        return excerpts(&study.calibration.text()?, &text, count, len);
    }
    // A model with no tokenizer can still be given ids.
    let opening = text.tokenizer().and_then(|it| it.encode("", Tokenizing::Prompt)).unwrap_or_default();
    let caches = subject.function.states.iter().filter(|state| state.kind != StateKind::Recurrent);
    let each = 2 * len * caches.map(|state| state.shape.iter().product::<usize>()).sum::<usize>();
    let model = LanguageModel::compile(&study.cpu, &subject.function, len, Default::default())?;
    model.improvise(&opening, count, len, (CACHE / each.max(1)).clamp(1, 40), &|done, total| meter.report(done, total))
}

/// Sequences from all over a text.
fn excerpts(whole: &str, text: &Text, count: usize, len: usize) -> Result<Vec<Vec<u32>>> {
    let count = count.min(whole.len() / (4 * len)).max(3);
    let edge = |at: usize| whole.floor_char_boundary(at);
    let excerpt = |index: usize| {
        let (start, size) = (index * (whole.len() / count), (whole.len() / count).min(16 * len));
        let mut ids = text.tokenizer()?.encode(&whole[edge(start)..edge(start + size)], Tokenizing::Prompt)?;
        ensure!(ids.len() >= 4.min(len), Input, "the calibration text is too short: it has {} bytes", whole.len());
        ids.truncate(len);
        Ok(ids)
    };
    (0..count).map(excerpt).collect()
}

/// The steps that read some sequences from their starts, and want every token's logits.
fn steps(function: &Function, sequences: &[Vec<u32>]) -> Vec<Tensors> {
    let longest = sequences.iter().map(Vec::len).max().unwrap_or(1);
    let step = |sequences: &[Vec<u32>]| {
        let lengths: Vec<i64> = sequences.iter().map(|sequence| sequence.len() as i64).collect();
        let tokens: Vec<i64> = sequences.iter().flatten().map(|&token| token.into()).collect();
        let (positions, rows) = (lengths.iter().flat_map(|&len| 0..len).collect(), (0..tokens.len() as i64).collect());
        let lists = [tokens, positions, (0..lengths.len() as i64).collect(), vec![0; lengths.len()], lengths, rows];
        INPUTS
            .map(String::from)
            .into_iter()
            .zip(lists.map(Tensor::vector))
            .chain(splice::nothing(splice::width(function)))
            .collect()
    };
    sequences.chunks((STEP / longest).max(1)).map(step).collect()
}

/// The runs of a model that cannot write its own.
fn given(study: &Study, subject: &Subject, files: &Files) -> Result<Vec<Tensors>> {
    let Subject { function, entry, .. } = subject;
    let has_floats = function.outputs.iter().any(|&(_, id)| function.ty(id).dtype == DType::F32);
    ensure!(has_floats, Unsupported, "a loss is measured on f32 outputs, and this graph has none");
    let Some(reading) = entry.reading() else {
        ensure!(
            study.calibration.tokens.is_none(),
            Input,
            "this graph is calibrated on tensors, not on a number of tokens"
        );
        return runs(function, &study.calibration.files);
    };
    batches(&study.calibration, reading, matches!(entry, Entry::Rerank { .. }), &Text::new(files.clone()))
}

/// An encoder's batches of the first lines of some files. In `pairs`, a line is the query of the next.
fn batches(calibration: &Calibration, reading: &Reading, pairs: bool, text: &Text) -> Result<Vec<Tensors>> {
    let has_files = !calibration.files.is_empty();
    ensure!(
        has_files,
        Input,
        "an encoder writes no samples of its own; give a file of texts to calibrate on (--calibrate FILE)"
    );
    let whole = calibration.text()?;
    let (tokenizer, overrides) = (text.tokenizer()?, Overrides::default());
    let (single, pair) =
        (Reader::<1>::new(tokenizer, reading, overrides)?, Reader::<2>::new(tokenizer, reading, overrides)?);
    let mut lines = whole.lines().filter(|line| !line.trim().is_empty());
    let (mut sequences, mut left) = (Vec::new(), calibration.tokens()?);
    while let Some(line) = lines.next().filter(|_| left > 0) {
        let sequence = if pairs { pair.asking(line)?(0, lines.next().unwrap_or(line)) } else { single.read(0, line) }?;
        left = left.saturating_sub(sequence.passage.ids.len());
        sequences.push(sequence);
    }
    ensure!(!sequences.is_empty(), Input, "there is no text to calibrate on");
    Ok(sequences.chunks(sequences.len().div_ceil(RUNS)).map(batch_inputs).collect())
}

/// The runs in some files. A file's tensors are cut along their first axis if that holds several samples.
fn runs(function: &Function, paths: &[PathBuf]) -> Result<Vec<Tensors>> {
    ensure!(
        !paths.is_empty(),
        Input,
        "only a language model writes its own samples; give a safetensors file of inputs to calibrate on (--calibrate FILE)"
    );
    let (declared, mut runs) = (function.inputs(), Vec::new());
    // Samples lie along the first axis of the first input that leaves it open, or else of the first that has one.
    let firsts = || declared.iter().enumerate().filter_map(|(index, (_, ty))| Some((index, ty.shape.first()?)));
    let (lead, first) = firsts().find(|(_, dim)| dim.as_size().is_none()).or(firsts().next()).unzip();
    let fixed = first.and_then(Dim::as_size).map(|size| size.max(1));
    // An axis that comes again, as in a square mask, is no list of samples.
    let is_whole = declared.iter().any(|(_, ty)| ty.shape.iter().skip(1).any(|dim| Some(dim) == first));
    for path in paths {
        let given = frit_import::tensors::read_safetensors(path)?;
        let given = frit_engine::in_order(&declared, &given).at(|| path.display())?;
        let rows = lead.and_then(|lead| given[lead].shape().first().copied()).unwrap_or(1);
        let each = fixed.unwrap_or(if is_whole { rows } else { rows.div_ceil(RUNS) }).max(1);
        for start in (0..rows - rows % fixed.unwrap_or(1)).step_by(each) {
            let part = |((name, ty), &tensor): (&(Name, Type), &&Tensor)| {
                let is_cut = ty.shape.first() == first && tensor.shape().first() == Some(&rows);
                Ok((
                    name.to_string(),
                    if is_cut { some_rows(tensor, start, each.min(rows - start))? } else { tensor.clone() },
                ))
            };
            runs.push(declared.iter().zip(&given).map(part).collect::<Result<_>>()?);
        }
    }
    ensure!(!runs.is_empty(), Input, "the files to calibrate on hold no whole run");
    Ok(runs)
}

fn some_rows(tensor: &Tensor, start: usize, count: usize) -> Result<Tensor> {
    let [rows, rest @ ..] = tensor.shape() else { bail!(Input, "a scalar has no rows") };
    let row = tensor.bytes().len() / rows;
    Tensor::from_bytes(
        tensor.dtype(),
        &[&[count], rest].concat(),
        tensor.shared_bytes().part(start * row, count * row)?,
    )
}
