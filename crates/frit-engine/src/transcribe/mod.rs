//! Speech to text, a window at a time.

mod network;
mod rules;
mod search;
#[cfg(test)]
mod tests;
mod window;

use std::sync::Mutex;

use frit_base::{Result, bail, ensure, unknown};
use frit_ir::{Backend, Function};
use frit_package::hearing::{Controls, Hearing};

use self::network::{Feed, Network};
use self::rules::Rules;
use self::search::{Ending, Hypothesis, search};
pub use self::window::Utterance;
use self::window::Window;
use crate::{Cancel, lock};

const MAX_BEAMS: usize = 64;
const MAX_WINDOW: usize = 1 << 26;
/// A window has no speech if the model finds that likelier than the first, and its text scores below the second.
const NO_SPEECH: (f32, f32) = (0.6, -1.0);

/// A compiled model that transcribes. Recordings that share one take turns, a window each.
pub struct Transcriber {
    network: Mutex<Network>,
    hearing: Hearing,
}

/// What is asked of a [`Transcriber`].
pub struct Dictation<'a> {
    /// The code of the spoken language.
    pub language: Option<&'a str>,
    /// Whether to write English, whatever is spoken.
    pub translate: bool,
    /// The number of beams.
    pub beams: Option<usize>,
    /// The text that each window seems to follow.
    pub prompt: &'a [u32],
    /// Whether the last window has timestamps. The others need them, to tell where the next one starts.
    pub timestamps: bool,
    /// Ends it with an error.
    pub cancel: &'a Cancel,
}

/// What a recording says.
#[derive(Default)]
pub struct Heard {
    /// The code of its language, unless none was given and it has no speech.
    pub language: Option<String>,
    /// Its text.
    pub utterances: Vec<Utterance>,
    /// Its length.
    pub samples: usize,
}

impl Transcriber {
    /// Compiles two functions that follow the [convention](frit_package::hearing).
    pub fn compile(backend: &dyn Backend, encoder: &Function, decoder: &Function, hearing: Hearing) -> Result<Self> {
        let network = Network::compile(backend, encoder, decoder)?;
        let Controls { start, end, previous, transcribe, translate, no_speech, no_timestamps } = hearing.controls;
        let named = [previous, transcribe, translate].into_iter().flatten().chain(hearing.languages.values().copied());
        let (vocab, &Hearing { rate, window, context, .. }) = (network.vocab, &hearing);
        let in_order = named.chain([start, end, no_speech]).all(|token| token < no_timestamps);
        ensure!(
            in_order && (no_timestamps as usize) < vocab.min(1 << 24) - 1,
            Format,
            "the model's control tokens must come before its timestamps, and all be among its {vocab} tokens"
        );
        ensure!(
            rate > 0 && (60..=MAX_WINDOW).contains(&window),
            Format,
            "a window cannot be {window} samples at {rate} Hz"
        );
        ensure!(context >= 16, Format, "a context of {context} tokens is too short to transcribe in");
        Ok(Self { network: Mutex::new(network), hearing })
    }

    /// The samples in a second of what it hears.
    pub fn rate(&self) -> u32 {
        self.hearing.rate
    }

    /// Transcribes what `read` gives. That appends at most so many samples and counts them, which is 0 only at the end.
    /// `advanced` hears how many are done with.
    pub fn transcribe(
        &self,
        dictation: &Dictation<'_>,
        mut read: impl FnMut(&mut Vec<f32>, usize) -> Result<usize>,
        advanced: impl Fn(usize),
    ) -> Result<Heard> {
        let mut heard = Heard { language: self.check(dictation)?, ..Heard::default() };
        let (size, mut samples, mut has_ended) = (self.hearing.window, Vec::new(), false);
        loop {
            ensure!(!dictation.cancel.is_cancelled(), Cancelled, "the transcription was cancelled");
            // One sample more tells whether this window is the last.
            while let wanted @ 1.. = (size + 1).saturating_sub(samples.len())
                && !has_ended
            {
                has_ended = read(&mut samples, wanted)? == 0;
            }
            if samples.is_empty() {
                return Ok(heard);
            }
            let window = Window { samples: &samples[..size.min(samples.len())], is_last: has_ended, margin: size / 30 };
            let (utterances, done) = match window.silence() {
                Some(silence) => (Vec::new(), silence),
                None => self.hear(window, dictation, &mut heard.language)?,
            };
            for Utterance { span, ids } in utterances {
                let start = (heard.samples + span.start).max(heard.utterances.last().map_or(0, |last| last.span.end));
                heard.utterances.push(Utterance { span: start..start.max(heard.samples + span.end), ids });
            }
            samples.drain(..done);
            heard.samples += done;
            advanced(heard.samples);
        }
    }

