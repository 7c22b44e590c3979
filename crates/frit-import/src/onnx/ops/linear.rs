//! Products of matrices, and determinants.

use frit_base::{Result, ensure};
use frit_ir::{DType, Dim, Value, dims};

use super::Rule::{self, One};
use super::common::{dims_before, flatten_before, rank, real, refuse_flags, transposed, widen};
use super::reduce::position;
use crate::onnx::node::Node;

pub const OPS: &[(&str, Rule)] = &[
    ("MatMul", One(|n| n.inputs().and_then(|[a, b]| matmul(n, a, b)))),
    ("Gemm", One(gemm)),
    ("GroupedMatMul", One(grouped_matmul)),
    ("Det", One(determinant)),
    ("com.microsoft.FusedMatMul", One(fused_matmul)),
];

/// NumPy's `matmul`, in which a vector on either side is a matrix for the moment.
pub fn matmul<'g>(n: &Node<'g>, a: Value<'g>, b: Value<'g>) -> Result<Value<'g>> {
    ensure!(rank(a) > 0 && rank(b) > 0, Graph, "a scalar has no matrix product");
    let left = widen(if rank(a) == 1 { a.unsqueeze(0) } else { a });
    let right = widen(if rank(b) == 1 { b.unsqueeze(1) } else { b });
    let [left, right] = n.broadcast_leading([left, right], 2);
    let y = n.conform_axis(left, -1, &right.dim(-2)).matmul(right);
    let y = if rank(a) == 1 { y.squeeze(-2) } else { y };
    Ok(if rank(b) == 1 { y.squeeze(-1) } else { y }.cast(a.dtype()))
}

/// `x` times the attribute `name`. Integers go through `f64`.
fn scaled<'g>(n: &Node<'g>, x: Value<'g>, name: &str) -> Result<Value<'g>> {
    let factor = n.get(name, 1.0f32)?;
    Ok(if factor == 1.0 { x } else { real(x) * factor })
}

fn flipped_if<'g>(n: &Node<'g>, x: Value<'g>, name: &str) -> Result<Value<'g>> {
    Ok(if n.get(name, false)? && rank(x) > 1 { transposed(x) } else { x })
}

fn gemm<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [a, b] = n.inputs()?;
    n.shape::<2>(b)?;
    let (left, right) = (widen(flipped_if(n, a, "transA")?), widen(b));
    let product = match n.get("transB", false)? {
        true if rank(a) > 1 => n.conform_axis(left, -1, &right.dim(1)).linear(right),
        true => matmul(n, right, left)?,
        false => matmul(n, left, right)?,
    };
    let (y, beta) = (scaled(n, product, "alpha")?, n.get("beta", 1.0f32)?);
    let Some(addend) = n.optional(2).filter(|_| beta != 0.0) else { return Ok(y.cast(a.dtype())) };
    let addend = scaled(n, widen(addend), "beta")?;
    let common = if addend.dtype().is_float() { addend } else { y }.dtype();
    let [y, addend] = n.broadcast([y.cast(common), addend.cast(common)]);
    Ok((y + addend).cast(a.dtype()))
}

fn fused_matmul<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    refuse_flags(n, &["transBatchA", "transBatchB"])?;
    let [a, b] = n.inputs()?;
    Ok(scaled(n, matmul(n, flipped_if(n, a, "transA")?, flipped_if(n, b, "transB")?)?, "alpha")?.cast(a.dtype()))
}

fn grouped_matmul<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, weights, chosen] = n.inputs()?;
    let weights = if n.get("transB", false)? { weights } else { transposed(weights) };
    let rows = n.conform(widen(x), &[chosen.dim(0), weights.dim(2)]).unsqueeze(1);
    let y = rows.routed_linear(widen(weights), chosen.cast(DType::I64));
    Ok(n.optional(3).map_or(y, |bias| y + n.conform(widen(bias).gather(0, chosen), &y.shape())).cast(x.dtype()))
}

/// Gaussian elimination, a column each trip, with the largest pivot.
fn determinant<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let x = n.input(0)?;
    let (size, stack) = (x.dim(-1), dims_before(x, rank(x).saturating_sub(2)));
    let matrices = flatten_before(n.conform_axis(widen(x), -2, &size), stack.len());
    let (first, one) =
        (n.graph.scalar(DType::I64, 0.0), n.full(matrices.dtype(), &dims![Dim::product(&stack), 1, 1], 1.0));
    let results = n.graph.repeat(first.less(size.clone()), &[first, matrices, one], |carried| {
        let (step, matrices, product) = (carried[0], carried[1], carried[2]);
        let row = step.graph().iota(&size).unsqueeze(1);
        let column = |matrices| Value::gather(matrices, 2, step.unsqueeze(0));
        let sizes = row.less(step).select(-1.0, column(matrices).abs());
        let chosen = row.equal(position(sizes, sizes.max(1), 1, false));

        let pivot_row = chosen.select(matrices, 0).sum(1);
        let (pivot, others) = (column(pivot_row), chosen.select(matrices.gather(1, step.unsqueeze(0)), matrices));
        let cleared = others - column(others) / pivot.equal(0).select(1.0, pivot) * pivot_row;
        let signed = chosen.gather(1, step.unsqueeze(0)).select(pivot, -pivot);
        vec![(step + 1).less(size.clone()), step + 1, row.greater(step).select(cleared, 0), product * signed]
    });
    Ok(results[2].reshape(stack).cast(x.dtype()))
}
