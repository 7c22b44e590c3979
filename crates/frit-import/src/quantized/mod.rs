//! Checkpoints that keep a weight's codes, scales and zero points in tensors of their own.

mod compressed;
mod fp8;
mod gptq;
mod mlx;

use std::collections::BTreeMap;

use frit_base::{Context, Result, bail, ensure, error};
use frit_quant::separate::{Order, Separate, Table};
use frit_quant::{Float, Format, Min};
use safetensors::Dtype;

use crate::settings::Settings;
use crate::store::{Store, Stored};
use crate::tensors::Mapped;

/// A tile's extent where one scale serves a whole axis.
const WHOLE: usize = usize::MAX;

/// One library's way to store a quantized layer.
pub trait Method {
    /// How the names of a layer's tensors end. The first is that of the scales, which mark the layer.
    fn endings(&self) -> &'static [&'static str];

    /// The layer's shape and parts.
    fn read(&self, layer: &Layer) -> Result<(Vec<usize>, Separate)>;
}

/// Takes the description of the quantization out of a checkpoint's settings.
pub fn method(settings: &mut Settings) -> Result<Option<Box<dyn Method>>> {
    let mut found = None;
    // MLX writes both keys, or keeps in the first what described the checkpoint that it converted.
    for key in ["quantization_config", "quantization"] {
        found = settings.get(key)?.map(|described| (key, Settings(described))).or(found);
        settings.0.remove(key);
    }
    let Some((key, settings)) = found else { return Ok(None) };
    let method = || -> Result<Box<dyn Method>> {
        Ok(match settings.get::<String>("quant_method")?.map(|name| name.to_lowercase()).as_deref() {
            None => Box::new(mlx::Mlx::new(&settings)?),
            Some("fp8") => Box::new(fp8::Fp8::new(&settings)?),
            Some("compressed-tensors") => Box::new(compressed::Compressed::new(&settings)?),
            Some("gptq") => Box::new(gptq::Gptq::new(&settings)?),
            Some("awq") => Box::new(gptq::Gptq::awq(&settings)?),
            Some(other) => bail!(Unsupported, "frit does not implement the quant_method '{other}'"),
        })
    };
    method().map(Some).at(|| key)
}

/// Moves each quantized layer from `tensors` to `store`, as one weight.
pub fn combine(method: &dyn Method, tensors: &mut BTreeMap<String, Mapped>, store: &mut Store) -> Result<()> {
    // These calibrate activations and caches, which frit rounds by its own rules.
    const UNUSED: [&str; 6] =
        [".input_scale", ".input_zero_point", ".activation_scale", ".output_scale", ".k_scale", ".v_scale"];
    tensors.retain(|name, _| !UNUSED.iter().any(|ending| name.ends_with(ending)));

    let endings = method.endings();
    let stems: Vec<String> = tensors.keys().filter_map(|name| Some(name.strip_suffix(endings[0])?.into())).collect();
    for stem in stems {
        let parts = endings.iter().filter_map(|&ending| Some((ending, tensors.remove(&format!("{stem}{ending}"))?)));
        let layer = Layer { parts: parts.collect(), stem };
        let name = if endings[0].starts_with('.') { format!("{}.weight", layer.stem) } else { layer.stem.clone() };
        store.insert(name, method.read(&layer).and_then(|(shape, parts)| Stored::separate(shape, parts)))?;
    }
    Ok(())
}

/// The tensors whose names share a stem, by their endings.
pub struct Layer {
    stem: String,
    parts: BTreeMap<&'static str, Mapped>,
}

impl Layer {
    fn has(&self, ending: &str) -> bool {
        self.parts.contains_key(ending)
    }

    fn get(&self, ending: &str) -> Result<&Mapped> {
        self.parts.get(ending).ok_or_else(|| error!(Format, "the tensor '{}{ending}' is missing", self.stem))
    }

