//! Rotary position embedding: how each format describes it, and its tables.

use std::f64::consts::TAU;

use frit_base::{Result, bail, ensure, unknown};
use frit_ir::{DType, Tensor, Value};

use super::params::Params;
use crate::settings::Settings;
use crate::store::Store;

const DEFAULT_BASE: f64 = 10_000.0;
const DIVISORS: &str = "rope_freqs.weight";

#[derive(Clone, Copy, Debug)]
pub struct Rope {
    pub base: f64,
    pub scaling: Scaling,
    /// Whether an element turns with its neighbour, and not with its twin in the head's other half.
    pub adjacent: bool,
    /// Whether a tensor holds a divisor for each frequency, which is how GGUF keeps Llama 3's scaling.
    pub divisors: bool,
}

/// How frequencies are lowered for a context longer than the one that was first trained.
#[derive(Clone, Copy, Debug)]
pub enum Scaling {
    /// All by one factor.
    Linear { factor: f64 },
    /// Fully if they make under `low` turns in the first `context`, not at all over `high`, and in part between.
    Llama3 { factor: f64, low: f64, high: f64, context: f64 },
}

/// The angles of a step's tokens.
#[derive(Clone, Copy)]
pub struct Rotation<'g> {
    cos: Value<'g>,
    sin: Value<'g>,
    adjacent: bool,
}

impl Rope {
    /// Reads `rope_parameters`, or the older `rope_theta` and `rope_scaling`.
    pub fn from_checkpoint(settings: &Settings) -> Result<Self> {
        let settings = settings.clone().with_nested("rope_parameters")?.with_nested("rope_scaling")?;
        settings.only("partial_rotary_factor", 1.0)?;
        settings.only("rope_interleaved", false)?;
        let kind: Option<String> = settings.get("rope_type")?.or(settings.get("type")?);
        let number = |key| settings.require_positive(key);
        let scaling = match kind.as_deref() {
            None => settings.only("factor", 1.0).map(|()| Scaling::NONE)?,
            Some("default") => Scaling::NONE,
            Some("linear") => Scaling::Linear { factor: number("factor")? },
            Some("llama3") => {
                let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
                ensure!(low < high, Format, "setting 'low_freq_factor' must be less than 'high_freq_factor'");
                Scaling::Llama3 {
                    factor: number("factor")?,
                    low,
                    high,
                    context: number("original_max_position_embeddings")?,
                }
            }
            Some(other) => {
                bail!(Unsupported, "{}", unknown("RoPE scaling type", other, ["default", "linear", "llama3"]))
            }
        };
        Ok(Self {
            base: settings.positive("rope_theta")?.unwrap_or(DEFAULT_BASE),
            scaling,
            adjacent: false,
            divisors: false,
        })
    }

    pub fn from_gguf(settings: &Settings, store: &Store) -> Result<Self> {
        settings.only("rope.scaling.attn_factor", 1.0)?;
        // llama.cpp reads a factor of zero as none.
        let key = ["rope.scaling.factor", "rope.scale_linear"].into_iter().find(|&key| settings.0.contains_key(key));
        let factor = key.filter(|&key| settings.0[key] != 0.0).map_or(Ok(1.0), |key| settings.require_positive(key))?;
        let scaling = match settings.get::<String>("rope.scaling.type")?.as_deref() {
            Some("none") => Scaling::NONE,
            None | Some("linear") => Scaling::Linear { factor },
            Some(other) => bail!(Unsupported, "{}", unknown("RoPE scaling type", other, ["none", "linear"])),
        };
        let base = settings.positive("rope.freq_base")?.unwrap_or(DEFAULT_BASE);
        Ok(Self { base, scaling, adjacent: false, divisors: store.has(DIVISORS) })
    }

    /// The rotation of `width` elements of each head at these `positions`.
    pub(super) fn rotation<'g>(&self, positions: Value<'g>, width: usize, params: &Params<'g>) -> Result<Rotation<'g>> {
        let pairs = width / 2;
        let frequency = |pair| self.scaling.apply(self.base.powf(-(pair as f64) / pairs as f64)) as f32;
        let mut frequencies = positions.graph().constant(Tensor::vector((0..pairs).map(frequency).collect()));
        if self.divisors {
            frequencies = frequencies / params.get(DIVISORS, &[pairs])?;
        }
        let angles = positions.cast(DType::F32).unsqueeze(1) * frequencies;
        Ok(Rotation { cos: angles.cos(), sin: angles.sin(), adjacent: self.adjacent })
    }
}

impl Scaling {
    const NONE: Self = Self::Linear { factor: 1.0 };

    fn apply(self, frequency: f64) -> f64 {
        match self {
            Self::Linear { factor } => frequency / factor,
            Self::Llama3 { factor, low, high, context } => {
                let kept = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            }
        }
    }
}

impl<'g> Rotation<'g> {
    pub fn apply(self, heads: Value<'g>) -> Value<'g> {
        heads.rope(self.cos, self.sin, self.adjacent)
    }
}
