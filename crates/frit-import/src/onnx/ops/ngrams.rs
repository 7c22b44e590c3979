//! Counting the n-grams of sequences of integers.

use frit_base::{Result, ensure, error};
use frit_ir::{DType, Dim, Reduction, Tensor, Value, dims};

use super::Rule::{self, One};
use super::common::{choice, flatten_from, leading, rank, transposed};
use crate::onnx::node::Node;

pub const OPS: &[(&str, Rule)] = &[("TfIdfVectorizer", One(vectorize))];

fn vectorize<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    ensure!(n.find::<Vec<&str>>("pool_strings")?.is_none(), Unsupported, "frit does not implement strings");
    let (x, pool, starts) = (n.input(0)?, n.need::<Vec<i64>>("pool_int64s")?, n.need::<Vec<usize>>("ngram_counts")?);
    let (sizes, skips) =
        (n.need::<usize>("min_gram_length")?..=n.need("max_gram_length")?, n.need::<usize>("max_skip_count")?);
    let (rows, places) = (leading(x.cast(DType::I64), 2), n.need::<Vec<i64>>("ngram_indexes")?);
    let width = Dim::from(places.iter().copied().max().unwrap_or(0)) + 1;
    let (places, mut seen) = (n.graph.constant(Tensor::vector(places)), 0);
    let mut counts = n.full(DType::F32, &dims![width, rows.dim(0)], 0.0);
    for (size, &start) in (1..).zip(&starts) {
        let grams = pool.get(start..starts.get(size).copied().unwrap_or(pool.len()));
        let grams = grams.ok_or_else(|| error!(Graph, "ngram_counts does not suit the pool"))?;
        let number = grams.len() / size;
        if sizes.contains(&size) && number > 0 {
            let grams = n.graph.constant(Tensor::new(&[number, size], grams.to_vec())?);
            let strides = if size == 1 { 1.into() } else { (Dim::from(skips) + 1).at_most(rows.dim(1)) };
            counts =
                counts.scatter(places.slice(0, seen, number), occurrences(rows, grams, strides), Some(Reduction::Sum));
        }
        seen += number;
    }
    let (counted, weighted) =
        choice(n, "mode", &[("TF", (true, false)), ("IDF", (false, true)), ("TFIDF", (true, true))])?;
    let mut y = transposed(if counted { counts } else { counts.minimum(1) });
    if let Some(weights) = n.find::<Vec<f32>>("weights")?.filter(|weights| weighted && !weights.is_empty()) {
        y = y * n.graph.constant(Tensor::vector(weights));
    }
    Ok(if rank(x) < 2 { y.squeeze(0) } else { y })
}

/// How often each of the `grams` is in each of the `rows`, at any stride up to `strides`: `[grams, rows]`.
fn occurrences<'g>(rows: Value<'g>, grams: Value<'g>, strides: Dim) -> Value<'g> {
    let (graph, len) = (rows.graph(), rows.dim(1));
    let at =
        graph.iota(&len).reshape(dims![&len, 1, 1]) + (graph.iota(strides) + 1).unsqueeze(1) * graph.iota(grams.dim(1));
    let wanted = grams.reshape(dims![grams.dim(0), 1, 1, 1, grams.dim(1)]);
    let agrees = rows.gather(1, at.minimum(&len - 1)).equal(wanted) & at.less(len);
    flatten_from(agrees.cast(DType::F32).min(4), 2).sum(2).squeeze(2)
}
