//! Rotary position embedding: how each format describes it, and its tables.

use std::f64::consts::TAU;

use frit_base::{Result, bail, ensure, unknown};
use frit_ir::{DType, Tensor, Value};

use crate::params::Params;
use crate::settings::Settings;
use crate::store::Store;

const DEFAULT_BASE: f64 = 10_000.0;
pub(super) const DIVISORS: &str = "rope_freqs.weight";

#[derive(Clone, Copy, Debug)]
pub struct Rope {
    pub base: f64,
    /// How many of a head's first elements turn.
    pub width: usize,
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
    /// Likewise, but evenly from pair to pair, and perhaps between `whole` pairs. Queries and keys grow by `gain`.
    Yarn { factor: f64, low: f64, high: f64, context: f64, whole: bool, gain: f64 },
}

/// The angles of a step's tokens.
#[derive(Clone, Copy)]
pub struct Rotation<'g> {
    cos: Value<'g>,
    sin: Value<'g>,
    adjacent: bool,
}

impl Rope {
    pub fn new(base: f64, width: usize) -> Self {
        Self { base, width, scaling: Scaling::NONE, adjacent: false, divisors: false }
    }

    pub fn adjacent(self) -> Self {
        Self { adjacent: true, ..self }
    }

    /// A checkpoint's settings, overridden by `rope_parameters` or the older `rope_scaling`.
    pub fn settings(settings: &Settings) -> Result<Settings> {
        settings.clone().with_nested("rope_parameters")?.with_nested("rope_scaling")
    }

    pub fn from_checkpoint(settings: &Settings, head_dim: usize) -> Result<Self> {
        let settings = Self::settings(settings)?;
        ["full_attention", "sliding_attention"].into_iter().try_for_each(|key| settings.refuse(key))?;
        settings.only("rope_interleaved", false)?;
        let kind: Option<String> = settings.get("rope_type")?.or(settings.get("type")?);
        let number = |key| settings.require_positive(key);
        let scaling = match kind.as_deref() {
            None => settings.only("factor", 1.0).map(|()| Scaling::NONE)?,
            Some("default" | "mrope") => Scaling::NONE,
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
            Some("yarn") => Scaling::yarn_from_checkpoint(&settings)?,
            Some(other) => {
                bail!(Unsupported, "{}", unknown("RoPE scaling type", other, ["default", "linear", "llama3", "yarn"]))
            }
        };
        let width = (head_dim as f64 * settings.positive("partial_rotary_factor")?.unwrap_or(1.0)) as usize;
        Ok(Self { scaling, ..Self::new(settings.positive("rope_theta")?.unwrap_or(DEFAULT_BASE), width) })
    }

    pub fn from_gguf(settings: &Settings, store: &Store, head_dim: usize) -> Result<Self> {
        settings.only("rope.scaling.alpha", 0.0)?;
        settings.only("rope.scaling.attn_factor", 1.0)?;
        // llama.cpp reads a factor of zero as none.
        let key = ["rope.scaling.factor", "rope.scale_linear"].into_iter().find(|&key| settings.0.contains_key(key));
        let factor = key.filter(|&key| settings.0[key] != 0.0).map_or(Ok(1.0), |key| settings.require_positive(key))?;
        let scaling = match settings.get::<String>("rope.scaling.type")?.as_deref() {
            Some("none") => Scaling::NONE,
            None | Some("linear") => Scaling::Linear { factor },
            Some("yarn") => Scaling::yarn_from_gguf(settings, factor)?,
            Some(other) => bail!(Unsupported, "{}", unknown("RoPE scaling type", other, ["none", "linear", "yarn"])),
        };
        let base = settings.positive("rope.freq_base")?.unwrap_or(DEFAULT_BASE);
        let width = settings.size("rope.dimension_count")?.unwrap_or(head_dim);
        Ok(Self { scaling, divisors: store.has(DIVISORS), ..Self::new(base, width) })
    }

