//! What each composite and each fusion means, in simpler ops.
//!
//! A decomposition is an op's definition, its oracle in tests, and every backend's fallback.

mod recurrent;
mod windows;

use frit_base::{Result, ensure, error};

use crate::{Attention, DType, Dim, Function, Graph, Member, Op, Segments, State, Tensor, Type, Value, dims};

impl Op {
    /// The op as a function of simpler ones, for inputs of these types; `None` for a primitive.
    pub fn decomposition(&self, inputs: &[&Type], states: &[State]) -> Result<Option<Function>> {
        let graph = Graph::from(Function::with_states(if self.uses_state() { states } else { &[] }));
        let named = inputs.iter().enumerate().map(|(index, ty)| graph.input(&index.to_string(), ty.dtype, &ty.shape));
        let inputs: Vec<Value<'_>> = named.collect();
        let outputs = match (self, inputs.as_slice()) {
            (Self::Elementwise { formula }, _) => graph.inline(formula, &inputs)?,
            (&Self::RmsNorm { epsilon }, &[x, gain]) => vec![normalized(x, epsilon) * gain],
            (&Self::LayerNorm { epsilon }, &[x, gain, bias]) => vec![normalized(x - x.mean(-1), epsilon) * gain + bias],
            (Self::Softmax, &[x]) => vec![softmax(x)],
            (Self::CrossEntropy, &[logits, labels]) => {
                let shifted = logits - logits.max(1).stop_gradient();
                vec![(shifted.exp().sum(1).log() - shifted.pick(labels.unsqueeze(1))).squeeze(1)]
            }
            (Self::Gradient { of, by }, _) => gradient(&graph, of, by, &inputs)?,
            (Self::Custom { op, attributes }, _) => {
                let Some(outputs) = op.decompose(&graph, &inputs, attributes)? else { return Ok(None) };
                outputs
            }
            (&Self::Hadamard { block }, &[x]) => vec![hadamard(x, block)],
            (&Self::Rope { adjacent }, &[x, cos, sin]) => vec![rope(x, cos, sin, adjacent)],
            (Self::Attention { options }, &[q, k, v, query_lengths, key_lengths, ref bias @ ..]) => {
                let visible = visible(options, q, k, query_lengths, key_lengths);
                let bias = bias.first().map(|&bias| flat_bias(bias, (q, query_lengths), (k, key_lengths)));
                vec![attention(q, k, v, options.scale, visible, bias)]
            }
            (Self::Conv { windows, groups }, &[x, weights]) => vec![windows::conv(x, weights, windows, *groups)],
            (Self::ConvTranspose { windows, groups }, &[x, weights]) => {
                vec![windows::conv_transpose(x, weights, windows, *groups)]
            }
            (Self::Pool { kind, windows }, &[x]) => vec![windows::pool(x, *kind, windows)],
            (Self::Project { norm, hadamard, members, gated }, _) => {
                project(&inputs, *norm, *hadamard, members, *gated)?
            }
            (Self::Convolve { windows, groups, member }, &[x, weights, ref rest @ ..]) => {
                let mut rest = rest.iter().copied();
                let mut next = || rest.next().ok_or_else(|| error!(Graph, "an input is missing"));
                vec![finish(x.conv(weights, windows, *groups), member, &mut next)?]
            }
            (&Self::CachedAttention { options, keys, values }, &[q, slots, lengths, totals]) => {
                let [k, v] = [keys, values]
                    .map(|state| graph.apply(Op::Read { state, size: "cached".into() }, &[slots, totals]));
                vec![q.attention(k, v, lengths, totals, None, options)]
            }
            (&Self::RoutedMatMul { int8 }, &[x, weights, chosen]) => {
                let inputs = [x.unsqueeze(2), weights.gather(0, chosen)];
                vec![graph.apply(Op::MatMul { transposed: true, int8 }, &inputs).squeeze(2)]
            }
            (Self::CausalConv, &[x, weights, window, lengths]) => recurrent::convolution(x, weights, window, lengths),
            (&Self::DeltaRule { tiled }, &[q, k, v, decay, beta, memory, lengths]) => {
                recurrent::delta_rule([q, k, v, decay, beta], memory, lengths, tiled)
            }
            (&Self::Quantize { axis }, &[x, scale, zero]) => {
                let steps = (x / along(scale, x, axis)).round().cast(DType::F64);
                vec![(steps + along(zero, x, axis).cast(DType::F64)).cast(zero.dtype())]
            }
            (&Self::Dequantize { axis }, &[codes, scale, zero]) => {
                let steps = codes.cast(DType::I64) - along(zero, codes, axis).cast(DType::I64);
                vec![steps.cast(scale.dtype()) * along(scale, codes, axis)]
            }
            (&Self::FakeQuantize { axis }, &[x, scale, zero]) => {
                let codes = graph.apply(Op::Quantize { axis }, &[x, scale, zero]);
                // An integer cannot carry a NaN, which must not vanish.
                vec![x.equal(x).select(graph.apply(Op::Dequantize { axis }, &[codes, scale, zero]), x)]
            }
            (&Self::CachedConv { state }, [own @ .., slots, past, lengths]) => {
                vec![graph.carry(
                    state,
                    Op::CausalConv,
                    own,
                    Segments { slots: *slots, past: *past, lengths: *lengths },
                )]
            }
            (&Self::CachedDeltaRule { state, tiled }, [own @ .., slots, past, lengths]) => {
                vec![graph.carry(
                    state,
                    Op::DeltaRule { tiled },
                    own,
                    Segments { slots: *slots, past: *past, lengths: *lengths },
                )]
            }
            _ if self.is_fused() => return Err(error!(Graph, "it does not take {} inputs", inputs.len())),
            _ => return Ok(None),
        };
        outputs.into_iter().enumerate().for_each(|(index, value)| graph.output(&index.to_string(), value));
        graph.into_body().map(Some)
    }
}

