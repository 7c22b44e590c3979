//! Attention and rotary embeddings, ONNX's own and ONNX Runtime's. Heads are `[batch, heads, tokens, width]` here.

use frit_base::{Result, bail, ensure};
use frit_ir::{Attention, DType, Dim, Value, dims};

use super::Rule::{self, Many, One};
use super::common::{
    flatten_before, flatten_from, leading, number, plus_input, rank, refuse_flags, refuse_inputs, repeat_each,
    trailing, widen,
};
use super::indexing::write_rows;
use super::linear::matmul;
use crate::onnx::node::{Node, move_axis};

pub const OPS: &[(&str, Rule)] = &[
    ("Attention", Many(attention)),
    ("RotaryEmbedding", One(|n| rotary_embedding(n, [n.input(1)?, n.input(2)?], n.optional(3)))),
    ("com.microsoft.RotaryEmbedding", One(runtime_rotary_embedding)),
    ("com.microsoft.Attention", Many(projected_attention)),
    ("com.microsoft.MultiHeadAttention", Many(multi_head_attention)),
    ("com.microsoft.GroupQueryAttention", Many(group_query_attention)),
];

const HIDDEN: f32 = f32::NEG_INFINITY;

/// `[batch, tokens, heads * width]` as heads.
fn split_heads<'g>(n: &Node<'g>, x: Value<'g>, heads: impl Into<Dim>) -> Result<Value<'g>> {
    let ([batch, tokens, all], heads) = (n.shape(x)?, heads.into());
    Ok(move_axis(n.reshape(x, &dims![batch, tokens, &heads, all / heads]), 2, 1))
}

