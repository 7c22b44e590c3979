//! Checking what a program gives against what it was asked.

use frit_base::{Result, bail, ensure};
use frit_ir::Tensor;

use crate::{Output, Request};

/// The most seconds of speech for any text, and for each byte of it.
const SPEECH: (usize, usize) = (10, 1);

/// What is still owed, or may still come.
pub enum Expected {
    Tensors { is_given: bool },
    Text,
    Vectors { left: usize, width: Option<usize> },
    Scores { left: usize },
    Segments { reached: f64 },
    Sound { rate: usize, given: usize, most: usize },
}

impl Expected {
    pub fn of(request: &Request, rate: usize) -> Self {
        match request {
            Request::Run { .. } => Self::Tensors { is_given: false },
            Request::Embed { texts, .. } => Self::Vectors { left: texts.len(), width: None },
            Request::Rerank { texts, .. } => Self::Scores { left: texts.len() },
            Request::Transcribe { .. } => Self::Segments { reached: 0.0 },
            Request::Speak { text, .. } => {
                Self::Sound { rate, given: 0, most: (SPEECH.0 + SPEECH.1 * text.len()).saturating_mul(rate) }
            }
            _ => Self::Text,
        }
    }

    /// Takes an output, after so many seconds were `heard`. Says whether it is progress: a step toward an end that the
    /// request sets.
    pub fn accept(&mut self, output: &Output, heard: f64) -> Result<bool> {
        match (self, output) {
            (Self::Tensors { is_given }, Output::Tensors(_)) => {
                ensure!(!std::mem::replace(is_given, true), Program, "it gives its tensors twice");
            }
            (Self::Text, Output::Text(_) | Output::Thinking(_) | Output::Token(_)) => {}
            (Self::Vectors { left: left @ 1.., width }, Output::Vector(vector)) => {
                let len = finite("a vector", vector)?.len();
                let width = *width.get_or_insert(len);
                ensure!(
                    len == width && len > 0,
                    Program,
                    "it gives a vector of {len} numbers, and its first has {width}"
                );
                *left -= 1;
            }
            (Self::Scores { left: left @ 1.. }, Output::Score(score)) => {
                ensure!(score.is_finite(), Numeric, "it gives the score {score}");
                *left -= 1;
            }
            (Self::Vectors { left: 0, .. }, Output::Vector(_)) | (Self::Scores { left: 0 }, Output::Score(_)) => {
                bail!(Program, "it gives more results than there are texts")
            }
            (Self::Segments { reached }, &Output::Segment { start, end, .. }) => {
                let fits = *reached <= start && start <= end && end <= heard + 1e-6;
                ensure!(
                    fits,
                    Program,
                    "it gives a segment from {start} to {end} s, outside the {reached} to {heard} s left"
                );
                return Ok(end.floor() > std::mem::replace(reached, end).floor());
            }
            (Self::Sound { rate, given, most }, Output::Sound { samples, rate: own, .. }) => {
                ensure!(*own as usize == *rate, Program, "it gives sound at {own} Hz, but its entry says {rate}");
                let before = std::mem::replace(given, *given + finite("sound", samples)?.len());
                ensure!(
                    given <= most,
                    Limit,
                    "it gives more than the {} seconds of sound that its text allows",
                    *most / *rate
                );
                return Ok(*given / *rate > before / *rate);
            }
            _ => bail!(Program, "it gives an output that belongs to another task"),
        }
        Ok(true)
    }

    /// Refuses an end that comes too soon.
    pub fn finish(&self) -> Result<()> {
        match self {
            Self::Tensors { is_given: false } => bail!(Program, "it ends without giving its tensors"),
            Self::Vectors { left: left @ 1.., .. } | Self::Scores { left: left @ 1.. } => {
                bail!(Program, "it ends with no result for {left} of the texts")
            }
            _ => Ok(()),
        }
    }
}

fn finite<'a>(what: &str, tensor: &'a Tensor) -> Result<&'a [f32]> {
    let Ok(values) = tensor.values::<f32>() else { bail!(Program, "it gives {what} of {}, not f32", tensor.dtype()) };
    ensure!(values.iter().all(|value| value.is_finite()), Numeric, "it gives {what} with a number that is not finite");
    Ok(values)
}
