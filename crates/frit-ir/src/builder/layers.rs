//! The composite ops, and the state that they use.

use crate::{Attention, Dim, Graph, Op, Reduction, State, StateKind, Storage, Value, Weight, Window};

/// How a flat token axis divides into sequences. Each field is an `i64` vector with an entry for each.
#[derive(Clone, Copy, Debug)]
pub struct Segments<'g> {
    /// Where the session keeps the sequence's state.
    pub slots: Value<'g>,
    /// How many of the slot's tokens come before the new ones.
    pub past: Value<'g>,
    /// How many tokens are new.
    pub lengths: Value<'g>,
}

/// The keys and values that one attention layer keeps between runs.
#[derive(Clone, Copy, Debug)]
pub struct Cache<'g> {
    graph: &'g Graph,
    keys: usize,
    values: usize,
}

impl Graph {
    /// Declares a cache with `heads` keys of `key_width`, and as many values of `value_width`, for each token.
    pub fn cache(&self, name: &str, heads: usize, key_width: usize, value_width: usize) -> Cache<'_> {
        let keys = self.state(format!("{name}.keys"), StateKind::Keys, vec![heads, key_width]);
        let values = self.state(format!("{name}.values"), StateKind::Values, vec![heads, value_width]);
        Cache { graph: self, keys, values }
    }

    fn state(&self, name: String, kind: StateKind, shape: Vec<usize>) -> usize {
        let states = &mut self.0.borrow_mut().function.states;
        let storage = if kind == StateKind::Recurrent { Storage::F32 } else { Storage::default() };
        states.push(State { name, kind, shape, storage });
        states.len() - 1
    }

    /// Applies a recurrent op to its `own` inputs and to a state of the session, which it then replaces.
    #[track_caller]
    pub(crate) fn carry<'g>(&'g self, state: usize, op: Op, own: &[Value<'g>], segments: Segments<'g>) -> Value<'g> {
        let Segments { slots, past, lengths } = segments;
        let before = self.apply(Op::Load { state }, &[slots, past]);
        let results = self.apply_many(op, &[own, &[before, lengths]].concat(), 2);
        self.apply(Op::Store { state }, &[results[1], slots, past, lengths]);
        results[0]
    }
}

impl<'g> Cache<'g> {
    /// Appends the new tokens' `k` and `v`, and lets `q` attend to all that their sequences hold.
    /// All three are `[tokens, heads, width]`.
    #[track_caller]
    pub fn attend(
        self,
        q: Value<'g>,
        k: Value<'g>,
        v: Value<'g>,
        segments: Segments<'g>,
        options: Attention,
    ) -> Value<'g> {
        let (Self { graph, keys, values }, Segments { slots, past, lengths }) = (self, segments);
        let size = format!("cached{}", keys / 2);
        let totals = graph.apply(Op::Append { state: keys }, &[k, slots, past, lengths]);
        graph.apply(Op::Append { state: values }, &[v, slots, past, lengths]);
        let k = graph.apply(Op::Read { state: keys, size: size.as_str().into() }, &[slots, totals]);
        let v = graph.apply(Op::Read { state: values, size: size.as_str().into() }, &[slots, totals]);
        q.attention(k, v, lengths, totals, None, options)
    }
}

impl Value<'_> {
    /// Each row over its root mean square, times `gain`.
    #[track_caller]
    pub fn rms_norm(self, gain: Self, epsilon: f32) -> Self {
        self.then(Op::RmsNorm { epsilon }, &[gain])
    }

    /// Each row brought to mean 0 and variance 1, times `gain`, plus `bias`.
    #[track_caller]
    pub fn layer_norm(self, gain: Self, bias: Self, epsilon: f32) -> Self {
        self.then(Op::LayerNorm { epsilon }, &[gain, bias])
    }

    /// The softmax of each row.
    #[track_caller]
    pub fn softmax(self) -> Self {
        self.then(Op::Softmax, &[])
    }

    /// For each row of these logits, minus the logarithm of the probability that its softmax gives its `i64` label.
    #[track_caller]
    pub fn cross_entropy(self, labels: Self) -> Self {
        self.then(Op::CrossEntropy, &[labels])
    }

    /// Rotates each `block` elements of a row by a Hadamard matrix, which spreads outliers. It is its own inverse.
    #[track_caller]
    pub fn hadamard(self, block: usize) -> Self {
        self.then(Op::Hadamard { block }, &[])
    }

    /// Rotary position embedding of `[tokens, heads, width]`, by tables of `[tokens, pairs]`.
    /// An element pairs with its neighbour if `adjacent`, else with the one `pairs` further on.
    #[track_caller]
    pub fn rope(self, cos: Self, sin: Self, adjacent: bool) -> Self {
        self.then(Op::Rope { adjacent }, &[cos, sin])
    }

    /// Attention of these queries to `k` and `v`, all `[tokens, heads, width]`, within segments of the
    /// given lengths. `bias` is added to the scores, which are `[heads, queries, keys]`. If the segments are
    /// equally long, it may have four axes that broadcast to `[segments, heads, queries each, keys each]`.
    #[track_caller]
    pub fn attention(
        self,
        k: Self,
        v: Self,
        query_lengths: Self,
        key_lengths: Self,
        bias: Option<Self>,
        options: Attention,
    ) -> Self {
        self.then(Op::Attention { options }, &[&[k, v, query_lengths, key_lengths], bias.as_slice()].concat())
    }

    /// Convolves `[batch, space.., channels]` with `weights[outputs, taps * channels / groups]`. There is a window
    /// for each spatial axis, and the taps are in their row-major order.
    #[track_caller]
    pub fn conv(self, weights: Self, windows: &[Window], groups: usize) -> Self {
        self.then(Op::Conv { windows: windows.to_vec(), groups }, &[weights])
    }

    /// The transposed convolution of `[batch, space.., channels]` with `weights[taps * outputs, channels / groups]`.
    #[track_caller]
    pub fn conv_transpose(self, weights: Self, windows: &[Window], groups: usize) -> Self {
        self.then(Op::ConvTranspose { windows: windows.to_vec(), groups }, &[weights])
    }

    /// The sum or the maximum of each window of `[batch, space.., channels]`. Padding counts as nothing.
    #[track_caller]
    pub fn pool(self, kind: Reduction, windows: &[Window]) -> Self {
        self.then(Op::Pool { kind, windows: windows.to_vec() }, &[])
    }
}

