//! Whisper: an encoder of a window of sound, and a decoder that attends to it.

mod config;
mod generation;
pub mod mel;

use frit_base::Result;
use frit_ir::step::Step;
use frit_ir::{Attention, DType, Dim, Graph, Op, Segments, Value, Window, dims};
use frit_package::hearing::{AUDIO, AUDIO_INPUTS, Hearing, LOGPROBS, SAMPLES};
use frit_package::{Entry, Package};

pub use self::config::Config;
use self::config::Stack;
pub use self::generation::hearing;
pub use self::mel::Mel;
use crate::params::Params;
use crate::store::Store;

const ENCODER: &str = "listen";
const DECODER: &str = "write";
const EPSILON: f32 = 1e-5;
const TOKENS: &str = "decoder.embed_tokens";
const HEAD: &str = "proj_out";

/// The package of a checkpoint, which must use every tensor in `store`.
pub fn build(config: &Config, mel: &Mel, hearing: Hearing, mut store: Store) -> Result<Package> {
    store.rename(|name| name.strip_prefix("model.").unwrap_or(name).into())?;
    store.retain(|name| !(config.tied && name.starts_with(HEAD)));
    let mut package = Package::default();
    for (name, store) in [(ENCODER, store.split_off("encoder.")), (DECODER, store)] {
        let graph = Graph::new();
        let network = Network { config, graph: &graph, params: Params::new(&graph, store, None) };
        if name == ENCODER { network.encoder(mel) } else { network.decoder() }?;
        package.weights.extend(network.params.finish()?);
        package.functions.insert(name.into(), graph.finish()?);
    }
    let entry = Entry::Transcribe { encoder: ENCODER.into(), decoder: DECODER.into(), hearing };
    package.entries.insert(entry.task().into(), entry);
    Ok(package)
}

struct Network<'g> {
    config: &'g Config,
    graph: &'g Graph,
    params: Params<'g>,
}

impl<'g> Network<'g> {
    fn encoder(&self, mel: &Mel) -> Result<()> {
        let (Config { width, frames, encoder: stack, .. }, graph) = (*self.config, self.graph);
        let features = graph.scope("mel", || mel.features(graph.input(SAMPLES, DType::F32, [mel.window])))?;
        let mut x = graph.scope("embedding", || {
            let x = self.convolve(self.convolve(features, "encoder.conv1", 1)?, "encoder.conv2", 2)?.squeeze(0);
            self.params.get("encoder.embed_positions.weight", &[frames, width]).map(|positions| x + positions)
        })?;
        let lengths = graph.scalar(DType::I64, frames as f64).unsqueeze(0);
        for layer in 0..stack.layers {
            let name = format!("encoder.layers.{layer}");
            x = graph.scope(&format!("layer{layer}"), || {
                let x = self.attention(x, None, &format!("{name}.self_attn"), stack, |q, k, v, scale| {
                    q.attention(k, v, lengths, lengths, None, Attention::full(scale))
                })?;
                self.mlp(x, &name, stack)
            })?;
        }
        graph.output(AUDIO, self.norm(x, "encoder.layer_norm")?);
        Ok(())
    }

    fn decoder(&self) -> Result<()> {
        let (Config { vocab, width, context, tied, decoder: stack, .. }, graph) = (*self.config, self.graph);
        let (step, audio) = (Step::new(graph), graph.input(AUDIO, DType::F32, dims!["frames", width]));
        let [slots, past, lengths, queries] = [1, 2, 3, 4].map(|at| graph.input(AUDIO_INPUTS[at], DType::I64, [1]));
        let mut x = graph.scope("embedding", || {
            let tokens = self.params.get(&format!("{TOKENS}.weight"), &[vocab, width])?.gather(0, step.tokens);
            let positions = self.params.get("decoder.embed_positions.weight", &[context, width])?;
            Result::<_>::Ok(tokens.named("token embedding") + positions.gather(0, step.positions))
        })?;
        for layer in 0..stack.layers {
            let (name, scope) = (format!("decoder.layers.{layer}"), format!("layer{layer}"));
            // A page has room for every cache, so text and audio share one, in different slots.
            let cache = graph.cache(&scope, stack.heads, width / stack.heads, width / stack.heads);
            x = graph.scope(&scope, || {
                let x = self.attention(x, None, &format!("{name}.self_attn"), stack, |q, k, v, scale| {
                    cache.attend(q, k, v, step.segments, Attention::causal(scale))
                })?;
                let x = self.attention(x, Some(audio), &format!("{name}.encoder_attn"), stack, |q, k, v, scale| {
                    let ([k, v], totals) = append(layer, [k, v], Segments { slots, past, lengths });
                    q.attention(k, v, queries, totals, None, Attention::full(scale))
                })?;
                self.mlp(x, &name, stack)
            })?;
        }
        graph.scope("head", || {
            let x = self.norm(x.gather(0, step.rows), "decoder.layer_norm")?;
            let logits = self.params.linear(x, if tied { TOKENS } else { HEAD }, vocab, false)?;
            let below = logits - logits.max(1);
            graph.output(LOGPROBS, below - below.exp().sum(1).log());
            Ok(())
        })
    }