    /// The rotation at these `positions`.
    pub(super) fn rotation<'g>(&self, positions: Value<'g>, params: &Params<'g>) -> Result<Rotation<'g>> {
        let (pairs, frequency) = (self.width / 2, |pair| self.frequency(pair as f64) as f32);
        let mut frequencies = positions.graph().constant(Tensor::vector((0..pairs).map(frequency).collect()));
        if self.divisors {
            frequencies = frequencies / params.get(DIVISORS, &[pairs])?;
        }
        let angles = positions.cast(DType::F32).unsqueeze(1) * frequencies;
        let [cos, sin] = [angles.cos(), angles.sin()].map(|table| match self.scaling {
            Scaling::Yarn { gain, .. } => table * gain as f32,
            _ => table,
        });
        Ok(Rotation { cos, sin, adjacent: self.adjacent })
    }

    fn frequency(&self, pair: f64) -> f64 {
        let pairs = (self.width / 2) as f64;
        let frequency = self.base.powf(-pair / pairs);
        let (factor, kept) = match self.scaling {
            Scaling::Linear { factor } => (factor, 0.0),
            Scaling::Llama3 { factor, low, high, context } => {
                (factor, (context * frequency / TAU - low) / (high - low))
            }
            Scaling::Yarn { factor, low, high, context, whole, .. } => {
                let [first, last] = [high, low].map(|turns| pairs * (context / (turns * TAU)).log(self.base));
                let (first, last) = if whole { (first.floor(), last.ceil()) } else { (first, last) };
                let (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
                (factor, 1.0 - (pair - first) / if first == last { 0.001 } else { last - first })
            }
        };
        let kept = kept.clamp(0.0, 1.0);
        frequency * (kept + (1.0 - kept) / factor)
    }
}

impl Scaling {
    const NONE: Self = Self::Linear { factor: 1.0 };

    fn yarn_from_checkpoint(settings: &Settings) -> Result<Self> {
        let longest = || settings.require_positive("max_position_embeddings");
        let context = settings.positive("original_max_position_embeddings")?.map_or_else(longest, Ok)?;
        let factor = settings.positive("factor")?.map_or_else(|| longest().map(|longest| longest / context), Ok)?;
        let gain = match [settings.get("mscale")?, settings.get("mscale_all_dim")?] {
            [Some(own), Some(all)] if own != 0.0 && all != 0.0 => yarn_gain(factor, own) / yarn_gain(factor, all),
            _ => yarn_gain(factor, 1.0),
        };
        Self::yarn(settings, factor, context, settings.positive("attention_factor")?.unwrap_or(gain))
    }

    fn yarn_from_gguf(settings: &Settings, factor: f64) -> Result<Self> {
        settings.only("rope.scaling.yarn_log_multiplier", 0.0)?;
        settings.only("rope.scaling.yarn_ext_factor", 1.0)?;
        let longest = || settings.require_positive("context_length");
        let context = settings.positive("rope.scaling.original_context_length")?.map_or_else(longest, Ok)?;
        let gain = settings.positive("rope.scaling.yarn_attn_factor")?.unwrap_or(yarn_gain(factor, 1.0));
        Self::yarn(&settings.under("rope.scaling.yarn_"), factor, context, gain)
    }

    fn yarn(settings: &Settings, factor: f64, context: f64, gain: f64) -> Result<Self> {
        let (low, high) =
            (settings.positive("beta_slow")?.unwrap_or(1.0), settings.positive("beta_fast")?.unwrap_or(32.0));
        Ok(Self::Yarn { factor, low, high, context, whole: settings.get("truncate")?.unwrap_or(true), gain })
    }
}

fn yarn_gain(factor: f64, strength: f64) -> f64 {
    1.0 + 0.1 * strength * factor.max(1.0).ln()
}

impl<'g> Rotation<'g> {
    pub fn apply(self, heads: Value<'g>) -> Value<'g> {
        heads.rope(self.cos, self.sin, self.adjacent)
    }
}
