//! Models that read a whole text at once, to embed it or to score it against a query.

mod padded;
mod reader;

use std::sync::{Arc, Mutex};

use frit_base::{Result, ensure, error, unknown};
use frit_ir::{Backend, Dim, Function};
use frit_package::encoder::Reading;

pub use self::padded::{PADDED_INPUTS, unpad};
pub use self::reader::{Overrides, Reader, Sequence, batch_inputs};
use crate::{Session, lock};

/// Enough rows to keep matmuls busy, and few enough for their activations to stay small.
pub(crate) const BATCH_TOKENS: usize = 2048;

/// Receives a sequence, the name of an output, and the sequence's rows of it.
type Sink<'a> = dyn FnMut(&Sequence, &str, &[f32]) -> Result<()> + 'a;

/// A compiled encoder. Its users take turns a batch at a time.
pub struct Encoder {
    session: Mutex<Session>,
    /// Each output's name, and the length of its rows.
    outputs: Vec<(String, usize)>,
    /// The outputs that have a row for each token. The others have one for each sequence.
    by_token: Vec<String>,
    reading: Reading,
}

impl Encoder {
    /// Compiles a bound function that takes a [batch](frit_package::encoder).
    pub fn compile(backend: Arc<dyn Backend>, function: Function, reading: Reading) -> Result<Self> {
        let outputs = function.outputs.iter().map(|(name, id)| {
            let ty = function.ty(*id);
            let width = ty.shape.get(1).and_then(Dim::as_size).filter(|&width| width > 0 && ty.rank() == 2);
            let width = width.ok_or_else(|| error!(Graph, "an encoder's output '{name}' cannot be {ty}"))?;
            Ok((name.to_string(), width))
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let tokens = function.inputs().first().and_then(|(_, ty)| ty.shape.first().cloned());
        let by_token = function.outputs.iter().filter(|(_, id)| function.ty(*id).shape.first() == tokens.as_ref());
        let by_token = by_token.map(|(name, _)| name.to_string()).collect();
        Ok(Self { session: Mutex::new(Session::new(backend, function)?), outputs, by_token, reading })
    }

    /// How it turns text into tokens.
    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// The length of an output's rows.
    pub fn width(&self, output: &str) -> Result<usize> {
        let found = self.outputs.iter().find_map(|(name, width)| (name == output).then_some(*width));
        found.ok_or_else(|| error!(Graph, "{}", unknown("output", output, self.outputs.iter().map(|(name, _)| name))))
    }

    /// Runs `sequences` in batches of up to `batch_tokens`, and gives `take` each one's part of each output, in
    /// order. A longer sequence is a batch by itself. In errors, `noun` goes before a sequence's number.
    pub fn encode(
        &self,
        sequences: impl Iterator<Item = Result<Sequence>>,
        noun: &str,
        batch_tokens: Option<usize>,
        take: &mut Sink<'_>,
    ) -> Result<()> {
        let (limit, mut batch, mut tokens) = (batch_tokens.unwrap_or(BATCH_TOKENS), Vec::new(), 0);
        ensure!(limit > 0, Input, "a batch must hold at least one token");
        for sequence in sequences {
            let sequence = sequence?;
            if tokens + sequence.passage.ids.len() > limit {
                self.encode_batch(&std::mem::take(&mut batch), noun, take)?;
                tokens = 0;
            }
            tokens += sequence.passage.ids.len();
            batch.push(sequence);
        }
        self.encode_batch(&batch, noun, take)
    }

    fn encode_batch(&self, batch: &[Sequence], noun: &str, take: &mut Sink<'_>) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let results = lock(&self.session).run(&batch_inputs(batch))?;
        for (name, width) in &self.outputs {
            let mut rest: &[f32] = results[name].values()?;
            for sequence in batch {
                let rows = if self.by_token.contains(name) { sequence.passage.ids.len() } else { 1 };
                let own = rest.split_off(..rows * width);
                let own = own.ok_or_else(|| error!(Graph, "the output '{name}' has too few rows"))?;
                let is_finite = own.iter().fold(true, |all, value| all & value.is_finite());
                ensure!(is_finite, Numeric, "{noun} {}: its {name} is not finite", sequence.number);
                take(sequence, name, own)?;
            }
        }
        Ok(())
    }
}
