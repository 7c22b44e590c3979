//! What a checkpoint's image processor does to pixels.

use std::path::Path;

use frit_base::{Context, Result, bail, ensure};
use frit_ir::{Tensor, Value};
use frit_package::sight::Filter;

use super::CHANNELS;
use crate::settings::Settings;

pub const PREPROCESSOR: &str = "preprocessor_config.json";
/// Since its version 5, `transformers` saves a processor's image settings in here instead.
pub const PROCESSOR: &str = "processor_config.json";

/// The files that hold a folder's image settings, as far as those that it has can tell.
#[cfg(feature = "hub")]
pub fn wanted_files(folder: &Path) -> Vec<String> {
    let other = (!folder.join(PREPROCESSOR).exists()).then_some(PROCESSOR);
    [PREPROCESSOR].into_iter().chain(other).map(String::from).collect()
}

/// What `read` makes of a folder's image settings, with errors that name their file.
pub fn with_preprocessor<T>(folder: &Path, read: impl FnOnce(&Settings) -> Result<T>) -> Result<T> {
    let path = folder.join(PROCESSOR);
    if path.exists()
        && let Some(nested) = Settings::read(&path)?.get("image_processor").at(|| path.display())?
    {
        return read(&Settings(nested)).at(|| path.display());
    }
    let path = folder.join(PREPROCESSOR);
    ensure!(path.exists(), NotFound, "{}: the folder has no {PREPROCESSOR}", folder.display());
    read(&Settings::read(&path)?).at(|| path.display())
}

/// The filter that `resample` names by Pillow's number for it.
pub fn filter(settings: &Settings) -> Result<Option<Filter>> {
    let Some(number) = settings.get::<u32>("resample")? else { return Ok(None) };
    Ok(Some(match number {
        0 => Filter::Nearest,
        1 => Filter::Lanczos,
        2 => Filter::Bilinear,
        3 => Filter::Bicubic,
        _ => bail!(Unsupported, "setting 'resample' is {number}; frit implements only 0 to 3"),
    }))
}

/// How a pixel's bytes become the numbers that a tower reads.
#[derive(Clone, Copy, Debug)]
pub struct Scaling {
    factor: f32,
    means: [f32; CHANNELS],
    deviations: [f32; CHANNELS],
}

impl Scaling {
    /// Reads an image processor's settings. By default bytes span -1 to 1.
    pub fn read(settings: &Settings) -> Result<Self> {
        let is_on = |key| settings.get(key).map(|on| on.unwrap_or(true));
        let (rescales, normalizes) = (is_on("do_rescale")?, is_on("do_normalize")?);
        let by_channel = |key, neutral| match settings.get::<serde_json::Value>(key)? {
            _ if !normalizes => Ok([neutral; CHANNELS]),
            Some(serde_json::Value::Array(_)) => settings.require(key),
            _ => Ok([settings.get(key)?.unwrap_or(0.5f32); CHANNELS]),
        };
        let (means, deviations) = (by_channel("image_mean", 0.0)?, by_channel("image_std", 1.0)?);
        ensure!(means.iter().all(|it| it.is_finite()), Format, "setting 'image_mean' is {means:?}");
        ensure!(deviations.iter().all(|it| it.is_normal()), Format, "setting 'image_std' is {deviations:?}");
        let factor = if rescales { settings.positive("rescale_factor")?.unwrap_or(1.0 / 255.0) } else { 1.0 };
        Ok(Self { factor: factor as f32, means, deviations })
    }

    /// Scales values whose last axis is the channels.
    pub(super) fn apply<'g>(&self, pixels: Value<'g>) -> Value<'g> {
        let [means, deviations] =
            [self.means, self.deviations].map(|it| pixels.graph().constant(Tensor::vector(it.to_vec())));
        (pixels * self.factor - means) / deviations
    }
}
