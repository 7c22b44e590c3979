use frit_base::Result;

use super::check_rate;
use super::resample::Resampler;

/// Turns sound that comes in pieces into bare 16-bit samples at another rate, with no seam between the pieces.
#[derive(Debug)]
pub struct Pcm(Option<Resampler>);

impl Pcm {
    /// From one rate to another.
    pub fn new(from: u32, to: u32) -> Result<Self> {
        check_rate(from).and(check_rate(to))?;
        (from != to).then(|| Resampler::new(from, to)).transpose().map(Self)
    }

    /// The bytes that are known after some more samples.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>> {
        self.convert(samples, false)
    }

    /// The rest.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.convert(&[], true)
    }

    fn convert(&mut self, samples: &[f32], has_ended: bool) -> Result<Vec<u8>> {
        let (Some(resampler), mut converted) = (&mut self.0, Vec::new()) else { return crate::pcm(samples) };
        resampler.input().extend(samples);
        resampler.drain(&mut converted, has_ended).and_then(|()| crate::pcm(&converted))
    }
}