    /// Refuses what the model cannot do, and gives the language if it is known.
    fn check(&self, dictation: &Dictation<'_>) -> Result<Option<String>> {
        let Hearing { controls, languages, language: own, beams, .. } = &self.hearing;
        let beams = dictation.beams.unwrap_or(*beams);
        ensure!(
            (1..=MAX_BEAMS).contains(&beams),
            Input,
            "the number of beams must be from 1 to {MAX_BEAMS}, not {beams}"
        );
        ensure!(!dictation.translate || controls.translate.is_some(), Input, "the model cannot translate");
        ensure!(dictation.prompt.is_empty() || controls.previous.is_some(), Input, "the model takes no prompt");
        let Some(language) = dictation.language.map(str::to_lowercase) else { return Ok(own.clone()) };
        if !languages.contains_key(&language) && own.as_ref() != Some(&language) {
            ensure!(language.len() <= 3, Input, "unknown language '{language:.200}'; give a code such as en or de");
            bail!(
                Input,
                "{}",
                unknown("language", &language, languages.keys().chain(own.iter().filter(|_| languages.is_empty())))
            );
        }
        Ok(Some(language))
    }

    /// A window's utterances, and the samples that are done with. The first speech decides a `language` not yet known.
    fn hear(
        &self,
        window: Window<'_>,
        dictation: &Dictation<'_>,
        language: &mut Option<String>,
    ) -> Result<(Vec<Utterance>, usize)> {
        let (hearing, network, mut padded) = (&self.hearing, &mut *lock(&self.network), window.samples.to_vec());
        padded.resize(hearing.window, 0.0);
        network.listen(&padded)?;
        let first = network.step([Feed { slot: 0, past: 0, tokens: &[hearing.controls.start] }])?;
        let likeliest = hearing.languages.iter().max_by(|a, b| first[*a.1 as usize].total_cmp(&first[*b.1 as usize]));
        let spoken = language.clone().or_else(|| likeliest.map(|(code, _)| code.clone()));
        let no_speech = first[hearing.controls.no_speech as usize].exp();

        let mut rules = Rules { hearing, timestamps: dictation.timestamps || !window.is_last };
        let mut written = self.write(network, rules, dictation, spoken.as_deref())?;
        if written.ending != Ending::Whole && !rules.timestamps {
            // Only timestamps tell where to go on from.
            rules.timestamps = true;
            written = self.write(network, rules, dictation, spoken.as_deref())?;
        }
        tracing::debug!("window: no speech {no_speech:.2}, score {:.2}, {:?}", written.score, written.ending);
        if no_speech > NO_SPEECH.0 && written.score < NO_SPEECH.1 {
            return Ok((Vec::new(), window.without_speech()));
        }
        *language = spoken;
        Ok(window.split(rules, &written))
    }

    fn write(
        &self,
        network: &mut Network,
        rules: Rules<'_>,
        dictation: &Dictation<'_>,
        language: Option<&str>,
    ) -> Result<Hypothesis> {
        let Hearing { controls, languages, translates, beams, context, .. } = &self.hearing;
        let earlier = &dictation.prompt[dictation.prompt.len().saturating_sub(context / 2 - 1)..];
        let mut prompt: Vec<u32> = controls.previous.filter(|_| !earlier.is_empty()).into_iter().collect();
        prompt.extend(earlier.iter().chain([&controls.start]).chain(language.and_then(|code| languages.get(code))));
        prompt.extend(if dictation.translate || *translates { controls.translate } else { controls.transcribe });
        prompt.extend((!rules.timestamps).then_some(controls.no_timestamps));

        let mut written = search(network, rules, &prompt, dictation.beams.unwrap_or(*beams), dictation.cancel)?;
        // If the first segment was cut short, the model says how far it got.
        let is_in_first = written.tokens.iter().filter(|&&token| rules.time(token).is_some()).count() == 1;
        if written.ending != Ending::Whole && rules.timestamps && is_in_first {
            prompt.extend(&written.tokens);
            let logprobs = network.step([Feed { slot: 0, past: 0, tokens: &prompt }])?;
            written.tokens.extend(rules.closing(&written.tokens, logprobs));
        }
        Ok(written)
    }
}
