//! The one decoder, of which every family of language models is a configuration.

mod config;
mod names;
mod rope;

use frit_base::Result;
use frit_ir::step::{LOGITS, Step};
use frit_ir::{Attention, DType, Graph, Tensor, Value, dims};
use frit_package::{Entry, Lineage, Package, splice};

pub use self::config::{Activation, Biases, Config, DeltaNet, Experts, Layer, Mixer, Norm, check_heads};
pub use self::names::{Names, Parts};
pub use self::rope::Rope;
use self::rope::Rotation;
use crate::params::Params;
use crate::store::Store;

/// What a delta net adds to the squared length of its queries and keys.
const LENGTH_EPSILON: f32 = 1e-6;

/// The package of a decoder, which must use every tensor in `store`.
pub fn build(config: &Config, names: &Names, mut store: Store) -> Result<Package> {
    config.check()?;
    store.retain(|name| !(config.is_spare)(name));
    let (embedding, head) = names.tables(config.tied, &mut store);
    let graph = Graph::new();
    let (step, params) =
        (Step::new(&graph), Params::new(&graph, store, config.transposed.then_some(names.layers.as_str())));
    let tables = |rope: Option<Rope>| graph.scope("rope", || rope.map(|it| it.rotation(step.positions, &params)));
    let rotation = tables(config.rope).transpose()?;
    let window_rotation = tables(config.window_rope).transpose()?.or(rotation);
    let decoder = Decoder { config, names, graph: &graph, step, rotation, window_rotation, params };
    graph.output(LOGITS, decoder.logits(embedding, head)?);
    let weights = decoder.params.finish()?;
    let tables = weights.keys().filter(|name| *name == rope::DIVISORS).cloned().collect();
    Ok(Package {
        lineage: Lineage { tables, ..Lineage::default() },
        weights,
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
    rotation: Option<Rotation<'g>>,
    window_rotation: Option<Rotation<'g>>,
    params: Params<'g>,
}

impl<'g> Decoder<'g> {
    fn logits(&self, embedding: &str, head: &str) -> Result<Value<'g>> {
        let mut x = self.graph.scope("embedding", || self.embedding(embedding))?;
        for layer in 0..self.config.layers.len() {
            x = self.graph.scope(&format!("layer{layer}"), || self.layer(x, layer))?;
        }
        self.graph.scope("head", || {
            let logits = self.params.linear(self.norm(x, &self.names.norm)?, head, self.config.vocab, false)?;
            Ok(self.config.logit_cap.map_or(logits, |cap| (logits / cap).tanh() * cap))
        })
    }

    fn embedding(&self, table: &str) -> Result<Value<'g>> {
        let Config { vocab, context, width, embedding_scale, rope, .. } = *self.config;
        let table = self.params.get(&format!("{table}.weight"), &[vocab, width])?;
        let mut x = table.gather(0, self.step.tokens).named("token embedding");
        if embedding_scale != 1.0 {
            x = x * embedding_scale;
        }
        if self.config.splices {
            let [places, given] = splice::INPUTS;
            let places = self.graph.input(places, DType::I64, [given]);
            x = x.scatter(places, self.graph.input(given, DType::F32, dims![given, width]), None);
        }
        if rope.is_none() {
            let table = self.params.get(&format!("{}.weight", self.names.positions), &[context, width])?;
            x = x + table.gather(0, self.step.positions).named("position embedding");
        }
        Ok(x)
    }

    fn layer(&self, x: Value<'g>, layer: usize) -> Result<Value<'g>> {
        let (Layer { mixer, experts }, parts) = (self.config.layers[layer], &self.config.parts);
        let name = |part| self.names.in_layer(layer, part);
        let post_norm = |y, part| if self.config.post_norms { self.norm(y, &name(part)) } else { Ok(y) };
        let x = self.graph.scope("attention", || {
            let h = self.norm(x, &name(parts.mixer_norm))?;
            let y = match mixer {
                Mixer::Attention => self.attention(h, layer, None, self.rotation),
                Mixer::Window(window) => self.attention(h, layer, Some(window), self.window_rotation),
                Mixer::DeltaNet(net) => self.delta_net(h, layer, net),
            };
            Result::<_>::Ok(self.wanted(x, layer) + post_norm(y?, parts.mixer_post_norm)?)
        })?;
        self.graph.scope("mlp", || {
            let h = self.norm(x, &name(parts.mlp_norm))?;
            let y = experts.map_or_else(|| self.mlp(h, layer), |experts| self.experts(h, layer, experts));
            Ok(x + post_norm(y?, parts.mlp_post_norm)?)
        })
    }

    fn attention(
        &self,
        h: Value<'g>,
        layer: usize,
        window: Option<usize>,
        rotation: Option<Rotation<'g>>,
    ) -> Result<Value<'g>> {
        let Config { width, heads, kv_heads, head_dim, gated_attention: gated, biases, .. } = *self.config;
        let (parts, name) = (&self.config.parts, |part| self.names.in_layer(layer, part));
        let (queries, keys) = (heads * head_dim, kv_heads * head_dim);
        let fused = [(parts.query, if gated { 2 * queries } else { queries }), (parts.key, keys), (parts.value, keys)];
        self.unfuse(layer, parts.qkv, &fused, 1)?;
        if gated {
            self.unfuse(layer, parts.query, &[(parts.query, head_dim), (parts.query_gate, head_dim)], heads)?;
        }

        let project = |part, size| self.params.linear(h, &name(part), size, biases.qkv);
        let (q, k, v) = (project(parts.query, queries)?, project(parts.key, keys)?, project(parts.value, keys)?);
        let gate = gated.then(|| project(parts.query_gate, queries).map(Value::sigmoid)).transpose()?;
        let [mut q, mut k, v] = [q, k, v].map(|x| split_heads(x, head_dim));
        if self.config.head_norms {
            (q, k) = (self.norm(q, &name(parts.query_norm))?, self.norm(k, &name(parts.key_norm))?);
        }
        if let Some(rotation) = rotation {
            (q, k) = (rotation.apply(q), rotation.apply(k));
        }

        let cache = self.graph.cache(&format!("layer{layer}"), kv_heads, head_dim, head_dim);
        let options = Attention::causal(self.config.attention_scale).window(window);
        let mixed = join_heads(cache.attend(q, k, v, self.step.segments, options));
        let mixed = gate.map_or(mixed, |gate| mixed * gate);
        self.params.linear(self.wanted(mixed, layer), &name(parts.output), width, biases.output)
    }

    /// Yang, Kautz and Hatamizadeh's gated delta network.
    fn delta_net(&self, h: Value<'g>, layer: usize, net: DeltaNet) -> Result<Value<'g>> {
        let DeltaNet { key_heads, key_dim, value_heads: heads, value_dim, taps, tiled, log_rates } = net;
        let (parts, name) = (&self.config.parts.delta, |part| self.names.in_layer(layer, part));
        let (keys, values, segments) = (key_heads * key_dim, heads * value_dim, self.step.segments);
        let channels = 2 * keys + values;
        self.unfuse(layer, parts.qkv_gate, &[(parts.qkv, channels), (parts.gate, values)], 1)?;
        self.unfuse(layer, parts.beta_alpha, &[(parts.beta, heads), (parts.alpha, heads)], 1)?;

        let project = |part, size| self.params.linear(h, &name(part), size, false);
        let (qkv, gate) = (project(parts.qkv, channels)?, project(parts.gate, values)?.silu());
        let beta = project(parts.beta, heads)?.sigmoid();
        let step = (project(parts.alpha, heads)? + self.params.get(&name(parts.step_bias), &[heads])?).softplus();
        let rate = self.params.get(&name(parts.rate), &[heads])?;
        let decay = (step * if log_rates { -rate.exp() } else { rate }).exp();

        let filters = self.params.filters(&name(parts.convolution), channels, taps)?;
        let qkv = qkv.causal_conv(&format!("layer{layer}.window"), filters, segments).silu();
        let [q, k] = [0, keys].map(|start| split_heads(qkv.slice(1, start, keys), key_dim));
        let v = split_heads(qkv.slice(1, 2 * keys, values), value_dim);
        let (q, k) = (with_length(q, key_dim, (key_dim as f32).sqrt().recip()), with_length(k, key_dim, 1.0));
        let recalled = q.delta_rule(&format!("layer{layer}.memory"), k, v, decay, beta, tiled, segments);

        let gain = self.params.get(&format!("{}.weight", name(parts.norm)), &[value_dim])?;
        let mixed = join_heads(recalled.rms_norm(gain, self.config.epsilon)) * gate;
        self.params.linear(self.wanted(mixed, layer), &name(parts.output), self.config.width, false)
    }

    fn mlp(&self, h: Value<'g>, layer: usize) -> Result<Value<'g>> {
        let Config { width, mlp_width, activation, biases, ref parts, .. } = *self.config;
        self.unfuse(layer, parts.gate_up, &[(parts.gate, mlp_width), (parts.up, mlp_width)], 1)?;
        let project = |x, part, size| self.params.linear(x, &self.names.in_layer(layer, part), size, biases.mlp);
        let inner = if self.config.gated_mlp {
            activation.apply(project(h, parts.gate, mlp_width)?) * project(h, parts.up, mlp_width)?
        } else {
            activation.apply(project(h, parts.up, mlp_width)?)
        };
        project(inner, parts.down, width)
    }

    fn experts(&self, h: Value<'g>, layer: usize, experts: Experts) -> Result<Value<'g>> {
        let (Experts { count, width: inner, .. }, Config { width, activation, .. }) = (experts, self.config);
        let (parts, name) = (&self.config.parts.experts, |part| self.names.in_layer(layer, part));
        let halves = [parts.gate, parts.up].map(|part| (name(part), inner));
        self.params.unfuse(&name(parts.gate_up), &halves, 1, &[count], *width)?;

        let scores = self.params.linear(h, &name(parts.router), count, false)?.softmax();
        let chosen = scores.argsort(true).slice(1, 0, experts.chosen);
        let shares = scores.pick(chosen);
        let shares = if experts.normalized { shares / shares.sum(1) } else { shares };

        let (h, project) = (h.unsqueeze(1), |x, part, size| self.params.routed(x, &name(part), chosen, count, size));
        let hidden = activation.apply(project(h, parts.gate, inner)?) * project(h, parts.up, inner)?;
        Ok((project(hidden, parts.down, *width)? * shares.unsqueeze(2)).sum(1).squeeze(1))
    }

    fn norm(&self, x: Value<'g>, name: &str) -> Result<Value<'g>> {
        let (epsilon, width) = (self.config.epsilon, self.params.width(x)?);
        let gain = self.params.get(&format!("{name}.weight"), &[width])?;
        Ok(match self.config.norm {
            Norm::Rms => x.rms_norm(gain, epsilon),
            Norm::RmsPlusOne => x.rms_norm(gain + 1.0, epsilon),
            Norm::Layer => x.layer_norm(gain, self.params.get(&format!("{name}.bias"), &[width])?, epsilon),
        })
    }

    /// See [`Params::unfuse`]; this is for projections of the residual stream.
    fn unfuse(&self, layer: usize, fused: &str, parts: &[(&str, usize)], rounds: usize) -> Result<()> {
        let parts: Vec<_> = parts.iter().map(|&(part, rows)| (self.names.in_layer(layer, part), rows)).collect();
        self.params.unfuse(&self.names.in_layer(layer, fused), &parts, rounds, &[], self.config.width)
    }

    /// After the last layer's mixer no token reads another, so only the rows that need logits go on.
    fn wanted(&self, x: Value<'g>, layer: usize) -> Value<'g> {
        if layer + 1 == self.config.layers.len() { x.gather(0, self.step.rows) } else { x }
    }
}

fn split_heads(x: Value<'_>, width: usize) -> Value<'_> {
    x.reshape(dims![x.dim(0), x.dim(1) / width, width])
}

fn join_heads(x: Value<'_>) -> Value<'_> {
    x.reshape([x.dim(0), x.dim(1) * x.dim(2)])
}

/// Rows of `width` elements, each scaled to a Euclidean `length`.
fn with_length(x: Value<'_>, width: usize, length: f32) -> Value<'_> {
    let gain = Tensor::vector(vec![length / (width as f32).sqrt(); width]);
    x.rms_norm(x.graph().constant(gain), LENGTH_EPSILON / width as f32)
}
