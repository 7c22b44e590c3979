//! The one decoder, of which every family of language models is a configuration.

mod config;
mod names;
mod params;
mod rope;

use frit_base::Result;
use frit_ir::step::{LOGITS, Step};
use frit_ir::{Attention, Dim, Graph, Value};
use frit_package::{Entry, Package};

pub use self::config::Config;
pub use self::names::Names;
use self::params::Params;
use self::rope::Rotation;
use crate::store::Store;

/// The package of a decoder, which must use every tensor in `store`.
pub fn build(config: &Config, names: &Names, mut store: Store) -> Result<Package> {
    config.check()?;
    let (embedding, head) = names.tables(config.tied, &mut store);
    let graph = Graph::new();
    let (step, params) = (Step::new(&graph), Params::new(&graph, store));
    let rotation = graph.scope("rope", || config.rope.rotation(step.positions, config.head_dim, &params))?;
    let decoder = Decoder { config, names, graph: &graph, step, rotation, params };
    graph.output(LOGITS, decoder.logits(embedding, head)?);
    Ok(Package {
        weights: decoder.params.finish()?,
        functions: [("step".into(), graph.finish()?)].into(),
        entries: [("generate".into(), Entry::Generate { function: "step".into(), context: config.context })].into(),
        ..Package::default()
    })
}

struct Decoder<'g> {
    config: &'g Config,
    names: &'g Names,
    graph: &'g Graph,
    step: Step<'g>,
    rotation: Rotation<'g>,
    params: Params<'g>,
}

impl<'g> Decoder<'g> {
    fn logits(&self, embedding: &str, head: &str) -> Result<Value<'g>> {
        let Config { vocab, width, layers, .. } = *self.config;
        let table = self.params.get(&format!("{embedding}.weight"), &[vocab, width])?;
        let mut x = self.graph.scope("embedding", || table.gather(0, self.step.tokens).named("token embedding"));
        for layer in 0..layers {
            x = self.graph.scope(&format!("layer{layer}"), || self.layer(x, layer))?;
        }
        self.graph.scope("head", || self.params.linear(self.norm(x, &self.names.norm)?, head, vocab, false))
    }

    fn layer(&self, x: Value<'g>, layer: usize) -> Result<Value<'g>> {
        let x = self.graph.scope("attention", || self.attention(x, layer))?;
        self.graph.scope("mlp", || self.mlp(x, layer))
    }

    fn attention(&self, x: Value<'g>, layer: usize) -> Result<Value<'g>> {
        let Config { width, heads, kv_heads, head_dim, window, biases, .. } = *self.config;
        let (parts, name) = (self.names.parts, |part| self.names.in_layer(layer, part));
        let h = self.norm(x, &name(parts.attention_norm))?;
        let project = |part, heads: usize| {
            let projected = self.params.linear(h, &name(part), heads * head_dim, biases.qkv)?;
            Result::<_>::Ok(projected.reshape([h.dim(0), heads.into(), head_dim.into()]))
        };
        let (q, k, v) = (project(parts.query, heads)?, project(parts.key, kv_heads)?, project(parts.value, kv_heads)?);
        let (q, k) = (self.rotation.apply(q), self.rotation.apply(k));

        let cache = self.graph.cache(&format!("layer{layer}"), kv_heads, head_dim, head_dim);
        let options = Attention::causal((head_dim as f32).sqrt().recip()).window(window);
        let mixed = cache.attend(q, k, v, self.step.segments, options).reshape([h.dim(0), Dim::from(heads * head_dim)]);

        let (x, mixed) = (self.wanted(x, layer), self.wanted(mixed, layer));
        Ok(x + self.params.linear(mixed, &name(parts.output), width, biases.output)?)
    }

    fn mlp(&self, x: Value<'g>, layer: usize) -> Result<Value<'g>> {
        let Config { width, mlp_width, biases, .. } = *self.config;
        let (parts, name) = (self.names.parts, |part| self.names.in_layer(layer, part));
        let h = self.norm(x, &name(parts.mlp_norm))?;
        let gate = self.params.linear(h, &name(parts.gate), mlp_width, biases.mlp)?;
        let up = self.params.linear(h, &name(parts.up), mlp_width, biases.mlp)?;
        Ok(x + self.params.linear(gate.silu() * up, &name(parts.down), width, biases.mlp)?)
    }

    fn norm(&self, x: Value<'g>, name: &str) -> Result<Value<'g>> {
        Ok(x.rms_norm(self.params.get(&format!("{name}.weight"), &[self.config.width])?, self.config.epsilon))
    }

    /// After the last layer's attention no token reads another, so only the rows that need logits go on.
    fn wanted(&self, x: Value<'g>, layer: usize) -> Value<'g> {
        if layer + 1 == self.config.layers { x.gather(0, self.step.rows) } else { x }
    }
}
