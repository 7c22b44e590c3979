//! Sound, decoded a piece at a time.

mod container;
mod mp4;
mod pcm;
mod resample;
mod riff;
mod stream;

use std::fmt;
use std::fs::File;
use std::io::{Cursor, Read};
use std::ops::RangeInclusive;
use std::path::Path;

use frit_base::{Context, Result, ensure};

use container::Container;
pub use pcm::Pcm;
use resample::Resampler;
use stream::Stream;

const RATES: RangeInclusive<u32> = 1000..=768_000;

pub(crate) fn check_rate(rate: u32) -> Result<()> {
    let (least, most) = RATES.into_inner();
    ensure!(RATES.contains(&rate), Input, "a sample rate of {rate} Hz is not between {least} and {most}");
    Ok(())
}

/// A source of sound, not yet decoded.
///
/// It may be WAV, FLAC, MP3, Ogg (Vorbis or FLAC), M4A (AAC or ALAC) or Matroska, with any number of channels, at 1 to
/// 768 kHz. The format is told by the contents. A recording of any length is read in a fixed amount of memory.
pub struct Audio {
    source: Source,
    rate: u32,
    seconds: Option<f64>,
    /// The file, for errors to name.
    name: Option<String>,
}

enum Source {
    Encoded(Box<Stream>),
    Decoded(std::vec::IntoIter<f32>),
}

impl Audio {
    /// Opens a file or a named pipe.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        let opened = || {
            let file = File::open(path)?;
            if file.metadata()?.is_file() { Self::new(Container::seekable(file)?) } else { Self::from_reader(file) }
        };
        Ok(Self { name: Some(name.clone()), ..opened().at(|| &name)? })
    }

    /// Reads a file's contents as they come. An M4A, whose index may be at its end, is copied to a temporary file.
    pub fn from_reader(reader: impl Read + Send + Sync + 'static) -> Result<Self> {
        Self::new(Container::piped(Box::new(reader))?)
    }

    /// Takes a file's contents.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::new(Container::seekable(Cursor::new(bytes))?)
    }

    /// Takes one channel of samples between -1 and 1, `rate` of them a second.
    pub fn from_samples(samples: Vec<f32>, rate: u32) -> Result<Self> {
        check_rate(rate)?;
        let bad = samples.iter().position(|sample| !sample.is_finite());
        ensure!(bad.is_none(), Input, "sample {} is not a finite number", bad.unwrap_or_default());
        let seconds = Some(samples.len() as f64 / f64::from(rate));
        Ok(Self { source: Source::Decoded(samples.into_iter()), rate, seconds, name: None })
    }

    fn new(container: Container) -> Result<Self> {
        let stream = Box::new(Stream::new(container)?);
        Ok(Self { rate: stream.rate, seconds: stream.seconds, source: Source::Encoded(stream), name: None })
    }

    /// The mean of the channels, at `rate`.
    #[doc(hidden)]
    pub fn mono(self, rate: u32) -> Result<Samples> {
        check_rate(rate)?;
        let resampler = (rate != self.rate).then(|| Resampler::new(self.rate, rate)).transpose()?;
        Ok(Samples { audio: self, resampler, ready: Vec::new(), ended: false })
    }

    /// Appends a little more, and says whether the sound goes on.
    fn decode(&mut self, out: &mut Vec<f32>) -> Result<bool> {
        let more = match &mut self.source {
            Source::Encoded(stream) => stream.decode(out),
            Source::Decoded(samples) => {
                out.extend(samples.take(4096));
                Ok(samples.len() > 0)
            }
        };
        if let Some(name) = &self.name { more.at(|| name) } else { more }
    }
}

impl fmt::Debug for Audio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Audio").field("rate", &self.rate).field("seconds", &self.seconds).finish_non_exhaustive()
    }
}

/// One channel of sound at a chosen rate.
#[derive(Debug)]
pub struct Samples {
    audio: Audio,
    resampler: Option<Resampler>,
    ready: Vec<f32>,
    ended: bool,
}

impl Samples {
    /// Appends `most` samples, or as many as are left, and returns their number.
    pub fn read(&mut self, out: &mut Vec<f32>, most: usize) -> Result<usize> {
        while self.ready.len() < most && !self.ended {
            let decoded = self.resampler.as_mut().map_or(&mut self.ready, Resampler::input);
            self.ended = !self.audio.decode(decoded)?;
            if let Some(resampler) = &mut self.resampler {
                resampler.drain(&mut self.ready, self.ended)?;
            }
        }
        let count = most.min(self.ready.len());
        out.extend(self.ready.drain(..count));
        Ok(count)
    }

    /// The whole length, if the file says. For an MP3 with no header it is an estimate.
    pub fn seconds(&self) -> Option<f64> {
        self.audio.seconds
    }
}