fn join_heads(x: Value<'_>) -> Value<'_> {
    flatten_from(move_axis(x, 1, 2), 2)
}

/// Heads as the IR has them: `[tokens of all sequences, heads, width]`.
fn by_token(x: Value<'_>) -> Value<'_> {
    flatten_before(move_axis(widen(x), 1, 2), 2)
}

/// Undoes [`by_token`] for a result about the tokens of `like`.
fn by_head<'g>(x: Value<'g>, like: Value<'g>) -> Value<'g> {
    move_axis(x.reshape([like.dim(0), like.dim(2), x.dim(1), x.dim(2)]), 2, 1).cast(like.dtype())
}

/// Queries, keys, and what stands between their products and the softmax.
struct Scores<'a, 'g> {
    n: &'a Node<'g>,
    q: Value<'g>,
    k: Value<'g>,
    scale: f32,
    cap: f32,
    bias: Option<Value<'g>>,
    /// Whether the queries are the last keys, and see no later one.
    causal: bool,
}

impl<'a, 'g> Scores<'a, 'g> {
    fn new(n: &'a Node<'g>, q: Value<'g>, k: Value<'g>) -> Result<Self> {
        let ([batch, _, _, width], [_, groups, keys, _]) = (n.shape(q)?, n.shape(k)?);
        let scale = match n.get("scale", 0.0f32)? {
            0.0 => (n.fixed(&width)? as f32).sqrt().recip(),
            scale => scale,
        };
        let k = n.conform(k, &[batch, groups, keys, width]);
        Ok(Self { n, q, k, scale, cap: n.get("softcap", 0.0)?, bias: None, causal: false })
    }

    fn add(&mut self, bias: Value<'g>) {
        let whole = [self.q.dim(0), self.q.dim(1), self.q.dim(2), self.k.dim(2)];
        let bias = leading(bias.cast(widen(self.q).dtype()), 4);
        let shape: Vec<Dim> =
            bias.shape().into_iter().zip(whole).map(|(own, all)| if own == 1.into() { own } else { all }).collect();
        let bias = self.n.expand(bias, &shape);
        self.bias = Some(self.bias.map_or(bias, |earlier| earlier + bias));
    }

    fn show_only(&mut self, visible: Value<'g>) {
        self.add(visible.select(0.0, HIDDEN));
    }

    /// How far each key is behind each query, when the first query is at `first`.
    fn behind(&self, first: Value<'g>) -> Value<'g> {
        first + self.n.graph.iota(self.q.dim(2)).unsqueeze(1) - self.n.graph.iota(self.k.dim(2))
    }

    /// Hides later keys. `first` is the position of the first query.
    fn hide_future(&mut self, first: &Dim) {
        self.causal = self.bias.is_none() && first + self.q.dim(2) == self.k.dim(2);
        if !self.causal {
            self.show_only(self.behind(self.n.graph.size(first)).greater_equal(0));
        }
    }

    /// Which queries see no key, and so give zeros.
    fn blind(&self) -> Option<Value<'g>> {
        self.bias.map(|bias| bias.max(3).equal(HIDDEN))
    }

    /// The products, then capped, then biased, then as probabilities.
    fn stages(&self) -> [Value<'g>; 4] {
        let keys = repeat_each(widen(self.k), 1, &(self.q.dim(1) / self.k.dim(1)));
        let products = widen(self.q).linear(keys) * self.scale;
        let capped = if self.cap > 0.0 { (products / self.cap).tanh() * self.cap } else { products };
        let mut biased = self.bias.map_or(capped, |bias| capped + bias);
        if self.causal {
            biased = self.behind(self.n.graph.size(self.k.dim(2) - self.q.dim(2))).less(0).select(HIDDEN, biased);
        }
        [
            products,
            capped,
            biased,
            self.blind().map_or_else(|| biased.softmax(), |blind| blind.select(0, biased.softmax())),
        ]
    }

    fn attend(&self, v: Value<'g>) -> Value<'g> {
        let &Self { n, q, k, scale, .. } = self;
        let v = n.conform(v.cast(widen(q).dtype()), &[k.dim(0), k.dim(1), k.dim(2), v.dim(3)]);
        if self.cap > 0.0 {
            return self.stages()[3].matmul(repeat_each(v, 1, &(q.dim(1) / k.dim(1)))).cast(q.dtype());
        }
        let [queries, keys] = [q, k].map(|x| n.graph.size(x.dim(2)).broadcast([q.dim(0)]));
        let options = if self.causal { Attention::causal(scale) } else { Attention::full(scale) };
        let blind = self.blind();
        let bias = self.bias.zip(blind).map(|(bias, blind)| blind.select(0, bias));
        let y = by_head(by_token(q).attention(by_token(k), by_token(v), queries, keys, bias, options), q);
        blind.map_or(y, |blind| blind.select(0, y))
    }
}

/// `new` after the `past`, if there is one.
fn appended<'g>(n: &Node<'g>, past: Option<Value<'g>>, new: Value<'g>) -> Result<Value<'g>> {
    past.map_or(Ok(new), |past| n.concat(&[past, new], 2))
}

fn attention<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let [query, key, value] = n.inputs()?;
    let heads = |x, name| match (rank(x), n.find::<usize>(name)?) {
        (3, Some(count)) => split_heads(n, x, count),
        _ => Ok(x),
    };
    let (q, past) = (heads(query, "q_num_heads")?, n.optional(4));
    let k = appended(n, past, heads(key, "kv_num_heads")?)?;
    let v = appended(n, n.optional(5), heads(value, "kv_num_heads")?)?;
    // No softmax is narrower than f32.
    let is_double = n.find("softmax_precision")? == Some(DType::F64);
    let [q, keys] = [q, k].map(|x| if is_double { x.cast(DType::F64) } else { x });
    let (mut scores, seen) = (Scores::new(n, q, keys)?, past.map_or(0.into(), |past| past.dim(2)));

    if let Some(mask) = n.optional(3) {
        let bias = if mask.dtype() == DType::Bool { mask.select(0.0, HIDDEN) } else { mask.cast(widen(q).dtype()) };
        let (bias, lack) = (leading(bias, 4), (k.dim(2) - mask.dim(-1)).at_least(0));
        scores.add(n.pad(bias, 3, &0.into(), &lack, number(bias, HIDDEN.into())));
    }
    let lengths = n.optional(6).map(|lengths| trailing(n.conform(lengths, &[q.dim(0)]), 4));
    let behind = scores.behind(lengths.map_or_else(|| n.graph.size(&seen), |lengths| lengths - q.dim(2)));
    for (name, distance) in [("left_window_size", behind), ("right_window_size", -behind)] {
        if let reach @ 0.. = n.get(name, -1i64)? {
            scores.show_only(distance.less_equal(reach));
        }
    }
    match (lengths, n.get("is_causal", false)?) {
        (Some(_), true) => scores.show_only(behind.greater_equal(0)),
        (Some(lengths), false) => scores.show_only(n.graph.iota(k.dim(2)).less(lengths)),
        (None, true) => scores.hide_future(&seen),
        (None, false) => {}
    }

    let (y, stage) = (scores.attend(v).cast(query.dtype()), n.get("qk_matmul_output_mode", 0usize)?);
    ensure!(stage < 4, Unsupported, "frit does not implement qk_matmul_output_mode {stage}");
    let shown = n.wants(3).then(|| scores.stages()[stage].cast(query.dtype()));
    Ok([if rank(query) == 3 { join_heads(y) } else { y }, k, v].into_iter().chain(shown).collect())
}

