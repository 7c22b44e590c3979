//! Block-scaled FP8: each tile of a tensor is multiplied by its entry in `NAME_scale_inv`.

use frit_base::Result;
use frit_quant::Format;
use frit_quant::separate::Separate;
use safetensors::Dtype;

use super::{Layer, Method, WHOLE, tile};
use crate::settings::Settings;

pub struct Fp8 {
    tile: [usize; 2],
}

impl Fp8 {
    pub fn new(settings: &Settings) -> Result<Self> {
        settings.only("fmt", "e4m3".to_owned())?;
        Ok(Self { tile: tile(settings, "weight_block_size")?.unwrap_or([WHOLE; 2]) })
    }
}

impl Method for Fp8 {
    fn endings(&self) -> &'static [&'static str] {
        &["_scale_inv", ""]
    }

    fn read(&self, layer: &Layer) -> Result<(Vec<usize>, Separate)> {
        let (stack, matrix) = layer.shape("")?;
        let codes = layer.table("", &[Dtype::F8_E4M3], stack, matrix)?;
        let (scales, float) = layer.floats("_scale_inv", stack, matrix, self.tile)?;
        let format = Format { scale: Some(float), ..Format::F8_E4M3 };
        Ok(([stack, &matrix].concat(), Separate { format, codes, scales, mins: None }))
    }
}
