//! The compiled encoder and decoder.

use frit_base::{Result, ensure, error};
use frit_ir::step::INPUTS;
use frit_ir::{Backend, Executor, Function, View};
use frit_package::hearing::{AUDIO_INPUTS, SAMPLES};

/// Where the audio's keys and values are. Beams have the slots before it.
const AUDIO_SLOT: usize = super::MAX_BEAMS;

pub(super) struct Network {
    encoder: Box<dyn Executor>,
    decoder: Box<dyn Executor>,
    /// The shape of the encoder's output.
    audio: [usize; 2],
    /// Whether the decoder has that output in its cache.
    has_heard: bool,
    pub vocab: usize,
}

/// One sequence's part of a step.
pub(super) struct Feed<'a> {
    pub slot: usize,
    /// How many of the slot's tokens come before the new ones.
    pub past: usize,
    pub tokens: &'a [u32],
}

impl Network {
    pub fn compile(backend: &dyn Backend, encoder: &Function, decoder: &Function) -> Result<Self> {
        let last_size = |function: &Function, part: &str, inputs: &[&str]| {
            function.verify()?;
            let takes_them = function.inputs().iter().map(|(name, _)| &**name).eq(inputs.iter().copied());
            ensure!(takes_them, Graph, "the {part}'s inputs must be {}", inputs.join(", "));
            let [(_, output)] = function.outputs[..] else {
                return Err(error!(Graph, "the {part} must have one output"));
            };
            let size = if let [_, size] = &function.ty(output).shape[..] { size.as_size() } else { None };
            size.filter(|&size| size > 0).ok_or_else(|| error!(Graph, "the {part} must give rows of a fixed length"))
        };
        let width = last_size(encoder, "encoder", &[SAMPLES])?;
        let vocab = last_size(decoder, "decoder", &[&INPUTS[..], &AUDIO_INPUTS].concat())?;
        let (encoder, decoder) = (backend.compile(encoder)?, backend.compile(decoder)?);
        Ok(Self { encoder, decoder, audio: [0, width], has_heard: false, vocab })
    }

    /// Encodes a window, to which the next steps attend.
    pub fn listen(&mut self, samples: &[f32]) -> Result<()> {
        (0..=AUDIO_SLOT).for_each(|slot| _ = self.decoder.truncate(slot, 0));
        self.encoder.run(&[View::new(&[samples.len()], samples)])?;
        (self.audio[0], self.has_heard) = (self.encoder.output(0).shape[0], false);
        Ok(())
    }

    pub fn fork(&mut self, from: usize, to: usize) {
        self.decoder.fork(from, to);
    }

    /// Appends tokens to their slots, and gives a row of log-probabilities for what follows each feed.
    pub fn step<'a>(&mut self, feeds: impl IntoIterator<Item = Feed<'a>>) -> Result<&[f32]> {
        let mut step: [Vec<i64>; INPUTS.len()] = Default::default();
        let [tokens, positions, slots, past, lengths, rows] = &mut step;
        for feed in feeds {
            tokens.extend(feed.tokens.iter().map(|&token| i64::from(token)));
            positions.extend((feed.past as i64..).take(feed.tokens.len()));
            slots.push(feed.slot as i64);
            past.push(feed.past as i64);
            lengths.push(feed.tokens.len() as i64);
            rows.push(tokens.len() as i64 - 1);
        }
        let ([frames, width], wanted) = (self.audio, rows.len());
        let new = if self.has_heard { 0 } else { frames };
        let counts = [AUDIO_SLOT, frames - new, new, tokens.len()].map(|count| [count as i64]);
        let (shapes, no_rows) = (step.each_ref().map(|values| [values.len()]), [0, width]);
        let mut views: Vec<View> = shapes.iter().zip(&step).map(|(shape, values)| View::new(shape, values)).collect();
        views.push(if self.has_heard { View::new::<f32>(&no_rows, &[]) } else { self.encoder.output(0) });
        views.extend(counts.iter().map(|count| View::new(&[1], count)));
        self.decoder.run(&views)?;
        self.has_heard = true;
        let logprobs: &[f32] = self.decoder.output(0).values()?;
        ensure!(logprobs.len() == wanted * self.vocab, Graph, "the decoder gave other rows than asked");
        // One NaN logit spoils its whole row.
        ensure!(logprobs.iter().step_by(self.vocab).all(|it| !it.is_nan()), Numeric, "the model gave a NaN logit");
        Ok(logprobs)
    }
}
