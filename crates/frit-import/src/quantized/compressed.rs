//! The `compressed-tensors` library: int8, FP8 or packed integers, with `weight_scale` and `weight_zero_point`.

use std::collections::BTreeMap;

use frit_base::{Context, Result, bail, ensure, error};
use frit_quant::Format;
use frit_quant::separate::{Order, Separate, Table};
use safetensors::Dtype;
use serde_json::{Map, Value};

use super::{Layer, Method, WHOLE, group_size, integers, one_of, tile, tiles, words};
use crate::settings::Settings;

const FORMATS: [&str; 5] = ["int-quantized", "float-quantized", "naive-quantized", "pack-quantized", "mixed-precision"];

pub struct Compressed(Vec<Scheme>);

/// The `weights` of one of the `config_groups`.
struct Scheme {
    bits: usize,
    symmetric: bool,
    tile: [usize; 2],
}

impl Compressed {
    pub fn new(settings: &Settings) -> Result<Self> {
        ensure!(
            settings.object("transform_config")?.0.is_empty(),
            Unsupported,
            "frit does not implement 'transform_config'"
        );
        settings.object("sparsity_config")?.only("format", "dense".to_owned()).at(|| "sparsity_config")?;
        check_format(settings)?;
        let mut schemes = Vec::new();
        for (name, group) in settings.require::<BTreeMap<String, Map<String, Value>>>("config_groups")? {
            let group = Settings(group);
            let scheme = check_format(&group).and_then(|()| group.get("weights")?.map(Scheme::new).transpose());
            schemes.extend(scheme.at(|| &name)?);
        }
        Ok(Self(schemes))
    }
}

fn check_format(settings: &Settings) -> Result<()> {
    let Some(format) = settings.get::<String>("format")? else { return Ok(()) };
    ensure!(FORMATS.contains(&format.as_str()), Unsupported, "frit does not implement the format '{format}'");
    Ok(())
}

impl Method for Compressed {
    fn endings(&self) -> &'static [&'static str] {
        &[".weight_scale", ".weight", ".weight_packed", ".weight_shape", ".weight_zero_point", ".weight_g_idx"]
    }

    /// Groups name their layers by class or by pattern, but the shapes of a layer's tensors tell as much.
    fn read(&self, layer: &Layer) -> Result<(Vec<usize>, Separate)> {
        let mut fitting = self.0.iter().flat_map(|scheme| scheme.read(layer));
        let Some(first) = fitting.next() else {
            return self
                .0
                .first()
                .ok_or_else(|| error!(Format, "none of the 'config_groups' has weights"))?
                .read(layer);
        };
        ensure!(fitting.all(|other| other == first), Unsupported, "fits 'config_groups' that differ in meaning");
        Ok(first)
    }
}

impl Scheme {
    fn new(weights: Map<String, Value>) -> Result<Self> {
        let weights = Settings(weights);
        let tile = match weights.require::<String>("strategy")?.as_str() {
            "tensor" => [WHOLE; 2],
            "channel" => [1, WHOLE],
            "group" => [1, group_size(&weights)?],
            "block" => tile(&weights, "block_structure")?.map_or_else(|| weights.require("block_structure"), Ok)?,
            other => bail!(Unsupported, "frit does not implement the strategy '{other}'"),
        };
        let symmetric = weights.get("symmetric")?.unwrap_or(true);
        Ok(Self { bits: one_of(&weights, "num_bits", None, &[2, 4, 8])?, symmetric, tile })
    }

    fn read(&self, layer: &Layer) -> Result<(Vec<usize>, Separate)> {
        let (packed, bits) = (layer.has(".weight_packed"), self.bits);
        let (stack, stored) = layer.shape(if packed { ".weight_packed" } else { ".weight" })?;
        let matrix = [stored[0], if packed { unpacked_columns(layer)? } else { stored[1] }];
        // Any tile that reaches past the matrix means the same.
        let tile = [self.tile[0].min(matrix[0]), self.tile[1].min(matrix[1])];
        layer.check_groups(".weight_g_idx", matrix[1], tile[1])?;
        let (scales, float) = layer.floats(".weight_scale", stack, matrix, tile)?;
        let (shape, [down, across]) = ([stack, &matrix].concat(), tiles(matrix, tile));
        // Packed fields count from the least integer, and signed bytes are made to.
        let signed =
            |ending, shape| layer.table(ending, &[Dtype::I8], stack, shape).map(|it| Table { offset: 128, ..it });
        let fields = |ending, shape, order| {
            layer.table(ending, &[Dtype::I32], stack, shape).map(|it| Table { bits, order, ..it })
        };

        if !packed && layer.get(".weight")?.0 != Dtype::I8 {
            ensure!(self.symmetric, Unsupported, "frit does not implement FP8 with zero points");
            let codes = layer.table(".weight", &[Dtype::F8_E4M3], stack, matrix)?;
            let format = Format { scale: Some(float), ..Format::F8_E4M3 };
            return Ok((shape, Separate { format, codes, scales, mins: None }));
        }
        let codes = if packed {
            fields(".weight_packed", [matrix[0], words(matrix[1], bits)], Order::Rows)?
        } else {
            signed(".weight", matrix)?
        };
        let zeros = match layer.get(".weight_zero_point") {
            Err(_) if self.symmetric => None,
            Err(missing) => return Err(missing),
            Ok((Dtype::I32, ..)) if packed => {
                Some(fields(".weight_zero_point", [words(down, bits), across], Order::ColumnWords)?)
            }
            Ok(_) => Some(Table { offset: 1 << (codes.bits - 1), ..signed(".weight_zero_point", [down, across])? }),
        };
        let format = integers(codes.bits, float, zeros.is_some());
        Ok((shape, Separate { format, codes, scales, mins: zeros.map(|zeros| Table { tile, ..zeros }) }))
    }
}

/// The last of the sizes in `weight_shape`.
fn unpacked_columns(layer: &Layer) -> Result<usize> {
    let columns = match layer.get(".weight_shape")? {
        (Dtype::I64, _, bytes) => bytes.last_chunk().map(|&last| i64::from_le_bytes(last)),
        (Dtype::I32, _, bytes) => bytes.last_chunk().map(|&last| i32::from_le_bytes(last).into()),
        _ => None,
    };
    let columns = columns.and_then(|columns| usize::try_from(columns).ok()).filter(|&columns| columns > 0);
    columns.ok_or_else(|| error!(Format, "'{}.weight_shape' is not a list of sizes", layer.stem))
}