    fn convolve(&self, x: Value<'g>, name: &str, stride: usize) -> Result<Value<'g>> {
        let (outputs, inputs) = (self.config.width, self.params.width(x)?);
        let weights = self.params.get(&format!("{name}.weight"), &[outputs, inputs, 3])?;
        let weights = weights.transpose([0, 2, 1]).reshape([outputs, 3 * inputs]);
        let y = x.conv(weights, &[Window::new(3).stride(stride).padding(1, 1)], 1).named(name);
        Ok((y + self.params.get(&format!("{name}.bias"), &[outputs])?).gelu())
    }

    /// A residual block in which `x` attends to `source`, or else to itself. `mix` takes q, k, v and the scale.
    fn attention(
        &self,
        x: Value<'g>,
        source: Option<Value<'g>>,
        name: &str,
        Stack { heads, .. }: Stack,
        mix: impl FnOnce(Value<'g>, Value<'g>, Value<'g>, f32) -> Value<'g>,
    ) -> Result<Value<'g>> {
        self.graph.scope(if source.is_some() { "cross_attention" } else { "attention" }, || {
            let (h, width) = (self.norm(x, &format!("{name}_layer_norm"))?, self.config.width);
            let project = |x, part: &str| self.params.linear(x, &format!("{name}.{part}_proj"), width, part != "k");
            let source = source.unwrap_or(h);
            let [q, k, v] = [project(h, "q")?, project(source, "k")?, project(source, "v")?]
                .map(|it| it.reshape([it.dim(0), heads.into(), Dim::from(width / heads)]));
            let mixed = mix(q, k, v, ((width / heads) as f32).sqrt().recip());
            Ok(x + project(mixed.reshape(x.shape()), "out")?)
        })
    }

    fn mlp(&self, x: Value<'g>, layer: &str, stack: Stack) -> Result<Value<'g>> {
        self.graph.scope("mlp", || {
            let h = self.norm(x, &format!("{layer}.final_layer_norm"))?;
            let h = self.params.linear(h, &format!("{layer}.fc1"), stack.mlp_width, true)?;
            Ok(x + self.params.linear(
                self.config.activation.apply(h),
                &format!("{layer}.fc2"),
                self.config.width,
                true,
            )?)
        })
    }

    fn norm(&self, x: Value<'g>, name: &str) -> Result<Value<'g>> {
        self.params.layer_norm(x, name, self.config.width, EPSILON)
    }
}

/// Appends keys and values to a layer's cache, and gives all that the slots then hold, and how many that is.
fn append<'g>(layer: usize, [k, v]: [Value<'g>; 2], segments: Segments<'g>) -> ([Value<'g>; 2], Value<'g>) {
    let (graph, states, Segments { slots, past, lengths }) = (k.graph(), [2 * layer, 2 * layer + 1], segments);
    let totals = graph.apply(Op::Append { state: states[0] }, &[k, slots, past, lengths]);
    graph.apply(Op::Append { state: states[1] }, &[v, slots, past, lengths]);
    let read = |state| graph.apply(Op::Read { state, size: format!("heard{layer}").into() }, &[slots, totals]);
    (states.map(read), totals)
}