/// Rotates heads by `[batch or 1, tokens, pairs]` tables of cosines and sines, or by their rows at `positions`.
fn rotate<'g>(
    n: &Node<'g>,
    x: Value<'g>,
    tables: [Value<'g>; 2],
    positions: Option<Value<'g>>,
    adjacent: bool,
) -> Value<'g> {
    let [cos, sin] = tables.map(|table| {
        let rows = widen(positions.map_or(table, |positions| table.gather(0, positions)));
        flatten_before(n.expand(rows, &[x.dim(0), x.dim(2), tables[0].dim(-1)]), 2)
    });
    by_head(by_token(x).rope(cos, sin, adjacent), x)
}

fn rotary_embedding<'g>(n: &Node<'g>, tables: [Value<'g>; 2], positions: Option<Value<'g>>) -> Result<Value<'g>> {
    let (x, count) = (n.input(0)?, n.get("num_heads", 0usize)?);
    let count = if count == 0 { x.dim(-1) / (tables[0].dim(-1) * 2) } else { count.into() };
    let heads = if rank(x) == 3 { split_heads(n, x, count)? } else { x };
    let pairs = match n.get("rotary_embedding_dim", 0usize)? {
        0 => n.fixed(&heads.dim(3))? / 2,
        width => width / 2,
    };
    let y = rotate(n, heads, tables.map(|table| table.slice(-1, 0, pairs)), positions, n.get("interleaved", false)?);
    Ok(if rank(x) == 3 { join_heads(y) } else { y })
}

fn runtime_rotary_embedding<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    refuse_flags(n, &["is_packed_batching"])?;
    ensure!(n.get("scale", 1.0f32)? == 1.0, Unsupported, "frit does not implement a scale");
    let [x, positions, cos, sin] = n.inputs()?;
    // One position is that of the first token.
    let positions = if rank(positions) < 2 { positions + n.graph.iota(x.dim(-2)) } else { positions };
    rotary_embedding(n, [cos, sin], Some(positions))
}

/// What ONNX Runtime's two older ops share. The `mask` has each sequence's length, or is zero for what is hidden.
fn masked_attention<'g>(
    n: &Node<'g>,
    [q, k, v]: [Value<'g>; 3],
    mask: Option<Value<'g>>,
    bias: Option<Value<'g>>,
    seen: &Dim,
) -> Result<Value<'g>> {
    let (mut scores, filter) = (Scores::new(n, q, k)?, n.get("mask_filter_value", -10_000.0f32)?);
    if let Some(mask) = mask {
        let visible = match rank(mask) {
            1 => n.graph.iota(k.dim(2)).less(trailing(n.conform(mask.cast(DType::I64), &[q.dim(0)]), 4)),
            2 => mask.greater(0).unsqueeze(1).unsqueeze(1),
            3 => mask.greater(0).unsqueeze(1),
            _ => bail!(Unsupported, "frit does not implement a mask of {}", mask.ty()),
        };
        scores.add(visible.select(0.0, filter));
    }
    bias.into_iter().for_each(|bias| scores.add(bias));
    if n.get("unidirectional", false)? {
        scores.hide_future(seen);
    }
    Ok(join_heads(scores.attend(v)))
}

/// Three parts of the last axis, end to end.
fn thirds(x: Value<'_>, [a, b, c]: [Dim; 3]) -> [Value<'_>; 3] {
    [x.slice(-1, 0, &a), x.slice(-1, &a, &b), x.slice(-1, a + b, c)]
}

