//! The log-mel spectrogram. Its two tables are the weights of convolutions, which quantizing leaves as they are.

use std::f32::consts::LOG10_E;
use std::f64::consts::TAU;
use std::path::Path;

use frit_base::{Result, ensure};
use frit_ir::{Tensor, Value, Window};

use super::Config;
use crate::settings::{Settings, with_settings};

pub const PREPROCESSOR: &str = "preprocessor_config.json";

/// The most samples in a frame, and the most bands.
const MAX_SIZE: usize = 2048;
/// Where the last band ends, in hertz.
const TOP: f64 = 8000.0;
/// How far below the loudest value the others may lie, in powers of ten.
const RANGE: f32 = 8.0;

pub struct Mel {
    pub rate: u32,
    /// Samples in a window.
    pub window: usize,
    /// Samples in a frame.
    frame: usize,
    hop: usize,
    bands: usize,
}

impl Mel {
    /// Reads a folder's preprocessor. Without one, the settings are those of OpenAI's models.
    pub fn read(folder: &Path, config: &Config) -> Result<Self> {
        with_settings(&folder.join(PREPROCESSOR), |settings| Self::new(&settings, config))
    }

    fn new(settings: &Settings, config: &Config) -> Result<Self> {
        settings.only("feature_size", config.mel_bins)?;
        settings.only("dither", 0.0)?;
        settings.only("padding_value", 0.0)?;
        settings.only("padding_side", "right".to_owned())?;
        settings.only("do_normalize", false)?;
        let size = |key, default| settings.size(key).map(|size| size.unwrap_or(default));
        let (rate, frame, hop) = (size("sampling_rate", 16_000)?, size("n_fft", 400)?, size("hop_length", 160)?);
        let (window, needed) = (size("chunk_length", 30)?.saturating_mul(rate), hop.saturating_mul(2 * config.frames));
        ensure!(window == needed, Format, "'chunk_length' makes {window} samples, but the encoder takes {needed}");
        ensure!(frame.max(config.mel_bins) <= MAX_SIZE, Limit, "'n_fft' and 'feature_size' may be at most {MAX_SIZE}");
        ensure!(frame % 2 == 0 && frame < window, Unsupported, "'n_fft' must be even, and shorter than a chunk");
        Ok(Self { rate: rate as u32, window, frame, hop, bands: config.mel_bins })
    }

    /// A window of samples as `[1, frames, bands]`.
    pub fn features<'g>(&self, samples: Value<'g>) -> Result<Value<'g>> {
        let (graph, half, frames) = (samples.graph(), self.frame / 2, self.window / self.hop);
        let mirrored = |from: usize| {
            let places = (from..from + half).rev().map(|place| place as i64);
            samples.gather(0, graph.constant(Tensor::vector(places.collect())))
        };
        let padded = mirrored(1).concat(&[samples, mirrored(self.window - 1 - half)], 0);
        let padded = padded.slice(0, 0, (frames - 1) * self.hop + self.frame).reshape([1, -1, 1]);
        let spectrum = padded.conv(graph.constant(self.waves()?), &[Window::new(self.frame).stride(self.hop)], 1);
        let squares = (spectrum * spectrum).reshape([frames, half + 1, 2]);
        let power = squares.conv(graph.constant(self.filters()?), &[Window::new(half + 1)], 1);
        let level = power.reshape([1, frames, self.bands]).maximum(1e-10).log() * LOG10_E;
        Ok((level.maximum(level.max(1).max(2) - RANGE) + 4.0) / 4.0)
    }

    /// A cosine and a sine for each frequency, under a Hann window.
    fn waves(&self) -> Result<Tensor> {
        let turns: Vec<_> = (0..self.frame).map(|step| (TAU * step as f64 / self.frame as f64).sin_cos()).collect();
        let value = |row: usize, at: usize| {
            let (sin, cos) = turns[row / 2 * at % self.frame];
            [cos, sin][row % 2] * (1.0 - turns[at].1) / 2.0
        };
        table(self.frame + 2, self.frame, value)
    }

    /// Triangles of equal area, evenly spaced on Slaney's mel scale. A frequency's two squares have the same weight.
    fn filters(&self) -> Result<Tensor> {
        // The scale is linear up to 15 mels at 1 kHz, and then takes 27 mels for each factor of 6.4.
        let hertz = |mel: f64| if mel < 15.0 { mel * 1000.0 / 15.0 } else { 1000.0 * 6.4f64.powf((mel - 15.0) / 27.0) };
        let spacing = (15.0 + 27.0 * (TOP / 1000.0).log(6.4)) / (self.bands + 1) as f64;
        let corners: Vec<f64> = (0..self.bands + 2).map(|corner| hertz(corner as f64 * spacing)).collect();
        table(self.bands, self.frame + 2, |band, column| {
            let [low, peak, high] = [0, 1, 2].map(|corner| corners[band + corner]);
            let at = (column / 2) as f64 * f64::from(self.rate) / self.frame as f64;
            ((at - low) / (peak - low)).min((high - at) / (high - peak)).max(0.0) * 2.0 / (high - low)
        })
    }
}

fn table(rows: usize, columns: usize, value: impl Fn(usize, usize) -> f64) -> Result<Tensor> {
    Tensor::new(&[rows, columns], (0..rows * columns).map(|at| value(at / columns, at % columns) as f32).collect())
}
