//! Writing mono sound as 16-bit samples.

use std::io::{Cursor, Seek, SeekFrom, Write};

use frit_base::{Result, ensure};

use crate::audio::check_rate;

const HEADER_BYTES: u64 = 44;

/// Samples between -1 and 1 as little-endian 16-bit integers. Louder ones are clipped.
pub fn pcm(samples: &[f32]) -> Result<Vec<u8>> {
    ensure!(samples.iter().all(|sample| sample.is_finite()), Numeric, "a sample is not a finite number");
    Ok(samples.iter().flat_map(|sample| ((sample * 32768.0).round() as i16).to_le_bytes()).collect())
}

/// A whole WAV file of `rate` samples a second.
pub fn wav(samples: &[f32], rate: u32) -> Result<Vec<u8>> {
    let mut writer = WavWriter::new(Cursor::new(Vec::new()), rate)?;
    writer.write(samples)?;
    Ok(writer.finish()?.into_inner())
}

/// Writes a WAV file as its samples come.
///
/// Until it is [finished](Self::finish) the header says that the length is unknown, which is right for a pipe.
#[derive(Debug)]
pub struct WavWriter<W> {
    out: W,
    rate: u32,
    data_bytes: u64,
}

impl<W: Write> WavWriter<W> {
    /// Writes the header.
    pub fn new(mut out: W, rate: u32) -> Result<Self> {
        check_rate(rate)?;
        out.write_all(&header(rate, u64::MAX))?;
        Ok(Self { out, rate, data_bytes: 0 })
    }

    /// Appends samples between -1 and 1, and flushes them.
    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        let bytes = pcm(samples)?;
        self.out.write_all(&bytes)?;
        self.data_bytes += bytes.len() as u64;
        Ok(self.out.flush()?)
    }

    /// Puts the length in the header.
    pub fn finish(mut self) -> Result<W>
    where
        W: Seek,
    {
        let end = self.out.stream_position()?;
        self.out.seek(SeekFrom::Current(-((HEADER_BYTES + self.data_bytes) as i64)))?;
        self.out.write_all(&header(self.rate, self.data_bytes))?;
        self.out.seek(SeekFrom::Start(end))?;
        Ok(self.out)
    }
}

fn header(rate: u32, data_bytes: u64) -> Vec<u8> {
    // A size that does not fit is written as unknown.
    let size = |bytes: u64| u32::try_from(bytes).unwrap_or(u32::MAX).to_le_bytes();
    let [integers, channels, frame_bytes, bits] = [1, 1, 2, 16].map(u16::to_le_bytes);
    let format =
        [&integers[..], &channels, &rate.to_le_bytes(), &(rate * 2).to_le_bytes(), &frame_bytes, &bits].concat();
    let rest = size(data_bytes.saturating_add(HEADER_BYTES - 8));
    [&b"RIFF"[..], &rest, b"WAVEfmt ", &size(format.len() as u64), &format, b"data", &size(data_bytes)].concat()
}
