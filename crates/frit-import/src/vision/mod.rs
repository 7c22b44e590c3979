//! The one vision tower, which is SigLIP's: from pixels to a row for each patch.

mod preprocessor;
mod stack;

use frit_base::{Result, ensure};
use frit_ir::{DType, Value, dims};

#[cfg(feature = "hub")]
pub use self::preprocessor::{PREPROCESSOR, wanted_files};
pub use self::preprocessor::{PROCESSOR, Scaling, filter, with_preprocessor};
pub use self::stack::Stack;
use crate::params::Params;
use crate::settings::Settings;

const CHANNELS: usize = 3;
const MAX_SIDE: usize = 4096;

/// All that decides a tower's arithmetic, up to its last hidden state.
#[derive(Clone, Copy, Debug)]
pub struct Tower {
    /// The side of an image, in pixels.
    pub image: usize,
    /// The side of a patch.
    pub patch: usize,
    /// The length of a patch's row.
    pub width: usize,
    stack: Stack,
}

impl Tower {
    /// Reads a `vision_config`. What it leaves out is as in SigLIP's base model.
    pub fn read(settings: &Settings) -> Result<Self> {
        settings.only("num_channels", CHANNELS)?;
        let (image, patch) = (settings.size("image_size")?.unwrap_or(224), settings.size("patch_size")?.unwrap_or(16));
        ensure!(image <= MAX_SIDE, Limit, "setting 'image_size' is {image}, but the limit is {MAX_SIDE}");
        ensure!(patch <= image, Format, "an image of {image} pixels a side holds no patch of {patch}");
        let stack = Stack::read(settings)?;
        Ok(Self { image, patch, width: stack.width, stack })
    }

    /// How many patches an image has.
    pub fn patches(&self) -> usize {
        (self.image / self.patch).pow(2)
    }

    /// Its layers.
    pub fn stack(&self) -> &Stack {
        &self.stack
    }

    /// A row for each patch, in the order of a convolution's taps. Pixels past the last whole patch are left out.
    fn cut<'g>(&self, pixels: Value<'g>) -> Value<'g> {
        let (images, patch, across) = (pixels.dim(0), self.patch, self.image / self.patch);
        let whole = pixels.slice(1, 0, across * patch).slice(2, 0, across * patch);
        let grid = whole.reshape(dims![images.clone() * across, patch, across, patch, CHANNELS]);
        grid.transpose([0, 2, 4, 1, 3]).reshape(dims![images * self.patches(), CHANNELS * patch * patch])
    }
}

/// From `u8[images, side, side, 3]` to `f32[images * patches, width]`. The tensors' names start with `prefix`, such as
/// `vision_model`.
pub fn hidden<'g>(
    tower: &Tower,
    params: &Params<'g>,
    prefix: &str,
    pixels: Value<'g>,
    scaling: &Scaling,
) -> Result<Value<'g>> {
    let (&Tower { patch, width, stack, .. }, prefix) = (tower, prefix.trim_end_matches('.'));
    let (graph, images, patches) = (pixels.graph(), pixels.dim(0), tower.patches());
    let x = graph.scope("embedding", || {
        let name = format!("{prefix}.embeddings.patch_embedding");
        params.flatten(&format!("{name}.weight"), &[width, CHANNELS, patch, patch])?;
        let x = params.linear(tower.cut(scaling.apply(pixels.cast(DType::F32))), &name, width, true)?;
        let places = params.dense(&format!("{prefix}.embeddings.position_embedding.weight"), &[patches, width])?;
        Result::<_>::Ok((x.reshape(dims![images.clone(), patches, width]) + places).reshape(x.shape()))
    })?;
    let x = stack.layers(params, prefix, x, graph.size(patches).broadcast([images]))?;
    stack.norm(params, &format!("{prefix}.post_layernorm"), x)
}
