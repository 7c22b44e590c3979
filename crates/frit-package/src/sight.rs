//! The calling convention of a model that embeds images, and how it takes them.

use frit_base::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The input: `u8[images, side, side, 3]`, in RGB.
pub const PIXELS: &str = "pixels";
/// The output: `f32[images, dimensions]`.
pub const IMAGE_EMBEDDING: &str = "image_embedding";

/// How an image becomes a model's pixels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sight {
    /// The side of the square that an image is stretched to.
    pub side: usize,
    /// What stretches it.
    pub filter: Filter,
    /// How many tokens an image counts for.
    pub patches: usize,
}

/// A way to resize, as Pillow defines it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    /// The nearest pixel.
    Nearest,
    /// A triangle.
    Bilinear,
    /// Catmull-Rom's cubic.
    Bicubic,
    /// A sinc of three lobes.
    Lanczos,
}

/// How a model turns the vectors of an image and a text into the odds that the text describes the image.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Matching {
    /// What their dot product is multiplied by.
    pub scale: f32,
    /// What is then added, to give a logit.
    pub bias: f32,
}

impl Matching {
    /// The logit is `scale * dot + bias`.
    #[doc(hidden)]
    pub fn new(scale: f32, bias: f32) -> Self {
        Self { scale, bias }
    }

    /// The probability that a text describes an image, from the vectors that one model gave them.
    pub fn probability(&self, image: &[f32], text: &[f32]) -> Result<f32> {
        let (ours, theirs) = (image.len(), text.len());
        ensure!(ours == theirs, Input, "the image's vector has {ours} numbers, but the text's has {theirs}");
        let dot: f32 = image.iter().zip(text).map(|(a, b)| a * b).sum();
        Ok((1.0 + (-self.scale * dot - self.bias).exp()).recip())
    }
}
