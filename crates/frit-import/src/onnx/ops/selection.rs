//! Ops whose number of results depends on the data.

use frit_base::Result;
use frit_ir::{DType, Dim, Value};

use super::Rule::{self, Many, One};
use crate::onnx::node::{Node, move_axis};

pub const OPS: &[(&str, Rule)] = &[("NonZero", One(non_zero)), ("Compress", One(compress)), ("Unique", Many(unique))];

fn flat<'g>(n: &Node<'g>, x: Value<'g>) -> Value<'g> {
    n.reshape(x, &[x.ty().count()])
}

/// The places where a vector of `bool`s holds, in order.
fn places<'g>(n: &Node<'g>, mask: Value<'g>) -> Value<'g> {
    let ones = mask.cast(DType::I64);
    ones.argsort(true).slice(0, 0, n.measure(ones.sum(0)))
}

/// The input and the attribute `axis`, or without one the input as a vector.
fn along_axis<'g>(n: &Node<'g>) -> Result<(Value<'g>, isize)> {
    let x = n.input(0)?;
    Ok(if n.find::<i64>("axis")?.is_some() { (x, n.axis(x, 0)?) } else { (flat(n, x), 0) })
}

fn non_zero<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let x = n.input(0)?;
    let (shape, places) = (x.shape(), places(n, flat(n, x.cast(DType::Bool))));
    let strides = Vec::from_iter((1..=shape.len()).map(|axis| Dim::product(&shape[axis..])));
    let column = |dims: &[Dim]| n.vector(dims).maximum(1).unsqueeze(1);
    Ok(places / column(&strides) % column(&shape))
}

fn compress<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (x, axis) = along_axis(n)?;
    Ok(x.gather(axis, places(n, flat(n, n.input(1)?))))
}

fn unique<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let (x, axis) = along_axis(n)?;
    let (rows, len) = (move_axis(x, axis as usize, 0), x.dim(axis));
    let rows = if x.dtype() == DType::Bool { rows.cast(DType::U8) } else { rows };
    let rows = n.reshape(rows, &[len.clone(), Dim::product(rows.shape().iter().skip(1))]);
    let (order, index) = (sort_rows(n, rows), n.graph.iota(&len));
    let differs = !rows.gather(0, order).equal(rows.gather(0, order.gather(0, (index - 1).maximum(0))));
    let opens_group = differs.cast(DType::I64).sum(1).squeeze(1).greater(0) | index.equal(0);

    let starts = places(n, opens_group);
    let ends = starts.concat(&[n.vector(&[len])], 0).slice(0, 1, starts.dim(0));
    let (mut firsts, mut counts) = (order.gather(0, starts), ends - starts);
    let mut groups = (opens_group.cast(DType::I64).cumsum(0) - 1).gather(0, order.argsort(false));
    if !n.get("sorted", true)? {
        let as_met = firsts.argsort(false);
        (firsts, counts, groups) =
            (firsts.gather(0, as_met), counts.gather(0, as_met), as_met.argsort(false).gather(0, groups));
    }
    Ok(vec![x.gather(axis, firsts), firsts, groups, counts])
}

/// The indices that put the rows of a matrix in dictionary order: a stable sort by each column, from the last.
fn sort_rows<'g>(n: &Node<'g>, rows: Value<'g>) -> Value<'g> {
    let columns = n.graph.size(rows.dim(1));
    if rows.dim(1) == 1.into() {
        return rows.squeeze(1).argsort(false);
    }
    n.graph.repeat(columns.greater(0), &[n.graph.iota(rows.dim(0)), columns, rows], |values| {
        let (order, column, rows) = (values[0], values[1] - 1, values[2]);
        vec![column.greater(0), order.gather(0, rows.gather(1, column).gather(0, order).argsort(false)), column]
    })[0]
}
