//! All that decides a decoder's arithmetic.

use frit_base::{Result, ensure};
use frit_ir::Value;

use super::{Parts, Rope};

const MAX_HEADS: usize = 1 << 12;
const MAX_HEAD_DIM: usize = 1 << 12;

#[derive(Clone, Debug)]
pub struct Config {
    pub vocab: usize,
    /// The most tokens in a sequence.
    pub context: usize,
    pub layers: Vec<Layer>,
    /// The width of the residual stream.
    pub width: usize,
    pub embedding_scale: f32,
    /// Whether a step may give rows that take the place of some tokens' embeddings.
    pub splices: bool,
    /// Without it, a table of positions is added to the embedding.
    pub rope: Option<Rope>,
    /// That of the layers with a window, if it differs.
    pub window_rope: Option<Rope>,

    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// What attention's scores are multiplied by.
    pub attention_scale: f32,
    /// Whether each query and key head goes through a norm.
    pub head_norms: bool,
    /// Whether each query head is followed by a gate for its result.
    pub gated_attention: bool,

    pub mlp_width: usize,
    pub activation: Activation,
    pub gated_mlp: bool,

    pub norm: Norm,
    /// What norms add to the mean square.
    pub epsilon: f32,
    /// Whether a block's result also goes through a norm, before it joins the residual stream.
    pub post_norms: bool,
    pub biases: Biases,
    /// Whether the embedding table serves as the head where there is no other.
    pub tied: bool,
    /// The bound that logits approach through `tanh`.
    pub logit_cap: Option<f32>,

    pub parts: Parts,
    /// Whether the layers' matrices are stored as `[inputs, outputs]`.
    pub transposed: bool,
    /// Whether a tensor is known to play no part.
    pub is_spare: fn(&str) -> bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Layer {
    pub mixer: Mixer,
    /// What takes the place of the MLP.
    pub experts: Option<Experts>,
}

/// How a layer lets a token read the ones before it.
#[derive(Clone, Copy, Debug, Default)]
pub enum Mixer {
    #[default]
    Attention,
    /// Attention to this many tokens, its own among them.
    Window(usize),
    DeltaNet(DeltaNet),
}

#[derive(Clone, Copy, Debug)]
pub struct DeltaNet {
    pub key_heads: usize,
    pub key_dim: usize,
    pub value_heads: usize,
    pub value_dim: usize,
    /// The length of the convolution.
    pub taps: usize,
    /// Whether value heads go through the key heads in turn. Otherwise neighbours share one.
    pub tiled: bool,
    /// Whether the rates of decay are stored as logarithms. Otherwise they are stored negated.
    pub log_rates: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Experts {
    pub count: usize,
    /// How many a token goes through.
    pub chosen: usize,
    pub width: usize,
    /// Whether the shares of the chosen are scaled to sum to one.
    pub normalized: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Norm {
    Rms,
    /// The stored gains are less by one.
    RmsPlusOne,
    Layer,
}

#[derive(Clone, Copy, Debug)]
pub enum Activation {
    Silu,
    Gelu,
    GeluTanh,
}

/// Which projections add a bias.
#[derive(Clone, Copy, Debug, Default)]
pub struct Biases {
    pub qkv: bool,
    pub output: bool,
    pub mlp: bool,
}

impl Config {
    /// Gives `mixer` to the layers whose numbers are `chosen`.
    pub fn set_mixer(&mut self, mixer: Mixer, chosen: impl Fn(usize) -> bool) {
        self.layers.iter_mut().enumerate().filter(|(index, _)| chosen(*index)).for_each(|(_, it)| it.mixer = mixer);
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { heads, kv_heads, head_dim, .. } = *self;
        check_heads(heads, kv_heads, head_dim)?;
        for &Rope { width, .. } in self.rope.iter().chain(&self.window_rope) {
            let fits = (1..=head_dim).contains(&width) && width.is_multiple_of(2);
            ensure!(fits, Format, "{width} of a head's {head_dim} elements cannot rotate in pairs");
        }
        for layer in &self.layers {
            if let Mixer::DeltaNet(net) = layer.mixer {
                check_heads(net.value_heads, net.key_heads, net.key_dim.max(net.value_dim))?;
            }
            if let Some(Experts { count, chosen, .. }) = layer.experts {
                ensure!(chosen <= count, Format, "a token cannot choose {chosen} of {count} experts");
            }
        }
        Ok(())
    }
}

pub fn check_heads(heads: usize, key_heads: usize, width: usize) -> Result<()> {
    ensure!(heads <= MAX_HEADS, Limit, "the model has {heads} heads, but the limit is {MAX_HEADS}");
    ensure!(width <= MAX_HEAD_DIM, Limit, "heads are {width} wide, but the limit is {MAX_HEAD_DIM}");
    ensure!(width > 0, Format, "the model has more heads than it is wide");
    ensure!(heads.is_multiple_of(key_heads), Format, "{heads} heads cannot share {key_heads} key heads evenly");
    Ok(())
}

impl Activation {
    pub fn apply(self, x: Value<'_>) -> Value<'_> {
        match self {
            Self::Silu => x.silu(),
            Self::Gelu => x.gelu(),
            Self::GeluTanh => x.gelu_tanh(),
        }
    }
}
