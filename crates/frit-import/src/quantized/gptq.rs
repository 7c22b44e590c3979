//! GPTQ and AWQ, which store a layer's transpose in `qweight`, `qzeros` and `scales`.

use frit_base::{Result, bail, ensure};
use frit_quant::separate::{Order, Separate, Table};
use safetensors::Dtype;

use super::{Layer, Method, group_size, integers, one_of, words};
use crate::settings::Settings;

pub struct Gptq {
    bits: usize,
    group: usize,
    /// AWQ packs codes along the outputs, as both do with zero points, and shuffles each word.
    awq: bool,
    /// What was taken from each zero point before it was stored.
    offset: u8,
}

impl Gptq {
    pub fn new(settings: &Settings) -> Result<Self> {
        settings.refuse("dynamic")?;
        let format = settings.get::<String>("checkpoint_format")?.or(settings.get("format")?);
        let offset = match format.as_deref() {
            None | Some("gptq") => 1,
            Some("gptq_v2") => 0,
            Some(other) => bail!(Unsupported, "frit does not implement the checkpoint_format '{other}'"),
        };
        Ok(Self { bits: one_of(settings, "bits", None, &[2, 4, 8])?, group: group_size(settings)?, awq: false, offset })
    }

    pub fn awq(settings: &Settings) -> Result<Self> {
        let version = settings.get::<String>("version")?.or(settings.get("format")?).unwrap_or("gemm".into());
        ensure!(version.eq_ignore_ascii_case("gemm"), Unsupported, "frit does not implement the version '{version}'");
        Ok(Self { bits: one_of(settings, "bits", None, &[4])?, group: group_size(settings)?, awq: true, offset: 0 })
    }
}

impl Method for Gptq {
    fn endings(&self) -> &'static [&'static str] {
        &[".scales", ".qweight", ".qzeros", ".g_idx"]
    }

    fn read(&self, layer: &Layer) -> Result<(Vec<usize>, Separate)> {
        let &Self { bits, group, awq, offset } = self;
        let (stack, stored @ [down, across]) = layer.shape(".qweight")?;
        let fields = |words: usize| words.saturating_mul(32 / bits);
        let ([rows, columns], code_order, zero_order) = if awq {
            ([fields(across), down], Order::ShuffledColumns, Order::ShuffledColumns)
        } else {
            ([across, fields(down)], Order::RowWords, Order::Columns)
        };
        layer.check_groups(".g_idx", columns, group)?;
        let codes = Table { bits, order: code_order, ..layer.table(".qweight", &[Dtype::I32], stack, stored)? };
        let (scales, float) = layer.floats(".scales", stack, [columns, rows], [group, 1])?;
        let zeros = layer.table(".qzeros", &[Dtype::I32], stack, [columns.div_ceil(group), words(rows, bits)])?;
        let scales = Table { order: Order::Columns, tile: [1, group], ..scales };
        let mins = Some(Table { bits, order: zero_order, offset, tile: [1, group], ..zeros });
        Ok(([stack, &[rows, columns]].concat(), Separate { format: integers(bits, float, true), codes, scales, mins }))
    }
}
