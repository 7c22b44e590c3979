//! The composite ops, and the state that they use.

use crate::{Attention, Graph, Op, State, StateKind, Storage, Value};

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
        states.push(State { name, kind, shape, storage: Storage::default() });
        states.len() - 1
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

    /// Rotary position embedding of `[tokens, heads, width]`, by tables of `[tokens, pairs]`.
    /// An element pairs with its neighbour if `adjacent`, else with the one `pairs` further on.
    #[track_caller]
    pub fn rope(self, cos: Self, sin: Self, adjacent: bool) -> Self {
        self.then(Op::Rope { adjacent }, &[cos, sin])
    }

    /// Attention of these queries to `k` and `v`, all `[tokens, heads, width]`, within segments of the
    /// given lengths. `bias` is added to the scores, which are `[heads, queries, keys]`.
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
}