    /// The shape of a matrix or a stack of them: the leading axes, and the last two.
    fn shape(&self, ending: &str) -> Result<(&[usize], [usize; 2])> {
        let shape = &self.get(ending)?.1;
        let split = shape.split_last_chunk().filter(|_| !shape.contains(&0));
        let (stack, &matrix) =
            split.ok_or_else(|| error!(Format, "'{}{ending}' has the shape {shape:?}", self.stem))?;
        Ok((stack, matrix))
    }

    /// A tensor of a known type and shape, with one element to a field and one field to a weight.
    fn table(&self, ending: &str, dtypes: &[Dtype], stack: &[usize], matrix: [usize; 2]) -> Result<Table> {
        let ((dtype, shape, bytes), expected) = (self.get(ending)?, [stack, &matrix].concat());
        let stem = &self.stem;
        ensure!(dtypes.contains(dtype), Unsupported, "'{stem}{ending}' has the type {dtype}, not one of {dtypes:?}");
        let long_axes = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&len| len != 1));
        ensure!(
            long_axes(shape) == long_axes(&expected),
            Format,
            "'{stem}{ending}' has the shape {shape:?}, but the quantization settings need {expected:?}"
        );
        Ok(Table { bytes: bytes.clone(), bits: dtype.bitsize(), order: Order::Rows, offset: 0, tile: [1, 1] })
    }

    /// Floats in rows, one for each `tile` of a `matrix`, and their type.
    fn floats(&self, ending: &str, stack: &[usize], matrix: [usize; 2], tile: [usize; 2]) -> Result<(Table, Float)> {
        let table = self.table(ending, &[Dtype::F32, Dtype::F16, Dtype::BF16], stack, tiles(matrix, tile))?;
        let float = match self.get(ending)?.0 {
            Dtype::F16 => Float::F16,
            Dtype::BF16 => Float::Bf16,
            _ => Float::F32,
        };
        Ok((Table { tile, ..table }, float))
    }

    /// Refuses a tensor that puts a column in any group but the one that it lies in.
    fn check_groups(&self, ending: &str, columns: usize, group: usize) -> Result<()> {
        if self.has(ending) {
            let bytes = self.table(ending, &[Dtype::I32], &[], [1, columns])?.bytes;
            let groups = bytes.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes) as usize);
            ensure!(
                groups.eq((0..columns).map(|column| column / group)),
                Unsupported,
                "frit does not implement activation reordering (desc_act, actorder), which '{}{ending}' asks for",
                self.stem
            );
        }
        Ok(())
    }
}

/// How many tiles cover a matrix, down and across.
fn tiles(matrix: [usize; 2], tile: [usize; 2]) -> [usize; 2] {
    [matrix[0].div_ceil(tile[0]), matrix[1].div_ceil(tile[1])]
}

/// The 32-bit words that hold `count` fields.
fn words(count: usize, bits: usize) -> usize {
    count.saturating_mul(bits).div_ceil(32)
}

/// Integers that count from a zero point, or else from the middle of their range.
fn integers(bits: usize, scale: Float, zero_points: bool) -> Format {
    let (zero, min) = if zero_points { (0, Min::ZeroPoint) } else { (1 << (bits - 1), Min::None) };
    Format { scale: Some(scale), min, ..Format::int(bits as u8, zero, 32) }
}

/// A setting that must be one of a few numbers.
fn one_of(settings: &Settings, key: &str, default: Option<usize>, allowed: &[usize]) -> Result<usize> {
    let value = settings.size(key)?.or(default).map_or_else(|| settings.require(key), Ok)?;
    ensure!(allowed.contains(&value), Unsupported, "setting '{key}' is {value}; frit implements {allowed:?}");
    Ok(value)
}

/// The setting `key` as the rows and columns of a tile.
fn tile(settings: &Settings, key: &str) -> Result<Option<[usize; 2]>> {
    let tile: Option<[usize; 2]> = settings.get(key)?;
    ensure!(tile.is_none_or(|tile| !tile.contains(&0)), Format, "setting '{key}' holds a zero");
    Ok(tile)
}

/// The columns that share a scale, where -1 means all.
fn group_size(settings: &Settings) -> Result<usize> {
    if settings.get("group_size")? == Some(-1) { Ok(WHOLE) } else { settings.require_size("group_size") }
}
