//! Layers that carry a state through time. What does not depend on the state is done once, outside the loop.

use frit_base::{Result, bail, ensure};
use frit_ir::{DType, Dim, Value, dims};

use super::Rule::{self, Many};
use super::common::{choice, dims_from, flatten_from, flip, repeat_each, widen};
use super::elementwise::{elu, hard_sigmoid, leaky_relu, softsign, thresholded_relu};
use super::rearrange::reverse_each;
use crate::onnx::node::{Node, move_axis};

pub const OPS: &[(&str, Rule)] = &[
    ("RNN", Many(|n| layer(n, Kind::Plain))),
    ("GRU", Many(|n| layer(n, Kind::Gru { reset_last: n.get("linear_before_reset", false)? }))),
    ("LSTM", Many(|n| layer(n, Kind::Lstm { coupled: n.get("input_forget", false)? }))),
    ("LinearAttention", Many(linear_attention)),
];

/// Goes along the first axis of the `sequences`. From the states, an entry of each sequence and the `shared` values,
/// `step` gives the next states and then `outputs` more values. It ends with the last states and those values, stacked.
fn over_time<'g>(
    n: &Node<'g>,
    [states, sequences, shared]: [&[Value<'g>]; 3],
    outputs: usize,
    step: impl for<'b> FnOnce([&[Value<'b>]; 3]) -> Vec<Value<'b>>,
) -> Vec<Value<'g>> {
    let (first, steps) = (n.graph.size(0), sequences[0].dim(0));
    let trips = n.scope.site.symbols().fresh("trips");
    let arguments = [&[first], states, sequences, shared].concat();
    let results = n.graph.scan(first.less(steps.clone()), &arguments, &trips, outputs, |arguments| {
        let (time, (own, rest)) = (arguments[0], arguments[1..].split_at(states.len()));
        let (whole, shared) = rest.split_at(sequences.len());
        let entries: Vec<_> = whole.iter().map(|sequence| sequence.gather(0, time)).collect();
        [vec![(time + 1).less(steps.clone()), time + 1], step([own, &entries, shared])].concat()
    });
    let (last, stacked) = results[1..].split_at(states.len());
    let timed = stacked.iter().map(|&output| output.conform([dims![&steps], dims_from(output, 1)].concat()));
    last.iter().copied().chain(timed).collect()
}

#[derive(Clone, Copy)]
enum Kind {
    Plain,
    Gru { reset_last: bool },
    Lstm { coupled: bool },
}

impl Kind {
    /// The number of gates, and the default activations.
    fn layout(self) -> (usize, &'static [&'static str]) {
        match self {
            Self::Plain => (1, &["Tanh"]),
            Self::Gru { .. } => (3, &["Sigmoid", "Tanh"]),
            Self::Lstm { .. } => (4, &["Sigmoid", "Tanh", "Tanh"]),
        }
    }
}

type Formula = for<'b> fn(Value<'b>, [f32; 2]) -> Value<'b>;

/// Each activation's name, the defaults of the parameters that it takes, and its formula.
const ACTIVATIONS: &[(&str, &[f32], Formula)] = &[
    ("Relu", &[], |x, _| x.relu()),
    ("Tanh", &[], |x, _| x.tanh()),
    ("Sigmoid", &[], |x, _| x.sigmoid()),
    ("Softsign", &[], |x, _| softsign(x)),
    ("Softplus", &[], |x, _| x.softplus()),
    ("Elu", &[1.0], |x, [alpha, _]| elu(x, alpha)),
    ("LeakyRelu", &[0.01], |x, [alpha, _]| leaky_relu(x, alpha)),
    ("ThresholdedRelu", &[1.0], |x, [alpha, _]| thresholded_relu(x, alpha)),
    ("Affine", &[1.0, 0.0], |x, [alpha, beta]| x * alpha + beta),
    ("ScaledTanh", &[1.0, 1.0], |x, [alpha, beta]| (x * beta).tanh() * alpha),
    ("HardSigmoid", &[0.2, 0.5], |x, [alpha, beta]| hard_sigmoid(x, alpha, beta)),
];

/// The activations of all directions. Each takes the next alpha and beta, if it has use for them.
fn activations(n: &Node<'_>, defaults: Vec<&'static str>) -> Result<Vec<(Formula, [f32; 2])>> {
    let names = n.get("activations", defaults.clone())?;
    ensure!(names.len() >= defaults.len(), Graph, "it needs {} activations, not {}", defaults.len(), names.len());
    let mut given =
        [n.get("activation_alpha", Vec::<f32>::new())?, n.get("activation_beta", Vec::new())?].map(Vec::into_iter);
    let read = |name: &str| match ACTIVATIONS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) {
        Some(&(_, takes, formula)) => Ok((
            formula,
            [0, 1].map(|index| takes.get(index).map_or(0.0, |&default| given[index].next().unwrap_or(default))),
        )),
        None => bail!(Unsupported, "frit does not implement the activation '{name}'"),
    };
    names.into_iter().map(read).collect()
}

