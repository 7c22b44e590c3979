//! MLX: rows of bits in `weight`, with `scales` and, in the affine mode, `biases`.

use frit_base::{Context, Result, bail, ensure};
use frit_quant::separate::{Separate, Table};
use frit_quant::{Format, Min};
use safetensors::Dtype;
use serde_json::Value;

use super::{Layer, Method, one_of, tiles};
use crate::settings::Settings;

pub struct Mlx {
    default: Mode,
    /// The settings again, where a layer's name may lead to a mode of its own.
    layers: Settings,
}

#[derive(Clone, Copy)]
struct Mode {
    bits: usize,
    group: usize,
    /// The format, unless it is affine and so depends on the type of the scales.
    format: Option<Format>,
}

impl Mode {
    fn new(settings: &Settings) -> Result<Self> {
        // The first of each list is MLX's default.
        let (format, bits, groups): (_, &[usize], &[usize]) = match settings.get::<String>("mode")?.as_deref() {
            None | Some("affine") => (None, &[4, 1, 2, 3, 5, 6, 7, 8], &[64, 32, 128]),
            Some("mxfp4") => (Some(Format::MXFP4), &[4], &[32]),
            Some("mxfp8") => (Some(Format::MXFP8), &[8], &[32]),
            Some("nvfp4") => (Some(Format::NVFP4), &[4], &[16]),
            Some(other) => bail!(Unsupported, "frit does not implement the mode '{other}'"),
        };
        let setting = |key, allowed: &[usize]| one_of(settings, key, Some(allowed[0]), allowed);
        Ok(Self { bits: setting("bits", bits)?, group: setting("group_size", groups)?, format })
    }
}

impl Mlx {
    pub fn new(settings: &Settings) -> Result<Self> {
        ensure!(settings.0.contains_key("bits"), Unsupported, "has neither a 'quant_method' nor MLX's 'bits'");
        Ok(Self { default: Mode::new(settings)?, layers: settings.clone() })
    }
}

impl Method for Mlx {
    fn endings(&self) -> &'static [&'static str] {
        &[".scales", ".biases", ".weight"]
    }

    fn read(&self, layer: &Layer) -> Result<(Vec<usize>, Separate)> {
        let Mode { bits, group, format } = match self.layers.0.get(&layer.stem) {
            Some(Value::Object(own)) => Mode::new(&Settings(own.clone())).at(|| "quantization")?,
            _ => self.default,
        };
        let (stack, [rows, words]) = layer.shape(".weight")?;
        let (matrix, tile) = ([rows, words.saturating_mul(32) / bits], [1, group]);
        ensure!(
            matrix[1].is_multiple_of(group),
            Format,
            "rows of {words} words are not groups of {group} by {bits} bits"
        );
        let codes = Table { bits, ..layer.table(".weight", &[Dtype::U32], stack, [rows, words])? };
        let parts = if let Some(format) = format {
            ensure!(!layer.has(".biases"), Format, "has biases, which {format} does not use");
            let scales = Table { tile, ..layer.table(".scales", &[Dtype::U8], stack, tiles(matrix, tile))? };
            Separate { format, codes, scales, mins: None }
        } else {
            let (scales, float) = layer.floats(".scales", stack, matrix, tile)?;
            let (mins, other) = layer.floats(".biases", stack, matrix, tile)?;
            ensure!(float == other, Format, "its scales are {float:?}, but its biases are {other:?}");
            let format = Format { scale: Some(float), min: Min::Float, ..Format::int(bits as u8, 0, group) };
            Separate { format, codes, scales, mins: Some(mins) }
        };
        Ok(([stack, &matrix].concat(), parts))
    }
}
