//! How activations are rounded to int8 before they meet integer weights.

use crate::GROUP;

/// The scale of a group whose largest magnitude is `peak`, and the factor that gives its codes.
///
/// A peak that is not finite gives a scale that is not, so the failure reaches the output.
#[inline(always)]
pub fn scale_and_factor(peak: f32) -> (f32, f32) {
    // The scale keeps the 11 significant bits of an f16, as llama.cpp's does, but the range of an f32.
    let exact = peak / 127.0;
    let spread = exact * 8193.0;
    // Below the threshold the factor would overflow, and the block adds nothing that an f32 sum keeps.
    (spread - (spread - exact), if peak > 1e-30 { 127.0 / peak } else { 0.0 })
}

/// The largest magnitude, or NaN if there is one.
#[inline(always)]
pub fn peak(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().fold(0, |most, value| most.max(value.abs().to_bits())))
}

/// Replaces `values` by what is left of them as int8 codes with one scale.
pub fn round_together(values: &mut [f32]) {
    let (scale, factor) = scale_and_factor(peak(values));
    values.iter_mut().for_each(|value| *value = (*value * factor).round_ties_even() * scale);
}

/// Replaces the values of one row by what is left of them as int8 codes, with a scale for each [`GROUP`].
pub fn round_trip(row: &mut [f32]) {
    row.chunks_mut(GROUP).for_each(round_together);
}