fn gradient<'g>(graph: &'g Graph, of: &Op, by: &[usize], inputs: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
    let (own, cotangents) = inputs.split_at(inputs.len() - of.results());
    let types: Vec<Type> = own.iter().map(|value| value.ty()).collect();
    let parts = of.decomposition(&types.iter().collect::<Vec<_>>(), &[])?.unwrap_or_default();
    let by: Vec<_> = by.iter().map(|&place| own[place]).collect();
    Ok(graph.vjp(&graph.inline(&parts, own)?, cotangents, &by))
}

/// Rows over their root mean square. Narrow floats are widened, since squares overflow them.
fn normalized(x: Value<'_>, epsilon: f32) -> Value<'_> {
    let wide = if x.dtype().size() < 4 { x.cast(DType::F32) } else { x };
    (wide / ((wide * wide).mean(-1) + epsilon).sqrt()).cast(x.dtype())
}

/// A scalar, or a vector shaped to broadcast along one axis of `x`.
pub(crate) fn along<'g>(value: Value<'g>, x: Value<'g>, axis: usize) -> Value<'g> {
    if value.shape().is_empty() {
        value
    } else {
        (axis + 1..x.shape().len()).fold(value, |value, _| value.unsqueeze(-1))
    }
}

fn softmax(x: Value<'_>) -> Value<'_> {
    let weights = (x - x.max(-1)).exp();
    weights / weights.sum(-1)
}

fn hadamard(x: Value<'_>, block: usize) -> Value<'_> {
    let entry = |at: usize| if ((at / block) & (at % block)).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
    let entries = (0..block * block).map(|at| entry(at) / (block as f64).sqrt());
    let matrix = x.graph().constant(Tensor::from_f64(x.dtype(), &[block, block], entries));
    x.reshape(dims![x.ty().count() / block, block]).linear(matrix).reshape(x.shape())
}

fn rope<'g>(x: Value<'g>, cos: Value<'g>, sin: Value<'g>, adjacent: bool) -> Value<'g> {
    let (tokens, heads, pairs) = (x.dim(0), x.dim(1), cos.dim(1));
    let (rotated, rest) = (x.slice(2, 0, &pairs * 2), x.slice(2, &pairs * 2, x.dim(2) - &pairs * 2));
    // An axis of two entries tells the members of a pair apart.
    let (axis, split) = if adjacent { (3, dims![&pairs, 2]) } else { (2, dims![2, &pairs]) };
    let paired = rotated.reshape([dims![&tokens, &heads], split].concat());
    let (a, b) = (paired.slice(axis, 0, 1), paired.slice(axis, 1, 1));
    let [cos, sin] = [cos, sin].map(|table| table.unsqueeze(1).unsqueeze(axis));
    let turned = (a * cos - b * sin).concat(&[b * cos + a * sin], axis);
    turned.reshape(rotated.shape()).concat(&[rest], 2)
}

/// For each token on the first axis of `x`: its segment, and how far it is from that segment's end.
fn places<'g>(x: Value<'g>, lengths: Value<'g>) -> (Value<'g>, Value<'g>) {
    let (token, ends) = (x.graph().iota(x.dim(0)), lengths.cumsum(0));
    let segment = ends.less_equal(token.unsqueeze(1)).cast(DType::I64).sum(1).squeeze(1);
    (segment, ends.gather(0, segment) - token)
}

