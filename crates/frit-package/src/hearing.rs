//! The calling convention of a model that transcribes speech, and its control tokens.
//!
//! The encoder takes one window of sound. The decoder takes a [step](frit_ir::step) and then [`AUDIO_INPUTS`]. It
//! appends the audio's keys and values to a slot of their own, to which all tokens of the step attend.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The input of the encoder: `f32[window]`.
pub const SAMPLES: &str = "samples";
/// The output of the encoder, `f32[frames, width]`. The decoder takes it in a window's first step, and no rows after.
pub const AUDIO: &str = "audio";
/// The decoder's inputs after those of a step. All but the first are `i64[1]`: the audio's slot, the frames that it
/// holds, the rows of [`AUDIO`], and the number of tokens in the step.
pub const AUDIO_INPUTS: [&str; 5] = [AUDIO, "audio_slot", "audio_past", "audio_length", "queries"];
/// The output of the decoder: `f32[wanted, vocabulary]`.
pub const LOGPROBS: &str = "logprobs";

/// How a model takes sound, and how it is told what to write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hearing {
    /// Samples in a second.
    pub rate: u32,
    /// Samples in a window.
    pub window: usize,
    /// Samples from one timestamp to the next.
    pub tick: usize,
    /// The most tokens in a window's sequence.
    pub context: usize,
    /// The control tokens.
    pub controls: Controls,
    /// The token of each language, by its code. A model of one language has none.
    pub languages: BTreeMap<String, u32>,
    /// The language unless the caller gives another. With neither, it is detected.
    pub language: Option<String>,
    /// Whether it translates even if it is not asked to.
    pub translates: bool,
    /// The number of beams unless the caller gives another.
    pub beams: usize,
    /// Tokens that are never written.
    pub suppressed: Vec<u32>,
    /// Tokens that are never written first.
    pub suppressed_first: Vec<u32>,
    /// The most ticks before a window's first timestamp.
    pub max_first_timestamp: Option<u32>,
}

/// The ids of the control tokens. Text lies below `end`, and the timestamps follow `no_timestamps`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Controls {
    /// Opens a transcript.
    pub start: u32,
    /// Closes it.
    pub end: u32,
    /// Opens the text that comes before `start`.
    pub previous: Option<u32>,
    /// Follows the language, for text in that language.
    pub transcribe: Option<u32>,
    /// Follows the language, for text in English.
    pub translate: Option<u32>,
    /// What the model expects after `start` if it hears no speech.
    pub no_speech: u32,
    /// Asks for text alone.
    pub no_timestamps: u32,
}