struct Cell<'a> {
    kind: Kind,
    activations: &'a [(Formula, [f32; 2])],
    clip: Option<f32>,
    width: Dim,
}

impl Cell<'_> {
    fn activate<'b>(&self, index: usize, x: Value<'b>) -> Value<'b> {
        let (formula, parameters) = self.activations[index];
        // The limit is on the gates, not on the memory.
        formula(self.clip.filter(|_| index < 2).map_or(x, |most| x.maximum(-most).minimum(most)), parameters)
    }

    /// The next states. `extra` is a GRU's recurrent bias or an LSTM's peepholes, if either is left to apply.
    fn step<'b>(
        &self,
        states: &[Value<'b>],
        x: Value<'b>,
        weights: Value<'b>,
        extra: Option<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let (hidden, width) = (states[0], &self.width);
        let gate = |gates: Value<'b>, index: usize| gates.slice(-1, width * index, width);
        match self.kind {
            Kind::Plain => vec![self.activate(0, x + hidden.linear(weights))],
            Kind::Gru { reset_last } => {
                let recalled = hidden.linear(if reset_last { weights } else { weights.slice(0, 0, width * 2) });
                let recalled = extra.map_or(recalled, |bias| recalled + bias);
                let [update, reset] = [0, 1].map(|index| self.activate(0, gate(x, index) + gate(recalled, index)));
                let past = match reset_last {
                    true => reset * gate(recalled, 2),
                    false => (reset * hidden).linear(weights.slice(0, width * 2, width)),
                };
                vec![(1.0 - update) * self.activate(1, gate(x, 2) + past) + update * hidden]
            }
            Kind::Lstm { coupled } => {
                let gates = x + hidden.linear(weights);
                let open = |index, memory: Value<'b>| {
                    let own = gate(gates, index);
                    self.activate(0, extra.map_or(own, |peepholes| own + gate(peepholes, index) * memory))
                };
                let input = open(0, states[1]);
                let forget = if coupled { 1.0 - input } else { open(2, states[1]) };
                let memory = forget * states[1] + input * self.activate(1, gate(gates, 3));
                vec![open(1, memory) * self.activate(2, memory), memory]
            }
        }
    }
}

fn layer<'g>(n: &Node<'g>, kind: Kind) -> Result<Vec<Value<'g>>> {
    let [input, forward, recurrent] = n.inputs()?;
    let directions: &[bool] =
        choice(n, "direction", &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])])?;
    let ((gates, defaults), count) = (kind.layout(), directions.len());
    let (activations, batch_axis) = (activations(n, defaults.repeat(count))?, usize::from(!n.get("layout", false)?));
    let width = n.find::<usize>("hidden_size")?.map_or_else(|| recurrent.dim(-1), Dim::from);
    let x = n.conform_axis(move_axis(widen(input), batch_axis, 1), 2, &forward.dim(2));
    let ([steps, batch, features], rows) = (n.shape(x)?, &width * gates);
    let lengths = n.optional(4).map(|lengths| n.conform(lengths.cast(DType::I64), &dims![&batch]));

    let mut results: Vec<Vec<Value<'g>>> = Vec::new();
    for (direction, &reverse) in directions.iter().enumerate() {
        let own = |all, shape: Vec<Dim>| {
            n.conform(widen(all), &[dims![count], shape].concat()).slice(0, direction, 1).squeeze(0)
        };
        let directed =
            |x| if reverse { lengths.map_or_else(|| flip(x, 0), |lengths| reverse_each(x, lengths)) } else { x };
        let initial = |index| match n.optional(index) {
            Some(state) => own(move_axis(state, batch_axis, 1), dims![&batch, &width]),
            None => n.full(x.dtype(), &dims![&batch, &width], 0.0),
        };
        let states: Vec<_> = (5..if gates == 4 { 7 } else { 6 }).map(initial).collect();
        let mut projected = x.linear(own(forward, dims![&rows, &features]));
        let mut extra = n.optional(7).map(|peepholes| own(peepholes, dims![&width * 3]));
        if let Some(biases) = n.optional(3).map(|biases| own(biases, dims![&rows * 2])) {
            let (outer, inner) = (biases.slice(0, 0, &rows), biases.slice(0, &rows, &rows));
            match kind {
                Kind::Gru { reset_last: true } => (projected, extra) = (projected + outer, Some(inner)),
                _ => projected = projected + (outer + inner),
            }
        }
        let is_live = lengths.map(|lengths| n.graph.iota(&steps).unsqueeze(1).less(lengths).unsqueeze(2));
        let sequences = [&[directed(projected)], is_live.as_slice()].concat();
        let weights = own(recurrent, dims![&rows, &width]);
        // As a constant of the body, the matrix can be laid out for the kernel once.
        let (known, shared) = (n.known(weights), [&[weights], extra.as_slice()].concat());
        let activations = &activations[direction * defaults.len()..];
        let cell = Cell { kind, activations, clip: n.find("clip")?, width: width.clone() };
        let mut own = over_time(n, [&states, &sequences, &shared], 1, |[states, entries, shared]| {
            let weights = known.map_or(shared[0], |known| shared[0].graph().constant(known));
            let next = cell.step(states, entries[0], weights, shared.get(1).copied());
            let Some(is_live) = entries.get(1) else { return [&next[..], &next[..1]].concat() };
            let kept = next.iter().zip(states).map(|(&next, &last)| is_live.select(next, last));
            kept.chain([is_live.select(next[0], 0)]).collect()
        });
        own.rotate_right(1);
        own[0] = directed(own[0]);
        results.push(own);
    }
    let joined = |index: usize| {
        let parts: Vec<_> = results.iter().map(|own| own[index].unsqueeze(-3)).collect();
        let all = parts[0].concat(&parts[1..], -3).cast(input.dtype());
        if batch_axis == 0 { move_axis(all, if index == 0 { 2 } else { 1 }, 0) } else { all }
    };
    Ok((0..results[0].len()).map(joined).collect())
}