/// Which keys each query sees.
fn visible<'g>(
    options: &Attention,
    q: Value<'g>,
    k: Value<'g>,
    query_lengths: Value<'g>,
    key_lengths: Value<'g>,
) -> Value<'g> {
    let ((query_segment, query_left), (key_segment, key_left)) = (places(q, query_lengths), places(k, key_lengths));
    let behind = key_left - query_left.unsqueeze(1);
    let mut visible = query_segment.unsqueeze(1).equal(key_segment);
    if options.causal {
        visible = visible & behind.greater_equal(0);
    }
    if let Some(window) = options.window {
        visible = visible & behind.abs().less(i64::try_from(window).unwrap_or(i64::MAX));
    }
    visible
}

/// A bias that broadcasts to `[heads, queries, keys]`. The queries and the keys come with their lengths.
fn flat_bias<'g>(bias: Value<'g>, queries: (Value<'g>, Value<'g>), keys: (Value<'g>, Value<'g>)) -> Value<'g> {
    let Ok([segments, heads, rows, columns]) = <[Dim; 4]>::try_from(bias.shape()) else { return bias };
    let [(segment, row), (_, column)] = [queries, keys].map(|(x, lengths)| {
        let (segment, left) = places(x, lengths);
        (segment, lengths.gather(0, segment) - left)
    });
    // The remainders broadcast the axes of size 1.
    let row = segment % segments.clone() * rows.clone() + row % rows.clone();
    let at = row.unsqueeze(1) * columns.clone() + column % columns.clone();
    bias.transpose([1, 0, 2, 3]).reshape([heads, segments * rows * columns]).gather(1, at)
}

fn attention<'g>(
    q: Value<'g>,
    k: Value<'g>,
    v: Value<'g>,
    scale: f32,
    visible: Value<'g>,
    bias: Option<Value<'g>>,
) -> Value<'g> {
    let (queries, heads, keys, groups) = (q.dim(0), q.dim(1), k.dim(0), k.dim(1));
    let by_group = |x: Value<'g>| x.reshape(dims![&groups, &heads / &groups, &queries, x.dim(2)]);
    let scores = by_group(q.transpose([1, 0, 2])).matmul(k.transpose([1, 2, 0]).unsqueeze(1));
    let scores = scores.reshape([&heads, &queries, &keys]) * scale;
    let scores = bias.map_or(scores, |bias| scores + bias);
    let weights = visible.select(visible.select(scores, f32::NEG_INFINITY).softmax(), 0.0);
    let mixed = by_group(weights).matmul(v.transpose([1, 0, 2]).unsqueeze(1));
    mixed.reshape([heads, queries, v.dim(2)]).transpose([1, 0, 2])
}

fn project<'g>(
    inputs: &[Value<'g>],
    norm: Option<f32>,
    hadamard: Option<usize>,
    members: &[Member],
    gated: bool,
) -> Result<Vec<Value<'g>>> {
    let mut inputs = inputs.iter().copied();
    let mut next = || inputs.next().ok_or_else(|| error!(Graph, "an input is missing"));
    let mut x = next()?;
    if let Some(epsilon) = norm {
        x = x.rms_norm(next()?, epsilon);
    }
    if let Some(block) = hadamard {
        x = (x * next()?).hadamard(block);
    }
    let mut results = Vec::new();
    for member in members {
        let sums = x.graph().apply(Op::MatMul { transposed: true, int8: member.int8 }, &[x, next()?]);
        results.push(finish(sums, member, &mut next)?);
    }
    ensure!(next().is_err() && (!gated || results.len() == 2), Graph, "the inputs do not match the members");
    Ok(if gated { vec![results[0] * results[1]] } else { results })
}

/// What follows a member's matmul. `next` gives its bias and its residual.
fn finish<'g>(mut y: Value<'g>, member: &Member, next: &mut impl FnMut() -> Result<Value<'g>>) -> Result<Value<'g>> {
    for (adds, activation) in [(member.bias, member.activation), (member.residual, member.last)] {
        if adds {
            y = y + next()?;
        }
        if let Some(kind) = activation {
            y = y.graph().apply(Op::Unary { kind }, &[y]);
        }
    }
    Ok(y)
}
