//! Text to speech.

use std::io::{Cursor, Write};
use std::path::Path;

use frit_base::{Result, files};
use frit_engine::{Recital, Sentence, SpeakOptions, Speaker};
use frit_media::WavWriter;

use crate::Model;
use crate::runner::Runner;

/// The sound of a text: samples from -1 to 1, in one channel, a sentence at a time.
///
/// Each sentence is computed when it is asked for. A very long one comes in pieces.
pub struct Speech {
    recital: Recital,
    has_failed: bool,
}

impl Model {
    /// Reads `text` aloud with a Piper voice. Unless it is all phonemes, this needs the program `espeak-ng`.
    ///
    /// ```no_run
    /// use frit::{Model, ModelOptions, SpeakOptions};
    ///
    /// let voice = Model::open("en_US-ljspeech-medium", &ModelOptions::default())?;
    /// voice.speak("Good morning.", &SpeakOptions::default().speed(1.2))?.save("morning.wav")?;
    /// # Ok::<(), frit::Error>(())
    /// ```
    pub fn speak(&self, text: &str, options: &SpeakOptions) -> Result<Speech> {
        Ok(Speech { recital: self.speaker()?.recite(text, options)?, has_failed: false })
    }

    /// The names of a voice's speakers. A voice with one has none.
    pub fn speakers(&self) -> Result<Vec<String>> {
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
        self.recital.rate()
    }

    /// The phonemes so far that were left out, because the voice lacks them.
    pub fn missing(&self) -> Vec<char> {
        self.recital.missing().iter().copied().collect()
    }

    /// The phonemes of the sentences that are left, in place of their sound.
    pub fn sentences(&mut self) -> impl Iterator<Item = Result<Sentence>> {
        std::iter::from_fn(|| self.advance(Recital::sentence))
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
    fn advance<T>(&mut self, step: fn(&mut Recital) -> Result<Option<T>>) -> Option<Result<T>> {
        let item = if self.has_failed { None } else { step(&mut self.recital).transpose() }?;
        self.has_failed = item.is_err();
        Some(item)
    }
}

impl Iterator for Speech {
    type Item = Result<Vec<f32>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance(Recital::sound)
    }
}

impl std::fmt::Debug for Speech {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Speech").field("rate", &self.rate()).finish_non_exhaustive()
    }
}