fn linear_attention<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let [q, k, v] = n.inputs()?;
    let rules =
        [("gated_delta", (true, true)), ("gated", (true, false)), ("delta", (false, true)), ("linear", (false, false))];
    let (gated, delta) = choice(n, "update_rule", &rules)?;
    let is_complete = (gated, delta) == (n.optional(4).is_some(), n.optional(5).is_some());
    ensure!(is_complete, Graph, "it needs decay for a gated rule and beta for a delta rule, and neither otherwise");
    let (query_heads, key_heads) = (n.need::<usize>("q_num_heads")?, n.need::<usize>("kv_num_heads")?);
    let (heads, [batch, steps, _]) = (n.get("v_num_heads", 0usize)?.max(key_heads), n.shape(q)?);
    // Everything becomes `[time, batch, heads, rows, columns]`.
    let by_head = |x: Value<'g>, count: usize| {
        let split = n.reshape(x.cast(DType::F32), &dims![&batch, &steps, count, 1, x.dim(2) / count]);
        repeat_each(move_axis(split, 1, 0), 2, &(Dim::from(heads) / count).at_least(1))
    };
    let (keys, values, queries) = (by_head(k, key_heads), by_head(v, heads), by_head(q, query_heads));
    let queries = n.reshape(queries, &dims![&steps, &batch, heads, queries.dim(2) / heads, keys.dim(4)]);
    let mut sequences = vec![queries, keys, values];
    sequences.extend(n.optional(4).map(|decay| move_axis(by_head(decay, heads), 4, 3).exp()));
    if let Some(beta) = n.optional(5) {
        sequences.push(by_head(beta, n.fixed(&beta.dim(2))?));
    }
    let (shape, past) = (dims![&batch, heads, keys.dim(4), values.dim(4)], n.optional(3));
    let memory = past.map_or_else(|| n.full(DType::F32, &shape, 0.0), |past| n.conform(past.cast(DType::F32), &shape));

    let outputs = 1 + usize::from(n.wants(2));
    let results = over_time(n, [&[memory], &sequences, &[]], outputs, |[states, entries, _]| {
        let (q, k, v, beta) = (entries[0], entries[1], entries[2], entries[entries.len() - 1]);
        let decayed = if gated { states[0] * entries[3] } else { states[0] };
        let memory = decayed + move_axis(k, 3, 2) * if delta { (v - k.matmul(decayed)) * beta } else { v };
        [memory, q.matmul(memory), memory][..=outputs].to_vec()
    });
    let recalled = flatten_from(move_axis(results[1], 0, 1), 2);
    let y = match n.get("scale", 0.0f32)? {
        0.0 => recalled / n.graph.size(keys.dim(4)).cast(DType::F32).sqrt(),
        scale => recalled * scale,
    };
    let memories = [results[0]].into_iter().chain(results.get(2).map(|&all| move_axis(all, 0, 1)));
    Ok([y.cast(q.dtype())].into_iter().chain(memories.map(|memory| memory.cast(past.unwrap_or(q).dtype()))).collect())
}