fn projected_attention<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    refuse_flags(n, &["do_rotary", "past_present_share_buffer"])?;
    let ([x, weights], heads) = (n.inputs()?, n.need::<usize>("num_heads")?);
    let widths = match n.get("qkv_hidden_sizes", Vec::<usize>::new())?[..] {
        [] => std::array::from_fn(|_| weights.dim(1) / 3),
        [q, k, v] => [q, k, v].map(Dim::from),
        _ => bail!(Graph, "qkv_hidden_sizes needs 3 numbers"),
    };
    let [q, k, v] = thirds(plus_input(n, matmul(n, x, weights)?, 2), widths).map(|part| split_heads(n, part, heads));
    let past = |index: usize| n.optional(4).map(|both| both.slice(0, index, 1).squeeze(0));
    let (k, v) = (appended(n, past(0), k?)?, appended(n, past(1), v?)?);
    let y = masked_attention(n, [q?, k, v], n.optional(3), n.optional(5), &(k.dim(2) - x.dim(1)))?;
    Ok([y].into_iter().chain(n.wants(1).then(|| k.unsqueeze(0).concat(&[v.unsqueeze(0)], 0))).collect())
}

fn multi_head_attention<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    refuse_inputs(n, &[(8, "past_sequence_length"), (9, "cache_indirection")])?;
    ensure!(!n.wants(3), Unsupported, "frit does not implement the output 'qk'");
    let (parts, heads) = (n.inputs::<3>()?, n.need::<usize>("num_heads")?);
    let widths =
        [0, 0, 2].map(|index| if rank(parts[index]) == 3 { parts[index].dim(2) } else { parts[index].dim(3) * heads });
    let biases = n.optional(3).map(|all| thirds(all, widths));
    // Keys and values that are heads already have had their bias.
    let [q, k, v] = [0, 1, 2].map(|index| match parts[index] {
        part if rank(part) == 4 => Ok(part),
        part => split_heads(n, biases.map_or(part, |biases| part + biases[index]), heads),
    });
    let (k, v) = (appended(n, n.optional(6), k?)?, appended(n, n.optional(7), v?)?);
    let seen = n.optional(6).map_or(0.into(), |past| past.dim(2));
    Ok(vec![masked_attention(n, [q?, k, v], n.optional(4), n.optional(5), &seen)?, k, v])
}

fn group_query_attention<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let others = ["head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"];
    refuse_inputs(n, &Vec::from_iter((11..).zip(others)))?;
    refuse_flags(n, &["qk_output", "kv_cache_bit_width", "sliding_window_cache"])?;
    let is_plain = n.get("smooth_softmax", 0i64)? != 1 && n.get("causal", true)?;
    ensure!(is_plain, Unsupported, "frit implements only causal attention with the usual softmax");
    let (x, heads, groups) = (n.input(0)?, n.need::<usize>("num_heads")?, n.need::<usize>("kv_num_heads")?);
    let width = x.dim(-1) / (Dim::from(groups) * 2 + heads);
    let [q, k, v] = n.inputs().unwrap_or_else(|_| thirds(x, [heads, groups, groups].map(|count| &width * count)));
    let (mut q, mut k, v) = (split_heads(n, q, heads)?, split_heads(n, k, groups)?, split_heads(n, v, groups)?);
    let (batch, tokens, total) = (q.dim(0), q.dim(2), n.measure(n.input(6)?));

    // A first prompt is padded at its end; later tokens end where their sequence does.
    let lengths = n.reshape(n.input(5)?.cast(DType::I64), &dims![&batch, 1]) + 1;
    let first = n.graph.size(&total).equal(tokens.clone()).select(0, lengths - tokens.clone());
    let places = first + n.graph.iota(tokens);
    let adjacent = n.get("rotary_interleaved", false)?;
    if n.get("do_rotary", false)? {
        let (tables, positions) = ([n.input(7)?, n.input(8)?], n.optional(9).unwrap_or(places));
        [q, k] = [q, k].map(|x| rotate(n, x, tables, Some(positions), adjacent));
    }
    let [k, v] = [(3, k), (4, v)].map(|(index, new)| {
        let past = n.optional(index).unwrap_or_else(|| new.slice(2, 0, 0));
        let room = n.pad(past, 2, &0.into(), &(&total - past.dim(2)).at_least(0), number(past, 0.0));
        write_rows(n, n.conform(room, &[batch.clone(), new.dim(1), room.dim(2), new.dim(3)]), 2, places, new)
    });

    let mut scores = Scores::new(n, q, k.slice(2, 0, &total))?;
    let behind = scores.behind(trailing(first, 4));
    scores.show_only(behind.greater_equal(0));
    if let window @ 0.. = n.get("local_window_size", -1i64)? {
        scores.show_only(behind.less(window));
    }
    n.optional(10).into_iter().for_each(|bias| scores.add(bias.slice(3, 0, &total)));
    Ok(vec![join_heads(scores.attend(v.slice(2, 0, total))), k, v])
}