impl<'g> Value<'g> {
    /// Each row of `[tokens, choices or 1, inputs]` through the expert that `chosen[tokens, choices]`
    /// names among `weights[experts, outputs, inputs]`.
    #[track_caller]
    pub fn routed_linear(self, weights: Self, chosen: Self) -> Self {
        self.then(Op::RoutedMatMul { int8: false }, &[weights, chosen])
    }

    /// [`routed_linear`](Self::routed_linear) with `value` as the weights; see [`linear_as`](Self::linear_as).
    #[doc(hidden)]
    #[track_caller]
    pub fn routed_linear_as(self, weights: Self, chosen: Self, value: &Weight) -> Self {
        self.then(Op::RoutedMatMul { int8: value.is_quantized() }, &[weights, chosen])
    }

    /// Convolves each channel of `[tokens, channels]` along its sequence with `weights[taps, channels]`,
    /// whose last tap meets the token itself. The earlier tokens are kept in a state called `name`.
    #[track_caller]
    pub fn causal_conv(self, name: &str, weights: Self, segments: Segments<'g>) -> Self {
        let state = self.recurrent_state(name, [weights.dim(0) - 1, self.dim(1)]);
        self.graph.carry(state, Op::CausalConv, &[self, weights], segments)
    }

    /// The gated delta rule for these queries, with its memory in a state called `name`.
    ///
    /// Queries and keys are `[tokens, groups, k]`, and values `[tokens, heads, n]`. `decay` is the
    /// factor by which the memory decays and `beta` the rate at which it learns, both `[tokens, heads]`.
    /// Neighbouring heads share a group, or if `tiled` the heads go through the groups in turn.
    #[track_caller]
    #[expect(clippy::too_many_arguments, reason = "the rule has five inputs")]
    pub fn delta_rule(
        self,
        name: &str,
        k: Self,
        v: Self,
        decay: Self,
        beta: Self,
        tiled: bool,
        segments: Segments<'g>,
    ) -> Self {
        let state = self.recurrent_state(name, [v.dim(1), k.dim(2), v.dim(2)]);
        self.graph.carry(state, Op::DeltaRule { tiled }, &[self, k, v, decay, beta], segments)
    }

    /// A size that is no number becomes zero, which the op that uses the state then refuses.
    fn recurrent_state<const N: usize>(self, name: &str, shape: [Dim; N]) -> usize {
        self.graph.state(name.into(), StateKind::Recurrent, shape.map(|dim| dim.as_size().unwrap_or(0)).to_vec())
    }

    /// A scalar scale needs no axis, so 0 passes even for a value that has none.
    #[track_caller]
    fn axis_of_scales(self, axis: isize) -> usize {
        if axis < 0 { self.axis(axis, 0) } else { axis as usize }
    }

    /// `round(self / scale) + zero`, saturated to the integer type of `zero`. The scale and the zero
    /// point are scalars, or vectors with an entry for each along `axis`.
    #[track_caller]
    pub fn quantize(self, scale: Self, zero: Self, axis: isize) -> Self {
        self.then(Op::Quantize { axis: self.axis_of_scales(axis) }, &[scale, zero])
    }

    /// `(self - zero) * scale`, which undoes [`quantize`](Self::quantize).
    #[track_caller]
    pub fn dequantize(self, scale: Self, zero: Self, axis: isize) -> Self {
        self.then(Op::Dequantize { axis: self.axis_of_scales(axis) }, &[scale, zero])
    }

    /// What is left of these floats after [`quantize`](Self::quantize) and [`dequantize`](Self::dequantize).
    /// Gradients pass straight through the elements that do not saturate, and the scale has one too.
    #[track_caller]
    pub fn fake_quantize(self, scale: Self, zero: Self, axis: isize) -> Self {
        self.then(Op::FakeQuantize { axis: self.axis_of_scales(axis) }, &[scale, zero])
    }
}
