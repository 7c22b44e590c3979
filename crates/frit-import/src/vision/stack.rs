//! Layers that normalize before each part, as both of SigLIP's towers have.

use frit_base::Result;
use frit_ir::{Attention, Value, dims};
use serde_json::json;

use crate::decoder::Activation;
use crate::families::shared;
use crate::params::Params;
use crate::settings::Settings;

#[derive(Clone, Copy, Debug)]
pub struct Stack {
    pub width: usize,
    layers: usize,
    heads: usize,
    mlp_width: usize,
    activation: Activation,
    /// What norms add to the variance.
    epsilon: f32,
}

impl Stack {
    pub fn read(settings: &Settings) -> Result<Self> {
        let settings = settings.clone().with_defaults(json!({
            "hidden_size": 768, "num_attention_heads": 12, "num_hidden_layers": 12, "intermediate_size": 3072,
            "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6,
        }));
        let (width, heads) = shared::width_and_heads(&settings)?;
        Ok(Self {
            width,
            layers: shared::layers(settings.require_size("num_hidden_layers")?)?.len(),
            heads,
            mlp_width: settings.require_size("intermediate_size")?,
            activation: shared::activation(&settings, "hidden_act")?,
            epsilon: settings.require_positive("layer_norm_eps")? as f32,
        })
    }

    /// The rows `x`, which are sequences of these `lengths` end to end, through all layers.
    pub fn layers<'g>(&self, params: &Params<'g>, prefix: &str, x: Value<'g>, lengths: Value<'g>) -> Result<Value<'g>> {
        let graph = x.graph();
        let layer = |x: Value<'g>, name: String| {
            let x = graph.scope("attention", || {
                let rows = (self.norm(params, &format!("{name}.layer_norm1"), x)?, lengths);
                Result::<_>::Ok(self.attend(params, &format!("{name}.self_attn"), rows, rows)? + x)
            })?;
            graph.scope("mlp", || {
                let normed = self.norm(params, &format!("{name}.layer_norm2"), x)?;
                Ok(self.mlp(params, &format!("{name}.mlp"), normed)? + x)
            })
        };
        (0..self.layers).try_fold(x, |x, index| {
            graph.scope(&format!("layer{index}"), || layer(x, format!("{prefix}.encoder.layers.{index}")))
        })
    }

    /// What the rows that are `asking` find in those that are `asked`. Each come with their sequences' lengths.
    pub fn attend<'g>(
        &self,
        params: &Params<'g>,
        name: &str,
        (asking, query_lengths): (Value<'g>, Value<'g>),
        (asked, key_lengths): (Value<'g>, Value<'g>),
    ) -> Result<Value<'g>> {
        let head_dim = self.width / self.heads;
        let project = |x, part| params.linear(x, &format!("{name}.{part}_proj"), self.width, true);
        let [q, k, v] = [project(asking, "q")?, project(asked, "k")?, project(asked, "v")?];
        let [q, k, v] = [q, k, v].map(|it| it.reshape(dims![it.dim(0), self.heads, head_dim]));
        let options = Attention::full((head_dim as f32).sqrt().recip());
        project(q.attention(k, v, query_lengths, key_lengths, None, options).reshape(asking.shape()), "out")
    }

    pub fn mlp<'g>(&self, params: &Params<'g>, name: &str, x: Value<'g>) -> Result<Value<'g>> {
        let wide = params.linear(x, &format!("{name}.fc1"), self.mlp_width, true)?;
        params.linear(self.activation.apply(wide), &format!("{name}.fc2"), self.width, true)
    }

    pub fn norm<'g>(&self, params: &Params<'g>, name: &str, x: Value<'g>) -> Result<Value<'g>> {
        params.layer_norm(x, name, self.width, self.epsilon)
    }
}
