//! The calling convention of a voice, which is Piper's, and how it reads text.

use std::collections::BTreeMap;

use frit_base::{Result, ensure};
use serde::{Deserialize, Serialize};

/// An input: the ids of one sentence, `i64[1, ids]`.
pub const IDS: &str = "input";
/// An input: how many they are, `i64[1]`.
pub const LENGTHS: &str = "input_lengths";
/// An input: the noise in the sound, the factor on durations and the noise in those, `f32[3]`.
pub const SCALES: &str = "scales";
/// An input of a voice with several speakers: `i64[1]`.
pub const SPEAKER: &str = "sid";
/// An input of a graph that draws random numbers: an `i64` scalar.
pub const SEED: &str = "random_seed";
/// The output: `f32` samples from -1 to 1, in any shape.
pub const SAMPLES: &str = "output";

/// The phoneme that opens a sentence.
pub const START: &str = "^";
/// The phoneme that follows each but the last.
pub const GAP: &str = "_";
/// The phoneme that closes a sentence.
pub const END: &str = "$";

/// The most ids of one phoneme, and the most characters in one.
const MAX_PHONEME: usize = 8;

/// How a voice turns text into ids, and what it sounds like unless told otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Voice {
    /// Samples a second.
    pub rate: u32,
    /// The voice of espeak-ng that gives the phonemes. Without one, they are the text's own characters.
    pub espeak: Option<String>,
    /// The ids of each phoneme. Text is read as the longest phonemes that fit.
    pub phonemes: BTreeMap<String, Vec<u32>>,
    /// How many speakers it has.
    pub speakers: u32,
    /// The numbers of those that have a name.
    pub speaker_names: BTreeMap<String, u32>,
    /// The one who speaks unless the caller names another.
    pub default_speaker: u32,
    /// The usual value of the input [`SCALES`].
    pub scales: [f32; 3],
}

impl Voice {
    /// Refuses what no voice has. A package may come from anyone, and `espeak` becomes another program's argument.
    pub fn check(&self) -> Result<()> {
        let Self { rate, speakers, scales, .. } = *self;
        ensure!((1_000..=384_000).contains(&rate), Format, "the sample rate {rate} is not from 1000 to 384000");
        if let Some(name) = &self.espeak {
            let is_word = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
            let is_name = name.len() <= 32 && name.split(['-', '_']).all(is_word);
            ensure!(is_name, Format, "the espeak-ng voice {name:?} is not the name of a language, such as en-us");
        }
        for mark in [START, GAP, END] {
            ensure!(self.phonemes.contains_key(mark), Format, "the phoneme '{mark}' has no id");
        }
        for (phoneme, ids) in &self.phonemes {
            let fits = [phoneme.chars().count(), ids.len()].iter().all(|len| (1..=MAX_PHONEME).contains(len));
            ensure!(fits, Format, "the phoneme {phoneme:?} must have from 1 to {MAX_PHONEME} characters and ids");
        }
        for &speaker in self.speaker_names.values().chain([&self.default_speaker]) {
            ensure!(speaker < speakers, Format, "there is no speaker {speaker} among {speakers}");
        }
        let is_sane = scales[1] > 0.0 && scales.iter().all(|scale| (0.0..=4.0).contains(scale));
        ensure!(is_sane, Format, "the scales of noise and length, {scales:?}, must be from 0 to 4, the length above 0");
        Ok(())
    }
}
