//! How far two results are apart, and how far rounding alone may take them.

use frit_ir::{DType, Function, Node, Op, Tensor};

/// A row whose numbers are smaller than this is judged as if they were this large: a sum may cancel to nothing.
const FLOOR: f64 = 1e-3;

/// The length of the error in the worst row, over that of the row, or of the median row if that is more.
pub(super) fn by_rows(found: &Tensor, wanted: &Tensor) -> f64 {
    distance(found, wanted, wanted.shape().last().copied().unwrap_or(1))
}

fn distance(found: &Tensor, wanted: &Tensor, width: usize) -> f64 {
    if (found.dtype(), found.shape()) != (wanted.dtype(), wanted.shape()) {
        return f64::INFINITY;
    }
    if found.bytes() == wanted.bytes() {
        return 0.0;
    }
    let (found, wanted) = (found.to_f64(), wanted.to_f64());
    let error = |(&a, &b): (&f64, &f64)| match (a - b).powi(2) {
        _ if a == b || a.is_nan() && b.is_nan() => 0.0,
        square if square.is_nan() => f64::INFINITY,
        square => square,
    };
    let size = |row: &[f64]| row.iter().filter(|value| value.is_finite()).map(|value| value * value).sum::<f64>();
    let mut sizes = Vec::from_iter(wanted.chunks(width).map(size));
    let middle = (sizes.len() - 1) / 2;
    let least = sizes.select_nth_unstable_by(middle, f64::total_cmp).1.max(FLOOR * FLOOR * width as f64);
    let rows = found.chunks(width).zip(wanted.chunks(width));
    rows.map(|(a, b)| a.iter().zip(b).map(error).sum::<f64>() / size(b).max(least)).fold(0.0, f64::max).sqrt()
}

/// Whether a last bit's difference can move a number to its next code.
fn rounds_to_codes(node: &Node) -> bool {
    match &node.op {
        Op::MatMul { int8, .. } | Op::RoutedMatMul { int8 } => *int8,
        Op::Project { members, .. } => members.iter().any(|member| member.int8),
        Op::Convolve { member, .. } => member.int8,
        Op::Quantize { .. } | Op::FakeQuantize { .. } => true,
        op => op.bodies().into_iter().flat_map(Function::nodes).any(rounds_to_codes),
    }
}

/// The most that [`by_rows`] may be for one step on the same inputs.
pub(super) fn tolerance(node: &Node, dtype: DType) -> f64 {
    match (&node.op, dtype) {
        _ if rounds_to_codes(node) => 2e-2,
        // Tensor cores take queries and weights as f16.
        (Op::Attention { .. } | Op::CachedAttention { .. }, _) | (_, DType::F16 | DType::Bf16) => 1e-2,
        _ if dtype.is_float() => 1e-3,
        _ => 0.0,
    }
}

/// The first output of any run that is further off than rounding explains, and by how much. Noise from int8 grows with
/// each layer, so only a gross error shows in such a model.
pub(super) fn stray_output<'a>(
    function: &'a Function,
    found: &[Vec<Tensor>],
    wanted: &[Vec<Tensor>],
) -> Option<(&'a str, f64)> {
    let tolerance = if function.nodes().iter().any(rounds_to_codes) { 0.25 } else { 0.02 };
    let outputs = found.iter().zip(wanted).flat_map(|(found, wanted)| found.iter().zip(wanted).zip(&function.outputs));
    let mut distances = outputs.map(|((a, b), (name, _))| (&**name, distance(a, b, b.shape().iter().product())));
    distances.find(|&(_, distance)| distance > tolerance)
}
