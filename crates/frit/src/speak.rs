//! Text to speech.

use std::io::{Cursor, Write};
use std::path::Path;

use frit_base::{Result, bail, files};
use frit_engine::{Recital, Sentence, SpeakOptions, Speaker};
use frit_media::WavWriter;

use crate::program::Utterance;
use crate::runner::Runner;
use crate::{Cancel, Model};

/// The sound of a text: samples from -1 to 1, in one channel, a sentence at a time.
///
/// Each sentence is computed when it is asked for. A very long one comes in pieces.
pub struct Speech {
    voice: Voice,
    cancel: Cancel,
    has_failed: bool,
}

enum Voice {
    Piper(Box<Recital>),
    Program(Box<Utterance>),
}

impl Model {
    /// Reads `text` aloud. Unless it is all phonemes, a Piper voice needs the program `espeak-ng`.
    ///
    /// ```no_run
    /// use frit::{Model, ModelOptions, SpeakOptions};
    ///
    /// let voice = Model::open("en_US-ljspeech-medium", &ModelOptions::default())?;
    /// voice.speak("Good morning.", &SpeakOptions::default().speed(1.2))?.save("morning.wav")?;
    /// # Ok::<(), frit::Error>(())
    /// ```
    pub fn speak(&self, text: &str, options: &SpeakOptions) -> Result<Speech> {
        let voice = match self.program("speak")? {
            Some(program) => Voice::Program(program.speak(text, options)?.into()),
            None => Voice::Piper(self.speaker()?.recite(text, options)?.into()),
        };
        Ok(Speech { voice, cancel: options.cancel.clone(), has_failed: false })
    }

    /// The names of a voice's speakers. A voice with one has none, and nor has a program.
    pub fn speakers(&self) -> Result<Vec<String>> {
        if self.entries.is_program("speak") {
            return Ok(Vec::new());
        }
        Ok(self.speaker()?.voice().speaker_names.keys().cloned().collect())
    }

    fn speaker(&self) -> Result<&std::sync::Arc<Speaker>> {
        let Runner::Voice(speaker) = self.runner("speak")? else { return Err(self.lacks("speak")) };
        Ok(speaker)
    }
}

impl Speech {
    /// Samples a second.
    pub fn rate(&self) -> u32 {
        match &self.voice {
            Voice::Piper(recital) => recital.rate(),
            Voice::Program(utterance) => utterance.rate,
        }
    }

    /// The phonemes so far that were left out, because the voice lacks them.
    pub fn missing(&self) -> Vec<char> {
        if let Voice::Piper(recital) = &self.voice { recital.missing().iter().copied().collect() } else { Vec::new() }
    }

    /// The phonemes of the sentences that are left, in place of their sound.
    #[doc(hidden)]
    pub fn sentences(&mut self) -> impl Iterator<Item = Result<Sentence>> {
        let next = |voice: &mut Voice| match voice {
            Voice::Piper(recital) => recital.sentence(),
            Voice::Program(_) => bail!(Unsupported, "a program does not show its phonemes"),
        };
        std::iter::from_fn(move || self.advance(next))
    }

    /// Writes what is left to a 16-bit WAV file, which appears only once it is whole, and gives its seconds.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<f64> {
        files::replace(path.as_ref(), |file| {
            let (writer, samples) = self.write(file)?;
            writer.finish().map(|_| samples as f64 / f64::from(self.rate()))
        })
    }

    /// What is left, as a 16-bit WAV file.
    pub fn to_wav(&mut self) -> Result<Vec<u8>> {
        Ok(self.write(Cursor::new(Vec::new()))?.0.finish()?.into_inner())
    }

    /// Sends each sentence as soon as it is ready, in a WAV file whose header leaves its length open.
    pub fn stream(&mut self, out: impl Write) -> Result<()> {
        self.write(out).map(drop)
    }

    fn write<W: Write>(&mut self, out: W) -> Result<(WavWriter<W>, usize)> {
        let (mut writer, mut count) = (WavWriter::new(out, self.rate())?, 0);
        while let Some(samples) = self.next().transpose()? {
            writer.write(&samples)?;
            count += samples.len();
        }
        Ok((writer, count))
    }

    /// An error is the last item.
    fn advance<T>(&mut self, step: fn(&mut Voice) -> Result<Option<T>>) -> Option<Result<T>> {
        let item =
            if self.has_failed { None } else { self.cancel.check().and_then(|()| step(&mut self.voice)).transpose() }?;
        self.has_failed = item.is_err();
        Some(item)
    }
}

impl Iterator for Speech {
    type Item = Result<Vec<f32>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance(|voice| match voice {
            Voice::Piper(recital) => recital.sound(),
            Voice::Program(utterance) => utterance.sound(),
        })
    }
}

impl std::fmt::Debug for Speech {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Speech").field("rate", &self.rate()).finish_non_exhaustive()
    }
}
