//! The checks of shapes that every backend makes as it runs.

use frit_base::{Result, ensure};

/// Checks that attention's segments suit a bias of this `shape`. One of four axes needs them equally long.
pub fn check_bias(shape: &[usize], query_lengths: &[i64], key_lengths: &[i64]) -> Result<()> {
    let &[_, _, queries, keys] = shape else { return Ok(()) };
    for (what, size, lengths) in [("queries", queries, query_lengths), ("keys", keys, key_lengths)] {
        let suits = |&len: &i64| len == lengths[0] && (size == 1 || len == size as i64);
        ensure!(lengths.iter().all(suits), Input, "a bias of {shape:?} does not suit segments of {lengths:?} {what}");
    }
    Ok(())
}

/// Checks that a value of the shape `from` holds as many elements as one of the shape `to`.
pub fn check_conforms(from: &[usize], to: &[usize]) -> Result<()> {
    let [given, wanted] = [from, to].map(|shape| shape.iter().product::<usize>());
    ensure!(given == wanted, Input, "{given} elements cannot take the shape {to:?}, which holds {wanted}");
    Ok(())
}

/// Checks that each axis of `from` has size 1 or that of `to`.
pub fn check_stretches(from: &[usize], to: &[usize]) -> Result<()> {
    let fits = from.iter().zip(to).all(|(from, to)| from == to || *from == 1);
    ensure!(fits, Input, "the shape {from:?} does not broadcast to {to:?}");
    Ok(())
}

/// Checks that `len` entries from `start` lie within an axis of `whole`.
pub fn check_slice(start: usize, len: usize, whole: usize) -> Result<()> {
    let fits = start <= whole && len <= whole - start;
    ensure!(fits, Input, "{len} entries from {start} do not lie within an axis of {whole}");
    Ok(())
}
